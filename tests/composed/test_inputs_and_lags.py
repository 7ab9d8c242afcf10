"""Inputs that are coded, redundant or unused, and lags on imperfect logs."""

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fastmix
from fastmix import HMM, Mixture
from fastmix.families import Categorical, Gaussian, Poisson

RANDOM = np.random.default_rng(0)
CODE = RANDOM.integers(3, size=240)
STATES = np.arange(240) // 20 % 2
TABLE = pd.DataFrame(
    {
        "id": np.arange(240) // 60,
        "y": RANDOM.normal(np.array([0, 2, 1])[CODE] + 9 * STATES),
        "count": RANDOM.poisson(2 + CODE),
        "x": RANDOM.normal(size=240),
        "cover": np.array(["bog", "heath", "wood"])[CODE],
        "heath": 1.0 * (CODE == 1),
        "wood": 1.0 * (CODE == 2),
    }
)
QUICK = {"search": False, "random_state": 0}
BUILDERS = {
    "linear": lambda inputs: HMM(2, Gaussian("y", inputs=inputs, lags=1), **QUICK),
    "log-linear": lambda inputs: Mixture(1, Poisson("count", inputs=inputs), **QUICK),
    "transitions": lambda inputs: HMM(2, Gaussian("y"), transition_inputs=inputs, **QUICK),
}
each_regression = pytest.mark.parametrize("build", BUILDERS.values(), ids=BUILDERS)


@each_regression
@pytest.mark.parametrize(
    "table",
    [
        TABLE,
        pl.from_pandas(TABLE),
        TABLE.assign(cover=pd.Categorical(np.array([11, 23, 42])[CODE])),
    ],
)
def test_levels_are_coded_against_the_first(build, table, tmp_path):
    expected = build(["x", "heath", "wood"]).fit(TABLE)
    fastmix.save(build(["x", "cover"]).fit(table), tmp_path / "model.npz")
    model = fastmix.load(tmp_path / "model.npz")
    assert model.bic(table) == expected.bic(TABLE)
    drawn, wanted = model.sample(9, inputs=table[:9])[0], expected.sample(9, inputs=TABLE[:9])[0]
    assert model.score(drawn) == expected.score(wanted)
    if isinstance(model, HMM):
        ahead = model.forecast_observations(table, n_steps=2, quantiles=[], inputs=table[:2])
        wanted = expected.forecast_observations(TABLE, n_steps=2, quantiles=[], inputs=TABLE[:2])
        assert_array_equal(ahead, wanted)


def test_coefficients_are_named_by_level_in_the_types_order():
    table = TABLE.assign(cover=pd.Categorical(TABLE["cover"], ["wood", "ice", "bog", "heath"]))
    model = Mixture(1, Gaussian("y", inputs="cover")).fit(table)
    means, found = TABLE.groupby("cover")["y"].mean(), model.summary(table)["estimate"]
    for level in "bog", "heath":
        assert found[f"coefficients[0, y, cover={level}]"] == pytest.approx(
            means[level] - means["wood"]
        )
    with pytest.raises(ValueError, match="'cover' has the level 'ice' at row 0"):
        model.score(table.assign(cover="ice"))
    flagged = table.assign(wet=CODE == 0)
    names = Mixture(1, Gaussian("y", inputs="wet")).fit(flagged).summary(flagged).index
    assert "coefficients[0, y, wet=True]" in names


def test_a_modelled_category_can_be_an_input():
    model = HMM(1, [Poisson("count", inputs="cover"), Categorical("cover")], **QUICK).fit(TABLE)
    drawn = model.sample(6000)[0].groupby("cover")["count"].mean()
    assert_allclose(drawn, TABLE.groupby("cover")["count"].mean(), rtol=0.06)
    ahead = model.forecast_observations(TABLE)["count", "mean"]
    assert_allclose(ahead, TABLE["count"].mean(), rtol=0.01)


def test_numbers_stored_as_text_do_not_become_hundreds_of_levels():
    with pytest.raises(ValueError, match=r"240 levels in 240 rows.* convert it"):
        Mixture(1, Gaussian("y", inputs="x")).fit(TABLE.astype({"x": str}))


@each_regression
@pytest.mark.parametrize("extra", [1.0, 1e9 + 0.1, "one level", 3 * TABLE["x"] + 7])
def test_a_redundant_input_is_no_parameter(build, extra):
    table = TABLE.assign(extra=extra)
    assert build(["x", "extra"]).fit(table).n_parameters() == build("x").fit(table).n_parameters()


def test_a_constant_counts_where_the_intercept_is_frozen():
    held = {"init": {"intercepts": [[0.0]]}, "frozen": ["intercepts"]}
    model = Mixture(1, Gaussian("y", inputs=["x", "one"]), **held).fit(TABLE.assign(one=1.0))
    assert model.n_parameters() == 3


def test_a_later_batch_can_make_an_input_count():
    model = Mixture(1, Gaussian("y", inputs=["x", "wood"]))
    assert model.partial_fit(TABLE[CODE < 2]).n_parameters() == 3
    assert model.partial_fit(TABLE[CODE == 0]).n_parameters() == 3
    assert model.partial_fit(TABLE[CODE == 2]).n_parameters() == 4


def test_no_transition_reads_the_input_of_a_first_row():
    shifted = TABLE.assign(x=TABLE.groupby("id")["x"].shift())
    model = HMM(2, Gaussian("y"), sequence="id", transition_inputs="x", **QUICK).fit(shifted)
    filled = shifted.fillna(5.0)
    assert model.score(shifted) == model.score(filled)
    assert_allclose(model.stream().update(shifted[:60]), model.filter(filled[:60]))
    assert_array_equal(
        model.sample(9, inputs=shifted[:9])[1], model.sample(9, inputs=filled[:9])[1]
    )
    with pytest.raises(ValueError, match="row 60, but the chain needs it"):
        model.stream().update(shifted)
    with pytest.raises(ValueError, match="row 0, but the chain needs it"):
        model.set_params(start="stationary").fit(shifted)


def test_an_input_may_be_missing_with_its_response():
    table = TABLE.copy()
    table.loc[::7, ["y", "x", "cover"]] = None
    model = Mixture(1, Gaussian("y", inputs=["x", "cover"]), missing="marginalize")
    assert model.fit(table).log_likelihood_ == pytest.approx(
        model.fit(table.dropna()).log_likelihood_
    )
    with pytest.raises(ValueError, match="row 0, but impute needs it as an input"):
        model.impute(table)


def autoregression(**settings):
    return HMM(2, Gaussian(lags=2), missing="marginalize", **QUICK | settings)


SERIES = TABLE[["y"]].to_numpy()
GAPPY = np.where(np.isin(np.arange(240), [0, 50, 100, 101, 102, 236])[:, None], np.nan, SERIES)


@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame, da.from_array])
def test_a_lost_reading_leaves_out_only_the_rows_that_need_it(convert):
    rows = np.c_[GAPPY[2:], GAPPY[1:-1], GAPPY[:-2], np.ones(238)]
    rows = rows[~np.isnan(rows).any(axis=1)]
    line, squares, *_ = np.linalg.lstsq(rows[:, 1:], rows[:, 0])
    model = autoregression().set_params(n_components=1).fit(convert(GAPPY))
    assert_allclose(model.parameters_["coefficients"].ravel(), line[:2], rtol=1e-4)
    noise = stats.norm(rows[:, 1:] @ line, np.sqrt(squares / len(rows)))
    assert model.log_likelihood_ == pytest.approx(noise.logpdf(rows[:, 0]).sum())


def test_streams_and_forecasts_pass_over_lost_readings():
    model = autoregression().fit(GAPPY)
    stream = model.stream()
    assert_allclose(np.vstack([stream.update(row) for row in GAPPY]), model.filter(GAPPY))
    p, shares = model.parameters_, model.forecast(GAPPY[:239])[0]
    means = p["intercepts"][:, 0] + p["coefficients"][:, 0] @ GAPPY[[238, 237], 0]
    assert_allclose(model.forecast_observations(GAPPY[:239])[0, "mean"], shares @ means)
    with pytest.raises(ValueError, match="a forecast needs it as a lag"):
        model.forecast_observations(GAPPY[:238])


def test_impute_predicts_each_gap_from_the_rows_before():
    model = autoregression().fit(GAPPY)
    p, posteriors = model.parameters_, model.predict_proba(GAPPY)
    expected = np.r_[p["input means"][::-1], GAPPY[:, 0]]
    for t in np.flatnonzero(np.isnan(GAPPY)):
        lags = expected[t : t + 2][::-1]
        expected[t + 2] = posteriors[t] @ (p["intercepts"][:, 0] + p["coefficients"][:, 0] @ lags)
    assert_allclose(model.impute(GAPPY)[:, 0], expected[2:])


def test_impute_fills_other_columns_in_the_rows_that_serve_as_lags():
    table = TABLE[["y", "count"]].astype(float)
    table.loc[0, "count"] = np.nan
    model = HMM(2, [Gaussian("y", lags=1), Poisson("count")], **QUICK).fit(table[1:])
    rate = model.predict_proba(table)[0] @ model.parameters_["count.rates"]
    assert_allclose(model.impute(table).loc[0, "count"], rate)


@pytest.mark.parametrize("convert", [np.asarray, lambda X: da.from_array(X, chunks=(1, 1))])
def test_a_sequence_no_longer_than_its_lags_adds_nothing(convert):
    lengths, weights = [1, 100, 2, 136, 1], RANDOM.uniform(0.5, 2, 240)
    is_long = np.repeat(np.greater(lengths, 2), lengths)
    X, rest = convert(SERIES), (SERIES[is_long], [100, 136])
    model = autoregression(max_iter=3, tol=1e9).fit(X, lengths, sample_weight=weights)
    assert model.log_likelihood_ == pytest.approx(
        model.score(*rest, sample_weight=weights[is_long])
    )
    assert model.bic(X, lengths) == pytest.approx(model.bic(*rest))
    assert_allclose(
        model.score_sequences(X, lengths), np.insert(model.score_sequences(*rest), [0, 1, 2], 0)
    )
    posteriors = np.asarray(model.predict_proba(X, lengths))
    assert_allclose(posteriors[is_long], model.predict_proba(*rest))
    assert_allclose(posteriors[~is_long], np.tile(model.startprob_, (4, 1)))
    assert_array_equal(np.asarray(model.predict(X, lengths))[is_long], model.predict(*rest))
    assert model.sample_paths(X, 3, lengths=lengths).shape == (3, 240)
    assert_array_equal(model.residuals(X, lengths)[0].isna()[~is_long], True)
    with pytest.raises(ValueError, match="begins at row 0 has 1 rows"):
        model.forecast(X, lengths)


def test_errors_count_rows_past_short_sequences():
    X = np.where(np.arange(240)[:, None] == 77, np.inf, SERIES)
    with pytest.raises(ValueError, match="inf at row 77"):
        autoregression().fit(X, [1, 2, 237])


def test_a_forecast_takes_both_ids_and_lengths():
    model = HMM(1, Gaussian("y"), sequence="id").fit(TABLE)
    assert len(model.forecast_observations(TABLE, [100, 140])) == 5


def test_work_past_a_limit_is_refused_before_it_begins():
    with pytest.raises(ValueError, match="limit of 2,000"):
        HMM(2, Gaussian(lags=10**7)).fit(SERIES)
    with pytest.raises(ValueError, match="at most 50,000"):
        HMM(10**6, durations="poisson").fit(SERIES)
    with pytest.raises(ValueError, match="limit of 10,000,000"):
        HMM(2, Categorical(categories=range(10**12))).fit(SERIES)
    model = autoregression().fit(SERIES)
    with pytest.raises(ValueError, match="limit"):
        model.forecast(SERIES, n_steps=10**10)
    with pytest.raises(ValueError, match="limited to 100,000"):
        model.forecast_observations(SERIES, [4] * 60, n_steps=2000)
