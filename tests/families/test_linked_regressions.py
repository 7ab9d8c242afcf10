"""Regressions against statsmodels and direct optimisation, and with each feature of a model."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from family_cases import CASES, CHAIN, INPUTS, LINKED, SHARED_LINES
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats
from scipy.special import log_softmax, logsumexp
from sklearn.base import clone
from statsmodels.discrete import count_model
from statsmodels.genmod import families as glm
from statsmodels.tools.numdiff import approx_hess

import fastmix
from fastmix import HMM, Mixture
from fastmix.families import (
    STATES,
    Bernoulli,
    Binomial,
    Categorical,
    Family,
    Gamma,
    Gaussian,
    NegativeBinomial,
    Poisson,
    Real,
)
from fastmix.families._linked import LinkedEmission

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning:fastmix")
NAMES = SHARED_LINES + LINKED
each_case = pytest.mark.parametrize("case", [CASES[name] for name in NAMES], ids=NAMES)


def simulated(n=400):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"u": random.normal(size=n), "o": random.normal(0, 0.5, n)})
    table = table.assign(cover=random.choice(["bog", "heath", "wood"], n), n=1 + np.arange(n) % 50)
    line = 0.5 + 0.6 * table["u"] + (table["cover"] == "wood") + table["o"]
    counts = random.poisson(random.gamma(3, np.exp(line + 1.5) / 3))
    return table.assign(
        count=counts,
        sparse=counts * (random.random(n) < 0.7),
        won=random.binomial(table["n"], 1 / (1 + np.exp(-line))),
        wait=random.gamma(4, np.exp(line) / 4),
        kind=np.digitize(line + random.logistic(size=n), [0, 1.5]),
    )


T = simulated()
LINE = {"inputs": ["cover", "u"], "offset": "o"}
NEWTON = {"method": "newton", "disp": False}


def inflated(kind):
    model = kind.from_formula("sparse ~ cover + u", T, offset=T["o"])
    return model.fit(model.fit(maxiter=200, disp=False).params, **NEWTON)


# Each family, statsmodels' fit of it, and where that has the intercept and the coefficients.
PEERS = {
    "poisson": (
        Poisson("count", **LINE),
        lambda: smf.poisson("count ~ cover + u", T, offset=T["o"]).fit(**NEWTON),
        slice(4),
    ),
    "binomial": (
        Binomial("won", trials="n", **LINE),
        lambda: smf.glm("won + I(n - won) ~ cover + u", T, offset=T.o, family=glm.Binomial()).fit(),
        slice(4),
    ),
    "negative binomial": (
        NegativeBinomial("count", **LINE),
        lambda: smf.negativebinomial("count ~ cover + u", T, offset=T["o"]).fit(**NEWTON),
        slice(4),
    ),
    "categorical": (
        Categorical("kind", inputs=["cover", "u"]),
        lambda: smf.mnlogit("kind ~ cover + u", T).fit(**NEWTON),
        [0, 4, 1, 2, 3, 5, 6, 7],
    ),
    "zero-inflated poisson": (
        Poisson("sparse", zero_inflated=True, **LINE),
        lambda: inflated(count_model.ZeroInflatedPoisson),
        slice(1, 5),
    ),
    "zero-inflated negative binomial": (
        NegativeBinomial("sparse", zero_inflated=True, **LINE),
        lambda: inflated(count_model.ZeroInflatedNegativeBinomialP),
        slice(1, 5),
    ),
}


@pytest.mark.parametrize(("family", "peer", "places"), PEERS.values(), ids=PEERS)
def test_one_state_is_statsmodels_regression(family, peer, places):
    model, expected = Mixture(1, family, tol=1e-9).fit(T), peer()
    assert model.log_likelihood_ == pytest.approx(expected.llf, abs=1e-6)
    assert model.n_parameters() == expected.params.size
    found = model.summary(T).filter(regex="intercepts|coefficients", axis=0)
    assert_allclose(found["estimate"], np.ravel(expected.params, "F")[places], atol=1e-4)
    curvature = approx_hess(np.ravel(expected.params, "F"), expected.model.loglike)
    errors = np.sqrt(np.linalg.inv(-curvature).diagonal())
    assert_allclose(found["std_error"], errors[places], rtol=2e-3)


def test_a_gamma_regression_has_statsmodels_line_and_the_likeliest_shape():
    family = glm.Gamma(glm.links.Log())
    expected = smf.glm("wait ~ cover + u", T, offset=T["o"], family=family).fit(tol=1e-12)
    found = Mixture(1, Gamma("wait", **LINE), tol=1e-9).fit(T).parameters_
    assert_allclose(np.append(found["intercepts"], found["coefficients"]), expected.params, 1e-5)
    shape = stats.gamma.fit(T["wait"] / expected.fittedvalues, floc=0)[0]
    assert found["shapes"].item() == pytest.approx(shape, rel=1e-5)


def test_a_shared_slope_weighs_each_state_by_its_precision():
    case = CASES["shared regression with an offset"]
    table, _ = case.table()

    def cost(free):
        means = free[:2] + table[["u"]].to_numpy() * free[2:4] + table[["v"]].to_numpy() * free[4]
        scores = stats.norm.logpdf(table[["x"]], means, np.exp(free[5:7]))
        return -logsumexp(scores + log_softmax([0, free[7]]), axis=1).sum()

    table["x"] -= table["o"]
    best = optimize.minimize(cost, [0, 4, 1, -1, 0.5, 0, 0, 0])
    model = Mixture(2, Gaussian("x", inputs=INPUTS, shared="v"), random_state=0).fit(table)
    assert model.log_likelihood_ == pytest.approx(-best.fun, abs=0.01)
    assert model.n_parameters() == 8
    errors = model.summary(table)["std_error"]
    assert errors["coefficients[0, x, v]"] == errors["coefficients[1, x, v]"]


@pytest.mark.parametrize("kind", [Gaussian, Poisson, NegativeBinomial, Gamma])
def test_an_offset_alone_makes_a_regression(kind):
    table = T.assign(count=T["count"] + 1, shift=0.7)
    plain = Mixture(1, kind("count"), tol=1e-9).fit(table)
    model = Mixture(1, kind("count", offset="shift"), tol=1e-9).fit(table)
    assert model.bic(table) == pytest.approx(plain.bic(table))
    level = table["count"].mean() if kind is Gaussian else np.log(table["count"].mean())
    assert model.summary(table)["estimate"].iloc[1] == pytest.approx(level - 0.7)


@each_case
def test_means_of_forecasts_and_of_gaps_are_those_of_samples(case):
    table, _ = case.table(40)
    model = case.hmm(init=case.truth | CHAIN, max_iter=0).fit(table)
    future = table.iloc[[7]].reset_index(drop=True)
    inputs = future if case.family.inputs else None
    ahead = model.forecast_observations(table, inputs=inputs)["x", "mean"].item()
    weights = {"weights": model.forecast(table)[0]}
    mixture = case.mixture(init=case.truth | weights, max_iter=0).fit(table)
    drawn = mixture.sample(20_000, inputs=future.iloc[[0] * 20_000])[0]["x"]
    assert ahead == pytest.approx(drawn.mean(), abs=4 * drawn.sem())
    if case.family.has_mean:
        gap = future.assign(x=np.nan, y=np.nan)
        assert mixture.impute(gap)["x"].item() == pytest.approx(ahead)


@each_case
def test_rows_without_a_response_or_a_weight_need_no_inputs(case):
    table, states = case.table(120)
    model = case.mixture(init=case.truth, search=False, tol=1e-7)
    is_kept = np.arange(120) % 5 > 0
    expected = model.fit(table[is_kept], labels=states[is_kept]).score(table)
    table, whole = table.astype(float), table
    table.loc[~is_kept] = np.nan
    assert model.fit(table, labels=np.where(is_kept, states, -1)).score(whole) == pytest.approx(
        expected, rel=1e-4
    )
    model.set_params(missing="error").fit(table, labels=states, sample_weight=1.0 * is_kept)
    assert model.score(whole) == pytest.approx(expected, rel=1e-4)


@each_case
def test_beside_other_families_under_weight_inputs_and_groups(case):
    table, states = case.table(200)
    table = table.assign(id=np.cumsum(np.diff(states, prepend=0) != 0), mark=states == 1)
    table["mark"] ^= np.arange(200) % 7 == 0
    table["w"] = np.cos(table["id"])
    model = Mixture(2, [case.family, Bernoulli("mark")], weight_inputs="w", group="id")
    found = model.set_params(random_state=0).fit(table).predict(table)
    assert max(np.mean(found == states), np.mean(found != states)) > 0.9


@each_case
def test_a_frozen_entry_leaves_the_rest_at_their_maximum(case):
    table, states = case.table(200)
    model = case.mixture(init=case.truth, search=False, tol=1e-9).fit(table, labels=states)
    name = "coefficients" if "coefficients" in case.truth else "rates"
    entry = model.summary(table, labels=states).filter(like=name, axis=0).index[-1]
    n_free = model.n_parameters()
    fitted = model.set_params(frozen=[entry]).fit(table, labels=states).parameters_
    assert fitted[name].flat[-1] == np.ravel(case.truth[name])[-1]
    assert model.n_parameters() == n_free - 1

    def likelihood(changes):
        return case.log_densities(fitted | changes, table)[np.arange(200), states].sum()

    for other in case.truth.keys() - {name, "covariances"}:
        for factor in 0.999, 1.001:
            assert likelihood({other: factor * fitted[other]}) < likelihood({})


@pytest.mark.parametrize("name", [name for name in NAMES if "zero" not in name])
def test_redundant_inputs_add_nothing_whether_or_not_they_are_shared(name):
    case = CASES[name]
    table, states = case.table()
    expected = case.mixture(tol=1e-7).fit(table, labels=states).bic(table)
    table = table.assign(twin=1e6 * table["v"], same=0.1)
    shared = ["v", "twin", "same"] if case.family.shared else None
    family = clone(case.family).set_params(inputs=[*INPUTS, "twin", "same"], shared=shared)
    found = Mixture(2, family, tol=1e-7, random_state=0).fit(table, labels=states)
    assert found.bic(table) == pytest.approx(expected, abs=0.01)


def test_every_level_of_a_shared_input_is_shared():
    family = Poisson("count", inputs=["cover", "u"], shared="cover")
    model = Mixture(2, family, random_state=0).fit(T)
    first, second = model.parameters_["coefficients"]
    assert_array_equal(first == second, [True, True, False])
    assert model.n_parameters() == 7
    model.parameters_["coefficients"][0, 0] += 1
    with pytest.raises(ValueError, match="is shared, so it needs one value"):
        model.score(T)


class Laplace(Family):
    """Unit Laplace noise about a line through zero, by reweighted least squares."""

    def layout(self):
        return {"slopes": Real((STATES, fastmix.families.INPUTS))}

    def log_density(self, parameters, X):
        return stats.laplace.logpdf(X[:, :1], X[:, 1:] @ parameters["slopes"].T)

    def statistics(self, parameters, X, weights):
        if "slopes" in parameters:
            weights = weights / np.abs(X[:, :1] - X[:, 1:] @ parameters["slopes"].T).clip(1e-6)
        return {"products": np.einsum("nk,ni,nj->kij", weights, X, X)}

    def update(self, parameters, summary, frozen):
        products = summary["products"]
        return {"slopes": np.linalg.solve(products[:, 1:, 1:], products[:, 1:, :1])[..., 0]}

    def marginal(self, parameters, column, X):
        return stats.laplace(X[:, 1:] @ parameters["slopes"].T)

    def draw(self, parameters, states, inputs, random_state):
        return random_state.laplace((inputs * parameters["slopes"][states]).sum(axis=1))[:, None]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_family_of_your_own_gets_its_inputs_after_its_column():
    family, truth = Laplace("wait", inputs=["cover", "u"]), [[0, 3, -4], [5, 0, 4]]
    model = HMM(2, family, init=CHAIN | {"slopes": truth}, max_iter=0, missing="marginalize")
    table = model.fit(T).sample(len(T), 0, inputs=T)[0]
    assert stats.kstest(model.residuals(table)["wait"], "norm").pvalue > 0.01
    assert "slopes[1, cover=wood]" in model.summary(table).index
    table.loc[::9, ["wait", "u"]] = np.nan
    model.set_params(init=None, max_iter=20, random_state=0).fit(table).partial_fit(table)
    slopes = model.parameters_["slopes"]
    assert_allclose(slopes[slopes[:, 2].argsort()], truth, atol=0.5)
    assert_allclose(model.stream().update(table), model.filter(table), atol=1e-12)
    array = table.dropna()[["wait", "u"]].to_numpy()
    model = Mixture(2, Laplace(0, inputs=1), init={"slopes": [[-4], [4]]}, max_iter=2, search=False)
    expected = model.fit(array).log_likelihood_
    assert model.fit(da.from_array(array, (200, 2))).log_likelihood_ == pytest.approx(expected)


@pytest.mark.parametrize(
    ("family", "message"),
    [
        (Poisson("count", inputs="u", shared="o"), "'o' is shared, but is not among the inputs"),
        (Poisson("count", offset="cover"), "'cover' is text, .* numbers as its offset"),
        (Poisson("count", offset="lost"), "'lost' has a missing value .* row 3"),
        (Poisson("count", offset=["o", "u"]), "by its name or its position"),
        (Poisson("count", offset="count"), "takes what it models as an input"),
        (Poisson("count", zero_inflated="yes"), "zero_inflated must be True or False"),
        (Binomial("n", trials="won", inputs="u"), "'n' has . successes at row ., but column 'won'"),
        (Categorical("one", inputs="u"), "two categories or more"),
        (Categorical("count", categories=range(999), inputs="u"), "limit of 1,000 coefficients"),
        (Gaussian(["u", "wait"], covariance="factor", rank=1, offset="o"), "or an offset"),
        (Gamma("sparse", inputs="u"), "'sparse' has 0.* zero_mass"),
    ],
)
def test_what_a_regression_cannot_be_is_refused(family, message):
    with pytest.raises(ValueError, match=message):
        Mixture(2, family).fit(T.assign(one=1, lost=T["o"].where(T.index != 3)))


@pytest.mark.parametrize(
    "family",
    [
        Poisson("none", inputs="u", zero_inflated=True),
        Poisson("n", zero_inflated=True),
        NegativeBinomial("none", inputs="u"),
        NegativeBinomial("five", inputs="u", zero_inflated=True),
        NegativeBinomial("huge", inputs="u"),
        Gamma("five", inputs="u"),
        Gamma("exact", inputs="u"),
        Gamma("none", inputs="u", zero_mass=True),
        Binomial("five", n_trials=5, inputs="u"),
        Categorical("cover", categories=["ice", "bog", "heath", "wood"], inputs="u"),
        Categorical("sign", inputs="u"),
        Poisson("count", inputs="u", offset="far"),
    ],
    ids=repr,
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_maximum_on_a_boundary_gives_a_finite_fit(family, tmp_path):
    table = T[:100].assign(none=0, five=5, exact=np.exp(T["u"]), sign=np.sign(T["u"].round()))
    table = table.assign(huge=1e12 * table["count"], far=T["o"] + 700)
    model = Mixture(2, family, random_state=0).fit(table)
    one = Mixture(1, family).fit(table)
    assert one.log_likelihood_ - 0.1 < model.log_likelihood_ < np.inf
    fastmix.save(model, tmp_path / "model.npz")
    assert fastmix.load(tmp_path / "model.npz").score_samples(table).sum() == pytest.approx(
        model.log_likelihood_, abs=0.1
    )


def test_only_a_very_long_step_repeats_its_pass(monkeypatch):
    u = np.linspace(-1, 1, 400)
    X = pd.DataFrame({"u": u, "x": np.random.default_rng(0).poisson(np.exp(2 + u))})
    family, repeats, unpack = Poisson("x", inputs="u"), [], LinkedEmission.unpack

    def noted(self, sums):
        found = unpack(self, sums)
        repeats.append(found.recentred is not None)
        return found

    monkeypatch.setattr(LinkedEmission, "unpack", noted)
    for intercept in (1.0, -3.0):  # whose whole steps would move the predictor by 2 and by 150
        init = {"intercepts": [intercept], "coefficients": [[1.0]]}
        Mixture(1, family, init=init, max_iter=0).fit(X)
    assert repeats == [False, True, False]
