"""Pictures of whole days."""

from functools import partial
from typing import Any

import numpy as np

from fastmix import plot
from fastmix._extras import require
from fastmix.plot._signals import Runs
from fastmix.sensors._recording import Floats
from fastmix.sensors._report.canvas import (
    NARROW,
    WIDE,
    Plan,
    add_legend,
    name_rows,
    new_figure,
    short,
)
from fastmix.sensors._totals import IDLE, NOT_WORN, Totals

MOST_DAYS = 70

_MINUTES = 24 * 60
# No state has either of these colours.
_SET_APART_COLORS = {NOT_WORN: (0.13, 0.13, 0.16), IDLE: (0.87, 0.87, 0.8)}
_NO_DATA = (1.0, 1.0, 1.0)


def colors(analysis: Totals) -> dict[int, Floats]:
    """Return the colour of each state, and of each kind of time set apart."""
    states = dict(enumerate(plot.state_colors(len(analysis.state_names))))
    return states | {number: np.array(rgb) for number, rgb in _SET_APART_COLORS.items()}


def plan(analysis: Totals) -> Plan:
    """Return the pictures of the days, if they are long enough to have any."""
    return {
        name + suffix: partial(draw, analysis, width)
        for name, draw in (
            [("days", day_rows), ("hours", hours_of_day)] if analysis.is_long else []
        )
        for suffix, width in [("", WIDE), (" narrow", NARROW)]
    }


def day_rows(analysis: Totals, width: float) -> Any:
    """Draw a row for each day, with each minute in the colour of what took most of it."""
    days = list(analysis.periods.groupby(["recording", "day"], sort=False))[:MOST_DAYS]
    palette = colors(analysis)
    figure = new_figure(width, 0.7 + 0.3 * len(days))
    ax = figure.subplots()
    for row, (_, periods) in enumerate(days):
        states, which = np.unique(periods["state"], return_inverse=True)
        start = periods["time_of_day"].to_numpy()
        runs = Runs(start, start + periods["seconds"].to_numpy(), which)
        shares = runs.shares(60.0 * np.arange(_MINUTES + 1), len(states))
        minutes = np.array([palette[state] for state in states])[shares.argmax(axis=0)]
        minutes[shares.sum(axis=0) < 1 / 60] = _NO_DATA
        extent = (0, 24, row + 0.42, row - 0.42)
        ax.imshow(minutes[None], extent=extent, aspect="auto", interpolation="nearest")
    titles = [_day_title(analysis, *key) for key, _ in days]
    name_rows(ax, titles, 9)
    ax.set_ylim(len(days) - 0.5, -0.5)
    _finish(analysis, ax, width)
    return figure


def hours_of_day(analysis: Totals, width: float) -> Any:
    """Draw how each hour of the day was spent, over all the days."""
    seconds = analysis.seconds_by("hour")
    shares = 100 * seconds.div(seconds.sum(axis=1), axis=0)
    hours = [int(hour[:2]) + 0.5 for hour in shares.index]
    figure = new_figure(width, 2.8)
    ax, palette = figure.subplots(), colors(analysis)
    bottoms = shares.cumsum(axis=1) - shares
    for state in shares:
        ax.vlines(
            hours,
            bottoms[state],
            bottoms[state] + shares[state],
            palette[state],
            lw=2.4 * width - 2.5,
        )
    ax.set(ylabel="Share of the hour (%)", ylim=(0, 100))
    _finish(analysis, ax, width)
    return figure


def _day_title(analysis: Totals, recording: str, day: str) -> str:
    if day[0].isdigit():
        day = require("pandas", "sensors").Timestamp(day).strftime("%a %d %b")
    return day if len(analysis.recordings) == 1 else plot.literal(f"{short(recording, 16)}, {day}")


def _finish(analysis: Totals, ax: Any, width: float) -> None:
    """Add the hours of the day, and the legend."""
    hours = range(0, 25, 3 if width == WIDE else 6)
    ax.set_xticks(hours, [f"{hour:02}:00" for hour in hours])
    is_dated = all(recording.epoch is not None for recording in analysis.recordings)
    ax.set(xlim=(0, 24), xlabel="Time of day" if is_dated else "Hours, from the start if undated")
    add_legend(ax, colors(analysis), analysis.activity_names, 6 if width == WIDE else 2)
