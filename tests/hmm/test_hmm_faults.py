"""Faults that only HMMs can have. Those of every model are in core/test_hard_data.py."""

import copy

import numpy as np
import oracles
import pytest
from model_cases import (
    CONTINUOUS_HMMS,
    DISCRETE_HMMS,
    HMMS,
    STRICT,
    SYMBOL_HMMS,
    VARIATIONAL,
    agreement,
    assert_parameters,
    assigned,
    each,
    each_covariance_type,
    each_form,
    levels,
    objectives,
    random_case,
    unfitted,
)
from numpy.testing import assert_allclose, assert_array_equal

from fastmix.hmm import GMMHMM, CategoricalHMM, GaussianHMM, MultinomialHMM, PoissonHMM, StudentHMM
from fastmix.vhmm import VariationalCategoricalHMM, VariationalGaussianHMM

pytestmark = STRICT
POINT_ESTIMATES = [cls for cls in HMMS if cls not in VARIATIONAL]
GAUSSIAN = [GaussianHMM, StudentHMM, GMMHMM]
LETTERS = {
    "s": "startprob_",
    "t": "transmat_",
    "e": "emissionprob_",
    "l": "lambdas_",
    "w": "mixing",
    "m": "means",
    "c": "covariances",
}


@each_form(POINT_ESTIMATES)
def test_a_state_with_no_data_keeps_its_parameters(cls, covariance_type):
    model, X = random_case(cls, covariance_type)
    model.startprob_, model.transmat_[:2] = [0.5, 0.5, 0], [0.5, 0.5, 0]
    if cls in (GaussianHMM, StudentHMM):
        model.covars_prior = None
    before = oracles.parameters(model)
    after = oracles.parameters(model.set_params(n_iter=3).fit(X))
    for name in before.keys() - ({"covariances"} if covariance_type == "tied" else set()):
        assert_allclose(after[name][2], before[name][2], 1e-15, err_msg=name)
    assert np.isfinite(model.score(X))


@each(HMMS)
@pytest.mark.parametrize("lengths", [None, [1] * 600])
def test_a_state_with_no_way_out(cls, lengths):
    X, states = levels(cls)
    model = unfitted(cls, 4).fit(X, lengths, labels=np.r_[states[:-1], 3])
    assert_allclose(model.transmat_.sum(axis=1), 1)
    assert np.isfinite(model.score(X, lengths))


@each(HMMS)
@pytest.mark.parametrize("length", [1, 3, 60])
def test_priors_below_one(cls, length):
    X = levels(cls, n=60)[0]
    model = unfitted(cls, 5, n_iter=30)
    names = ("startprob_prior", "transmat_prior", "weights_prior", "emissionprob_prior")
    model.set_params(**{name: 0.01 for name in names if hasattr(model, name)})
    model.fit(X, [length] * (60 // length))
    assert np.isfinite(model.score(X, [length] * (60 // length)))


@pytest.mark.parametrize("seed", range(30))
def test_priors_below_one_never_rule_out_the_training_data(seed):
    X = np.random.default_rng(seed).integers(6, size=(20, 1))
    priors = dict.fromkeys(("startprob_prior", "transmat_prior", "emissionprob_prior"), 0.1)
    assert np.isfinite(CategoricalHMM(4, random_state=seed, **priors).fit(X).score(X))


@each(HMMS)
def test_labels_that_the_chain_forbids(cls):
    X, states = levels(cls)
    if cls in VARIATIONAL:  # nothing is impossible under a Dirichlet
        assert_array_equal(unfitted(cls).fit(X, labels=states).predict(X), states)
        return
    model = assigned(unfitted(cls, init_params="smcwel"), transmat_=np.eye(3))
    with pytest.raises(ValueError, match="probability zero"):
        model.fit(X, labels=states)


@each_form(HMMS)
def test_frozen_parameters_stay(cls, covariance_type):
    X = levels(cls, gap=3.0)[0]
    start = unfitted(cls, 3, covariance_type, n_iter=1).fit(X)
    before, letters = oracles.parameters(start), start.params
    for frozen in letters:
        model = copy.deepcopy(start).set_params(init_params="", params=letters.replace(frozen, ""))
        after = oracles.parameters(model.set_params(n_iter=4).fit(X))
        for letter in letters:
            same = np.array_equal(after[LETTERS[letter]], before[LETTERS[letter]])
            assert same == (letter == frozen), (frozen, letter)
        assert np.diff(objectives(model)).min() > -1e-3
        assert np.isfinite(unfitted(cls, params=model.params).fit(X).score(X))


@each_form([GaussianHMM, GMMHMM])
def test_covariances_centre_on_frozen_means(cls, covariance_type):
    model, X = random_case(
        cls, covariance_type, k=1, d=1, **({"n_mix": 1} if cls is GMMHMM else {})
    )
    model.set_params(params="c").fit(X + 7)
    assert model.covars_.item() == pytest.approx(np.mean((X + 7 - model.means_.item()) ** 2))


@each_form(POINT_ESTIMATES)
def test_parameters_may_be_lists_and_are_never_written_to(cls, covariance_type):
    model, X = random_case(cls, covariance_type)
    given = {name: getattr(model, name) for name in vars(model) if name[-1] == "_"}
    del given["monitor_"]
    by_hand = assigned(cls(**model.get_params()), **{k: v.tolist() for k, v in given.items()})
    assert by_hand.score(X.tolist()) == pytest.approx(model.score(X), 1e-14)
    assert by_hand.aic(X) == pytest.approx(model.aic(X), 1e-14)
    if cls is MultinomialHMM:
        by_hand.n_trials = 3
    assert len(by_hand.sample(3)[0]) == 3
    by_hand.n_trials = None
    for array in given.values():
        array.setflags(write=False)
    assert_parameters(by_hand.fit(X), model.fit(X), 1e-13)


@each_form(CONTINUOUS_HMMS)
def test_covars_accepts_what_it_returns(cls, covariance_type):
    X = levels(d=3)[0]
    model = unfitted(cls, 3, covariance_type).fit(X)
    score, model.covars_ = model.score(X), model.covars_
    assert model.score(X) == pytest.approx(score, 1e-12)
    assert cls is GMMHMM or model.covars_.shape == (3, 3, 3)


@each_covariance_type
def test_covars_can_be_scaled(covariance_type):
    model, X = random_case(GaussianHMM, covariance_type)
    score = model.score(X)
    model.covars_ *= 4
    model.means_ *= 2
    assert model.score(2 * X) == pytest.approx(score - X.size * np.log(2))


@pytest.mark.parametrize(
    ("cls", "name", "value"),
    [
        (GaussianHMM, "startprob_", [0.5, 0.5]),
        (GaussianHMM, "startprob_", [0.5, 0.5, 0.5]),
        (GaussianHMM, "startprob_", [1.5, -0.5, 0]),
        (GaussianHMM, "transmat_", np.zeros((3, 3))),
        (GaussianHMM, "transmat_", np.full((3, 3), np.nan)),
        (GaussianHMM, "means_", np.zeros((2, 3))),
        (GaussianHMM, "means_", np.full((3, 3), np.inf)),
        (GaussianHMM, "covars_", np.ones((3, 2))),
        (GaussianHMM, "covars_", np.zeros((3, 3))),
        (GaussianHMM, "covars_", np.ones((3, 3, 3))),
        (StudentHMM, "dof_", [1, 0, 1]),
        (GMMHMM, "weights_", np.ones((3, 2))),
        (GMMHMM, "covars_", -np.ones((3, 2, 3))),
        (CategoricalHMM, "emissionprob_", np.ones((3, 4))),
        (MultinomialHMM, "emissionprob_", np.eye(4)),
        (PoissonHMM, "lambdas_", -np.ones((3, 3))),
    ],
)
def test_bad_attributes_are_named(cls, name, value):
    for method in ("score", "predict", "fit"):
        model, X = random_case(cls)
        with pytest.raises(ValueError, match=f"{name}|covariances"):
            getattr(assigned(model, **{name: value}), method)(X)


@each_form(GAUSSIAN)
def test_min_covar_is_a_floor_on_the_eigenvalues(cls, covariance_type):
    X = levels(d=1)[0] / 10 * [1, 2]
    model = unfitted(cls, 3, covariance_type, min_covar=0.05).fit(X)
    assert np.linalg.eigvalsh(oracles.components(model)[2]).min() == pytest.approx(0.05)


@each_covariance_type
def test_collapsing_components_do_not_lower_the_likelihood(covariance_type):
    for seed in range(20):
        X = np.random.default_rng(seed).normal(size=(20, 3))
        model = unfitted(GMMHMM, 5, covariance_type, n_iter=20).fit(X)
        assert np.diff(objectives(model)).min() > -1e-3


def test_poisson_priors_are_weighed_against_each_states_rows():
    X, states = levels(PoissonHMM, n=100, d=1)
    model = PoissonHMM(3, lambdas_prior=6, lambdas_weight=2).fit(X, labels=states)
    assert_allclose(
        model.lambdas_.T, [(6 + np.bincount(states, X[:, 0])) / (2 + np.bincount(states))]
    )


@each(SYMBOL_HMMS)
@pytest.mark.parametrize("symbol", [-1, 6, 2**40, 0.5])
def test_symbols_outside_the_alphabet(cls, symbol):
    model, X = unfitted(cls, n_features=6).fit(levels(cls)[0]), np.c_[[0, 1, symbol]]
    for method in (model.score, model.predict, model.filter, model.fit, model.partial_fit):
        with pytest.raises(ValueError, match=r"[sS]ymbol"):
            method(X)


@each(SYMBOL_HMMS)
def test_large_and_absurd_alphabets(cls):
    X = np.random.default_rng(0).integers(20_000, size=(500, 1))
    assert np.isfinite(unfitted(cls, n_iter=2).fit(X).score(X))
    with pytest.raises(ValueError, match="Number the symbols from 0"):
        unfitted(cls).fit(X * 10**9)


@each([PoissonHMM, MultinomialHMM])
@pytest.mark.parametrize("count", [-1, 0.5])
def test_counts_must_be_counts(cls, count):
    X = levels(cls)[0].astype(float)
    X[7, 1] = count
    with pytest.raises(ValueError, match="negative or fractional count at row 7"):
        unfitted(cls).fit(X)


@each(DISCRETE_HMMS)
@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint64])
def test_small_integer_types(cls, dtype):
    X = levels(cls)[0]
    X = X * (127 // X.max())
    assert_parameters(
        unfitted(cls, n_iter=3).fit(X.astype(dtype)), unfitted(cls, n_iter=3).fit(X), 0
    )


@each(CONTINUOUS_HMMS)
def test_the_default_start_finds_obvious_states(cls):
    X, states = levels(d=1)
    for seed in range(8):
        assert agreement(unfitted(cls, random_state=seed).fit(X).predict(X), states) > 0.99


@each(DISCRETE_HMMS)
def test_restarts_find_obvious_discrete_states(cls):
    X, states = levels(cls)
    model = unfitted(cls, n_init=8).set_params(n_iter=100).fit(X)
    assert agreement(model.predict(X), states) > 0.99


@each(HMMS)
def test_restarts_keep_the_best_run(cls):
    X = levels(cls, gap=1.0)[0]
    models = [unfitted(cls, 5, n_iter=5, n_init=n_init).fit(X) for n_init in (1, 2, 4, 8)]
    reached = [objectives(model)[-1] for model in models]
    assert reached == sorted(reached)
    assert reached[0] < reached[-1] or len({model.score(X) for model in models}) == 1
    assert models[-1].monitor_.iter == 5


def test_overwriting_an_attribute_is_logged_once(caplog):
    assigned(unfitted(GaussianHMM, n_init=3), means_=np.zeros((3, 2))).fit(levels()[0])
    assert ["'means_' attribute is set, it will be overwritten" in m for m in caplog.messages] == [
        True
    ]


@each(HMMS)
def test_later_settings_reach_the_monitor(cls, capsys):
    X, model = levels(cls, gap=1.0)[0], unfitted(cls, n_iter=2)
    model.n_iter, model.verbose = 5, True
    assert model.fit(X).monitor_.iter == len(capsys.readouterr().err.splitlines()) == 5
    assert model.set_params(tol=1e9).fit(X).monitor_.iter == 2


@each(HMMS)
@pytest.mark.parametrize(
    "lengths",
    [[300, 299], [300, 301], [-1, 601], [0, 600], [], [[600]], [0.5, 599.5], [2**63 - 1] * 2],
)
def test_bad_lengths(cls, lengths):
    X = levels(cls)[0]
    model = unfitted(cls, n_iter=1).fit(X)
    for method in (model.fit, model.score, model.predict):
        with pytest.raises(ValueError, match="lengths"):
            method(X, lengths)


@each(HMMS)
def test_samples_follow_the_fitted_model(cls):
    model = unfitted(cls).fit(X := levels(cls)[0], labels=levels(cls)[1])
    rows, states = model.sample(5000)
    assert rows.shape == (5000, X.shape[1])
    assert np.mean(model.predict(rows) == states) > 0.98
    assert_allclose(unfitted(cls).fit(rows, labels=states).transmat_, model.transmat_, 0, 0.03)
    with pytest.raises(ValueError, match="n_samples"):
        model.sample(0)


@pytest.mark.parametrize(
    ("transitions", "expected"),
    [
        ([[0.9, 0.1], [0.3, 0.7]], [0.75, 0.25]),
        ([[0, 1], [1, 0]], [0.5, 0.5]),
        ([[1, 1e-40], [3e-40, 1]], [0.75, 0.25]),
        ([[0.5, 0.5], [0, 1]], [0, 1]),
        ([[1, 0], [0, 1]], [0.2, 0.8]),
    ],
)
def test_stationary_distribution(transitions, expected):
    model = assigned(GaussianHMM(2), startprob_=[0.2, 0.8], transmat_=transitions)
    assert_allclose(model.get_stationary_distribution(), expected, 0, 1e-12)


@each([VariationalGaussianHMM, VariationalCategoricalHMM])
def test_with_known_states_the_bound_is_the_evidence_of_the_chain_and_rows(cls):
    """Sub-normalised transition rows must not be renormalised."""
    X, states = levels(cls, n=120)
    model = unfitted(cls, n_iter=3, transmat_prior=0.5).fit(X, labels=states)
    moves = np.zeros((3, 3))
    np.add.at(moves, (states[:-1], states[1:]), 1)
    assert_allclose(model.transmat_posterior_, moves + 0.5)
    if cls is VariationalCategoricalHMM:
        seen, expected = np.zeros((3, 6)), np.log(1 / 3)
        moves[:] = 0
        for t, (state, symbol) in enumerate(zip(states, X[:, 0], strict=True)):  # Pólya's urn
            expected += np.log(oracles.normalised(seen[state] + 1 / 6)[symbol])
            seen[state, symbol] += 1
            if t:
                expected += np.log(oracles.normalised(moves[states[t - 1]] + 0.5)[state])
                moves[states[t - 1], state] += 1
        assert objectives(model)[-1] == pytest.approx(expected, 1e-10)


@pytest.mark.parametrize("total", [1, 1e-6, 3])
def test_weights_that_are_shares_are_scaled_to_a_mean_of_one(total):
    random = np.random.default_rng(0)
    X = random.normal(np.repeat([0, 4] * 5, 30))[:, None]
    weights = np.r_[0, np.tile([0.5, 1.5], 149), 1]
    expected, model = (
        GaussianHMM(2, random_state=0).fit(X, sample_weight=w)
        for w in (weights, weights * total / weights.sum())
    )
    assert_allclose(np.sort(model.means_, axis=0), np.sort(expected.means_, axis=0), atol=1e-3)


@pytest.mark.parametrize(("params", "is_learned"), [("stm", False), ("c", True)])
def test_degrees_of_freedom_are_learned_only_with_the_covariances(params, is_learned):
    X = np.random.default_rng(0).standard_t(2, (300, 1))
    model = StudentHMM(1, dof=30, fit_dof=True, params=params).fit(X)
    assert (model.dof_ != 30).all() == is_learned
