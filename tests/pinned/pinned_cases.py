"""Seeded fits whose numbers must not drift, and the script that records them.

After adding a case, run ``python tests/pinned/pinned_cases.py``. It records only what is missing.
"""

import inspect
import json
import warnings
from pathlib import Path

import numpy as np

from fastmix import hmm, mixture, vhmm

RECORD = Path(__file__).with_name("pinned.json")

# RandomState's streams are the same in every version of NumPy.
_random = np.random.RandomState(0)
STATES = np.tile(np.arange(3).repeat(15), 4)
REALS = _random.normal(size=(180, 3)) * [1, 2, 0.5] + 2.5 * STATES[:, None]
COUNTS = _random.poisson(2 + 4 * STATES[:, None], size=(180, 2))
SYMBOLS = (_random.randint(3, size=180) + STATES)[:, None]
TRIALS = np.c_[SYMBOLS, 4 - SYMBOLS]
GAPS = _random.random_sample((180, 3)) < 0.1
ANNOTATIONS = {
    "sample_weight": _random.uniform(0, 2, 180),
    "labels": np.where(np.arange(180) % 12, -1, STATES),
}

MIXTURES = (mixture.GaussianMixture, mixture.BayesianGaussianMixture, mixture.StudentMixture)
CONTINUOUS = (*MIXTURES, hmm.GaussianHMM, hmm.StudentHMM, hmm.GMMHMM, vhmm.VariationalGaussianHMM)
DISCRETE = {
    hmm.CategoricalHMM: SYMBOLS,
    vhmm.VariationalCategoricalHMM: SYMBOLS,
    hmm.MultinomialHMM: TRIALS,
    hmm.PoissonHMM: COUNTS,
}


def cases():
    """Yield each case's class, rows, parameters and keywords of `fit`."""
    for cls in CONTINUOUS:
        for covariance_type in ("full", "tied", "diag", "spherical"):
            yield cls, REALS, {"covariance_type": covariance_type}, {}
        yield cls, np.where(GAPS, np.nan, REALS), {"missing": "marginalize"}, {}
    for cls, X in DISCRETE.items():
        yield cls, X, {}, {}
    for cls, X in (dict.fromkeys(CONTINUOUS, REALS) | DISCRETE).items():
        yield cls, X, {"n_init": 3}, {}
        yield cls, X, {}, ANNOTATIONS
    for cls in MIXTURES:
        for init_params in ("k-means++", "random", "random_from_data"):
            yield cls, REALS, {"init_params": init_params, "covariance_type": "tied"}, {}
    for cls in (mixture.StudentMixture, hmm.StudentHMM):
        yield cls, REALS, {"fit_dof": True}, {}
    stream = hmm.SwitchedStream(5, 1 - np.eye(5, dtype=int), n_switches=2)
    for normalize in (False, True):
        yield hmm.MultiswitchHMM, SYMBOLS, {"streams": [stream], "normalize": normalize}, {}


def name_of(case):
    cls, _, params, keywords = case
    settings = (f"{name}={value}" for name, value in params.items() if name != "streams")
    return " ".join([cls.__name__, *settings, *keywords])


def numbers(case):
    """Return a case's score, some posteriors, a sample, and its score after one more batch."""
    cls, X, params, keywords = case
    fixed = {"n_mix": 2, "n_iter": 10, "search": False}
    fixed = {name: fixed[name] for name in fixed.keys() & inspect.signature(cls).parameters}
    model = cls(n_components=3, random_state=0, **fixed, **params)
    with warnings.catch_warnings(action="ignore"):
        model.fit(X, **keywords)
    found = [model.score(X), *model.predict_proba(X)[14], *model.sample(3)[0].ravel()]
    if hasattr(model, "partial_fit"):
        found.append(model.partial_fit(X[20:70]).score(X))
    return [float(f"{value:.10g}") for value in found]


if __name__ == "__main__":
    recorded = json.loads(RECORD.read_text()) if RECORD.exists() else {}
    for case in cases():
        if name_of(case) not in recorded:
            recorded[name_of(case)] = numbers(case)
    lines = (f"{json.dumps(name)}: {json.dumps(values)}" for name, values in recorded.items())
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
