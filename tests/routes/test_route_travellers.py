"""Several travellers are never taken for one, and one trip is never taken for two."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from track_files import RIDE, START, fit, gpx, later, tcx

from fastmix.routes import read_trips

STEPS = np.arange(60)


def travellers(path, heading, *, step=10, lag=3, apart=0.02, trips=False):
    parts = [
        pd.DataFrame(
            {
                "time": START + step * STEPS + lag * k,
                "lat": 60 + 3e-4 * STEPS,
                "lon": 24 + apart * k,
                "speed": 3.25,
                heading: name,
            }
            | ({"trip": k} if trips else {})
        )
        for k, name in enumerate(["7", "12", "31"])
    ]
    pd.concat(parts).to_csv(path / "all.csv", index=False)
    return path / "all.csv"


@pytest.mark.parametrize(
    ("heading", "options"),
    [
        ("individual-local-identifier", {}),
        ("Animal ID", {"lag": 86400}),
        ("user", {"lag": 86400, "trips": True}),
        ("deviceId", {"apart": 0}),
        ("vehicle_id", {"trips": True}),
        ("MMSI", {}),
        ("id", {"lag": 0}),
        ("stork", {"step": 3600, "lag": 600}),
    ],
)
def test_a_column_of_travellers_is_named_whatever_it_is_called(tmp_path, heading, options):
    with pytest.raises(ValueError, match=f"{heading!r} shows several travellers"):
        read_trips(travellers(tmp_path, heading, **options))


def test_travellers_that_no_column_tells_apart_are_refused(tmp_path):
    path = travellers(tmp_path, "who")
    pd.read_csv(path).drop(columns="who").to_csv(path, index=False)
    with pytest.raises(ValueError, match="to and fro"):
        read_trips(path)


def test_one_person_may_use_several_vehicles_in_turn(tmp_path):
    trips = read_trips(travellers(tmp_path, "vehicle_id", lag=86400, trips=True))
    assert [len(trip) for trip in trips] == [60, 60, 60]


def test_a_commuter_with_few_fixes_is_one_traveller(tmp_path):
    hours = np.arange(24 * 14)
    at_work = (hours % 24 >= 9) & (hours % 24 < 17)
    fixes = {"time": START + 3600 * hours, "lat": 60 + 0.2 * at_work, "lon": 24.0, "wifi": at_work}
    pd.DataFrame(fixes).to_csv(tmp_path / "a.csv", index=False)
    assert sum(np.ptp(trip.lat) > 0 for trip in read_trips(tmp_path / "a.csv")) == 28


def second_device(fixes):
    noise = np.random.default_rng(0).uniform(-1e-4, 1e-4, (len(fixes), 2))
    return [(t + 2, a + da, b + db) for (t, a, b), (da, db) in zip(fixes, noise, strict=True)]


@pytest.mark.parametrize(
    "copy",
    [RIDE[1:-1], RIDE[::7], second_device(RIDE[5:30]), RIDE],
    ids=["trimmed", "thinned", "another device", "the same"],
)
@pytest.mark.parametrize("in_one_file", [False, True])
def test_a_trip_that_was_exported_twice_is_read_once(tmp_path, copy, in_one_file):
    files = {"a": gpx(copy, RIDE)} if in_one_file else {"a": gpx(copy), "b": gpx(RIDE)}
    for name, content in files.items():
        (tmp_path / f"{name}.gpx").write_bytes(content)
    (trip,) = read_trips(tmp_path)
    assert_allclose(np.c_[trip.time, trip.lat, trip.lon], RIDE, rtol=0, atol=2e-6)


def test_copies_keep_the_ends_and_the_mode_that_only_one_has(tmp_path):
    (tmp_path / "a.gpx").write_bytes(gpx(RIDE[:32]))
    (tmp_path / "b.tcx").write_bytes(tcx(RIDE[12:]))
    (trip,) = read_trips(tmp_path)
    assert_allclose(np.c_[trip.time, trip.lat, trip.lon], RIDE, rtol=0, atol=2e-6)
    assert set(trip.modes) == {"cycling"}


@pytest.mark.parametrize(
    "other",
    [later(RIDE, 86400), [(t + 195, a - 0.0117, b - 0.0039) for t, a, b in RIDE]],
    ids=["the next day", "the next leg"],
)
def test_other_trips_are_not_copies(tmp_path, other):
    (tmp_path / "a.gpx").write_bytes(gpx(RIDE))
    (tmp_path / "b.fit").write_bytes(fit(other))
    assert [len(trip) for trip in read_trips(tmp_path)] == [40, 40]
