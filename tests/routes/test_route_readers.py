import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from simulated_town import FORK, HOME, MONDAY, WORK, degrees, drive, metres_apart, write_trips

from fastmix.routes import Trip, read_trips, split_trips

CLEAN = "trip,time,lat,lon\na,1704096000,60.17,24.94\na,1704096010,60.171,24.941\n"
PLT_HEADER = "Geolife trajectory\nWGS 84\nAltitude is in Feet\nReserved 3\n0,2,255,x,0,0,2,8\n0\n"


def read(tmp_path, text, name="track.csv", **options):
    (tmp_path / name).write_text(text, encoding="utf-8")
    return read_trips(tmp_path / name, **options)


def gpx(points, kind=""):
    rows = "".join(f'<trkpt lat="{a}" lon="{b}"><time>{t}</time></trkpt>' for t, a, b in points)
    return f'<gpx version="1.1"><trk><type>{kind}</type><trkseg>{rows}</trkseg></trk></gpx>'


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "Trip ID;Timestamp;Latitude;Longitude\n"
        "a;2024-01-01T08:00:00Z;60,17;24,94\na;2024-01-01T08:00:10Z;60,171;24,941\n",
        "My drives\n\nLNG,LAT,datetime,track\n"
        "24.941,60.171,2024-01-01 10:00:10,a\n\n24.94,60.17,2024-01-01 10:00:00,a\n",
        "trip,time,lat,lon\na,1704096000000,60.17,24.94\na,1704096010000,60.171,24.941\n",
        "trip,date,time,lat,lon\n"
        "a,2024-01-01,10:00:00,60.17,24.94\na,2024-01-01,10:00:10,60.171,24.941\n",
        "trip,time (UTC),lat (°),lon (°)\n"
        "a,2024-01-01 08:00:00,60.17,24.94\na,2024-01-01 08:00:10,60.171,24.941\n",
        *(
            f"trip,{titles},lat,lon\na,{first},60.17,24.94\na,{second},60.171,24.941\n"
            for titles, first, second in [
                ("date,time", "20240101,10:00", "20240101,10:00:10"),
                ("date,time", "1.1.2024,10:00:00 AM", "1.1.2024,10:00:10 AM"),
                ("date,time", "2024-01-01 00:00:00,10:00:00", "2024-01-01 00:00:00,10:00:10"),
                ("date,time", "2024-01-01 10:00:00,500", "2024-01-01 10:00:10,510"),
                ("date,time", "2024-01-01,1704096000", "2024-01-01,1704096010"),
                ("UTC Date,UTC Time", "2024/01/01,08:00:00", "2024/01/01,08:00:10"),
                ("time (GMT)", "2024-01-01 08:00:00", "2024-01-01 08:00:10"),
            ]
        ),
        CLEAN + "a,1704096010,60.171,24.941\na,1704096020,,\na,1704096030,0,0\n",
    ],
)
def test_csv_spellings_give_the_same_trip(tmp_path, text):
    (trip,) = read(tmp_path, text, timezone="Europe/Helsinki")
    assert trip.name == "a"
    assert_allclose(trip.time, [1704096000, 1704096010], rtol=0, atol=1e-3)
    assert_array_equal([trip.lat, trip.lon], [[60.17, 60.171], [24.94, 24.941]])


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("x.csv", CLEAN.replace("60.171", "91"), "line 3: the latitude 91 is out of range"),
        ("x.csv", CLEAN.replace("24.941", "-181"), "line 3: the longitude -181 is out of range"),
        ("x.csv", CLEAN.replace("24.941", ""), "line 3: the longitude is missing"),
        ("x.csv", CLEAN.replace("1704096010", "soon"), "line 3: 'soon'"),
        ("x.csv", CLEAN.replace("1704096010", ""), "line 3: the time is missing"),
        ("x.csv", CLEAN.replace("1704096010", "99999999999"), "line 3: the time .* out of range"),
        ("x.csv", CLEAN.replace("a,1704096010", ",1704096010"), "line 3: the 'trip' cell is empty"),
        ("x.csv", CLEAN.replace("lat", "height"), "no column holds the latitude"),
        ("x.csv", "time,lat,lon\n1,0,0\n2,0,0\n", "no fix"),
        ("x.csv", "time,lat,lon\n45306.3333,1,2\n45306.3334,1,2\n", "spreadsheet's day numbers"),
        ("x.csv", "date,lat,lon\n" + "2024-01-01,1,2\n" * 9, "does not tell its fixes apart"),
        ("x.csv", "time,lat,lon\n08:00:00,1,2\n08:00:09,1,2\n", "no date and time"),
        ("x.csv", "date,time,lat,lon\n2024-01-01,130000,1,2\n", "no date and time"),
        ("x.csv", "date,time,lat,lon\n2024-01-01,13:00,1,2\n2024-01-01,,1,2\n", "line 3"),
        ("x.csv", "trip,t,lat,lon\na,0,1,2\na,5,1,2\nb,0,1,2\n", "start of each trip"),
        ("x.csv", "user_id,t,lat,lon\n1,1704096000,1,2\n2,1704096005,3,4\n", "travellers"),
        ("x.csv", "date,time,lat,lon\n45322,13:00:00,1,2\n", "line 2: '45322' is not a date"),
        ("x.csv", "", "empty"),
        ("x.gpx", "<gpx><trk>", "not valid GPX"),
        ("x.gpx", "<gpx></gpx>", "no fix"),
        ("x.gpx", gpx([("noon", 1, 2)]), "track point 1: the time is unreadable"),
        ("x.gpx", gpx([("2024-01-01T08:00:00Z", 95, 2)]), "track point 1: the latitude 95"),
        ("x.plt", PLT_HEADER + "39.9,116.3,0,1,1,2008-13-45,02:53:04\n", "line 7: .* unreadable"),
        ("x.plt", PLT_HEADER + "39.9,400,0,1,1,2008-10-23,02:53:04\n", "line 7: the longitude"),
        ("x.plt", PLT_HEADER, "no fix"),
    ],
)
def test_bad_files_are_named_with_the_cause(tmp_path, name, text, cause):
    with pytest.raises(ValueError, match=f"{name}: .*{cause}"):
        read(tmp_path, text, name)


def test_gpx_gives_times_positions_and_mode(tmp_path):
    points = [("2024-01-01T10:00:00+02:00", 60.17, 24.94), ("2024-01-01T08:01:00", 60.173, 24.94)]
    (trip,) = read(tmp_path, gpx(points, "Cycling"), "ride.GPX", timezone="Asia/Tokyo")
    assert list(trip) == [
        (1704096000, 60.17, 24.94, "cycling"),
        (1704096060, 60.173, 24.94, "cycling"),
    ]


def test_geolife_folder_takes_modes_from_its_labels(tmp_path):
    (tmp_path / "Trajectory").mkdir()
    rows = [f"{39.9 + i / 1000},116.3,0,492,39744.1,2008-10-23,02:5{i}:00\n" for i in range(5)]
    (tmp_path / "Trajectory" / "20081023.plt").write_text(PLT_HEADER + "".join(rows))
    (tmp_path / "labels.txt").write_text(
        "Start Time\tEnd Time\tTransportation Mode\n"
        "2008/10/23 02:50:00\t2008/10/23 02:51:00\twalk\n"
        "2008/10/23 02:52:30\t2008/10/23 03:00:00\tbus\n"
    )
    (trip,) = read_trips(tmp_path, timezone="Asia/Shanghai")
    assert trip.time[0] == 1224730200
    assert list(trip.modes) == ["walk", "walk", "", "bus", "bus"]


def test_several_files_keep_their_trips_apart_and_repeats_once(tmp_path):
    monday, tuesday = (drive([HOME, FORK], MONDAY + day * 86400) for day in (0, 1))
    files = [write_trips(tmp_path / f"{i}.csv", [t]) for i, t in enumerate([tuesday, monday] * 2)]
    assert [trip.name for trip in read_trips(files)] == [f"{files[1]}:t0", f"{files[0]}:t0"]


@pytest.mark.parametrize("where", [0, 1, 20, -2, -1])
@pytest.mark.parametrize("metres", [700, 5e6])
def test_a_single_spike_is_dropped_wherever_it_is(tmp_path, where, metres):
    trip = drive([HOME, FORK])
    trip.lat[where] -= metres / 111_195
    (cleaned,) = read_trips(write_trips(tmp_path / "spike.csv", [trip]))
    assert_array_equal(cleaned.time, np.delete(trip.time, where))


def test_fast_travel_is_no_spike():
    clock = np.arange(0, 600, 5)
    flight = Trip(clock, *degrees(np.stack([250 * clock, 0 * clock], axis=1)))
    assert [len(trip) for trip in split_trips(flight)] == [len(flight)]


@pytest.mark.parametrize(("wait", "recorded", "n_trips"), [(900, 1, 2), (900, 0, 2), (200, 1, 1)])
def test_trips_end_at_long_gaps_and_stays(wait, recorded, n_trips):
    out = drive([HOME, FORK])
    onward = drive([FORK, WORK], out.time[-1] + wait, seed=1)
    clock = np.arange(out.time[-1] + 5, onward.time[0], 5)
    drift = np.random.default_rng(0).normal(FORK, 8, (len(clock), 2))
    parts = [out, *[Trip(clock, *degrees(drift))] * recorded, onward]
    columns = ([getattr(part, name) for part in parts] for name in ("time", "lat", "lon"))
    trips = split_trips(Trip(*map(np.concatenate, columns)))
    assert len(trips) == n_trips
    ends = [(trip.lat[-1], trip.lon[-1]) for trip in trips]
    assert metres_apart(ends, np.transpose(degrees([FORK, WORK][-n_trips:]))).max() < 35


@pytest.mark.parametrize(
    ("speed", "seconds", "metres", "n_trips"),
    [
        (1.4, 1200, 9000, 1),  # a metro between two walks
        (1.4, 400, 500, 1),  # a long underpass on foot
        (12, 3 * 3600, 2e6, 1),  # a flight
        (12, 400, 500, 2),  # a short stop, after which the receiver is slow to find itself
        (1.4, 3000, 2500, 2),
        (12, 8 * 3600, 1e5, 2),
    ],
)
def test_a_gap_ends_a_trip_unless_it_was_spent_travelling(speed, seconds, metres, n_trips):
    clock = 5.0 * np.arange(60)
    time = MONDAY + np.r_[clock, clock[-1] + seconds + clock]
    north = np.r_[speed * clock, speed * (clock[-1] + clock) + metres]
    trips = split_trips(Trip(time, *degrees(np.c_[0 * north, north])))
    assert [len(trip) for trip in trips] == [120 // n_trips] * n_trips


def test_a_wild_first_fix_after_a_stop_is_no_tunnel():
    out = drive([HOME, FORK])
    onward = drive([FORK, WORK], out.time[-1] + 600, seed=1)
    onward.lat[0] += 0.05
    columns = (np.r_[getattr(out, name), getattr(onward, name)] for name in ("time", "lat", "lon"))
    assert [len(trip) for trip in split_trips(Trip(*columns))] == [len(out), len(onward) - 1]


def test_one_fix_without_an_id_is_a_trip(tmp_path):
    (trip,) = read(tmp_path, "time,lat,lon\n1704096000,60.17,24.94\n")
    assert (trip.name, len(trip)) == ("1", 1)


def test_trips_check_their_arrays():
    assert Trip(np.array(["2024-01-01"], "datetime64[ms]"), [1], [2]).time[0] == MONDAY
    with pytest.raises(ValueError, match="for each of one or more fixes"):
        Trip([1, 2], [3], [4])
    with pytest.raises(ValueError, match="fix 2: the latitude is missing"):
        Trip([1, 2], [3, np.nan], [4, 4])


def test_hemisphere_columns_give_the_signs(tmp_path):
    text = "time,lat,N/S,lon,E/W\n1704096000,33.4,S,70.6,W\n1704096010,-33.4,s,-70.6,W\n"
    (trip,) = read(tmp_path, text)
    assert_array_equal([trip.lat, trip.lon], [[-33.4] * 2, [-70.6] * 2])


@pytest.mark.parametrize(
    ("cells", "sizes"), [("9.5,9.6,9.7,9.8", [4]), ("90,91,90,92", [4]), ("1,1,2,2", [2, 2])]
)
def test_a_track_column_may_be_the_heading(tmp_path, cells, sizes):
    rows = [f"{1704096000 + i},1,2,{cell}\n" for i, cell in enumerate(cells.split(","))]
    assert [len(trip) for trip in read(tmp_path, "time,lat,lon,track\n" + "".join(rows))] == sizes


def test_gpx_and_plt_skip_fixes_at_zero_and_a_plt_needs_no_header(tmp_path):
    fixes = [(f"08:00:0{i}", *place) for i, place in enumerate([(0.0, 0.0)] * 2 + [(1.5, 2.5)] * 3)]
    points = [(f"2024-01-01T{clock}Z", lat, lon) for clock, lat, lon in fixes]
    lines = "".join(f"{lat},{lon},0,1,1,2024-01-01,{clock}\n" for clock, lat, lon in fixes)
    for name, text in [("x.gpx", gpx(points)), ("x.plt", lines)]:
        (trip,) = read(tmp_path, text, name)
        assert_array_equal(trip.lat, [1.5] * 3)


def test_a_zone_may_be_in_any_case(tmp_path):
    (trip,) = read(tmp_path, "time,lat,lon\n2024-01-01 03:00,1,2\n", timezone="america/new york")
    assert trip.time[0] == 1704096000


def test_a_trip_that_has_just_left_a_stay_is_kept():
    north = np.r_[np.linspace(0, 2000, 80), np.full(100, 2000), np.linspace(2000, 2150, 8)]
    recording = Trip(MONDAY + 5 * np.arange(len(north)), *degrees(np.c_[0 * north, north]))
    _, begun = split_trips(recording)
    assert begun.time[-1] == recording.time[-1]


def test_datetimes_need_a_zone():
    moments = pd.date_range("2024-01-01 17:00", periods=2, freq="10s", tz="Asia/Tokyo")
    assert_array_equal(Trip(moments, [1, 1], [2, 2]).time, [1704096000, 1704096010])
    with pytest.raises(ValueError, match="no time zone"):
        Trip(moments.tz_localize(None).to_pydatetime(), [1, 1], [2, 2])


def test_a_trip_logged_in_two_formats_is_read_once(tmp_path):
    trip = drive([HOME, FORK], MONDAY + 0.25)
    write_trips(tmp_path / "log.csv", [trip])
    points = [(f"{np.datetime64(int(t), 's')}Z", round(a, 5), round(b, 5)) for t, a, b, _ in trip]
    (tmp_path / "log.gpx").write_text(gpx(points))
    assert len(read_trips(tmp_path)) == 1


def test_ids_that_restart_each_day_do_not_join_trips(tmp_path):
    trips = read(tmp_path, CLEAN + "a,1704182400,60.17,24.94\na,1704182410,60.171,24.941\n")
    assert [(trip.name, len(trip)) for trip in trips] == [("a:1", 2), ("a:2", 2)]
