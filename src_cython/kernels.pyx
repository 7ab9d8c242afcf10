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
from cpython.pycapsule cimport PyCapsule_GetPointer
from cpython.pyport cimport PY_SSIZE_T_MAX
from cython cimport floating
from libc.float cimport DBL_EPSILON, DBL_MAX, DBL_MIN
from libc.math cimport INFINITY, NAN, exp, exp2, fabs, isfinite, isinf, isnan, log, log1p, sqrt
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy, memmove, memset

# Each file's header says what it uses, and it uses only files that are listed before it.
include "foundation/vector.pxi"
include "foundation/wide.pxi"
include "foundation/memory.pxi"
include "foundation/tile.pxi"
include "foundation/ranges.pxi"
include "foundation/checks.pxi"
include "foundation/arrays.pxi"
include "foundation/named.pxi"
include "foundation/cholesky.pxi"

include "emissions/emission.pxi"
include "emissions/distance.pxi"
include "emissions/moments.pxi"
include "emissions/gaps.pxi"
include "emissions/conditional.pxi"
include "emissions/gaussian.pxi"
include "emissions/single.pxi"
include "emissions/unpacked.pxi"
include "emissions/summaries.pxi"
include "emissions/analyser.pxi"
include "emissions/counts.pxi"
include "emissions/categorical.pxi"
include "emissions/columnwise.pxi"
include "emissions/bernoulli.pxi"
include "emissions/binomial.pxi"
include "emissions/gamma.pxi"
include "emissions/negative_binomial.pxi"
include "emissions/von_mises.pxi"
include "emissions/regression.pxi"
include "emissions/links.pxi"
include "emissions/linked.pxi"
include "emissions/callback.pxi"
include "emissions/grouped.pxi"
include "emissions/weighted.pxi"
include "emissions/product.pxi"

include "links/matrices.pxi"
include "links/logit.pxi"
include "links/intensities.pxi"

include "independent/mixture.pxi"
include "independent/repeats.pxi"
include "independent/seeding.pxi"
include "independent/lloyd.pxi"

include "chains/sparse.pxi"
include "chains/chain.pxi"
include "chains/recursion.pxi"
include "chains/posterior.pxi"
include "chains/lockstep.pxi"
include "chains/transfer.pxi"
include "chains/segments.pxi"
include "chains/lattice.pxi"
include "chains/checkpoints.pxi"
include "chains/trellis.pxi"
include "chains/stream.pxi"
include "chains/moves.pxi"
include "chains/stays.pxi"
include "chains/uses.pxi"
include "chains/sweep.pxi"
include "chains/lanes.pxi"
include "chains/lane_moves.pxi"
include "chains/lane_stays.pxi"
include "chains/overlaps.pxi"
include "chains/multiswitch.pxi"
include "chains/walk.pxi"

include "estimation/part.pxi"
include "estimation/tables.pxi"
include "estimation/rates.pxi"
include "estimation/gaussian_update.pxi"
include "estimation/jacobi.pxi"
include "estimation/eigen.pxi"
include "estimation/floors.pxi"
include "estimation/gaussian.pxi"
include "estimation/normal_equations.pxi"
include "estimation/lines.pxi"
include "estimation/regression.pxi"
include "estimation/linked.pxi"
include "estimation/structures.pxi"
include "estimation/long_run.pxi"
include "estimation/stationary.pxi"
include "estimation/logit.pxi"

include "loop/extrapolation.pxi"
include "loop/loop.pxi"
include "loop/climb.pxi"

include "search/spread.pxi"
include "search/assignments.pxi"
include "search/groups.pxi"
include "search/cuts.pxi"
include "search/moves.pxi"

include "signals/exceedances.pxi"

N_LANES = LANES
TILE_ROWS = TILE
STAY_GROUP = STEPS
PATH_UNIFORMS = UNIFORMS_PER_ROW
