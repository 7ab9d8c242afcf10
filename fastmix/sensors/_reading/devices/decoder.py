"""Decoding .cwa and .bin files with actfast, a piece at a time.

actfast reads a whole file into memory, which for a week is over 2 GB. So it is given small
files, each with the device's header and some of its blocks.
"""

import tempfile
from pathlib import Path

import numpy as np

from fastmix._extras import require
from fastmix.sensors._recording import GRAVITY, Floats

PIECE_BYTES = 1 << 22


def decode(content: bytes, n_samples: int, name: str) -> tuple[Floats, Floats]:
    """Return the local clock in seconds and the acceleration in m/s², of `n_samples` samples."""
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
