import io
import json

import pandas as pd
import pytest
from simulated_town import (
    FORK,
    GYM,
    HOME,
    MONDAY,
    WORK,
    commutes,
    degrees,
    drive,
    metres_apart,
    write_osm,
    write_trips,
)

from fastmix.cli import main
from fastmix.routes._tracks import files
from fastmix.routes._tracks.identify import Format

FIT = "fit past.csv --timezone Europe/Helsinki --out model.npz"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_trips(tmp_path / "past.csv", commutes(8))

    def run(words):
        return main(["routes", *words.split()]), *capsys.readouterr()

    return run


@pytest.mark.parametrize("with_map", ["", "--map town.osm"])
def test_fit_then_predict(run, tmp_path, with_map):
    write_osm(tmp_path / "town.osm")
    assert run(f"{FIT} {with_map}")[0] == 0
    (tmp_path / "town.osm").unlink()
    trips = [
        drive([HOME, FORK], MONDAY + 8 * 3600)[:1],
        drive([HOME, FORK, (3000, -1000)], MONDAY + 9 * 3600),
        drive([HOME, (0, 3000)], MONDAY + 10 * 3600),
    ]
    for trip, name in zip(trips, ["007", "=1+1", "new"], strict=True):
        trip.name = name
    write_trips(tmp_path / "now.csv", trips)
    status, out, err = run("predict model.npz now.csv --top 2 --geojson ahead.json")
    assert status == 0
    table = pd.read_csv(io.StringIO(out))
    assert list(table) == ["trip", "place", "lat", "lon", "probability"]
    assert list(table["trip"]) == ["007", "007", "'=1+1", "'=1+1", "new", "new"]
    assert metres_apart(table.loc[0, ["lat", "lon"]].astype(float), degrees(WORK)) < 30
    assert metres_apart(table.loc[2, ["lat", "lon"]].astype(float), degrees(GYM)) < 30
    assert err.count("looks like none seen before") == err.count("'new'") == 1

    features = json.loads((tmp_path / "ahead.json").read_text())["features"]
    assert [feature["properties"]["unfamiliar"] for feature in features] == [False, False, True]
    assert metres_apart(features[1]["geometry"]["coordinates"][-1][::-1], degrees(GYM)) < 30


def test_evaluate_prints_the_table_and_draws(run, tmp_path):
    status, out, _ = run("evaluate past.csv")
    assert status == 0
    for word in ("Best.95", "No-Fault", "/fix", "start only", "abstract HMM", "multiswitch HMM"):
        assert word in out
    assert (tmp_path / "routes-evaluation.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (f"{FIT} --min-visits 40", "past.csv: too few trips"),
        (FIT.replace("Helsinki", "Atlantis"), "Unknown time zone"),
        (FIT.replace("past", "absent"), "absent.csv"),
        (FIT.replace("model.npz", "past.csv"), "would destroy an input"),
        ("predict past.csv past.csv", "past.csv is not a fastmix model"),
        ("evaluate past.csv --train-share 0.1", "past.csv: too few trips"),
        ("evaluate past.csv --train-share 0.01", "past.csv: too few trips"),
        ("evaluate past.csv --split k-fold --folds 1", "folds"),
        ("evaluate past.csv --plot past.csv", "must end in .png"),
    ],
)
def test_mistakes_get_one_line_and_change_nothing(run, tmp_path, words, message):
    before = (tmp_path / "past.csv").read_bytes()
    status, out, err = run(words)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [before]


def test_trips_lists_trips_as_csv_and_places_beside_it(run, tmp_path):
    text = (tmp_path / "past.csv").read_text().replace("trip,time,lat,lon", "id,seen,y,x")
    (tmp_path / "past.csv").write_text(text.replace("t0,", "=t0,") + f"t1,{MONDAY},95,0\n")
    options = "--trip-column id --time-column seen --lat-column y --lon-column x"
    status, out, err = run(f"trips past.csv {options} --timezone Asia/Tokyo --min-visits 9")
    table = pd.read_csv(io.StringIO(out))
    assert (status, len(table)) == (0, 32)
    assert list(table.loc[0, ["trip", "start"]]) == ["'=t0", "2024-01-01 17:00:00+09:00"]
    assert "past.csv: skipped 1 of its" in err
    assert err.count("visits") == err.count("Place 0 at 60.1") == err.count("16 visits") == 1


def test_a_terminal_gets_no_control_codes_from_a_trips_name(run, tmp_path, monkeypatch):
    text = (tmp_path / "past.csv").read_text().replace("t0,", "\x1b[2Jt0,")
    (tmp_path / "past.csv").write_text(text + f"far,{MONDAY},1,2\n")
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    out = run("trips past.csv")[1]
    assert "[2Jt0" in out and "\x1b" not in out
    assert set(pd.read_csv(io.StringIO(out), dtype=str)["to_place"].dropna()) == {"0", "1", "2"}


def test_redirected_tables_are_utf8_whatever_the_code_page(run, tmp_path, monkeypatch):
    (tmp_path / "x.csv").write_text(f"trip,time,lat,lon\nдом,{MONDAY},1,2\n", "utf-8")
    redirected = io.TextIOWrapper(io.BytesIO(), "cp1252")
    monkeypatch.setattr("sys.stdout", redirected)
    assert main(["routes", "trips", "x.csv"]) == 0
    assert "дом".encode() in redirected.buffer.getvalue()


def test_a_file_past_its_limit_is_refused_before_any_other_is_read(run, tmp_path, monkeypatch):
    monkeypatch.setitem(files._LARGEST_MB, Format.GPX, 0.001)
    (tmp_path / "damaged.gpx").write_text("<gpx><trk>")
    (tmp_path / "vast.gpx").write_text(" " * 2000)
    assert "vast.gpx: it is over" in run("trips damaged.gpx vast.gpx")[2]
