"""One ride written in each format, from the formats' own descriptions."""

import struct
from datetime import UTC, datetime
from functools import reduce
from operator import xor

import numpy as np

START = 1_706_745_500  # 2024-01-31 23:58:20 UTC, so the ride passes midnight.
RIDE = [(START + 5 * i, -34.6 - 3e-4 * i, -58.4 - 1e-4 * i) for i in range(40)]
FIT_EPOCH = int(datetime(1989, 12, 31, tzinfo=UTC).timestamp())
FIT_SPORTS = {"generic": 0, "running": 1, "cycling": 2}


def later(fixes, seconds):
    return [(time + seconds, lat, lon) for time, lat, lon in fixes]


def spelled(time, pattern="%Y-%m-%dT%H:%M:%SZ"):
    return "" if time is None else datetime.fromtimestamp(time, UTC).strftime(pattern)


def csv(fixes):
    rows = [f"{spelled(time)},{lat:.6f},{lon:.6f}\n" for time, lat, lon in fixes]
    return "".join(["time,lat,lon\n", *rows]).encode()


def plt(fixes):
    rows = [f"{a:.6f},{b:.6f},0,9,1,{spelled(t, '%Y-%m-%d,%H:%M:%S')}\n" for t, a, b in fixes]
    return "".join(["Geolife trajectory\n" + "-\n" * 5, *rows]).encode()


def gpx(*tracks):
    point = '<trkpt lat="{:.6f}" lon="{:.6f}"><time>{}</time></trkpt>\n'
    segments = ("".join(point.format(a, b, spelled(t)) for t, a, b in fixes) for fixes in tracks)
    body = "".join(f"<trk><name>Büro</name><trkseg>{points}</trkseg></trk>" for points in segments)
    return f'<gpx xmlns="http://www.topografix.com/GPX/1/1">{body}</gpx>'.encode()


def tcx(fixes, sport="Biking"):
    points = [
        f"<Trackpoint><Time>{spelled(time)}</Time><Position><LatitudeDegrees>{lat:.6f}"
        f"</LatitudeDegrees><LongitudeDegrees>{lon:.6f}</LongitudeDegrees></Position></Trackpoint>"
        for time, lat, lon in fixes
    ]
    points.insert(0, f"<Trackpoint><Time>{spelled(START - 5)}</Time></Trackpoint>")
    laps = "".join(f"<Lap><Track>{''.join(lap)}</Track></Lap>" for lap in (points[:9], points[9:]))
    return (
        '<TrainingCenterDatabase xmlns="http://www.garmin.com/xmlschemas/TrainingCenterDatabase/v2">'
        f'<Activities><Activity Sport="{sport}">{laps}</Activity></Activities>'
        "</TrainingCenterDatabase>"
    ).encode()


def kml(*parts):
    tracks = "".join(
        "<gx:Track>"
        + "".join(f"<when>{spelled(time)}</when>" for time, _, _ in fixes)
        + "".join(f"<gx:coord>{lon:.6f} {lat:.6f} 25</gx:coord>" for _, lat, lon in fixes)
        + "</gx:Track>"
        for fixes in parts
    )
    return (
        '<kml xmlns="http://www.opengis.net/kml/2.2" xmlns:gx="http://www.google.com/kml/ext/2.2">'
        f"<Document><Placemark><TimeStamp><when>{spelled(START - 60)}</when></TimeStamp>"
        "<Point><coordinates>1,2</coordinates></Point></Placemark>"
        f"<Placemark><gx:MultiTrack>{tracks}</gx:MultiTrack></Placemark></Document></kml>"
    ).encode()


def sentence(body):
    return f"${body}*{reduce(xor, body.encode()):02X}\r\n"


def rmc(time, lat, lon, status="A", ending="A"):
    def angle(degrees, width, sides):
        whole, minutes = divmod(round(abs(degrees) * 60, 4), 60)
        return f"{whole:0{width}.0f}{minutes:07.4f},{sides[degrees < 0]}"

    position = f"{angle(lat, 2, 'NS')},{angle(lon, 3, 'EW')}"
    clock, date = spelled(time, "%H%M%S.00"), spelled(time, "%d%m%y")
    return sentence(f"GNRMC,{clock},{status},{position},13.4,195.3,{date},,,{ending}")


def nmea(fixes, **options):
    lines = [rmc(START - 5, -34.5999, -58.4, status="V"), sentence("PGRMC,A,218.8,100,,,,,,A,3")]
    for fix in fixes:
        lines += [sentence("GNVTG,195.3,T,,M,13.4,N,24.8,K,A"), rmc(*fix, **options)]
    return "".join(lines).encode()


def crc16(data):
    crc = 0
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0xA001 if crc & 1 else 0)
    return crc


def with_crc(data):
    return data + struct.pack("<H", crc16(data))


def fit(fixes, sessions=((START, "cycling"),), file_type=4, switched_on=None):
    """With `switched_on`, times count from then, and a message after the records dates them."""
    zero = switched_on or FIT_EPOCH

    def definition(message, *fields):  # Each field is its number, size and base type.
        return struct.pack("<BxxHB", 0x40, message, len(fields)) + bytes(np.ravel(fields).tolist())

    body = definition(0, (0, 1, 0)) + bytes([0, file_type])
    body += definition(20, (253, 4, 0x86), (0, 4, 0x85), (1, 4, 0x85))
    body += struct.pack("<xIii", START - 5 - zero, 0x7FFFFFFF, 0x7FFFFFFF)  # no position yet
    for time, *degrees in fixes:
        seconds = 0xFFFFFFFF if time is None else time - zero
        body += struct.pack("<xIii", seconds, *(round(part * 2**31 / 180) for part in degrees))
    body += definition(18, (2, 4, 0x86), (5, 1, 0))
    for start, sport in sessions:
        body += struct.pack("<xIB", start - zero, FIT_SPORTS[sport])
    if switched_on:
        body += definition(162, (253, 4, 0x86), (1, 4, 0x86))
        body += struct.pack("<xII", START - FIT_EPOCH, START - zero)
    return with_crc(struct.pack("<BBHI4s", 12, 16, 100, len(body), b".FIT") + body)


WRITERS = {writer.__name__: writer for writer in (csv, plt, gpx, tcx, kml, nmea, fit)}
