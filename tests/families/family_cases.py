"""Each family with true parameters for two states, and its log-density from SciPy."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit, log_softmax

from fastmix import HMM, Mixture
from fastmix.families import (
    Bernoulli,
    Binomial,
    Categorical,
    Family,
    Gamma,
    Gaussian,
    Multinomial,
    NegativeBinomial,
    Poisson,
    Student,
    VonMises,
)

RESPONSES, INPUTS = ["x", "y"], ["u", "v"]
CHAIN = {"initial": [0.5, 0.5], "transitions": [[0.9, 0.1], [0.15, 0.85]]}


class Case(NamedTuple):
    family: Family
    truth: dict
    # Of one state's parameters, the responses, and the table. It may be NaN for a missing cell.
    log_density: Callable

    @property
    def columns(self):
        return self.family.columns if isinstance(self.family.columns, list) else ["x"]

    def tied(self, name, values):
        """Return a parameter's values with the first state's slopes for the shared inputs."""
        values = np.array(values, float)
        if name == "coefficients":
            is_shared = np.isin(INPUTS, self.family.shared or [])
            values[..., is_shared] = values[0][..., is_shared]
        return values

    def log_densities(self, parameters, table):
        Y = table[self.columns].to_numpy(float)
        states = [{name: np.asarray(parameters[name])[k] for name in self.truth} for k in (0, 1)]
        scores = [self.log_density(own, Y, table).reshape(len(Y), -1) for own in states]
        return np.nansum(scores, axis=2).T

    def mixture(self, **settings):
        return Mixture(2, self.family, **{"missing": "marginalize", "random_state": 0} | settings)

    def hmm(self, **settings):
        return HMM(2, self.family, **{"missing": "marginalize", "random_state": 0} | settings)

    def table(self, n=300, seed=0, gaps=False):
        """Return rows of a true HMM, and their states."""
        random = np.random.RandomState(seed)
        inputs = pd.DataFrame({"u": random.normal(size=n), "v": random.uniform(2, 4, size=n)})
        inputs = inputs.assign(n=3 + np.arange(n) % 9, o=np.sin(np.arange(n)))  # trials, an offset
        model = self.hmm(init=self.truth | CHAIN, max_iter=0).fit(inputs.assign(x=1, y=1))
        if isinstance(self.family, Multinomial):
            model.parameters_["trials"] = 6
        table, states = model.sample(n, random, inputs=inputs)
        table = table.assign(**inputs)
        groups = [self.columns] if isinstance(self.family, Multinomial) else self.columns
        for group in groups if gaps else ():
            table[group] = table[group].astype(float)
            table.loc[random.random_sample(n) < 0.15, group] = np.nan
        return table, states


def _gamma(p, Y, Z):
    positive = stats.gamma.logpdf(Y, p["shapes"], scale=p["means"] / p["shapes"])
    if "zero_probabilities" not in p:
        return positive
    zero = p["zero_probabilities"]
    return np.where(Y == 0, np.log(zero), positive + np.log1p(-zero))


def _linear(distribution):
    def log_density(p, Y, Z):
        residuals = Y - p["intercepts"] - Z[INPUTS].to_numpy() @ p["coefficients"].T
        scale = p["covariances"] if p["covariances"].ndim == 2 else np.diag(p["covariances"])
        scores = np.zeros(len(Y))
        for seen in ([True, True], [True, False], [False, True]):
            rows = (~np.isnan(Y) == seen).all(axis=1)
            if rows.any():
                marginal = distribution(p, scale[seen][:, seen])
                scores[rows] = marginal.logpdf(residuals[rows][:, seen])
        return scores

    return log_density


def _link(p, Z):
    return p["intercepts"] + Z[INPUTS].to_numpy() @ p["coefficients"].T


def _negative_binomial(counts, means, dispersions):
    return stats.nbinom.logpmf(counts, 1 / dispersions, 1 / (1 + means * dispersions))


def _inflated(p, counts, scores):
    zero = p["zero_probabilities"]
    with np.errstate(invalid="ignore"):  # in the gaps
        return np.logaddexp(np.where(counts == 0, np.log(zero), -np.inf), scores + np.log1p(-zero))


def _multinomial_logit(p, Y, Z):
    log_odds = np.c_[np.zeros(len(Y)), _link(p, Z)]
    return (np.equal(Y, [1, 2, 5]) * log_softmax(log_odds, axis=1)).sum(axis=1)


_NORMAL = _linear(lambda p, scale: stats.multivariate_normal(cov=scale))
_LINES = {
    "intercepts": [[0, 1], [4, -2]],
    "coefficients": [[[1, 0.5], [0, -1]], [[-1, 0.2], [2, 0.5]]],
}
_TIED_LINES = _LINES | {"coefficients": [[[1, 0.5], [0, -1]], [[-1, 0.5], [2, -1]]]}
_ZEROS = {"zero_probabilities": [0.3, 0.1]}
_MATRICES = [[[1, 0.5], [0.5, 1]], [[0.3, -0.2], [-0.2, 2]]]
CASES = {
    "bernoulli": Case(
        Bernoulli(RESPONSES),
        {"probabilities": [[0.1, 0.8], [0.9, 0.1]]},
        lambda p, Y, Z: stats.bernoulli.logpmf(Y, p["probabilities"]),
    ),
    "binomial": Case(
        Binomial(RESPONSES, trials="n"),
        {"probabilities": [[0.1, 0.7], [0.6, 0.2]]},
        lambda p, Y, Z: stats.binom.logpmf(Y, Z[["n"]], p["probabilities"]),
    ),
    "categorical": Case(
        Categorical("x", categories=[1, 2, 5]),
        {"probabilities": [[0.05, 0.15, 0.8], [0.7, 0.25, 0.05]]},
        lambda p, Y, Z: np.equal(Y, [1, 2, 5]) @ np.log(p["probabilities"]),
    ),
    "multinomial": Case(
        Multinomial(RESPONSES),
        {"probabilities": [[0.1, 0.9], [0.8, 0.2]]},
        lambda p, Y, Z: stats.binom.logpmf(Y[:, 0], Y.sum(axis=1), p["probabilities"][0]),
    ),
    "poisson": Case(
        Poisson(RESPONSES),
        {"rates": [[1, 30], [6, 20]]},
        lambda p, Y, Z: stats.poisson.logpmf(Y, p["rates"]),
    ),
    "negative binomial": Case(
        NegativeBinomial(RESPONSES),
        {"means": [[2, 3000], [15, 500]], "dispersions": [[1.5, 0.05], [0.1, 0.4]]},
        lambda p, Y, Z: _negative_binomial(Y, p["means"], p["dispersions"]),
    ),
    "gamma": Case(
        Gamma(RESPONSES), {"means": [[1, 50], [6, 20]], "shapes": [[0.6, 40], [9, 3]]}, _gamma
    ),
    "gamma with zeros": Case(
        Gamma("x", zero_mass=True),
        {"means": [[1], [8]], "shapes": [[2], [7]], "zero_probabilities": [[0.3], [0.1]]},
        _gamma,
    ),
    "von mises": Case(
        VonMises(RESPONSES),
        {"means": [[-1, 3], [1.5, 0]], "concentrations": [[2, 30], [8, 0.7]]},
        lambda p, Y, Z: stats.vonmises.logpdf(Y, p["concentrations"], p["means"]),
    ),
    "regression": Case(
        Gaussian(RESPONSES, inputs=INPUTS), _LINES | {"covariances": _MATRICES}, _NORMAL
    ),
    "diagonal regression": Case(
        Gaussian(RESPONSES, inputs=INPUTS, covariance="diag"),
        _LINES | {"covariances": [[1, 2], [0.3, 1]]},
        _NORMAL,
    ),
    "student regression": Case(
        Student(RESPONSES, inputs=INPUTS, fit_dof=True),
        _LINES | {"covariances": _MATRICES, "dof": [3, 4]},
        _linear(lambda p, scale: stats.multivariate_t(shape=scale, df=p["dof"])),
    ),
    "logistic": Case(
        Bernoulli("x", inputs=INPUTS),
        {"intercepts": [-3, 3], "coefficients": [[1, 0.3], [-1, -0.3]]},
        lambda p, Y, Z: stats.bernoulli.logpmf(Y[:, 0], expit(_link(p, Z))),
    ),
    "log-linear": Case(
        Poisson("x", inputs=INPUTS),
        {"intercepts": [0, 4], "coefficients": [[0.5, 0.2], [-0.3, -0.4]]},
        lambda p, Y, Z: stats.poisson.logpmf(Y[:, 0], np.exp(_link(p, Z))),
    ),
    "shared regression with an offset": Case(
        Gaussian(RESPONSES, inputs=INPUTS, shared="v", offset="o"),
        _TIED_LINES | {"covariances": _MATRICES},
        lambda p, Y, Z: _NORMAL(p, Y - Z[["o"]].to_numpy(), Z),
    ),
    "shared student regression": Case(
        Student(RESPONSES, inputs=INPUTS, shared="v", covariance="diag", dof=5),
        _TIED_LINES | {"covariances": [[1, 2], [0.3, 1]]},
        _linear(lambda p, scale: stats.multivariate_t(shape=scale, df=5)),
    ),
    "shared binomial regression": Case(
        Binomial("x", trials="n", inputs=INPUTS, shared="v", offset="o"),
        {"intercepts": [-2.5, 0], "coefficients": [[1, 0.3], [-0.5, 0.3]]},
        lambda p, Y, Z: stats.binom.logpmf(Y[:, 0], Z["n"], expit(_link(p, Z) + Z["o"])),
    ),
    "categorical regression": Case(
        Categorical("x", categories=[1, 2, 5], inputs=INPUTS, shared="v"),
        {
            "intercepts": [[-3, -1.5], [1, 3]],
            "coefficients": [[[1, 0.3], [0.5, -0.3]], [[-1, 0.3], [1, -0.3]]],
        },
        _multinomial_logit,
    ),
    "negative binomial regression": Case(
        NegativeBinomial("x", inputs=INPUTS, offset="o"),
        {"intercepts": [0, 5], "coefficients": [[0.5, 0.2], [-0.3, -0.4]], "dispersions": [1, 0.2]},
        lambda p, Y, Z: _negative_binomial(Y[:, 0], np.exp(_link(p, Z) + Z["o"]), p["dispersions"]),
    ),
    "gamma regression": Case(
        Gamma("x", inputs=INPUTS),
        {"intercepts": [0, 4], "coefficients": [[0.5, 0.2], [-0.3, -0.4]], "shapes": [1.5, 12]},
        lambda p, Y, Z: _gamma(p | {"means": np.exp(_link(p, Z))}, Y[:, 0], Z),
    ),
    "shared gamma regression with zeros": Case(
        Gamma("x", inputs=INPUTS, shared=INPUTS, zero_mass=True),
        {"intercepts": [0, 2], "coefficients": [[0.5, 0.2], [0.5, 0.2]], "shapes": [3, 8]} | _ZEROS,
        lambda p, Y, Z: _gamma(p | {"means": np.exp(_link(p, Z))}, Y[:, 0], Z),
    ),
    "zero-inflated poisson": Case(
        Poisson("x", zero_inflated=True),
        {"rates": [[3], [15]], "zero_probabilities": [[0.3], [0.1]]},
        lambda p, Y, Z: _inflated(p, Y, stats.poisson.logpmf(Y, p["rates"])),
    ),
    "zero-inflated negative binomial regression": Case(
        NegativeBinomial("x", inputs=INPUTS, zero_inflated=True),
        {"intercepts": [1, 5], "coefficients": [[0.5, 0.2], [-0.3, -0.4]]}
        | {"dispersions": [0.3, 0.1]}
        | _ZEROS,
        lambda p, Y, Z: _inflated(
            p, Y[:, 0], _negative_binomial(Y[:, 0], np.exp(_link(p, Z)), p["dispersions"])
        ),
    ),
}
SHARED_LINES = ["shared regression with an offset", "shared student regression"]
LINKED = [  # the cases that `LinkedRegression` fits
    name
    for name, case in CASES.items()
    if (case.family.inputs or "inflated" in name) and not isinstance(case.family, Gaussian)
]
