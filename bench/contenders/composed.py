"""An EM iteration of a composed model, which reports none of its own."""

import time

import numpy as np
from sklearn.base import clone

import fastmix
from bench.contenders.estimators import quiet
from bench.timing import Run
from bench.workloads import CHAINS
from fastmix.families import Gaussian

_STARTING_ROWS = 20_000
_ITERATIONS = 6


def prepare(problem):
    workload = problem.workload
    model = fastmix.HMM(workload.n_components, Gaussian(0), random_state=0)
    X = np.c_[problem.X, np.random.default_rng(1).normal(size=len(problem.X))]
    return iteration(model.set_params(**CHAINS[workload.chain]), X, time.perf_counter)


def iteration(model, X, clock=time.process_time):
    """Return a job that times a long fit less a short one, which leaves out the set-up."""
    model = clone(model).set_params(search=False, max_iter=3, tol=0)
    with quiet():
        model.set_params(init=clone(model).fit(X[:_STARTING_ROWS]).parameters_)

    def fit(max_iter):
        start = clock()
        with quiet():
            n_iter = model.set_params(max_iter=max_iter).fit(X).n_iter_
        return clock() - start, n_iter

    def job():
        (short, few), (long, many) = fit(1), fit(1 + _ITERATIONS)
        return Run([(long - short) / (many - few)], {})

    return job
