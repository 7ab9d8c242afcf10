"""States against time, and the moves between them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_array

from fastmix._extras import require
from fastmix.plot._signals import (
    MOST_LINE_ROWS,
    N_COLUMNS,
    Runs,
    draw_backdrop,
    draw_envelope,
    draw_lanes,
    draw_line,
    envelope,
)
from fastmix.plot._style import (
    MAX_NAMED_STATES,
    Names,
    add_legend,
    axes_or_new,
    state_colors,
    state_names,
    state_numbers,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_NUMBERED_STATES = 12


def states(
    labels: ArrayLike,
    times: ArrayLike | None = None,
    *,
    ends: ArrayLike | None = None,
    names: Names | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw states against time, with a lane for each state and a bar for each run.

    Where runs are too many and too brief to draw, a lane's height is its state's share of the time.

    Parameters
    ----------
    labels : array-like of shape (n_samples,)
        The state of each row.
    times : array-like of shape (n_samples,), optional
        When each row starts, as rising numbers, datetimes or durations, which are drawn in
        seconds. By default, the row's number.
    ends : array-like of shape (n_samples,), optional
        When each row ends; time that no row covers stays blank. By default a row lasts until
        the next one.
    names : sequence or dict, optional
        A name for each state.
    ax : matplotlib.axes.Axes, optional
        Where to draw.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.
    """
    ax, runs, titles = _runs_on(ax, labels, times, ends, names)
    draw_lanes(ax, runs, (runs.start[0], runs.end.max()), titles)
    return ax


def signal(
    values: ArrayLike,
    labels: ArrayLike,
    times: ArrayLike | None = None,
    *,
    names: Names | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw one channel of any length on the colours of its states.

    A short signal is a line. A long one is a pale band for its range, around a dark one for the
    middle half of its values, on the colour of the state that takes most of each moment.

    Parameters
    ----------
    values : array-like of shape (n_samples,)
        The readings, which may be a memory map. NaN leaves a gap.
    labels : array-like of shape (n_samples,)
        The state of each row.
    times : array-like of shape (n_samples,), optional
        When each row starts, as in `states`.
    names : sequence or dict, optional
        A name for each state. With names, there is a legend.
    ax : matplotlib.axes.Axes, optional
        Where to draw.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.
    """
    column, n_rows = np.asarray(values), len(state_numbers(labels))
    if column.shape not in ((n_rows,), (n_rows, 1)) or column.dtype.kind not in "biuf":
        raise ValueError(f"values must hold {n_rows} numbers of one channel, one for each label.")
    column = column.reshape(-1, 1)
    ax, runs, titles = _runs_on(ax, labels, times, None, names)
    span = (runs.start[0], runs.end[-1])
    draw_backdrop(ax, runs, span, len(titles))
    places = np.arange(n_rows) if times is None else ax.convert_xunits(_times(times))
    if n_rows <= MOST_LINE_ROWS:
        draw_line(ax, places, column[:, 0])
    else:
        edges = np.linspace(*span, N_COLUMNS + 1)
        draw_envelope(ax, edges, envelope(column, np.searchsorted(places, edges), [0])[..., 0])
    if names is not None:
        patch = require("matplotlib.patches", "plot").Patch
        add_legend(ax, [patch(color=color) for color in state_colors(len(titles))], titles)
    return ax


def transition_matrix(model: Any, *, names: Names | None = None, ax: Axes | None = None) -> Axes:
    """Draw transition probabilities as a heat map.

    Parameters
    ----------
    model : estimator or array-like of shape (n_states, n_states)
        A fitted HMM, or its matrix.
    names : sequence or dict, optional
        A name for each state.
    ax : matplotlib.axes.Axes, optional
        Where to draw.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.
    """
    model = getattr(model, "best_estimator_", model)
    if any(getattr(model, name, None) is not None for name in ("time", "transition_inputs")):
        raise ValueError(
            "With time or transition_inputs, each row has a matrix of its own. Use "
            "transition_curves, or draw one from the model's transition_probabilities."
        )
    if hasattr(model, "fit") and not hasattr(model, "transmat_"):
        raise ValueError(f"This {type(model).__name__} is not fitted or has no transitions.")
    matrix = check_array(getattr(model, "transmat_", model), input_name="transmat_")
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"A transition matrix must be square, got shape {matrix.shape}.")
    titles = state_names(names, len(matrix))

    ax = axes_or_new(ax)
    # A square-root scale keeps rare moves visible beside a diagonal near one.
    scale = require("matplotlib.colors", "plot").PowerNorm(0.5, vmin=0, vmax=1)
    image = ax.imshow(matrix, cmap="Blues", norm=scale)
    ax.set(xlabel="To", ylabel="From")
    if len(matrix) <= MAX_NAMED_STATES:
        ax.set_xticks(range(len(matrix)), titles, rotation=45, ha="right", rotation_mode="anchor")
        ax.set_yticks(range(len(matrix)), titles)
    if len(matrix) > _MAX_NUMBERED_STATES:
        ax.figure.colorbar(image, ax=ax, label="Probability")
        return ax
    for (row, column), value in np.ndenumerate(matrix):
        text = "0" if value == 0 else "<.01" if value < 0.005 else f"{value:.2f}"
        color = "white" if value > 0.4 else "black"
        ax.text(column, row, text, ha="center", va="center", color=color, fontsize="small")
    return ax


def _runs_on(
    ax: Axes | None,
    labels: ArrayLike,
    times: ArrayLike | None,
    ends: ArrayLike | None,
    names: Names | None,
) -> tuple[Axes, Runs, list[str]]:
    """Return axes with a time axis, the runs in its numbers, and the states' titles."""
    path = state_numbers(labels)
    titles = state_names(names, max(path.max() + 1, 0 if names is None else len(names)))
    starts, stops = _intervals(times, ends, len(path))
    breaks = np.flatnonzero((path[1:] != path[:-1]) | (stops[:-1] < starts[1:])) + 1
    first, last = np.r_[0, breaks], np.r_[breaks, len(path)] - 1
    ax = axes_or_new(ax)
    with require("matplotlib", "plot").rc_context({"date.converter": "concise"}):
        ax.xaxis.update_units(starts)
    ax.set_xlabel("Row" if times is None else "Time")
    left, right = ax.convert_xunits(starts[first]), ax.convert_xunits(stops[last])
    return ax, Runs(left, right, path[first]), titles


def _intervals(
    times: ArrayLike | None, ends: ArrayLike | None, n_rows: int
) -> tuple[np.ndarray, np.ndarray]:
    starts = np.arange(n_rows) if times is None else _times(times)
    if starts.shape != (n_rows,) or not (starts[1:] >= starts[:-1]).all():
        raise ValueError(f"times must hold {n_rows} rising values, one for each label.")
    if ends is None:
        last_step = starts[-1] - starts[-2] if n_rows > 1 else 1
        return starts, np.append(starts[1:], starts[-1] + last_step)
    stops = _times(ends)
    if stops.shape != (n_rows,) or not (stops >= starts).all():
        raise ValueError(f"ends must hold {n_rows} values, none before its row's start.")
    return starts, stops


def _times(values: ArrayLike) -> np.ndarray:
    times = np.asarray(values)
    if times.size and isinstance(times.flat[0], str):
        raise ValueError("Times must be numbers, datetimes or durations, not text.")
    return times / np.timedelta64(1, "s") if times.dtype.kind == "m" else times
