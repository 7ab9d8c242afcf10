"""The table of comparisons, with a row for each call site."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from fastmix._patching.comparison.replay import Comparison

_HEADER = (
    *("call", "model", "fits", "shape", "K"),
    *("fastmix s", "peer s", "ratio", "fastmix LL", "peer LL", "same labels", ""),
)
_ALIGNMENTS = "<<><<>>>>>><"
_KEY = "LL is the log-likelihood per row. Times are those of the fits alone."


def lines(comparisons: Sequence[Comparison]) -> list[str]:
    """Return the table, with its call sites in the order in which the program reached them."""
    sites = defaultdict(list)
    for comparison in comparisons:
        sites[comparison.fit.path, comparison.fit.line, comparison.fit.model].append(comparison)
    names = Counter(Path(path).name for path in {path for path, _, _ in sites})
    rows: list[Sequence[str]] = [_HEADER]
    for (path, line, model), found in sites.items():
        name = Path(path).name if names[Path(path).name] == 1 else path
        rows.append([f"{name}:{line}", model, *_sizes(found), *_figures(found), _notes(found)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    formats = [f"{side}{width}" for side, width in zip(_ALIGNMENTS, widths, strict=True)]
    return [*("  ".join(map(format, row, formats)).rstrip() for row in rows), _KEY]


def _sizes(found: list[Comparison]) -> list[str]:
    shapes = [comparison.shape for comparison in found if comparison.shape]
    counts = [int(c.fit.n_components) for c in found if c.fit.n_components.isdecimal()]
    shape = " x ".join(map(_range, zip(*shapes, strict=False)))
    return [str(len(found)), shape or "-", _range(counts) if counts else "-"]


def _range(numbers: Sequence[int]) -> str:
    least, most = min(numbers), max(numbers)
    return str(least) if least == most else f"{least}-{most}"


def _figures(found: list[Comparison]) -> list[str]:
    """Total the fits that both libraries made or, if there are none, those of fastmix."""
    counted = [c for c in found if c.theirs] or [c for c in found if c.ours]
    if not counted:
        return ["-"] * 6
    n_rows = sum(c.shape[0] for c in counted if c.shape)
    our_time, our_score = map(sum, zip(*(c.ours for c in counted if c.ours), strict=True))
    if not counted[0].theirs:
        return [f"{our_time:.4f}", "-", "-", f"{our_score / n_rows:.4f}", "-", "-"]
    their_time, their_score = map(sum, zip(*(c.theirs for c in counted if c.theirs), strict=True))
    # Rounded down, so that 100% means every row.
    agreement = 1000 * sum(c.n_agreeing for c in counted) // n_rows / 1000
    return [
        *(f"{our_time:.4f}", f"{their_time:.4f}", f"{their_time / our_time:.1f}"),
        *(f"{our_score / n_rows:.4f}", f"{their_score / n_rows:.4f}", f"{agreement:.1%}"),
    ]


def _notes(found: list[Comparison]) -> str:
    obstacles = Counter(comparison.obstacle for comparison in found if comparison.obstacle)
    if not obstacles:
        return ""
    commonest, count = obstacles.most_common(1)[0]
    others = ", and for other reasons" if count < obstacles.total() else ""
    return f"{obstacles.total()} not compared ({commonest}{others})"
