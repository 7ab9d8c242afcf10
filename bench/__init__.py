"""Benchmarks of fastmix beside its peers. See docs/benchmarks.md."""

import os
from pathlib import Path

CPU_INFO = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""

# On a processor that it does not know, OpenBLAS falls back to a slow kernel, which would flatter
# fastmix. It reads this variable once, so this has to come before NumPy is imported.
if " avx512vl" in CPU_INFO:
    os.environ.setdefault("OPENBLAS_CORETYPE", "SkylakeX")
elif " avx2" in CPU_INFO:
    os.environ.setdefault("OPENBLAS_CORETYPE", "Haswell")
