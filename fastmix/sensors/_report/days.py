"""Pictures of whole days."""

from typing import Any

import numpy as np

from fastmix import plot
from fastmix._extras import require
from fastmix.sensors._findings import Findings
from fastmix.sensors._recording import Floats
from fastmix.sensors._report.canvas import WIDE, new_figure, short
from fastmix.sensors._totals import IDLE, NOT_WORN

MOST_DAYS = 70

_MINUTES = 24 * 60
# No state has either of these colours.
_SET_APART_COLORS = {NOT_WORN: (0.13, 0.13, 0.16), IDLE: (0.87, 0.87, 0.8)}
_NO_DATA = (1.0, 1.0, 1.0)


def colors(analysis: Findings) -> dict[int, Floats]:
    """Return the colour of each state, and of each kind of time set apart."""
    states = dict(enumerate(plot.state_colors(analysis.segmenter.model_.n_states_)))
    return states | {number: np.array(rgb) for number, rgb in _SET_APART_COLORS.items()}


def day_rows(analysis: Findings, width: float) -> Any:
    """Draw a row for each day, with each minute in the colour of what took most of it."""
    days = list(analysis.periods.groupby(["recording", "day"], sort=False))[:MOST_DAYS]
    palette = colors(analysis)
    figure = new_figure(width, 0.7 + 0.3 * len(days) + _legend_height(analysis, width))
    ax = figure.subplots()
    for row, (_, periods) in enumerate(days):
        states = periods["state"].unique()
        seconds = np.array([_by_minute(periods[periods["state"] == state]) for state in states])
        minutes = np.array([palette[state] for state in states])[seconds.argmax(axis=0)]
        minutes[seconds.sum(axis=0) < 1] = _NO_DATA
        extent = (0, 24, row + 0.42, row - 0.42)
        ax.imshow(minutes[None], extent=extent, aspect="auto", interpolation="nearest")
    titles = [_day_title(analysis, *key) for key, _ in days]
    ax.set_yticks(range(len(days)), titles)
    ax.set_ylim(len(days) - 0.5, -0.5)
    _finish(analysis, ax, width)
    return figure


def hours_of_day(analysis: Findings, width: float) -> Any:
    """Draw how each hour of the day was spent, over all the days."""
    seconds = analysis.seconds_by("hour")
    shares = 100 * seconds.div(seconds.sum(axis=1), axis=0)
    hours = [int(hour[:2]) + 0.5 for hour in shares.index]
    figure = new_figure(width, 2.8 + _legend_height(analysis, width))
    ax, palette = figure.subplots(), colors(analysis)
    bottoms = shares.cumsum(axis=1) - shares
    for state in shares:
        ax.bar(hours, shares[state], 0.9, bottoms[state], color=palette[state])
    ax.set(ylabel="Share of the hour (%)", ylim=(0, 100))
    _finish(analysis, ax, width)
    return figure


def _by_minute(periods: Any) -> Floats:
    """Return the seconds of each minute of the day that some periods cover."""
    edges = 60.0 * np.arange(_MINUTES + 1)
    start = periods["time_of_day"].to_numpy()

    def seconds_since(times: Floats) -> Floats:
        """Sum, for each edge, how far it lies after each of the earlier times."""
        times = np.sort(times)
        n_before = np.searchsorted(times, edges)
        return n_before * edges - np.r_[0, np.cumsum(times)][n_before]

    return np.diff(seconds_since(start) - seconds_since(start + periods["seconds"].to_numpy()))


def _day_title(analysis: Findings, recording: str, day: str) -> str:
    if day[0].isdigit():
        day = require("pandas", "sensors").Timestamp(day).strftime("%a %d %b")
    return day if len(analysis.recordings) == 1 else plot.literal(f"{short(recording, 16)}, {day}")


def _legend_columns(width: float) -> int:
    return 6 if width == WIDE else 2


def _legend_height(analysis: Findings, width: float) -> float:
    return 0.2 * np.ceil(len(analysis.activity_names) / _legend_columns(width))


def _finish(analysis: Findings, ax: Any, width: float) -> None:
    """Add the hours of the day, and the legend."""
    hours = range(0, 25, 3 if width == WIDE else 6)
    ax.set_xticks(hours, [f"{hour:02}:00" for hour in hours])
    is_dated = all(recording.epoch is not None for recording in analysis.recordings)
    ax.set(xlim=(0, 24), xlabel="Time of day" if is_dated else "Hours, from the start if undated")
    patch, palette = require("matplotlib.patches", "sensors").Patch, colors(analysis)
    ax.figure.legend(
        [patch(color=palette[state]) for state in analysis.activity_names],
        [plot.literal(short(name, 18)) for name in analysis.activity_names.values()],
        loc="outside upper center",
        ncols=_legend_columns(width),
        frameon=False,
    )
