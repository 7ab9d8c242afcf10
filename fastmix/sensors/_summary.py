"""The findings as plain text, for a terminal."""

from collections.abc import Iterator

from fastmix.sensors._clock import Clock, hours_text, time_text, zone_text
from fastmix.sensors._findings import Findings
from fastmix.sensors._totals import Totals

_MOST_SEGMENTS = 60


def summary_lines(findings: Findings) -> Iterator[str]:
    """Yield the segments or, for long recordings, the totals by day; and then the states."""
    is_long = findings.is_long
    if not is_long or len(findings.segments) <= _MOST_SEGMENTS:
        yield from _segments(findings)
    if is_long:
        yield from day_lines(findings)
    yield ""
    width = max(map(len, findings.states["activity"]))
    for row in findings.states.itertuples():
        yield f"{row.activity:{width}}  {row.share:4.0%}  {row.description}"


def _segments(findings: Findings) -> Iterator[str]:
    shown = findings.segments.head(_MOST_SEGMENTS)
    for recording in findings.recordings:
        segments = shown[shown["recording"] == recording.name]
        if len(segments):
            yield _title(recording)
        for row in segments.itertuples():
            if recording.epoch is None:
                span = f"{row.start:8.1f} to {row.end:8.1f} s"
            else:
                end = time_text(recording, row.end).split()[1]
                span = f"{time_text(recording, row.start)} to {end}"
            yield f"  {span}  {row.activity}"
    if len(shown) < len(findings.segments):
        yield f"  and {len(findings.segments) - len(shown):,} more segments"


def day_lines(findings: Totals) -> Iterator[str]:
    """Yield each recording's totals by day."""
    seconds = findings.seconds_by("recording", "day")
    headings = [f"{name:>5}" for name in findings.activity_names.values()]
    for recording in findings.recordings:
        yield f"{_title(recording)}, in hours and minutes"
        yield "  ".join([" " * 12, *headings])
        for day, row in seconds.loc[recording.name].iterrows():
            cells = [hours_text(s).rjust(len(name)) for s, name in zip(row, headings, strict=True)]
            yield "  ".join([f"  {day:10}", *cells])


def _title(recording: Clock) -> str:
    if recording.epoch is None:
        return recording.name
    return f"{recording.name} ({zone_text(recording)})"
