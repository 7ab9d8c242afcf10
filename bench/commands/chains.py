"""An EM iteration with durations or inputs, beside a plain one."""

import time
from functools import partial

import numpy as np

import fastmix
from bench import report
from bench.contenders.estimators import quiet
from bench.footprint import added_memory
from bench.timing import Run, measure
from fastmix._estimator.input import read_data
from fastmix.families import Gaussian

_N_ROWS = 1_000_000
_RATES, _LONGEST = np.array([20, 40, 70]), 100
_MOST_TIMES, _MOST_MB = 30, 200  # the limits of a semi-Markov iteration
_CHAINS = {
    "poisson": {"durations": "poisson"},
    "negative-binomial": {"durations": "negative_binomial"},
    "table": {"durations": "table", "max_duration": _LONGEST},
    "inputs": {"transition_inputs": [1]},
}


def rows(options):
    return _CHAINS


def run(chosen, options):
    X = _simulate(int(_N_ROWS * options.scale))
    table = report.Table("Chain", "Iteration", "Plain", "Times", "Added memory", "Limits")
    for settings in chosen:
        jobs = {"plain": _iteration(X, {}), "chain": _iteration(X, settings)}
        megabytes, _ = added_memory(jobs["chain"])
        with fastmix.threads(1):
            plain, chain = measure(jobs, rounds=5, budget=5).values()
        if chain.failure:
            raise ValueError(f"{settings}: {chain.failure}")
        times, limits = chain.median / plain.median, ""
        if "durations" in settings:
            missed = ", missed" if times > _MOST_TIMES or megabytes > _MOST_MB else ""
            limits = f"{_MOST_TIMES}×, {_MOST_MB} MB{missed}"
        title = ", ".join(f"`{name}={value!r}`" for name, value in settings.items())
        timings = report.with_spread(chain), report.with_spread(plain)
        table.add(title, *timings, f"{times:.1f}×", f"{megabytes:.0f} MB", limits)
    with fastmix.threads(1):
        report.publish(options, "chains", f"{table}\n\n{report.conditions()}")


def _simulate(n_rows):
    """Return readings of three states two deviations apart, and an input."""
    random = np.random.default_rng(0)
    visits = np.cumsum(random.integers(1, 3, n_rows)) % 3
    stays = np.minimum(1 + random.poisson(_RATES[visits]), _LONGEST)
    n_visits = np.searchsorted(np.cumsum(stays), n_rows) + 1
    states = np.repeat(visits[:n_visits], stays[:n_visits])[:n_rows]
    return np.c_[random.normal(2 * states), random.normal(size=n_rows)]


def _iteration(X, settings):
    """Return a job that does one iteration, from a fit to the first rows."""
    model = fastmix.HMM(3, Gaussian(0), random_state=0, **settings)
    with quiet():
        binding = model.fit(X[:10_000]).__fastmix__()
    step = partial(binding.model.step, dict(binding), read_data(model, X, sequential=True))

    def job():
        start = time.process_time()  # on one thread, so other programs disturb it less
        step()
        return Run([time.process_time() - start], {})

    return job
