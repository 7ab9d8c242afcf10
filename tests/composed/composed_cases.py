"""Simulated tables, a family in NumPy, and likelihoods from SciPy."""

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import logsumexp

from fastmix.families import STATES, Categorical, Family, Gaussian, Poisson, Positive, Support

LENGTHS = [150, 1, 249]
WORDS = np.array(["ant", "bee", "cat"])
WORD_SHARES = np.array([[0.7, 0.2, 0.1], [0.1, 0.2, 0.7]])


def sticky_states(n, random, n_states=2):
    return np.cumsum(random.random_sample(n) < 0.1) % n_states


def animals(seed=0, gaps=False):
    """Readings, counts and words in three sequences, among columns that no model can read."""
    random, n = np.random.RandomState(seed), sum(LENGTHS)
    states = sticky_states(n, random)
    table = pd.DataFrame(
        {
            "when": pd.date_range("2020-01-01", periods=n),
            "who": np.repeat(["x", "y", "z"], LENGTHS),
            "a": random.normal(3 * states),
            "unused": np.nan,
            "count": random.poisson(2 + 5 * states),
            "b": random.normal(-2 * states),
            "word": [random.choice(WORDS, p=WORD_SHARES[state]) for state in states],
        }
    )
    if gaps:
        for name in ("a", "b", "count", "word"):
            table[name] = table[name].mask(random.random_sample(n) < 0.15)
    return table, states


def three_families():
    return [Gaussian(["a", "b"]), Poisson("count"), Categorical("word")]


def three_log_densities(parameters, table):
    """The log-densities of `three_families`, a row and a state at a time."""
    means, covariances = parameters["a.means"], parameters["a.covariances"]
    scores = np.zeros((len(table), len(means)))
    readings = table[["a", "b"]].to_numpy()
    for k in range(len(means)):
        for seen in ([True, True], [True, False], [False, True]):
            rows = (~np.isnan(readings) == seen).all(axis=1)
            normal = stats.multivariate_normal(means[k][seen], covariances[k][seen][:, seen])
            scores[rows, k] += normal.logpdf(readings[rows][:, seen])
        counts = stats.poisson.logpmf(table["count"], parameters["count.rates"][k, 0])
        words = table["word"].map(
            dict(zip(WORDS, parameters["word.probabilities"][k], strict=True))
        )
        scores[:, k] += np.nan_to_num(counts) + np.log(words.astype(float).fillna(1).to_numpy())
    return scores


def forward_backward(model, scores, lengths):
    """Return the log-likelihood and the posteriors, by the textbook recursions in logarithms."""
    with np.errstate(divide="ignore"):
        start, moves = np.log(model.startprob_), np.log(model.transmat_)
    total, posteriors = 0.0, []
    for part in np.split(scores, np.cumsum(lengths)[:-1]):
        forward, backward = np.zeros((2, *part.shape))
        forward[0] = start + part[0]
        for t in range(1, len(part)):
            forward[t] = np.logaddexp.reduce(forward[t - 1][:, None] + moves) + part[t]
            backward[-t - 1] = np.logaddexp.reduce(moves + part[-t] + backward[-t], axis=1)
        score = logsumexp(forward[-1])
        total += score
        posteriors.append(np.exp(forward + backward - score))
    return total, np.concatenate(posteriors)


class Exponential(Family):
    support = Support("numbers that are not negative", lowest=0)

    def layout(self):
        return {"scales": Positive((STATES,))}

    def log_density(self, parameters, X):
        return -X / parameters["scales"] - np.log(parameters["scales"])

    def statistics(self, parameters, X, weights):
        return {"counts": weights.sum(axis=0), "totals": X[:, 0] @ weights}

    def update(self, parameters, summary, frozen):
        return {"scales": summary["totals"] / summary["counts"]}
