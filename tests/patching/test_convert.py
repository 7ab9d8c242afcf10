"""Converted models, and the pickles of scikit-learn and hmmlearn, score as the originals do."""

import copy
import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from hmmlearn import base, hmm
from numpy.testing import assert_allclose, assert_array_equal
from peer_models import CASES, REALS, SYMBOLS, assert_is_twin, assert_scores_alike, fitted
from sklearn import mixture
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastmix

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.mark.parametrize("name", CASES)
def test_converted_model_has_the_same_scores_and_settings(name):
    theirs, X = fitted(name)
    ours = fastmix.convert(theirs)
    assert_is_twin(ours, theirs, X)
    assert ours.get_params().get("min_covar") is None  # hmmlearn's default would be a floor here
    for setting, value in theirs.get_params().items():
        if setting not in ("random_state", "min_covar"):
            assert_array_equal(ours.get_params()[setting], value)


@pytest.mark.parametrize("name", CASES)
def test_converted_model_samples_saves_and_goes_on_fitting(name, tmp_path):
    theirs, X = fitted(name)
    before, ours = theirs.score(X), fastmix.convert(theirs)
    assert ours.sample(5)[0].shape == (5, X.shape[1])
    fastmix.save(ours, tmp_path / "model.npz")
    assert_is_twin(fastmix.load(tmp_path / "model.npz"), theirs, X)

    assert np.isfinite(fastmix.convert(theirs).partial_fit(X).score(X))
    ours.set_params(**({"warm_start": True} if "Mixture" in name else {"init_params": ""}))
    assert ours.fit(X).score(X) > before - 0.01 * abs(before)
    assert theirs.score(X) == before


@pytest.mark.parametrize("name", CASES)
def test_old_pickles_load_under_the_patch_and_new_ones_without_it(name, tmp_path):
    theirs, X = fitted(name)
    pickles = [pickle.dumps(theirs, protocol) for protocol in (0, pickle.HIGHEST_PROTOCOL)]
    joblib.dump(theirs, tmp_path / "model.joblib")
    fastmix.patch()
    loaded = [*map(pickle.loads, pickles), joblib.load(tmp_path / "model.joblib")]
    written = pickle.dumps(loaded[0])
    fastmix.unpatch()
    for ours in [*loaded, pickle.loads(written)]:
        assert_is_twin(ours, theirs, X)
        assert vars(ours).keys() == vars(fastmix.convert(theirs)).keys()


def test_pickled_pipeline_loads_under_the_patch():
    theirs = make_pipeline(StandardScaler(), mixture.GaussianMixture(2, random_state=0)).fit(REALS)
    stored = pickle.dumps(theirs)
    fastmix.patch()
    ours = pickle.loads(stored)
    assert type(ours[-1]) is fastmix.GaussianMixture
    assert_scores_alike(ours, theirs, REALS)


def test_pickle_with_the_module_name_of_scikit_learn_0_21_loads():
    theirs, X = fitted("GaussianMixture-full")
    stored = pickle.dumps(theirs, 0).replace(b"._gaussian_mixture\n", b".gaussian_mixture\n")
    with pytest.raises(ModuleNotFoundError):
        pickle.loads(stored)
    fastmix.patch()
    assert_is_twin(pickle.loads(stored), theirs, X)


def test_multinomial_hmm_of_hmmlearn_0_2_7_loads_as_categorical():
    theirs, old = fitted("CategoricalHMM")[0], object.__new__(hmm.MultinomialHMM)
    vars(old).update(vars(theirs))
    del old.emissionprob_prior, old.implementation
    stored = pickle.dumps(old)
    fastmix.patch()
    assert_is_twin(pickle.loads(stored), theirs, SYMBOLS)


@pytest.mark.parametrize(
    ("form", "covars"),
    [("spherical", [1, 2]), ("diag", [[1, 2], [3, 4]]), ("tied", [[2, 1], [1, 2]])],
)
def test_assigned_hmm_converts_before_it_was_ever_used(form, covars):
    theirs = hmm.GaussianHMM(2, form)
    theirs.startprob_, theirs.transmat_ = np.array([1, 0]), np.array([[0.9, 0.1], [0, 1]])
    theirs.means_, theirs.covars_ = np.array([[0, 0], [5, 5]]), covars
    ours = fastmix.convert(theirs)
    assert not hasattr(theirs, "n_features")
    assert_is_twin(ours, theirs, REALS)


@pytest.mark.parametrize("form", ["full", "tied", "diag"])
@pytest.mark.parametrize("cls", [hmm.GaussianHMM, hmm.GMMHMM])
def test_singular_covariances_score_as_in_hmmlearn(cls, form):
    X = np.c_[REALS, np.zeros(len(REALS))]
    flat = {"covars_prior": 0} if cls is hmm.GaussianHMM else {}
    theirs = cls(1, covariance_type=form, n_iter=1, **flat).fit(X)
    stored = pickle.dumps(theirs)
    fastmix.patch()
    assert_is_twin(fastmix.convert(theirs), theirs, X)
    assert_is_twin(pickle.loads(stored), theirs, X)


def test_copying_does_not_mend_fastmixs_own_singular_covariances():
    model = fastmix.hmm.GMMHMM()
    model.covars_ = np.zeros((1, 1, 2))
    assert not copy.deepcopy(model).covars_.any()


def test_spherical_variances_that_differ_within_a_state_are_refused():
    theirs = copy.deepcopy(fitted("GaussianHMM-spherical")[0])
    theirs.covars_ = [[1, 2]] * 3
    with pytest.raises(ValueError, match="one variance for each state"):
        fastmix.convert(theirs)


def test_float32_and_column_names_survive():
    pytest.importorskip("sklearn", "1.7")  # the first to have what is converted
    frame = pd.DataFrame(REALS.astype(np.float32), columns=["a", "b"])
    theirs = mixture.GaussianMixture(3, random_state=0).fit(frame)
    ours = fastmix.convert(theirs)
    assert ours.means_.dtype == np.float32
    assert_allclose(ours.score_samples(frame), theirs.score_samples(frame), rtol=1e-5)
    with pytest.raises(ValueError, match="feature names"):
        ours.score(frame[["b", "a"]])


def test_converted_model_shares_nothing_and_has_its_own_monitor():
    theirs = fitted("GaussianHMM-full")[0]
    ours = fastmix.convert(theirs)
    assert type(ours.monitor_) is fastmix.base.ConvergenceMonitor
    assert ours.monitor_.history == theirs.monitor_.history
    assert ours.monitor_.history is not theirs.monitor_.history
    for name in ("means_", "covars_", "transmat_"):
        assert not np.shares_memory(getattr(ours, name), getattr(theirs, name))


def test_tied_bayesian_bounds_become_numbers():
    pytest.importorskip("sklearn", "1.7")  # the first to have what is converted
    theirs = fitted("BayesianGaussianMixture-tied")[0]
    ours = fastmix.convert(theirs)
    assert isinstance(ours.lower_bound_, float)
    assert ours.lower_bounds_ == list(np.ravel(theirs.lower_bounds_))


@pytest.mark.parametrize("name", ["GaussianMixture-diag", "GaussianHMM-diag"])
def test_convert_works_under_the_patch_and_passes_over_its_own_result(name):
    theirs, X = fitted(name)
    fastmix.patch()
    ours = fastmix.convert(theirs)
    assert_is_twin(ours, theirs, X)
    assert fastmix.convert(ours) is ours


class Tweaked(hmm.GaussianHMM):
    pass


@pytest.mark.parametrize(
    ("model", "error", "message"),
    [
        (mixture.GaussianMixture(), NotFittedError, "lacks weights_"),
        (hmm.PoissonHMM(), NotFittedError, "lacks startprob_"),
        (Tweaked(), TypeError, "Tweaked is a subclass"),
        (mixture.GaussianMixture, TypeError, "not the class GaussianMixture"),
        (StandardScaler(), TypeError, "not a StandardScaler"),
        (base.ConvergenceMonitor(1, 1, False), TypeError, "not a ConvergenceMonitor"),
        ("model.pkl", TypeError, "not a str"),
    ],
)
def test_convert_says_why_it_refuses(model, error, message):
    with pytest.raises(error, match=message):
        fastmix.convert(model)
