"""`fastmix states`, on files that hold simulated logs."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from simulated_logs import vibration
from test_reading import workbook

import fastmix
from fastmix._io import long_arrays
from fastmix._tables import parquet
from fastmix.cli import main
from fastmix.sensors._logs import analysis, grid
from fastmix.sensors._logs.reading import LogOptions, read_log

STATES = np.repeat([0, 1, 0, 2, 1, 2, 0, 1], [300, 200, 250, 150, 100, 200, 120, 120])
TIMES = pd.date_range("2024-03-30 22:00", periods=len(STATES), freq="min")
NOISE = np.random.default_rng(0).normal(0, 0.1, (2, len(STATES)))
LOG = pd.DataFrame({"when": TIMES, "load": STATES + NOISE[0], "heat": 20 + NOISE[1]}).round(
    {"load": 3, "heat": 3}
)
RESULTS = ["days.csv", "hours.csv", "model.npz", "report.html", "segments.csv"]


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run the command without its report, in a folder that holds log.csv."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(analysis, "render_log_report", lambda *_: "")
    LOG.to_csv("log.csv", index=False)

    def run(*words, out="out"):
        return (
            None if main(["states", *words, "--out", out]) else pd.read_csv(f"{out}/segments.csv")
        )

    return run


def read(path, **options):
    return read_log(path, LogOptions(**options))


def test_segments_totals_and_report(tmp_path, capsys):
    name = "<b>$load$</b>"
    LOG.rename(columns={"load": name}).assign(note="ok").to_csv(tmp_path / "log.csv")
    assert main(["states", str(tmp_path / "log.csv"), "--out", str(tmp_path / "out")]) == 0
    assert sorted(file.name for file in (tmp_path / "out").iterdir()) == RESULTS
    printed = capsys.readouterr()
    assert f"Time: when\nChannels: {name}, heat\n" in printed.out and "note (text)" in printed.err

    segments = pd.read_csv(tmp_path / "out/segments.csv")
    assert_array_equal(np.repeat(segments["state"], segments["duration"] // 60), STATES)
    assert segments["clock"][1] == "2024-03-31T03:00:00.000"
    expected = 60 * pd.Series(STATES).groupby([TIMES.strftime("%Y-%m-%d"), STATES]).size()
    assert_array_equal(pd.read_csv(tmp_path / "out/days.csv"), expected.reset_index())
    assert pd.read_csv(tmp_path / "out/hours.csv")["seconds"].sum() == 60 * len(STATES)

    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert name not in page and "$load$&lt;/b&gt; is high (" in page
    own = LOG["load"][STATES == 2]
    assert f'{own.mean():.4g} <span class="aside">± {own.std(ddof=0):.4g}' in page


def test_a_report_on_waveforms_names_their_periods_and_an_odd_moment(tmp_path):
    X, _ = vibration(6, speeds=(2 * np.pi / 25, 2 * np.pi / 10))
    X[5000:5150] = 0
    np.savetxt(tmp_path / "log.csv", X, header="shake", comments="")
    found = analysis.analyse_log(tmp_path / "log.csv", tmp_path, n_states=2, rate=100)
    assert_allclose(found.marks.periods.ravel(), [25, 10], rtol=0.01)
    assert 50 <= found.unusual["time"][0] <= 51.5
    assert "shake repeats every 100 ms" in (tmp_path / "report.html").read_text(encoding="utf-8")


FORMS = {
    "semicolons": lambda path: LOG.to_csv(path, sep=";", decimal=",", index=False),
    "R's row names": lambda path: LOG.set_axis(map(str, range(1, len(LOG) + 1))).to_csv(
        path, index_label=False, quoting=2
    ),
    "newest first": lambda path: LOG[::-1].to_csv(path, index=False),
    "date and time apart": lambda path: LOG.assign(
        when=TIMES.strftime("%d/%m/%Y"), at=TIMES.strftime("%H:%M")
    ).to_csv(path),
    "Unix milliseconds": lambda path: LOG.assign(when=TIMES.as_unit("ms").astype(int)).to_csv(
        path, index=False
    ),
    "two clocks": lambda path: LOG.assign(unix_time=TIMES.as_unit("s").astype(int)).to_csv(
        path, index=False
    ),
    "a spreadsheet's dates": lambda path: (
        LOG.drop(columns="when").assign(date=TIMES.to_julian_date() - 2415018.5).to_csv(path)
    ),
    "Parquet": lambda path: LOG.set_index("when").to_parquet(path),
    "Parquet of text": lambda path: LOG.astype({"when": str}).to_parquet(path),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_file_gives_the_same_rows(form, tmp_path):
    FORMS[form](tmp_path / "log")
    log = read(tmp_path / "log")
    assert log.columns.channels == ["load", "heat"]
    assert_allclose(log.values, LOG[["load", "heat"]])
    assert (log.step, log.epoch, log.starts.tolist()) == (60, 0, [TIMES[0].timestamp()])


def test_a_workbook_is_read_from_its_one_table_or_from_the_named_sheet(tmp_path):
    rows = LOG.to_csv(index=False)
    path = workbook(tmp_path / "one.xlsx", {"About": "site,north\nunit,7", "Log": rows})
    assert_allclose(read(path).values, LOG[["load", "heat"]])
    path = workbook(tmp_path / "two.xlsx", {"March": rows, "April": LOG[:50].to_csv(index=False)})
    assert len(read(path, sheet="April").values) == 50
    with pytest.raises(ValueError, match=r"2 tables \(March, April\). Name one with --sheet"):
        read(path)


def test_parquet_keeps_its_zone_and_reads_flags_and_nulls(tmp_path):
    table = LOG.assign(when=TIMES.tz_localize("UTC").tz_convert("Europe/Paris"))
    table["open"] = pd.array([None, *(STATES[1:] == 1)], "boolean")
    table.to_parquet(tmp_path / "log.parquet")
    log = read(tmp_path / "log.parquet")
    assert (str(log.timezone), log.lengths.tolist()) == ("Europe/Paris", [len(LOG)])
    assert_array_equal(log.values[:, 2], np.r_[np.nan, STATES[1:] == 1])


@pytest.mark.parametrize("in_pieces", [False, True])
def test_jitter_lost_rows_and_gaps(tmp_path, in_pieces, monkeypatch):
    if in_pieces:
        monkeypatch.setattr(long_arrays, "MOST_BYTES_IN_MEMORY", 1000)
        monkeypatch.setattr(long_arrays, "PIECE_ROWS", 300)
        monkeypatch.setattr(parquet, "_BATCH_ROWS", 170)
        monkeypatch.setattr(grid, "_GRID_ROWS", 110)
    slots = np.delete(np.arange(2000), [50, 51, *range(700, 1000)])
    times = (slots + np.random.default_rng(0).uniform(-0.1, 0.1, len(slots))) / 30
    pd.DataFrame({"t": times, "slot": 1.5 * slots}).to_parquet(tmp_path / "log.parquet")
    log = read(tmp_path / "log.parquet")
    assert_allclose(log.step, 1 / 30, rtol=1e-3)
    expected = np.r_[:700, 1000:2000] * 1.5
    expected[50:52] = np.nan
    assert_array_equal(log.values[:, 0], expected)
    assert log.lengths.tolist() == [700, 1000]


def test_no_segment_spans_a_gap(run):
    LOG.drop(range(100, 160)).to_csv("log.csv", index=False)
    segments = run("log.csv")
    assert (segments["duration"][:3] / 60).tolist() == [100, 140, 200]


def test_a_table_without_times_counts_rows_or_takes_a_rate(run):
    LOG[["load"]].to_csv("log.csv", index=False)
    assert run("log.csv")["end"].tolist()[:2] == [300, 500]
    assert pd.read_csv("out/days.csv").empty
    assert run("log.csv", "--rate", "4")["end"].tolist()[:2] == [75, 125]


def test_options(run):
    assert run("log.csv", "--states", "2")["state"].max() == 1
    assert run("log.csv", "--min-stay", "9000")["duration"].min() >= 9000
    assert len(run("log.csv", "--columns", "heat")) == 1
    clock = run("log.csv", "--timezone", "Asia/Tokyo")["clock"]
    assert clock[0] == "2024-03-30T22:00:00.000+09:00"


def test_a_saved_model_finds_its_columns_and_keeps_its_numbers(run):
    run("log.csv", "--columns", "load")
    LOG[750:][["heat", "load", "when"]].to_csv("later.csv", index=False)
    later = run("later.csv", "--model", "out/model.npz", out="again")
    assert later["state"].tolist() == [2, 1, 2, 0, 1]
    assert_array_equal(fastmix.load("out/model.npz").predict(LOG[["load"]]), STATES)


def test_a_model_of_waveforms_holds_to_its_rate(run, capsys):
    X, _ = vibration(4, speeds=(0.3, 0.9))
    for name, rate, rows in [("log", 10, X), ("finer", 20, X.repeat(2, 0)), ("coarser", 5, X[::2])]:
        table = pd.DataFrame({"time": np.arange(len(rows)) / rate, "shake": rows[:, 0]})
        table.to_csv(f"{name}.csv", index=False)
    first, model = run("log.csv"), ("--model", "out/model.npz")
    assert_allclose(run("finer.csv", *model, out="finer")["start"], first["start"])
    assert run("coarser.csv", *model, out="coarser") is None
    assert "a row every 100 ms, but coarser.csv has one every 200 ms" in capsys.readouterr().err


BAD = {
    "no such file": (None, [], "No such file"),
    "empty": ("", [], "empty"),
    "no rows": ("time,load\n", [], "no rows|empty"),
    "only text": ("time,who\n1,a\n2,b\n3,c\n", [], "no column of readings"),
    "a word": ("time,load\n1,5\n2,6\n3,oops\n4,5\n", [], "line 4: 'oops'"),
    "one time": ("time,load\n1,5\n1,6\n1,7\n", [], "one time|same time"),
    "days or seconds": ("time,load\n45000.1,5\n45000.2,6\n", [], "--time-unit days"),
    "nanoseconds": ("time,load\n0,5\n9000000000,6\n18000000000,6\n", [], "span 570 years"),
    "cut Parquet": ("PAR1 and no more", [], "cut short"),
    "two sensors": (
        "time,sensor,load\n" + "".join(f"{i},{'ab'[i % 2]},{i % 2}.5\n" for i in range(99)),
        [],
        "alternate between values of 'sensor'",
    ),
    "no such column": (LOG.to_csv(), ["--columns", "speed"], "no column 'speed'"),
    "no states": (LOG.to_csv(), ["--states", "0"], "at least 1"),
    "not a model": (LOG.to_csv(), ["--model", "log.csv"], "not a fastmix model"),
    "other channels": (LOG.to_csv(), ["--model", "out/model.npz", "--columns", "load"], "takes 2"),
}


@pytest.mark.parametrize("case", BAD)
def test_bad_input_gets_one_line_and_leaves_the_results(case, run, tmp_path, capsys):
    text, words, cause = BAD[case]
    run("log.csv")
    before = {file: file.read_bytes() for file in (tmp_path / "out").iterdir()}
    capsys.readouterr()
    if text is not None:
        (tmp_path / "bad.csv").write_text(text)
    assert run("bad.csv", *words) is None
    (line,) = capsys.readouterr().err.splitlines()
    assert any(part in line for part in cause.split("|"))
    assert before == {file: file.read_bytes() for file in (tmp_path / "out").iterdir()}
