"""On large data, screening chooses what an exhaustive selection does, with few searches."""

import numpy as np
import pytest

import fastmix
from fastmix import Mixture
from fastmix.families import Gaussian
from fastmix.selection import ModelSelector

RANDOM = np.random.default_rng(1)
STATES = RANDOM.choice(4, 5000, p=[0.4, 0.3, 0.2, 0.1])
NOISE, CENTRES = RANDOM.normal(size=(5000, 3)), 2 * RANDOM.normal(size=(4, 3))
TABLES = {
    # k-means cuts across these, and so only a search finds their partition.
    "parallel ellipses": np.c_[12 * NOISE[:, 0], 3 * STATES + NOISE[:, 1] / 2] @ [[1, 1], [-1, 1]],
    "mixed units": (CENTRES[STATES] + NOISE) * [1, 1000, 0.01],
}
CODES = ["EII", "EEI", "VVI", "EEE", "VVV"]


def selector_of(sizes=range(1, 7), codes=CODES):
    grid = {"n_components": sizes, "emission__covariance": codes}
    return ModelSelector(Mixture(emission=Gaussian(), random_state=0), grid)


@pytest.mark.parametrize("X", TABLES.values(), ids=TABLES)
def test_the_choice_is_the_exhaustive_one(X):
    selector = selector_of()
    expected = selector.set_params(screen=False).fit(X).best_score_
    assert not any(row["screened"] for row in selector.table_)
    assert selector.set_params(screen=True).fit(X).best_score_ == expected
    assert not selector.table_[selector.best_index_]["screened"]
    widest = [row for row in selector.table_ if row["params"]["emission__covariance"] == "VVV"]
    assert not any(row["screened"] for row in widest[1 : selector.best_params_["n_components"] + 1])
    assert sum(row["screened"] for row in selector.table_) >= len(selector.table_) / 3


def test_small_tables_are_searched_in_full():
    table = selector_of(codes=["EEI"]).fit(TABLES["mixed units"][:300]).table_
    assert not any(row["screened"] for row in table)


def test_threads_and_failures_change_nothing():
    selector, tables = selector_of([1, 2, 3, 4, 5, 9000], ["EEE", "no such"]), []
    for count in 1, 3:
        with fastmix.threads(count), pytest.warns(Warning, match="Only 5 of 12"):
            tables.append(repr(selector.fit(TABLES["parallel ellipses"]).table_))
    assert tables[0] == tables[1]
