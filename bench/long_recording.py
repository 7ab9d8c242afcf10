"""Time `fastmix segment` from CSV to report on simulated recordings of 2.4 and 24 hours.

    python bench/long_recording.py [--hours 2.4 24] [--keep DIR]

The files are at 100 Hz, with phyphox's five columns and ten significant digits (630 MB for
24 hours). Each run is a new process, so its time includes the imports. Needs Linux or macOS.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RATE = 100
NAMES = [*(f"Acceleration {axis}" for axis in "xyz"), "Absolute acceleration"]
HEADER = '"Time (s)",' + ",".join(f'"{name} (m/s^2)"' for name in NAMES)


def write_export(path, hours):
    import numpy as np

    from fastmix.sensors import simulate_recording

    recording = simulate_recording(3600 * hours, rate=RATE)
    size = np.linalg.norm(recording.acceleration, axis=1)
    rows = np.column_stack([recording.time, recording.acceleration, size])
    np.savetxt(path, rows, fmt="%.9E", delimiter=",", header=HEADER, comments="")


def measure(source, out):
    """Return the wall seconds, CPU seconds and peak megabytes of one run."""
    command = [sys.executable, "-m", "fastmix", "segment", source, "--out", out]
    began = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit("fastmix segment failed")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return time.perf_counter() - began, usage.ru_utime + usage.ru_stime, peak / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hours", nargs="+", type=float, default=[2.4, 24])
    parser.add_argument("--keep", type=Path, help="keep the files here, and reuse them")
    options = parser.parse_args()
    print("hours        rows  wall s   CPU s  peak MB  page MB")
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for hours in options.hours:
            source, out = folder / f"{hours:g}h.csv", folder / f"{hours:g}h-out"
            if not source.exists():
                # A child inherits its parent's peak memory, so the parent stays small.
                writer = multiprocessing.Process(target=write_export, args=(source, hours))
                writer.start()
                writer.join()
            wall, cpu, peak = measure(source, out)
            page = (out / "report.html").stat().st_size / 1e6
            rows = round(3600 * hours * RATE)
            print(f"{hours:5g} {rows:11,} {wall:7.1f} {cpu:7.1f} {peak:8.0f} {page:8.1f}")


if __name__ == "__main__":
    main()
