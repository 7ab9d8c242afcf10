"""Turning a table's cells into numbers and times.

Each function takes a pandas Series whose index holds line numbers.
"""

import re
import warnings
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
from numpy.typing import NDArray

from fastmix._extras import require

Floats = NDArray[np.float64]

MISSING = ("", "NaN", "nan", "NAN", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "None")
_SECONDS_IN = {
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1.0),
    **dict.fromkeys(["ms", "msec", "millis", "milliseconds"], 1e-3),
    **dict.fromkeys(["us", "μs", "micros", "microseconds"], 1e-6),
    **dict.fromkeys(["ns", "nanos", "nanoseconds"], 1e-9),
    **dict.fromkeys(["min", "minutes"], 60.0),
    **dict.fromkeys(["h", "hours"], 3600.0),
    "days": 86400.0,
}
_CLOCK = r"(\d{1,2}):(\d\d):(\d\d)(?:([.,:])(\d+))?(?: ?([AaPp])\.?[Mm]\.?)?"
_DATE = r"^\d{1,4}([-/.])\d\d?\1\d|[A-Za-z]{3}.*\b\d{4}\b(?![.,]\d)|^\d{8}T"
_OFFSET = r":\d\d(?:\.\d+)?\s*(?:Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)$"
_DAY = 86400.0


class CellError(ValueError):
    """The first of `cells` where `bad` is true cannot be read."""

    def __init__(self, cells: Any, bad: Any, problem: str) -> None:
        first = int(np.argmax(np.asarray(bad)))
        super().__init__(f"line {cells.index[first]}: {str(cells.iloc[first])[:60]!r} {problem}")


def to_numbers(cells: Any, decimal: str) -> Floats:
    """Return `cells` as finite numbers, with NaN for the empty ones."""
    if cells.dtype.kind in "iuf":
        values = cells.to_numpy(np.float64)
    else:
        text = _tidy(cells).str.replace("−", "-")
        other_mark = r"\." if decimal == "," else ","
        grouped = text.str.fullmatch(rf"[+-]?[1-9]\d{{0,2}}{other_mark}\d{{3}}")
        if grouped.any():
            raise CellError(cells, grouped, "is ambiguous: save it with no thousands separator")
        pandas = require("pandas", "sensors")
        values = pandas.to_numeric(text.str.replace(",", "."), errors="coerce").to_numpy(np.float64)
        unread = np.isnan(values) & (text != "").to_numpy()
        if unread.any():
            raise CellError(cells, unread, "is not a number")
    if np.isinf(values).any():
        raise CellError(cells, np.isinf(values), "is not a finite number")
    return values


def time_unit(heading: str) -> float | None:
    """Return the seconds in the unit that a heading such as ``time (ms)`` states, if any."""
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading).casefold())
    return next((_SECONDS_IN[word] for word in reversed(words) if word in _SECONDS_IN), None)


class TimeColumn:
    """Collects a column of times block by block, since only the whole settles how to read it."""

    def __init__(self, heading: str, decimal: str, timezone: str | None) -> None:
        self._unit = time_unit(heading)
        self._decimal = decimal
        try:
            self._zone = ZoneInfo(timezone or "UTC")
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError(
                f"Unknown time zone {timezone!r}. Use a name such as Europe/Paris."
            ) from None
        self._kind = ""
        self._blocks: dict[bool, list[Floats]] = {False: [], True: []}  # By "is the day first?"
        self._ambiguity: CellError | None = None

    def add(self, cells: Any) -> None:
        """Take the next block of cells."""
        numeric = cells.dtype.kind in "iuf"
        if self._kind == "date" and not numeric and (plain := self._plain_dates(cells)) is not None:
            self._append(plain)
            return
        text = cells if numeric else _tidy(cells)
        filled = text.dropna() if numeric else text[text != ""]
        if not self._kind and len(filled):
            first = str(filled.iloc[0])
            if re.fullmatch(r"\d\d:\d\d[.,]\d+", first):
                advice = "has no hour, as a spreadsheet shows times: format them as hh:mm:ss.000"
                raise CellError(filled, [True], advice)
            dated = re.search(_DATE, first)
            self._kind = "clock" if re.fullmatch(_CLOCK, first) else "date" if dated else "number"
        if self._kind == "date" and len(filled):
            self._add_dates(_tidy(cells) if numeric else text)
            return
        clock = self._kind == "clock"
        self._append(_clock_seconds(_tidy(cells)) if clock else to_numbers(cells, self._decimal))

    def seconds(self) -> Floats:
        """Return every time in seconds (Unix seconds for dates), with NaN for empty cells."""
        if self._ambiguity and len(self._blocks) == 2:
            raise self._ambiguity
        values = np.concatenate(next(iter(self._blocks.values())))
        known = ~np.isnan(values)
        if self._kind == "clock":
            steps = np.diff(values[known], prepend=values[known][0])
            values[known] += _DAY * np.cumsum(steps < -_DAY / 2)
        elif self._kind == "number":
            # Unix times since 1973 have a different number of digits in each unit.
            size = abs(np.median(values[known][:1000]))
            by_size = 1e-9 if size > 1e17 else 1e-6 if size > 1e14 else 1e-3 if size > 1e11 else 1
            values *= self._unit or by_size
        return values

    def _append(self, values: Floats) -> None:
        for blocks in self._blocks.values():
            blocks.append(values)

    def _plain_dates(self, cells: Any) -> Floats | None:
        """Return ISO dates that need no tidying and no zone, ten times faster than the others."""
        if self._zone.key != "UTC" or not re.match(r"\d{4}-", str(cells.iloc[0])):
            return None
        try:
            moments = require("pandas", "sensors").to_datetime(cells, format="ISO8601", utc=True)
        except ValueError:
            return None
        return _since_1970(moments.dt.as_unit("us"))

    def _add_dates(self, text: Any) -> None:
        text = text.str.replace(r"(?:UTC|GMT)(?=[+-])", "", regex=True)
        text = text.str.replace(r"(?<=:\d\d),(?=\d)", ".", regex=True)
        # Only a date that starts with two small numbers can be read in two ways.
        two_ways = text.str.match(r"\d{1,2}[-/]\d{1,2}[-/]").any()
        readings, failures = {}, []
        if two_ways:
            for day_first in self._blocks:
                try:
                    readings[day_first] = self._unix_seconds(text, day_first)
                except CellError as failure:
                    failures.append(failure)
            if not readings:
                raise failures[0]
        else:
            dotted = text.str.match(r"\d{1,2}\.").any()
            readings = dict.fromkeys(self._blocks, self._unix_seconds(text, dotted))
        if len(readings) == 2 and not self._ambiguity:
            differ = np.abs(readings[True] - readings[False]) > 0
            if differ.any():
                advice = "could have the day or the month first: write dates as 2024-01-31"
                self._ambiguity = CellError(text, differ, advice)
        self._blocks = {way: [*self._blocks[way], values] for way, values in readings.items()}

    def _unix_seconds(self, text: Any, day_first: bool) -> Floats:
        pandas = require("pandas", "sensors")
        # Rewriting to year-month-day stops pandas from swapping day and month where it suits.
        order = r"\3-\2-\1" if day_first else r"\3-\1-\2"
        iso = text.str.replace(r"^(\d\d?[-/.]\d\d?[-/.])(\d\d)\b", r"\g<1>20\2", regex=True)
        iso = iso.str.replace(r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4}),?", order, regex=True)
        moments = pandas.to_datetime(iso, format="ISO8601", utc=True, errors="coerce")
        moments = moments.dt.as_unit("us").copy()  # or pandas 2 warns when it is assigned to
        spelled = moments.isna() & iso.str.contains(r"[A-Za-z]{2}") & iso.str.contains(r"\d{4}")
        spelled &= ~iso.str.match(r"\d{4}-(?:1[3-9]|[23]\d)")
        if spelled.any():
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                named = pandas.to_datetime(iso[spelled], format="mixed", utc=True, errors="coerce")
            moments[spelled] = named.dt.as_unit("us")
        unread = moments.isna() & (text != "")
        if unread.any():
            raise CellError(text, unread, "is not a date and time")
        naive = ~text.str.contains(_OFFSET) & moments.notna()
        if naive.any() and self._zone.key != "UTC":
            moments[naive] = self._from_local(moments[naive].dt.tz_localize(None))
        return _since_1970(moments)

    def _from_local(self, local: Any) -> Any:
        try:
            zoned = local.dt.tz_localize(self._zone, ambiguous="infer", nonexistent="shift_forward")
        except Exception:  # The class depends on the version of pandas.
            # The hour that repeats in autumn was seen only once: take it as the first.
            summer = np.ones(len(local), bool)
            zoned = local.dt.tz_localize(self._zone, ambiguous=summer, nonexistent="shift_forward")
        return zoned.dt.tz_convert("UTC")


def _since_1970(moments: Any) -> Floats:
    elapsed = moments.dt.tz_localize(None).to_numpy() - np.datetime64(0, "us")
    return elapsed / np.timedelta64(1, "s")


def _tidy(cells: Any) -> Any:
    text = cells.astype(object).where(cells.notna(), "").astype(str)
    text = text.str.normalize("NFKC").str.strip()
    return text.mask(text.isin(MISSING), "")


def _clock_seconds(text: Any) -> Floats:
    parts = text.str.extract(f"^{_CLOCK}$")
    unread = parts[0].isna() & (text != "")
    if unread.any():
        raise CellError(text, unread, "is not a time of day")
    digits = parts[4].fillna("0")
    # Physics Toolbox writes milliseconds after a third colon.
    places = np.where(parts[3] == ":", 3, digits.str.len())
    whole = parts[[0, 1, 2]].astype(float).to_numpy() @ [3600.0, 60.0, 1.0]
    afternoon = parts[5].isin(["P", "p"]).to_numpy()
    whole = np.where(parts[5].isna(), whole, whole % (_DAY / 2) + afternoon * _DAY / 2)
    return whole + digits.astype(float).to_numpy() / 10.0**places
