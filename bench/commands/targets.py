"""Each speed target, beside scikit-learn or hmmlearn."""

from bench import contenders, report
from bench.timing import fastest_peer, measure
from bench.workloads import MAIN_TARGETS, TARGETS, simulate

_FITS = ("em", "fit", "plain", "started", "seeded", "many")


def rows(options):
    brief = report.FORCED_ISA and not options.pattern
    return {target.workload.name: target for target in (MAIN_TARGETS if brief else TARGETS)}


def run(targets, options):
    table = report.Table("Work", "fastmix", "Peer", "Peer's time", "Ratio", "Floor", "Goal")
    headline = report.Table("Work", "fastmix", "Peer", "Ratio", echo=False)
    winners, missed = {}, []
    for target in targets:
        workload = target.workload.scaled(options.scale)
        # Peers take up to a minute on some fits, so a shape's better BLAS setting is found once.
        n_rows = workload.sequence_length if workload.task == "many" else workload.n_rows
        shape = (workload.is_mixture, n_rows, workload.n_features, workload.n_components)
        like = winners.get(shape) if workload.task in _FITS else None
        timings = measure(contenders.prepare_all(target.peers, simulate(workload), like))
        for name, timing in timings.items():
            if timing.failure:
                raise ValueError(f"{workload.name}: {name}: {timing.failure}")
        peer = fastest_peer(timings)
        winners.setdefault(shape, peer)
        ours, theirs = timings["fastmix"], timings[peer]
        ratio = theirs.median / ours.median
        if target.floor is not None and ratio < target.floor:
            missed.append(f"{workload.name} ({report.times(ratio)}, not {target.floor}×)")
        table.add(
            workload.title,
            report.with_spread(ours),
            peer,
            report.with_spread(theirs),
            f"**{report.times(ratio)}**",
            _verdict(ratio, target.floor),
            _verdict(ratio, target.goal),
        )
        if target in MAIN_TARGETS:
            library = f"{peer.split()[0].rstrip(',')} {report.duration(theirs.median)}"
            headline.add(workload.title, report.duration(ours.median), library, report.times(ratio))
    conditions = report.conditions("scikit-learn", "hmmlearn")
    print(conditions)
    report.publish(options, "targets", f"{table}\n\n{conditions}")
    report.publish(options, "headline", f"{headline}\n\n{conditions}")
    if missed and options.scale == 1:  # the floors are set for the full sizes
        raise ValueError(f"below the floor: {', '.join(missed)}")


def _verdict(ratio, wanted):
    return "" if wanted is None else f"{wanted}×" if ratio >= wanted else f"{wanted}×, missed"
