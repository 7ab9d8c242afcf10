import pickle
from datetime import UTC, datetime

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from simulated_town import (
    FORK,
    GYM,
    HELSINKI,
    HOME,
    MONDAY,
    SHOP,
    WORK,
    commutes,
    degrees,
    drive,
    metres_apart,
    place_at,
)
from sklearn.exceptions import NotFittedError

import fastmix
from fastmix.routes import RouteModel, Trip, evaluate, routes_geojson

MORNING, EVENING = (MONDAY + 14 * 86400 + hour * 3600 for hour in (8, 18))


@pytest.fixture(scope="module")
def model():
    return RouteModel().fit(commutes())


def test_places_are_the_frequent_ends(model):
    assert place_at(model, HOME) == 0
    assert {place_at(model, WORK), place_at(model, GYM)} == {1, 2}
    assert model.visits_.tolist() == [24, 12, 12]


@pytest.mark.parametrize("corners", [[HOME, HOME], [HOME, (2400, 0)]])
@pytest.mark.parametrize(("time", "place"), [(MORNING, WORK), (EVENING, GYM)])
def test_the_time_decides_on_the_shared_road(model, corners, time, place):
    prediction = model.predict(drive(corners, time, seed=99))
    assert prediction.probabilities[place_at(model, place)] > 0.65
    assert prediction.probabilities.sum() + prediction.elsewhere == pytest.approx(1)
    assert not prediction.unfamiliar


def test_the_road_overrules_the_time_after_the_fork(model):
    prediction = model.predict(drive([HOME, FORK, (3000, -1000)], MORNING, seed=99))
    assert prediction.probabilities[place_at(model, GYM)] > 0.8


def test_direction_counts(model):
    noon = MORNING + 4 * 3600
    assert model.predict(drive([(2200, 0), (1000, 0)], noon)).place == place_at(model, HOME)
    assert model.predict(drive([(1000, 0), (2200, 0)], noon)).place != place_at(model, HOME)


def test_a_neighbour_of_the_destination_does_not_take_over_on_arrival():
    ways = [[HOME, FORK], [HOME, (0, 450), (3000, 450)]]
    model = RouteModel().fit(drive(ways[i % 2], MONDAY + i, i) for i in range(20))
    for way in ways:
        assert model.predict(drive(way, seed=99)).probabilities[place_at(model, way[-1])] > 0.6


def test_a_new_way_to_a_known_place_is_unfamiliar_but_understood(model):
    prediction = model.predict(drive([HOME, (0, -1600), (2400, -1600)], MORNING + 5 * 3600))
    assert prediction.unfamiliar
    assert prediction.place == place_at(model, GYM)


@pytest.mark.parametrize("corners", [[HOME, HOME], [HOME, FORK]])
def test_a_trip_in_another_city_goes_elsewhere(model, corners):
    prediction = model.predict(drive(corners, MORNING, centre=(48.85, 2.35)))
    assert prediction.unfamiliar
    assert prediction.elsewhere > 0.9


def test_weekends_have_their_own_habits():
    trips = [
        drive([HOME, WORK if day % 7 < 5 else SHOP], MONDAY + day * 86400 + 36000, day)
        for day in range(70)
    ]
    model = RouteModel().fit(trips)
    friday, saturday = (model.predict(trip[:1]).probabilities for trip in trips[-3:-1])
    assert saturday[place_at(model, SHOP)] > 0.5 > 0.2 > friday[place_at(model, SHOP)]


def test_habits_keep_to_the_local_clock_when_it_changes():
    def leaving(day, utc_hour, place):
        return drive([HOME, place], MONDAY + day * 86400 + utc_hour * 3600, day)

    winter = [leaving(day, *habit) for day in range(20) for habit in [(6, WORK), (5, SHOP)]]
    at_eight_in_summer = leaving(182, 5, WORK)[:1]
    for zone, place in [("Europe/Helsinki", WORK), ("UTC", SHOP)]:
        model = RouteModel(zone).fit(winter)
        assert model.predict(at_eight_in_summer).place == place_at(model, place)


def test_round_trips_can_be_ruled_out():
    trips = [drive([HOME, FORK, HOME], MONDAY + i, i) for i in range(12)] + commutes(5)[::4]
    for allowed, place in [(True, HOME), (False, WORK)]:
        model = RouteModel(round_trips=allowed).fit(trips)
        assert model.predict(trips[0][:9]).place == place_at(model, place)


@pytest.mark.parametrize("centre", [HELSINKI, (-16.8, 179.99), (89.99, 0), (0.001, 0.001)])
def test_the_route_ahead_follows_the_usual_way_anywhere_on_earth(centre):
    model = RouteModel().fit(commutes(6, centre=centre))
    prediction = model.predict(drive([HOME, (600, 0)], MORNING, seed=99, centre=centre))
    assert prediction.place == place_at(model, WORK, centre)
    way = [(x, 0) for x in range(600, 3000, 20)] + [(3000, y) for y in range(0, 1601, 20)]
    apart = metres_apart(prediction.route()[:, None], np.transpose(degrees(way, centre)))
    assert max(apart.min(axis=0).max(), apart.min(axis=1).max()) < 130

    geometry = routes_geojson([("a", prediction)])["features"][0]["geometry"]
    lines = geometry["coordinates"]
    for line in lines if geometry["type"] == "MultiLineString" else [lines]:
        assert np.abs(np.diff(np.array(line)[:, 0])).max() <= 180


def test_waiting_is_no_evidence(model):
    trip, tracker = drive([HOME, (1500, 0)], MORNING, seed=99), model.track()
    before = [tracker.update(*fix) for fix in trip][-1]
    for second in range(1, 200):
        after = tracker.update(
            trip.time[-1] + second, trip.lat[-1] + second % 2 * 5e-5, trip.lon[-1]
        )
    assert_array_equal(after.probabilities, before.probabilities)


@pytest.mark.parametrize("where", [0, 7, -1])
def test_a_tracker_ignores_spikes_and_stale_fixes(model, where):
    trip, tracker = drive([HOME, (1500, 0)], MORNING, seed=99), model.track()
    expected = model.predict(trip[np.delete(np.arange(len(trip)), where)])
    trip.lat[where] += 1
    for time, lat, lon, _ in trip:
        tracker.update(time, lat, lon)
        found = tracker.update(time - 1, 0.0, 0.0)
    assert_array_equal(found.probabilities, expected.probabilities)
    with pytest.raises(ValueError, match="latitude 100 is out of range"):
        tracker.update(MORNING + 9999, 100, 0)


def test_saved_and_pickled_models_predict_the_same(model, tmp_path):
    trip = drive([HOME, FORK], MORNING, seed=99)
    expected = model.predict(trip)
    fastmix.save(model, tmp_path / "model")
    for copy in (fastmix.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(copy.predict(trip).probabilities, expected.probabilities)
        assert_array_equal(copy.predict(trip).route(), expected.route())


def test_sparse_trips_with_no_roads_still_give_places():
    ends = degrees([HOME, (20_000, 0)])
    trips = [Trip(MONDAY + day * 86400 + np.array([0, 1800]), *ends) for day in range(10)]
    prediction = RouteModel().fit(trips).predict(trips[0][:1])
    assert prediction.probabilities[0] > 0.9
    assert_allclose(prediction.route(), np.transpose(ends), atol=1e-6)
    assert evaluate(RouteModel(), trips).accuracy["multiswitch HMM"].min() == 1


@pytest.mark.parametrize(
    ("settings", "n_trips", "message"),
    [
        ({}, 0, "too few trips: found 0"),
        ({}, 4, "too few trips: found 4"),
        ({}, 8, "too few trips: no 5 of these 8 end at the same place"),
        ({"timezone": "Mars/Olympus"}, 24, "Unknown time zone"),
        ({"place_radius": 0}, 24, "place_radius"),
        ({"min_visits": 0}, 24, "min_visits"),
    ],
)
def test_a_failed_fit_says_why_and_leaves_the_model(settings, n_trips, message):
    model = RouteModel().fit(commutes(5))
    places = model.places_
    with pytest.raises(ValueError, match=message):
        model.set_params(**settings).fit(commutes(6)[:n_trips])
    assert model.places_ is places


def test_an_unfitted_model_says_so():
    with pytest.raises(NotFittedError):
        RouteModel().track()


@pytest.mark.parametrize(
    ("options", "n_tested"),
    [({}, 9), ({"split": "k-fold", "folds": 4}, 28), ({"split": "leave-one-out"}, 28)],
)
def test_every_method_is_scored_under_every_split(options, n_tested):
    evaluation = evaluate(RouteModel(), commutes(7), **options, train_share=0.68)
    assert evaluation.n_tested == n_tested
    table = evaluation.table()
    assert len(table) == 6
    assert (table["Best.95"].iloc[2:] == 100).all()
    assert table.loc["start only", "Best.95"] < 90
    assert table.loc["multiswitch HMM", "No-Fault"] == 100


def test_places_are_learned_without_the_test_trips():
    errands = [drive([HOME, SHOP], MORNING + day * 86400, day) for day in range(5)]
    trips = commutes(6) + errands
    assert len(RouteModel().fit(trips).places_) == 4
    evaluation = evaluate(RouteModel(), trips, split="leave-one-out")
    assert (evaluation.n_tested, evaluation.n_scored) == (29, 24)


def test_scores_see_no_later_fixes():
    """On test days the morning trip turns to the gym, which nothing shows before the fork."""
    swapped = [drive([HOME, FORK, GYM], MORNING + day * 86400, day) for day in range(8)]
    curves = evaluate(RouteModel(), commutes(8) + swapped, train_share=0.8).accuracy
    assert curves["multiswitch HMM"][[0, 5, 10, 19]].tolist() == [0, 0, 0, 1]
    assert not curves["start with time"].any()


@pytest.mark.parametrize(
    "spell", [np.int64, lambda t: np.datetime64(t, "s"), lambda t: datetime.fromtimestamp(t, UTC)]
)
def test_a_tracker_takes_any_kind_of_time(model, spell):
    time, place = int(MONDAY) + 8 * 3600, model.places_[0]
    expected = model.track().update(float(time), *place).probabilities
    assert (model.track().update(spell(time), *place).probabilities == expected).all()
