"""Inputs on weights and first states, and groups of rows that share a component."""

import dask.array
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from chain_oracles import assert_matches_enumeration, given_model, log_densities, markov_prior
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats
from sklearn.base import clone

import fastmix
from fastmix import HMM, Mixture
from fastmix.families import Gaussian

COEFFICIENTS = np.array([[0, 0], [0.3, 1.2], [-0.4, -1.0]])
SETTINGS = {
    "weight inputs": {"weight_inputs": "u"},
    "groups": {"group": "who"},
    "both": {"weight_inputs": "u", "group": "who"},
}
each_mixture = pytest.mark.parametrize("name", SETTINGS)


def people(n_people=150, seed=0):
    """Return a shuffled table with one to five rows for each person, and each row's class."""
    random = np.random.RandomState(seed)
    u = random.normal(size=n_people)
    classes = (
        np.c_[np.ones(n_people), u] @ COEFFICIENTS.T + random.gumbel(size=(n_people, 3))
    ).argmax(1)
    who = random.permutation(np.arange(n_people).repeat(random.randint(1, 6, n_people)))
    table = pd.DataFrame({"x": random.normal(3 * classes[who]), "u": u[who], "who": who})
    return table, classes[who]


def mixture(name, **settings):
    return Mixture(3, Gaussian("x", covariance="diag"), random_state=0, **SETTINGS[name] | settings)


def joint(name, parameters, table, weights=1):
    """Return each unit's joint log-probability with each class, and each row's unit."""
    deviations = np.sqrt(parameters["covariances"].T)
    scores = np.nan_to_num(stats.norm.logpdf(table[["x"]], parameters["means"].T, deviations))
    units = np.arange(len(table)) if name == "weight inputs" else table["who"].to_numpy()
    totals, priors = np.zeros((2, units.max() + 1, 3))
    np.add.at(totals, units, scores * np.reshape(weights, (-1, 1)))
    if name == "groups":
        priors[units] = np.log(parameters["weights"])
    else:
        logits = np.c_[np.ones(len(table)), table["u"]] @ parameters["weight_coefficients"].T
        priors[units] = special.log_softmax(logits, axis=1)
    return totals + priors, units


def log_likelihood(*arguments):
    return special.logsumexp(joint(*arguments)[0], axis=1).sum()


@each_mixture
def test_results_match_the_definition(name):
    table = people()[0]
    table.loc[::9, "x"] = np.nan
    model = mixture(name, missing="marginalize").fit(table)
    logs, units = joint(name, model.parameters_, table)
    posteriors, total = special.softmax(logs, axis=1), special.logsumexp(logs, axis=1).sum()
    assert model.log_likelihood_ == pytest.approx(total, rel=1e-12)
    assert model.score_samples(table).sum() == pytest.approx(total, rel=1e-12)
    assert model.score(table) == pytest.approx(total / len(table), rel=1e-12)
    assert_allclose(model.predict_proba(table), posteriors[units], atol=1e-12)
    assert_array_equal(model.predict(table), posteriors.argmax(axis=1)[units])
    assert_allclose(model.weights_, posteriors.mean(axis=0), atol=2e-3)
    means = posteriors[units] @ model.means_[:, 0]
    assert_allclose(model.impute(table)["x"], table["x"].fillna(pd.Series(means)))
    n_parameters = 8 if name == "groups" else 10
    assert model.bic(table) == pytest.approx(n_parameters * np.log(len(logs)) - 2 * total)


@each_mixture
def test_an_optimiser_cannot_improve_a_weighted_fit(name):
    table = people()[0]
    weights = np.random.RandomState(0).randint(1, 4, len(table))
    model = mixture(name, tol=1e-6).fit(table, sample_weight=weights)
    fitted, repeated = model.parameters_, table.loc[table.index.repeat(weights)]

    def loss(step):
        moved = {
            "means": fitted["means"] + step[:3, None],
            "covariances": fitted["covariances"] * np.exp(step[3:6, None]),
            "weights": special.softmax(np.log(fitted["weights"]) + step[6:9]),
            "weight_coefficients": fitted.get("weight_coefficients", 0) + step[6:].reshape(3, 2),
        }
        return -log_likelihood(name, moved, repeated)

    assert model.log_likelihood_ == pytest.approx(-loss(np.zeros(12)), rel=1e-12)
    assert -optimize.minimize(loss, np.zeros(12), tol=1e-2).fun < model.log_likelihood_ + 1e-4


@each_mixture
@pytest.mark.filterwarnings("ignore:.*did not converge")
def test_no_step_lowers_the_likelihood(name):
    table = people()[0]
    fits = [mixture(name, search=False, tol=0, max_iter=n).fit(table) for n in range(10)]
    assert np.diff([fit.log_likelihood_ for fit in fits]).min() > 0


@pytest.mark.parametrize("kind", ["rows", "groups", "sequences"])
def test_known_classes_give_the_multinomial_logit(kind):
    table, classes = people(300)
    order = np.argsort(table["who"], kind="stable")
    table, classes = (
        table.iloc[order].assign(site=lambda t: np.array([*"bca"])[t["who"] % 3]),
        classes[order],
    )
    inputs, family = ["u", "site"], Gaussian("x")
    model = {
        "rows": Mixture(3, family, weight_inputs=inputs),
        "groups": Mixture(3, family, weight_inputs=inputs, group="who"),
        "sequences": HMM(3, family, start_inputs=inputs, sequence="who"),
    }[kind].set_params(tol=1e-10, random_state=0)
    model.fit(table, labels=classes)
    units = np.ones(len(table), bool) if kind == "rows" else ~table["who"].duplicated().to_numpy()
    design = np.c_[np.ones(len(table)), table["u"], table["site"] == "b", table["site"] == "c"]
    expected = sm.MNLogit(classes[units], design[units]).fit(disp=False)
    name = "start_coefficients" if kind == "sequences" else "weight_coefficients"
    assert_allclose(model.parameters_[name][1:], expected.params.T, atol=1e-4)
    with pytest.raises(ValueError, match="'site' has the level 'd' at row 0"):
        model.predict(table.assign(site="d"))


@each_mixture
def test_threads_and_dask_change_nothing(name):
    table = people(20_000)[0].sort_values("who")
    X, init = table.to_numpy(), mixture(name).fit(people()[0]).parameters_
    by_position = {key: list(table).index(column) for key, column in SETTINGS[name].items()}
    family, fits = Gaussian(0, covariance="diag"), []
    model = Mixture(3, family, init=init, search=False, tol=1e9, **by_position)
    for n_threads, rows in ((1, X), (3, X), (1, dask.array.from_array(X, (25_000, 3)))):
        with fastmix.threads(n_threads):
            fits.append(clone(model).fit(rows))
    for key, value in fits[0].parameters_.items():
        assert_array_equal(fits[1].parameters_[key], value)
        assert_allclose(fits[2].parameters_[key], value, rtol=1e-6, atol=1e-9)
    assert_allclose(fits[0].predict_proba(rows), fits[0].predict_proba(X), atol=1e-12)


@each_mixture
def test_batches_approach_the_whole_fit(name, tmp_path):
    table, model = people(3000, seed=1)[0], mixture(name)
    for _, batch in table.groupby(table["who"] % 12):
        fastmix.save(model.partial_fit(batch), tmp_path / "model.npz")
        model = fastmix.load(tmp_path / "model.npz")
    whole = mixture(name).fit(table)
    assert whole.log_likelihood_ - model.score(table) * len(table) < 2 * model.n_parameters()


@each_mixture
def test_renumbering_changes_no_result(name):
    table, order = people()[0], [2, 0, 1]
    model = mixture(name).fit(table)
    moved = model.reorder(order).partial_fit(table).predict_proba(table)
    assert_allclose(moved, model.partial_fit(table).predict_proba(table)[:, order], atol=1e-8)


@each_mixture
def test_a_sample_refits_to_its_model(name):
    model, inputs = mixture(name).fit(people()[0]), people(8000, seed=1)[0]
    rows, classes = model.sample(len(inputs), 0, inputs=inputs)
    if "group" in SETTINGS[name]:
        assert (pd.Series(classes).groupby(rows["who"]).nunique() == 1).all()
    key = "weights" if name == "groups" else "weight_coefficients"
    refitted = mixture(name).fit(rows, labels=classes)
    assert_allclose(
        refitted.parameters_[key], model.parameters_[key], rtol=0.1, atol=0.1 * (key != "weights")
    )


@pytest.mark.parametrize("name", ["weight inputs", "both"])
def test_a_redundant_input_adds_no_parameter(name):
    table = people()[0].assign(twice=lambda t: 2 * t["u"], one=1.0)
    plain, wide = mixture(name).fit(table), mixture(name, weight_inputs=["u", "twice", "one"])
    assert wide.fit(table).bic(table) == pytest.approx(plain.bic(table), abs=0.05)


def test_an_input_that_separates_the_classes_stays_finite():
    table, classes = people()
    model = mixture("weight inputs").fit(table.assign(u=classes + table["u"] / 100))
    assert np.isfinite(model.parameters_["weight_coefficients"]).all()
    apart = [stats.norm.logpdf(x, x.mean(), x.std(ddof=0)) for _, x in table["x"].groupby(classes)]
    assert model.log_likelihood_ > np.concatenate(apart).sum() - 0.05


@pytest.mark.parametrize("name", ["groups", "both"])
def test_late_rows_overturn_a_long_group(name):
    model = mixture(name).fit(people()[0])
    table = pd.DataFrame({"x": np.repeat([0.0, 6], [20_000, 200_000]), "u": 0.0, "who": 0})
    assert model.score_samples(table).sum() == pytest.approx(
        log_likelihood(name, model.parameters_, table), rel=1e-10
    )
    assert (model.predict_proba(table)[:, 2] == 1).all()


def test_one_label_names_its_whole_group():
    table, classes = people()
    few = np.where(table["who"].duplicated(), -1, 2 - classes)
    means = [mixture("groups").fit(table, labels=own).means_ for own in (few, 2 - classes)]
    assert_allclose(*means)
    assert_allclose(means[0][:, 0], [6, 3, 0], atol=0.3)


def test_faults_in_groups_name_the_users_rows():
    table = pd.DataFrame({"x": [0.0, 5, 1, 6, 9, 2], "u": 0.0, "who": [*"abcabc"]})
    with pytest.raises(ValueError, match="labels differs between rows 1 and 4 of group 'b'"):
        mixture("groups").fit(table, labels=[-1, 0, -1, -1, 1, -1])
    with pytest.raises(ValueError, match="'u' differs between rows 0 and 3 of group 'a'"):
        mixture("both").fit(table.assign(u=[0, 0, 0, 1, 0, 0]))
    with pytest.raises(ValueError, match="'who' has no group id at row 2"):
        mixture("groups").fit(table.assign(who=["a", "b", None, "a", "b", "c"]))
    with pytest.raises(ValueError, match=r"'x' has a missing value \(NaN\) at row 3"):
        mixture("groups").fit(table.assign(x=[0, 5, 1, np.nan, 9, 2]))
    scattered = dask.array.from_array(people()[0].to_numpy())
    with pytest.raises(ValueError, match="rows of each group must be together"):
        Mixture(2, Gaussian(0), group=2).fit(scattered)


def test_the_first_state_follows_the_first_row():
    matrix = np.array([[0.7, 0.2, 0.1], [0.1, 0.8, 0.1], [0.3, 0.3, 0.4]])
    model = given_model(
        3, {"start_coefficients": COEFFICIENTS, "transitions": matrix}, start_inputs="u"
    )
    table = pd.DataFrame({"x": [1.0, 3, 0, 4, 2], "u": [1.5, np.nan, 9, np.nan, np.nan]})
    initial = special.softmax(COEFFICIENTS @ [1, 1.5])
    assert_matches_enumeration(model, table, markov_prior(initial, [matrix] * 5))
    far = pd.DataFrame({"x": [-3000.0], "u": [2000.0]})
    logs = special.log_softmax(COEFFICIENTS @ [1, 2000]) + log_densities(model, far["x"])
    assert model.score(far) == pytest.approx(special.logsumexp(logs), rel=1e-13)
    with pytest.raises(ValueError, match=r"'u' has a missing value \(NaN\) at row 3"):
        model.score(table, [3, 2])


@pytest.mark.parametrize("chain", [{}, {"transition_inputs": "u"}, {"durations": "poisson"}])
def test_start_inputs_join_any_chain_and_lags(chain):
    table = people(200)[0].sort_values("who", ignore_index=True)
    plain = HMM(2, Gaussian("x", lags=1), sequence="who", random_state=0, **chain).fit(table)
    model = clone(plain).set_params(start_inputs="u").fit(table)
    assert model.n_parameters() == plain.n_parameters() + 1
    assert model.log_likelihood_ > plain.log_likelihood_
    one = table[table["who"] == table["who"].mode()[0]]
    stream = model.stream()
    answers = [stream.update(row) for row in one.to_dict("records")]
    assert_allclose(np.concatenate(answers)[1:], model.filter(one)[1:], atol=1e-12)


def test_a_stationary_start_has_no_inputs_of_its_own():
    with pytest.raises(ValueError, match="cannot also be stationary"):
        HMM(2, Gaussian("x"), start="stationary", start_inputs="u").fit(people()[0])
