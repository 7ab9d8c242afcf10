import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastmix.sensors import FeatureScaler, Recording, Windower, WindowFeatures, _windows


def tone(time, hertz=2.0, name="a", **options):
    signal = np.zeros((len(time), 3))
    signal[:, 2] = 9.8 + 2 * np.sin(2 * np.pi * hertz * time)
    return Recording(name, time, signal, **options)


@pytest.mark.parametrize("seed", range(5))
def test_no_window_spans_a_gap_a_pause_or_two_files(seed):
    random = np.random.default_rng(seed)
    steps = random.choice([0, 0.01, 0.03, 4], 6000, p=[0.1, 0.6, 0.299, 0.001])
    time = np.cumsum(steps)
    pauses = random.uniform(0, time[-1], 3)
    windows = Windower().transform([tone(time, pauses=pauses), tone(time, name="b")])
    table = windows.index.to_frame(index=False)
    gaps = time[steps == 4] - 2
    for name, breaks in [("a", np.r_[gaps, pauses]), ("b", gaps)]:
        start, end = table[table.recording == name][["start", "end"]].to_numpy().T[..., None]
        assert len(start) > 30
        assert not ((start < breaks) & (breaks < end)).any()
    assert table.groupby("stretch").recording.nunique().max() == 1


@pytest.mark.parametrize("rate", [30, 50, 100, 417])
def test_resampling_keeps_slow_movement_at_any_rate(rate, monkeypatch):
    monkeypatch.setattr(_windows, "_BLOCK", 300)
    time = (np.arange(20 * rate) + np.random.default_rng(0).uniform(0, 0.3, 20 * rate)) / rate
    signal = Windower().transform([tone(time)]).signal[2]
    exact = 9.8 + 2 * np.sin(4 * np.pi * (time[0] + np.arange(len(signal)) / 50))
    assert_allclose(signal[10:-10], exact[10:-10], atol=0.08)


def test_fast_vibration_does_not_alias_into_a_walk():
    signal = Windower().transform([tone(np.arange(4000) / 400, hertz=48)]).signal[2]
    assert signal[10:-10].std() < 0.01


def test_repeated_times_are_averaged():
    values = np.tile([[0, 0, 9.0], [0, 0, 11.0]], (200, 1))
    recording = Recording("a", np.repeat(np.arange(200) / 50, 2), values)
    assert_allclose(Windower().transform([recording]).signal[2], 10)


def test_a_window_takes_the_label_of_most_rows():
    time = np.arange(301) / 50
    windows = Windower(2).transform([tone(time, labels=np.where(time < 2.5, "sit", "walk"))])
    assert list(windows.index.get_level_values("label")) == ["sit", "sit", "walk", "walk", "walk"]


@pytest.mark.parametrize(
    ("recordings", "message"),
    [
        ([tone(np.arange(100) / 50)], "a: it is too short"),
        ([tone(np.arange(100) * 20.0)], "a: .*--time-unit"),
        ([tone(np.arange(9.0)), tone(np.arange(9.0), name="b", has_gravity=False)], "b does not"),
        ([], "no recordings"),
    ],
)
def test_unusable_recordings_are_refused(recordings, message):
    with pytest.raises(ValueError, match=message):
        Windower().transform(recordings)


def test_features_of_a_vertical_tone_have_their_closed_forms():
    windows = Windower(10).transform([tone(np.arange(2000) / 50, hertz=1.8)])
    found = WindowFeatures().fit_transform(windows).mean()
    deviation = 2 / np.sqrt(2)
    expected = {
        "tilt z": 1,
        "movement (m/s²)": deviation,
        "rhythm (Hz)": 1.8,
        "strength z": np.log1p(deviation),
        "vertical 1–2.5 Hz": deviation / (deviation + 0.5),
        "vertical roughness": 2 * np.sin(np.pi * 1.8 / 50) * deviation / (deviation + 0.5),
        "vertical 5–10 Hz": 0,
        "horizontal 1–2.5 Hz": 0,
        "skew z": 0,
    }
    assert found[list(expected)].to_dict() == pytest.approx(expected, abs=0.01)


def test_the_pace_counts_steps_though_the_arm_swings_once_a_stride():
    time = np.arange(2000) / 50
    wrist = tone(time, hertz=1.8)
    wrist.acceleration[:, 0] = 5 * np.sin(np.pi * 1.8 * time)
    slow = tone(time, hertz=0.8, name="slow")
    found = WindowFeatures().fit_transform(Windower().transform([wrist, slow]))
    assert_allclose(found["pace (Hz)"].groupby("recording").median(), [1.8, 0.8], atol=0.06)


@pytest.mark.parametrize("has_gravity", [True, False])
def test_a_dead_sensor_gives_finite_features(has_gravity):
    dead = Recording("a", np.arange(500) / 50, np.zeros((500, 3)), has_gravity=has_gravity)
    features = WindowFeatures().fit_transform(Windower().transform([dead]))
    assert np.isfinite(features.to_numpy()).all()
    assert_allclose(FeatureScaler().fit_transform(features), 0, atol=1e-9)


def test_a_slow_sensor_is_told_which_window_would_do():
    slow = Recording("patch", 0.64 * np.arange(100), np.tile([0, 0, 9.8], (100, 1)))
    with pytest.raises(ValueError, match=r"--window 4\b"):
        Windower().transform([slow])
    assert len(Windower(4).transform([slow])) == 30
