from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline

from fastmix.sensors import (
    ActivityModel,
    ActivitySegmenter,
    FeatureScaler,
    Recording,
    Windower,
    WindowFeatures,
    read_recordings,
    simulate_recording,
)

ACTIVITIES = {"standing", "walking", "sitting", "stairs", "running"}


def repeated(recording, times):
    signal = np.tile(recording.acceleration, (times, 1))
    signal += np.random.default_rng(0).normal(0, 0.03, signal.shape)
    return Recording("again", np.arange(len(signal)) / recording.rate, signal)


@pytest.mark.parametrize("seed", range(4))
def test_the_activities_and_their_number_are_found(seed):
    found = ActivitySegmenter().fit_analyse([simulate_recording(random_state=seed)])
    assert set(found.states.activity) == ACTIVITIES
    assert found.comparison.ari["hmm"] > 0.9


def test_the_three_models_number_their_states_alike(analysis):
    for model in ("gmm", "bayesian_gmm"):
        assert (analysis.windows[model] == analysis.windows.hmm).mean() > 0.9


def test_the_number_of_states_does_not_grow_with_length(walk):
    assert ActivitySegmenter().fit([repeated(walk, 10)]).model_.n_states_ == 5


def test_a_rare_activity_keeps_its_state():
    day = simulate_recording(3000)
    running = day.labels == "running"
    keep = ~running | (np.cumsum(running) < 20 * 50)
    day = Recording("day", np.arange(keep.sum()) / 50, day.acceleration[keep], day.labels[keep])
    assert set(ActivitySegmenter().fit([day]).model_.state_names_) == ACTIVITIES


def test_without_gravity_a_resting_body_is_told_from_a_table():
    body = simulate_recording(300, has_gravity=False)
    body.labels[np.isin(body.labels, ["standing", "sitting"])] = "resting"
    noise = np.random.default_rng(0).normal(0, 0.007, (3000, 3))
    table = Recording("table", body.time[:3000], noise, ["table"] * 3000, has_gravity=False)
    assert ActivitySegmenter(5).fit_analyse([body, table]).comparison.ari["hmm"] > 0.85


def test_a_phone_on_a_table_has_one_state():
    noise = np.random.default_rng(0).normal([0, 0, 9.8], 0.02, (9000, 3))
    found = ActivitySegmenter().fit_analyse([Recording("a", np.arange(9000) / 50, noise)])
    assert len(found.states) == len(found.segments) == 1
    assert found.states.description[0].startswith("Still")


def test_labels_only_name_the_states(walk, analysis):
    blind = ActivitySegmenter().fit_analyse([replace(walk, labels=None)])
    columns = ["gmm", "bayesian_gmm", "hmm", "confidence", "anomaly"]
    assert blind.windows[columns].equals(analysis.windows[columns])
    assert list(blind.states.activity) == [f"State {i}" for i in range(5)]


def test_labels_are_learned_on_request(walk):
    known = (walk.time < 200) & (walk.labels != "running")
    partly = replace(walk, labels=np.where(known, walk.labels, ""))
    found = ActivitySegmenter(5, learn_labels=True).fit([partly]).analyse([walk]).windows
    runs = found.label == "running"
    assert (found.activity == found.label)[~runs].mean() > 0.93
    assert found.activity[runs].str.startswith("State").mean() > 0.9
    with pytest.raises(ValueError, match="have 0"):
        ActivitySegmenter(learn_labels=True).fit([replace(walk, labels=None)])


def test_the_steps_fit_in_a_pipeline(walk, analysis):
    pipeline = clone(make_pipeline(Windower(), WindowFeatures(), FeatureScaler(), ActivityModel()))
    assert_array_equal(pipeline.fit([walk]).predict([walk]), analysis.windows.hmm)


def test_segments_tile_the_recording(analysis):
    segments, windows = analysis.segments, analysis.windows
    assert_allclose(segments.start[1:], segments.end[:-1])
    assert segments.duration.sum() == pytest.approx(windows.end.max() - windows.start.min())
    holder = np.searchsorted(segments.end, (windows.start + windows.end) / 2)
    assert_array_equal(segments.state[holder], windows.hmm)


@pytest.mark.parametrize("seconds", [10, 45])
def test_no_segment_is_shorter_than_the_smoothness(walk, seconds):
    segments = ActivitySegmenter(8, smoothness=seconds).fit_analyse([walk]).segments
    assert len(segments) > 2
    assert segments.duration.min() >= seconds


def test_a_fall_has_the_highest_anomaly(walk, analysis):
    fall = replace(walk, acceleration=walk.acceleration.copy())
    fall.acceleration[5000:5020] = [40, -30, 10]
    windows = analysis.segmenter.analyse([fall]).windows
    worst = windows.loc[windows.anomaly.idxmax()]
    assert worst.start < 100.4
    assert worst.end > 100
    assert windows.anomaly.median() == pytest.approx(1, abs=0.05)


def test_descriptions_give_the_simulated_pace_and_posture(analysis):
    described = analysis.states.set_index("activity").description
    pace = int(described["walking"].split(" beats")[0].split()[-1])
    assert pace == pytest.approx(1.8 * 60, abs=6)
    assert described["sitting"].startswith("Still")
    assert described["running"].startswith("Vigorous")


@pytest.mark.parametrize(
    "setting",
    [{"n_states": 0}, {"n_states": 41}, {"window": 0}, {"window": np.nan}, {"smoothness": -1}],
)
def test_a_bad_setting_is_refused_and_leaves_the_fitted_model(walk, setting):
    segmenter = ActivitySegmenter(2).fit([walk])
    before = segmenter.analyse([walk]).windows
    with pytest.raises(ValueError, match="must"):
        segmenter.set_params(**setting).fit([walk])
    assert segmenter.analyse([walk]).windows.equals(before)


def test_a_model_refuses_the_other_kind_of_signal(analysis):
    with pytest.raises(ValueError, match="recording: it was recorded without gravity"):
        analysis.segmenter.analyse([simulate_recording(20, has_gravity=False)])


def test_real_recordings(real_data):
    scores = []
    for recording in read_recordings(real_data / "hapt"):
        windows = ActivitySegmenter(6).fit_analyse([recording]).windows
        scored = windows[~windows.label.isin(["", "transition"])]
        scores.append(adjusted_rand_score(scored.label, scored.hmm))
    assert np.mean(scores) > 0.88
    for name in ("four-activities", "five-activities-no-gravity"):
        recordings = read_recordings(real_data / "phone" / name)
        assert ActivitySegmenter().fit_analyse(recordings).comparison.ari["hmm"] > 0.9
