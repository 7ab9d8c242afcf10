"""Every family's density and M-step against SciPy, and its use with every feature."""

import copy
import pickle

import dask.array as da
import numpy as np
import pytest
from family_cases import CASES, CHAIN
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax
from sklearn.base import clone

import fastmix
from fastmix.families import Categorical, Multinomial
from fastmix.selection import ModelSelector

pytestmark = [
    pytest.mark.parametrize("case", CASES.values(), ids=CASES),
    pytest.mark.filterwarnings("error::RuntimeWarning"),
]


@pytest.mark.parametrize("gaps", [False, True])
def test_densities_are_scipys(case, gaps):
    table, _ = case.table(gaps=gaps)
    model = case.mixture(init=case.truth | {"weights": [0.5, 0.5]}, max_iter=0).fit(table)
    joint = case.log_densities(case.truth, table) + np.log(0.5)
    assert_allclose(model.score_samples(table), logsumexp(joint, axis=1), rtol=1e-11, atol=1e-12)
    assert_allclose(model.predict_proba(table), softmax(joint, axis=1), rtol=1e-9, atol=1e-300)


@pytest.mark.parametrize("held", [slice(0), slice(1), slice(1, None)], ids=str)
def test_a_weighted_fit_to_known_states_is_where_scipys_likelihood_is_highest(case, held):
    table, states = case.table(gaps=True)
    weights = np.random.RandomState(1).uniform(0, 2, len(table))
    frozen = list(case.truth)[held]
    init = {name: case.truth[name] for name in frozen}
    model = case.mixture(init=init, frozen=frozen, tol=1e-10, search=False)
    fitted = model.fit(table, sample_weight=weights, labels=states).parameters_

    def likelihood(parameters):
        return weights @ case.log_densities(parameters, table)[np.arange(len(table)), states]

    highest, random = likelihood(fitted), np.random.RandomState(0)
    for name in case.truth:
        if name in frozen:
            assert_array_equal(fitted[name], init[name])
            continue
        for _ in range(3):
            change = case.tied(name, 1e-4 * random.normal(size=fitted[name].shape) * fitted[name])
            if fitted[name].ndim == 3 and name == "covariances":
                change += change.swapaxes(1, 2)
            if name == "probabilities" and isinstance(case.family, Categorical | Multinomial):
                change -= change.mean(axis=1, keepdims=True)
            for sign in (-1, 1):
                assert likelihood(fitted | {name: fitted[name] + sign * change}) < highest


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_no_step_from_a_poor_start_lowers_the_likelihood(case):
    table, _ = case.table(gaps=True)
    poor = dict(case.truth)
    for name in poor.keys() - {"probabilities"}:
        poor[name] = case.tied(name, (np.transpose(poor[name]) * [0.2, 3]).T)
    history = [
        case.hmm(init=poor | CHAIN, max_iter=n, tol=0, search=False).fit(table).log_likelihood_
        for n in range(9)
    ]
    assert np.diff(history).min() > -1e-9
    assert history[-1] > history[0]


def test_the_default_fit_is_as_good_as_one_from_the_truth(case):
    table, _ = case.table(gaps=True)
    from_truth = case.hmm(init=case.truth | CHAIN).fit(table)
    model = case.hmm().fit(table)
    assert model.converged_
    assert model.log_likelihood_ > from_truth.log_likelihood_ - 1


def test_samples_come_from_the_density(case):
    """Twice the gain of a fit over the truth is about chi-squared, with its degrees of freedom."""
    table, states = case.table(4000)
    model = case.mixture(search=False).fit(table, labels=states)
    gain = case.log_densities(model.parameters_, table) - case.log_densities(case.truth, table)
    assert 0 < 2 * gain[np.arange(len(table)), states].sum() < model.n_parameters() + 20


def test_batches_are_remembered(case):
    model = case.hmm(search=False)
    for seed in range(12):
        table, states = case.table(200, seed, gaps=True)
        model.partial_fit(table, labels=states)
    forgetful = copy.deepcopy(model)
    del forgetful.statistics_
    (table, states), held_out = case.table(15, seed=50), case.table(3000, seed=99)[0]
    scores = [m.partial_fit(table, labels=states).score(held_out) for m in (model, forgetful)]
    truth = case.hmm(init=case.truth | CHAIN, max_iter=0).fit(held_out).log_likelihood_
    assert scores[0] > truth - 60 > scores[1]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_streams_dask_and_files_agree(case, tmp_path):
    table, _ = case.table(gaps=True)
    model = case.hmm(init=case.truth | CHAIN, max_iter=2, search=False).fit(table, [200, 100])
    stream = model.stream()
    answers = np.vstack([stream.update(table[:7]), stream.update(table[7:])])
    assert_allclose(answers, model.filter(table), atol=1e-12)
    fastmix.save(model, tmp_path / "model.npz")
    expected = copy.deepcopy(model).partial_fit(table).score(table)
    for other in (fastmix.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model))):
        assert other.partial_fit(table).score(table) == expected
    settings = {"columns": table.columns.get_indexer(case.columns).tolist()}
    for name in ("inputs", "shared"):
        if columns := getattr(case.family, name, None):
            settings[name] = table.columns.get_indexer(np.ravel(columns)).tolist()
    settings |= {name: table.columns.get_loc(c) for name, c in case.family.known_columns().items()}
    distributed = clone(model).set_params(emission=clone(case.family).set_params(**settings))
    distributed.fit(da.from_array(table.to_numpy(float), chunks=(200, -1)), [200, 100])
    assert distributed.log_likelihood_ == pytest.approx(model.log_likelihood_, rel=1e-11)


def test_the_selector_finds_two_states(case):
    table, _ = case.table(600, gaps=True)
    selector = ModelSelector(case.hmm(), {"n_components": [1, 2]}).fit(table.assign(note="text"))
    assert selector.best_params_ == {"n_components": 2}
