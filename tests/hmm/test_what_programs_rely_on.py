"""Habits of hmmlearn that its documentation does not promise, and that programs depend on."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import fastmix
from fastmix.hmm import CategoricalHMM, GaussianHMM, MultinomialHMM, PoissonHMM
from fastmix.vhmm import VariationalCategoricalHMM

RANDOM = np.random.default_rng(0)
SYMBOLS = RANDOM.integers(4, size=(120, 1))
READINGS = RANDOM.normal(np.repeat([[0, 0], [5, 9]], 60, axis=0))
QUICK = {"search": False, "tol": 10, "random_state": 3}


@pytest.mark.parametrize("cls", [CategoricalHMM, PoissonHMM, MultinomialHMM])
def test_a_fitted_discrete_model_draws_new_samples_that_its_seed_decides(cls, tmp_path):
    def draws(model):
        return [model.sample(30)[0].tobytes() for _ in range(4)]

    X = np.c_[SYMBOLS, 3 - SYMBOLS] if cls is MultinomialHMM else SYMBOLS
    model = cls(2, **QUICK).fit(X)
    first = draws(model)
    assert len(set(first)) == 4
    assert model.get_params()["random_state"] == 3
    fastmix.save(model, tmp_path / "model.npz")
    assert draws(fastmix.load(tmp_path / "model.npz")) == draws(model) != first
    assert draws(model.fit(X)) == first
    model.random_state = 3
    assert draws(model) == first[:1] * 4


def test_a_seeded_gaussian_model_repeats_its_sample():
    model = GaussianHMM(2, **QUICK).fit(READINGS)
    assert_array_equal(model.sample(5)[0], model.sample(5)[0])


@pytest.mark.parametrize("cls", [CategoricalHMM, VariationalCategoricalHMM])
def test_a_row_of_symbols_is_one_sequence(cls):
    model = cls(2, **QUICK).fit(SYMBOLS)
    assert_array_equal(cls(2, **QUICK).fit(SYMBOLS.T).emissionprob_, model.emissionprob_)
    for lengths in None, [1], [120]:
        assert model.score(SYMBOLS.T.tolist(), lengths) == model.score(SYMBOLS)
    with pytest.raises(ValueError, match="60 features"):
        model.score(SYMBOLS.reshape(2, 60))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("names", [["gain", "risk"], ["gain", 0]])
def test_columns_may_have_other_names_but_may_not_move(names):
    frame = pd.DataFrame(READINGS, columns=names)
    model = GaussianHMM(2, **QUICK).fit(frame)
    for other in READINGS, READINGS.tolist(), frame.add_prefix("x"), pl.DataFrame(READINGS):
        assert model.score(other) == model.score(frame)
    with pytest.raises(ValueError, match="another order"):
        model.score(frame[names[::-1]])
