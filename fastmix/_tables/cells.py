"""Turning a table's cells into numbers and times.

Each function takes a pandas Series whose index holds line numbers.
"""

import re
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastmix._extras import require
from fastmix._io.long_arrays import ArrayBuilder, pieces
from fastmix._tables.minutes import split_minutes
from fastmix._tables.zones import STATED_ZONE, find_zone, local_offsets, stated_offset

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
_CLOCK = r"(\d{1,2}):(\d\d):(\d\d)([.,:]\d+)?(?: ?([AaPp])\.?[Mm]\.?)?"
_MONTH = "[A-Za-z]{3}"
_DATE = (
    rf"^(\d\d?|\d{{4}}|{_MONTH})([-/.])(\d\d?|{_MONTH})\2\d"
    rf"|{_MONTH}.*\b\d{{4}}\b(?![.,]\d)|^\d{{8}}T"
)
_STRAY_ZONE = r"UTC|GMT|\dZ|:\d\d\S* ?(?:[AP]M ?)?[+-]\d"
_DAY = 86400.0
_FEWEST_HUNDREDS = 5  # Fewer whole numbers among fractions may be chance.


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
    if (grouped := _grouped_thousands(values)).any():
        advice = "is ambiguous among whole numbers: save it with no thousands separator"
        raise CellError(cells, grouped, advice)
    return values


def _grouped_thousands(values: Floats) -> NDArray[np.bool_]:
    """Find 1.004 in a column that runs 992, 996, 1.004: counts with a thousands separator."""
    size = np.abs(values)
    hundreds = size[size >= 100]
    if len(hundreds) < _FEWEST_HUNDREDS or hundreds.max() >= 1000 or (hundreds % 1).any():
        return np.zeros(len(values), bool)
    fractional = size % 1 > 0
    parts = size[fractional]
    return fractional & np.all((parts > 1) & (parts == parts.round(3)))


def time_unit(heading: str) -> float | None:
    """Return the seconds in the unit that a heading such as ``time (ms)`` states, if any."""
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading).casefold())
    return next((_SECONDS_IN[word] for word in reversed(words) if word in _SECONDS_IN), None)


class TimeColumn:
    """Collects a column of times block by block, since only the whole settles how to read it.

    `order` is that of the parts of a date, where the file states it: "dmy", "mdy" or "ymd".

    Attributes
    ----------
    kind : {"", "number", "clock", "date"}
        What the cells hold: nothing so far, numbers, times of day, or dates with times.
    utc_offset : float or None
        The seconds by which the first zone that a date states is ahead of UTC.
    """

    def __init__(
        self, heading: str, decimal: str, timezone: str | None, *, order: str | None = None
    ) -> None:
        self.kind = ""
        self.utc_offset: float | None = None
        self._unit = time_unit(heading)
        self._decimal = decimal
        self._zone = find_zone(timezone)
        self._values = ArrayBuilder()
        # Text is parsed once for each run of rows in one minute. `_values` then holds the seconds.
        self._run_starts: list[NDArray[np.intp]] = []
        self._offsets: list[Floats] = []
        orders = [order] if order else ["mdy", "dmy"]
        self._minutes: dict[str, list[Floats]] = {way: [] for way in orders}
        self._net_steps_forward = 0
        self._ambiguity: CellError | None = None

    def add(self, cells: Any) -> None:
        """Take the next block of cells."""
        if cells.dtype.kind == "M":
            self._add_timestamps(cells)
            return
        self.kind = self.kind or _kind_of(cells)
        if self.kind in ("", "number"):
            self._values.append(to_numbers(cells, self._decimal))
            return
        starts, minutes, seconds = split_minutes(cells)
        try:
            self._add_minutes(_tidy(minutes))
        except CellError:
            self._add_minutes(_tidy(cells.iloc[starts]))  # Fails too, and quotes the real cell.
            raise
        self._run_starts.append(len(self._values) + starts)
        self._net_steps_forward += int(np.sign(np.diff(seconds)).sum())
        self._values.append(seconds)

    def check(self) -> None:
        """Refuse dates that could still have the day or the month first."""
        if self._ambiguity and len(self._minutes) == 2:
            raise self._ambiguity

    def seconds(self) -> Floats:
        """Return every time in seconds (Unix seconds for dates), with NaN for empty cells."""
        self.check()
        values = self._values.finish()
        if self.kind == "number":
            unit = self._unit or _unit_by_size(values)
            for rows in pieces(values):
                values[rows] *= unit
        elif self.kind:
            # Rows above the first time are empty.
            starts = np.concatenate([[0], *self._run_starts])
            minutes = np.r_[np.nan, self._placed_minutes()]
            for rows in pieces(values):
                counts = np.diff(starts.clip(rows.start, rows.stop), append=rows.stop)
                values[rows] += np.repeat(minutes, counts)
        return values

    def _placed_minutes(self) -> Floats:
        """Return when each run's minute starts, counting days passed or allowing for the zone."""
        minutes = np.concatenate(next(iter(self._minutes.values())))
        known = ~np.isnan(minutes)
        if self.kind == "clock":
            steps = np.diff(minutes[known], prepend=minutes[known][0])
            minutes[known] += _DAY * np.cumsum(steps < -_DAY / 2)
            return minutes
        offsets = np.concatenate(self._offsets)
        local = np.flatnonzero(known & np.isnan(offsets))
        if self._net_steps_forward + np.sign(np.diff(minutes[known])).sum() < 0:
            local = local[::-1]  # The newest row comes first.
        offsets[local] = local_offsets(minutes[local], self._zone)
        return minutes - offsets

    def _add_timestamps(self, cells: Any) -> None:
        """Take cells that are dates already, in the runs of minutes in which text is kept."""
        self.kind, is_zoned = "date", cells.dt.tz is not None
        if is_zoned and self.utc_offset is None and cells.notna().any():
            self.utc_offset = cells.dropna().iloc[0].utcoffset().total_seconds()
        moments = (cells.dt.tz_convert(None) if is_zoned else cells).to_numpy()
        whole, second = moments.astype("M8[m]"), np.timedelta64(1, "s")
        starts = np.flatnonzero(np.r_[True, whole[1:] != whole[:-1]])
        minutes, seconds = (
            (whole[starts] - np.datetime64(0, "s")) / second,
            (moments - whole) / second,
        )
        self._minutes = {way: [*known, minutes] for way, known in self._minutes.items()}
        self._offsets.append(np.full(len(starts), 0.0 if is_zoned else np.nan))
        self._run_starts.append(len(self._values) + starts)
        self._values.append(seconds)

    def _add_minutes(self, text: Any) -> None:
        text = _with_decimal_point(text)
        if self.kind == "clock":
            readings = dict.fromkeys(self._minutes, _clock_seconds(text))
        else:
            readings = self._read_dates(text)
        self._minutes = {way: [*self._minutes[way], values] for way, values in readings.items()}

    def _read_dates(self, text: Any) -> dict[str, Floats]:
        """Return the dates' clock readings, in each order of day and month that is possible."""
        clock = self._without_zone(text)
        # Only a date that starts with two small numbers can be read in two ways.
        if "ymd" not in self._minutes and not clock.str.match(r"\d{1,2}[-/]\d{1,2}[-/]").any():
            return dict.fromkeys(self._minutes, _date_seconds(clock, "dmy"))
        readings, failures = {}, []
        for order in self._minutes:
            try:
                readings[order] = _date_seconds(clock, order)
            except CellError as failure:
                failures.append(failure)
        if not readings:
            raise failures[0]
        if len(readings) == 2 and not self._ambiguity:
            differ = np.abs(readings["dmy"] - readings["mdy"]) > 0
            if differ.any():
                advice = "could have the day or the month first: write dates as 2024-01-31"
                self._ambiguity = CellError(clock.str.split().str[0], differ, advice)
        return readings

    def _without_zone(self, text: Any) -> Any:
        """Return the dates less the zones that they state, whose offsets are kept."""
        parts = text.str.extract(STATED_ZONE).fillna("")
        stated = (parts["zone"] != "").to_numpy()
        known = {name: stated_offset(name, self._zone) for name in parts["zone"].unique()}
        offsets = parts["zone"].map(known).to_numpy(np.float64)
        if (unknown := stated & np.isnan(offsets)).any():
            advice = "has an unknown or ambiguous zone: name it with --timezone, or write +01:00"
            raise CellError(text, unknown, advice)
        if self.utc_offset is None and stated.any():
            self.utc_offset = float(offsets[stated][0])
        self._offsets.append(offsets)
        return text.mask(stated, parts["clock"] + parts["year"])


def date_seconds(text: str, order: str) -> float | None:
    """Return the seconds from 1970 of one date and time, or None if it is not one in `order`."""
    if order not in ("dmy", "mdy", "ymd"):
        return None
    try:
        return float(_date_seconds(require("pandas", "sensors").Series([text]), order)[0])
    except CellError:
        return None


def looks_like_date(cell: str) -> bool:
    """Return whether a cell is written as a date is, with or without a time."""
    return bool(re.search(_DATE, cell))


def _kind_of(cells: Any) -> str:
    if cells.dtype.kind in "iuf":
        return "number" if cells.notna().any() else ""
    text = _tidy(cells)
    filled = text[text != ""]
    if not len(filled):
        return ""
    first = str(filled.iloc[0])
    if re.fullmatch(r"\d\d:\d\d[.,]\d+", first):
        advice = "has no hour, as a spreadsheet shows times: format them as hh:mm:ss.000"
        raise CellError(filled, [True], advice)
    if re.fullmatch(_CLOCK, first):
        return "clock"
    return "date" if looks_like_date(first) else "number"


def _unit_by_size(values: Floats) -> float:
    """Return the seconds in the unit: Unix times since 1973 have more digits in each finer one."""
    known = (values[rows][~np.isnan(values[rows])] for rows in pieces(values))
    size = abs(np.median(next(part for part in known if len(part))[:1000]))
    return 1e-9 if size > 1e17 else 1e-6 if size > 1e14 else 1e-3 if size > 1e11 else 1.0


def _with_decimal_point(text: Any) -> Any:
    """Put a point before fractions of a second. A third colon comes before milliseconds."""
    text = text.str.replace(r"(?<=:\d\d),(?=\d)", ".", regex=True)
    return text.str.replace(
        r"(?<=\d:\d\d:\d\d):(\d+)", lambda found: "." + found[1].zfill(3), regex=True
    )


def _date_seconds(text: Any, order: str) -> Floats:
    """Return the seconds from 1970 on the clock of dates that state no zone."""
    pandas = require("pandas", "sensors")
    before_year = "" if order == "ymd" else r"\w\w?\w?[-/.]\w\w?\w?[-/.]"
    iso = text.str.replace(rf"^({before_year})(\d\d)\b", r"\g<1>20\2", regex=True)
    # Rewriting to year-month-day stops pandas from swapping day and month where it suits.
    swapped = r"\3-\1-\2" if order == "mdy" else r"\3-\2-\1"
    iso = iso.str.replace(r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4}),?", swapped, regex=True)
    moments = pandas.to_datetime(iso, format="ISO8601", utc=True, errors="coerce")
    moments = moments.dt.as_unit("us").copy()  # or pandas 2 warns when it is assigned to
    spelled = moments.isna() & iso.str.contains(r"[A-Za-z]{2}") & iso.str.contains(r"\d{4}")
    spelled &= ~iso.str.match(r"\d{4}-(?:1[3-9]|[23]\d)")
    if spelled.any():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            named = pandas.to_datetime(iso[spelled], format="mixed", utc=True, errors="coerce")
        moments[spelled] = named.dt.as_unit("us")
    # A zone in a place that STATED_ZONE does not know would be applied here, and then again.
    unread = (moments.isna() & (text != "")) | text.str.contains(_STRAY_ZONE)
    if unread.any():
        raise CellError(text, unread, "is not a date and time")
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
    whole = parts[[0, 1, 2]].astype(float).to_numpy() @ [3600.0, 60.0, 1.0]
    afternoon = parts[4].isin(["P", "p"]).to_numpy()
    whole = np.where(parts[4].isna(), whole, whole % (_DAY / 2) + afternoon * _DAY / 2)
    return whole + parts[3].fillna("0").astype(float).to_numpy()
