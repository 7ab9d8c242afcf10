"""The memory that fits add, sequences of up to 1e8 rows, and the latency of a stream."""

import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import fastmix
from bench import contenders, report
from bench.contenders.estimators import model_class, quiet
from bench.footprint import added_memory
from bench.timing import timed
from bench.workloads import HMM_CHAINS, HMM_NARROW, MIXTURE_NARROW, short_count, simulate

_LONG_SEQUENCE_MB = 200
_STREAM_LIMIT = 10e-6


class Line(NamedTuple):
    title: str
    seconds: float | None  # for each row. The targets have the times of shorter fits.
    megabytes: float
    limit: str


def rows(options):
    found = {
        "fit-mixture": partial(_fit, MIXTURE_NARROW, "fastmix", 40),
        "fit-mixture-scikit-learn": partial(_fit, MIXTURE_NARROW, "sklearn", None),
        "fit-hmm": partial(_fit, HMM_NARROW, "fastmix", 100),
        "fit-hmm-hmmlearn": partial(_fit, HMM_NARROW, "hmmlearn", None, implementation="scaling"),
    }
    for workload in HMM_CHAINS:
        found[workload.name] = partial(_chain, workload)
    for source in ("array", "memmap"):
        for n_rows in (10**7, 10**8):
            found[f"long-{source}-{short_count(n_rows)}"] = partial(_long_sequence, source, n_rows)
    return found | {"stream": partial(_stream, 0), "stream-lag": partial(_stream, 10)}


def run(measurements, options):
    table = report.Table("Work", "Time for each row", "Added memory", "Limit")
    for measurement in measurements:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            lines = fresh.submit(measurement, scale=options.scale).result()
        for title, seconds, megabytes, limit in lines:
            time = "" if seconds is None else report.duration(seconds)
            table.add(title, time, f"{max(megabytes, 0):.0f} MB", limit)
    report.publish(options, "memory", f"{table}\n\n{report.conditions('scikit-learn', 'hmmlearn')}")


def _fit(workload, package, limit, *, scale, **options):
    X = simulate(workload.scaled(scale)).X
    if package != "fastmix":  # a peer reaches its peak at once, and a whole fit is slow
        options["max_iter" if workload.is_mixture else "n_iter"] = 2
    model = model_class(package, workload)(6, covariance_type="full", random_state=0, **options)
    _, megabytes, _ = _observe(partial(model.fit, X))
    title = f"Fit, {package}.{workload.model}, {short_count(len(X))} × 3, K=6"
    return [Line(title, None, megabytes, _verdict(megabytes, limit))]


def _chain(workload, *, scale):
    workload = workload.scaled(scale)
    _, megabytes, _ = _observe(contenders.prepare("fastmix", simulate(workload)))
    title = f"Fit, {short_count(workload.n_rows)} × 1, K=3, {workload.chain}"
    return [Line(title, None, megabytes, _verdict(megabytes, _LONG_SEQUENCE_MB))]


def _long_sequence(source, n_rows, *, scale):
    block = simulate(HMM_NARROW.scaled(scale)).X.astype(np.float32)
    shape = (n_rows // HMM_NARROW.n_rows, *block.shape)
    with tempfile.TemporaryDirectory() as folder:
        if source == "array":
            X = np.empty(shape, np.float32)
        else:
            X = np.memmap(Path(folder, "rows"), np.float32, "w+", shape=shape)
        # Writing also makes the mapped pages resident, so that they count as input.
        X[:] = block
        X = X.reshape(-1, 3)
        if source == "memmap":
            X.flush()
            X.flags.writeable = False
        model = fastmix.GaussianHMM(6, "full", random_state=0)
        lines = []
        for method in ("fit", "score", "decode"):
            seconds, megabytes, result = _observe(partial(getattr(model, method), X))
            megabytes -= result[1].nbytes / 1e6 if method == "decode" else 0
            title = f"`{method}`, {short_count(len(X))} rows, {source}"
            verdict = _verdict(megabytes, _LONG_SEQUENCE_MB)
            lines.append(Line(title, seconds / len(X), megabytes, verdict))
    return lines


def _stream(lag, *, scale):
    X = simulate(replace(HMM_NARROW, n_rows=200_000).scaled(scale)).X
    with quiet():
        stream = fastmix.GaussianHMM(6, "full", random_state=0).fit(X).stream(lag=lag)

    def feed():
        for row in X:
            stream.update(row)

    seconds, megabytes, _ = _observe(feed)
    missed = "" if seconds / len(X) < _STREAM_LIMIT else ", missed"
    title = f"Stream, {short_count(len(X))} rows one by one, lag {lag}"
    return [Line(title, seconds / len(X), megabytes, report.duration(_STREAM_LIMIT) + missed)]


def _observe(function):
    with quiet():
        megabytes, (seconds, value) = added_memory(partial(timed, function))
    return seconds, megabytes, value


def _verdict(megabytes, limit):
    return "" if limit is None else f"{limit} MB, missed" if megabytes > limit else f"{limit} MB"
