"""Each family and structure, beside its plain counterpart."""

from functools import partial

import numpy as np
from sklearn.base import clone

from bench.contenders.composed import iteration
from bench.features import Call, Case, Feature
from bench.features.table import GAPPY, HEAVY, N_STATES, OUTCOMES, READINGS, simulate
from fastmix import HMM, Mixture
from fastmix import families as f

HEADER = ("Model", "Beside", "Fit, 1e3 rows", "Fit, 1e5 rows", "Iteration, 1e6 rows")
_LIMIT = 10  # of an iteration with a regression, groups or time, in plain ones
_DOSE = {"inputs": ["dose"]}


class _Exponential(f.Family):
    """A family in NumPy, whose inputs, if it has any, are added to the log of its scale."""

    support = f.Support("positive numbers", lowest=0)

    def layout(self):
        return {"scales": f.Positive((f.STATES,))}

    def log_density(self, parameters, X):
        scales = parameters["scales"] * np.exp(X[:, 1:].sum(axis=1, keepdims=True))
        return -X[:, :1] / scales - np.log(scales)

    def statistics(self, parameters, X, weights):
        sizes = X[:, 0] * np.exp(-X[:, 1:].sum(axis=1))
        return {"counts": weights.sum(axis=0), "totals": sizes @ weights}

    def update(self, parameters, summary, frozen):
        return {"scales": summary["totals"] / summary["counts"]}


_mixture = partial(Mixture, N_STATES, random_state=0)
_hmm = partial(HMM, N_STATES, random_state=0)

# The models that others stand beside. Counts have chains, since a mixture would fit only their
# few distinct values, and so show nothing of the cost of a row.
_PLAIN = {
    "Mixture": _mixture(f.Gaussian(READINGS)),
    "HMM": _hmm(f.Gaussian(READINGS)),
    "Gaussian": _hmm(f.Gaussian("level")),
    "Sequences of 20 rows": _hmm(f.Gaussian("level"), sequence="subject"),
    "Bernoulli": _hmm(f.Bernoulli("yes")),
    "Binomial": _hmm(f.Binomial("successes", trials="trials")),
    "Categorical": _hmm(f.Categorical("answer")),
    "Poisson": _hmm(f.Poisson("count")),
    "Negative binomial": _hmm(f.NegativeBinomial("dispersed")),
    "Gamma": _hmm(f.Gamma("size")),
    "A family in NumPy": _hmm(_Exponential("size")),
}


def _fit(model, X):
    return Call(lambda: clone(model).fit(X))


def _feature(title, beside="", model=None, limit=None):
    def jobs(job, n_rows):
        X = simulate(n_rows)
        return job(model or _PLAIN[title], X), job(_PLAIN[beside], X) if beside else None

    fits = (Case(n_rows, partial(jobs, _fit)) for n_rows in (10**3, 10**5))
    return Feature(title, beside, (*fits, Case(10**6, partial(jobs, iteration), limit)))


def _regression(family, column, beside, title=None, **settings):
    model = _hmm(family(f"{column}_dosed", **_DOSE | settings))
    return _feature(title or f"{beside} regression", beside, model, _LIMIT)


FEATURES = [
    _feature("Mixture"),
    _feature("Student", "Mixture", _mixture(f.Student(HEAVY))),
    _feature("Covariance EVE", "Mixture", _mixture(f.Gaussian(READINGS, covariance="EVE"))),
    _feature(
        "Factor analysers", "Mixture", _mixture(f.Gaussian(READINGS, covariance="factor", rank=1))
    ),
    _feature("Missing cells", "Mixture", _mixture(f.Gaussian(GAPPY), missing="marginalize")),
    _feature(
        "Three families",
        "Mixture",
        _mixture([f.Gaussian("level"), f.Poisson("count"), f.Categorical("answer")]),
    ),
    _feature(
        "Weight input", "Mixture", _mixture(f.Gaussian(READINGS), weight_inputs=["cue"]), _LIMIT
    ),
    _feature("Groups", "Mixture", _mixture(f.Gaussian(READINGS), group="stay"), _LIMIT),
    _feature(
        "Groups with a weight input",
        "Mixture",
        _mixture(f.Gaussian(READINGS), group="stay", weight_inputs=["stay_cue"]),
        _LIMIT,
    ),
    _feature("HMM"),
    _feature("Missing cells in a chain", "HMM", _hmm(f.Gaussian(GAPPY), missing="marginalize")),
    _feature("Multinomial", "HMM", _hmm(f.Multinomial(OUTCOMES))),
    _feature("Gaussian"),
    *(
        _feature(title, "Gaussian", limit=_LIMIT if title == "Binomial" else None)
        for title in list(_PLAIN)[3:]
    ),
    _feature("Von Mises", "Gaussian", _hmm(f.VonMises("angle"))),
    _feature("Autoregression", "Gaussian", _hmm(f.Gaussian("level", lags=1))),
    _regression(f.Gaussian, "level", "Gaussian"),
    _regression(f.Bernoulli, "yes", "Bernoulli"),
    _regression(f.Poisson, "count", "Poisson"),
    _regression(f.Binomial, "successes", "Binomial", trials="trials"),
    _regression(f.Categorical, "answer", "Categorical"),
    _regression(f.NegativeBinomial, "dispersed", "Negative binomial"),
    _regression(f.Gamma, "size", "Gamma"),
    _regression(f.Poisson, "count", "Poisson", "A further input of text", inputs=["dose", "arm"]),
    _regression(f.Poisson, "exposed", "Poisson", "An offset", offset="exposure"),
    _regression(f.Poisson, "count", "Poisson", "A shared slope", shared=["dose"]),
    _regression(f.Poisson, "inflated", "Poisson", "Zero inflation", zero_inflated=True),
    _feature(
        "An input in NumPy",
        "A family in NumPy",
        _hmm(_Exponential("size_dosed", inputs=["exposure"])),
        _LIMIT,
    ),
    _feature(
        "First-state input",
        "Sequences of 20 rows",
        _hmm(f.Gaussian("level"), sequence="subject", start_inputs=["cue"]),
        _LIMIT,
    ),
    _feature("Continuous time", "Gaussian", _hmm(f.Gaussian("level"), time="time"), _LIMIT),
    *(
        _feature(title, "Gaussian", _hmm(f.Gaussian("level"), **settings))
        for title, settings in {
            "Stationary start": {"start": "stationary"},
            "Sticky states": {"stickiness": 100},
            "Transition input": {"transition_inputs": ["dose"]},
            "Poisson durations": {"durations": "poisson"},
            "Negative binomial durations": {"durations": "negative_binomial"},
            "A table of durations": {"durations": "table", "max_duration": 100},
        }.items()
    ),
]
