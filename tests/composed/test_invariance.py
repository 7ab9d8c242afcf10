"""The units, the order of columns and the kind of frame change no states and no selection."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from fastmix import HMM, Mixture
from fastmix.families import Categorical, Gamma, Gaussian, Poisson, Student, VonMises
from fastmix.selection import ModelSelector

KINDS = [pl.from_pandas, pa.Table.from_pandas, pd.DataFrame.convert_dtypes]


def table_and_twin(seed):
    """Return a table of two regimes, and the same in other units, order and kind of frame."""
    random, n = np.random.default_rng(seed), 240
    state = np.cumsum(random.random(n) < 0.08) % 2
    x = random.normal(size=n)
    table = pd.DataFrame(
        {
            "id": np.arange(n) // 80,
            "x": x,
            "a": random.normal(4 * state + x / 2),
            "b": random.normal(-2 * state, 1 + state).round(1),
            "size": random.gamma(6, 1 + 3 * state),
            "count": random.poisson(2 + 6 * state),
            "angle": random.vonmises(2 * state, 3),
            "word": np.where(random.random(n) < 0.2 + 0.6 * state, "up", "down"),
            "site": random.choice(["north", "south", "west"], n),
        }
    )
    twin = table.copy()
    for name in "x", "a", "b", "size":
        origin = 0 if name == "size" else random.uniform(-300, 300)
        twin[name] = (table[name] + origin) * 10 ** random.uniform(-6, 6)
    return table, KINDS[seed % len(KINDS)](twin[random.permutation(twin.columns)])


MODELS = {
    "gaussian": Mixture(2, Gaussian(["a", "b"])),
    "student": Mixture(2, Student(["a", "b"], covariance="diag")),
    "mixed": Mixture(2, [Gamma("size"), Poisson("count"), VonMises("angle"), Categorical("word")]),
    "regressions": Mixture(2, [Gaussian("a", inputs=["x", "site"]), Poisson("count", inputs="x")]),
    "lags": HMM(2, Gaussian(["a", "b"], lags=1), sequence="id"),
    "driven": HMM(2, [Gaussian("a"), Gamma("size")], sequence="id", transition_inputs="x"),
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", MODELS)
def test_states(name, seed):
    model = MODELS[name].set_params(random_state=seed)
    first, second = (model.fit(X).predict(X) for X in table_and_twin(seed))
    if name in ("regressions", "lags"):  # intercepts number these states, and move with the origin
        first, second = first == first[0], second == second[0]
    assert_array_equal(first, second)


@pytest.mark.filterwarnings("ignore:The chosen .* in the grid")
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("model", "grid"),
    [
        (MODELS["gaussian"], {"emission__covariance": ["full", "tied", "diag"]}),
        (Mixture(emission=Gamma("size")), {}),
        (HMM(emission=Gaussian("a"), sequence="id"), {"emission__lags": [0, 2]}),
    ],
)
def test_selection(model, grid, seed):
    selector = ModelSelector(
        model.set_params(random_state=seed), grid | {"n_components": [1, 2, 3]}
    )
    first, second = (selector.fit(X).best_params_ for X in table_and_twin(seed))
    assert first == second
