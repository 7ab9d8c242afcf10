"""Writers of wearables' formats, for the tests and the benchmark.

Each takes acceleration in g and the device's clock at the first sample, in seconds from 1970.
"""

import struct
import zipfile
from datetime import UTC, datetime

import numpy as np

COUNTS_PER_G = 256
PAGE_SAMPLES = 300


def counts_of(in_g):
    return np.round(np.asarray(in_g) * COUNTS_PER_G).clip(-2047, 2047).astype(np.int64)


def gt3x_record(kind, second, payload):
    body = struct.pack("<BBIH", 0x1E, kind, second, len(payload)) + payload
    return body + bytes([~np.bitwise_xor.reduce(np.frombuffer(body, np.uint8))])


def gt3x_log(in_g, start, rate, kind=0x00):
    """Return a record for each second: 12-bit y, x, z (0x00), or 16- or 12-bit x, y, z."""
    records = []
    for second, counts in enumerate(counts_of(in_g).reshape(-1, rate, 3), start):
        if kind != 0x1A:
            bits = (
                counts[:, [0, 1, 2] if kind else [1, 0, 2]].reshape(-1, 1) >> np.arange(11, -1, -1)
                & 1
            )
            records.append(gt3x_record(kind, second, np.packbits(bits).tobytes()))
        else:
            records.append(gt3x_record(0x1A, second, counts.astype("<i2").tobytes()))
    return b"".join(records)


def write_gt3x(path, log, rate, zone="01:00:00", more=None):
    info = f"Sample Rate: {rate}\r\nTimeZone: {zone}\r\nAcceleration Scale: {COUNTS_PER_G}.0\r\n"
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in ({"info.txt": info, "log.bin": log} | (more or {})).items():
            archive.writestr(name, content)
    return path


def cwa_time(seconds):
    at = datetime.fromtimestamp(seconds, UTC)
    date = (at.year - 2000) << 26 | at.month << 22 | at.day << 17
    return date | at.hour << 12 | at.minute << 6 | at.second


def cwa_header(planned_stop=None, gyroscope=False):
    header = bytearray(b"MD" + struct.pack("<H", 1020) + b"\xff" * 60 + b" " * 960)
    header[4] = 0x64 if gyroscope else 0x00
    header[35:37] = [0x05 if gyroscope else 0xFF, 0x4A]  # 100 Hz and 8 g
    if planned_stop:
        header[17:21] = struct.pack("<I", cwa_time(planned_stop))
    return bytes(header)


def cwa_blocks(in_g, start, true_rate=100.0, gyroscope=False):
    """Return blocks with a nominal rate of 100 Hz: an AX3's, or with `gyroscope` an AX6's."""
    size, layout, scales = (40, 0x62, 4 << 13) if gyroscope else (80, 0x32, 0)
    counts = np.round(np.c_[np.ones_like(in_g), in_g] * 4096) if gyroscope else counts_of(in_g)
    blocks = []
    for number, block in enumerate(counts.astype("<i2").reshape(-1, size * counts.shape[1])):
        second, fraction = divmod(start + number * size / true_rate, 1)
        fraction = int(fraction * 32768)
        # The offset names the sample at the whole second, for readers that ignore the fraction.
        fields = (0x8000 | fraction, 0, number, cwa_time(second), scales, 0, 0, 0, 0x4A, layout)
        head = struct.pack("<2sHHIIIHHBBBBhH", b"AX", 508, *fields, -(fraction * 100 >> 15), size)
        body = head + block.tobytes()
        blocks.append(body + struct.pack("<H", -int(np.frombuffer(body, "<u2").sum()) & 0xFFFF))
    return b"".join(blocks)


def geneactiv_header(n_pages, rate, zone="GMT +01:00"):
    calibration = [f"{axis} gain:{100 * COUNTS_PER_G}\r\n{axis} offset:0" for axis in "xyz"]
    sections = [
        "Device Identity\r\nDevice Unique Serial Code:000000\r\nDevice Type:GENEActiv",
        f"Configuration Info\r\nMeasurement Frequency:{rate} Hz\r\nTime Zone:{zone}",
        "\r\n".join(["Calibration Data", *calibration, "Volts:300", "Lux:800"]),
        f"Memory Status\r\nNumber of Pages:{n_pages}",
    ]
    # The header always has 59 lines.
    lines = "\r\n\r\n".join(sections).split("\r\n")
    notes = ["Subject Info", *(f"Note {n}:" for n in range(56 - len(lines))), ""]
    return "\r\n".join([*lines[:-2], *notes, *lines[-2:], "", ""]).encode()


def geneactiv_pages(in_g, start, rate, whole_seconds=False):
    words = np.c_[counts_of(in_g), np.zeros(len(in_g), int)]
    digits = np.frombuffer(b"0123456789ABCDEF", np.uint8)[words[..., None] >> [8, 4, 0] & 15]
    pages = []
    for number, page in enumerate(digits.reshape(-1, 12 * PAGE_SAMPLES)):
        at = datetime.fromtimestamp(start + number * PAGE_SAMPLES / rate, UTC)
        at = at.replace(microsecond=0) if whole_seconds else at
        head = (
            f"Recorded Data\r\nDevice Unique Serial Code:000000\r\nSequence Number:{number}\r\n"
            f"Page Time:{at:%Y-%m-%d %H:%M:%S}:{at.microsecond // 1000:03}\r\nUnassigned:\r\n"
            "Temperature:21.5\r\nBattery voltage:4.1\r\nDevice Status:Recording\r\n"
            f"Measurement Frequency:{rate:.1f}\r\n"
        )
        pages.append(head.encode() + page.tobytes() + b"\r\n")
    return b"".join(pages)


def actigraph_header(date="1/31/2024", clock="08:15:30", order="M/d/yyyy", rate=30, epoch=0):
    return (
        f"--- Data File Created By ActiGraph GT3X+ date format {order} at {rate} Hz  Filter ---\n"
        f"Serial Number: 0\nStart Time {clock}\nStart Date {date}\n"
        f"Epoch Period (hh:mm:ss) 00:00:{epoch:02}\nDownload Time 12:00:00\nDownload Date {date}\n"
        "Current Memory Address: 0\nCurrent Battery Voltage: 4.21     Mode = 12\n----------\n"
    )
