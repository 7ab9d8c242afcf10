"""Reading frames and arrays, and the errors for what cannot be read."""

import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from composed_cases import animals, three_families
from numpy.testing import assert_allclose, assert_array_equal

from fastmix import HMM, Mixture
from fastmix._core.dataset import Dataset
from fastmix._core.emissions import Emission
from fastmix._core.independent import rows
from fastmix._core.view import Pick, View
from fastmix._kernels import kernels
from fastmix.families import Categorical, Gaussian, Poisson
from fastmix.hmm import CategoricalHMM, GaussianHMM

TABLE = animals()[0]


def hmm(**settings):
    defaults = {"emission": three_families(), "sequence": "who", "search": False, "random_state": 0}
    return HMM(2, **defaults | settings)


def edited(column, row, value):
    table = TABLE.astype({column: object if isinstance(value, str) else float})
    table.loc[row, column] = value
    return table


def test_every_kind_of_frame_gives_the_same_fit():
    table = animals(gaps=True)[0]
    expected = hmm(missing="marginalize").fit(table)
    cells = table.drop(columns="when").astype(object)
    polars = pl.DataFrame(cells.where(cells.notna(), None).to_dict("list"))
    for other in (
        table.convert_dtypes(),
        table.astype({"word": "category", "who": "category"}),
        table.astype(object),
        polars,
        polars.cast({"word": pl.Categorical, "count": pl.Int32}),
    ):
        model = hmm(missing="marginalize").fit(other)
        assert model.log_likelihood_ == expected.log_likelihood_
        assert model.score(table[table.columns[::-1]]) == expected.score(other)
    assert isinstance(model.sample(5)[0], pl.DataFrame)
    filled = hmm(emission=Gaussian("a"), missing="marginalize").fit(polars).impute(polars)
    assert filled["a"].null_count() == 0 < filled["b"].null_count()


def test_no_library_of_frames_is_imported_for_arrays():
    code = """if True:
        import sys
        class Absent:
            def find_spec(name, *others):
                if name in ("pandas", "polars"):
                    raise ModuleNotFoundError(name)
        sys.meta_path.insert(0, Absent)
        import fastmix
        from fastmix.families import Categorical, Gaussian
        rows = [[0.1, "a"], [0.2, "b"], [5.0, "b"], [5.3, "b"]]
        model = fastmix.Mixture(2, [Gaussian(0), Categorical(1)], random_state=0).fit(rows)
        assert model.predict(rows).tolist() == [0, 0, 1, 1]
    """
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_family_without_columns_takes_the_rest():
    table = TABLE[["a", "who", "count", "b"]]
    rest = hmm(emission=[Gaussian(), Poisson("count")]).fit(table)
    named = hmm(emission=[Gaussian([0, -1]), Poisson(2)]).fit(table)
    assert rest.log_likelihood_ == named.log_likelihood_


def test_a_categorical_type_may_hold_fractions():
    table = pd.DataFrame({"dose": pd.Categorical([0.5, 1.5, 1.5, 1.5])})
    assert_allclose(
        Mixture(1, Categorical()).fit(table).parameters_["probabilities"], [[0.25, 0.75]]
    )


def test_declared_categories_allow_for_later_batches():
    family = Categorical(["word", "who"], categories=[*"xyz", "ant", "bee", "cat"])
    model = Mixture(1, family).partial_fit(TABLE[:100]).partial_fit(TABLE[300:])
    assert model.categories_["who"].tolist() == ["x", "y", "z", "ant", "bee", "cat"]
    assert (model.parameters_["who.probabilities"][0] > 0).tolist() == [1, 0, 1, 0, 0, 0]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (edited("count", 7, -1), "'count' has -1.0 at row 7, but Poisson needs whole numbers"),
        (edited("count", 399, 0.5), "'count' has 0.5 at row 399"),
        (edited("b", 200, np.inf), "'b' has inf at row 200, but Gaussian needs finite numbers"),
        (edited("b", 3, np.nan), r"'b' has a missing value \(NaN\) at row 3.*marginalize"),
        (edited("b", 3, "n/a"), "'b' has 'n/a' at row 3, which is not a number"),
        (edited("word", 9, "dog"), "'word' has the category 'dog' at row 9"),
        (edited("who", 9, "z"), "Sequence 'x' of column 'who' begins again at row 10"),
        (TABLE.assign(who=np.nan), "'who' has no sequence id at row 0"),
        (TABLE.drop(columns="count"), "X has no column 'count'. It has 'when', 'who'"),
        (np.zeros((5, 2)), "X has 2 features, but HMM is expecting 7"),
    ],
)
def test_bad_cells_and_columns_are_named(table, message):
    model = hmm().fit(TABLE)
    with pytest.raises(ValueError, match=message):
        model.score(table)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"emission": None}, "'when' has .* at row 0, which is not a number"),
        ({"emission": Gaussian}, "emission must be a family"),
        ({"emission": Gaussian("c")}, "X has no column 'c'"),
        ({"emission": Gaussian(7)}, "X has no column 7: it has 7"),
        ({"emission": [Gaussian(), Poisson()]}, "Only one family can take the remaining"),
        ({"emission": [Gaussian("a"), Poisson("a")]}, "'a' is modelled twice"),
        ({"emission": Categorical("a")}, "'a' has .* Categorical needs whole numbers or strings"),
        ({"emission": Gaussian("unused"), "missing": "marginalize"}, "'unused' of X has no obs"),
        ({"emission": Categorical("word", categories="ant")}, "categories must be a list"),
        ({"sequence": "id"}, "X has no column 'id'"),
        ({"init": {"means": 0}}, "no parameter 'means' to fit. It has .*'a.means'"),
        ({"init": {"a.means": np.zeros((2, 3))}}, r"'a.means' should have the shape of \(2, 2\)"),
        ({"frozen": ["initial"]}, "'initial' needs a value in init"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        hmm(**settings).fit(TABLE)


def test_two_columns_of_one_name_are_refused():
    with pytest.raises(ValueError, match="more than one column 'a'"):
        Mixture(2, Gaussian("a")).fit(pd.DataFrame(np.eye(3), columns=["a", "b", "a"]))


@pytest.mark.parametrize("model", [GaussianHMM(2), CategoricalHMM(2), HMM(2)], ids=repr)
@pytest.mark.parametrize("shapes", [[(5, 1), (5, 1)], [(5, 1), (7, 1)], [(5,), (7,)]])
def test_a_list_of_sequences_is_told_about_lengths(model, shapes):
    with pytest.raises(ValueError, match=r"np.concatenate\(sequences\), lengths="):
        model.fit([np.zeros(shape, int) for shape in shapes])


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int16])
@pytest.mark.parametrize("order", "CF")
def test_kernels_gather_lags_within_sequences_and_code_categories(dtype, order):
    lengths = [3, 300, 4, 130]
    source = np.random.RandomState(0).randint(9, size=(sum(lengths), 3)).astype(dtype, order=order)
    picks = [Pick(2), Pick(0, 2), Pick(2, 1), Pick(1, 0, np.array([1.0, 4, 8]))]
    codes = np.array([-1, 0, -1, -1, 1, -1, -1, -1, 2])
    expected = np.vstack(
        [
            np.c_[part[2:, 2], part[:-2, 0], part[1:-1, 2], codes[part[2:, 1].astype(int)]]
            for part in np.split(source, np.cumsum(lengths)[:-1])
        ]
    )
    view = View(source, picks, np.cumsum([0, *np.subtract(lengths, 2)]), 2)
    assert_array_equal(view[:], expected)
    assert_array_equal(kernels.copy_of_rows(Dataset(view).rows), expected)
    assert_array_equal(rows("log_densities", Emission(4, 4), Dataset(view)), expected)
    assert_allclose(Dataset(view).of_columns(slice(1, 3)).means, expected[:, 1:3].mean(axis=0))
    with pytest.raises(ValueError, match="do not fit the table"):
        Dataset(View(source[1:], picks, view.bounds, 2))


@pytest.mark.parametrize("n_categories", [1, 8, 40])
def test_kernels_code_gaps_and_strangers(n_categories):
    categories = 3.0 * np.arange(n_categories) - 2
    cells = np.tile([*categories, np.nan, np.inf, -np.inf, 0.5], 9)
    view = View(cells[:, None], [Pick(0, 0, categories)], np.array([0, len(cells)]), 0)
    expected = np.tile([*range(n_categories), np.nan, -1, -1, -1], 9)
    assert_array_equal(kernels.copy_of_rows(Dataset(view, accept="any").rows)[:, 0], expected)
