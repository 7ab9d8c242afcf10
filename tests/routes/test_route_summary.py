import pytest
from numpy.testing import assert_allclose, assert_array_equal
from simulated_town import FORK, HOME, MONDAY, SHOP, WORK, commutes, drive, journey

from fastmix.routes import RouteModel, summarise_trips


def test_places_are_those_that_a_fit_finds():
    parked = drive([WORK, (WORK[0], WORK[1] + 50)], MONDAY + 9 * 86400)
    trips = [*commutes(6), drive([HOME, SHOP], MONDAY + 8 * 86400), parked]
    model = RouteModel("Europe/Helsinki")
    summary = summarise_trips(model, trips)
    assert not hasattr(model, "places_")
    model.fit(trips)
    table = summary.trips
    assert_allclose(summary.places[["lat", "lon"]], model.places_, atol=1e-6)
    assert_array_equal(summary.places["visits"], model.visits_)
    assert_array_equal(table["to_place"][:24], model.destinations_[:24])
    assert_array_equal(table["from_place"][1:24], table["to_place"][:23])
    assert table["to_place"].isna().tolist() == [False] * 24 + [True, False]
    assert table["learned"].tolist() == [True] * 25 + [False]
    assert table["start"][0] == "2024-01-01 10:00:00+02:00"
    assert table["km"][0] == pytest.approx(4.6, rel=0.03)


def test_modes_are_listed_in_order_with_guesses_marked():
    legs = [("walk", [HOME, (600, 0)]), ("car", [(600, 0), FORK])]
    trips = [journey(legs, MONDAY + 86400 * day, day, labelled=day < 3) for day in range(4)]
    summary = summarise_trips(RouteModel(), trips)
    assert summary.trips["modes"].tolist() == ["walk > car"] * 3 + ["walk? > car?"]
    walk = summary.modes.set_index("mode").loc["walk"]
    assert_allclose(walk, [3 * 600 / 1.4 / 3600, 600 / 1.4 / 3600], atol=0.02)


def test_times_before_1970_are_listed():
    summary = summarise_trips(RouteModel("Europe/Paris"), [drive([HOME, FORK], -2 * 86400)])
    assert summary.trips["start"][0] == "1969-12-30 01:00:00+01:00"


def test_one_fix_is_enough_to_list():
    summary = summarise_trips(RouteModel(), [drive([HOME, FORK])[:1]])
    assert [len(summary.trips), len(summary.places), len(summary.modes)] == [1, 0, 0]
