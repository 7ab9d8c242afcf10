"""With the same arguments and seed, the mixtures are scikit-learn's."""

import inspect

import numpy as np
import pytest
import sklearn.mixture
from model_cases import STRICT, each, each_covariance_type, levels, random_case
from numpy.testing import assert_allclose, assert_array_equal

from fastmix import BayesianGaussianMixture, GaussianMixture

pytestmark = STRICT
both = each([GaussianMixture, BayesianGaussianMixture])
X = levels(n=300, d=3, gap=2.5)[0] @ [[1, 0.3, 0], [0, 1, 0.5], [0, 0, 2]]


def pair(cls, **params):
    params = {"n_components": 3, "random_state": 0} | params
    return cls(search=False, **params), getattr(sklearn.mixture, cls.__name__)(**params)


def assert_same(ours, theirs, rows=X):
    for name, value in vars(theirs).items():
        if name.startswith("lower_bound"):
            # scikit-learn's first bound can come from weights that do not sum to one.
            first = int(
                name == "lower_bounds_" and ours.init_params in ("k-means++", "random_from_data")
            )
            assert_allclose(np.ravel(getattr(ours, name))[first:], np.ravel(value)[first:], 1e-8)
        elif name.endswith("_"):
            assert np.shape(getattr(ours, name)) == np.shape(value), name
            assert_allclose(getattr(ours, name), value, 1e-8, 1e-8, err_msg=name)
    for method in ("predict", "predict_proba", "score_samples", "score", "aic", "bic"):
        if hasattr(theirs, method):
            assert_allclose(getattr(ours, method)(rows), getattr(theirs, method)(rows), 1e-8, 1e-8)


@both
def test_signature(cls):
    ours, theirs = (inspect.signature(type(model)).parameters for model in pair(cls))
    assert [name for name in ours if name not in ("missing", "search")] == list(theirs)
    for name, parameter in theirs.items():
        assert ours[name].kind == parameter.kind
        assert ours[name].default == parameter.default


@both
@each_covariance_type
@pytest.mark.parametrize("init_params", ["kmeans", "k-means++", "random", "random_from_data"])
def test_every_start(cls, covariance_type, init_params):
    ours, theirs = pair(cls, covariance_type=covariance_type, init_params=init_params, max_iter=25)
    assert_array_equal(ours.fit_predict(X), theirs.fit_predict(X))
    assert_same(ours, theirs)
    for found, expected in zip(ours.sample(50), theirs.sample(50), strict=True):
        assert_allclose(found, expected, 1e-7, 1e-7)


@both
@pytest.mark.parametrize("seed", range(4))
def test_restarts_share_one_generator(cls, seed):
    rows = np.random.default_rng(seed).uniform(size=(200, 2))
    ours, theirs = pair(cls, n_components=5, n_init=3, max_iter=8)
    for model in (ours, theirs):
        model.set_params(random_state=np.random.RandomState(seed)).fit(rows)
    assert_same(ours, theirs, rows)
    assert ours.random_state.uniform() == theirs.random_state.uniform()


def test_rows_enough_for_many_tasks():
    rows = levels(n=60_000, d=8, gap=1.0)[0]
    assert_same(*(model.fit(rows) for model in pair(GaussianMixture, max_iter=2)), rows[:100])


@both
@each_covariance_type
def test_warm_start(cls, covariance_type):
    # Two k-means starts would tie, and scikit-learn would choose between them by rounding.
    settings = {"warm_start": True, "max_iter": 3, "n_init": 2, "init_params": "random"}
    models = pair(cls, covariance_type=covariance_type, **settings)
    for rows in (X, X, X[::2] + 0.3):
        assert_same(*(model.fit(rows) for model in models))


@each_covariance_type
@pytest.mark.parametrize("letters", ["w", "m", "p", "mp", "wmp"])
def test_given_starts(covariance_type, letters):
    given = random_case(GaussianMixture, covariance_type)[0].get_params()
    names = [
        name for name in ("weights_init", "means_init", "precisions_init") if name[0] in letters
    ]
    params = {name: given[name] for name in names} | {"reg_covar": 0.01, "max_iter": 5}
    assert_same(
        *(m.fit(X) for m in pair(GaussianMixture, covariance_type=covariance_type, **params))
    )


@each_covariance_type
@pytest.mark.parametrize("kind", ["dirichlet_process", "dirichlet_distribution"])
def test_bayesian_priors(covariance_type, kind):
    priors = {"diag": np.array([1.0, 2, 3]), "spherical": 2.0}
    models = pair(
        BayesianGaussianMixture,
        n_components=5,
        max_iter=15,
        covariance_type=covariance_type,
        weight_concentration_prior_type=kind,
        weight_concentration_prior=0.01,
        mean_precision_prior=0.3,
        mean_prior=[1, -2, 3],
        degrees_of_freedom_prior=6.5,
        covariance_prior=priors.get(covariance_type, np.eye(3) + 0.5),
    )
    assert_same(*(model.fit(X) for model in models))


@both
@each_covariance_type
def test_float32_results_have_the_same_types(cls, covariance_type):
    pytest.importorskip("sklearn", "1.7", reason="earlier mixtures do not keep float32")
    rows = X.astype(np.float32)
    ours, theirs = (model.fit(rows) for model in pair(cls, covariance_type=covariance_type))
    assert ours.means_.dtype == theirs.means_.dtype
    assert ours.sample(2)[0].dtype == np.float64
    assert ours.score(rows) == pytest.approx(theirs.score(rows), 1e-4)
    if cls is GaussianMixture:
        assert ours.predict_proba(rows).dtype == ours.score_samples(rows).dtype == np.float32


def test_verbose_output(capsys):
    printed = []
    for model in pair(GaussianMixture, verbose=1, verbose_interval=2, n_init=2):
        model.fit(X)
        printed.append(capsys.readouterr().out)
    assert printed[0] == printed[1] != ""
