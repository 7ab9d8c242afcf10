"""A frame means what its owner meant: names, categories, units and kinds of frame."""

import datetime
import decimal

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastmix
from fastmix import HMM, GaussianMixture, Mixture
from fastmix.families import Bernoulli, Categorical, Gamma, Gaussian, Poisson, VonMises

LEVELS = np.array([0.0, 100, -50])
CELLS = np.random.default_rng(0).normal(LEVELS, size=(60, 3))
KINDS = {
    "polars": pl.from_pandas,
    "lazy polars": lambda table: pl.from_pandas(table).lazy(),
    "arrow": pa.Table.from_pandas,
    "arrow batch": pa.RecordBatch.from_pandas,
    "dask": lambda table: dd.from_pandas(table, npartitions=3),
}


def probabilities(model):
    return model.parameters_["probabilities"].ravel()


def reloaded(model, folder):
    fastmix.save(model, folder / "model.npz")
    return fastmix.load(folder / "model.npz")


@pytest.mark.parametrize(
    "names",
    [
        [2019, 2020, 2021],
        [1, 2, 3],
        [2, 0, 1],
        [0, 1, 2],
        ["a", 0, "b"],
        [0.5, 1.5, 2.5],
        pd.date_range("2020", periods=3),
        pd.MultiIndex.from_product([["x"], list("abc")]),
    ],
    ids=str,
)
def test_columns_are_found_by_names_of_any_type(names, tmp_path):
    table = pd.DataFrame(CELLS, columns=names)
    for name, mean in zip(table.columns, CELLS.mean(axis=0), strict=True):
        model = reloaded(Mixture(1, Gaussian([name])).fit(table), tmp_path)
        assert model.means_.item() == pytest.approx(mean)
        assert model.score(table.iloc[:, [1, 2, 0]]) == model.score(table) == model.score(CELLS)
    model = Mixture(1, random_state=0).fit(table)
    assert model.score(model.sample(50)[0]) > -6


def test_an_integer_is_a_position_only_where_it_cannot_be_a_name():
    years = pd.DataFrame(CELLS, columns=[2019, 2020, 2021])
    assert Mixture(1, Gaussian(1)).fit(years).means_.item() == pytest.approx(CELLS[:, 1].mean())
    with pytest.raises(ValueError, match=r"no column 0. It has 1, 2, 3"):
        Mixture(1, Gaussian([0, 2])).fit(years.set_axis([1, 2, 3], axis=1))


def test_a_name_may_begin_like_another():
    table = pd.DataFrame(CELLS, columns=["y", "y.1", "y.1.means"])
    model = Mixture(1, [Gaussian(name) for name in table]).fit(table)
    found = [model.parameters_[f"{name}.means"].item() for name in table]
    assert_allclose(found, CELLS.mean(axis=0))


def test_a_repeated_name_matters_only_where_it_is_used():
    table = pd.DataFrame(CELLS.round(), columns=["a", "b", "a"])
    assert Mixture(1, Gaussian("b")).fit(table).n_parameters() == 2
    with pytest.raises(ValueError, match="more than one column 'a'"):
        Mixture(1, Categorical()).fit(table)


@pytest.mark.parametrize("convert", KINDS.values(), ids=KINDS)
def test_other_libraries_frames_keep_their_names(convert):
    table = pd.DataFrame(CELLS, columns=list("abc")).assign(when=pd.date_range("2020", periods=60))
    table.loc[3, "b"] = np.nan
    model = HMM(1, Gaussian("b"), missing="marginalize").fit(convert(table))
    assert model.means_.item() == pytest.approx(table["b"].mean())
    assert model.bic(convert(table[["c", "b"]])) == model.bic(table)
    assert np.asarray(model.impute(convert(table))["b"])[3] == pytest.approx(table["b"].mean())
    assert len(model.residuals(convert(table))["b"]) == len(model.sample(60)[0]["b"])
    plain = GaussianMixture().fit(convert(table[["a", "c"]]))
    with pytest.raises(ValueError, match="feature names"):
        plain.score(convert(table[["c", "a"]]))


ANSWERS, ORDER = ["yes", "no", "no", "maybe", "no", "yes"], ["no", "maybe", "never", "yes"]


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame({"a": pd.Categorical(ANSWERS, ORDER)}),
        pd.DataFrame({"a": pd.Categorical(ANSWERS, ORDER, ordered=True)}),
        pa.Table.from_pandas(pd.DataFrame({"a": pd.Categorical(ANSWERS, ORDER, ordered=True)})),
        pl.DataFrame({"a": pl.Series(ANSWERS, dtype=pl.Enum(ORDER))}),
    ],
)
def test_a_categorical_type_keeps_its_order(table):
    model = Mixture(1, Categorical()).fit(table)
    assert model.categories_["a"].tolist() == ["no", "maybe", "yes"]
    assert_allclose(probabilities(model), np.array([3, 1, 2]) / 6)


@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame, da.from_array])
def test_given_numbers_keep_their_order(convert, monkeypatch):
    monkeypatch.setattr("fastmix._composed.engine_table.MOST_COPIED_CELLS", 0)
    X = convert(np.repeat([1, 2, 3], [10, 20, 70])[:, None])
    model = HMM(1, Categorical(categories=[3, 1, 2])).fit(X)
    assert_allclose(probabilities(model), [0.7, 0.1, 0.2])
    ahead = model.forecast_observations(X, quantiles=[0.05, 0.2, 0.5])[0].iloc[0]
    assert_allclose(ahead[["mean", 0.05, 0.2, 0.5]], [2.6, 1, 2, 3])


DAYS = pd.to_datetime(["2020-03-01", "2020-01-01"])


@pytest.mark.parametrize(
    ("given", "table"),
    [
        (DAYS, pd.DataFrame({"a": DAYS[[1, 1, 1, 0]]})),
        (DAYS.to_numpy("M8[ns]"), pd.DataFrame({"a": DAYS[[1, 1, 1, 0]]})),
        (DAYS.date, pl.DataFrame({"a": DAYS.date[[1, 1, 1, 0]].tolist()})),
        (
            DAYS.tz_localize("Asia/Tokyo"),
            pd.DataFrame({"a": DAYS.tz_localize("Asia/Tokyo")[[1, 1, 1, 0]]}),
        ),
    ],
)
def test_dates_can_be_given_as_categories(given, table):
    model = Mixture(1, Categorical(categories=given)).fit(table)
    assert_allclose(probabilities(model), [0.25, 0.75])


IDS = [2**60 + i for i in (0, 1, 1, 2, 2, 2)]


@pytest.mark.parametrize(
    "X",
    [
        np.array(IDS)[:, None],
        np.array(IDS, np.uint64)[:, None],
        np.array(IDS, np.uint64)[:, None] + np.uint64(2**63),
        da.from_array(np.array(IDS)[:, None], chunks=2),
        [[i, 0.5] for i in IDS],
        pd.DataFrame({"id": pd.array([*IDS, None], "Int64"), "x": 0.5}),
        pl.DataFrame({"id": [*IDS, None]}),
    ],
)
def test_large_integers_stay_distinct(X, monkeypatch):
    monkeypatch.setattr("fastmix._composed.engine_table.MOST_COPIED_CELLS", 0)
    model = Mixture(1, Categorical(0), missing="marginalize", random_state=0).fit(X)
    assert_allclose(probabilities(model), np.array([1, 2, 3]) / 6)
    assert len(set(np.asarray(model.sample(50)[0])[:, 0].tolist())) == 3


@pytest.mark.parametrize(
    "values",
    [
        pd.cut([5, 30, 30, 100], [0, 9, 65, 120]),
        pd.cut(pd.to_datetime(["2020", "2021", "2021", "2024"]), 4),
        pd.to_datetime(["2020", "2021", "2021", "2024"]).as_unit("ns"),
        pd.to_datetime(["2020", "2021", "2021", "2024"]).tz_localize("Europe/Paris"),
        pd.to_timedelta([1, 20, 20, 100], "D"),
        pd.PeriodIndex(["2020", "2021", "2021", "2024"], freq="Q"),
        [datetime.date(2020, month, 1) for month in (1, 2, 2, 3)],
        [decimal.Decimal(text) for text in ("1.5", "2.5", "2.5", "3")],
    ],
)
def test_categories_of_any_type_are_saved(values, tmp_path):
    table = pd.DataFrame({"a": values})
    model = reloaded(Mixture(1, Categorical(), random_state=0).fit(table), tmp_path)
    assert_allclose(np.exp(model.score_samples(table)), [0.25, 0.5, 0.5, 0.25])
    assert np.isfinite(model.score(model.sample(9)[0]))


@pytest.mark.parametrize("kind", [Mixture, HMM])
@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame])
@pytest.mark.parametrize(
    ("family", "usual"), [(Categorical(), 2), (Bernoulli(), 1), (Poisson(), 1)]
)
def test_a_row_without_weight_may_hold_a_value_that_no_other_has(kind, convert, family, usual):
    X, weights = np.r_[usual, np.arange(20) % usual][:, None], np.r_[0, np.ones(20)]
    model, without = (kind(1, family) for _ in range(2))
    model.fit(convert(X), sample_weight=weights)
    assert model.log_likelihood_ == pytest.approx(without.fit(X[1:]).log_likelihood_)
    assert model.n_parameters() == without.n_parameters()


@pytest.mark.parametrize(
    ("family", "values", "message"),
    [
        (Gaussian(), pd.Categorical([11, 23, 42]), "categorical type, but Gaussian needs"),
        (Poisson(), pd.Categorical([11, 23, 42]), "categorical type, but Poisson needs"),
        (VonMises(), [3.0, 45.0, -170.0], "45.0 at row 1, .* Convert degrees"),
        (Gamma(), pd.to_timedelta([1, 2, 3], "s"), "0:00:01 at row 0, .* Convert durations"),
        (Gamma(), pd.date_range("2020", periods=3), "2020-01-01 .* convert dates"),
        (Gamma(), ["1.5", "2", "n/a"], "'n/a' at row 2, .* mark it as missing"),
    ],
)
def test_values_in_another_sense_are_refused(family, values, message):
    with pytest.raises(ValueError, match=message):
        Mixture(1, family).fit(pd.DataFrame({"a": values}))


@pytest.mark.parametrize(
    "model",
    [
        Mixture(2, [Gaussian(0, inputs=1), Gaussian(2)]),
        HMM(2, Gaussian(0, lags=1), transition_inputs=1, start="stationary"),
    ],
)
def test_fitted_parameters_can_start_another_fit(model):
    first = dict(model.set_params(search=False, tol=5, random_state=0).fit(CELLS).parameters_)
    expected = model.score(CELLS)
    assert model.set_params(init=first, max_iter=0).fit(CELLS).score(CELLS) == pytest.approx(
        expected
    )


def test_a_mixture_samples_with_a_seed_of_the_call():
    model = Mixture(1, random_state=0).fit(CELLS)
    assert_array_equal(model.sample(5, random_state=0)[0], model.sample(5)[0])
    assert not np.array_equal(model.sample(5, random_state=1)[0], model.sample(5)[0])


def test_fit_many_takes_polars_groups():
    table = pl.DataFrame({"x": CELLS[:, :2].T.ravel(), "who": ["a"] * 60 + ["b"] * 60})
    models = fastmix.fit_many(Mixture(1, Gaussian("x")), table.group_by("who"))
    assert_allclose([models[who].means_.item() for who in "ab"], CELLS[:, :2].mean(axis=0))
    with pytest.raises(ValueError, match="one table"):
        fastmix.fit_many(Mixture(1), table)


def test_every_edit_reaches_the_next_call():
    table = pd.DataFrame(CELLS, columns=list("abc")).assign(word=["u", "v", "v"] * 20)
    model = HMM(1, [Gaussian("a"), Categorical("word")]).fit(table)
    unedited = model.score(table)
    for holder, key, value in [
        (model.parameters_["a.means"], (0, 0), 3.0),
        (model.parameters_, "a.covariances", [[[9.0]]]),
        (model.categories_["word"], slice(None), ["v", "u"]),
        (model.feature_names_in_, slice(2), ["b", "a"]),
        (vars(model.emission[0]), "columns", ["a", "c"]),
    ]:
        before, holder[key] = np.copy(holder[key]) if isinstance(key, slice) else holder[key], value
        try:
            assert model.score(table.to_numpy()) != unedited
        except ValueError as error:
            assert "shape" in str(error)
        holder[key] = before
        assert model.score(table.to_numpy()) == unedited
