"""Axivity's .cwa files: a header, then blocks of 512 bytes with local times and no zone."""

import tempfile
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import numpy as np

from fastmix._extras import require
from fastmix._io.long_arrays import ArrayBuilder, pieces
from fastmix._progress import progress_bar
from fastmix.sensors._reading.members import Member
from fastmix.sensors._reading.options import Options
from fastmix.sensors._reading.samples import Samples
from fastmix.sensors._recording import GRAVITY, Floats, Integers, Source

_PIECE_BYTES = 1 << 22
_HEADER_BYTES, _BLOCK_BYTES = 1024, 512
_PLANNED_STOP = slice(17, 21)
_SIGNATURE = int.from_bytes(b"AX", "little")
_COUNT_WORD = 14
_MOST_DRIFT = 0.1  # A clock is a few per cent off its nominal rate. Any more is a gap.
_EARLY_SECONDS = 60


def read(member: Member, options: Options) -> Samples:
    """Return the samples of an AX3 or an AX6."""
    name, size = str(member.path), member.size()
    if size <= _HEADER_BYTES or size % _BLOCK_BYTES:
        raise ValueError(f"{name}: it is cut short: its last block is incomplete.")
    times, values, counts, n_damaged = ArrayBuilder(), ArrayBuilder(3), [], 0
    with member.open() as stream:
        header = stream.read(_HEADER_BYTES)
        contents: Iterator[bytes] = iter(partial(stream.read, _PIECE_BYTES), b"")
        total = 1 + size // _PIECE_BYTES
        for content in progress_bar(contents, member.task, show=options.progress, total=total):
            words = np.frombuffer(content, "<u2").reshape(-1, _BLOCK_BYTES // 2)
            sound = (words[:, 0] == _SIGNATURE) & (words.sum(axis=1, dtype=np.uint16) == 0)
            n_damaged += int(np.sum(~sound))
            words = words[sound & (words[:, _COUNT_WORD] > 0)]
            if len(words):
                counts.append(words[:, _COUNT_WORD].astype(np.intp))
                time, signal = _decode(header + words.tobytes(), counts[-1].sum(), name)
                times.append(time)
                values.append(signal)
    if not counts or n_damaged > sum(map(len, counts)):
        raise ValueError(f"{name}: it is damaged: most of its blocks fail their checksum.")
    samples = Samples(name, times.finish(), values.finish(), Source(n_rows=len(times)))
    _space_evenly(samples.time, np.concatenate(counts))
    if n_damaged:
        samples.note(f"Damaged blocks left out: {n_damaged:,}.")
    # A file that is cut between two blocks shows it only in this way.
    early = _planned_stop(header) - samples.time[-1]
    if early > _EARLY_SECONDS:
        samples.note(
            f"It ends {early / 60:,.0f} min before the planned stop: the device was stopped "
            "early, or the file is cut short."
        )
    samples.place_local_clock(None, options.zone)
    return samples


def _decode(content: bytes, n_samples: int, name: str) -> tuple[Floats, Floats]:
    """Return the local clock in seconds and the acceleration in m/s², of `n_samples` samples.

    actfast reads a whole file into memory, which for a week is over 2 GB. So it is given small
    files, each with the header and some of the blocks.
    """
    actfast = require("actfast", "sensors")
    with tempfile.TemporaryDirectory() as folder:
        piece = Path(folder, "piece")
        piece.write_bytes(content)
        try:
            found = actfast.read(piece)["timeseries"]["high_frequency"]
        except (ValueError, OSError) as error:
            cause = " ".join(str(error).split())[:100]
            raise ValueError(f"{name}: it is damaged: {cause!r}.") from None
    values = found["acceleration"].astype(np.float64) * GRAVITY
    if len(values) != n_samples or not np.isfinite(values).all():
        raise ValueError(f"{name}: it is damaged: some of its samples cannot be decoded.")
    return found["datetime"] / 1e9, values


def _space_evenly(time: Floats, counts: Integers) -> None:
    """Stretch each block from the nominal rate, at which actfast spaces it, to the next block."""
    firsts = np.cumsum(counts) - counts
    starts, nominal = np.empty((2, len(counts)))
    for rows in pieces(time, overlap=1):
        blocks = slice(*np.searchsorted(firsts, [rows.start, rows.stop]))
        starts[blocks] = time[firsts[blocks]]
        span = time[firsts[blocks] + counts[blocks] - 1] - starts[blocks]
        nominal[blocks] = span / np.maximum(counts[blocks] - 1, 1)
    actual = np.diff(starts, append=np.inf) / counts
    steps = np.where(np.abs(actual - nominal) < _MOST_DRIFT * nominal, actual, nominal)
    for rows in pieces(time):
        numbers = np.arange(rows.start, rows.stop)
        block = np.searchsorted(firsts, numbers, side="right") - 1
        time[rows] = starts[block] + (numbers - firsts[block]) * steps[block]


def _planned_stop(header: bytes) -> float:
    """Return the local time at which logging was set to stop, or NaN if it was not."""
    packed = int.from_bytes(header[_PLANNED_STOP], "little")
    date = 2000 + (packed >> 26), packed >> 22 & 15, packed >> 17 & 31
    try:
        return datetime(*date, packed >> 12 & 31, packed >> 6 & 63, tzinfo=UTC).timestamp()
    except ValueError:
        return np.nan
