from dataclasses import replace
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from simulated_days import simulate_hour

from fastmix._io import long_arrays
from fastmix._tables import reading
from fastmix.cli import main
from fastmix.sensors import (
    ActivitySegmenter,
    Recording,
    Windower,
    read_recordings,
    simulate_recording,
    write_recording,
)
from fastmix.sensors._report import figures

RATE = 20
ZONE = ZoneInfo("Asia/Kolkata")
START = datetime(2024, 3, 4, 22, 15, tzinfo=ZONE).timestamp()


@pytest.fixture(scope="module")
def evening():
    """From 22:15: two hours awake, one with the sensor off, and one asleep."""
    random = np.random.default_rng(1)
    hours = [simulate_hour(random, RATE, doing) for doing in ("awake", "awake", "off", "asleep")]
    signal, labels = map(np.concatenate, zip(*hours, strict=True))
    return Recording("wrist", START + np.arange(len(signal)) / RATE, signal, labels, timezone=ZONE)


@pytest.fixture(scope="module")
def found(evening):
    return ActivitySegmenter(not_worn_after=3000).fit_analyse([evening])


def test_kinds_of_movement_get_states_and_postures_share_few(found):
    moving = set(found.windows.label) - {"still", "off"}
    assert len(moving) >= 3
    assert moving <= {name.split()[0] for name in found.states.activity}
    assert found.states.description.str.startswith("Still").sum() <= 2


def test_time_not_worn_is_set_apart(found):
    assert_allclose(found.unworn["wrist"] - START, [[7200, 10800]], atol=10)
    assert not found.windows.start.between(START + 7210, START + 10790).any()
    assert "not worn" in found.notes[0]


def test_totals_follow_the_local_clock(found):
    hours = found.hours.groupby(["day", "hour"]).seconds.sum()
    assert hours.index[[0, 2]].tolist() == [("2024-03-04", "22:00"), ("2024-03-05", "00:00")]
    assert_allclose(hours, [2700, 3600, 3600, 3600, 900], atol=3)
    unworn = found.hours[found.hours.activity == "Not worn"]
    assert_allclose(unworn.seconds, [2700, 900], atol=10)
    by_activity = found.days.groupby("activity").seconds.sum()
    assert_allclose(by_activity[found.states.activity], found.states.seconds)


def test_the_page_and_the_summary_show_days(found, tmp_path):
    found.write(tmp_path)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    for text in (page, "\n".join(found.summary())):
        assert all(words in text for words in ("2024-03-05", "Not worn", "Asia/Kolkata"))
        assert "phone " not in text
    assert "<td>2024-03-04 22:15:00</td>" in page
    assert pd.read_csv(tmp_path / "segments.csv").clock[0] == "2024-03-04T22:15:00.000+05:30"


def test_the_day_on_which_summer_time_ends_has_25_hours(analysis, walk):
    midnight = datetime(2024, 10, 27, tzinfo=ZoneInfo("Europe/Paris"))
    start = midnight.timestamp() - 360
    asleep = ((start + 360, start + 30 * 3600),)
    night = replace(
        walk, epoch=start, timezone=midnight.tzinfo, idle=tuple(np.subtract(asleep, start))
    )
    days = analysis.segmenter.analyse([night]).days
    assert days[days.day == "2024-10-27"].seconds.sum() == pytest.approx(25 * 3600)


def test_short_idle_sleep_is_not_taken_for_time_not_worn(analysis, walk):
    days = analysis.segmenter.analyse([replace(walk, idle=((360, 960),))]).days
    assert days.set_index("activity").seconds["Device idle"] == 600


def test_a_sensor_that_was_never_worn(walk, analysis):
    noise = np.random.default_rng(0).normal([0, 0, 9.8], 0.02, (37000, 3))
    shelf = Recording("shelf", np.arange(37000) / 10, noise)
    with pytest.raises(ValueError, match=r"shelf: .*--not-worn-after 0"):
        analysis.segmenter.analyse([shelf])
    assert len(Windower().transform([shelf])) > 2800
    both = analysis.segmenter.analyse([walk, shelf])
    assert both.days.query("recording == 'shelf'").activity.tolist() == ["Not worn"]
    assert "shelf" in both.report()


def test_the_command_prints_clock_times_in_the_zone_given(tmp_path, walk, capsys):
    write_recording(replace(walk, time=walk.time + START), tmp_path / "a.csv")
    options = ["--timezone", "America/Detroit", "--states", "2", "--out", str(tmp_path / "out")]
    assert main(["segment", str(tmp_path / "a.csv"), *options]) == 0
    assert "a.csv (America/Detroit)\n  2024-03-04 11:45:00 to 11:4" in capsys.readouterr().out


@pytest.mark.parametrize("rounding", ["ms", "s"])
def test_working_in_pieces_changes_nothing(tmp_path, monkeypatch, analysis, rounding):
    made = simulate_recording(150)
    made.acceleration[2000:3100] = made.acceleration[2000]
    made.acceleration[[10, 4096], 1] = np.nan
    times = pd.to_datetime(START + made.time, unit="s").floor(rounding)
    table = pd.DataFrame(made.acceleration, columns=list("xyz")).assign(
        time=times, label=made.labels
    )
    table.iloc[np.r_[:5000, 5100:5110, 5000:5100, 5110:7500]].to_csv(tmp_path / "a.csv")

    def results():
        found = analysis.segmenter.analyse(read_recordings(tmp_path / "a.csv"))
        return found, [axis["std"] for axis in figures.axis_summaries(found)]

    whole, deviations = results()
    monkeypatch.setattr(long_arrays, "PIECE_ROWS", 512)
    monkeypatch.setattr(long_arrays, "MOST_BYTES_IN_MEMORY", 5000)
    monkeypatch.setattr(reading, "_BLOCK_ROWS", 700)
    pieced, pieced_deviations = results()
    assert pieced.notes == whole.notes
    assert all(word in " ".join(whole.notes) for word in ("empty", "Sorted", "idle"))
    pd.testing.assert_frame_equal(pieced.windows, whole.windows)
    assert_allclose(pieced_deviations, deviations)
    assert_allclose(deviations, whole.recordings[0].acceleration.std(axis=0))
