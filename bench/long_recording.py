"""Time `fastmix segment` from a file to its report, on a simulated week of a wrist at 100 Hz.

    python bench/long_recording.py [--days 7] [--formats cwa csv] [--keep DIR]

"csv" has phyphox's five columns with ten digits, and a column of labels (5.3 GB for a week).
"actigraph" is ActiLife's CSV with a date in each row. Each run is a new process, so its time
includes the imports. Needs Linux or macOS.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests/sensors"))

RATE = 100
START = int(datetime(2024, 3, 4, 10, tzinfo=UTC).timestamp())
FILES = {
    "cwa": "week.cwa",
    "gt3x": "week.gt3x",
    "bin": "week.bin",
    "actigraph": "actigraph.csv",
    "csv": "week.csv",
}
NAMES = [*(f"Acceleration {axis}" for axis in "xyz"), "Absolute acceleration"]
HEADER = '"Time (s)",' + ",".join(f'"{name} (m/s^2)"' for name in NAMES) + ",Activity\n"


def simulated_hours(days):
    """Yield each hour's start, signal in m/s² and labels. The sensor is off every third evening."""
    import numpy as np
    from simulated_days import simulate_hour

    random = np.random.default_rng(0)
    for start in range(START, START + round(24 * days) * 3600, 3600):
        day, hour = divmod(start // 3600, 24)
        doing = "asleep" if hour < 7 else "off" if day % 3 == 0 and 18 <= hour < 21 else "awake"
        yield start, *simulate_hour(random, RATE, doing)


def phyphox_rows(start, signal, labels):
    seconds = (start - START + row / RATE for row in range(len(signal)))
    sizes = ((signal**2).sum(axis=1) ** 0.5).tolist()
    rows = zip(seconds, *signal.T.tolist(), sizes, labels, strict=True)
    return "".join(map("%.9E,%.9E,%.9E,%.9E,%.9E,%s\n".__mod__, rows)).encode()


def actigraph_rows(start, in_g):
    at = datetime.fromtimestamp(start, UTC)
    line = f"{at.month}/{at.day}/{at:%Y %H}:%02d:%06.3f,%.3f,%.3f,%.3f\n"
    clock = (divmod(row / RATE, 60) for row in range(len(in_g)))
    return "".join(line % (*t, *xyz) for t, xyz in zip(clock, in_g.tolist(), strict=True)).encode()


def write_file(kind, path, days):
    import device_files as devices
    from simulated_days import GRAVITY

    n_pages = round(24 * days) * 3600 * RATE // devices.PAGE_SAMPLES
    actigraph = devices.actigraph_header("3/4/2024", "10:00:00", rate=RATE)
    header, rows = {
        "cwa": (devices.cwa_header(), lambda t, g, _: devices.cwa_blocks(g, t)),
        "gt3x": (b"", lambda t, g, _: devices.gt3x_log(g, t, RATE, kind=0x1A)),
        "bin": (
            devices.geneactiv_header(n_pages, RATE),
            lambda t, g, _: devices.geneactiv_pages(g, t, RATE),
        ),
        "actigraph": (
            f"{actigraph}Timestamp,Accelerometer X,Accelerometer Y,Accelerometer Z\n".encode(),
            lambda t, g, _: actigraph_rows(t, g),
        ),
        "csv": (HEADER.encode(), lambda t, g, labels: phyphox_rows(t, g * GRAVITY, labels)),
    }[kind]
    with path.open("wb") as file:
        file.write(header)
        for start, signal, labels in simulated_hours(days):
            file.write(rows(start, signal / GRAVITY, labels))
    if kind == "gt3x":
        devices.write_gt3x(path, path.read_bytes(), RATE)


def measure(source, out):
    """Return the wall seconds, CPU seconds and peak megabytes of one run."""
    options = ["--timezone", "Europe/Paris", "--out", out]
    command = [sys.executable, "-m", "fastmix", "segment", source, *options]
    began = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit("fastmix segment failed")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return time.perf_counter() - began, usage.ru_utime + usage.ru_stime, peak / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=float, default=7)
    parser.add_argument("--formats", nargs="+", choices=FILES, default=list(FILES))
    parser.add_argument("--keep", type=Path, help="keep the files here, and reuse them")
    options = parser.parse_args()
    print(f"{round(24 * options.days) * 3600 * RATE:,} rows")
    print("format     file MB  wall s   CPU s  peak MB  page MB")
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.keep or Path(scratch)) / f"{options.days:g}-days"
        folder.mkdir(parents=True, exist_ok=True)
        for kind in options.formats:
            source, out = folder / FILES[kind], folder / f"{kind}-out"
            if not source.exists():
                # A child inherits its parent's peak memory, so the parent stays small.
                arguments = (kind, source, options.days)
                writer = multiprocessing.Process(target=write_file, args=arguments)
                writer.start()
                writer.join()
            wall, cpu, peak = measure(source, out)
            size, page = (file.stat().st_size / 1e6 for file in (source, out / "report.html"))
            print(
                f"{kind:9} {size:8.0f} {wall:7.1f} {cpu:7.1f} {peak:8.0f} {page:8.1f}", flush=True
            )


if __name__ == "__main__":
    main()
