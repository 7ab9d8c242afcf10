"""Arrays that may be too long for memory: built by appending, and worked on in pieces.

A long array is an ordinary NumPy array over a temporary file, so any code can use it. Code that
goes through it with `pieces` holds only one piece in memory at a time.
"""

import mmap
import tempfile
import weakref
from collections.abc import Callable, Iterator
from typing import IO, TypeVar

import numpy as np
from numpy.typing import NDArray

Scalar = TypeVar("Scalar", bound=np.generic)

PIECE_ROWS = 1 << 19
MOST_BYTES_IN_MEMORY = 1 << 25  # The three axes of four hours at 100 Hz.

# Only these may be released: a user's copy-on-write map would lose its changes.
_OWN_MAPS: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()


class ArrayBuilder:
    """Collects blocks of float rows, in memory while they are few and then in a temporary file."""

    def __init__(self, *row_shape: int) -> None:
        self._row_shape = row_shape
        self._blocks = [np.empty((0, *row_shape))]
        self._file: IO[bytes] | None = None
        self._n_rows = self._n_bytes = 0

    def __len__(self) -> int:
        return self._n_rows

    def append(self, block: NDArray[np.floating]) -> None:
        """Add rows at the end."""
        self._blocks.append(np.ascontiguousarray(block, np.float64))
        self._n_rows += len(block)
        self._n_bytes += self._blocks[-1].nbytes
        if self._n_bytes <= MOST_BYTES_IN_MEMORY:
            return
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            while self._blocks:
                self._file.write(self._blocks.pop(0).ravel().data)
            self._file.flush()
        except OSError as error:
            raise OSError(
                f"Cannot keep a long recording in {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a folder with more room."
            ) from None

    def finish(self) -> NDArray[np.float64]:
        """Return all the rows as one writable array. Its file goes when the array does."""
        if self._file is None:
            return np.concatenate(self._blocks)
        mapped = mmap.mmap(self._file.fileno(), 0)
        _OWN_MAPS.add(mapped)
        return np.ndarray((self._n_rows, *self._row_shape), np.float64, mapped)


def pieces(*arrays: NDArray[np.generic], overlap: int = 0) -> Iterator[slice]:
    """Yield slices that cover the arrays' rows, each with `overlap` more rows at its end."""
    n_rows = len(arrays[0])
    for first in range(0, n_rows - overlap, PIECE_ROWS):
        yield slice(first, min(first + PIECE_ROWS + overlap, n_rows))
        release(*arrays)


def release(*arrays: NDArray[np.generic]) -> None:
    """Give back the memory that holds the parts of long arrays that were used. No value changes."""
    for array in arrays:
        owner: object = array
        while isinstance(owner, np.ndarray):
            owner = owner.base
        # Windows has no such call, and takes the pages back when it needs them.
        if isinstance(owner, mmap.mmap) and owner in _OWN_MAPS and hasattr(mmap, "MADV_DONTNEED"):
            owner.madvise(mmap.MADV_DONTNEED)


def kept_rows(array: NDArray[Scalar], keep: NDArray[np.bool_]) -> NDArray[Scalar]:
    """Move the rows where `keep` is true to the front of `array`, and return them."""
    n_kept = 0
    for rows in pieces(array):
        kept = array[rows][keep[rows]]
        array[n_kept : n_kept + len(kept)] = kept
        n_kept += len(kept)
    return array[:n_kept]


def rows_after(
    array: NDArray[np.float64], is_wanted: Callable[[NDArray[np.float64]], NDArray[np.bool_]]
) -> NDArray[np.intp]:
    """Return each row whose step from the one before it `is_wanted`."""
    found = [
        rows.start + 1 + np.flatnonzero(is_wanted(np.diff(array[rows])))
        for rows in pieces(array, overlap=1)
    ]
    return np.concatenate([np.empty(0, np.intp), *found])
