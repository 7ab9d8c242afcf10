"""Reports, plots and selection with groups, continuous time, and inputs on weights or starts."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from report_cases import assert_paths_follow, markov_prior, predictions, state_shares
from scipy import linalg, optimize, stats
from scipy.special import entr, expit, logsumexp, ndtri, softmax
from sklearn.base import clone
from sklearn.model_selection import KFold

from fastmix import HMM, Mixture, plot
from fastmix._reports.replicates import Replicates
from fastmix.families import Gaussian
from fastmix.selection import ModelSelector, likelihood_ratio_test

N_GROUPS = 60


def simulated():
    """Return groups of unequal sizes, whose rows lie anywhere."""
    random = np.random.default_rng(0)
    x = random.normal(size=N_GROUPS)
    states = random.random(N_GROUPS) < expit(1.5 * x)
    ids = random.permutation(np.arange(N_GROUPS).repeat(random.integers(1, 7, N_GROUPS)))
    times = random.uniform(0.2, 2, len(ids)).cumsum()
    return pd.DataFrame({"id": ids, "x": x[ids], "y": random.normal(2 * states[ids]), "t": times})


T = simulated()
SORTED = T.sort_values("id", kind="stable")
INPUTS = pytest.mark.parametrize("inputs", [None, "x"])


def grouped(inputs=None, n=2, **settings):
    settings = {"group": "id", "weight_inputs": inputs, "random_state": 0} | settings
    return Mixture(n, Gaussian("y"), **settings)


def normals(model):
    return stats.norm(model.means_.ravel(), np.sqrt(model.covariances_.ravel()))


def weights(model, table):
    if (b := model.parameters_.get("weight_coefficients")) is None:
        return np.tile(model.weights_, (len(table), 1))
    return softmax(b[:, 0] + table[["x"]].to_numpy() * b[:, 1], axis=1)


def joint_logs(model, table, powers=1):
    """Return the log-probability of each group together with each state."""
    logs = pd.DataFrame(normals(model).logpdf(table[["y"]]) * powers).groupby(table.id.values).sum()
    return logs.to_numpy() + np.log(weights(model, table.groupby("id").first()))


@pytest.fixture
def ax():
    return pytest.importorskip("matplotlib.figure").Figure().subplots()


def test_standard_errors_of_groups_with_inputs():
    def log_likelihood(free):
        table = T.groupby("id").x.first().to_numpy()[:, None]
        logs = pd.DataFrame(stats.norm.logpdf(T[["y"]], free[2:4], np.sqrt(free[4:])))
        priors = np.log(softmax([0, 1] * (free[0] + free[1] * table), axis=1))
        return logsumexp(logs.groupby(T.id).sum() + priors, axis=1).sum()

    table = grouped("x", tol=1e-8).fit(T).summary(T)
    score = lambda at: optimize.approx_fprime(at, log_likelihood, 1e-5)  # noqa: E731
    hessian = optimize.approx_fprime(table.estimate.to_numpy(), score, 1e-4)
    assert_allclose(table.std_error, np.sqrt(np.diag(np.linalg.inv(-hessian))), rtol=5e-3)


@INPUTS
@pytest.mark.parametrize("group", [None, "id"])
def test_residuals_are_given_a_groups_earlier_rows(inputs, group):
    model = grouped(inputs, group=group).fit(T)
    own = pd.DataFrame(normals(model).logpdf(T[["y"]]))
    assert_allclose(model.score_components(T), own)
    earlier = (own.groupby(T.id).cumsum() - own).to_numpy() if group else 0
    shares = softmax(earlier + np.log(weights(model, T)), axis=1)
    assert_allclose(model.residuals(T).y, ndtri((shares * normals(model).cdf(T[["y"]])).sum(1)))


@INPUTS
def test_criteria_count_groups(inputs):
    selector = ModelSelector(grouped(inputs), {"n_components": [2]}).fit(T)
    model, row = selector.best_estimator_, selector.table_[0]
    logs, penalty = joint_logs(model, T), model.n_parameters() * np.log(N_GROUPS)
    assert_allclose([row["bic"], model.bic(T)], penalty - 2 * logsumexp(logs, axis=1).sum())
    assert_allclose(row["icl"], penalty - 2 * logs.max(axis=1).sum())
    doubts = entr(softmax(logs, axis=1)).sum(axis=1) / np.log(2)
    assert_allclose(row["relative_entropy"], 1 - doubts.mean())
    assert_allclose(model.relative_entropy(T, sample_weight=T.id > 9), 1 - doubts[10:].mean())


def test_folds_hold_whole_groups():
    table, model = SORTED.assign(w=1 + np.arange(len(T)) % 3), grouped(tol=1e-8)
    table = pd.concat([table.drop_duplicates("id"), table[table.duplicated("id")]])
    selector = ModelSelector(model, {"n_components": [2]}, "heldout", cv=3)
    seed, total = np.random.RandomState(0).randint(2**31 - 1), 0
    for _, held in KFold(3, shuffle=True, random_state=seed).split(range(N_GROUPS)):
        train, test = table[~table.id.isin(held)], table[table.id.isin(held)]
        fit = clone(model).fit(train, sample_weight=train.w)
        total += logsumexp(joint_logs(fit, test, test[["w"]].to_numpy()), axis=1).sum()
    assert selector.fit(table, sample_weight=table.w).best_score_ == pytest.approx(-2 * total)


@pytest.mark.parametrize(
    ("grid", "settings", "message"),
    [
        ({"group": [None, "id"]}, {}, "BIC counts groups"),
        ({"group": ["t", "id"]}, {"criterion": "heldout"}, "cannot keep them all whole"),
        ({"group": ["id"]}, {"criterion": "heldout", "cv": 61}, "exceeds the 60 groups"),
    ],
)
def test_groups_that_cannot_be_compared_are_refused(grid, settings, message):
    with pytest.raises(ValueError, match=message):
        ModelSelector(grouped(), grid, **settings).fit(T)


def test_an_outlier_is_found_where_it_lies_in_the_table():
    table = T.copy()
    table.loc[150, ["id", "y"]] = 99, 1e4
    selector = ModelSelector(grouped(), {"n_components": [1, 2, 3]})
    with pytest.warns(Warning, match="gross outliers"):
        assert selector.fit(table).outliers_.tolist() == [150]


def test_plots_do_not_depend_on_where_a_groups_rows_lie(ax):
    table = T.assign(y=T.y + 3 * T.t)
    model = Mixture(2, Gaussian("y", inputs="t"), group="id", random_state=0).fit(table)
    together = table.iloc[np.argsort(pd.factorize(T.id)[0], kind="stable")]
    for draw in (plot.densities, plot.residual_quantiles):
        apart = [line.get_ydata() for line in draw(model, table, ax=ax).lines]
        ax.clear()
        assert_allclose([line.get_ydata() for line in draw(model, together, ax=ax).lines], apart)
        ax.clear()
    for draw in (plot.durations, plot.transition_curves, plot.forecast):
        with pytest.raises(ValueError, match="not an HMM"):
            draw(model, table, ax=ax)


FAR = {"means": [[0], [100]], "covariances": np.ones((2, 1, 1))}
LOGIT = [[0, 0], [-0.5, 2]]
RATES = np.array([[-0.3, 0.3], [0.8, -0.8]])


def drawn_states(model, table):
    source = Replicates(model.fit(table), table, np.arange(len(table)), table)
    tables = source.draw(300, np.random.RandomState(0))
    pd.testing.assert_frame_equal(tables[0].drop(columns="y"), table.drop(columns="y"))
    return np.array([own.y > 50 for own in tables])


@pytest.mark.parametrize("group", [None, "id"])
def test_replicates_follow_the_weights_and_the_groups(group):
    model = grouped("x", group=group, init=FAR | {"weight_coefficients": LOGIT}, max_iter=0)
    states = drawn_states(model, T)
    assert_allclose(states.mean(axis=0), weights(model, T)[:, 1], atol=0.11)
    assert (pd.DataFrame(states.T).groupby(T.id).nunique() == 1).all(axis=None) == bool(group)


def visits(emission=None, **init):
    init = FAR | {"start_coefficients": LOGIT, "intensities": RATES} | init
    settings = {"sequence": "id", "time": "t", "start_inputs": "x", "init": init, "max_iter": 0}
    return HMM(2, emission or Gaussian("y"), **settings)


def test_replicates_follow_the_first_states_and_the_times():
    table = SORTED.assign(t=SORTED.t / 40)
    firsts = softmax([0, 1] * (2 * table[["x"]].to_numpy() - 0.5), axis=1)
    elapsed = table.t - table.groupby("id").t.transform("first")
    expected = np.einsum(
        "ti,ti->t", firsts, linalg.expm(np.multiply.outer(elapsed.values, RATES))[..., 1]
    )
    assert_allclose(drawn_states(visits(), table).mean(axis=0), expected, atol=0.11)


def test_residuals_paths_and_forecasts_in_continuous_time(ax):
    whole = T[:7].assign(id=0)
    past, model = whole[:5], visits(means=[[0], [2]]).fit(SORTED)
    steps = np.diff(whole.t, prepend=0)
    prior = markov_prior(
        softmax([0, 2 * whole.x[0] - 0.5]), linalg.expm(steps[:, None, None] * RATES)
    )
    scores = normals(model).logpdf(whole[["y"]])
    below = (predictions(prior, scores) * normals(model).cdf(whole[["y"]])).sum(axis=1)
    assert_allclose(model.residuals(whole).y, ndtri(below))
    assert_paths_follow(model.sample_paths(whole, 20_000, random_state=0), prior, scores)
    ahead = model.forecast_observations(past, n_steps=2, inputs=whole[5:][["t"]])
    assert_allclose(ahead["y", "mean"], state_shares(prior, scores, 5)[5:] @ [0, 2])
    assert_allclose(model.expected_durations(), [1 / 0.3, 1 / 0.8])
    assert_allclose(model.get_stationary_distribution(), np.array([0.8, 0.3]) / 1.1)
    assert_allclose(model.reorder([1, 0]).residuals(whole), model.residuals(whole))
    median = plot.forecast(model, past, n_steps=2, inputs=whole[5:], ax=ax).lines[0].get_ydata()
    assert_allclose(median, ahead["y", 0.5])
    with pytest.raises(ValueError, match="not a number of rows"):
        plot.durations(model, ax=ax)


def test_a_simulated_forecast_in_continuous_time_agrees_with_the_exact_mean():
    model = visits(Gaussian("y", lags=1), intercepts=[[0], [8]], coefficients=[[[0.5]], [[0.1]]])
    del model.init["means"]
    past, future = T[:5].assign(id=0), T[5:8]
    ahead = model.fit(SORTED).forecast_observations(
        past, n_steps=3, inputs=future, quantiles=(np.arange(200) + 0.5) / 200
    )["y"]
    assert_allclose(ahead.iloc[:, 2:].mean(axis=1), ahead["mean"], atol=0.05)


def test_start_inputs_need_folds_of_whole_sequences():
    model = HMM(2, Gaussian("y"), start_inputs="x", search=False, random_state=0)
    selector = ModelSelector(model, {"n_components": [2]}, "heldout", cv=2)
    assert np.isfinite(selector.fit(SORTED, SORTED.groupby("id").size()).best_score_)
    with pytest.raises(ValueError, match="whole sequences"):
        selector.fit(SORTED)


@pytest.mark.parametrize(
    "larger",
    [
        grouped("x"),
        grouped("x", group=None),
        HMM(2, Gaussian("y"), sequence="id", time="t", start_inputs="x", search=False),
    ],
)
def test_the_bootstrap_finds_the_second_state(larger):
    table, smaller = SORTED if isinstance(larger, HMM) else T, clone(larger)
    smaller.set_params(n_components=1)
    test = likelihood_ratio_test(smaller, larger, table, n_replicates=4, random_state=0)
    gain = test.larger.log_likelihood_ - test.smaller.log_likelihood_
    assert test.statistic == pytest.approx(2 * gain)
    assert test.replicates.max() < test.statistic / 2
