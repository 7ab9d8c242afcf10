"""A model says that it does not know an activity that it never saw."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastmix
from fastmix.sensors import ActivitySegmenter, Recording, read_recordings, simulate_recording

LATER = simulate_recording(300, random_state=1)


def without(recording, label):
    rows = recording.labels != label
    parts = recording.time, recording.acceleration, recording.labels
    return Recording(recording.name, *(part[rows] for part in parts))


@pytest.fixture(scope="module")
def never_ran(walk):
    return ActivitySegmenter().fit([without(walk, "running")])


@pytest.mark.parametrize("label", ["running", "sitting", "stairs"])
def test_a_saved_model_calls_a_new_activity_unknown(walk, label, tmp_path):
    fastmix.save(ActivitySegmenter().fit([without(walk, label)]), tmp_path / "model.npz")
    analysis = fastmix.load(tmp_path / "model.npz").analyse([LATER])
    new, known = (part for _, part in analysis.windows.groupby(analysis.windows.label != label))
    assert (new.activity == "Unknown").mean() > 0.95
    assert new.confidence.mean() < 0.05
    assert (known.activity == "Unknown").mean() < 0.04
    assert "unlike every state" in analysis.notes[-1]


def test_known_activities_on_another_day_are_not_unknown(analysis):
    later = analysis.segmenter.analyse([LATER])
    assert "Unknown" not in set(later.windows.activity)
    assert later.notes == []


def test_predict_gives_no_state_for_an_unknown_activity(never_ran):
    analysis = never_ran.analyse([LATER])
    expected = analysis.windows.hmm.mask(analysis.windows.activity == "Unknown", -1)
    assert_array_equal(never_ran.model_.predict(analysis.scaled), expected)


def test_nothing_that_was_fitted_is_unknown_however_few_the_states():
    day = simulate_recording(900)
    keep = (day.labels != "running") | (np.cumsum(day.labels == "running") < 15 * 50)
    day = Recording("day", day.time[keep], day.acceleration[keep], day.labels[keep])
    segmenter = ActivitySegmenter(2).fit([day])
    assert "Unknown" not in set(segmenter.analyse([day]).windows.activity)
    segmenter.model_.reach_ = None  # As in a model that was saved without it.
    assert "Unknown" in set(segmenter.analyse([day]).windows.activity)


def test_adapting_to_a_new_person_does_not_hide_their_jogging(real_data):
    *others, new = read_recordings(real_data / "cohorts/motionsense")
    segmenter = ActivitySegmenter().fit([without(person, "jog") for person in others])
    assert segmenter.model_.matched_
    windows = segmenter.analyse([new]).windows
    unknown = (windows.activity == "Unknown").groupby(windows.label == "jog").mean()
    assert unknown[True] > 0.5
    assert unknown[False] < 0.05


def test_unknown_time_has_its_own_segments_totals_and_colour(never_ran):
    analysis = never_ran.analyse([LATER])
    seconds = np.sum(LATER.labels == "running") / 50
    by_segments = analysis.segments.groupby("activity").duration.sum()
    assert by_segments["Unknown"] == pytest.approx(seconds, rel=0.15)
    assert analysis.days.set_index("activity").seconds["Unknown"] == pytest.approx(
        seconds, rel=0.15
    )
    assert analysis.states.description.iloc[-1].startswith("Vigorous")
    assert analysis.segments.duration.min() >= never_ran.smoothness
    assert analysis.states.description.iloc[-1] in analysis.report()
