"""Centring a table a block at a time, so that no copy of it is made."""

from collections.abc import Iterator

import numpy as np

from fastmix._core.validation import Array

_CELLS = 2**15  # a block of this many stays in the cache
_FEWEST_ROWS = 512  # with fewer, a product of matrices runs below its full speed


def centred_blocks(rows: Array, mean: Array) -> Iterator[tuple[slice, Array]]:
    """Yield each block's place, and its rows minus the mean in the mean's type, in one buffer."""
    size = min(max(_CELLS // len(mean), _FEWEST_ROWS), len(rows))
    buffer = np.empty_like(rows[:size], dtype=mean.dtype)
    # Broadcasting would start a loop for each row, which is slow for short ones.
    is_repeated = size > _FEWEST_ROWS and buffer.flags.c_contiguous
    means = np.tile(mean, (size, 1)) if is_repeated else mean[None]
    for start in range(0, len(rows), size):
        block = rows[start : start + size]
        n_rows = len(block)
        yield slice(start, start + n_rows), np.subtract(block, means[:n_rows], out=buffer[:n_rows])
