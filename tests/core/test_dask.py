"""Dask arrays give the in-memory results, on a cluster of two local processes too."""

import copy
import ctypes
import os
import sys

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from model_cases import (
    CONTINUOUS,
    MODELS,
    STRICT,
    agreement,
    assert_parameters,
    assigned,
    each,
    levels,
    objectives,
    random_case,
    unfitted,
    with_gaps,
)
from numpy.testing import assert_allclose

from fastmix import BayesianGaussianMixture, GaussianHMM, GaussianMixture
from fastmix.base import ConvergenceMonitor
from fastmix.hmm import MultinomialHMM

pytestmark = STRICT
LENGTHS = [70, 1, 229, 150, 150]
WINE = sys.platform == "win32" and hasattr(ctypes.windll.ntdll, "wine_get_version")
both = each([GaussianMixture, GaussianHMM])


@pytest.fixture(scope="module")
def cluster():
    if WINE and sys.version_info < (3, 13):
        pytest.skip("Dask waits for ever for Windows's coarse clock, which Wine does not have")
    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        yield client


@each(MODELS)
@pytest.mark.parametrize("imperfect", [False, True])
def test_blocks_that_cut_sequences_and_columns(cls, imperfect):
    (X, states), known = levels(cls, gap=3.0), {}
    expected = unfitted(cls, n_iter=3, n_init=2)
    if imperfect:
        known = {
            "sample_weight": np.arange(600) // 300,
            "labels": np.where(np.arange(600) % 9, -1, states),
        }
        if cls is not MultinomialHMM:
            expected.missing, X = "marginalize", with_gaps(X)
    lazy = da.from_array(X, ((130, 0, 1, 269, 200), 1))
    with dask.config.set(scheduler="synchronous"):
        model = copy.deepcopy(expected).fit(lazy, LENGTHS, **known).partial_fit(lazy, LENGTHS)
        assert_parameters(model, expected.fit(X, LENGTHS, **known).partial_fit(X, LENGTHS))
        assert_allclose(objectives(model), objectives(expected), 1e-9)
        extra = (LENGTHS,) if hasattr(model, "transmat_") else ()
        for name in ("score", "predict", "predict_proba", "bic", "impute", "filter", "forecast"):
            if hasattr(model, name):
                assert_allclose(
                    getattr(model, name)(lazy, *extra), getattr(model, name)(X, *extra), 1e-9
                )


@both
def test_predictions_are_lazy_and_unknown_sizes_are_found(cls):
    X = levels()[0]
    lazy, model = da.from_array(X, 100), unfitted(cls).fit(X)
    assert isinstance(model.predict(lazy), da.Array)
    assert model.score(lazy[lazy[:, 0] > 1]) == pytest.approx(model.score(X[X[:, 0] > 1]))


@each([*CONTINUOUS[:4]])
def test_a_large_array_starts_from_a_sample(cls):
    X, states = levels(n=150_000)
    model = unfitted(cls, n_iter=2).fit(da.from_array(X, (40_000, 2)), [1000] * 150)
    assert agreement(model.predict(X), states) > 0.999


@both
def test_bad_rows_are_refused_and_the_model_stays(cls):
    X = levels()[0]
    model = unfitted(cls).fit(X)
    X[450, 1] = np.nan
    for rows, message in [(X, "NaN at row 450"), (X[:0], "0 sample"), (X[:, 0], "Reshape")]:
        with pytest.raises(ValueError, match=message):
            model.fit(da.from_array(rows, 100), LENGTHS)
    assert_parameters(model, unfitted(cls).fit(levels()[0]), 0)


@each([GaussianMixture, BayesianGaussianMixture, GaussianHMM])
def test_a_cluster_gives_the_in_memory_fit(cls, client):
    X = levels(gap=3.0)[0] + 1e4
    lazy = da.from_array(X, (130, 2)).persist()
    weights = np.arange(600) % 3
    model = unfitted(cls, n_iter=3).fit(lazy, LENGTHS, sample_weight=weights)
    assert_parameters(model, unfitted(cls, n_iter=3).fit(X, LENGTHS, sample_weight=weights))
    assert model.score(lazy) == pytest.approx(model.score(X), 1e-12)
    assert (model.predict(lazy).compute() == model.predict(X)).all()


def test_a_worker_is_killed_in_the_middle(client, tmp_path):
    start, X = random_case(GaussianHMM, "full", n=600)
    fuse, weights = tmp_path / "fuse", np.arange(600) % 3
    expected = copy.deepcopy(start).set_params(n_iter=4).fit(X, LENGTHS, sample_weight=weights)

    class Saboteur(ConvergenceMonitor):
        def report(self, log_prob):
            super().report(log_prob)
            if self.iter == 2:
                fuse.touch()

    def load(block):
        try:
            fuse.unlink()
        except FileNotFoundError:
            return block
        os._exit(1)

    workers = set(client.run(os.getpid).values())
    model = assigned(start, monitor_=Saboteur(-np.inf, 4, False), n_iter=4)
    lazy = da.from_array(X, (130, 3)).persist().map_blocks(load, meta=X[:0])
    model.fit(lazy, LENGTHS, sample_weight=weights)
    assert len(workers - set(client.run(os.getpid).values())) == 1
    assert_parameters(model, expected)
