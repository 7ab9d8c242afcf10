"""Signals and states of any length, summed up in as many columns as a picture can show."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastmix._extras import require
from fastmix._io.long_arrays import PIECE_ROWS, release
from fastmix.plot._style import MAX_NAMED_STATES, state_colors

if TYPE_CHECKING:
    from matplotlib.axes import Axes

N_COLUMNS = 600
MOST_LINE_ROWS = 4 * N_COLUMNS  # A line through more rows would fill its own outline.

_FEW_RUNS = 40  # So few bars leave room to be seen, however thin.
_LANE, _HAIRLINE = 0.8, 0.05
_SORTED_ROWS = 96  # from each column, for its quartiles
_TINT = 0.35

Span = tuple[float, float]


class Runs(NamedTuple):
    """When each stay in a state starts and ends, in order."""

    start: np.ndarray
    end: np.ndarray
    state: np.ndarray

    def within(self, span: Span) -> Runs:
        """Return the parts that lie in a span."""
        own = slice(
            np.searchsorted(self.end, span[0]), np.searchsorted(self.start, span[1], "right")
        )
        return Runs(self.start[own].clip(*span), self.end[own].clip(*span), self.state[own])

    def shares(self, edges: np.ndarray, n_states: int) -> np.ndarray:
        """Return the share of the time between each two edges that each state takes."""
        before = np.zeros((n_states, len(edges)))
        for state in np.unique(self.state):
            start, end = self.start[self.state == state], self.end[self.state == state]
            before[state] = _time_since(start, edges) - _time_since(end, edges)
        shares = np.diff(before) / np.diff(edges)
        return np.where(shares > 1e-6, shares.clip(max=1), 0)

    def can_be_bars(self, span: Span) -> bool:
        """Return whether a bar for each run would show how much time each state takes."""
        widths = (self.end - self.start)[1:-1]
        return len(widths) < _FEW_RUNS or widths.min() * N_COLUMNS >= span[1] - span[0]


def draw_lanes(ax: Axes, runs: Runs, span: Span, titles: list[str]) -> None:
    """Draw a lane for each state. Where runs are too brief to draw, its height is their share."""
    colors = state_colors(len(titles))
    if runs.can_be_bars(span):
        bottom, top = runs.state - _LANE / 2, runs.state + _LANE / 2
        _add_boxes(ax, runs.start, runs.end, bottom, top, color=colors[runs.state], linewidth=0.3)
    else:
        edges = np.linspace(*span, N_COLUMNS + 1)
        shares = runs.shares(edges, len(titles))
        state, column = np.nonzero(shares)
        bottom = state + _LANE / 2
        top = bottom - np.maximum(_LANE * shares[state, column], _HAIRLINE)
        style = {"color": colors[state], "linewidth": 0, "antialiased": False}
        _add_boxes(ax, edges[column], edges[column + 1], bottom, top, **style)
        # A pale track shows which lane a low share belongs to.
        lanes = np.arange(len(titles))
        left, right = (np.full(len(lanes), end) for end in span)
        style |= {"color": "0.95", "zorder": 0}
        _add_boxes(ax, left, right, lanes - _LANE / 2, lanes + _LANE / 2, **style)
    ax.set(xlim=span, ylim=(len(titles) - 0.5, -0.5))
    if len(titles) <= MAX_NAMED_STATES:
        ax.set_yticks(range(len(titles)), titles)


def draw_backdrop(ax: Axes, runs: Runs, span: Span, n_states: int) -> None:
    """Tint each time with its state's colour, or with that of the state that takes most of it."""
    if not runs.can_be_bars(span):
        edges = np.linspace(*span, N_COLUMNS + 1)
        shares = runs.shares(edges, n_states)
        column = np.flatnonzero(shares.any(axis=0))
        runs = Runs(edges[column], edges[column + 1], shares.argmax(axis=0)[column])
    tints = 1 - _TINT * (1 - state_colors(n_states))
    bottom, top = np.zeros(len(runs.state)), np.ones(len(runs.state))
    style = {"color": tints[runs.state], "linewidth": 0, "antialiased": False, "zorder": 0}
    _add_boxes(ax, runs.start, runs.end, bottom, top, transform=ax.get_xaxis_transform(), **style)
    ax.set_xlim(span)


def envelope(values: Any, cuts: np.ndarray, channels: list[int]) -> np.ndarray:
    """Return the least, the quartiles and the greatest of the rows between each two cuts.

    The shape is (4, n_columns, n_channels), with NaN for no readings. The extremes are exact.
    """
    found = np.full((4, len(cuts) - 1, len(channels)), np.nan)
    # Random places, since evenly spaced ones could all meet one phase of a wave.
    places = np.random.default_rng(0).random(_SORTED_ROWS)
    filled = np.flatnonzero(np.diff(cuts))
    groups = np.split(filled, np.flatnonzero(np.diff(cuts[filled] // PIECE_ROWS)) + 1)
    for columns in groups if len(filled) else []:
        rows = np.asarray(values[cuts[columns[0]] : cuts[columns[-1] + 1]][:, channels], float)
        release(values)
        firsts, counts = cuts[columns] - cuts[columns[0]], np.diff(cuts)[columns]
        found[0, columns] = np.fmin.reduceat(rows, firsts)
        found[3, columns] = np.fmax.reduceat(rows, firsts)
        sample = np.sort(rows[firsts + np.outer(places, counts).astype(np.intp)], axis=0)
        ranks = np.multiply.outer([0.25, 0.75], np.isfinite(sample).sum(axis=0)).astype(np.intp)
        found[1:3, columns] = np.take_along_axis(sample, ranks, axis=0)
    return found


def draw_envelope(ax: Axes, edges: np.ndarray, bands: np.ndarray) -> None:
    """Draw one channel's range in pale grey, and the middle half of its values in dark."""
    times, (low, lower, upper, high) = np.repeat(edges, 2)[1:-1], np.repeat(bands, 2, axis=1)
    ax.fill_between(times, low, high, color="black", alpha=0.22, linewidth=0)
    ax.fill_between(times, lower, upper, color="0.2", linewidth=0.5)


def draw_line(ax: Axes, times: np.ndarray, values: np.ndarray) -> None:
    """Draw each reading of one channel."""
    ax.plot(times, values, color="0.15", linewidth=0.6)


def _time_since(times: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Sum, for each edge, how far it lies after each of the earlier times."""
    times, edges = np.sort(times) - edges[0], edges - edges[0]
    n_before = np.searchsorted(times, edges)
    return n_before * edges - np.r_[0, np.cumsum(times)][n_before]


def _add_boxes(ax: Axes, left: Any, right: Any, bottom: Any, top: Any, **style: Any) -> None:
    corners = np.transpose([[left, bottom], [right, bottom], [right, top], [left, top]], (2, 0, 1))
    boxes = require("matplotlib.collections", "plot").PolyCollection(corners, **style)
    ax.add_collection(boxes, autolim=False)
