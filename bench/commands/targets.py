"""Each speed target, beside scikit-learn or hmmlearn."""

from typing import NamedTuple

from bench import contenders, report
from bench.timing import Timing, fastest_peer, measure
from bench.workloads import MAIN_TARGETS, TARGETS, Target, simulate

_FITS = ("em", "fit", "plain", "started", "seeded", "many")
_HEADER = ("Work", "fastmix", "Peer", "Ratio", "Floor", "Goal")


class Result(NamedTuple):
    target: Target
    ours: Timing
    theirs: Timing

    @property
    def ratio(self):
        return self.theirs.median / self.ours.median

    def cells(self):
        limits = (_verdict(self.ratio, limit) for limit in (self.target.floor, self.target.goal))
        times = map(report.with_spread, (self.ours, self.theirs))
        return self.target.workload.title, *times, f"**{report.times(self.ratio)}**", *limits


def rows(options):
    brief = report.FORCED_ISA and not options.pattern
    return {target.workload.name: target for target in (MAIN_TARGETS if brief else TARGETS)}


def run(targets, options):
    progress, winners, results = report.Table(*_HEADER), {}, []
    for target in targets:
        target = target._replace(workload=target.workload.scaled(options.scale))
        results.append(_measure(target, winners))
        progress.add(*results[-1].cells())
    conditions = report.conditions("scikit-learn", "hmmlearn")
    print(conditions)
    # Whole fits come first, since they are what a user waits for.
    for section, table in _tables(sorted(results, key=lambda r: r.target.workload.task_rank)):
        report.publish(options, section, f"{table}\n\n{conditions}")
    missed = [
        f"{result.target.workload.name} ({result.ratio:.2f}×, not {result.target.floor}×)"
        for result in results
        if result.ratio < (result.target.floor or 0)
    ]
    if missed and options.scale == 1:  # the floors are set for the full sizes
        raise ValueError(f"below the floor: {', '.join(missed)}")


def _measure(target, winners):
    workload = target.workload
    # Peers take many seconds on some fits, so a shape's better BLAS setting is found once.
    n_rows = workload.sequence_length if workload.task == "many" else workload.n_rows
    shape = (workload.is_mixture, n_rows, workload.n_features, workload.n_components)
    like = winners.get(shape) if workload.task in _FITS else None
    timings = measure(contenders.prepare_all(target.peers, simulate(workload), like))
    for name, timing in timings.items():
        if timing.failure:
            raise ValueError(f"{workload.name}: {name}: {timing.failure}")
    peer = fastest_peer(timings)
    winners.setdefault(shape, peer)
    return Result(target, timings["fastmix"], timings[peer])


def _tables(results):
    """Return the tables of the docs, with the names of their sections."""
    mixtures, hmms = (report.Table(*_HEADER, echo=False) for _ in range(2))
    headline = report.Table(*_HEADER[:4], echo=False)
    ratios = report.Table("Work", "Ratio", echo=False)
    for result in results:
        cells = result.cells()
        (mixtures if result.target.workload.is_mixture else hmms).add(*cells)
        if result.target in MAIN_TARGETS:
            headline.add(*cells[:4])
            ratios.add(cells[0], cells[3])
    return {"mixtures": mixtures, "hmms": hmms, "headline": headline, "ratios": ratios}.items()


def _verdict(ratio, wanted):
    return "" if wanted is None else f"{wanted}×" if ratio >= wanted else f"{wanted}×, missed"
