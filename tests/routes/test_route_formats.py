"""Each format gives the ride that was written, and says what it skipped or why it refused."""

import gzip
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from track_files import (
    RIDE,
    START,
    WRITERS,
    csv,
    fit,
    gpx,
    kml,
    later,
    nmea,
    rmc,
    sentence,
    spelled,
    tcx,
    with_crc,
)

from fastmix.routes import read_trips

DECLARATION = '<?xml version="1.0" encoding="{}"?>\n'


@pytest.fixture
def notes():
    return []


@pytest.fixture
def read(tmp_path, notes):
    def read(name, data, **options):
        (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        return read_trips(tmp_path / name, "Asia/Tokyo", on_note=notes.append, **options)

    return read


def check(trips, *expected):
    assert [len(trip) for trip in trips] == [len(fixes) for fixes in expected]
    for trip, fixes in zip(trips, expected, strict=True):
        assert_allclose(np.c_[trip.time, trip.lat, trip.lon], fixes, rtol=0, atol=2e-6)


def table(header, row, fixes=RIDE):
    rows = [row.format(time=time, lat=f"{lat:.6f}", lon=f"{lon:.6f}") for time, lat, lon in fixes]
    return "\n".join([header, *rows, ""]).lstrip()


@pytest.mark.parametrize("suffix", WRITERS)
def test_each_format_alone_and_in_a_folder(read, notes, tmp_path, suffix):
    check(read(f"ride.{suffix.upper()}", WRITERS[suffix](RIDE)), RIDE)
    check(read_trips(tmp_path, on_note=notes.append), RIDE)
    assert notes == []


@pytest.mark.parametrize("suffix", ["gpx", "tcx", "kml", "nmea", "fit"])
@pytest.mark.parametrize("name", ["ride", "ride.txt", "ride.csv"])
def test_the_content_shows_the_format_whatever_the_name(read, tmp_path, suffix, name):
    check(read(name, WRITERS[suffix](RIDE)), RIDE)
    check(read_trips(tmp_path), RIDE)


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize(
    ("fix", "cause"),
    [
        ((START + 25, 95.0, -58.4), "latitude 95"),
        ((None, -34.6, -58.4), "time is (missing|unreadable)"),
    ],
)
def test_one_bad_fix_is_skipped_with_a_note(read, notes, suffix, fix, cause):
    check(read(f"x.{suffix}", WRITERS[suffix]([*RIDE[:5], fix, *RIDE[6:]])), RIDE[:5] + RIDE[6:])
    (note,) = notes
    assert re.search(f"x.{suffix}: skipped 1 of its 40 fixes.*{cause}", note)


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_mostly_bad_file_is_refused_even_beside_a_good_one(tmp_path, suffix):
    bad = [(time, 95.0, lon) for time, _, lon in RIDE[15:]]
    (tmp_path / f"bad.{suffix}").write_bytes(WRITERS[suffix](RIDE[:15] + bad))
    (tmp_path / "good.gpx").write_bytes(gpx(RIDE))
    with pytest.raises(ValueError, match=f"bad.{suffix}: 25 of its 40 fixes cannot be used"):
        read_trips(tmp_path)


def test_a_fix_from_before_the_clock_was_set_is_skipped(read, notes):
    check(read("x.gpx", gpx([(3, -34.6, -58.4), *RIDE])), RIDE)
    assert "before 1980" in notes[0]


@pytest.mark.parametrize("time", [None, 0, START])
def test_an_untimed_track_is_skipped_however_long_and_refused_alone(read, notes, time):
    drawn = [(time, lat, lon) for _, lat, lon in RIDE * 3]
    check(read("x.gpx", gpx(drawn, RIDE)), RIDE)
    assert "skipped 1 track without usable times" in notes[0]
    with pytest.raises(ValueError, match="no fix with a usable time"):
        read("x.gpx", gpx(drawn))


def test_notes_are_warnings_by_default(tmp_path):
    (tmp_path / "x.csv").write_bytes(csv([*RIDE, (START, 95, 0)]))
    with pytest.warns(UserWarning, match="x.csv: skipped 1 of its 41 fixes"):
        read_trips(tmp_path)


@pytest.mark.parametrize("named", [False, True])
def test_files_without_tracks_are_passed_over_with_notes(tmp_path, notes, named):
    others = {
        "Gyroscope.csv": b"time,x,y,z\n1,2,3,4\n",
        "Annotation.csv": b"",
        "Indoors.csv": b"time,lat,lon\n",
        "places.csv": b"name,lat,lon\nhome,1,2\n",
        "waypoints.gpx": b'<gpx><wpt lat="1" lon="2"/></gpx>',
        "course.fit": fit(later(RIDE, 9000), file_type=6),
        "Timeline.json": b'{"semanticSegments": []}',
    }
    for name, data in (others | {"ride.tcx": tcx(RIDE)}).items():
        (tmp_path / name).write_bytes(data)
    check(read_trips(list(tmp_path.iterdir()) if named else tmp_path, on_note=notes.append), RIDE)
    assert [sum(name in note for note in notes) for name in others] == [1] * len(others)
    (tmp_path / "ride.tcx").unlink()
    with pytest.raises(ValueError, match="None of these 7 files holds a track"):
        read_trips(tmp_path)


def test_a_folder_of_photographs_gives_few_notes_with_the_tracks_first(tmp_path, notes):
    for number in range(30):
        (tmp_path / f"{number}.jpg").write_bytes(b"\xff\xd8\xff")
    (tmp_path / "ride.gpx").write_bytes(gpx(RIDE))
    (tmp_path / "waypoints.gpx").write_bytes(gpx())
    read_trips(tmp_path, on_note=notes.append)
    assert len(notes) == 11
    assert "waypoints.gpx" in notes[0] and "21 more files" in notes[-1]


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("Records.json", b'{\n "locations": [{"latitudeE7": 1}]}', "Google Timeline"),
        ("x.json", b'[{"startTime": "", "timelinePath": []}]', "Google Timeline"),
        ("x.geojson", b'{"type": "FeatureCollection"}', "GeoJSON"),
        ("x.fit.gz", gzip.compress(fit(RIDE), mtime=0), "gzip"),
        ("x.mat", b"MATLAB 5.0 MAT-file\xff", "MATLAB"),
        ("x.h5", b"\x89HDF\r\n", "HDF5"),
        ("x.kmz", b"PK\x03\x04", "KMZ"),
        ("x.xlsx", b"PK\x03\x04", "spreadsheet"),
        ("x.dat", b"MD\xfc\x03", "Axivity"),
        ("x.gpx", b"<html><body>Log in</body></html>", "starts with <html>"),
        ("x.gpx", b'<gpx><rte><rtept lat="1" lon="2"/></rte></gpx>', "planned route"),
        ("x.tcx", tcx(RIDE).replace(b"Activity", b"Course"), "planned course"),
        ("x.kml", b"<kml><Placemark><LineString/></Placemark></kml>", "gx:Track"),
        ("x.kml", kml(RIDE).replace(b"<gx:coord>", b"<when/><gx:coord>", 1), "41 times for 40"),
        ("x.log", sentence("GPGGA,081530,3436.0,S,05824.0,W,1,08,1,25,M,14,M,,"), "RMC"),
        ("x.fit", b"SIMPLE  =  T / a picture of stars", "not a FIT file"),
        ("x.fit", fit(RIDE)[:99] + b"\x01" + fit(RIDE)[100:], "checksum"),
        ("x.csv", csv([(time, lon - 60, lat) for time, lat, lon in RIDE]), "swapped"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_a_refusal_says_what_the_file_is(read, name, data, cause):
    with pytest.raises(ValueError, match=f"{name}: .*{cause}"):
        read(name, data)


@pytest.mark.parametrize(
    ("suffix", "megabytes"), [("gpx", 200), ("tcx", 200), ("kml", 200), ("nmea", 500), ("fit", 30)]
)
def test_a_file_over_its_limit_is_refused(tmp_path, suffix, megabytes):
    path = tmp_path / f"x.{suffix}"
    with path.open("wb") as file:
        file.write(WRITERS[suffix](RIDE))
        file.truncate(megabytes * 2**20 + 1)
    with pytest.raises(ValueError, match=f"over {megabytes} MB"):
        read_trips(path)
    path.unlink()


@pytest.mark.parametrize("suffix", ["gpx", "tcx", "kml", "fit"])
def test_a_file_cut_short_anywhere_is_refused(read, suffix):
    whole = WRITERS[suffix](RIDE)
    for size in [*range(5, len(whole), len(whole) // 40), len(whole) - 1]:
        with pytest.raises(ValueError, match="cut short"):
            read(f"x.{suffix}", whole[:size])


@pytest.mark.parametrize("n_lost", range(3, len(rmc(*RIDE[-1])), 4))
def test_nmea_cut_short_gives_its_whole_sentences_and_a_note(read, notes, n_lost):
    check(read("x.nmea", nmea(RIDE)[:-n_lost]), RIDE[:-1])
    assert "cut short" in notes[0]


@pytest.mark.parametrize("suffix", WRITERS)
def test_damaged_files_give_trips_or_one_line_that_names_them(read, suffix):
    random = np.random.default_rng(0)
    n_refused = 0
    for _ in range(60):
        data = bytearray(WRITERS[suffix](RIDE[:12]))
        for place in random.integers(len(data), size=random.integers(1, 30)):
            span = slice(place, place + random.integers(3))
            data[span] = random.choice([random.bytes(1), b"", b"9", b",", b"-", b"\n"])
        if suffix == "fit":  # With a right checksum, the damage reaches the decoder.
            data = with_crc(bytes(data[:-2]))
        try:
            read(f"x.{suffix}", bytes(data))
        except ValueError as error:
            assert re.fullmatch(f".*x.{suffix}: .+", str(error))
            n_refused += 1
    assert n_refused


def test_noise_on_the_line_never_moves_an_nmea_fix(read):
    random = np.random.default_rng(1)
    for _ in range(40):
        lines = [bytearray(rmc(*fix).encode()) for fix in RIDE]
        for number in random.choice(range(1, 40), 10, replace=False):
            lines[number][random.integers(len(lines[number]))] = random.integers(256)
        (trip,) = read("x.nmea", b"".join(lines))
        assert len(trip) >= 30
        check([trip], [fix for fix in RIDE if fix[0] in trip.time])


@pytest.mark.parametrize(
    "data",
    [
        nmea(RIDE, ending="A,V"),  # Version 4.1, from a receiver that vouches for nothing.
        re.sub(rb"\*..", b"", nmea(RIDE)),
        nmea(RIDE).replace(b"\r\n", b"\r"),
        nmea(RIDE).replace(b"\r\n", b",1706745500000\nNMEA,"),
        nmea(RIDE).replace(b"\r\n", b"\r\n\xb5\x62\x01\x00\xff"),
    ],
    ids=["4.1", "no checksums", "CR", "a logger's text", "binary messages"],
)
def test_nmea_as_receivers_and_loggers_write_it(read, notes, data):
    check(read("log.txt", data), RIDE)
    assert notes == []


def test_an_nmea_fix_without_its_hemisphere_is_not_on_the_equator(read):
    half = sentence("GPRMC,235815,A,3436.0000,,05824.0000,W,,,310124,,")
    check(read("x.nmea", half.encode() * 2 + nmea(RIDE)), RIDE)


@pytest.mark.parametrize(
    "data",
    [
        (DECLARATION.format("ISO-8859-1") + gpx(RIDE).decode()).encode("latin-1"),
        (DECLARATION.format("UTF-16") + gpx(RIDE).decode()).encode("utf-16"),
        ("  \n" + DECLARATION.format("UTF-8") + gpx(RIDE).decode()).encode("utf-8-sig"),
        re.sub(rb"<(/?)", rb"<\1g:", gpx(RIDE)).replace(b"xmlns", b"xmlns:g"),
        gpx(RIDE).replace(b"<trk>", b'<trk xmlns="http://www.topografix.com/GPX/1/0">'),
        gpx(RIDE).replace(b"<time>", b"<time>\n  "),
    ],
    ids=["Latin-1", "UTF-16", "margin", "prefix", "second namespace", "spaces"],
)
def test_xml_is_read_however_it_is_written(read, data):
    check(read("x.gpx", data), RIDE)


def test_kml_joins_a_placemarks_tracks_and_places_times_that_state_no_zone(read):
    check(read("x.kml", kml(RIDE[:20], RIDE[20:])), RIDE)
    check(read("x.kml", kml(later(RIDE, 9 * 3600)).replace(b"Z<", b"<")), RIDE)
    check(read("x.kml", re.sub(rb"(?<=\d) (?=[-\d])", b",", kml(RIDE))), RIDE)


def test_a_sport_is_a_mode_with_one_name_in_both_formats(read):
    (trip,) = read("x.fit", fit(RIDE, [(START, "cycling"), (START + 150, "running")]))
    assert list(trip.modes) == ["cycling"] * 30 + ["running"] * 10
    assert set(read("x.tcx", tcx(RIDE))[0].modes) == {"cycling"}
    assert read("x.fit", fit(RIDE, [(START, "generic")]))[0].modes is None
    assert read("x.tcx", tcx(RIDE, "Other"))[0].modes is None


@pytest.mark.parametrize(
    ("heading", "good", "bad"),
    [("VALID", "SPS", "No fix"), ("status", "A", "V"), ("Fix quality", "1", "0")],
)
def test_rows_without_a_fix_are_skipped(read, notes, heading, good, bad):
    stale = table("", "{time},{lat},{lon}," + bad, later(RIDE[:3], -15))
    check(
        read("x.csv", table(f"time,lat,lon,{heading}", "{time},{lat},{lon}," + good) + stale), RIDE
    )
    assert f"skipped 3 rows that column {heading!r}" in notes[0]


def test_a_status_or_a_count_of_zero_is_still_a_fix(read):
    check(read("x.csv", table("time,lat,lon,status", "{time},{lat},{lon},0")), RIDE)
    rows = [f"{i},{time},{lat},{lon}\n" for i, (time, lat, lon) in enumerate(RIDE)]
    check(read("x.csv", "".join(["fix,time,lat,lon\n", *rows])), RIDE)


@pytest.mark.parametrize(
    "row", ["time,lat,lon", f"{spelled(START)},-34.#@,-58.4", "2000-00-00 00:00:00,-34.6,-58.4"]
)
def test_a_garbled_row_is_skipped_with_a_note(read, notes, row):
    lines = csv(RIDE).decode().splitlines()
    check(read("x.csv", "\n".join([*lines[:9], row, *lines[9:], ""])), RIDE)
    assert re.search("skipped 1 row that cannot be read.*line 10", notes[0])


def test_named_columns_win_over_the_usual_ones(read):
    text = table("time,seen,lat,y,x,ride,by", "7,{time},1,{lat},{lon},r1,Tram")
    columns = {"time": "Seen", "lat": "y", "lon": "x", "trip": "ride", "mode": "by"}
    trips = read("x.csv", text, columns=columns)
    check(trips, RIDE)
    assert (trips[0].name, trips[0].modes[0]) == ("r1", "tram")


def test_columns_without_a_header_are_named_by_number(read, tmp_path):
    columns = {"lat": "1", "lon": "2", "time": "4"}
    check(read("x.txt", table("", "{lat} {lon} 0 {time}"), columns=columns), RIDE)
    check(read_trips(tmp_path, columns=columns), RIDE)


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"time": "seen"}, "x.csv: no column is named 'seen'"),
        ({"latitude": "lat"}, "columns may name lat, .* but got 'latitude'"),
        ({"lat": "lat", "lon": "lat"}, "its own column"),
        ({"lat": "lat", "lon": "LAT"}, "its own column"),
        ({"lat": "lon"}, "no column holds the longitude"),
    ],
)
def test_wrongly_named_columns_are_refused(read, columns, cause):
    with pytest.raises(ValueError, match=cause):
        read("x.csv", csv(RIDE), columns=columns)


def test_phyphox_locations_are_dated_across_a_pause_or_refused(read, notes, tmp_path):
    resumed = later(RIDE, 7200)
    counted = later(RIDE, -START) + later(RIDE, 200 - START)
    text = table('"Time (s)","Latitude (°)","Longitude (°)"', "{time},{lat},{lon}", counted)
    with pytest.raises(ValueError, match=r"no date and time.*phyphox"):
        read("Location.csv", text)
    (tmp_path / "meta").mkdir()
    (tmp_path / "meta/time.csv").write_text(
        '"event","experiment time","system time"\n'
        f'"START",0,{START}\n"PAUSE",200,{START + 200}\n"START",200,{START + 7200}\n'
    )
    check(read_trips(tmp_path, on_note=notes.append), RIDE, resumed)
    assert notes == []


def test_a_trip_id_is_the_same_however_its_accents_and_spaces_are_encoded(read):
    text = table("trip,time,lat,lon", "caf\u00e9 1,{time},{lat},{lon}", RIDE[:20])
    (trip,) = read("x.csv", text + table("", "cafe\u0301\u00a01,{time},{lat},{lon}", RIDE[20:]))
    assert (trip.name, len(trip)) == ("caf\u00e9 1", 40)


def clock_table(header, *offsets, pattern="%Y-%m-%d %H:%M:%S"):
    """The ride, with a clock for each of `offsets`, which are hours ahead of UTC."""
    clocks = [",".join(spelled(t + 3600 * hours, pattern) for hours in offsets) for t, _, _ in RIDE]
    fixes = [(clock, lat, lon) for clock, (_, lat, lon) in zip(clocks, RIDE, strict=True)]
    return table(f"{header},lat,lon", "{time},{lat},{lon}", fixes)


@pytest.mark.parametrize(("heading", "hours"), [("time (UTC+2)", 2), ("Time [GMT-05:00]", -5)])
def test_a_zone_in_a_heading_is_applied_once(read, heading, hours):
    check(read("x.csv", clock_table(heading, hours)), RIDE)
    check(read("x.csv", clock_table(heading, 0, pattern="%Y-%m-%dT%H:%M:%SZ")), RIDE)
    with pytest.raises(ValueError, match="give --timezone"):
        read("x.csv", clock_table("time (UTC+5:30)", 5.5))


@pytest.mark.parametrize("columns", [None, {"time": "local time"}])
def test_a_time_goes_with_its_own_date(read, columns):
    text = clock_table("UTC DATE,UTC TIME,LOCAL DATE,LOCAL TIME", 0, 9, pattern="%Y/%m/%d,%H:%M:%S")
    check(read("x.csv", text, columns=columns), RIDE)


def test_a_zone_in_the_heading_of_the_date_holds_for_the_time(read):
    check(read("x.csv", clock_table("Date (UTC),Time", 0, pattern="%Y-%m-%d,%H:%M:%S")), RIDE)


@pytest.mark.parametrize(("suffix", "order"), [("csv", 1), ("csv", -1), ("kml", 1)])
def test_local_times_across_the_end_of_summer_time(tmp_path, suffix, order):
    change = 1_729_990_800  # 2024-10-27 01:00 UTC, when Paris went from 03:00 back to 02:00.
    ride = later(RIDE, change - 100 - START)
    local = later(ride[:20], 7200) + later(ride[20:], 3600)
    (tmp_path / f"x.{suffix}").write_bytes(WRITERS[suffix](local[::order]).replace(b"Z", b""))
    check(read_trips(tmp_path, "Europe/Paris"), ride)


def test_a_named_time_wins_over_a_date_column_with_times(read):
    check(read("x.csv", clock_table("date,seen", 30, 9), columns={"time": "seen"}), RIDE)


def test_gpx_points_without_a_fix_are_skipped(read, notes):
    data = gpx([*later(RIDE[:2], -10), *RIDE]).replace(b"</time>", b"</time><fix>none</fix>", 2)
    check(read("x.gpx", data), RIDE)
    assert "2 track points marked as having no fix" in notes[0]


def test_fit_times_since_power_on_are_dated_by_their_correlation(read):
    sessions = (START, "cycling"), (START + 100, "running")
    trips = read("camera.fit", fit(RIDE, sessions, switched_on=START - 70))
    check(trips, RIDE)
    assert trips[0].modes.tolist() == ["cycling"] * 20 + ["running"] * 20


def test_a_numeric_gpx_type_is_no_mode(read):
    (trip,) = read("run.gpx", gpx(RIDE).replace(b"<trkseg>", b"<type>9</type><trkseg>"))
    assert trip.modes is None
