"""Products of families under both structures, against SciPy and the textbook recursions."""

import pickle

import dask.array as da
import numpy as np
import pytest
from composed_cases import (
    LENGTHS,
    Exponential,
    animals,
    forward_backward,
    three_families,
    three_log_densities,
)
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from scipy.special import logsumexp
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastmix
from fastmix import HMM, Mixture
from fastmix.families import Categorical, Gaussian, Multinomial, Poisson, Student
from fastmix.hmm import GaussianHMM
from fastmix.selection import ModelSelector

QUICK = {"search": False, "random_state": 0}


def hmm(**settings):
    return HMM(2, three_families(), sequence="who", missing="marginalize", **QUICK | settings)


def mixture(**settings):
    return Mixture(2, three_families(), missing="marginalize", **QUICK | settings)


@pytest.mark.parametrize("gaps", [False, True])
def test_a_mixture_scores_as_scipy_does(gaps):
    table, _ = animals(gaps=gaps)
    model = mixture().fit(table)
    joint = three_log_densities(model.parameters_, table) + np.log(model.weights_)
    expected = logsumexp(joint, axis=1)
    assert_allclose(model.score_samples(table), expected, rtol=1e-12, atol=1e-13)
    assert_allclose(model.predict_proba(table), np.exp(joint - expected[:, None]), atol=1e-12)
    assert model.log_likelihood_ == pytest.approx(expected.sum(), rel=1e-12)
    assert model.n_parameters() == 1 + 2 * (2 + 3 + 1 + 2)
    assert model.bic(table) == pytest.approx(17 * np.log(400) - 2 * expected.sum())
    assert model.aic(table) == pytest.approx(34 - 2 * expected.sum())


@pytest.mark.parametrize("gaps", [False, True])
def test_an_hmm_scores_as_the_recursions_do(gaps):
    table, states = animals(gaps=gaps)
    model = hmm().fit(table)
    scores = three_log_densities(model.parameters_, table)
    total, posteriors = forward_backward(model, scores, LENGTHS)
    assert model.log_likelihood_ == pytest.approx(total, rel=1e-12)
    assert model.score(table.drop(columns="who"), LENGTHS) == pytest.approx(total, rel=1e-12)
    assert_allclose(model.predict_proba(table), posteriors, atol=1e-10)
    assert model.bic(table) == pytest.approx(19 * np.log(400) - 2 * total)
    assert (model.predict(table) == states).mean() > 0.97
    assert model.forecast(table, n_steps=4).shape == (3, 4, 2)


def test_no_small_change_of_a_parameter_raises_the_likelihood():
    table, _ = animals(gaps=True)
    model = hmm(tol=1e-8).fit(table)
    for name in ("a.means", "a.covariances", "count.rates"):
        for factor in (0.999, 1.001):
            changed = pickle.loads(pickle.dumps(model))
            changed.parameters_[name][0] *= factor
            assert changed.score(table) < model.log_likelihood_


def test_one_gaussian_iterates_as_the_drop_in_class_does():
    X = animals()[0][["a", "b"]].to_numpy()
    peer = GaussianHMM(2, "full", n_iter=0, covars_prior=0, random_state=0).fit(X)
    init = {"initial": peer.startprob_, "transitions": peer.transmat_}
    init |= {"means": peer.means_, "covariances": peer.covars_}
    with pytest.warns(ConvergenceWarning):
        model = HMM(2, init=init, max_iter=2, tol=0).fit(X)
        peer.set_params(n_iter=2, init_params="", tol=0).fit(X)
    assert (model.n_iter_, model.converged_) == (2, False)
    assert_allclose(model.means_, peer.means_, rtol=1e-12)
    assert_allclose(model.transmat_, peer.transmat_, rtol=1e-12)


@pytest.mark.parametrize("make", [hmm, mixture])
def test_states_are_in_order_for_every_seed_unless_the_user_numbers_them(make):
    table, states = animals()
    for seed in range(4):
        means = make(random_state=seed).fit(table).parameters_["a.means"]
        assert_allclose(means[:, 0], [0, 3], atol=0.3)
    labels = np.where(np.arange(400) % 20, -1, 1 - states)
    for model in (
        make().fit(table, labels=labels),
        make(init={"count.rates": [[7], [2]]}).fit(table),
    ):
        assert_allclose(model.parameters_["a.means"][:, 0], [3, 0], atol=0.3)


def test_frozen_parameters_stay_and_are_not_counted():
    table, _ = animals()
    init = {"count.rates": [[1.5], [8.0]], "transitions": [[0.8, 0.2], [0.3, 0.7]]}
    model = hmm(init=init, frozen=list(init)).fit(table).partial_fit(table)
    assert_equal({name: model.parameters_[name].tolist() for name in init}, init)
    assert model.n_parameters() == 15
    heavy = Mixture(2, Student("a", fit_dof=True), init={"dof": [5, 5]}, frozen=["dof"], **QUICK)
    assert_array_equal(heavy.fit(table).parameters_["dof"], [5, 5])


def test_weights_repeat_rows():
    table, _ = animals(gaps=True)
    weights = np.arange(400) % 3
    weighted = mixture(tol=1e-9).fit(table, sample_weight=weights)
    repeated = mixture(tol=1e-9).fit(table.loc[table.index.repeat(weights)])
    assert weighted.log_likelihood_ == pytest.approx(repeated.log_likelihood_, abs=1e-6)


@pytest.mark.parametrize("make", [hmm, mixture])
def test_batches_approach_the_whole_fit(make):
    batches = [animals(seed, gaps=True)[0] for seed in range(8)]
    model, held_out = make().partial_fit(batches[0][:60]), animals(99)[0]
    first = model.score(held_out)
    for batch in batches:
        model.partial_fit(batch)
    assert model.score(held_out) > first
    assert_allclose(model.parameters_["count.rates"], [[2], [7]], atol=0.25)
    assert model.statistics_["weight"] == pytest.approx(60 + 8 * 400)


def test_edits_count():
    table, _ = animals()
    model = hmm().fit(table)
    model.parameters_["a.covariances"] *= 2
    model.transmat_ = np.array([[0.5, 0.5], [0.2, 0.8]])
    expected = forward_backward(model, three_log_densities(model.parameters_, table), LENGTHS)[0]
    assert model.score(table) == pytest.approx(expected, rel=1e-12)
    model.parameters_["word.probabilities"] = np.full((2, 2), 0.5)
    with pytest.raises(ValueError, match=r"'word.probabilities' should have the shape of \(2, 3\)"):
        model.score(table)


def test_a_failed_fit_leaves_the_model():
    table, _ = animals()
    model = hmm().fit(table)
    before = model.score(table)
    with pytest.raises(ValueError, match="'count' has -1"):
        model.fit(table[table.columns[::-1]].assign(count=-1, word="new"))
    assert model.score(table) == before
    with pytest.raises(NotFittedError):
        hmm().score(table)


def test_a_family_in_numpy_works_beside_others_with_gaps():
    table, states = animals()
    table["wait"] = np.random.RandomState(0).exponential(1 + 9 * states)
    table.loc[100:260, "wait"] = np.nan  # more than a whole tile
    families = [Gaussian("a"), Exponential("wait")]
    model = HMM(2, families, missing="marginalize", tol=1e-9, **QUICK).fit(table)
    seen, posteriors = table["wait"].notna(), model.predict_proba(table)
    expected = table["wait"][seen] @ posteriors[seen] / posteriors[seen].sum(axis=0)
    assert_allclose(model.parameters_["wait.scales"], expected, rtol=1e-5)
    assert_allclose(model.partial_fit(table).parameters_["wait.scales"], expected, rtol=1e-4)
    alone = Mixture(2, Exponential("wait"), **QUICK).fit(table[seen])
    assert alone.parameters_["scales"][1] > 3 * alone.parameters_["scales"][0]
    with pytest.raises(ValueError, match=r"'a' has -.* Exponential needs numbers that are not neg"):
        Mixture(2, Exponential("a")).fit(table)


@pytest.mark.parametrize("make", [hmm, mixture])
def test_samples_are_tables_that_give_the_model_back(make):
    model = make().fit(animals()[0])
    table, states = model.sample(4000)
    again = make().fit(table, labels=states)
    for name in ("a.means", "count.rates", "word.probabilities"):
        assert_allclose(again.parameters_[name], model.parameters_[name], atol=0.2)


def test_imputation_fills_each_family_with_its_means():
    table, _ = animals(gaps=True)
    model = HMM(2, [Poisson("count"), Gaussian(["a", "b"], covariance="diag")], **QUICK)
    model.set_params(missing="marginalize").fit(table)
    filled, posteriors = model.impute(table), model.predict_proba(table)
    for name, means in [
        ("count", model.parameters_["count.rates"][:, 0]),
        ("b", model.parameters_["a.means"][:, 1]),
    ]:
        assert_allclose(filled[name], np.where(table[name].isna(), posteriors @ means, table[name]))
    assert filled["unused"].isna().all() and table["b"].isna().any()
    with pytest.raises(ValueError, match="'word' has missing values, but Categorical has no mean"):
        mixture().fit(table).impute(table)


def test_a_stream_takes_frames_series_and_dicts():
    table, _ = animals(gaps=True)
    model = hmm().fit(table)
    stream = model.stream()
    answers = [stream.update(table[:20]), stream.update(table[:0]), stream.update(table.iloc[20])]
    with pytest.raises(ValueError, match="category 'dog'"):
        stream.update(table.iloc[21].to_dict() | {"word": "dog"})
    answers.append(stream.update(table.iloc[21].to_dict()))
    assert_allclose(np.vstack(answers), model.filter(table)[:22], atol=1e-12)


def numeric_animals():
    table, _ = animals(gaps=True)
    table["word"] = table["word"].map({"ant": -5, "bee": 10, "cat": 700})
    table["who"] = np.repeat([3, 1, 2], LENGTHS)
    families = [Gaussian([1, 4]), Poisson(3), Categorical(5)]
    return table.drop(columns="when").to_numpy(float), families


@pytest.mark.parametrize("kind", ["array", "memory map", "dask"])
def test_arrays_of_every_kind_fit_as_the_frame_does(kind, tmp_path, monkeypatch):
    X, families = numeric_animals()
    expected = hmm(tol=1e-8).fit(animals(gaps=True)[0])
    if kind == "memory map":
        monkeypatch.setattr("fastmix._composed.engine_table.MOST_COPIED_CELLS", 0)
        np.save(tmp_path / "X.npy", X)
        X = np.load(tmp_path / "X.npy", mmap_mode="r")
    if kind == "dask":
        X = da.from_array(X, chunks=(200, 3))
    model = hmm(tol=1e-8).set_params(emission=families, sequence=0).fit(X)
    assert model.log_likelihood_ == pytest.approx(expected.log_likelihood_, abs=1e-6)
    assert_array_equal(model.predict(X), expected.predict(animals(gaps=True)[0]))
    assert model.categories_[5].tolist() == [-5, 10, 700]


@pytest.mark.parametrize("make", [hmm, mixture])
def test_files_and_pickles_keep_the_model(make, tmp_path):
    table, _ = animals()
    model = make().fit(table)
    fastmix.save(model, tmp_path / "model.npz")
    assert b"fastmix.families._" not in pickle.dumps(model.emission[1])
    for copy in (fastmix.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model))):
        assert copy.emission == model.emission
        assert_array_equal(copy.predict_proba(table), model.predict_proba(table))
        assert copy.partial_fit(table).score(table) == clone(model).fit(table).partial_fit(
            table
        ).score(table)


def test_a_grid_can_set_a_familys_settings():
    model = Mixture(2, Gaussian(["a", "b"]))
    varied = clone(model).set_params(emission__covariance="diag", **QUICK)
    assert varied.fit(animals()[0]).covariances_.shape == (2, 2)
    assert model.get_params()["emission__covariance"] == "full"
    with pytest.raises(ValueError, match="no setting 'regulariser'"):
        varied.set_params(emission__regulariser=None)


def test_multinomial_counts_beside_a_column_with_gaps():
    table, states = animals(gaps=True)
    table["hits"] = np.random.RandomState(0).binomial(10, 0.2 + 0.6 * states)
    table["misses"] = 10 - table["hits"]
    families = [Multinomial(["hits", "misses"]), Gaussian("a")]
    model = Mixture(2, families, missing="marginalize", **QUICK).fit(table)
    assert_allclose(model.parameters_["hits.probabilities"][:, 0], [0.2, 0.8], atol=0.03)
    uneven = table.assign(misses=table["misses"] + states)
    uneven.loc[:2, ["hits", "misses"]] = np.nan
    assert clone(model).fit(uneven).residuals(uneven)["hits"].isna().sum() == 3
    with pytest.raises(ValueError, match="only some are at row 130"):
        model.score(table.assign(hits=table["hits"].mask(table.index == 130)))


def test_the_selector_keeps_the_sequences_of_a_column():
    table, _ = animals()
    selector = ModelSelector(hmm(), {"n_components": [1, 2]}).fit(table)
    assert selector.best_estimator_.log_likelihood_ == pytest.approx(
        hmm().fit(table).log_likelihood_, abs=0.01
    )


@pytest.mark.filterwarnings("error")
def test_a_search_runs_on_gathered_rows(monkeypatch):
    X, families = numeric_animals()
    model = hmm(search=True).set_params(emission=families, sequence=0)
    expected = clone(model).fit(X.astype(np.float32)).log_likelihood_
    monkeypatch.setattr("fastmix._composed.engine_table.MOST_COPIED_CELLS", 0)
    assert model.fit(X.astype(np.float32)).log_likelihood_ == pytest.approx(expected, abs=0.01)


def test_a_start_that_thousands_of_sequences_share_is_not_hedged():
    random = np.random.RandomState(0)
    X = random.normal(8 * random.randint(2, size=(2000, 3)) * [0, 1, 1]).reshape(-1, 1)
    fits = [HMM(2, search=search, random_state=0).fit(X, [3] * 2000) for search in (True, False)]
    assert fits[0].log_likelihood_ == pytest.approx(fits[1].log_likelihood_, abs=0.01)


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks([Mixture(random_state=0)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", [Mixture, HMM])
def test_a_row_without_weight_may_be_impossible(kind):
    random = np.random.default_rng(0)
    X = np.c_[random.normal(np.repeat([0, 5], 60)), np.r_[random.integers(2, size=119), 7]]
    model = kind(2, [Gaussian(0), Categorical(1)], random_state=0)
    without = model.fit(X[:-1]).log_likelihood_
    model.fit(X, sample_weight=X[:, 1] < 7)
    assert model.log_likelihood_ == pytest.approx(without, abs=0.05)
