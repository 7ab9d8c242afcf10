"""Families in NumPy, and answers that come from listing every path."""

import itertools
from unittest import mock

import numpy as np
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp

from fastmix._core.model import Model
from fastmix.families import STATES, Family, Positive, Support
from fastmix.hmm import GaussianHMM


class BareWaits(Family):
    """Exponential waiting times, with none of the optional hooks."""

    support = Support("numbers that are not negative", lowest=0)

    def layout(self):
        return {"scales": Positive((STATES,))}

    def log_density(self, parameters, X):
        return stats.expon.logpdf(X, scale=parameters["scales"])

    def statistics(self, parameters, X, weights):
        return {"counts": weights.sum(axis=0), "totals": X[:, 0] @ weights}

    def update(self, parameters, summary, frozen):
        return {"scales": summary["totals"] / summary["counts"]}


class Waits(BareWaits):
    def marginal(self, parameters, column, X):
        return stats.expon(scale=parameters["scales"])


def gaussian_chain(start, transitions, means, variances=None):
    model = GaussianHMM(len(start), random_state=0)
    model.startprob_, model.transmat_ = np.array(start, float), np.array(transitions, float)
    model.means_ = np.array(means, float)[:, None]
    model.covars_ = np.ones_like(model.means_) if variances is None else np.c_[variances]
    return model


def markov_prior(start, matrices):
    """Return the log-probability of a path, given one matrix or that which enters each row."""

    def log_prior(path):
        steps = np.broadcast_to(matrices, (len(path), *np.shape(matrices)[-2:]))
        chances = [start[path[0]], *steps[np.arange(1, len(path)), path[:-1], path[1:]]]
        with np.errstate(divide="ignore"):
            return np.log(chances).sum()

    return log_prior


def path_posterior(log_prior, scores):
    """Return every path through rows with these log-densities, and its probability."""
    n_rows, n_states = scores.shape
    paths = np.array(list(itertools.product(range(n_states), repeat=n_rows)))
    logs = np.array([log_prior(path) for path in paths]) + scores[range(n_rows), paths].sum(axis=1)
    return paths, np.exp(logs - logsumexp(logs))


def state_shares(log_prior, scores, n_seen):
    """Return each row's state probabilities given only the first `n_seen` rows."""
    paths, chances = path_posterior(log_prior, scores * (np.arange(len(scores)) < n_seen)[:, None])
    return np.array([np.bincount(states, chances, scores.shape[1]) for states in paths.T])


def predictions(log_prior, scores):
    return np.array([state_shares(log_prior, scores, t)[t] for t in range(len(scores))])


def assert_paths_follow(drawn, log_prior, scores):
    """Compare how often each whole path was drawn with its probability."""
    paths, chances = path_posterior(log_prior, scores)
    numbers = np.ravel_multi_index(drawn.T, (scores.shape[1],) * len(scores))
    counts = np.bincount(numbers, minlength=len(paths))
    tails = stats.binom(len(drawn), np.minimum(chances, 1))
    assert np.minimum(tails.cdf(counts), tails.sf(counts - 1)).min() > 1e-3 / len(paths)


def errors_by_differences(log_likelihood, estimates, reported=lambda free: free, step=1e-4):
    """Return the errors of what is `reported`, from four-point second differences."""
    steps = np.diag(step * np.maximum(np.abs(estimates), 0.1))
    hessian = [
        [
            sum(
                i * j * log_likelihood(estimates + i * first + j * second)
                for i, j in itertools.product((1, -1), repeat=2)
            )
            / (4 * first.sum() * second.sum())
            for second in steps
        ]
        for first in steps
    ]
    slopes = np.array(
        [np.ravel(reported(estimates + h) - reported(estimates - h)) / (2 * h.sum()) for h in steps]
    )
    return np.sqrt(np.diag(slopes.T @ np.linalg.inv(-np.array(hessian)) @ slopes))


def assert_scores_agree(model, X, **reading):
    """Compare the errors from the parts' gradients with those from the likelihood alone."""
    table = model.summary(X, **reading)
    with mock.patch.object(Model, "gradient", return_value={}):
        assert_allclose(table["std_error"], model.summary(X, **reading)["std_error"], rtol=0.02)
    return table
