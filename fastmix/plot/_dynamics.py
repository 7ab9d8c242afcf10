"""What an HMM says of time: transitions against an input, durations, and forecasts."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from fastmix._core.validation import as_floats, check_integer
from fastmix._reports import curves
from fastmix.plot._style import (
    Names,
    add_legend,
    axes_or_new,
    chosen_model,
    column_name,
    state_colors,
    state_names,
)

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

_N_POINTS = 200
_DASHES = ("-", "--", ":", "-.")
_SHOWN_SHARE = 0.99  # of each state's stays
_MOST_DURATION = 100_000  # that is drawn
_MOST_BINS = 40


def transition_curves(
    model: Any,
    X: ArrayLike,
    column: str | int | None = None,
    *,
    level: float | None = None,
    lengths: ArrayLike | None = None,
    names: Names | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the probability of each change of state against one input, or the elapsed time.

    A curve has the colour of the state that is left. Other inputs are at their means in `X`.

    Parameters
    ----------
    model : estimator
        A fitted HMM with `transition_inputs` or `time`.
    X : frame or array-like of shape (n_samples, n_features)
        The data, over whose range the curves run.
    column : str or int, optional
        One of the inputs: its name, or its position if `X` had no names. By default the first.
    level : float, optional
        That of confidence bands, such as 0.95. `X` must then be the data of the fit.
    lengths : array-like of shape (n_sequences,), optional
        The number of rows in each sequence.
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
    label, grid, matrices, bounds = curves.transitions(model, X, column, _N_POINTS, lengths, level)
    n_states = matrices.shape[-1]
    titles, colors = state_names(names, n_states), state_colors(n_states)
    moves = np.argwhere(matrices.any(axis=0) & ~np.eye(n_states, dtype=bool))
    ranks = np.arange(len(moves)) - np.searchsorted(moves[:, 0], moves[:, 0])  # among a state's own

    ax = axes_or_new(ax)
    lines = [
        ax.plot(grid, matrices[:, i, j], color=colors[i], linestyle=_DASHES[rank % len(_DASHES)])[0]
        for (i, j), rank in zip(moves, ranks, strict=True)
    ]
    for i, j in moves if bounds else ():
        lower, upper = (bound[:, i, j] for bound in bounds)
        ax.fill_between(grid, lower, upper, color=colors[i], alpha=0.2, linewidth=0)
    ax.set(xlabel=column_name(label), ylabel="Transition probability", ylim=(0, None))
    add_legend(ax, lines, [f"{titles[i]} → {titles[j]}" for i, j in moves])
    return ax


def durations(
    model: Any,
    X: ArrayLike | None = None,
    *,
    lengths: ArrayLike | None = None,
    names: Names | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the distribution of a stay's length in each state.

    Transition inputs are at their means in the training data.

    Parameters
    ----------
    model : estimator
        A fitted HMM.
    X : frame or array-like of shape (n_samples, n_features), optional
        Data whose decoded stays are drawn as histograms, without the last of each sequence.
    lengths : array-like of shape (n_sequences,), optional
        The number of rows in each sequence.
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
    chances = curves.stay_probabilities(model, _MOST_DURATION)
    titles, colors = state_names(names, len(chances)), state_colors(len(chances))
    running = chances.cumsum(axis=1)
    longest = max(int((running < _SHOWN_SHARE * running[:, -1:]).sum(axis=1).max()) + 1, 2)
    stays = None if X is None else curves.complete_stays(model, X, lengths)
    if stays is not None and len(stays[1]):  # those that the model does not expect matter most
        longest = min(max(longest, int(np.quantile(stays[1], _SHOWN_SHARE)) + 1), _MOST_DURATION)

    ax, lines = axes_or_new(ax), []
    width = -(-longest // _MOST_BINS)
    edges, steps = np.arange(0.5, longest + width, width), np.arange(1, longest + 1)
    marker = "o" if width == 1 else ""
    for state, color in enumerate(colors):
        lines += ax.plot(steps, chances[state, :longest], color=color, marker=marker, markersize=3)
        if stays is not None and len(own := stays[1][stays[0] == state]):
            heights = np.histogram(own, edges)[0] / len(own) / width
            ax.stairs(heights, edges, fill=True, color=color, alpha=0.25)
    ax.locator_params(axis="x", integer=True)
    ax.set(xlabel="Duration (steps)", ylabel="Probability", ylim=(0, None))
    add_legend(ax, lines, titles)
    return ax


def forecast(
    model: Any,
    X: ArrayLike,
    column: str | int | None = None,
    *,
    n_steps: int = 20,
    levels: ArrayLike = (0.5, 0.8, 0.95),
    n_past: int = 60,
    lengths: ArrayLike | None = None,
    inputs: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the end of the last sequence, and a fan of forecast intervals about the median.

    Parameters
    ----------
    model : estimator
        A fitted HMM.
    X : frame or array-like of shape (n_samples, n_features)
    column : str or int, optional
        A modelled column: its name, or its position if `X` had no names. By default the first.
    n_steps : int, default=20
    levels : list of float, default=(0.5, 0.8, 0.95)
        The probability inside each interval.
    n_past : int, default=60
        How many rows of `X` to draw.
    lengths, inputs
        As in ``forecast_observations``.
    ax : matplotlib.axes.Axes, optional
        Where to draw.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.
    """
    check_integer("n_past", n_past, 0)
    model, inside = chosen_model(model), np.unique(as_floats("levels", levels))[::-1]
    if not len(inside) or inside[0] >= 1 or inside[-1] <= 0:
        raise ValueError(f"levels must lie between 0 and 1, got {levels!r}.")
    if not hasattr(model, "forecast_observations"):
        raise ValueError(f"A {type(model).__name__} is not an HMM, so it has no forecast.")
    observed = curves.Observed(model, X, column, lengths)
    past = observed.cells[max(observed.bounds[-2], observed.bounds[-1] - n_past) :]
    if observed.categories is not None:
        if observed.categories.dtype.kind not in "iuf":
            raise ValueError(f"Column {observed.label!r} has categories, which have no quantiles.")
        past = np.where(
            np.isnan(past), np.nan, observed.categories[np.nan_to_num(past).astype(int)]
        )
    lower, upper = (1 - inside) / 2, (1 + inside) / 2
    table = model.forecast_observations(
        X, lengths, n_steps=n_steps, quantiles=[*lower, 0.5, *upper], inputs=inputs
    )[observed.label].iloc[-n_steps:]

    ax, steps = axes_or_new(ax), np.arange(1, n_steps + 1)
    shown: list[Artist] = []
    if n_steps == 1:  # a band needs some width
        steps, table = np.array([0.7, 1.3]), table.iloc[[0, 0]]
    for depth, (low, high) in enumerate(zip(lower, upper, strict=True), start=1):
        shade = 1 - (1 - state_colors(1)[0]) * 0.7 * depth / len(inside)
        shown.append(ax.fill_between(steps, table[low], table[high], color=shade, linewidth=0))
    shown += ax.plot(steps, table[0.5], color="navy")
    ax.plot(np.arange(1 - len(past), 1), past, ".-", color="0.25", linewidth=1, markersize=4)
    ax.locator_params(axis="x", integer=True)
    ax.set(xlabel="Steps after the last row", ylabel=column_name(observed.label))
    add_legend(ax, shown, [*(f"{100 * level:g}%" for level in inside), "Median"])
    return ax
