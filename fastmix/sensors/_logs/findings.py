"""What a detector finds in a log, as tables."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from fastmix._extras import require
from fastmix._io.long_arrays import release
from fastmix._progress import progress_bar
from fastmix.plot._signals import Runs
from fastmix.sensors._clock import time_text
from fastmix.sensors._logs.grid import Log
from fastmix.sensors._logs.marks import Marks, Moments, descriptions, periods_of
from fastmix.sensors._recording import Floats, Integers
from fastmix.sensors._states.detector import StateDetector, pieces_of
from fastmix.sensors._summary import day_lines
from fastmix.sensors._totals import Totals, periods_by_hour

_N_UNUSUAL, _MOST_LINES = 6, 40
_SLOTS = 2000  # The log is cut into so many, and each keeps its greatest anomaly.
_APART = 20  # The slots between two unusual moments.


def as_frame(log: Log) -> Any:
    """Return a log's rows under their headings, without a copy."""
    return require("pandas", "sensors").DataFrame(
        log.values, columns=log.columns.channels, copy=False
    )


class LogFindings(Totals):
    """A log's segments, totals, marks and unusual moments, from one pass in bounded memory."""

    def __init__(
        self, log: Log, detector: StateDetector, *, fitted_here: bool, progress: bool
    ) -> None:
        self.log, self.recordings, self.detector = log, [log], detector
        self.fitted_here = fitted_here
        self._slot_rows = -(-len(log.values) // _SLOTS)
        self._peaks, self._peak_rows = np.full(_SLOTS, -np.inf), np.zeros(_SLOTS, np.intp)
        moments = Moments(detector.n_states_, np.nan_to_num(np.fmax.reduce(log.values[:1000])))
        runs = []
        pieces = pieces_of(detector, as_frame(log), log.lengths)
        for first, states, anomaly in progress_bar(pieces, "Labelling", show=progress):
            firsts = np.flatnonzero(np.diff(states, prepend=-1))
            runs.append((first + firsts, states[firsts], np.fmax.reduceat(anomaly, firsts)))
            moments.add(log.values[first : first + len(states)], states)
            self._note_peaks(first, anomaly)
            release(log.values)

        firsts, states, anomalies = map(np.concatenate, zip(*runs, strict=True))
        stretch = log.stretch_of(firsts)
        # Pieces cut some runs in two.
        kept = np.flatnonzero(np.diff(states, prepend=-1) | np.diff(stretch, prepend=-1))
        self.firsts, self.lengths = firsts[kept], np.diff(firsts[kept], append=len(log.values))
        start, duration = log.times_of(self.firsts), log.step * self.lengths
        columns = {"start": start, "end": start + duration, "state": states[kept]}
        columns |= {"duration": duration, "anomaly": np.fmax.reduceat(anomalies, kept)}
        self.segments = require("pandas", "sensors").DataFrame(columns, index=stretch[kept])
        own = [states[kept] == state for state in range(detector.n_states_)]
        periods = [periods_of(log, self.firsts[stays], self.lengths[stays]) for stays in own]
        self.marks = Marks(*moments.finish(), np.array(periods))

    @property
    def state_names(self) -> list[str]:
        """The name of each state."""
        return [f"State {state}" for state in range(self.detector.n_states_)]

    @cached_property
    def periods(self) -> Any:
        """A data frame of the segments, cut where each hour starts."""
        runs = Runs(*(self.segments[name].to_numpy() for name in Runs._fields))
        return periods_by_hour(self.log, runs, runs.start[0])

    @property
    def is_long(self) -> bool:
        """Whether the log has times and covers an hour, so that totals by hour tell something."""
        return self.log.is_timed and super().is_long

    @cached_property
    def states(self) -> Any:
        """A data frame of each state's ``seconds, share, segments, stay, description``."""
        numbers = range(self.detector.n_states_)
        durations = self.segments.groupby("state")["duration"]
        table = durations.agg(seconds="sum", segments="size", stay="median")
        table = table.reindex(numbers, fill_value=0)
        share = table["seconds"] / table["seconds"].sum()
        return table.assign(share=share, description=descriptions(self.log, self.marks))

    @cached_property
    def unusual(self) -> Any:
        """A data frame of the most unusual moments: ``row, time, state, anomaly``."""
        peaks, slots = self._peaks.copy(), list[int]()
        while len(slots) < _N_UNUSUAL and np.isfinite(peaks.max()):
            slots.append(slot := int(peaks.argmax()))
            peaks[max(slot - _APART, 0) : slot + _APART + 1] = -np.inf
        rows = self._peak_rows[slots]
        states = self.segments["state"].to_numpy()[np.searchsorted(self.firsts, rows, "right") - 1]
        columns = {"row": rows, "time": self.log.times_of(rows), "state": states}
        return require("pandas", "sensors").DataFrame(columns | {"anomaly": self._peaks[slots]})

    @property
    def anomaly_trace(self) -> tuple[Integers, Floats]:
        """The row and the value of the greatest anomaly in each of many parts of the log."""
        is_known = np.isfinite(self._peaks)
        return self._peak_rows[is_known], self._peaks[is_known]

    @property
    def notes(self) -> list[str]:
        """Everything that was left out, assumed or changed."""
        unused = np.delete(self.log.columns.channels, self.detector.channels_)
        lost = [f"Columns not used, since nearly all their readings are lost: {', '.join(unused)}."]
        return self.log.source.notes + lost * bool(len(unused))

    def summary(self) -> Iterator[str]:
        """Yield the columns that were used, the segments or the totals by day, and the states."""
        log, segments = self.log, self.segments
        yield f"Time: {' and '.join(log.columns.time) or 'the order of the rows'}"
        yield f"Channels: {', '.join(log.columns.channels)}"
        if log.is_timed:
            yield f"{len(log.values):,} rows, one every {log.length_text(log.step)}"
        yield ""
        if self.is_long and len(segments) > _MOST_LINES:
            days = list(day_lines(self))
            yield from days[:_MOST_LINES]
            if len(days) > _MOST_LINES:
                yield f"  and {len(days) - _MOST_LINES:,} more days"
        else:
            for row in segments.head(_MOST_LINES).itertuples():
                start = time_text(log, row.start) if log.is_timed else f"row {row.start:,.0f}"
                yield f"  {start:>19}  State {row.state}, for {log.length_text(row.duration)}"
            if len(segments) > _MOST_LINES:
                yield f"  and {len(segments) - _MOST_LINES:,} more segments"
        yield ""
        for row in self.states.itertuples():
            yield f"State {row.Index}  {row.share:4.0%}  {row.description}"

    def _note_peaks(self, first: int, anomaly: Floats) -> None:
        size, values = self._slot_rows, np.nan_to_num(anomaly, nan=-np.inf)
        for slot in range(first // size, (first + len(values) - 1) // size + 1):
            start = max(slot * size - first, 0)
            row = start + values[start : (slot + 1) * size - first].argmax()
            if values[row] > self._peaks[slot]:
                self._peaks[slot], self._peak_rows[slot] = values[row], first + row
