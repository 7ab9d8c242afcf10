"""StateDetector, on simulated logs whose states are known."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from simulated_logs import autoregression, staircase, stays, vibration
from sklearn.metrics import adjusted_rand_score

import fastmix
from fastmix.sensors import StateDetector
from fastmix.sensors._states import decoding

KINDS = {"levels": staircase, "patterns": vibration}
both_kinds = pytest.mark.parametrize("kind", KINDS)


def assert_found(X, truth, kind, least=0.9, **settings):
    detector = StateDetector(**settings)
    states = detector.fit_predict(X)
    assert (detector.kind_, detector.n_states_) == (kind, truth.max() + 1)
    assert adjusted_rand_score(truth, states) > least
    return detector


def stay_lengths(states):
    return np.diff(np.flatnonzero(np.diff(states, prepend=-1, append=-1)))


@pytest.mark.parametrize(
    "log",
    [
        vibration(3),
        vibration(60),
        vibration(80, 150, 400),
        vibration(18, speeds=0.1 * 1.6 ** np.arange(6)),
        vibration(6, 8000, 12000, speeds=(0.01, 0.025)),
    ],
    ids=["once each", "long", "brief stays", "many", "slow"],
)
def test_waveforms(log):
    assert_found(*log, "patterns", 0.85)


@pytest.mark.parametrize(
    "log",
    [
        staircase(2, 0.2, 20, 80),
        staircase(3, 0.1, 5, 30),
        staircase(9, 0.1),
        staircase(2, 2.0, 1000, 3000, 20),
        staircase(4, 0.0),
    ],
    ids=["square wave", "brief stays", "many", "faint", "noiseless"],
)
def test_levels(log):
    assert_found(*log, "levels")


def test_states_that_differ_only_in_their_spread():
    random = np.random.default_rng(0)
    truth = stays(3, 24, 500, 1500, random)
    assert_found(random.normal(0, 2.0**truth), truth, "patterns", 0.85)


@both_kinds
def test_one_telling_channel_among_drifting_ones(kind):
    X, truth = KINDS[kind]()
    others = autoregression(0.98, (len(X), 5), np.random.default_rng(0))
    assert_found(
        np.c_[others, X > 0.5 if kind == "levels" else X],
        np.minimum(truth, 1 if kind == "levels" else 2),
        kind,
    )


def test_a_drifting_baseline_does_not_hide_waveforms():
    X, truth = vibration(12)
    assert_found(X + np.linspace(0, 10, len(X))[:, None], truth, "patterns")


def test_levels_give_way_to_patterns_where_a_level_hides_two_waveforms():
    X, truth = vibration()
    assert_found((truth > 0)[:, None] * (6 + X), truth, "patterns")


def test_a_regular_cycle_of_sharp_levels_is_not_one_pattern():
    random = np.random.default_rng(0)
    phase = np.arange(6000) % 60
    power = np.where(phase < 20, 80 + 15 * np.exp(-phase / 5), 0)
    states = StateDetector().fit_predict(random.normal(power))
    assert_array_equal(states == states[30], phase >= 20)


def test_an_appliance_is_on_in_its_quiet_phases_too():
    random = np.random.default_rng(0)
    truth = np.repeat(np.tile([0, 1, 0, 2], 12), np.tile([500, 90], 24))
    is_heating = np.arange(len(truth)) % 30 < 10
    power = np.where(
        is_heating, random.normal(2000, 30, len(truth)), random.uniform(20, 90, len(truth))
    )
    assert_found(power[:, None] * (truth[:, None] == [1, 2]), truth, "levels", n_states=3)


def test_spikes_get_no_state():
    X, truth = staircase(3, 0.4, 300, 900)
    X[np.random.default_rng(0).random(len(X)) < 0.002] = -9999
    assert_found(X, truth, "levels")


STEADY = {
    "white": lambda shape, random: random.normal(size=shape),
    "slow": lambda shape, random: autoregression(0.99, shape, random),
    "heavy tails": lambda shape, random: random.standard_t(2, shape),
    "spikes": lambda shape, random: random.normal(10 * (random.random(shape) < 0.01), 0.1),
    "long cycle": lambda shape, random: random.normal(np.sin(np.indices(shape)[0] / 50), 0.1),
    "last digit": lambda shape, random: autoregression(0.98, shape, random).round(),
    "constant": lambda shape, random: np.full(shape, 0.1),
}


@pytest.mark.parametrize("n_channels", [1, 3])
@pytest.mark.parametrize("name", STEADY)
def test_a_steady_process_has_one_state(name, n_channels):
    X = STEADY[name]((12_000, n_channels), np.random.default_rng(0))
    detector = StateDetector().fit(X)
    assert detector.n_states_ == 1
    assert np.isfinite(detector.anomaly(X)).all()


@pytest.mark.parametrize("n_rows", [1, 2, 5, 40, 70, 130])
def test_a_few_rows_have_one_state(n_rows):
    assert not StateDetector().fit_predict(np.random.default_rng(0).normal(size=(n_rows, 2))).any()


@both_kinds
@pytest.mark.parametrize("n_states", [1, 2, 3, 4])
def test_a_given_number_of_states(kind, n_states):
    X, _ = staircase(4) if kind == "levels" else vibration(speeds=(0.15, 0.3, 0.6, 1.2))
    assert StateDetector(n_states).fit(X).n_states_ == n_states


@both_kinds
def test_states_are_numbered_as_they_appear_and_known_again(kind):
    (X, truth), (later, later_truth) = KINDS[kind](), KINDS[kind](seed=1)
    detector = StateDetector()
    states = detector.fit_predict(X)
    assert_array_equal(StateDetector().fit(X).predict(X), states)
    assert np.mean(states == truth) > 0.97
    assert np.mean(detector.predict(later[::-1]) == later_truth[::-1]) > 0.97


@both_kinds
@pytest.mark.parametrize(("offset", "unit"), [(1e6, 1e-3), (0, 1e200), (0, 1e-200)])
def test_units_do_not_matter(kind, offset, unit):
    X, truth = KINDS[kind]()
    assert_found(offset + unit * X, truth, kind)


@both_kinds
def test_lost_readings_outages_and_dead_channels(kind):
    (X, truth), random = KINDS[kind](n_stays=30), np.random.default_rng(1)
    X = np.c_[X, X + random.normal(0, 0.1, X.shape), np.full(len(X), np.nan)]
    X[random.random(X.shape) < 0.1] = np.nan
    X[len(X) // 2 :, 0] = np.nan
    outage = slice(np.argmax(truth == 1) + 10, np.argmax(truth == 2) - 10)
    X[outage.start : (outage.start + outage.stop) // 2] = np.nan
    detector = assert_found(X, truth, kind)
    assert detector.channels_.tolist() == [0, 1]
    anomaly = detector.anomaly(X)
    assert np.isnan(anomaly[(3 * outage.start + outage.stop) // 4])
    assert 0.8 < np.median(anomaly[len(X) // 2 : -200]) < 1.2


@both_kinds
def test_sequences_are_labelled_apart(kind):
    X, _ = KINDS[kind]()
    lengths = [1, 333, 2, len(X) - 336]
    detector = StateDetector().fit(X, lengths)
    parts = np.split(X, np.cumsum(lengths)[:-1])
    assert_array_equal(detector.predict(X, lengths), np.hstack([*map(detector.predict, parts)]))
    assert np.isfinite(detector.anomaly(X, lengths)).all()
    assert_array_equal(detector.anomaly(X, lengths), np.hstack([*map(detector.anomaly, parts)]))


@both_kinds
def test_pieces_and_threads_do_not_change_the_answer(kind, monkeypatch):
    X, _ = KINDS[kind]()
    detector = StateDetector().fit(X)
    states, anomaly = detector.predict(X), detector.anomaly(X)
    monkeypatch.setattr(decoding, "_PIECE_CELLS", 1000)
    monkeypatch.setattr(decoding, "_PIECE_FRAMES", 96)
    with fastmix.threads(3):
        assert_array_equal(detector.predict(X), states)
        assert_allclose(detector.anomaly(X), anomaly, rtol=1e-3)


def test_a_memory_map_is_fitted_in_less_memory_than_it_holds(tmp_path):
    X, truth = staircase(3, 0.2, 50_000, 150_000, 80)
    np.save(tmp_path / "log.npy", X)
    mapped = np.load(tmp_path / "log.npy", mmap_mode="r")
    tracemalloc.start()
    with fastmix.threads(1):
        detector = StateDetector().fit(mapped)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.8 * X.nbytes
    assert np.mean(detector.predict(mapped) == truth) > 0.999


@pytest.mark.parametrize(("kind", "shortest"), [("levels", 120), ("patterns", 1500)])
def test_no_stay_is_shorter_than_asked(kind, shortest):
    X, _ = KINDS[kind]()
    detector = StateDetector().fit(X)
    assert stay_lengths(detector.predict(X)).min() < shortest
    lengths = stay_lengths(detector.set_params(min_stay=shortest).predict(X))
    assert len(lengths) > 2 and lengths.min() >= shortest


@both_kinds
def test_the_anomaly_is_one_for_usual_rows_and_marks_a_new_state(kind):
    detector, (later, _) = StateDetector().fit(KINDS[kind]()[0]), KINDS[kind](seed=1)
    later[2000:2600] = np.random.default_rng(0).normal(0, 0.8, (600, 1))
    anomaly = detector.anomaly(later)
    usual = np.r_[anomaly[:1800], anomaly[2800:]]
    assert 0.9 < np.median(usual) < 1.15
    assert np.median(anomaly[2000:2600]) > np.quantile(usual, 0.999)
    assert usual[200:-200].max() < 2.2  # even where the state changes


def test_a_drifting_signal_that_leaves_its_range_is_anomalous():
    X = autoregression(0.995, (20_000, 1), np.random.default_rng(0))
    detector = StateDetector().fit(X)
    assert detector.n_states_ == 1
    assert np.median(detector.anomaly(X + 8)) > detector.anomaly(X).max()


@both_kinds
@pytest.mark.parametrize("lag", [0, 300])
def test_a_stream_agrees_with_the_whole_for_any_chunks(kind, lag):
    X, _ = KINDS[kind]()
    X[np.random.default_rng(0).random(X.shape) < 0.05] = np.nan
    detector, answers = StateDetector().fit(X), []
    for cuts in ([], [0, 1, 2, 3, 50, 51, *range(100, len(X), 97)]):
        stream, parts, n_rows = detector.stream(lag), [], 0
        for chunk in np.split(X, cuts):
            parts.append(stream.update(chunk))
            n_rows += len(chunk)
            assert n_rows - sum(len(states) for states, _ in parts) <= stream.delay
        answers.append([np.hstack(column) for column in zip(*parts, stream.flush(), strict=True)])
    assert_array_equal(answers[0][0], answers[1][0])
    assert np.mean(answers[1][0] == detector.predict(X)) > (0.98 if lag else 0.93)
    assert_allclose(answers[1][1], detector.anomaly(X), rtol=1e-3)


def test_a_stream_takes_named_rows_survives_bad_ones_and_does_not_grow():
    X, _ = staircase()
    frame = pd.DataFrame({"load": X[:, 0], "heat": X[::-1, 0] * 0})
    stream = StateDetector().fit(frame).stream()
    stream.update(frame[:200])
    for bad, cause in [([1, 2, 3], "2 values"), ({"load": 1}, "heat"), ([np.inf, 0], "infinite")]:
        with pytest.raises(ValueError, match=cause):
            stream.update(bad)
    answers = [stream.update({"heat": 0, "load": 2})[0] for _ in range(200)]
    assert np.hstack(answers)[50:].tolist() == [2] * 150
    assert len(stream._rows) < 50
    stream.flush()
    with pytest.raises(ValueError, match="flushed"):
        stream.update([0, 0])


@both_kinds
def test_saving_and_pickling(kind, tmp_path):
    X, _ = KINDS[kind]()
    detector = StateDetector().fit(X)
    fastmix.save(detector, tmp_path / "model.npz")
    for copy in fastmix.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(detector)):
        assert_array_equal(copy.predict(X), detector.predict(X))
        assert_allclose(copy.anomaly(X), detector.anomaly(X), rtol=1e-5)


@pytest.mark.parametrize(
    ("settings", "X", "cause"),
    [
        ({}, np.r_[np.zeros(99), np.inf], "infinite"),
        ({}, np.full((100, 2), np.nan), "no readings"),
        ({}, np.zeros((3, 500)), "each column a channel"),
        (
            {},
            pd.DataFrame({"load": 1.0, "at": pd.date_range("2024", periods=9)}),
            "'at' holds times",
        ),
        ({}, np.zeros((0, 1)), "0 sample"),
        ({"kind": "patterns"}, np.arange(20), "too few readings"),
        ({"kind": "waves"}, np.arange(20), "kind"),
        ({"n_states": 41}, np.arange(20), "at most 40"),
        ({"min_stay": 0}, np.arange(20), "min_stay"),
    ],
)
def test_a_failed_fit_names_the_cause_and_leaves_the_states(settings, X, cause):
    rows, _ = staircase()
    detector = StateDetector().fit(rows)
    before = detector.predict(rows)
    with pytest.raises(ValueError, match=cause):
        detector.set_params(**settings).fit(X)
    assert_array_equal(detector.set_params(min_stay=1).predict(rows), before)
