"""Pictures against time."""

from collections.abc import Callable, Mapping, Sequence
from datetime import UTC
from typing import Any, NamedTuple

import numpy as np

from fastmix import plot
from fastmix._extras import require
from fastmix.plot import _signals
from fastmix.plot._signals import MOST_LINE_ROWS, N_COLUMNS, Runs, Span
from fastmix.sensors._clock import HOUR, Clock, zone_text
from fastmix.sensors._recording import Floats, Integers
from fastmix.sensors._report.canvas import WIDE, new_figure, short

_LEAST_SHARE_OF_CLOCK = 0.05  # Any less, and the recorded time would be too thin to see.
_MOST_NAMED_RECORDINGS = 12
# For ticks that are years, months, days, hours, minutes and seconds apart.
_TICK_FORMATS = ["%Y", "%b", "%d %b", "%H:%M", "%H:%M", "%H:%M:%S"]


class Trace(NamedTuple):
    """One recording's signal, with the start and end of each stretch of it that has states."""

    clock: Clock
    values: Any
    rows_at: Callable[[Floats], Integers]  # the first row from each time on
    times_of: Callable[[Integers], Floats]
    start: Floats
    end: Floats


class Timeline:
    """One time axis for all the recordings, on which `channels` are drawn under those titles.

    One recording keeps its own clock, with dates if it has them. Several, or one that is mostly
    gaps, go end to end. If not `is_timed`, what stands for seconds is rows.
    """

    def __init__(
        self,
        traces: Sequence[Trace],
        channels: Mapping[int, str],
        state_names: Sequence[str],
        *,
        is_timed: bool = True,
    ) -> None:
        self._traces, self._channels, self._is_timed = traces, channels, is_timed
        self._names = [plot.literal(short(name)) for name in state_names]
        start, end = np.hstack([(trace.start, trace.end) for trace in traces])
        self._envelopes: dict[Span, Floats] = {}
        self._zone = None
        clock, recorded = traces[0].clock, np.sum(end - start)
        is_alone, length = len(traces) == 1, end[-1] - start[0]
        if is_alone and clock.epoch is not None and recorded > _LEAST_SHARE_OF_CLOCK * length:
            self._shifts, self._zone = np.full(len(start), clock.epoch), clock.timezone or UTC
            self._title = f"Time ({zone_text(clock)})"
        elif not is_alone or recorded < length / 2:
            self._shifts, self._title = np.cumsum(end - start) - end, "Recorded time, end to end"
        elif abs(start[0]) > 1e6:
            self._shifts, self._title = np.full(len(start), -start[0]), "Time since the start"
        else:
            self._shifts, self._title = np.zeros(len(start)), "Time"
        ends = np.cumsum([len(trace.start) for trace in traces])
        self._own_shifts = np.split(self._shifts, ends[:-1])
        self.span = (start[0] + self._shifts[0], end[-1] + self._shifts[-1])

    def placed(self, segments: Any) -> Runs:
        """Return a frame of segments, which the numbers of their stretches index, on this axis."""
        shift = self._shifts[segments.index.to_numpy()]
        start, end, state = (segments[name].to_numpy() for name in ("start", "end", "state"))
        return Runs(start + shift, end + shift, state)

    def shifted(self, times: Floats, stretches: Integers) -> Floats:
        """Return the places on this axis of times in these stretches."""
        return times + self._shifts[stretches]

    def busiest(self, runs: Runs, length: float) -> Span | None:
        """Return the span of this length that enters most states, if the whole is far longer."""
        if self.span[1] - self.span[0] < 6 * length:
            return None
        slot = ((runs.start - self.span[0]) // length).astype(np.intp)
        variety = np.bincount(np.unique(slot * len(self._names) + runs.state) // len(self._names))
        busiest = np.lexsort([np.bincount(slot), variety])[-1]
        first = min(self.span[0] + busiest * length, self.span[1] - length)
        return first, first + length

    def over_signal(self, width: float, runs: Runs, span: Span | None = None) -> Any:
        """Draw each channel on the colours of the states, above a lane for each state."""
        span = span or self.span
        heights = [max(2.2 / len(self._channels), 0.85)] * len(self._channels)
        heights.append(self._lanes_height())
        figure = new_figure(width, 0.7 + sum(heights))
        *panels, lanes = figure.subplots(len(heights), height_ratios=heights)
        unit = self._draw_lanes(lanes, runs, span)
        self._draw_signal(panels, runs, span, unit)
        for ax in panels:
            ax.set_xticks([])
        self._mark_recordings(panels, unit, span, named=width == WIDE)
        return figure

    def glimpse(
        self, width: float, runs: Runs, span: Span, channel: int, mark: float | None = None
    ) -> Any:
        """Draw one channel over a short span, in which one time may be marked."""
        figure = new_figure(width, 1.8)
        ax = figure.subplots()
        unit = self._draw_axis(ax, span)
        self._draw_signal([ax], runs, span, unit, [channel])
        ax.set_title(ax.get_ylabel(), loc="left", size=9)
        ax.set(ylabel="", xlabel="" if self._zone else ax.get_xlabel())
        if mark is not None:
            ax.axvline(mark / unit, color="#c0262d", lw=1, ls="--")
        return figure

    def scores(self, width: float, places: Floats, scores: Floats, title: str) -> Any:
        """Draw positive scores against time, as bars that rise from one."""
        figure = new_figure(width, 1.9)
        ax = figure.subplots()
        ax.vlines(
            places / self._draw_axis(ax, self.span), 1, scores.clip(1), color="#c0262d", lw=0.7
        )
        ax.set(ylabel=title, yscale="log", ylim=(1, max(1.2 * scores.max(initial=0), 5)))
        ticks = require("matplotlib.ticker", "sensors")
        ax.yaxis.set_major_locator(
            ticks.LogLocator(subs=(1, 2, 5) if ax.get_ylim()[1] < 100 else (1,))
        )
        ax.yaxis.set_major_formatter("{x:g}")
        ax.minorticks_off()
        return figure

    def lanes(self, width: float, runs: Runs) -> Any:
        """Draw states against time."""
        figure = new_figure(width, 0.6 + self._lanes_height())
        self._draw_lanes(figure.subplots(), runs, self.span)
        return figure

    def _lanes_height(self) -> float:
        return 0.2 + 0.2 * min(len(self._names), 20)

    def _draw_lanes(self, ax: Any, runs: Runs, span: Span) -> float:
        """Return the seconds in the axis's unit."""
        unit = self._draw_axis(ax, span)
        _signals.draw_lanes(ax, *_in_unit(runs, span, unit), self._names)
        return unit

    def _draw_axis(self, ax: Any, span: Span) -> float:
        """Return the seconds in the axis's unit."""
        length = span[1] - span[0]
        if self._zone:
            unit, title = 24 * HOUR, self._title  # matplotlib counts days from 1970.
        elif not self._is_timed:
            unit, title = 1.0, "Row"
        elif length > 4 * HOUR:
            unit, title = HOUR, f"{self._title} (h)"
        elif length > HOUR / 2:
            unit, title = 60.0, f"{self._title} (min)"
        else:
            unit, title = 1.0, f"{self._title} (s)"
        ax.set(xlabel=title, xlim=np.divide(span, unit))
        most = 10 if ax.figure.get_figwidth() > WIDE else 5
        if self._zone:
            dates = require("matplotlib.dates", "sensors")
            locator = dates.AutoDateLocator(
                self._zone, minticks=max(most // 2 - 1, 2), maxticks=most
            )
            ax.xaxis.set_major_locator(locator)
            formatter = dates.ConciseDateFormatter(locator, self._zone, formats=_TICK_FORMATS)
            ax.xaxis.set_major_formatter(formatter)
        else:
            ax.locator_params(axis="x", nbins=most - 1)
            ax.ticklabel_format(axis="x", useOffset=False, style="plain")
        return unit

    def _draw_signal(
        self, panels: list[Any], runs: Runs, span: Span, unit: float, only: list[int] | None = None
    ) -> None:
        channels, edges = only or list(self._channels), np.linspace(*span, N_COLUMNS + 1)
        cuts = [self._cuts(trace, shifts, edges) for trace, shifts in self._placed_traces()]
        is_short = sum(own[-1] - own[0] for own in cuts) <= MOST_LINE_ROWS
        for ax, channel in zip(panels, channels, strict=True):
            _signals.draw_backdrop(ax, *_in_unit(runs, span, unit), len(self._names))
            if is_short:
                times, values = self._readings(cuts, channel)
                _signals.draw_line(ax, times / unit, values)
            else:
                bands = self._envelope(runs, span, cuts)[..., list(self._channels).index(channel)]
                _signals.draw_envelope(ax, edges / unit, bands)
            ax.locator_params(axis="y", nbins=3)
            ax.set_ylabel(
                plot.literal(short(self._channels[channel], 18)),
                rotation=0,
                ha="right",
                va="center",
            )

    def _placed_traces(self) -> Any:
        return zip(self._traces, self._own_shifts, strict=True)

    @staticmethod
    def _cuts(trace: Trace, shifts: Floats, edges: Floats) -> Integers:
        """Return the row of a recording at each of some places on the axis."""
        own = np.column_stack([trace.start, trace.end])
        return trace.rows_at(np.interp(edges, (own + shifts[:, None]).ravel(), own.ravel()))

    def _readings(self, cuts: list[Integers], channel: int) -> tuple[Floats, Floats]:
        """Return each reading's place on the axis and its value, with NaN between stretches."""
        parts = []
        for (trace, shifts), own in zip(self._placed_traces(), cuts, strict=True):
            times = trace.times_of(np.arange(own[0], own[-1]))
            stretch = (np.searchsorted(trace.start, times, "right") - 1).clip(0)
            readings = [times + shifts[stretch], trace.values[own[0] : own[-1], channel]]
            breaks = np.flatnonzero(np.diff(stretch, prepend=-1))
            parts.append(np.insert(readings, breaks, np.nan, axis=1))
        times, values = np.hstack(parts)
        return times, values

    def _envelope(self, runs: Runs, span: Span, cuts: list[Integers]) -> Floats:
        if span not in self._envelopes:
            channels = list(self._channels)
            bands = np.full((4, N_COLUMNS, len(channels)), np.nan)
            for trace, own in zip(self._traces, cuts, strict=True):
                found = _signals.envelope(trace.values, own, channels)
                bands[:2], bands[2:] = np.fmin(bands[:2], found[:2]), np.fmax(bands[2:], found[2:])
            shares = runs.within(span).shares(np.linspace(*span, N_COLUMNS + 1), len(self._names))
            bands[:, ~shares.any(axis=0)] = np.nan  # as when the sensor was not worn
            self._envelopes[span] = bands
        return self._envelopes[span]

    def _mark_recordings(self, panels: list[Any], unit: float, span: Span, named: bool) -> None:
        if not 1 < len(self._traces) <= _MOST_NAMED_RECORDINGS:
            return
        for trace, shifts in self._placed_traces():
            left, right = trace.start[0] + shifts[0], trace.end[-1] + shifts[-1]
            for ax in panels:
                ax.axvline(left / unit, color="black", lw=0.6, zorder=5)
            left, right = max(left, span[0]), min(right, span[1])
            room = int(110 * (right - left) / (span[1] - span[0]))
            if named and room >= 6:
                label = plot.literal(short(trace.clock.name.removesuffix(".csv"), room))
                where = panels[0].get_xaxis_transform()
                panels[0].text(
                    (left + right) / 2 / unit, 1.04, label, ha="center", size=8, transform=where
                )


def _in_unit(runs: Runs, span: Span, unit: float) -> tuple[Runs, Span]:
    start, end, state = runs.within(span)
    return Runs(start / unit, end / unit, state), (span[0] / unit, span[1] / unit)
