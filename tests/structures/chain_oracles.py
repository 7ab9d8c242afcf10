"""Inference by enumerating every path, with each path's probability from its definition."""

import itertools
from types import SimpleNamespace

import numpy as np
import pandas as pd
from oracles import log, logsumexp
from scipy import linalg, special, stats

from fastmix import HMM
from fastmix.families import Gaussian


def stationary(matrix):
    vector = linalg.null_space(matrix.T - np.eye(len(matrix)))[:, 0]
    return vector / vector.sum()


def markov_prior(initial, matrices):
    """`matrices[t]` leads into row t."""

    def prior(path):
        steps = [matrices[t][path[t - 1], path[t]] for t in range(1, len(path))]
        return log([initial[path[0]], *steps]).sum()

    return prior


def driven_matrices(coefficients, inputs, allowed=True):
    logits = np.einsum("ija,ta->tij", coefficients, np.c_[np.ones(len(inputs)), inputs])
    return special.log_softmax(np.where(allowed, logits, -np.inf), axis=-1)


def driven_prior(log_initial, log_matrices):
    def prior(path):
        steps = [log_matrices[t, path[t - 1], path[t]] for t in range(1, len(path))]
        return log_initial[path[0]] + sum(steps)

    return prior


def duration_tables(parameters, n):
    """Return the log-probabilities of each stay from 1 to `n` rows, and of at least each."""
    if "duration_probabilities" in parameters:
        table = np.pad(parameters["duration_probabilities"], ((0, 0), (0, n)))
        return log(table[:, :n]), log(np.cumsum(table[:, ::-1], axis=1)[:, ::-1][:, :n])
    rates, counts = np.asarray(parameters["duration_rates"])[:, None], np.arange(n + 20_000)
    if "duration_dispersions" in parameters:
        sizes = np.asarray(parameters["duration_dispersions"])[:, None]
        logs = stats.nbinom.logpmf(counts, sizes, sizes / (sizes + rates))
    else:
        logs = stats.poisson.logpmf(counts, rates)
    return logs[:, :n], np.logaddexp.accumulate(logs[:, ::-1], axis=1)[:, ::-1][:, :n]


def semi_markov_prior(parameters, n):
    ends, lasts = duration_tables(parameters, n)

    def prior(path):
        stays = [(state, len(list(rows))) for state, rows in itertools.groupby(path)]
        total = log(parameters["initial"][path[0]]) + lasts[stays[-1][0], stays[-1][1] - 1]
        for (state, n_rows), (following, _) in itertools.pairwise(stays):
            total += ends[state, n_rows - 1] + log(parameters["transitions"][state, following])
        return total

    return prior


def by_segments(parameters, scores, add=logsumexp):
    """Return a long sequence's score and posteriors from every possible stay, with no pruning."""
    n, n_states = scores.shape
    ends, lasts = duration_tables(parameters, n)
    moves, running = log(parameters["transitions"]), np.r_[[np.zeros(n_states)], scores.cumsum(0)]
    begins, stops = np.empty((n, n_states)), np.empty((n, n_states))
    begins[0] = log(parameters["initial"])
    for t in range(n):
        table = (ends if t < n - 1 else lasts)[:, t::-1].T
        stops[t] = add(begins[: t + 1] + running[t + 1] - running[: t + 1] + table, axis=0)
        if t < n - 1:
            begins[t + 1] = add(stops[t, :, None] + moves, axis=0)
    score, posteriors, after = add(stops[-1]), np.zeros((n, n_states)), np.zeros((n, n_states))
    for t in range(n - 1, -1, -1):
        table = np.r_[ends[:, : n - 1 - t].T, [lasts[:, n - 1 - t]]]
        stays = running[t + 1 :] - running[t] + table + after[t:]
        posteriors[t:] += np.exp(begins[t] + stays - score)[::-1].cumsum(axis=0)[::-1]
        after[t - 1] = logsumexp(moves + logsumexp(stays, axis=0), axis=1)
    return score, posteriors


def enumerated(prior, scores):
    """Return the score, posteriors and best path of a sequence with log-densities `scores`."""
    n, n_states = scores.shape
    paths = np.array(list(itertools.product(range(n_states), repeat=n)))
    joint = np.array([prior(path) for path in paths]) + scores[np.arange(n), paths].sum(axis=1)
    shares = np.exp(joint - joint.max())
    shares /= shares.sum()
    return SimpleNamespace(
        score=logsumexp(joint),
        posteriors=np.einsum("p,ptk->tk", shares, np.eye(n_states)[paths]),
        path=paths[joint.argmax()],
        best=joint.max(),
        paths=paths,
        shares=shares,
    )


def log_densities(model, x):
    deviations = np.sqrt(model.covariances_.ravel())
    scores = stats.norm.logpdf(np.asarray(x)[:, None], model.means_.ravel(), deviations)
    return np.nan_to_num(scores, nan=0.0)


def given_model(n_states, init, **settings):
    """Return a model of column "x", with unit variances, means two apart and these parameters."""
    emissions = {
        "means": 2.0 * np.arange(n_states)[:, None],
        "covariances": np.ones((n_states, 1)),
    }
    model = HMM(n_states, Gaussian("x", covariance="diag"), init=emissions | init, max_iter=0)
    table = pd.DataFrame(np.random.RandomState(0).normal(size=(20, 3)), columns=["x", "u", "v"])
    return model.set_params(**settings).fit(table)


def assert_matches_enumeration(model, table, prior):
    scores = log_densities(model, table["x"])
    expected = enumerated(prior, scores)
    np.testing.assert_allclose(model.score(table), expected.score, rtol=1e-12)
    np.testing.assert_allclose(model.predict_proba(table), expected.posteriors, atol=1e-11)
    best, path = model.decode(table)
    np.testing.assert_allclose(best, expected.best, rtol=1e-12)
    assert path.tolist() == expected.path.tolist()
    filtered = [enumerated(prior, scores[: t + 1]).posteriors[-1] for t in range(len(table))]
    np.testing.assert_allclose(model.filter(table), filtered, atol=1e-11)


def assert_never_falls(model, table, n_iter=12, **keywords):
    """Check each of EM's first iterations, from one start."""
    model.set_params(search=False, tol=0, random_state=0, max_iter=0).fit(table, **keywords)
    scores = [model.log_likelihood_]
    for _ in range(n_iter):
        binding = model.__fastmix__()
        data = model.__fastmix_read__(
            table,
            sequential=True,
            reset=False,
            accept="finite",
            **{"lengths": None, "sample_weight": None, "labels": None} | keywords,
        )
        step = binding.model.step(dict(binding), data)
        binding.write(step.after)
        scores.append(step.statistics.log_likelihood)
    assert np.diff(scores).min() > -1e-8
    assert scores[-1] > scores[0]
