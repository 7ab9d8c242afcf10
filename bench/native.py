"""Compiling the benchmarks' own C and C++ files, for this processor alone."""

import ctypes
import subprocess
import tempfile
from pathlib import Path

import numpy as np

DOUBLES = np.ctypeslib.ndpointer(np.float64, flags="C_CONTIGUOUS")


def compile_library(source, *flags):
    """Build and load a shared library, or raise ImportError with the compiler's first complaint."""
    compiler = "c++" if source.suffix == ".cpp" else "cc"
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "library.so")
        command = [compiler, "-O3", "-march=native", "-shared", "-fPIC", source, "-o", library]
        try:
            subprocess.run([*command, *flags], check=True, capture_output=True, text=True)
        except FileNotFoundError as error:
            raise ImportError(f"no {compiler} compiler") from error
        except subprocess.CalledProcessError as error:
            raise ImportError(error.stderr.splitlines()[0]) from error
        return ctypes.CDLL(str(library))
