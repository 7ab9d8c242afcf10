"""Armadillo's mixtures, compiled for this processor with OpenMP."""

import ctypes
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from bench.native import DOUBLES, compile_library
from bench.timing import ITERATIONS, Run

_library = compile_library(
    Path(__file__).with_suffix(".cpp"), "-fopenmp", "-DARMA_NO_DEBUG", "-larmadillo"
)
_library.run_em.argtypes = [DOUBLES, *[ctypes.c_long] * 4, *[DOUBLES] * 3, ctypes.c_long, DOUBLES]
_library.armadillo_version.restype = ctypes.c_char_p
VERSION = _library.armadillo_version().decode().split()[0]


def prepare(problem):
    workload = problem.workload
    sizes = (*problem.X.shape, workload.n_components, workload.covariance_type == "full")

    def job():
        means, seconds = problem.means.copy(), np.zeros(ITERATIONS)
        start = (problem.startprob, means, problem.covariances())
        # Its OpenMP threads call BLAS, whose own threads would only compete with them.
        with threadpool_limits(1, user_api="blas"):
            if not _library.run_em(problem.X, *sizes, *start, ITERATIONS, seconds):
                raise ValueError("its EM failed")
        # It has a floor on the variances in place of a regulariser.
        return Run(list(seconds[1:]), {"means_": means}, 1e-3)

    return job
