"""Trials: many of them, too few of them, and those of rows that are not read."""

import math
from decimal import Decimal
from fractions import Fraction

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from fastmix import HMM, Mixture
from fastmix.families import Binomial

pytestmark = pytest.mark.filterwarnings("error")
GAMES = pd.DataFrame({"won": [1.0, 0, 7, 3, 0], "played": [4.0, 2, 9, 3, 0]})
PLAIN = Binomial("won", trials="played")


def given(family, chance, X):
    return Mixture(1, family, init={"probabilities": [[chance]]}, max_iter=0).fit(X)


def by_stirling(n, k):
    """Return the log-probability of k successes at a chance of 1/4, for huge counts."""

    def log_factorial(x):
        return (x + Decimal("0.5")) * x.ln() - x + 1 / (12 * x)

    ways = log_factorial(Decimal(n)) - log_factorial(Decimal(k)) - log_factorial(Decimal(n - k))
    return float(ways + (n - k) * Decimal(3).ln() - n * Decimal(4).ln()) - math.log(2 * math.pi) / 2


@pytest.mark.parametrize("n", [6, 16_000, 17_000, 10**12])
def test_densities_keep_their_digits_for_any_number_of_trials(n):
    won = np.round(n / 4 + np.sqrt(n) * np.array([-0.5, 0, 0.1, 1]))[:, None]
    if n > 10**5:
        expected = [by_stirling(n, k) for k in map(int, won[:, 0])]
    else:
        exact = (Fraction(math.comb(n, k) * 3 ** (n - k), 4**n) for k in map(int, won[:, 0]))
        expected = list(map(math.log, exact))
    found = given(Binomial(n_trials=n), 0.25, won).score_samples(won)
    assert_allclose(found, expected, atol=2e-9)


@pytest.mark.parametrize("n", [5, 10**6])
@pytest.mark.parametrize("chance", [0, 1])
def test_a_certain_outcome_rules_out_the_others(n, chance):
    model = given(Binomial(n_trials=n), chance, [[chance * n]])
    assert model.score_samples([[chance * n], [2]]).tolist() == [0, -np.inf]


@pytest.mark.parametrize(
    ("family", "cells", "message"),
    [
        (PLAIN, {"won": 10}, "'won' has 10 successes at row 2, but column 'played' has only 9"),
        (PLAIN, {"played": 8.5}, "'played' has 8.5 at row 2, but Binomial needs whole numbers"),
        (PLAIN, {"played": np.nan}, r"'played' has a missing value \(NaN\) at row 2"),
        (Binomial("won", n_trials=6), {}, "'won' has 7.0 at row 2, .* from 0 to n_trials=6"),
        (Binomial("won", n_trials=0), {}, "n_trials must be an integer of at least 1"),
        (Binomial("won"), {}, "either trials, .* or n_trials"),
        (Binomial("won", trials="played", n_trials=9), {}, "either trials, .* or n_trials"),
        (Binomial("won", trials="note"), {}, "'note' is text, .* numbers as its trials"),
        (Binomial("won", trials="won"), {}, "takes what it models as an input"),
    ],
)
def test_bad_trials_are_named(family, cells, message):
    table = GAMES.assign(note="text")
    table.loc[2, list(cells)] = list(cells.values())
    with pytest.raises(ValueError, match=message):
        Mixture(1, family).fit(table)


def test_streams_blocks_and_samples_check_their_trials():
    model = HMM(1, Binomial(0, trials=1)).fit(GAMES.to_numpy())
    with pytest.raises(ValueError, match="3 successes at row 1"):
        model.stream().update([[1, 2], [3, 2]])
    with pytest.raises(ValueError, match="3 successes at row 5"):
        model.score(da.from_array(np.vstack([GAMES, [3, 2]]), chunks=(3, 2)), [3, 3])
    with pytest.raises(ValueError, match=r"Column 1 has 2\.5 at row 1"):
        model.sample(2, inputs=[[0, 2], [0, 2.5]])


def test_rows_that_are_not_read_need_no_trials():
    table = pd.concat([GAMES, pd.DataFrame({"won": [np.nan, 5], "played": [np.nan, 2]})])
    model = Mixture(1, PLAIN, missing="marginalize").fit(table, sample_weight=[1] * 6 + [0])
    assert model.parameters_["probabilities"].item() == pytest.approx(11 / 18)
    assert model.impute(GAMES.assign(won=np.nan))["won"][2] == pytest.approx(5.5)
