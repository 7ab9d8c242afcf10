"""Each rule of the search has a kind of data that it gets right, and gets wrong without the rule.

A check takes a generator, fits, and says whether the fit is good. The rules for labels, chains and
outliers are held by the tests of what the search finds, and of its contract.
"""

import math
import warnings

import hard_data
import numpy as np
import pytest
from hard_data import Case, from_the_truth, log_likelihood, sticky, unfitted
from sklearn.metrics import adjusted_rand_score

from fastmix import HMM, Mixture, _fit, families
from fastmix._search import LIKELIHOOD, REPAIR, THOROUGH, judge, plan, starts, trials
from fastmix.families._gaussian.guard import GaussianGuard
from fastmix.families._product import Product
from fastmix.families._regression import LinearRegression
from fastmix.mixture import GaussianMixture

N_SEEDS = 8
LEARNED = ("means", "covariances", "probabilities")


def seed_of(rng):
    return int(rng.integers(1000))


def reaches_the_truth(make):
    def check(rng):
        case = make(rng)
        model = unfitted(case, "fastmix", random_state=seed_of(rng)).fit(case.X)
        return log_likelihood(model, case) > log_likelihood(from_the_truth(case), case) - 2

    return check


def finds_the_states(make, least=0.9):
    def check(rng):
        case = make(rng)
        model = unfitted(case, "fastmix", random_state=seed_of(rng)).fit(case.X)
        return adjusted_rand_score(case.states, model.predict(case.X)) > least

    return check


def is_left_alone(make, **settings):
    def check(rng):
        case, seed = make(rng), seed_of(rng)
        ours, plain = (
            unfitted(case, "fastmix", random_state=seed, search=search, **settings).fit(case.X)
            for search in (True, False)
        )
        return np.array_equal(ours.means_, plain.means_)

    return check


def counting_passes(fit):
    """Return how many passes the trials of a fit take."""
    runs, run = [], trials.Trials.run
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            trials.Trials,
            "run",
            lambda *given, **named: runs.append(run(*given, **named)) or runs[-1],
        )
        fit()
    return sum(trial.climb.n_passes for trial in runs)


def tight_clusters(rng):
    states = rng.integers(3, size=900)
    X = rng.normal(np.array([0, 3e-4, 5])[states], 2e-5)[:, None]
    return Case("GaussianMixture", X, states)


def a_flag_beside_clusters(rng):
    states = rng.choice(2, 2000, p=[0.8, 0.2])
    X = np.c_[rng.normal(0.6 * states, 0.05), rng.random(2000) < 0.5]
    return Case("GaussianMixture", X, states)


def many_unequal_clusters(rng):
    places = np.stack(np.divmod(rng.permutation(64)[:40], 8), axis=1)
    states = rng.choice(40, 16_000, p=rng.dirichlet(np.full(40, 4)))
    return Case("GaussianMixture", rng.normal(6.0 * places[states]), states)


def keeps_heavy_tailed_clusters(rng):
    states, seed = rng.integers(9, size=3000), seed_of(rng)
    X = 6.0 * np.stack(np.divmod(states, 3), axis=1) + rng.standard_t(3, (3000, 2))
    ours, plain = (
        adjusted_rand_score(states, GaussianMixture(9, random_state=seed, search=s).fit_predict(X))
        for s in (True, False)
    )
    return ours > plain - 0.02


def gets_the_rare_groups(rng):
    states = rng.permutation(np.repeat(range(4), [50_000, 50_000, 25, 25]))
    X = rng.normal(np.array([[0, 0], [6, 0], [0, 14], [14, 14]])[states])
    weights = GaussianMixture(4, random_state=seed_of(rng)).fit(X).weights_
    return np.allclose(np.sort(weights)[:2] * len(X), 25, atol=1)


def three_groups_for_two(rng):
    """One pair must share a component, and it hardly matters which."""
    states = np.repeat(range(3), 1000)
    X = rng.normal(np.array([[0, 0], [20, 0], [10, 17.3]])[states], 1 + states[:, None] / 10)
    return Case("GaussianMixture", X, states // 2)


def slightly_overlapping(rng):
    states = rng.integers(2, size=20_000)
    return Case("GaussianMixture", rng.normal(2.5 * states)[:, None], states)


def ignores_dropouts(rng):
    X = rng.normal(3.0 * rng.integers(2, size=1000) - 1.5)[:, None]
    X[:100] = 0
    model = Mixture(2, families.Gaussian(), random_state=0).fit(X)
    return model.parameters_["covariances"].min() > 0.1


def gives_no_state_to_a_few_rows(rng):
    model = Mixture(2, families.Gaussian(), random_state=0).fit(rng.normal(size=(100, 3)))
    return model.weights_.min() > 0.095


def collapse_without(field):
    collapse = GaussianGuard.collapse
    return replacing(
        GaussianGuard, "collapse", lambda *given: collapse(*given)._replace(**{field: 0})
    )


def spends_little_in_vain(rng):
    X = rng.gamma(2, size=(6000, 6))
    model = GaussianMixture(12, random_state=0, max_iter=500)
    plain = GaussianMixture(12, random_state=0, search=False).fit(X)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(judge, "is_likelier", nothing)
        return counting_passes(lambda: model.fit(X)) < plain.n_iter_ + 10


def gives_up_on_hopeless_starts(rng):
    case = hard_data.faint_levels(rng)
    model = HMM(4, families.Gaussian(), random_state=0)
    return counting_passes(lambda: model.fit(case.X)) < 400


def reaches_the_labelled_fit(make, n_states, family, margin, kind=Mixture):
    def check(rng):
        X, states = make(rng)
        start = kind(n_states, family, search=False).fit(X, labels=states).parameters_
        start = {name: start[name] for name in LEARNED if name in start}
        if "probabilities" in start:
            start["probabilities"] = start["probabilities"].clip(0.01, 0.99)
        best = kind(n_states, family, init=start, search=False, tol=1e-5, max_iter=5000).fit(X)
        found = kind(n_states, family, random_state=seed_of(rng)).fit(X)
        return found.log_likelihood_ > best.log_likelihood_ - margin

    return check


def a_clump_in_a_cloud(rng):
    states = (np.arange(200) < 16) * 1
    centre = rng.normal(0, 0.5, 4)
    return rng.normal(states[:, None] * centre, np.where(states, 0.4, 1)[:, None]), states


def faint_classes(rng):
    states = rng.integers(4, size=1000)
    return (rng.random((1000, 5)) < rng.uniform(0.2, 0.8, (4, 5))[states]) * 1, states


def rare_marks(rng):
    """Two long, quiet states differ only in how often one mark occurs."""
    marks = np.r_[np.full((2, 8), 0.003), np.where(rng.random((6, 8)) < 0.35, 0.75, 0.02)]
    marks[1, 0] = 0.12
    visits = rng.choice(8, 1000, p=[0.3, 0.16, *[0.09] * 6])
    states = np.repeat(visits, rng.geometric(np.where(visits < 2, 0.025, 0.25)))[:5000]
    return (rng.random((5000, 8)) < marks[states]) * 1, states


def many_states(rng):
    states = sticky(rng, 2000, 10, 0.95)
    centres, spreads = rng.normal(0, 6, (10, 2)), rng.lognormal(0, 0.6, (10, 2))
    return Case("GaussianHMM", rng.normal(centres[states], spreads[states]), states)


def setting(effort, **values):
    return lambda patch: [patch.setitem(vars(effort), *item) for item in values.items()]


def replacing(owner, name, value):
    return lambda patch: patch.setattr(owner, name, value)


def nothing(*_):
    return None


MANY_CLUSTERS = reaches_the_truth(many_unequal_clusters)
CLUMP = reaches_the_labelled_fit(a_clump_in_a_cloud, 2, families.Gaussian(), 1)
MARKS = reaches_the_labelled_fit(rare_marks, 8, families.Bernoulli(), 3, HMM)
RULES = {
    "moves": (MANY_CLUSTERS, setting(REPAIR, n_moves=0)),
    "a winner earns its budget": (MANY_CLUSTERS, replacing(plan._Search, "_earn", nothing)),
    "the budget": (spends_little_in_vain, setting(REPAIR, work=math.inf)),
    "standard units": (
        finds_the_states(hard_data.CASES["Wine"], 0.85),
        setting(REPAIR, units_ratio=math.inf),
    ),
    "plateaus": (
        reaches_the_truth(hard_data.overlapping_clusters),
        setting(REPAIR, least_overlap=math.inf),
    ),
    "a plateau must gain": (is_left_alone(slightly_overlapping), setting(REPAIR, plateau_margin=0)),
    "no exchanges": (is_left_alone(three_groups_for_two), setting(REPAIR, worth_per_loss=0)),
    "easing the ridge": (
        finds_the_states(tight_clusters),
        replacing(GaussianGuard, "eased", lambda *_: {}),
    ),
    "flags": (
        finds_the_states(a_flag_beside_clusters),
        replacing(GaussianGuard, "widened", nothing),
    ),
    "sharp clusters": (keeps_heavy_tailed_clusters, replacing(judge, "is_blurred", nothing)),
    "outlying rows": (gets_the_rare_groups, setting(REPAIR, n_outlying=1, sample_noise=0)),
    "flat states": (ignores_dropouts, collapse_without("penalty")),
    "small states": (gives_no_state_to_a_few_rows, collapse_without("n_small")),
    "a close run stands": (
        is_left_alone(hard_data.overlapping_clusters, tol=1e-9, max_iter=9000),
        replacing(_fit, "_has_caught_up", nothing),
    ),
    "patience": (gives_up_on_hopeless_starts, setting(THOROUGH, patience=1e9)),
    "moves in a chain": (reaches_the_truth(many_states), setting(LIKELIHOOD, n_moves=0)),
    "more starts for rivals": (CLUMP, setting(THOROUGH, rivalry=0)),
    "starts from few rows": (
        CLUMP,
        replacing(starts.Starts, "from_few_rows", starts.Starts.at_random),
    ),
    "moves from rivals": (MARKS, setting(THOROUGH, rivals_per_state=0)),
    "care where passes are cheap": (
        reaches_the_labelled_fit(faint_classes, 4, families.Bernoulli(), 0.02),
        setting(THOROUGH, cheap_work=0),
    ),
}


def n_good(check):
    with warnings.catch_warnings(action="ignore"):
        return sum(check(np.random.default_rng(seed)) for seed in range(N_SEEDS))


@pytest.mark.parametrize("rule", RULES)
def test_a_rule_is_needed(rule, monkeypatch):
    check, remove = RULES[rule]
    with_it = n_good(check)
    remove(monkeypatch)
    assert with_it >= N_SEEDS - 2
    assert n_good(check) < with_it


def test_a_rival_optimum_earns_a_regression_more_starts(monkeypatch):
    rng, is_steep = np.random.default_rng(3), np.arange(40) < 10
    x = rng.uniform(0, 40, 40) / np.where(is_steep, 1.6, 1)
    X = np.c_[x, np.where(is_steep, rng.normal(1.4 + 0.7 * x, 0.8), rng.normal(8.7, 2, 40))]

    def n_found():
        models = (Mixture(2, families.Gaussian(1, inputs=0), random_state=own) for own in range(40))
        return sum(model.fit(X).parameters_["coefficients"].max() > 0.6 for model in models)

    usual = n_found()
    monkeypatch.setattr(Product, "has_lines", False)
    monkeypatch.setattr(LinearRegression, "has_lines", False)
    assert usual >= 36 > n_found()
