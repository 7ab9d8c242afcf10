"""A renumbered model is the same model, and goes on learning as it would have."""

import numpy as np
import pandas as pd
import pytest
from model_cases import MODELS, STRICT, each_form, levels, unfitted
from numpy.testing import assert_allclose, assert_array_equal

import fastmix
from fastmix import HMM, Mixture
from fastmix.families import Categorical, Gaussian, Student
from fastmix.hmm import GMMHMM, CategoricalHMM, GaussianHMM, PoissonHMM, StudentHMM
from fastmix.mixture import BayesianGaussianMixture, GaussianMixture
from fastmix.vhmm import VariationalGaussianHMM

pytestmark = STRICT
ORDER = [2, 0, 1]
EACH = np.array([1.0, 30.0, 90.0])


def assert_renumbers(model, X):
    before = model.predict_proba(X)
    renumbered = model.reorder(ORDER)
    assert_array_equal(model.predict_proba(X), before)
    assert_allclose(renumbered.predict_proba(X), before[:, ORDER], atol=1e-9)
    assert_allclose(renumbered.align_to(model).predict_proba(X), before, atol=1e-9)
    for each_model in (model, renumbered):
        each_model.partial_fit(X[:100]).partial_fit(X[100:150])
    assert_allclose(renumbered.predict_proba(X), model.predict_proba(X)[:, ORDER], atol=1e-7)
    return renumbered


@each_form(MODELS)
def test_every_drop_in_class(cls, covariance_type):
    X, settings = levels(cls, gap=2.0)[0], {}
    if cls is BayesianGaussianMixture:
        settings["weight_concentration_prior_type"] = "dirichlet_distribution"
    assert_renumbers(unfitted(cls, 3, covariance_type, n_iter=5, **settings).fit(X), X)


@pytest.mark.parametrize(
    ("cls", "settings"),
    [
        (GaussianHMM, {"startprob_prior": EACH, "transmat_prior": 1 + np.outer(EACH, [1, 0, 2])}),
        (GaussianHMM, {"transmat_prior": EACH, "covars_prior": EACH}),
        (GaussianHMM, {"means_prior": EACH, "means_weight": EACH[:, None]}),
        (GaussianHMM, {"covariance_type": "spherical", "covars_prior": EACH[:, None]}),
        (GaussianHMM, {"covariance_type": "tied", "covars_prior": np.diag(EACH)}),
        (StudentHMM, {"dof": EACH + 2}),
        (GMMHMM, {"weights_prior": np.c_[EACH, EACH**2], "means_weight": EACH[:, None]}),
        (GMMHMM, {"covariance_type": "tied", "covars_weight": EACH}),
        (PoissonHMM, {"lambdas_prior": EACH, "lambdas_weight": EACH[:, None]}),
        (CategoricalHMM, {"emissionprob_prior": EACH[:, None]}),
        (VariationalGaussianHMM, {"beta_prior": EACH, "dof_prior": EACH + 3}),
    ],
)
def test_priors_follow_their_states_and_not_their_columns(cls, settings):
    X = levels(cls, d=3, gap=2.0)[0]
    assert_renumbers(unfitted(cls, n_iter=5, **settings).fit(X), X)


def test_a_composed_model_with_frozen_values_refits_and_saves_in_its_new_order(tmp_path):
    rows, states = levels(gap=2.0)
    X = pd.DataFrame(rows, columns=["a", "b"]).assign(word=np.array(["x", "y", "x"])[states])
    emission = [Student(["a", "b"], dof=[3, 5, 9]), Categorical("word")]
    init = {"a.means": [[0, 0], [2, 2], [4, 4]]}
    model = HMM(3, emission, init=init, frozen=["a.means"], random_state=0).fit(X)
    renumbered = assert_renumbers(model, X)
    assert emission[0].dof == [3, 5, 9]
    fastmix.save(renumbered, tmp_path / "model.npz")
    refitted = fastmix.load(tmp_path / "model.npz").fit(X).parameters_
    assert refitted["a.means"][:, 0].tolist() == [4, 0, 2]
    assert refitted["a.dof"].tolist() == [9, 3, 5]


def test_derived_attributes_and_float32_follow():
    model = GaussianMixture(3, random_state=0).fit(levels()[0].astype(np.float32))
    renumbered = model.reorder(ORDER)
    for name in ("weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_"):
        assert_array_equal(getattr(renumbered, name), getattr(model, name)[ORDER], strict=True)


@pytest.mark.parametrize("seed", range(8))
def test_fits_to_other_data_are_aligned_by_what_tells_their_states_apart(seed):
    """Only one of six means differs between the states. The rest, and the variances, are noise."""
    rng, states = np.random.default_rng(seed), np.arange(400) % 2
    first, second = rng.normal(size=(2, 400, 6)) + np.outer(8 * states, np.eye(6)[3])
    reference = GaussianMixture(2, random_state=0).fit(first)
    aligned = Mixture(2, search=False, random_state=seed).fit(second, labels=states)
    assert (aligned.align_to(reference).predict(first) == reference.predict(first)).all()


def test_refusals_name_their_cause():
    X = pd.DataFrame(levels()[0], columns=["a", "b"])
    model = GaussianMixture(3, random_state=0).fit(X)
    for order in ([0, 1], [0, 1, 1], [0.0, 1.0, 2.0], [[0, 1, 2]], [-1, 0, 1], "012", None):
        with pytest.raises(ValueError, match="each state from 0 to 2 once"):
            model.reorder(order)
    counts = (X.abs() // 1).astype(int)
    for other, message in [
        (GaussianMixture(2).fit(X), "has 3 states, but other has 2"),
        (Mixture(3, Gaussian(["b", "a"]), search=False).fit(X), r"other describes \['b', 'a'\]"),
        (PoissonHMM(3).fit(counts), "no emission parameter"),
        (model.means_, "other must be a mixture"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.align_to(other)
    with pytest.raises(ValueError, match="Dirichlet process"):
        BayesianGaussianMixture(n_components=3).fit(X).reorder(ORDER)
