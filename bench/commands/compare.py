"""An EM iteration in other libraries, on simulated data or your own."""

from importlib import import_module
from pathlib import Path

import numpy as np

from bench import contenders, report, workloads
from bench.timing import fastest_peer, measure
from bench.worker import Worker
from bench.workloads import Workload

_STANDARD = (
    *workloads.MIXTURES,
    workloads.HMM_NARROW,
    workloads.HMM_MANY_STATES,
    workloads.HMM_SEQUENCES,
)
_OTHERS = ("Armadillo", "dynamax", "pomegranate")
_PACKAGES = ("pomegranate", "torch", "dynamax", "jax")


def add_arguments(parser):
    parser.add_argument("--data", type=Path, help="a .npy file of shape (rows, columns)")
    parser.add_argument("--components", type=int, default=6, help="K for --data (default: 6)")
    parser.add_argument(
        "--covariance",
        choices=("full", "tied", "diag", "spherical"),
        default="full",
        help="the covariance type for --data (default: full)",
    )
    parser.add_argument(
        "--time-limit", type=float, default=15, help="seconds for one run of a peer (default: 15)"
    )
    parser.add_argument("--chart", type=Path, help="write the chart to this file")


def rows(options):
    chosen = _STANDARD
    if options.data:
        options.publish = False
        shape = _read(options).shape
        chosen = [
            Workload("em", model, *shape, options.components, options.covariance)
            for model in (workloads.MIXTURE, workloads.HMM)
        ]
    return {workload.name: workload for workload in chosen}


def run(chosen, options):
    table = report.Table("Work", "Library", "Time", "Added memory", "Time ÷ fastmix's", "Note")
    workers, absent, results = {}, {}, {}
    try:
        for workload in chosen:
            names = contenders.others(workload)
            if options.data:
                problem = workloads.from_data(workload, _read(options))
                names = contenders.replaced(workload) + names
            else:  # which the targets time beside the replaced libraries
                problem = workloads.simulate(workload.scaled(options.scale))
            ready = _prepare(problem, names, workers, absent, options.time_limit)
            results[problem.workload] = timings = measure(ready, turn=0.3, budget=2)
            _add_rows(table, problem.workload, timings, ready)
    finally:
        for worker in workers.values():
            worker.close()
    others = []
    if "Armadillo" in workers and "Armadillo" not in absent:
        others.append(f"Armadillo {import_module('bench.contenders.armadillo').VERSION}")
    replaced = ("scikit-learn", "hmmlearn") if options.data else ()
    notes = report.conditions(*replaced, *_PACKAGES, others=others)
    notes += "".join(f" Skipped {name}: {reason}." for name, reason in absent.items())
    print(notes)
    report.publish(options, "compare", f"{_ratios(results)}\n\n{notes}")
    if options.chart:
        report.save_chart(_chart(results), options.chart)


def _read(options):
    if options.data.suffix.lower() != ".npy":
        raise ValueError(f"{options.data} is not a .npy file. Write one with numpy.save.")
    X = np.load(options.data)
    if X.ndim not in (1, 2) or X.dtype.kind not in "biuf" or not np.isfinite(X).all():
        raise ValueError(f"{options.data} must hold finite numbers, in rows and columns.")
    X = X[: int(len(X) * options.scale)]
    if not 1 <= options.components < len(X):
        raise ValueError(f"--components must be at least 1 and below the {len(X)} rows.")
    return np.ascontiguousarray(X.reshape(len(X), -1), dtype=np.float64)


def _prepare(problem, names, workers, absent, time_limit):
    """Return the workers that are ready for the problem, noting the libraries that are absent."""
    ready = {}
    for name in ["fastmix", *names]:
        if name in absent:
            continue
        worker = workers.setdefault(name, Worker(name, None if name == "fastmix" else time_limit))
        try:
            worker.prepare(problem)
        except ImportError as error:
            absent[name] = error
        else:
            ready[name] = worker
    return ready


def _add_rows(table, workload, timings, workers):
    title, fastest = workload.title.removeprefix("EM iteration, "), fastest_peer(timings)
    for name, timing in timings.items():
        if timing.failure:
            table.add(title, name, "", "", "", timing.failure)
        else:
            ratio = report.times(timing.median / timings["fastmix"].median)
            notes = ["fastest peer"] if name == fastest else []
            if name == "dynamax":
                notes.append(f"{workers[name].set_up_seconds:.0f} s to compile")
            table.add(
                title,
                name,
                report.with_spread(timing),
                f"{workers[name].megabytes:.0f} MB",
                f"**{ratio}**" if name == fastest else ratio,
                "; ".join(notes),
            )
        title = ""


def _ratios(results):
    table = report.Table("Work", *_OTHERS, echo=False)
    for workload, timings in results.items():
        ours = timings["fastmix"].median
        cells = {name: t.failure or report.times(t.median / ours) for name, t in timings.items()}
        title = workload.title.removeprefix("EM iteration, ")
        table.add(title, *(cells.get(name, "") for name in _OTHERS))
    return table


def _chart(results):
    n_columns = min(len(results), 2)
    n_rows = -(-len(results) // n_columns)
    figure = report.new_figure(figsize=(5.5 * n_columns, 2 * n_rows + 0.4))
    figure.suptitle("Time for one EM iteration (shorter is better)")
    for place, (workload, timings) in enumerate(results.items(), start=1):
        medians = {name: timing.median for name, timing in timings.items() if not timing.failure}
        names = sorted(medians, key=medians.get)
        ax = figure.add_subplot(n_rows, n_columns, place)
        colors = ["C0" if name == "fastmix" else "0.7" for name in names]
        bars = ax.barh(names, [medians[name] for name in names], color=colors)
        ax.bar_label(bars, [report.duration(medians[name]) for name in names], padding=3)
        ax.set_title(workload.title.removeprefix("EM iteration, "), fontsize="medium", loc="left")
        ax.set(xticks=[], xlim=(0, 1.25 * medians[names[-1]]), ylim=(len(names) - 0.5, -0.5))
        ax.spines[["top", "right", "bottom"]].set_visible(False)
    return figure
