"""Reports for inputs far from zero, for ids beside lengths, and past the limits."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from fastmix import HMM, Mixture
from fastmix.families import Gaussian, Poisson

STEPS = np.arange(400.0)


def table(z):
    rng = np.random.default_rng(0)
    levels = np.repeat([0, 4] * 10, 20)
    columns = {"y": rng.normal(STEPS / 200), "k": rng.poisson(np.exp(STEPS / 300))}
    return pd.DataFrame({"z": z, "w": rng.normal(levels), **columns})


@pytest.mark.parametrize("tick", [1e6, 2e7, 1e9, 6e10])
@pytest.mark.parametrize(
    "model",
    [
        Mixture(1, Gaussian("y", inputs="z")),
        Mixture(1, Poisson("k", inputs="z")),
        HMM(2, Gaussian("w"), transition_inputs=["z"], random_state=0),
    ],
    ids=["linear", "Poisson", "transitions"],
)
def test_a_slope_on_nanosecond_timestamps_has_the_error_that_it_has_on_steps(model, tick):
    def errors(X):
        summary = model.fit(X).summary(X)
        return np.sort(summary["std_error"][summary.index.str.endswith("z]")].dropna())

    expected = errors(table(STEPS))
    assert len(expected)
    assert_allclose(errors(table(1.7e18 + tick * STEPS)) * tick, expected, 0.01)


def test_ids_and_lengths_each_end_a_sequence_to_forecast():
    X = table(STEPS).assign(id=np.repeat(list("abc"), [110, 180, 110]))
    model = HMM(2, Gaussian("w"), sequence="id", random_state=0).fit(X)
    found = model.forecast_observations(X, [200, 200], n_steps=2)
    assert list(found.index.unique("sequence")) == [0, 1, 2, 3]
    for number, (first, last) in enumerate([(0, 110), (110, 200), (200, 290), (290, 400)]):
        assert_allclose(found.loc[number], model.forecast_observations(X[first:last], n_steps=2))


def test_a_forecast_that_would_take_hours_is_refused():
    X, lengths = table(STEPS), [4] * 100
    lagged = HMM(1, Gaussian("y", lags=1)).fit(X)
    with pytest.raises(ValueError, match="limited to 100,000, but is 100 × 2000 × 2"):
        lagged.forecast_observations(X, lengths, n_steps=2000)
    assert len(lagged.forecast_observations(X, lengths, n_steps=501, quantiles=[])) == 50_100
    levels = np.linspace(0.001, 0.999, 999)
    with pytest.raises(ValueError, match="exceed the limit of 500000 in all"):
        HMM(1, Gaussian("y")).fit(X).forecast_observations(X, n_steps=10**7, quantiles=levels)
