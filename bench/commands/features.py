"""Every feature at a small and a large size, beside a peer or its plain counterpart."""

import re
from typing import NamedTuple

from threadpoolctl import threadpool_limits

import fastmix
from bench import report
from bench.contenders.estimators import quiet
from bench.contenders.r import RCall
from bench.features import Feature, calls, models, peers, published
from bench.timing import measure
from bench.workloads import short_count

_NEAR = 0.02  # nats by which a fit may fall short of the peer's
_FEWEST_ROWS = 1000  # under --scale
_TABLES = {"peers": peers, "published": published, "models": models, "calls": calls}
# Of the tables that have peers, whose ratios are gains. The others' are costs.
_PACKAGES = {"peers": ("mlpack", "stepmix", "statsmodels", "scikit-learn"), "published": ()}


class Row(NamedTuple):
    table: str
    feature: Feature


def rows(options):
    return {
        "-".join([table, *re.findall(r"\w+", feature.title.lower())]): Row(table, feature)
        for table, module in _TABLES.items()
        for feature in module.FEATURES
    }


def run(chosen, options):
    missed = []
    for name in dict.fromkeys(row.table for row in chosen):
        features = [row.feature for row in chosen if row.table == name]
        with fastmix.threads(1), threadpool_limits(1), quiet():
            text = _tabulate(name, features, options.scale, missed)
        is_whole = len(features) == len(_TABLES[name].FEATURES)
        options.publish = is_whole and options.scale == 1 and not options.no_write
        report.publish(options, name, text)
    if missed:
        raise ValueError(f"missed: {'; '.join(missed)}")


def _tabulate(name, features, scale, missed):
    """Measure a table and return its text. What fails or misses its limit is added to `missed`."""
    table, r_packages = report.Table(*_TABLES[name].HEADER), set()
    for title, beside, cases in features:
        cells = []
        for case in cases:
            n_rows = max(int(case.n_rows * scale), min(case.n_rows, _FEWEST_ROWS))
            limit = case.limit if n_rows == case.n_rows else None  # they are set for full sizes
            try:
                ours, other = case.jobs(n_rows)
                cell, holds = _cell(ours, other, limit, is_peer=name in _PACKAGES)
            except ImportError:
                cell, other = "not installed", None
            except Exception as error:  # The other rows took minutes, and are still wanted.
                cell, other = "failed", None
                missed.append(f"{title}: {error!r}")
            else:
                missed += [] if holds else [f"{title}: {cell}"]
            if isinstance(other, RCall):
                r_packages.add(f"{beside} {other.version}")
            is_sized = name == "peers" and case is cases[-1]
            cells.append(f"{short_count(n_rows)} rows: " * is_sized + cell)
        table.add(title, beside, *cells)
    conditions = report.conditions(*_PACKAGES.get(name, ()), others=sorted(r_packages))
    print(conditions, end="\n\n")
    return f"{table}\n\n{conditions}"


def _cell(ours, other, limit, *, is_peer):
    """Return fastmix's time with its ratio to the other job's, and whether the limit holds."""
    timings = measure({"fastmix": ours} | ({"other": other} if other else {}), turn=0.05, budget=1)
    time = timings["fastmix"].median
    if other is None:
        return report.duration(time), True
    if timings["other"].failure:
        raise RuntimeError(timings["other"].failure)
    ratio = timings["other"].median / time if is_peer else time / timings["other"].median
    shortfall = other.log_likelihood - ours.log_likelihood if is_peer else 0
    holds = limit is None or (ratio >= limit and shortfall <= _NEAR if is_peer else ratio <= limit)
    notes = [report.duration(time), f"**{report.times(ratio)}**"]
    if not abs(shortfall) <= _NEAR:
        notes.append(f"{-shortfall:+.2f} nats")
    if not holds:
        notes.append(f"misses {limit}×")
    return ", ".join(notes), holds
