"""Data on which a default fit can miss the best one, with the states that made them."""

import warnings
from importlib import import_module
from typing import NamedTuple

import numpy as np
from sklearn import datasets


class Case(NamedTuple):
    model: str  # the class, whose name fastmix shares with its peer
    X: np.ndarray
    states: np.ndarray
    settings: dict = {}  # noqa: RUF012

    @property
    def is_mixture(self):
        return self.model.endswith("Mixture")


def unfitted(case, package, **options):
    module = import_module(f"{package}.{'mixture' if case.is_mixture else 'hmm'}")
    return getattr(module, case.model)(case.states.max() + 1, **case.settings, **options)


def log_likelihood(model, case):
    return model.score(case.X) * (len(case.X) if case.is_mixture else 1)


def from_the_truth(case):
    """Return the fit that plain EM reaches from the true states."""
    model = unfitted(case, "fastmix", search=False, random_state=0)
    with warnings.catch_warnings(action="ignore"):
        model.fit(case.X, labels=case.states)
        if case.is_mixture:
            return model.set_params(warm_start=True, tol=1e-7, max_iter=2000).fit(case.X)
        return model.set_params(init_params="", tol=1e-3).fit(case.X)


def sticky(rng, n_rows, n_states, stay):
    moves = np.where(rng.random(n_rows) < stay, 0, rng.integers(1, n_states, n_rows))
    return moves.cumsum() % n_states


def separated_clusters(rng):
    states = rng.integers(4, size=2000)
    return Case("GaussianMixture", 12 * np.eye(4)[states] + rng.normal(size=(2000, 4)), states)


def many_clusters(rng):
    places = np.stack(np.divmod(rng.permutation(64)[:25], 8), axis=1)
    states = rng.choice(25, 4000, p=rng.dirichlet(np.full(25, 6)))
    spreads = rng.uniform(0.5, 1.1, (25, 2))
    return Case("GaussianMixture", rng.normal(6.0 * places[states], spreads[states]), states)


def overlapping_clusters(rng):
    states = rng.choice(3, 5000, p=[0.6, 0.3, 0.1])
    centres, spreads = np.array([[0, 0], [2, 0.5], [0.5, 2]]), np.array([1, 0.7, 0.5])
    return Case("GaussianMixture", rng.normal(centres[states], spreads[states, None]), states)


def mixed_units(rng):
    states = rng.integers(4, size=1500)
    X = rng.normal(np.c_[5 * (states % 2), 5 * (states // 2), 0 * states])
    return Case("GaussianMixture", X * [0.01, 1, 1e4], states, {"covariance_type": "diag"})


def parallel_ellipses(rng):
    states = rng.integers(3, size=1500)
    X = rng.normal(np.c_[0 * states, 1.5 * states], [6, 0.3]) @ [[0.8, 0.6], [-0.6, 0.8]]
    return Case("GaussianMixture", X, states)


def rare_group(rng):
    states = rng.choice(3, 4000, p=[0.6, 0.385, 0.015])
    centres = np.c_[[0, 6, 0], [0, 0, 7], np.zeros((3, 6))]
    return Case("GaussianMixture", rng.normal(centres[states]), states)


def heavy_tails(rng):
    """No Gaussian mixture suits these, so the likeliest one is not the one to want."""
    states = rng.integers(6, size=3000)
    centres = 6.0 * np.stack(np.divmod(states, 3), axis=1)
    return Case("GaussianMixture", centres + rng.standard_t(3, (3000, 2)), states)


def _from_scikit_learn(load, covariance_type):
    X, states = load(return_X_y=True)
    return Case("GaussianMixture", X, states, {"covariance_type": covariance_type})


def volatility_regimes(rng):
    states = sticky(rng, 2500, 3, 0.985)
    X = rng.normal(0, np.array([0.005, 0.012, 0.03])[states])[:, None]
    return Case("GaussianHMM", X, states)


def unequal_spreads(rng):
    states = sticky(rng, 2000, 4, 0.96)
    X = rng.normal(np.array([1, 6, 40, 2000.0])[states], np.array([0.2, 0.6, 3, 150])[states])
    return Case("GaussianHMM", X[:, None], states)


def faint_levels(rng):
    states = sticky(rng, 3000, 4, 0.98)
    return Case("GaussianHMM", rng.normal(0.9 * states)[:, None], states)


def counts(rng):
    states = sticky(rng, 1500, 4, 0.95)
    rates = np.array([[0.3, 4], [3, 4], [20, 1], [150, 30]])
    return Case("PoissonHMM", rng.poisson(rates[states]), states)


def symbols(rng):
    states = sticky(rng, 3000, 4, 0.95)
    thresholds = rng.dirichlet(np.full(12, 0.4), 4).cumsum(axis=1)[states, :-1]
    X = (rng.random((3000, 1)) > thresholds).sum(axis=1, keepdims=True)
    return Case("CategoricalHMM", X, states)


# Each takes a generator, and returns a fresh case if it is simulated.
CASES = {
    "Separated clusters": separated_clusters,
    "25 clusters": many_clusters,
    "Overlapping clusters": overlapping_clusters,
    "Columns in different units": mixed_units,
    "Parallel ellipses": parallel_ellipses,
    "A group of 1.5%": rare_group,
    "Heavy-tailed clusters": heavy_tails,
    "Iris": lambda rng: _from_scikit_learn(datasets.load_iris, "full"),
    "Wine": lambda rng: _from_scikit_learn(datasets.load_wine, "diag"),
    "Breast cancer": lambda rng: _from_scikit_learn(datasets.load_breast_cancer, "full"),
    "Volatility regimes": volatility_regimes,
    "Unequal spreads": unequal_spreads,
    "Faint levels": faint_levels,
    "Counts": counts,
    "Symbols": symbols,
}
