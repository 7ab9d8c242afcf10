"""The patch redirects every name, leaves the originals working, and comes off without a trace."""

import copyreg
import importlib.metadata
import importlib.util
import os
import pickle
import pkgutil
import sys
from unittest import mock

import numpy as np
import pytest
from hmmlearn import hmm
from numpy.testing import assert_allclose
from peer_models import CASES, REALS, assert_scores_alike, fitted
from sklearn import mixture

import fastmix
from fastmix._patching import workers

NAMES = {
    "sklearn.mixture:GaussianMixture": fastmix.GaussianMixture,
    "sklearn.mixture:BayesianGaussianMixture": fastmix.BayesianGaussianMixture,
    "sklearn.mixture._gaussian_mixture:GaussianMixture": fastmix.GaussianMixture,
    "hmmlearn.base:BaseHMM": fastmix.base.BaseHMM,
    "hmmlearn.base:_BaseHMM": fastmix.base.BaseHMM,
    "hmmlearn.base:ConvergenceMonitor": fastmix.base.ConvergenceMonitor,
    "hmmlearn.hmm:BaseHMM": fastmix.base.BaseHMM,
    "hmmlearn.hmm:GMMHMM": fastmix.hmm.GMMHMM,
    "hmmlearn.vhmm:VariationalGaussianHMM": fastmix.vhmm.VariationalGaussianHMM,
    "hmmlearn.utils:normalize": fastmix.utils.normalize,
    "hmmlearn.stats:log_multivariate_normal_density": fastmix.stats.log_multivariate_normal_density,
}


@pytest.fixture(params=["installed", "not installed"])
def hmmlearn_or_not(request):
    if request.param == "not installed":
        request.getfixturevalue("no_hmmlearn")


@pytest.fixture
def no_hmmlearn(monkeypatch):
    home = os.path.dirname(os.path.dirname(hmm.__file__))
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path != home])
    for name in [name for name in sys.modules if name.partition(".")[0] == "hmmlearn"]:
        monkeypatch.delitem(sys.modules, name)
    assert importlib.util.find_spec("hmmlearn") is None
    yield
    fastmix.unpatch()


def process_state():
    modules = {
        name: (module, type(module), {key: id(getattr(module, key)) for key in dir(module)})
        for name, module in sys.modules.items()
        if name.startswith(("hmmlearn", "sklearn.mixture"))
    }
    hooks = sys.meta_path[:], sys.path[:], dict(copyreg.dispatch_table), dict(os.environ)
    return modules, hooks, dict(vars(fastmix.GaussianMixture)), dict(vars(fastmix.base.BaseHMM))


def test_every_name_resolves_to_fastmix(hmmlearn_or_not):
    fastmix.patch()
    assert {name: pkgutil.resolve_name(name) for name in NAMES} == NAMES


@pytest.mark.parametrize("python_path", [None, "somewhere"])
def test_one_unpatch_restores_everything(hmmlearn_or_not, python_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    if python_path:
        monkeypatch.setenv("PYTHONPATH", python_path)
    before = process_state()
    fastmix.patch()
    fastmix.patch()
    assert process_state() != before
    fastmix.unpatch()
    assert process_state() == before
    fastmix.unpatch()
    assert process_state() == before


def test_a_patch_that_fails_leaves_nothing_behind(monkeypatch):
    before = process_state()
    monkeypatch.setattr(workers, "enable", mock.Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        fastmix.patch()
    assert process_state() == before


def test_modules_imported_earlier_follow_the_patch_and_can_still_be_mocked():
    fastmix.patch()
    with mock.patch("hmmlearn.hmm.GaussianHMM") as mocked:
        assert hmm.GaussianHMM is mocked
    assert hmm.GaussianHMM is fastmix.GaussianHMM
    assert mixture.GaussianMixture is fastmix.GaussianMixture
    fastmix.unpatch()
    assert hmm.GaussianHMM.__module__ == "hmmlearn.hmm"


@pytest.mark.parametrize("name", ["GaussianHMM-full", "GaussianMixture-full"])
def test_classes_bound_earlier_still_fit_and_pickle(name):
    (cls, settings, X), (expected, _) = CASES[name], fitted(name)
    fastmix.patch()
    model = cls(n_components=3, random_state=0, **settings).fit(X)
    stored = pickle.dumps(model)
    assert_scores_alike(pickle.loads(stored), expected, X)
    fastmix.unpatch()
    assert type(pickle.loads(stored)) is cls
    assert_scores_alike(pickle.loads(stored), expected, X)


def test_private_functions_of_installed_libraries_remain():
    fastmix.patch()
    from sklearn.mixture._gaussian_mixture import _compute_precision_cholesky

    assert_allclose(_compute_precision_cholesky(np.array([4.0]), "spherical"), [0.5])


@pytest.mark.parametrize("with_backport", [False, True])
def test_missing_hmmlearn_passes_dependency_checks(no_hmmlearn, with_backport, monkeypatch):
    if with_backport:  # importing importlib_metadata does this
        monkeypatch.delattr("importlib.machinery.PathFinder.find_distributions", raising=False)
    fastmix.patch()
    import hmmlearn

    assert importlib.util.find_spec("hmmlearn.hmm").name == "hmmlearn.hmm"
    assert importlib.metadata.version("hmmlearn") == hmmlearn.__version__ == "0.3.3"
    assert [found.name for found in importlib.metadata.distributions()].count("hmmlearn") == 1
    assert list(importlib.metadata.distributions(name="no-such-package")) == []
    fastmix.unpatch()
    with pytest.raises(importlib.metadata.PackageNotFoundError):
        importlib.metadata.version("hmmlearn")


def test_missing_hmmlearn_explains_what_is_not_provided(no_hmmlearn):
    fastmix.patch()
    import hmmlearn.base

    with pytest.raises(ImportError, match=r"hmmlearn\._hmmc is not installed.*not provide"):
        from hmmlearn import _hmmc  # noqa: F401
    with pytest.raises(AttributeError, match=r"_AbstractHMM is not installed.*not provide"):
        _ = hmmlearn.base._AbstractHMM


def test_old_pickle_loads_without_hmmlearn(request):
    theirs, X = fitted("GaussianHMM-spherical")
    stored = pickle.dumps(theirs)
    request.getfixturevalue("no_hmmlearn")
    fastmix.patch()
    assert_scores_alike(pickle.loads(stored), theirs, X)


def make_tempered():
    class Tempered(hmm.GaussianHMM):
        def _compute_log_likelihood(self, X):
            return super()._compute_log_likelihood(X) / 2

    Tempered.__qualname__ = "Tempered"
    return Tempered


def test_subclass_with_hooks_and_its_old_pickle_run_on_fastmix(monkeypatch):
    theirs = make_tempered()(2, random_state=0).fit(REALS)
    monkeypatch.setitem(globals(), "Tempered", type(theirs))
    stored = pickle.dumps(theirs)
    fastmix.patch()
    monkeypatch.setitem(globals(), "Tempered", make_tempered())
    ours = pickle.loads(stored)
    assert isinstance(ours, fastmix.GaussianHMM)
    assert_scores_alike(ours, theirs, REALS)


def make_equal_weights():
    class EqualWeights(mixture.GaussianMixture):
        def _m_step(self, *arguments, **keywords):
            super()._m_step(*arguments, **keywords)
            self.weights_[:] = 1 / self.n_components

    return EqualWeights


def make_wide_densities():
    class WideDensities(mixture.GaussianMixture):
        def _estimate_log_prob(self, X, **keywords):
            return super()._estimate_log_prob(X, **keywords) / 2

    return WideDensities


def make_one_more_step():
    class OneMoreStep(hmm.GaussianHMM):
        def fit(self, X):
            super().fit(X)
            self._do_mstep(self._do_estep(X, None)[0])
            return self

    return OneMoreStep


@pytest.mark.parametrize(
    ("make", "method"),
    [
        (make_equal_weights, "_m_step"),
        (make_wide_densities, "_estimate_log_prob"),
        (make_one_more_step, "_do_estep"),
    ],
)
def test_subclass_that_needs_private_methods_keeps_its_library(make, method, caplog):
    expected = make()(2, random_state=0).fit(REALS)
    fastmix.patch()
    model = make()(2, random_state=0).fit(REALS)
    assert f"not on fastmix, because it overrides or calls {method}." in caplog.text
    assert_scores_alike(model, expected, REALS)


def test_such_a_subclass_is_refused_without_its_library(no_hmmlearn):
    fastmix.patch()
    from hmmlearn.hmm import GaussianHMM

    with pytest.raises(TypeError, match="overrides _do_estep"):
        type("Mine", (GaussianHMM,), {"_do_estep": lambda self: None})


def test_fisher_vectors_of_scikit_image_are_unchanged():
    feature = pytest.importorskip("skimage.feature")
    settings = {"covariance_type": "diag", "random_state": 0, "tol": 1e-12, "max_iter": 1000}
    expected = feature.fisher_vector(
        REALS[:50], feature.learn_gmm(REALS, n_modes=2, gm_args=settings)
    )
    fastmix.patch()
    model = feature.learn_gmm(REALS, n_modes=2, gm_args=settings)
    assert type(model) is fastmix.GaussianMixture
    assert_allclose(feature.fisher_vector(REALS[:50], model), expected, atol=1e-6)
