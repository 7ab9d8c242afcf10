"""Pictures of the data, the features and the models."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastmix import plot
from fastmix._io.long_arrays import pieces
from fastmix.sensors._discovery.cohort import WORTHWHILE_SHARE
from fastmix.sensors._discovery.search import WORTHWHILE_GAIN
from fastmix.sensors._findings import Findings
from fastmix.sensors._recording import Floats
from fastmix.sensors._report.canvas import NARROW, name_rows, new_figure, short

_HEIGHT = 3.2
_MOST_OUTLIERS = 150
_MOST_SORTED_ROWS = 2_000_000
_HISTOGRAM_BINS = 80
_BLUE = "#3b6ea5"


def box_statistics(values: Any, label: str) -> dict[str, Any]:
    """Return a box plot's numbers. Of many outliers it draws a spread, extremes included."""
    q1, median, q3 = np.quantile(values, [0.25, 0.5, 0.75])
    outside = (values < q1 - 1.5 * (q3 - q1)) | (values > q3 + 1.5 * (q3 - q1))
    outliers = np.sort(values[outside])
    if len(outliers) > _MOST_OUTLIERS:
        # Those at evenly spaced values, so that a lone spike is never missed.
        marks = np.linspace(outliers[0], outliers[-1], _MOST_OUTLIERS)
        outliers = outliers[np.unique(np.searchsorted(outliers, marks))]
    return {
        "label": label,
        "q1": q1,
        "med": median,
        "q3": q3,
        "whislo": values.min(where=~outside, initial=median),
        "whishi": values.max(where=~outside, initial=median),
        "fliers": outliers,
        "outlying": outside.mean(),
    }


def axis_summaries(analysis: Findings) -> list[dict[str, Any]]:
    """Return each axis's box statistics, moments and histogram over all the recordings.

    The quartiles of a long signal come from evenly spaced rows. The rest is exact.
    """

    def blocks() -> Iterator[Floats]:
        for recording in analysis.recordings:
            for rows in pieces(recording.acceleration):
                yield np.ascontiguousarray(recording.acceleration[rows].T)

    n_rows = sum(len(recording.time) for recording in analysis.recordings)
    stride, sums, sample, extremes = 1 + n_rows // _MOST_SORTED_ROWS, np.zeros(3), [], []
    for block in blocks():
        sums += block.sum(axis=1)
        sample.append(block[:, ::stride].copy())
        extremes += [block.min(axis=1), block.max(axis=1)]
    mean, least, greatest = sums / n_rows, np.min(extremes, axis=0), np.max(extremes, axis=0)
    ranges = list(zip(least, greatest, strict=True))
    squares, counts = np.zeros(3), np.zeros((3, _HISTOGRAM_BINS))
    for block in blocks():
        squares += np.square(block - mean[:, None]).sum(axis=1)
        for axis in range(3):
            counts[axis] += np.histogram(block[axis], _HISTOGRAM_BINS, ranges[axis])[0]
    if stride > 1:
        sample.append(np.array(ranges))
    values = np.hstack(sample)
    return [
        box_statistics(values[axis], name)
        | {"mean": mean[axis], "std": np.sqrt(squares[axis] / n_rows)}
        | {"min": least[axis], "max": greatest[axis]}
        | {"histogram": (counts[axis], np.histogram_bin_edges([], _HISTOGRAM_BINS, ranges[axis]))}
        for axis, name in enumerate("xyz")
    ]


def distributions(summaries: list[dict[str, Any]]) -> Any:
    """Draw a histogram of each axis."""
    figure = new_figure(NARROW, _HEIGHT)
    panels = figure.subplots(3, sharex=True)
    for ax, summary in zip(panels, summaries, strict=True):
        ax.stairs(*summary["histogram"], fill=True, color=_BLUE)
        ax.set(ylabel=f"Rows, {summary['label']}", yscale="log", ylim=(0.7, None))
        ax.minorticks_off()
        _plain_numbers(ax)
    panels[-1].set_xlabel("Acceleration (m/s²)")
    return figure


def axis_boxes(summaries: list[dict[str, Any]]) -> Any:
    """Draw a box plot of each axis."""
    figure = new_figure(NARROW, _HEIGHT)
    _boxes(figure.subplots(), summaries, "Acceleration (m/s²)")
    return figure


def feature_boxes(features: Any, title: str) -> Any:
    """Draw a box plot of each feature."""
    figure = new_figure(NARROW, 0.6 + 0.15 * features.shape[1])
    ax = figure.subplots()
    _boxes(ax, [box_statistics(features[name].to_numpy(), name) for name in features], title)
    return figure


def correlations(scaled: Any) -> Any:
    """Draw the correlations between features."""
    figure = new_figure(7.4, 6.0)
    ax = figure.subplots()
    image = ax.imshow(
        scaled.corr().to_numpy(), cmap="RdBu_r", vmin=-1, vmax=1, interpolation="nearest"
    )
    name_rows(ax, scaled.columns, 7.5)
    ax.set_xticks([])
    for column, name in enumerate(scaled.columns):
        ax.text(column, scaled.shape[1], name, rotation=90, ha="center", va="top", size=7.5)
    figure.colorbar(image, label="Correlation", shrink=0.6)
    return figure


def states_in_pca(analysis: Findings, model: str) -> Any:
    """Draw one model's states in the plane of the first two principal components."""
    figure = new_figure(NARROW, _HEIGHT)
    plot.ellipses(
        getattr(analysis.segmenter.model_, f"{model}_"),
        analysis.scaled.to_numpy(),
        labels=analysis.windows[model].to_numpy(),
        pca=analysis.pca,
        legend=False,
        ax=figure.subplots(),
    )
    return figure


def explained_variance(analysis: Findings) -> Any:
    """Draw the variance along the leading principal components."""
    figure = new_figure(NARROW, _HEIGHT)
    ax = figure.subplots()
    shares = 100 * analysis.pca.explained_variance_ratio_[:12]
    ranks = np.arange(1, len(shares) + 1)
    ax.bar(ranks, shares, color=_BLUE, label="each")
    ax.plot(ranks, shares.cumsum(), "k.-", label="together")
    ax.set(
        xlabel="Principal component", ylabel="Variance explained (%)", xticks=ranks, ylim=(0, 102)
    )
    ax.legend(frameon=False, loc="center right")
    return figure


def transitions(analysis: Findings) -> Any:
    """Draw the HMM's transition matrix."""
    names = [short(name, 18) for name in analysis.segmenter.model_.state_names_]
    side = NARROW + 0.35 * max(min(len(names), 14) - 7, 0)
    figure = new_figure(side, side - 0.2)
    plot.transition_matrix(analysis.segmenter.model_.hmm_, names=names, ax=figure.subplots())
    return figure


def evidence(analysis: Findings) -> Any:
    """Draw what each further state explains."""
    model = analysis.segmenter.model_
    figure = new_figure(NARROW, _HEIGHT)
    ax = figure.subplots()
    counts = np.arange(len(model.gains_)) + 2
    colors = np.where(counts <= model.n_states_, _BLUE, "0.75")
    ax.bar(counts, model.gains_.clip(1e-4), color=colors, log=True)
    worthwhile = WORTHWHILE_SHARE if model.matched_ else WORTHWHILE_GAIN
    ax.axhline(worthwhile, color="black", lw=1, ls="--", label="worth a state")
    ax.set(xlabel="Number of states", ylabel="Variance that the last one explains")
    ax.set_xticks(counts[:: 1 + len(counts) // 16])
    ax.set_ylim(bottom=worthwhile / 40)
    ax.minorticks_off()
    _plain_numbers(ax)
    ax.legend(frameon=False)
    return figure


def _plain_numbers(ax: Any) -> None:
    """Powers of ten would load the typesetter of formulas, which is slow."""
    ax.yaxis.set_major_formatter("{x:g}")


def _boxes(ax: Any, statistics: list[dict[str, Any]], title: str) -> None:
    # A rotated box plot has different arguments in different versions of matplotlib.
    outliers = [box["fliers"] for box in statistics]
    rows = np.repeat(range(len(outliers)), list(map(len, outliers)))
    ax.plot(np.concatenate(outliers), rows, ".", color="0.45", ms=2)
    q1, median, q3, low, high, labels = (
        np.array([box[key] for box in statistics])
        for key in ("q1", "med", "q3", "whislo", "whishi", "label")
    )
    places = np.arange(len(statistics))
    ax.hlines(places, low, high, color="black", lw=0.7, zorder=1)
    ax.hlines(places, q1, q3, color="#8fb1da", lw=24 if len(places) <= 3 else 6)
    ax.vlines(median, places - 0.3, places + 0.3, color="black", lw=1.2)
    name_rows(ax, list(labels), 8)
    ax.set(xlabel=title, ylim=(len(places) - 0.4, -0.6))
