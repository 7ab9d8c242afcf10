"""The mode classifier and the mode stream, on simulated journeys."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from simulated_town import FORK, GYM, HOME, MONDAY, SHOP, WORK, journey, place_at

import fastmix
from fastmix.routes import ModeClassifier, RouteModel, Trip

CAR_PARK = (400, 0)
TO_WORK = [("walk", [HOME, CAR_PARK]), ("car", [CAR_PARK, FORK, WORK])]
TO_GYM = [("walk", [HOME, CAR_PARK]), ("bike", [CAR_PARK, FORK, GYM])]


def journeys(n_labelled):
    """One road, one hour and as many of each: only the mode tells the two apart."""
    return [
        journey([TO_WORK, TO_GYM][i % 2], MONDAY + i // 2 * 604800 + i, i, labelled=i < n_labelled)
        for i in range(20)
    ]


def halfway(legs, **options):
    return journey([legs[0], (legs[1][0], [CAR_PARK, (2000, 0)])], seed=99, **options)


@pytest.mark.parametrize("interval", [1, 5, 20])
def test_unlabelled_stretches_are_classified(interval):
    def trip(seed, **options):
        return journey([TO_WORK, TO_GYM][seed % 2], seed=seed, interval=interval, **options)

    classifier = ModeClassifier().fit([trip(seed) for seed in range(4)])
    names = np.array(classifier.modes_)
    right = [
        names[classifier.predict(trip(s, labelled=False))] == trip(s).modes for s in range(4, 14)
    ]
    assert np.concatenate(right).mean() > 0.93


def test_labels_win_over_guesses_whatever_their_case():
    classifier = ModeClassifier().fit(journeys(4))
    car = journey([("car", [HOME, FORK])])
    labels = [" Walk"] * 5 + [None] * (len(car) - 5)
    found = classifier.predict(Trip(car.time, car.lat, car.lon, labels))
    assert_array_equal(np.array(classifier.modes_)[found], ["walk"] * 5 + ["car"] * (len(car) - 5))


@pytest.mark.parametrize(("n_labelled", "labelled"), [(20, True), (20, False), (4, False)])
def test_the_mode_tells_destinations_apart(tmp_path, n_labelled, labelled):
    fastmix.save(RouteModel().fit(journeys(n_labelled)), tmp_path / "model")
    model = fastmix.load(tmp_path / "model")
    for legs, place in [(TO_WORK, WORK), (TO_GYM, GYM)]:
        prediction = model.predict(halfway(legs, labelled=labelled))
        assert prediction.probabilities[place_at(model, place)] > 0.8


def test_a_version_1_file_with_a_map_and_modes_still_opens():
    model = fastmix.load(Path(__file__).with_name("route_model_v1.npz"))
    for legs, place in [(TO_WORK, WORK), (TO_GYM, GYM)]:
        assert model.predict(halfway(legs, labelled=False)).place == place_at(model, place)


def test_without_modes_the_same_trips_are_a_toss_up():
    prediction = RouteModel().fit(journeys(0)).predict(halfway(TO_WORK))
    assert prediction.probabilities == pytest.approx([0.5, 0.5], abs=0.1)


def test_a_mode_that_was_never_seen_is_treated_as_unlabelled():
    model, trip = RouteModel().fit(journeys(20)), halfway(TO_GYM, labelled=False)
    skating = Trip(trip.time, trip.lat, trip.lon, ["skates"] * len(trip))
    assert_array_equal(model.predict(skating).probabilities, model.predict(trip).probabilities)


def test_a_column_that_is_not_modes_is_refused():
    trip = journey(TO_WORK)
    with pytest.raises(ValueError, match=r"transport modes.*the limit is 16"):
        ModeClassifier().fit([Trip(trip.time, trip.lat, trip.lon, range(len(trip)))])


def ride(label, corners, seed):
    """A trip that moves as a car does, whatever its label."""
    trip = journey([("car", corners)], MONDAY + 86400 * seed, seed)
    return Trip(trip.time, trip.lat, trip.lon, label and [label] * len(trip))


def test_modes_that_move_alike_are_told_apart_by_where_they_were_used():
    ways = {"bus": [FORK, WORK], "taxi": [HOME, SHOP]}
    past = [ride(label, way, seed) for seed in range(12) for label, way in ways.items()]
    classifier = ModeClassifier().fit(past)
    for label, way in ways.items():
        found = [classifier.predict(ride(None, way, seed)) for seed in range(20, 25)]
        assert (np.concatenate(found) == classifier.modes_.index(label)).mean() > 0.95


def test_in_a_new_place_the_commoner_of_two_like_modes_is_named():
    past = [ride("taxi" if seed < 2 else "bus", [HOME, FORK], seed) for seed in range(30)]
    classifier = ModeClassifier().fit(past)
    found = [classifier.predict(ride(None, [WORK, SHOP], seed)) for seed in range(40, 45)]
    assert (np.concatenate(found) == classifier.modes_.index("bus")).mean() > 0.95


def test_the_chain_counts_starts_and_changes_from_the_labels():
    classifier = ModeClassifier().fit(journeys(20))
    bike, car, walk = (classifier.modes_.index(mode) for mode in ("bike", "car", "walk"))
    chain = classifier.chain_
    assert chain.startprob_[walk] > 0.9
    assert chain.transmat_[walk, car] > 10 * chain.transmat_[bike, car]


def test_a_mode_is_the_same_however_its_accents_are_encoded():
    trip = Trip([1, 2], [3, 3], [4, 4], ["V\u00e9lo", "ve\u0301lo"])
    assert set(trip.modes) == {"v\u00e9lo"}
