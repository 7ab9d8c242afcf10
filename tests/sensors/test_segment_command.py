import os
import re
import shutil
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from fastmix.cli import main
from fastmix.sensors import Recording, _analysis, _results, simulate_recording, write_recording

RESULTS = ["days.csv", "hours.csv", "model.npz", "report.html", "segments.csv", "windows.csv"]


def segment(*words):
    return main(["segment", *map(str, words)])


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def first_run(tmp_path_factory, walk):
    folder = tmp_path_factory.mktemp("run")
    write_recording(walk, folder / "walk.csv")
    assert segment(folder / "walk.csv", "--states", 5, "--out", folder / "out") == 0
    return folder


@pytest.fixture
def run(first_run, tmp_path):
    return shutil.copytree(first_run, tmp_path / "run")


@pytest.fixture
def no_report(monkeypatch):
    monkeypatch.setattr(_analysis, "render_report", lambda *_: "")


def test_demo_needs_no_arguments(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["demo"]) == 0
    printed = capsys.readouterr().out
    assert "simulated" in printed
    assert "stairs" in printed
    assert sorted(contents(tmp_path / "fastmix-demo")) == RESULTS


def test_tables_and_page(first_run):
    windows = pd.read_csv(first_run / "out/windows.csv")
    assert list(windows)[:6] == ["recording", "start", "end", "gmm", "bayesian_gmm", "hmm"]
    assert windows.confidence.between(0, 1).all()
    segments = pd.read_csv(first_run / "out/segments.csv")
    assert len(segments) == 1 + np.count_nonzero(np.diff(windows.hmm))
    page = (first_run / "out/report.html").read_text(encoding="utf-8")
    headings = re.findall(r"<h2[^>]*>(\w+)", page)
    assert headings == ["Findings", "Data", "Features", "Models", "Comparison"]
    assert page.count("<img") == 15
    assert all(
        link.startswith(("#", "data:")) for link in re.findall(r'(?:src|href)="(.*?)"', page)
    )


def test_a_second_run_on_the_folder_gives_the_same_files(run, capsys):
    before = contents(run / "out")
    assert segment(run, "--states", 5, "--out", run / "out", "--progress") == 0
    assert re.search("Reading.*Finding states.*Drawing", capsys.readouterr().err, re.DOTALL)
    after = contents(run / "out")
    assert {name for name in RESULTS if before[name] != after[name]} <= {"model.npz"}


def test_a_saved_model_names_new_recordings(run, no_report):
    new = simulate_recording(200, rate=100, random_state=7)
    write_recording(new, run / "new.csv")
    model = run / "out/model.npz"
    before = model.stat()
    assert segment(run / "new.csv", "--model", model, "--out", run / "out") == 0
    windows = pd.read_csv(run / "out/windows.csv")
    assert set(windows.recording) == {"new.csv"}
    assert (windows.activity == windows.label).mean() > 0.9
    assert model.stat().st_ino == before.st_ino
    assert segment(run / "new.csv", "--model", model, "--states", 3) == 1


def test_a_failed_write_leaves_the_earlier_results(run, no_report, monkeypatch, capsys):
    def full_disk(*_):
        raise OSError("No space left on device")

    before = contents(run / "out")
    monkeypatch.setattr(_results, "save", full_disk)
    assert segment(run / "walk.csv", "--states", 2, "--out", run / "out") == 1
    assert contents(run / "out") == before
    assert capsys.readouterr().err.count("\n") == 1


@pytest.mark.skipif(sys.platform != "win32", reason="other systems replace a file that is open")
def test_a_table_that_is_open_elsewhere_leaves_all_the_earlier_results(run, no_report, capsys):
    before = contents(run / "out")
    with open(run / "out/segments.csv", "rb"):
        assert segment(run / "walk.csv", "--states", 2, "--out", run / "out") == 1
    assert contents(run / "out") == before
    assert "segments.csv: it is open in another program" in capsys.readouterr().err


def test_an_input_is_never_overwritten(run, capsys):
    source = (run / "walk.csv").rename(run / "windows.csv")
    before = source.read_bytes()
    assert segment(source, "--out", run) == 1
    assert "is an input" in capsys.readouterr().err
    assert source.read_bytes() == before


def test_results_are_known_by_their_content(run, no_report, capsys):
    (run / "out/model.npz").unlink()
    assert segment(run, "--states", 2, "--out", run / "out") == 0
    source = shutil.copy(run / "walk.csv", run / "out/windows.csv")
    assert segment(run, "--states", 2, "--out", run / "out") == 1
    assert "is an input" in capsys.readouterr().err
    assert source.read_bytes() == (run / "walk.csv").read_bytes()


def test_a_closed_pipe_ends_the_command_quietly(tmp_path, no_report, monkeypatch, capsys):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w", encoding="utf-8") as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        assert main(["demo", "--out", str(tmp_path)]) == 141
    assert capsys.readouterr().err == ""
    assert sorted(contents(tmp_path)) == RESULTS


def test_redirected_output_keeps_names_outside_the_code_page(run, no_report, monkeypatch):
    source = (run / "walk.csv").rename(run / "ходьба.csv")
    with open(run / "log", "w", encoding="cp1252") as log, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", log)
        assert segment(source, "--model", run / "out/model.npz", "--out", run / "out") == 0
    assert "ходьба.csv" in (run / "log").read_text(encoding="utf-8")


def test_an_error_is_one_plain_line(run, capsys):
    assert segment(run / "a\n\x1b[2J.csv") == 1
    assert capsys.readouterr().err[:-1].isprintable()
    assert segment(run / "walk.csv", "--model", "", "--out", run / "out") == 1


def test_smoothness_beyond_the_recording_leaves_one_state(run, no_report):
    assert segment(run / "walk.csv", "--smoothness", 1e308, "--window", 1, "--out", run) == 0
    assert pd.read_csv(run / "segments.csv").state.tolist() == [0]


def test_names_and_labels_stay_text(tmp_path, walk):
    odd = {"walking": "<b onclick=x>", "running": "=1+1", "sitting": r"$\oops$", "stairs": "歩く"}
    labels = pd.Series(walk.labels).replace(odd).to_numpy(object)
    path = tmp_path / "=A1 & {{ 7 }}.csv"
    write_recording(replace(walk, labels=labels), path)
    path.write_text(path.read_text(encoding="utf-8").replace("'=", "="), encoding="utf-8")
    assert segment(path, "--out", tmp_path / "out") == 0
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert "<b onclick" not in page
    assert "&lt;b onclick=x&gt;" in page
    assert "=A1 &amp; {{ 7 }}.csv" in page
    for name in ("windows.csv", "segments.csv"):
        table = pd.read_csv(tmp_path / "out" / name)
        assert {"'=1+1", "歩く"} <= set(table.activity)
        assert table.recording.str.startswith("'=").all()


def test_gaps_and_dropped_stretches_are_reported(tmp_path, walk, capsys):
    keep = (walk.time < 100) | (abs(walk.time - 110) < 0.5) | (walk.time > 120)
    write_recording(
        Recording("", walk.time[keep] + 1.7e9, walk.acceleration[keep]), tmp_path / "a.csv"
    )
    assert segment(tmp_path / "a.csv", "--out", tmp_path / "out") == 0
    assert "1 of 3" in capsys.readouterr().err
    assert "<td>2 (19.0 s)</td>" in (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert pd.read_csv(tmp_path / "out/windows.csv").start[0] == pytest.approx(
        1.7e9, abs=0.01, rel=0
    )


@pytest.mark.parametrize(("seconds", "noise", "states"), [(3, 1, []), (30, 0, ["--states", 3])])
def test_tiny_and_constant_recordings_get_a_report(tmp_path, seconds, noise, states, caplog):
    signal = np.random.default_rng(0).normal([0, 0, 9.8], noise, (seconds * 50, 3))
    write_recording(Recording("", np.arange(len(signal)) / 50, signal), tmp_path / "a.csv")
    assert segment(tmp_path / "a.csv", "--out", tmp_path / "out", *states) == 0
    windows = pd.read_csv(tmp_path / "out/windows.csv")
    assert windows.hmm.nunique() == 1
    assert not caplog.records
    assert np.isfinite(windows[["confidence", "anomaly"]].to_numpy()).all()


@pytest.mark.parametrize(
    "option", ["--states 41", "--window 601", "--smoothness -1", "--not-worn-after 0.5"]
)
def test_settings_are_checked_before_any_file_is_read(tmp_path, capsys, option):
    assert main(["segment", str(tmp_path / "absent.csv"), *option.split()]) == 1
    assert " must " in capsys.readouterr().err
