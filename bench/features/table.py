"""A simulated table of three states, with columns for every family and every kind of input."""

from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit

from bench.workloads import simulate_stays

N_STATES = 3
READINGS = ["x", "y", "z"]
GAPPY = [f"gappy_{name}" for name in READINGS]
HEAVY = [f"heavy_{name}" for name in READINGS]
OUTCOMES = ["first", "second", "third"]


@cache
def simulate(n_rows):
    """Columns whose names end in ``_dosed`` also depend on the input ``dose``."""
    random = np.random.default_rng(0)
    states = simulate_stays(n_rows, random)
    stays = np.cumsum(np.diff(states, prepend=states[0]) != 0)
    dose, exposure = random.normal(size=n_rows), random.normal(0, 0.3, n_rows)
    trials = random.integers(5, 20, n_rows)
    columns = {
        "dose": dose,
        "arm": pd.Categorical.from_codes(random.integers(3, size=n_rows), ["a", "b", "c"]),
        "exposure": exposure,
        "trials": trials,
        "stay": stays,
        "subject": np.arange(n_rows) // 20,
        "time": np.cumsum(random.exponential(size=n_rows)),
        "cue": random.normal(0.5 * states),
        "stay_cue": np.sin(stays) + 0.5 * states,
        "angle": random.vonmises(2 * (states - 1), 4),
    }
    means = 2.0 * np.array([[0, 0, 1], [1, 1, 0], [2, 0, 0]])[states]
    noise = random.normal(size=means.shape)
    blocks = [
        (READINGS, means + noise),
        (GAPPY, np.where(random.random(means.shape) < 0.1, np.nan, means + noise)),
        (HEAVY, means + noise / np.sqrt(random.chisquare(4, (n_rows, 1)) / 4)),
        (OUTCOMES, random.multinomial(10, (0.4 * np.eye(3) + 0.2)[states])),
    ]
    for names, values in blocks:
        columns |= zip(names, values.T, strict=True)
    for suffix, effect in ("", 0), ("_dosed", (0.2 + 0.1 * states) * dose):
        link = 1.5 * (states - 1) + effect
        mean = 6 * np.exp(link)
        responses = {
            "level": random.normal(2 * link),
            "yes": random.binomial(1, expit(link)),
            "successes": random.binomial(trials, expit(link)),
            "answer": np.digitize(random.logistic(2 * link), [-2, 0, 2]),
            "count": random.poisson(mean),
            "exposed": random.poisson(mean * np.exp(exposure)),
            "inflated": random.poisson(mean) * (random.random(n_rows) > 0.2),
            "dispersed": random.poisson(random.gamma(8, mean / 8)),
            "size": random.gamma(8, mean / 8),
        }
        columns |= {name + suffix: values for name, values in responses.items()}
    return pd.DataFrame(columns)
