"""Every model is a scikit-learn estimator that refuses bad input and survives a failed fit."""

import copy
import itertools
import pickle
import pickletools
import warnings

import numpy as np
import pandas as pd
import pytest
from model_cases import (
    CONTINUOUS,
    COVARIANCE_TYPES,
    MIXTURES,
    MODELS,
    STRICT,
    agreement,
    assert_parameters,
    each,
    levels,
    objectives,
    unfitted,
)
from numpy.testing import assert_array_equal, assert_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from fastmix.hmm import GMMHMM, GaussianHMM, MultinomialHMM, PoissonHMM, StudentHMM
from fastmix.mixture import BayesianGaussianMixture, GaussianMixture, StudentMixture
from fastmix.vhmm import VariationalCategoricalHMM, VariationalGaussianHMM

pytestmark = STRICT


def fitted(cls, **params):
    X = levels(cls, n=120)[0]
    return unfitted(cls, n_iter=3, **params).fit(X), X


@each(MIXTURES)
@pytest.mark.parametrize("missing", ["error", "marginalize"])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_check_estimator(cls, missing):
    check_estimator(cls(missing=missing))


@each(CONTINUOUS)
def test_pipelines_and_grid_searches(cls):
    X, states = levels()
    pipeline = make_pipeline(StandardScaler(), unfitted(cls))
    name = f"{cls.__name__.lower()}__n_components"
    search = GridSearchCV(pipeline, {name: [1, 3]}, cv=2, error_score="raise").fit(X)
    assert search.best_params_ == {name: 3}
    assert agreement(search.predict(X), states) == 1


@each(MODELS)
def test_fits_repeat_and_owe_nothing_to_earlier_ones(cls):
    (expected, X), before = fitted(cls), np.random.get_state()[1].copy()
    model = clone(expected).set_params(n_components=4)
    model.fit(np.c_[X, X] * 2 if X.shape[1] > 1 else X * 2)
    assert_parameters(model.set_params(n_components=3).fit(X), expected, 0)
    assert_array_equal(objectives(model), objectives(expected))
    assert model.get_params() == unfitted(cls, n_iter=3).get_params()
    assert_equal(copy.deepcopy(model).sample(5), model.sample(5))
    assert_array_equal(np.random.get_state()[1], before)


@each(CONTINUOUS)
def test_refits_with_another_covariance_type(cls):
    for first, second in itertools.permutations(COVARIANCE_TYPES, 2):
        model, X = fitted(cls, covariance_type=first)
        model.set_params(covariance_type=second).fit(X)
        assert_parameters(model, clone(model).fit(X), 0)


@each(MODELS)
def test_every_attribute_edited_in_place_is_seen_by_the_next_call(cls):
    model, X = fitted(cls)
    scores = {model.score(X)}
    for value in vars(model).values():
        if isinstance(value, np.ndarray):
            value[:] = value[::-1].copy()
            assert model.score(X) == copy.deepcopy(model).score(X)
            scores.add(model.score(X))
    assert len(scores) > 1


@each(MODELS)
def test_pickles_hold_public_names_only(cls):
    model, X = fitted(cls)
    payload = pickle.dumps(model.partial_fit(X))
    assert pickle.loads(payload).score(X) == model.score(X)
    words = {word for _, word, _ in pickletools.genops(payload) if isinstance(word, str)}
    assert {word for word in words if "fastmix" in word and "._" in word} == {"fastmix._public"}
    assert {word for word in words if word.startswith("_")} <= {"_reconstruct", "_frombuffer"}


@each(MODELS)
def test_data_frames(cls):
    expected, X = fitted(cls)
    frame = pd.DataFrame(X).add_prefix("x").convert_dtypes()
    model = clone(expected).fit(frame)
    assert_parameters(model, expected, 0)
    assert model.feature_names_in_.tolist() == frame.columns.tolist()
    assert model.score(frame) == expected.score(X)
    if cls in MIXTURES:
        with pytest.raises(ValueError, match="feature names"):
            model.predict(frame.add_prefix("other"))
    else:
        assert model.score(frame.add_prefix("other")) == expected.score(X)
    if X.shape[1] > 1:
        with pytest.raises(ValueError, match="feature names"):
            model.predict(pd.DataFrame(X, columns=frame.columns[::-1]))
    assert not hasattr(model.fit(X), "feature_names_in_")


@each([cls for cls in MODELS if cls is not MultinomialHMM])
def test_masked_cells_and_pandas_na_are_missing(cls):
    model, X = fitted(cls, missing="marginalize")
    gaps = np.arange(X.size).reshape(X.shape) % 7 == 0
    expected = model.score(np.where(gaps, np.nan, X))
    assert model.score(np.ma.masked_array(X, gaps)) == expected
    assert model.score(pd.DataFrame(X).convert_dtypes().mask(gaps)) == expected


@each(MODELS)
def test_running_out_of_iterations_is_not_convergence(cls):
    X, model = levels(cls, gap=2.0)[0], unfitted(cls, n_iter=2).set_params(tol=1e-9)

    def converged():
        return model.converged_ if cls in MIXTURES else model.monitor_.converged

    with pytest.warns(ConvergenceWarning):
        model.fit(X)
    assert not converged()
    with warnings.catch_warnings(action="error"):
        model.set_params(tol=1e6).fit(X)
    assert converged()


@each(MODELS)
def test_an_unfitted_model_says_so(cls):
    X, model = levels(cls)[0], cls()
    for name in {
        "predict",
        "score",
        "score_samples",
        "bic",
        "impute",
        "filter",
        "score_predictive",
    }:
        if hasattr(model, name):
            with pytest.raises(NotFittedError):
                getattr(model, name)(X)
    for name in {"sample", "stream", "n_parameters", "credible_intervals"} & set(dir(cls)):
        with pytest.raises(NotFittedError):
            getattr(model, name)()


def with_cell(X, value):
    X = X.astype(float)
    X[77, -1] = value
    return X


@each(MODELS)
def test_bad_rows_are_refused_and_the_model_stays(cls):
    model, X = fitted(cls)
    before = pickle.dumps(model)
    for rows, message in [
        (with_cell(X, np.nan), "NaN at row 77.*missing='marginalize'"),
        (with_cell(X, -np.inf), "infinity at row 77"),
        (X[:0], "0 sample"),
        (X[:, :0], "0 feature"),
        (X[:, 0], "Reshape"),
        (X[None], "dim 3"),
        (X + 1j, "Complex"),
        ([["a"] * X.shape[1]] * 5, "strings"),
    ]:
        for name in ("fit", "partial_fit", "score", "predict", "predict_proba"):
            with pytest.raises(ValueError, match=message):
                getattr(model, name)(rows)
    for method in (model.partial_fit, model.score, model.predict):
        with pytest.raises(ValueError, match="features"):
            method(np.c_[X, X])
    with pytest.raises(TypeError, match=r"[sS]parse"):
        model.fit(sparse.csr_array(X))
    assert_equal(state(model), state(pickle.loads(before)))


def state(model):
    return vars(model) | {"monitor_": repr(getattr(model, "monitor_", None))}


@each([GaussianMixture, GaussianHMM])
@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("sample_weight", w) for w in ([1, 2], -1, 0, np.nan, np.inf, np.ones((120, 1)))),
        *(("labels", np.full(120, z)) for z in (3, -2, 0.5, np.nan, "walk")),
        ("labels", [0, 1]),
    ],
)
def test_bad_weights_and_labels(cls, name, value):
    with pytest.raises(ValueError, match=name):
        unfitted(cls).fit(levels(n=120)[0], **{name: value})


@pytest.mark.parametrize(
    ("cls", "name", "value"),
    [
        *(
            (cls, "n_components", k)
            for cls in (GaussianMixture, GaussianHMM)
            for k in (0, 2.5, None)
        ),
        *((cls, "covariance_type", "diagonal") for cls in CONTINUOUS),
        *((cls, "missing", "drop") for cls in (GaussianMixture, PoissonHMM)),
        *((cls, "dof", dof) for cls in (StudentMixture, StudentHMM) for dof in (0, [1, 2], np.inf)),
        (GaussianMixture, "reg_covar", -1),
        (GaussianMixture, "init_params", "stmc"),
        (BayesianGaussianMixture, "weight_concentration_prior_type", "flat"),
        (BayesianGaussianMixture, "degrees_of_freedom_prior", 0.5),
        (GaussianHMM, "n_init", 0),
        (GaussianHMM, "n_iter", -1),
        (GaussianHMM, "tol", np.nan),
        (GaussianHMM, "params", None),
        (GaussianHMM, "algorithm", "best"),
        (GaussianHMM, "implementation", "fast"),
        (GaussianHMM, "min_covar", -1),
        (GaussianHMM, "transmat_prior", [1, 2]),
        (GaussianHMM, "means_weight", -1),
        (GaussianHMM, "covars_prior", -1e3),
        (GMMHMM, "n_mix", 0),
        (GMMHMM, "means_weight", -1),
        (PoissonHMM, "lambdas_prior", -1e6),
        (PoissonHMM, "lambdas_weight", -1e6),
        (VariationalGaussianHMM, "dof_prior", 0.5),
        (VariationalCategoricalHMM, "emissionprob_prior", 0),
    ],
)
def test_bad_parameters_are_named(cls, name, value):
    with pytest.raises(ValueError, match=name):
        unfitted(cls).set_params(**{name: value}).fit(levels(cls)[0])


@each(CONTINUOUS)
def test_data_that_cannot_be_fitted(cls):
    X = levels()[0]
    for rows, message in [
        (X[:2], "n_samples|too few"),
        (X * 1e200, "overflow"),
        (X * [1, np.nan], "Column 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            unfitted(cls, missing="marginalize").fit(rows)


@each(MODELS)
def test_a_fit_that_fails_midway_leaves_the_model(cls, monkeypatch):
    model, X = fitted(cls, verbose=1, **({"verbose_interval": 1} if cls in MIXTURES else {}))
    before, lines = copy.deepcopy(state(model)), iter(range(6))

    def interrupted(*args, **options):
        if next(lines, None) is None:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("builtins.print", interrupted)
        model.set_params(n_init=3).fit(pd.DataFrame(X[::-1] * 2).add_prefix("x"))
    assert_equal(state(model.set_params(n_init=1)), before)


@each([GaussianMixture, GaussianHMM])
def test_progress(cls, capsys):
    unfitted(cls).fit(levels()[0], progress=True)
    assert "EM" in capsys.readouterr().err


@each(MODELS)
def test_strict_floating_point_settings_do_not_matter(cls):
    X = levels(cls, gap=40.0)[0]
    with np.errstate(all="raise"):
        model = unfitted(cls, 4).fit(X).partial_fit(X)
        assert np.isfinite(
            [model.score(X), model.predict_proba(X).sum(), model.sample(9)[0].sum()]
        ).all()


@pytest.mark.parametrize(
    ("cls", "name"), [(GaussianMixture, "_m_step"), (GaussianHMM, "_do_estep")]
)
def test_an_override_that_would_be_ignored_is_refused(cls, name):
    with pytest.raises(TypeError, match=name):
        type("Custom", (cls,), {name: lambda self: None})
