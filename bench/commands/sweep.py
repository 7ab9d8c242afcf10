"""An EM iteration over many shapes, to find cliffs and points where a peer is faster."""

from collections import defaultdict
from dataclasses import replace
from itertools import pairwise, product
from pathlib import Path
from typing import NamedTuple

from bench import contenders, report
from bench.timing import fastest_peer, measure
from bench.workloads import HMM, LOG, MIXTURE, SCALING, SKLEARN, Workload, simulate

_COVARIANCE_TYPES = ("full", "tied", "diag", "spherical")
# Sizes just past a multiple of the vector width are where padding costs most.
_FEATURES = (1, 2, 3, 5, 9, 17, 33, 64, 128, 256)
_COMPONENTS = (2, 3, 5, 9, 17, 33, 64, 128, 256)
_LARGEST = 1024  # columns or components
_FLOAT32_SIZES = (3, 17, 64, 256, _LARGEST, 10**4, 10**5)  # hmmlearn works in float64 anyway
_LAYOUTS = ("overlapping", "shuffled")
_AXES = {"n_features": "Columns", "n_components": "Components", "n_rows": "Rows"}


class Point(NamedTuple):
    axis: str
    workload: Workload


class Result(NamedTuple):
    workload: Workload
    ours: float
    ratio: float


def add_arguments(parser):
    parser.add_argument("--chart", type=Path, help="write the chart to this file")


def rows(options):
    points = []
    for model, (turn, kind) in product((MIXTURE, HMM), enumerate(_COVARIANCE_TYPES)):
        for step, (axis, *shape) in enumerate(_shapes(model, kind)):
            # The largest shapes have too few rows for each component to keep its own.
            is_shuffled = (step + turn) % 2 and _LARGEST not in shape[1:]
            workload = Workload("em", model, *shape, kind, _LAYOUTS[is_shuffled])
            points.append(Point(axis, workload))
            if model == MIXTURE and getattr(workload, axis) in _FLOAT32_SIZES:
                points.append(Point(axis, replace(workload, dtype="float32")))
    return {f"{point.axis}-{point.workload.name}": point for point in points}


def _shapes(model, kind):
    """Return each point's axis, rows, columns and components."""
    # Rows are chosen to give the peer tens of milliseconds, and each component enough data.
    shapes = [("n_features", max(150_000 // (d + 2), 12 * d), d, 4) for d in _FEATURES]
    # hmmlearn takes many seconds at the largest sizes, so it skips types that cost the same there.
    if model == MIXTURE or kind != "tied":
        shapes.append(("n_features", 3 * _LARGEST, _LARGEST, 2 if kind == "full" else 4))
    shapes += [("n_components", max(60_000 // k, 12 * k), 4, k) for k in _COMPONENTS]
    if model == MIXTURE or kind == "diag":
        shapes.append(("n_components", (4 if model == MIXTURE else 1) * _LARGEST, 4, _LARGEST))
    largest = {"diag": 7, "full": 6}.get(kind, 5)
    return shapes + [("n_rows", 10**power, 2, 3) for power in range(2, largest + 1)]


def run(points, options):
    progress = report.Table("Work", "fastmix", "Ratio")
    lines = defaultdict(list)
    for axis, workload in points:
        result = _measure(workload.scaled(options.scale))
        progress.add(workload.title, report.duration(result.ours), report.times(result.ratio))
        lines[workload.model, axis, workload.covariance_type, workload.dtype].append(result)
    print()
    summary = report.Table("Point", "Work", "fastmix", "Ratio")
    for model in dict.fromkeys(model for model, *_ in lines):
        results = [result for key, line in lines.items() if key[0] == model for result in line]
        results.sort(key=lambda result: result.ratio)
        for label, place in (("Worst", 0), ("Median", len(results) // 2), ("Best", -1)):
            workload, ours, ratio = results[place]
            summary.add(label, workload.title, report.duration(ours), report.times(ratio))
    slower = sum(result.ratio < 1 for line in lines.values() for result in line)
    notes = f"A peer is faster at {slower} of {len(points)} points. {_steepest_step(lines)}"
    notes += f"\n\n{report.conditions('scikit-learn', 'hmmlearn')}"
    print(notes)
    report.publish(
        options, "sweep", f"![Ratios over the sweep](images/sweep.png)\n\n{summary}\n\n{notes}"
    )
    if options.chart or (options.publish and not report.FORCED_ISA):
        report.save_chart(_chart(lines), options.chart or report.ROOT / "docs/images/sweep.png")


def _measure(workload):
    problem = simulate(workload)
    # hmmlearn's faster implementation raises where densities underflow.
    for peers in [SKLEARN] if workload.is_mixture else [SCALING, LOG]:
        # At the largest sizes a second run of hmmlearn, on one BLAS thread, would cost minutes.
        is_slow = not workload.is_mixture and _LARGEST in (
            workload.n_features,
            workload.n_components,
        )
        jobs = contenders.prepare_all(peers, problem, like=peers[0] if is_slow else None)
        timings = measure(jobs, rounds=1, turn=0.04, budget=0.1)
        if peer := fastest_peer(timings):
            ours = timings["fastmix"].median
            return Result(workload, ours, timings[peer].median / ours)
    raise ValueError(f"{workload.name}: {peers[0]}: {timings[peers[0]].failure}")


def _steepest_step(lines):
    """Describe the neighbours between which fastmix's time outgrows its arithmetic the most."""

    def cost(result):
        return result.ours / result.workload.operations

    steps = [pair for line in lines.values() for pair in pairwise(line)]
    if not steps:
        return ""
    before, after = max(steps, key=lambda pair: cost(pair[1]) / cost(pair[0]))
    return (
        f"The steepest rise in time per operation is {report.times(cost(after) / cost(before))}, "
        f"from `{before.workload.name}` to `{after.workload.name}`."
    )


def _chart(lines):
    figure = report.new_figure(figsize=(11, 6))
    figure.suptitle("Peer's time ÷ fastmix's, for one EM iteration (higher is better)")
    grid = figure.subplots(2, len(_AXES), sharey=True)
    for (model, axis, kind, dtype), line in lines.items():
        ax = grid[int(model == HMM), list(_AXES).index(axis)]
        sizes = [getattr(result.workload, axis) for result in line]
        color = f"C{_COVARIANCE_TYPES.index(kind)}"
        style = ".-" if dtype == "float64" else ".:"
        ax.loglog(sizes, [result.ratio for result in line], style, color=color, label=kind)
        ax.axhline(1, color="0.3", linewidth=0.8)
        ax.set_xlabel(_AXES[axis])
        ax.yaxis.set_major_formatter("{x:g}×")
        ax.minorticks_off()
        ax.grid(alpha=0.3)
    grid[0, 0].set_ylabel("Mixture, against scikit-learn\n(dotted: float32)")
    grid[1, 0].set_ylabel("HMM, against hmmlearn")
    ax.legend(fontsize="small")
    return figure
