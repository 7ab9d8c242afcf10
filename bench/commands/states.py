"""StateDetector on the public benchmarks of state detection, and its time beside CLaP's."""

import io
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.metrics import adjusted_mutual_info_score

from bench import report
from fastmix.sensors import StateDetector

COMMIT = "e69063d550ba77b0ce651941185c7d37865b4531"
COLLECTIONS = ("TSSB", "UTSA", "SKAB")
TIMED = 4  # CLaP takes seconds for each series, so it gets one in so many.
TARGET = 200


class Series(NamedTuple):
    collection: str
    name: str
    X: np.ndarray
    cuts: list
    states: np.ndarray


def add_arguments(parser):
    parser.add_argument(
        "repository", help="a clone of github.com/ermshaua/classification-label-profile"
    )
    parser.add_argument(
        "--clap-python", default=sys.executable, help="a Python that has claspy (default: this one)"
    )


def rows(options):
    return {name: name for name in COLLECTIONS}


def read_series(repository, collection):
    """Yield every other series in order of name, from the first."""

    def read(name):
        command = ["git", "-C", repository, "show", f"{COMMIT}:datasets/{collection}/{name}"]
        done = subprocess.run(command, capture_output=True)
        if done.returncode:
            raise ValueError(done.stderr.decode().strip())
        return io.BytesIO(done.stdout)

    def numbers(name):
        lines = (line.strip(", \r\n").split(",") for line in io.TextIOWrapper(read(name)))
        return {cells[0]: cells[1:] for cells in lines if cells[0]}

    changes, labels = numbers("desc.txt"), numbers("properties.txt")
    archive = np.load(read("data.npz")) if collection == "SKAB" else None
    for name in sorted(changes)[::2]:
        X = np.loadtxt(read(f"{name}.txt")) if archive is None else archive[name]
        cuts = list(map(int, changes[name][1:]))  # after a window's size, which is not used
        if collection == "TSSB":  # Its labels are classes, of which several may make one state.
            states = np.array(labels[name][3:], int) // (int(labels[name][1]) + 1)
        else:
            states = np.array(labels[name], int)
        truth = np.repeat(states[: len(cuts) + 1], np.diff([0, *cuts, len(X)]))
        yield Series(collection, name, X.reshape(len(X), -1).astype(float), cuts, truth)


def scores(series, states):
    """Return the covering of the true segments, and the adjusted mutual information."""
    n_rows = len(states)
    true, found = (
        np.r_[0, series.cuts, n_rows],
        np.r_[0, np.flatnonzero(np.diff(states)) + 1, n_rows],
    )
    shared = np.minimum.outer(true[1:], found[1:]) - np.maximum.outer(true[:-1], found[:-1])
    spanned = np.maximum.outer(true[1:], found[1:]) - np.minimum.outer(true[:-1], found[:-1])
    covering = np.diff(true) @ (shared / spanned).max(axis=1) / n_rows
    return covering, adjusted_mutual_info_score(series.states, states)


def detected(series):
    """Return the two scores and the CPU seconds."""
    start = time.process_time()
    states = StateDetector().fit_predict(series.X)
    seconds = time.process_time() - start
    return *scores(series, states), seconds


def detected_by_clap(chosen, python):
    """Return the same from CLaP, by each series' name."""
    with tempfile.TemporaryDirectory() as folder:
        given, found = Path(folder, "given.npz"), Path(folder, "found.npz")
        np.savez(given, **{series.name: series.X for series in chosen})
        # -P keeps the other contenders' files from hiding packages of the same names.
        worker = report.ROOT / "bench" / "contenders" / "clap.py"
        if subprocess.run([python, "-P", worker, given, found]).returncode:
            raise ValueError("CLaP did not run. Install claspy, or give --clap-python.")
        with np.load(found) as results:
            return {
                series.name: (
                    *scores(series, results[series.name][:-1].astype(int)),
                    results[series.name][-1],
                )
                for series in chosen
            }


def run(chosen, options):
    every = [series for name in chosen for series in read_series(options.repository, name)]
    detected(every[0])  # Loading is not timed.
    ours = {series.name: detected(series) for series in every}
    table = report.Table("Series", "Number", "Method", "Covering", "AMI", "CPU time")

    def add(title, method, results):
        covering, ami, seconds = np.transpose(results)
        cells = f"{covering.mean():.3f}", f"{ami.mean():.3f}", report.duration(seconds.sum())
        table.add(title, len(results), method, *cells)
        return seconds.sum()

    for name in chosen:
        add(name, "fastmix", [ours[series.name] for series in every if series.collection == name])
    add("All", "fastmix", list(ours.values()))
    theirs = detected_by_clap(every[::TIMED], options.clap_python)
    own = add("Timed", "fastmix", [ours[name] for name in theirs])
    ratio = add("Timed", "CLaP", list(theirs.values())) / own
    verdict = f"fastmix is {report.times(ratio)} sooner, and the target is {report.times(TARGET)}."
    print(verdict, conditions := report.conditions(), sep="\n")
    report.publish(options, "states", f"{table}\n\n{verdict}\n{conditions}")
