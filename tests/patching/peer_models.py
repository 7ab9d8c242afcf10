"""A small fit of every model of scikit-learn and hmmlearn, and what must agree with it."""

import functools
import warnings

import numpy as np
from hmmlearn import hmm, vhmm
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import mixture

_rng = np.random.default_rng(0)
_states = np.repeat([0, 1, 2] * 4, 15)
REALS = _rng.normal(4.0 * _states[:, None], [1, 2], (len(_states), 2))
SYMBOLS = (_states + _rng.integers(0, 2, len(_states)))[:, None]
COUNTS = _rng.multinomial(9, (np.eye(3)[_states] + 0.2) / 1.6)

CASES = {
    "CategoricalHMM": (hmm.CategoricalHMM, {}, SYMBOLS),
    "VariationalCategoricalHMM": (vhmm.VariationalCategoricalHMM, {"n_iter": 5}, SYMBOLS),
    "MultinomialHMM": (hmm.MultinomialHMM, {}, COUNTS),
    "PoissonHMM": (hmm.PoissonHMM, {}, COUNTS),
}
for _form in ("full", "tied", "diag", "spherical"):
    for _name, _cls, _settings in [
        ("GaussianMixture", mixture.GaussianMixture, {}),
        ("BayesianGaussianMixture", mixture.BayesianGaussianMixture, {}),
        (
            "BayesianGaussianMixture-finite",
            mixture.BayesianGaussianMixture,
            {"weight_concentration_prior_type": "dirichlet_distribution"},
        ),
        ("GaussianHMM", hmm.GaussianHMM, {"n_iter": 3}),
        ("GMMHMM", hmm.GMMHMM, {"n_mix": 2, "n_iter": 2}),
        ("VariationalGaussianHMM", vhmm.VariationalGaussianHMM, {"n_iter": 3}),
    ]:
        CASES[f"{_name}-{_form}"] = (_cls, {"covariance_type": _form, **_settings}, REALS)
MIXTURES = [name for name in CASES if "Mixture" in name]


@functools.cache
def fitted(name):
    """Return the library's own fit, which no test may change, and its data."""
    cls, settings, X = CASES[name]
    with warnings.catch_warnings(action="ignore"):
        return cls(n_components=3, random_state=0, **settings).fit(X), X


def assert_is_twin(ours, theirs, X):
    assert type(ours).__module__.startswith("fastmix.")
    assert type(ours).__name__ == type(theirs).__name__
    assert_scores_alike(ours, theirs, X)


def assert_scores_alike(ours, theirs, X):
    assert_allclose(ours.score(X), theirs.score(X), rtol=1e-10)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-9)
    if X is SYMBOLS:  # their best paths tie, and the last bit of a logarithm picks one
        assert_allclose(ours.decode(X)[0], theirs.decode(X)[0], rtol=1e-10)
    else:
        assert_array_equal(ours.predict(X), theirs.predict(X))
