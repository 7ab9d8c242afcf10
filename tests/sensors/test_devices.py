import zipfile
from dataclasses import replace

import device_files as devices
import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastmix.sensors import read_recordings
from fastmix.sensors._reading import devices as readers
from fastmix.sensors._reading.devices import axivity, geneactiv, gt3x

G = 9.80665
LOCAL = 1706692530  # 2024-01-31 09:15:30 on the device's clock
IN_G = devices.counts_of(np.random.default_rng(0).normal([0.3, -0.5, 0.8], 0.1, (1200, 3))) / 256
LOG = devices.gt3x_log(IN_G, LOCAL, 25)  # An odd rate leaves half a byte spare in each record.
CWA = devices.cwa_header() + devices.cwa_blocks(IN_G, LOCAL, true_rate=98.5)
BIN = devices.geneactiv_header(4, 50) + devices.geneactiv_pages(IN_G, LOCAL, 50)
ROWS = "".join("{},{},{}\n".format(*row) for row in IN_G)
ACTIGRAPH = devices.actigraph_header("2/1/2024") + ROWS
EMPATICA = f"{LOCAL}.0, {LOCAL}.0, {LOCAL}.0\n32.0, 32.0, 32.0\n" + "".join(
    "{},{},{}\n".format(*row) for row in 64 * IN_G
)


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(axivity, "_PIECE_BYTES", 8 * 512)
    monkeypatch.setattr(geneactiv, "_PIECE_BYTES", 8 * 512)
    monkeypatch.setattr(gt3x, "_PIECE_BYTES", 1000)


def saved(folder, name, content):
    if name.endswith(".gt3x"):
        return devices.write_gt3x(folder / name, content, 25)
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


@pytest.mark.parametrize(
    ("name", "content", "start", "rate"),
    [
        ("a.gt3x", LOG, LOCAL - 3600, 25),
        ("a.gt3x", bytes(7) + devices.gt3x_log(IN_G, LOCAL, 25, kind=0x1A), LOCAL - 3600, 25),
        ("a.bin", BIN, LOCAL - 3600, 50),
        ("a.cwa", CWA, LOCAL + 5 * 3600, 98.5),
        (
            "ax6.CWA",
            devices.cwa_header(gyroscope=True) + devices.cwa_blocks(IN_G, LOCAL, gyroscope=True),
            LOCAL + 5 * 3600,
            100,
        ),
        ("a.csv", ACTIGRAPH, LOCAL + 86400 + 4 * 3600, 30),
        ("ACC.csv", EMPATICA, LOCAL, 32),
    ],
    ids=["12 bits", "16 bits", "GENEActiv", "AX3", "AX6", "ActiGraph CSV", "Empatica"],
)
@pytest.mark.parametrize("zipped", [False, True])
def test_each_device_gives_its_samples_at_true_times(tmp_path, name, content, start, rate, zipped):
    """A zone that the file states comes before the one that is given."""
    path = saved(tmp_path, name, content)
    if zipped:
        with zipfile.ZipFile(tmp_path / "all.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.write(path, name)
        path.unlink()
    [recording] = read_recordings(tmp_path, timezone="America/Detroit")
    assert_allclose(recording.acceleration, G * IN_G, atol=1e-5)
    assert_allclose(recording.time - start, np.arange(len(IN_G)) / rate, atol=0.013)
    assert np.ptp(np.diff(recording.time)) < 0.001
    assert (recording.epoch, str(recording.timezone)) == (0, "America/Detroit")


@pytest.mark.parametrize(("order", "days"), [("M/d/yyyy", 1), ("dd/MM/yyyy", -29)])
def test_actigraph_times_follow_its_date_format(tmp_path, order, days):
    rows = [f"02/01/2024 09:15:{30 + i / 100:06.3f},{row}" for i, row in enumerate(ROWS.split())]
    header = devices.actigraph_header("02/01/2024", order=order) + "Timestamp,Axis2,Axis1,Axis3\n"
    [recording] = read_recordings(saved(tmp_path, "a.csv", header + "\n".join(rows)))
    assert recording.time[0] == LOCAL + 86400 * days
    assert_allclose(recording.acceleration, G * IN_G)


@pytest.mark.parametrize(
    ("order", "date"),
    [
        ("dd-MMM-yy", "31-Jan-24"),
        ("MMM/dd/yy", "Jan/31/24"),
        ("yy-MM-dd", "24-01-31"),
        ("yyyy/M/d", "2024/1/31"),
        ("d.M.yyyy", "31.1.2024"),
    ],
)
@pytest.mark.parametrize("has_times", [False, True])
def test_actigraph_dates_in_the_forms_of_windows(tmp_path, order, date, has_times):
    text = devices.actigraph_header(date, "09:15:30", order, rate=100)
    if has_times:
        rows = [f"{date} 09:15:{30 + i / 100:06.3f},{row}\n" for i, row in enumerate(ROWS.split())]
        text += "Timestamp,Axis2,Axis1,Axis3\n" + "".join(rows)
    [recording] = read_recordings(saved(tmp_path, "a.csv", text if has_times else text + ROWS))
    assert_allclose(recording.time - LOCAL, np.arange(1200) / 100, atol=1e-5)


@pytest.mark.parametrize("page_seconds", [4.5, 3.5, 3])
@pytest.mark.parametrize("whole_seconds", [False, True])
def test_geneactiv_pages_follow_on_however_they_are_dated(tmp_path, page_seconds, whole_seconds):
    rate, start = 300 / page_seconds, LOCAL + page_seconds % 1
    content = devices.geneactiv_header(8, round(rate, 1))
    for first in (start, start + 600):
        content += devices.geneactiv_pages(IN_G, first, rate, whole_seconds)
    [recording] = read_recordings(saved(tmp_path, "a.bin", content))
    expected = np.add.outer([0, 600], np.arange(1200) / rate).ravel()
    assert_allclose(recording.time - (start - 3600), expected, atol=1e-5)
    assert_allclose(recording.acceleration, G * np.vstack([IN_G, IN_G]))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"50.0", b"50,0"),
        (b"Note 3:", "Note 3:Left wrist\r\nx gain:1\r\nGröße".encode("cp1252")),
        (b"\r\n", b" \n"),
    ],
    ids=["decimal commas", "notes of several lines", "padded Unix lines"],
)
def test_geneactiv_from_any_computer(tmp_path, old, new):
    notes, calibration = BIN.index(b"Subject Info"), BIN.index(b"Calibration Data")
    memory = BIN.index(b"Memory Status")
    content = BIN[:calibration] + BIN[notes:memory] + BIN[calibration:notes] + BIN[memory:]
    [recording] = read_recordings(saved(tmp_path, "a.bin", content.replace(old, new)))
    assert_allclose(recording.time - (LOCAL - 3600), np.arange(1200) / 50, atol=1e-5)
    assert_allclose(recording.acceleration, G * IN_G)


def test_geneactiv_calibration_is_applied(tmp_path):
    content = BIN.replace(b"y gain:25600", b"y gain:25000").replace(b"z offset:0", b"z offset:-512")
    [recording] = read_recordings(saved(tmp_path, "a.bin", content))
    assert_allclose(recording.acceleration / G, IN_G * [1, 1.024, 1] + [0, 0, 0.02], atol=1e-12)


SCALE_OF_512 = devices.gt3x_record(21, LOCAL, bytes.fromhex("000031000000400c000037000000400a"))
X, Y, Z = IN_G.T


@pytest.mark.parametrize(
    ("log", "info", "expected"),
    [
        (SCALE_OF_512 + LOG, "Serial Number: TAS1", IN_G / 2),
        (SCALE_OF_512 + LOG, "Serial Number: MOS2", IN_G / 2),
        (LOG, "Serial Number: MOS2\nFirmware: 1.6.0", np.c_[Y, -X, Z]),
        (LOG, "Serial Number: MOS2\nFirmware: 1.6.1", IN_G),
        (LOG, "Serial Number: TAS1\nFirmware: 1.6.0\nAcceleration Scale: 256,0", IN_G),
        (
            devices.gt3x_log(IN_G, LOCAL, 25, kind=0x1B),
            "Acceleration Scale: 256.0",
            IN_G,
        ),
    ],
    ids=["scale record", "before the usual", "turned", "mended", "another model", "x first"],
)
def test_gt3x_variants(tmp_path, log, info, expected):
    more = {"info.txt": f"Sample Rate: 25\n{info}\n"}
    [recording] = read_recordings(devices.write_gt3x(tmp_path / "a.gt3x", log, 25, more=more))
    assert_allclose(recording.acceleration, G * expected)


def test_idle_sleep_is_kept_apart_from_gaps(tmp_path):
    log = devices.gt3x_log(IN_G[:250], LOCAL, 25) + devices.gt3x_record(3, LOCAL + 10, b"\x08")
    log += devices.gt3x_record(3, LOCAL + 70, b"\x09") + devices.gt3x_record(0, LOCAL + 70, b"\0")
    log += devices.gt3x_log(IN_G[:250], LOCAL + 71, 25) + devices.gt3x_log(IN_G, LOCAL + 500, 25)
    [recording] = read_recordings(saved(tmp_path, "a.gt3x", log))
    assert recording.idle == ((LOCAL - 3590, LOCAL - 3530),)
    assert len(recording.time) == 1700
    assert "1 (1.0 min" in recording.source.notes[0]


@pytest.mark.parametrize(
    ("name", "content", "lost"),
    [("a.gt3x", LOG, 25), ("a.cwa", CWA, 80), ("a.bin", BIN, 300)],
    ids=["gt3x", "cwa", "bin"],
)
def test_one_damaged_block_is_left_out_with_a_note(tmp_path, name, content, lost):
    [recording] = read_recordings(saved(tmp_path, name, content[:3000] + b"?" + content[3001:]))
    assert len(recording.time) == len(IN_G) - lost
    assert "Damaged" in recording.source.notes[0]


def test_a_cwa_cut_between_blocks_is_noticed_by_its_planned_stop(tmp_path):
    content = devices.cwa_header(planned_stop=LOCAL + 3600) + CWA[1024:]
    [recording] = read_recordings(saved(tmp_path, "a.cwa", content))
    assert "59 min before the planned stop" in recording.source.notes[0]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.gt3x", LOG[:-5], "cut short"),
        ("a.gt3x", b"", "no raw acceleration"),
        ("a.cwa", CWA[:-100], "cut short"),
        ("a.cwa", CWA[:2048] + bytes(5120), "most of its blocks"),
        ("a.cwa", b"time,x,y,z", "not an Axivity"),
        ("a.bin", BIN[:-100], "cut short"),
        ("a.bin", BIN[: BIN.rindex(b"Recorded")], "3 of its 4 pages"),
        ("a.bin", BIN[:200], "cut short"),
        ("a.csv", ACTIGRAPH[: ACTIGRAPH.rindex(",")], "cut short"),
        ("a.csv", ACTIGRAPH[:130], "cut short"),
        ("a.csv", devices.actigraph_header("31/1/2024") + ROWS, "date format"),
        ("a.csv", devices.actigraph_header(epoch=15) + ROWS, "ActiGraph's activity counts"),
        ("ACC.csv", EMPATICA[: EMPATICA.rindex(",")], "cut short"),
        ("HR.csv", f"{LOCAL}.0\n1.0\n70\n", "another sensor"),
        ("a.agd", b"SQLite format 3\0", "ActiGraph"),
        ("ride", b"\x0e\x10\xd9\x07\0\0\0\0.FIT\xff", "FIT"),
        ("a.csv.gz", b"\x1f\x8b\x08", "gzip"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_refusal_names_the_file_and_the_cause(tmp_path, name, content, cause):
    with pytest.raises(ValueError, match=f"{name}: .*{cause}"):
        read_recordings(saved(tmp_path, name, content))


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ({"activity.bin": b""}, "older format"),
        ({"calibration.json": '{"isCalibrated": false}'}, "calibration"),
        ({"info.txt": "Sample Rate: 25"}, "no Acceleration Scale"),
    ],
)
def test_a_gt3x_that_would_be_misread_is_refused(tmp_path, more, cause):
    with pytest.raises(ValueError, match=rf"a\.gt3x: .*{cause}"):
        read_recordings(devices.write_gt3x(tmp_path / "a.gt3x", LOG, 25, more=more))


def test_size_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(gt3x, "MAX_BYTES", 1000)
    with pytest.raises(ValueError, match=r"unpacks to .* past the limit"):
        read_recordings(saved(tmp_path, "a.gt3x", LOG))
    monkeypatch.setattr(readers, "DEVICES", [replace(d, max_bytes=1000) for d in readers.DEVICES])
    with pytest.raises(ValueError, match=r"a\.cwa: .*past the limit"):
        read_recordings(saved(tmp_path, "a.cwa", CWA))


def test_empatica_is_one_recording_among_its_other_sensors(tmp_path):
    for name, text in {"ACC": EMPATICA, "HR": f"{LOCAL}.0\n1.0\n70\n", "tags": ""}.items():
        saved(tmp_path, f"{name}.csv", text)
    [recording] = read_recordings(tmp_path)
    assert recording.name == tmp_path.name
    assert "HR.csv" in recording.source.notes[0]


def test_devices_files_are_not_labelled_by_their_wearers(tmp_path):
    paths = [saved(tmp_path, name, CWA) for name in ("ann.cwa", "bo.cwa")]
    assert [recording.labels for recording in read_recordings(paths)] == [None, None]


def mutated(content, random):
    """Cut, overwrite, drop or repeat some bytes, most often in the header."""
    place = random.integers(len(content) if random.random() < 0.5 else min(len(content), 1100))
    size = random.integers(1, 9)
    head, tail = content[:place], content[place + size :]
    digits = str(random.integers(10**size)).zfill(size).encode()
    choices = [head, head + random.bytes(size) + tail, head + digits + tail, head + tail]
    return [*choices, head + content[place // 2 :]][random.integers(5)]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["log", "info", "zip", "cwa", "bin", "actigraph", "empatica"])
def test_fuzzed_files_are_read_or_refused_in_one_line(tmp_path, kind):
    whole = saved(tmp_path, "whole.gt3x", LOG)
    with zipfile.ZipFile(whole) as archive:
        info = archive.read("info.txt")
    name, content = {
        "log": ("a.gt3x", LOG),
        "info": ("a.gt3x", info),
        "zip": ("a.gt3x", whole.read_bytes()),
        "cwa": ("a.cwa", CWA),
        "bin": ("a.bin", BIN),
        "actigraph": ("a.csv", "".join(ACTIGRAPH.splitlines(True)[:25]).encode()),
        "empatica": ("ACC.csv", "".join(EMPATICA.splitlines(True)[:15]).encode()),
    }[kind]
    random, path, n_refused = np.random.default_rng(0), tmp_path / name, 0
    for _ in range(100):
        changed = mutated(content, random)
        if kind in ("log", "info"):
            entry = "log.bin" if kind == "log" else "info.txt"
            devices.write_gt3x(path, LOG, 25, more={entry: changed})
        else:
            path.write_bytes(changed)
        try:
            [recording] = read_recordings(path)
        except ValueError as error:
            assert name in str(error)
            assert "\n" not in str(error)
            n_refused += 1
        else:
            if kind in ("log", "zip", "cwa"):  # These have checksums.
                assert np.isin((256 / G * recording.acceleration).round(), 256 * IN_G).all()
    assert n_refused > 10
