"""The memory that a call adds to its process, as Linux counts it."""

import ctypes
import gc
import re
from pathlib import Path

_PROCESS = Path("/proc/self")


def added_memory(function):
    """Return the peak MB that a call adds (NaN off Linux), and its value."""
    if not (_PROCESS / "clear_refs").exists():
        return float("nan"), function()
    gc.collect()
    # Freed memory that the allocator still holds would let the call grow unseen.
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
    (_PROCESS / "clear_refs").write_text("5")  # resets the peak
    before = _megabytes("VmRSS")
    value = function()
    return _megabytes("VmHWM") - before, value


def _megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", (_PROCESS / "status").read_text())[1]) * 1024 / 1e6
