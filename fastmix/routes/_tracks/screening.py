"""Skipping a file's bad fixes and untimed tracks, or refusing it if they are most of it."""

import numpy as np

from fastmix.routes._tracks.contents import Contents, NoTrackError, Track, counted
from fastmix.routes._trip import check_fix, has_position, is_in_range

GPS_BEGAN = 315_532_800  # 1980. An earlier time counts from some other start, or was never set.
MOST_BAD_SHARE = 0.5
_MOST_IN_AN_INSTANT = 25  # Fast receivers give this many fixes a second. More were never timed.


def usable_tracks(contents: Contents) -> list[Track]:
    """Return the tracks less what cannot be used, which is added to the notes of `contents`."""
    located = [track.take(has_position(track.lat, track.lon)) for track in contents.tracks]
    located = [track for track in located if len(track.time)]
    timed = [track for track in located if _is_timed(track)]
    if not located:
        raise NoTrackError("it holds no fix with a position and a time.")
    if not timed:
        raise NoTrackError(f"it holds no fix with a usable time. {_untimed(located[0], contents)}")
    if len(timed) < len(located):
        first = next(track for track in located if not _is_timed(track))
        count = counted(len(located) - len(timed), "track")
        contents.notes.append(f"skipped {count} without usable times. {_untimed(first, contents)}")

    good = [is_in_range(t.time, t.lat, t.lon) & (t.time >= GPS_BEGAN) for t in timed]
    n_fixes = sum(map(len, good))
    if n_bad := n_fixes - sum(map(np.count_nonzero, good)):
        track, kept = next(pair for pair in zip(timed, good, strict=True) if not pair[1].all())
        example = f"The first is at {_fault(track, int(kept.argmin()), contents.unit)}"
        if n_bad >= MOST_BAD_SHARE * n_fixes:
            raise ValueError(f"{n_bad:,} of its {n_fixes:,} fixes cannot be used. {example}")
        contents.notes.append(f"skipped {n_bad:,} of its {n_fixes:,} fixes. {example}")
    return [track.take(kept) for track, kept in zip(timed, good, strict=True) if kept.any()]


def _is_timed(track: Track) -> bool:
    times = track.time[np.isfinite(track.time) & (track.time >= GPS_BEGAN)]
    if len(times) > _MOST_IN_AN_INSTANT:
        return bool(np.ptp(times) > 0)
    return len(times) > 0


def _untimed(track: Track, contents: Contents) -> str:
    if GPS_BEGAN <= track.time[0] < np.inf:
        return f"From {contents.unit} {track.numbers[0]} on, the time never changes."
    return f"See {_fault(track, 0, contents.unit)}"


def _fault(track: Track, row: int, unit: str) -> str:
    """Return where a bad fix is, and what is wrong with it."""
    where = f"{unit} {track.numbers[row]}"
    try:
        check_fix(track.time[row], track.lat[row], track.lon[row])
    except ValueError as error:
        is_swapped = 90 < np.median(np.abs(track.lat)) <= 180 and np.median(np.abs(track.lon)) <= 90
        return f"{where}: {error}" + (" Are latitude and longitude swapped?" if is_swapped else "")
    return f"{where}: the time is before 1980, so the clock was not set."
