"""fit_many gives what a loop would, and one failure spoils nothing else."""

import copy
import gc
import pickle

import numpy as np
import pandas as pd
import pytest
from model_cases import HMMS, MODELS, STRICT, assigned, each, levels, unfitted
from numpy.testing import assert_array_equal, assert_equal
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning

import fastmix
from fastmix import fit_many
from fastmix.families import Gaussian
from fastmix.hmm import CategoricalHMM, GaussianHMM
from fastmix.mixture import GaussianMixture

pytestmark = STRICT


def datasets(cls=GaussianHMM, n_sets=4):
    return [levels(cls, 120 + 10 * (seed % 5), gap=3.0, seed=seed)[0] for seed in range(n_sets)]


def started(**settings):
    return assigned(
        GaussianHMM(3, init_params="", **settings),
        startprob_=np.full(3, 1 / 3),
        transmat_=0.7 * np.eye(3) + 0.1,
        means_=np.array([[0.5, 0], [3, 2], [5, 7]]),
        covars_=np.ones((3, 2)),
    )


def state(model):
    attributes = dict(vars(model))
    if "monitor_" in attributes:
        attributes["monitor_"] = vars(model.monitor_) | {"history": list(model.monitor_.history)}
    return attributes


def assert_like_a_loop(estimator, sets):
    before = copy.deepcopy(state(estimator))
    for ours, X in zip(fit_many(estimator, sets), sets, strict=True):
        assert type(ours) is type(estimator)
        assert_equal(state(ours), state(copy.deepcopy(estimator).fit(X)))
    assert_equal(state(estimator), before)


@each(MODELS)
def test_seeded_fits_equal_a_loop_to_the_bit(cls):
    assert_like_a_loop(unfitted(cls, n_iter=6), datasets(cls))


@pytest.mark.parametrize(
    "estimator",
    [
        started(),
        started(n_iter=0),
        started(n_iter=4, tol=-np.inf),
        started(min_covar=1.0),
        started(params="tm", transmat_prior=np.full((3, 3), 2.0), n_init=2),
    ],
)
def test_assigned_starts_are_kept_in_batches(estimator):
    assert_like_a_loop(estimator, datasets(n_sets=70))


@each(HMMS)
def test_a_fitted_model_can_be_the_start_of_every_fit(cls):
    sets = datasets(cls, 70)
    estimator = unfitted(cls, n_iter=2).fit(sets[0]).set_params(init_params="")
    assert_like_a_loop(estimator, sets)


@each([GaussianHMM, GaussianMixture])
def test_searches_equal_a_loop(cls):
    assert_like_a_loop(cls(3, random_state=0), datasets())


def test_a_subclass_keeps_its_own_fit_and_its_hooks():
    class Doubled(GaussianHMM):
        def fit(self, X):
            return super().fit(2 * X)

    class Pinned(GaussianHMM):
        def _do_mstep(self, stats):
            super()._do_mstep(stats)
            self.means_[0] = 0

    for cls in (Doubled, Pinned):
        assert_like_a_loop(cls(3, random_state=0, n_iter=3), datasets())


def test_copies_share_no_array():
    estimator = started(params="t", n_iter=0, transmat_prior=np.ones((3, 3)))
    first, second, *_ = fit_many(estimator, datasets(n_sets=70))
    for name in ("means_", "transmat_prior"):
        for other in (second, estimator):
            assert not np.shares_memory(getattr(first, name), getattr(other, name))
    assert first.monitor_ is not second.monitor_


@pytest.mark.parametrize("estimator", [started(), GaussianMixture(3, random_state=0)])
def test_a_failure_is_reported_with_its_cause_and_spoils_no_other(estimator):
    sets = datasets(n_sets=70)
    expected = fit_many(estimator, sets)
    sets[0], sets[5] = np.full((9, 2), np.nan), "no table"
    with pytest.warns(FitFailedWarning, match=r"2 of 70(.|\n)*Data set 0: ValueError: .*NaN"):
        results = fit_many(estimator, sets)
    for index, result in enumerate(results):
        if index in (0, 5):
            assert isinstance(result, ValueError)
        else:
            assert_equal(state(result), state(expected[index]))


def test_a_failure_within_the_iterations_spoils_no_other():
    sets = [X.astype(float) for X in datasets(CategoricalHMM, 70)]
    sets[2][7] = 0.5
    with pytest.warns(FitFailedWarning, match=r"1 of 70(.|\n)*symbol 0\.5"):
        results = fit_many(unfitted(CategoricalHMM, n_iter=5), sets)
    assert_equal(state(results[3]), state(unfitted(CategoricalHMM, n_iter=5).fit(sets[3])))


def test_a_table_of_another_width_fails_alone():
    sets = datasets(n_sets=70)
    sets[1] = sets[1][:, :1]
    with pytest.warns(FitFailedWarning, match=r"1 of 70(.|\n)*means_"):
        fit_many(started(), sets)


def test_a_bad_setting_is_the_cause_of_every_failure():
    with pytest.warns(FitFailedWarning, match=r"4 of 4(.|\n)*n_iter must be"):
        fit_many(GaussianHMM(2, n_iter=-1), datasets())


def test_running_out_of_iterations_warns():
    with pytest.warns(ConvergenceWarning):
        fit_many(started(n_iter=2), datasets())


def test_lengths_weights_keys_and_windows():
    (X,), weights = datasets(n_sets=1), np.linspace(1, 2, 120)
    results = fit_many(started(), {"a": (X, [50, 70]), "b": {"X": X, "sample_weight": weights}})
    assert_equal(state(results["a"]), state(started().fit(X, [50, 70])))
    assert_equal(state(results["b"]), state(started().fit(X, sample_weight=weights)))
    windows = np.lib.stride_tricks.sliding_window_view(X, 100, axis=0).swapaxes(1, 2)
    assert_array_equal(fit_many(started(), windows)[-1].means_, started().fit(X[20:]).means_)
    assert fit_many(started(), []) == []


def test_groups_of_a_frame_with_a_composed_model():
    frame = pd.DataFrame(np.vstack(datasets(n_sets=2)), columns=["x", "y"])
    frame["site"] = ["north"] * 120 + ["south"] * 130
    estimator = fastmix.Mixture(3, Gaussian(columns=["x", "y"]), random_state=0, search=False)
    models = fit_many(estimator, frame.groupby("site"))
    alone = copy.deepcopy(estimator).fit(frame[120:])
    assert list(models) == ["north", "south"]
    assert models["south"].log_likelihood_ == alone.log_likelihood_


@each([GaussianHMM, GaussianMixture])
def test_without_a_seed_numpys_own_decides_whatever_the_threads(cls):
    estimator, results = unfitted(cls, n_iter=2, random_state=None), []
    for n_threads in (1, 3):
        np.random.seed(0)
        with fastmix.threads(n_threads):
            results.append([state(model) for model in fit_many(estimator, datasets(n_sets=70))])
    assert_equal(*results)
    assert results[0][0]["random_state"] is None


def test_processes_give_the_same_fits_which_pickle():
    sets = datasets()
    for ours, theirs in zip(*(fit_many(started(), sets, n_jobs=n) for n in (2, None)), strict=True):
        assert_equal(state(pickle.loads(pickle.dumps(theirs))), state(ours))


def test_wrong_arguments_are_named():
    with pytest.raises(TypeError, match="estimator must be a model"):
        fit_many(GaussianHMM, datasets())
    with pytest.raises(ValueError, match="one table"):
        fit_many(started(), datasets()[0])


def test_fits_from_one_start_leave_no_cycles_while_the_collector_is_paused():
    X = np.random.default_rng(0).normal(size=(250, 1))
    model = GaussianHMM(2, random_state=0).fit(X).set_params(init_params="")
    fit_many(model, [X] * 3)
    assert gc.isenabled()
    gc.collect()
    results = fit_many(model, [X] * 1000)
    assert gc.collect() < len(results)  # other threads may have left a few
