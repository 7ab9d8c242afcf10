"""fastmix's kernels. setup.py compiles this module once for each instruction set.

Callers check shapes and types. Kernels check the values of rows as they read them.
Loops with a named step use `for ... from ... by`: Cython compiles `range` only for a literal one.
"""

import math

import numpy as np

from fastmix._kernels.interrupt import check_interrupt

cimport cython
from cpython.buffer cimport (
    PyBUF_C_CONTIGUOUS,
    PyBUF_STRIDES,
    PyBUF_WRITABLE,
    PyBuffer_Release,
    PyObject_GetBuffer,
)
from cpython.mem cimport PyMem_RawCalloc, PyMem_RawFree, PyMem_RawMalloc
from cpython.pyport cimport PY_SSIZE_T_MAX
from cython cimport floating
from libc.float cimport DBL_EPSILON, DBL_MAX
from libc.math cimport INFINITY, NAN, exp2, fabs, isfinite, isinf, isnan, log, sqrt
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy, memset

# Foundations
include "vector.pxi"
include "memory.pxi"
include "tile.pxi"
include "checks.pxi"
include "cholesky.pxi"

# Emission families
include "emission.pxi"
include "distance.pxi"
include "moments.pxi"
include "gaps.pxi"
include "gaussian.pxi"
include "summaries.pxi"
include "discrete.pxi"

# Independent rows
include "mixture.pxi"
include "kmeans.pxi"

# Markov chains
include "chain.pxi"
include "recursion.pxi"
include "posterior.pxi"
include "lattice.pxi"
include "checkpoints.pxi"
include "trellis.pxi"
include "stream.pxi"
include "multiswitch.pxi"

N_LANES = LANES
TILE_ROWS = TILE
