"""How well a model fits one column: densities over a histogram, and residuals."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv, ndtri

from fastmix._core.validation import check_integer
from fastmix._reports.curves import Observed
from fastmix.plot._style import (
    MAX_NAMED_STATES,
    Names,
    add_legend,
    axes_or_new,
    chosen_model,
    column_name,
    literal,
    state_colors,
    state_names,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_N_BINS, _N_POINTS = 50, 400
_MOST_BARS = 100  # a wider range of whole numbers is drawn in bins
_LEFT_OUT = 0.001  # of the values at each end, so that one outlier does not flatten the rest
_HEADROOM = 1.3  # over the highest bar, since a density may have no bound
_MOST_QUANTILES = 2000  # besides the extremes, of which all are drawn
_N_EXTREMES = 200
_BAND = np.array([0.025, 0.975])


def densities(
    model: Any,
    X: ArrayLike,
    column: str | int | None = None,
    *,
    lengths: ArrayLike | None = None,
    names: Names | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each state's density, times its share of the rows, over a histogram of one column.

    A density that depends on inputs is averaged over the state's rows. The histogram leaves out
    the outer 0.1% of the values at each end, and zeros that have a probability of their own.

    Parameters
    ----------
    model : estimator
        A fitted mixture or HMM.
    X : frame or array-like of shape (n_samples, n_features)
    column : str or int, optional
        A modelled column: its name, or its position if `X` had no names. By default the first.
    lengths : array-like of shape (n_sequences,), optional
        For an HMM, the number of rows in each sequence.
    names : sequence or dict, optional
        A name for each state.
    ax : matplotlib.axes.Axes, optional
        Where to draw.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.
    """
    model = chosen_model(model)
    observed, titles = Observed(model, X, column, lengths), state_names(names, model.n_components)
    values = observed.cells[~np.isnan(observed.cells)]
    is_zero = observed.has_zero_mass & (values == 0)
    edges, grid = _bins_and_grid(observed, values)
    curves = observed.densities(model.predict_proba(X, *_given(lengths)), grid)
    heights = np.histogram(values[~is_zero], edges)[0] / np.diff(edges) / len(values)

    ax = axes_or_new(ax)
    has_bars = not observed.is_continuous and len(grid) == len(heights)
    style: dict[str, Any] = {"marker": "o", "markersize": 4} if has_bars else {}
    total: dict[str, Any] = {"linestyle": "--"}
    if observed.categories is not None:  # which have no order for a line to follow
        style["linestyle"], total = "none", {"linestyle": "none", "marker": "_", "markersize": 14}
    ax.stairs(heights, edges, fill=True, color="0.85")
    lines = [
        ax.plot(grid, curve, color=color, **style)[0]
        for curve, color in zip(curves, state_colors(len(curves)), strict=True)
    ]
    lines += ax.plot(grid, curves.sum(axis=0), color="black", linewidth=1, **total)
    if observed.categories is not None and len(grid) <= MAX_NAMED_STATES:
        ax.set_xticks(grid, [literal(category) for category in observed.categories])
    elif has_bars:
        ax.locator_params(axis="x", integer=True)
    note = f" ({is_zero.mean():.1%} zeros, not drawn)" if is_zero.any() else ""
    ax.set(xlabel=column_name(observed.label) + note, ylim=(0, _HEADROOM * heights.max() or None))
    ax.set_ylabel("Density" if observed.is_continuous else "Probability")
    add_legend(ax, lines, [*titles, "Total"])
    return ax


def residual_quantiles(
    model: Any,
    X: ArrayLike,
    column: str | int | None = None,
    *,
    lengths: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a column's residuals against the quantiles of the standard normal: a Q-Q plot.

    Under the model, each point lies in the band with probability 0.95. Infinite residuals are
    left out, and counted in a note.

    Parameters
    ----------
    model, X, column, lengths, ax
        As in `densities`.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.
    """
    observed = Observed(chosen_model(model), X, column, lengths)
    residuals = observed.residuals()
    ordered = np.sort(residuals[~np.isnan(residuals)])
    n, ends = len(ordered), np.arange(min(_N_EXTREMES, len(ordered)))
    spaced = np.linspace(0, n - 1, _MOST_QUANTILES).astype(int)
    ranks = np.unique(np.concatenate((ends, spaced, n - 1 - ends)))
    expected = ndtri((ranks + 0.5) / n)
    band = ndtri(betaincinv(ranks + 1, n - ranks, _BAND[:, None]))

    ax = axes_or_new(ax)
    ax.fill_between(expected, *band, color="0.88", linewidth=0)
    ax.plot(expected, expected, color="black", linewidth=1)
    ax.plot(expected, ordered[ranks], "o", markersize=3)
    if n_infinite := np.count_nonzero(np.isinf(ordered)):
        ax.text(0.03, 0.97, f"{n_infinite} infinite, not drawn", transform=ax.transAxes, va="top")
    ax.set(xlabel="Standard normal quantile", ylabel=f"Residual of {column_name(observed.label)}")
    return ax


def residual_autocorrelation(
    model: Any,
    X: ArrayLike,
    column: str | int | None = None,
    *,
    n_lags: int = 30,
    lengths: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the autocorrelation of a column's residuals.

    Under the model, each bar ends in the band with probability 0.95. Pairs of rows never cross
    sequences or groups, and leave out residuals that are missing or infinite.

    Parameters
    ----------
    model, X, column, lengths, ax
        As in `densities`.
    n_lags : int, default=30
        The longest lag, if the sequences have as many rows.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.
    """
    check_integer("n_lags", n_lags, 1)
    observed = Observed(chosen_model(model), X, column, lengths)
    residuals = observed.residuals()
    sizes, is_seen = np.diff(observed.bounds), np.isfinite(residuals)
    if sizes.max() < 2 or len(np.unique(residuals[is_seen])) < 2:
        raise ValueError(
            "An autocorrelation needs residuals that vary, in a sequence of 2 or more."
        )
    centred = np.where(is_seen, residuals - residuals[is_seen].mean(), 0.0)
    places = np.arange(len(centred)) - observed.bounds[:-1].repeat(sizes)
    lags = np.arange(1, min(n_lags, sizes.max() - 1) + 1)
    products, n_pairs = np.empty((2, len(lags)))
    for lag in lags:
        is_pair = (places[lag:] >= lag) & is_seen[lag:] & is_seen[:-lag]
        products[lag - 1], n_pairs[lag - 1] = (
            (centred[lag:] * is_pair) @ centred[:-lag],
            is_pair.sum(),
        )
    reach = ndtri(_BAND[1]) * np.sqrt(n_pairs) / is_seen.sum()

    ax = axes_or_new(ax)
    ax.bar(lags, 2 * reach, width=1, bottom=-reach, color="0.88")
    ax.axhline(0, color="black", linewidth=1)
    ax.vlines(lags, 0, products / (centred @ centred), linewidth=2.5)
    ax.use_sticky_edges = False
    ax.locator_params(axis="x", integer=True)
    ax.set(xlabel="Lag", ylabel=f"Residual autocorrelation of {column_name(observed.label)}")
    return ax


def _given(lengths: ArrayLike | None) -> list[ArrayLike]:
    """Return the arguments after `X`, of which a mixture takes none."""
    return [] if lengths is None else [lengths]


def _bins_and_grid(observed: Observed, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the histogram's edges, and the values at which to draw the curves."""
    low = np.quantile(values, _LEFT_OUT, method="lower")
    high = np.quantile(values, 1 - _LEFT_OUT, method="higher")
    if observed.is_continuous:
        n_bins = min(int(2 * np.sqrt(len(values))), _N_BINS)
        edges = np.histogram_bin_edges(values, n_bins, (low, high))
        return edges, np.linspace(edges[0], edges[-1], 2 * _N_POINTS + 1)[1::2]
    if observed.categories is not None:
        low, high = 0, len(observed.categories) - 1
    width = np.ceil((high - low + 1) / _MOST_BARS)
    edges = np.arange(low - 0.5, high + width, width)
    return edges, np.unique(np.linspace(low, high, _N_POINTS).round())
