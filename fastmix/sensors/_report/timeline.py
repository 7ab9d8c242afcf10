"""Pictures against time."""

from datetime import UTC
from typing import Any

import numpy as np

from fastmix import plot
from fastmix._extras import require
from fastmix._io.long_arrays import release
from fastmix.sensors._clock import HOUR, zone_text
from fastmix.sensors._findings import Findings
from fastmix.sensors._report.canvas import AXIS_GREYS, WIDE, new_figure, short

Span = tuple[float, float]

_ENVELOPE_POINTS, _POINTS_AT_ONCE = 1500, 25
_LEAST_SHARE_OF_CLOCK = 0.05  # Any less, and the recorded time would be too thin to see.
_MOST_NAMED_RECORDINGS = 12
_CLOSE_UP_SECONDS = 600.0
# For ticks that are years, months, days, hours, minutes and seconds apart.
_TICK_FORMATS = ["%Y", "%b", "%d %b", "%H:%M", "%H:%M", "%H:%M:%S"]


class Timeline:
    """One time axis for all the recordings.

    One recording keeps its own clock, with dates if it has them. Several, or one that is mostly
    gaps, go end to end.
    """

    def __init__(self, analysis: Findings) -> None:
        self._analysis = analysis
        self._names = [short(name) for name in analysis.states["activity"]]
        self._stretch = analysis.features.index.get_level_values("stretch").to_numpy()
        self._stretches = analysis.windows.groupby(self._stretch).agg(
            recording=("recording", "first"), start=("start", "min"), end=("end", "max")
        )
        start, end = self._stretches["start"].to_numpy(), self._stretches["end"].to_numpy()
        self._envelopes: dict[Span, tuple[Any, Any, Any]] = {}
        self._zone = None
        first, recorded = analysis.recordings[0], np.sum(end - start)
        is_alone, length = len(analysis.recordings) == 1, end[-1] - start[0]
        if is_alone and first.epoch is not None and recorded > _LEAST_SHARE_OF_CLOCK * length:
            self._shifts, self._zone = np.full(len(start), first.epoch), first.timezone or UTC
            self._title = f"Time ({zone_text(first)})"
        elif not is_alone or recorded < length / 2:
            self._shifts, self._title = np.cumsum(end - start) - end, "Recorded time, end to end"
        elif abs(start[0]) > 1e6:
            self._shifts, self._title = np.full(len(start), -start[0]), "Time since the start"
        else:
            self._shifts, self._title = np.zeros(len(start)), "Time"
        self._span = (start[0] + self._shifts[0], end[-1] + self._shifts[-1])

    def close_up(self) -> Span | None:
        """Return the ten minutes with the most states, if the whole is too long to show them."""
        if self._span[1] - self._span[0] < 6 * _CLOSE_UP_SECONDS:
            return None
        start, _, state = self._runs("hmm")
        slot = ((start - self._span[0]) // _CLOSE_UP_SECONDS).astype(np.intp)
        variety = np.bincount(np.unique([slot, state], axis=1)[0])
        first = self._span[0] + variety.argmax() * _CLOSE_UP_SECONDS
        return first, first + _CLOSE_UP_SECONDS

    def over_signal(self, width: float, span: Span | None = None) -> Any:
        """Draw the signal on the colours of the HMM's states, above a lane for each state."""
        span = span or self._span
        lanes_height = self._lanes_height()
        figure = new_figure(width, 2.9 + lanes_height)
        signal, lanes = figure.subplots(2, sharex=True, height_ratios=[2.2, lanes_height])
        unit = self._draw_lanes(lanes, "hmm", span)
        start, end, state = self._runs("hmm")
        pale = 1 - 0.35 * (1 - plot.state_colors(len(self._names)))
        bars = np.column_stack([start, end - start]) / unit
        signal.broken_barh(
            bars,
            (0, 1),
            facecolors=pale[state],
            linewidth=0,
            transform=signal.get_xaxis_transform(),
        )
        if span not in self._envelopes:
            self._envelopes[span] = self._envelope(span)
        time, low, high = self._envelopes[span]
        for axis, grey in enumerate(AXIS_GREYS):
            signal.fill_between(
                time / unit,
                low[:, axis],
                high[:, axis],
                color=grey,
                lw=0.7,
                alpha=0.8,
                label="xyz"[axis],
                zorder=4 - axis,
            )
        lowest, highest = np.nanmin(low), np.nanmax(high)
        margin = 0.05 * (highest - lowest) + 0.01
        signal.set(ylabel="Acceleration (m/s²)", ylim=(lowest - margin, highest + margin))
        figure.legend(loc="outside upper right", ncols=3, frameon=False, borderpad=0)
        self._mark_recordings(signal, unit, span, named=width == WIDE)
        return figure

    def lanes(self, width: float, model: str) -> Any:
        """Draw one model's states against time."""
        figure = new_figure(width, 0.6 + self._lanes_height())
        self._draw_lanes(figure.subplots(), model, self._span)
        return figure

    def _lanes_height(self) -> float:
        return 0.2 + 0.2 * min(len(self._names), 20)

    def _runs(self, model: str) -> tuple[Any, Any, Any]:
        segments = self._analysis.segments_of(model)
        shift = self._shifts[segments.index.to_numpy()]
        start, end, state = (segments[name].to_numpy() for name in ("start", "end", "state"))
        return start + shift, end + shift, state

    def _draw_lanes(self, ax: Any, model: str, span: Span) -> float:
        """Return the seconds in the axis's unit."""
        length = span[1] - span[0]
        if self._zone:
            unit, title = 24 * HOUR, self._title  # matplotlib counts days from 1970.
        elif length > 4 * HOUR:
            unit, title = HOUR, f"{self._title} (h)"
        elif length > HOUR / 2:
            unit, title = 60.0, f"{self._title} (min)"
        else:
            unit, title = 1.0, f"{self._title} (s)"
        start, end, state = self._runs(model)
        plot.states(state, start / unit, ends=end / unit, names=self._names, ax=ax)
        ax.set(xlabel=title, xlim=np.divide(span, unit))
        if self._zone:
            dates = require("matplotlib.dates", "sensors")
            most = 10 if ax.figure.get_figwidth() == WIDE else 5
            locator = dates.AutoDateLocator(self._zone, minticks=2, maxticks=most)
            ax.xaxis.set_major_locator(locator)
            formatter = dates.ConciseDateFormatter(locator, self._zone, formats=_TICK_FORMATS)
            ax.xaxis.set_major_formatter(formatter)
        else:
            ax.ticklabel_format(axis="x", useOffset=False)
        return unit

    def _envelope(self, span: Span) -> tuple[Any, Any, Any]:
        """Return the signal's extremes in each of many short times, with NaN in the gaps."""
        edges = np.linspace(*span, _ENVELOPE_POINTS + 1)
        low, high = np.full((2, _ENVELOPE_POINTS, 3), np.nan)
        by_name = {recording.name: recording for recording in self._analysis.recordings}
        stretches = self._stretches.itertuples(index=False)
        for (name, start, end), shift in zip(stretches, self._shifts, strict=True):
            time, values = by_name[name].time, by_name[name].acceleration
            covered = np.flatnonzero((edges[1:] - shift > start) & (edges[:-1] - shift < end))
            for first in range(0, len(covered), _POINTS_AT_ONCE):
                bins = covered[first : first + _POINTS_AT_ONCE]
                own_edges = np.clip(edges[bins[0] : bins[-1] + 2] - shift, start, end)
                rows = np.searchsorted(time, own_edges).clip(max=len(time) - 1)
                part, firsts = values[rows[0] : rows[-1] + 1], rows[:-1] - rows[0]
                low[bins] = np.fmin(low[bins], np.minimum.reduceat(part, firsts))
                high[bins] = np.fmax(high[bins], np.maximum.reduceat(part, firsts))
                release(time, values)
        return (edges[1:] + edges[:-1]) / 2, low, high

    def _mark_recordings(self, ax: Any, unit: float, span: Span, named: bool) -> None:
        placed = self._stretches.assign(left=self._stretches["start"] + self._shifts)
        lefts = placed.groupby("recording", sort=False)["left"].min()
        if not 1 < len(lefts) <= _MOST_NAMED_RECORDINGS:
            return
        rights = [*lefts.iloc[1:], self._span[1]]
        for (name, left), right in zip(lefts.items(), rights, strict=True):
            ax.axvline(left / unit, color="black", lw=0.6, zorder=5)
            left, right = max(left, span[0]), min(right, span[1])
            room = int(110 * (right - left) / (span[1] - span[0]))
            if named and room >= 6:
                label = plot.literal(short(name.removesuffix(".csv"), room))
                where = ax.get_xaxis_transform()
                ax.text(
                    (left + right) / 2 / unit, 1.02, label, ha="center", size=8, transform=where
                )
