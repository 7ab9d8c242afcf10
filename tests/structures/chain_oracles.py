"""Inference by enumerating every path, with each path's probability from its definition."""

import itertools
from types import SimpleNamespace

import numpy as np
import pandas as pd
from oracles import log, logsumexp
from scipy import linalg, stats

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
    return model.set_params(**settings).fit(table, sample_weight=np.full(20, 1e-3))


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
