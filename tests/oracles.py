"""Textbook inference and EM in plain NumPy, from a model's public attributes alone."""

import itertools
from types import SimpleNamespace

import numpy as np
from scipy import optimize, stats
from scipy.special import digamma, gammaln, xlogy

logsumexp = np.logaddexp.reduce


def log(values):
    with np.errstate(divide="ignore"):
        return np.log(np.asarray(values, float))


def normalised(weights):
    return weights / weights.sum(axis=-1, keepdims=True)


def softmax(logs):
    return normalised(np.exp(logs - logs.max(axis=-1, keepdims=True)))


def components(model):
    """Return a model's weights (K, M), means (K, M, d) and covariances (K, M, d, d)."""
    means = np.array(model.means_, float)
    d, nested = means.shape[-1], means.ndim == 3
    covariances = np.array(model.covars_ if hasattr(model, "transmat_") else model.covariances_)
    if nested or not hasattr(model, "transmat_"):
        if model.covariance_type == "tied":
            covariances = np.broadcast_to(covariances[..., None, :, :], (*means.shape, d))
        elif model.covariance_type != "full":
            covariances = covariances.reshape(*means.shape[:-1], -1, 1) * np.eye(d)
    if nested:
        return np.array(model.weights_), means, covariances
    return np.ones((len(means), 1)), means[:, None], covariances[:, None]


def condition(X, mean, covariance, dof=None):
    """Return what one Gaussian or Student component says of rows that may have gaps."""
    n, d = X.shape
    rows = SimpleNamespace(
        density=np.zeros(n),
        filled=X.copy(),
        gap_covariance=np.zeros((n, d, d)),
        pull=np.ones(n),  # E[u], for the Student weight u
        log_pull=np.zeros(n),  # E[log u]
    )
    seen = ~np.isnan(X)
    for pattern in seen[:1] if seen.all() else np.unique(seen, axis=0):
        at, o = (seen == pattern).all(axis=1), pattern.sum()
        root = np.linalg.cholesky(covariance[pattern][:, pattern])
        white = np.linalg.solve(root, (X[at][:, pattern] - mean[pattern]).T).T
        distance, volume = np.square(white).sum(axis=1), np.log(root.diagonal()).sum()
        if dof is None:
            rows.density[at] = -(distance + o * np.log(2 * np.pi)) / 2 - volume
        else:
            peak = gammaln((dof + o) / 2) - gammaln(dof / 2) - o / 2 * np.log(dof * np.pi)
            rows.density[at] = peak - volume - (dof + o) / 2 * np.log1p(distance / dof)
            rows.pull[at] = (dof + o) / (dof + distance)
            rows.log_pull[at] = digamma((dof + o) / 2) - np.log((dof + distance) / 2)
        if o < d:
            gain = np.linalg.solve(root, covariance[pattern])
            rows.filled[at] = np.where(pattern, X[at], mean + white @ gain)
            rows.gap_covariance[at] = (covariance - gain.T @ gain) * np.outer(~pattern, ~pattern)
    return rows


def _conditioned(model, X):
    """Return `condition` for each component, and their weighted log-densities (n, K, M)."""
    weights, means, covariances = components(model)
    dof = getattr(model, "dof_", [None] * len(means))
    parts = {
        at: condition(X, means[at], covariances[at], dof[at[0]]) for at in np.ndindex(weights.shape)
    }
    densities = np.transpose([part.density for part in parts.values()])
    return parts, densities.reshape(len(X), *weights.shape) + log(weights)


def log_densities(model, X):
    """Return each row's log-density in each state, shape (n, K)."""
    X = np.array(X, float)
    if hasattr(model, "means_"):
        return logsumexp(_conditioned(model, X)[1], axis=2)
    if hasattr(model, "lambdas_"):
        return np.nansum(stats.poisson.logpmf(X[:, None], model.lambdas_), axis=2)
    if X.shape[1] > 1:
        orders = gammaln(X.sum(axis=1) + 1) - gammaln(X + 1).sum(axis=1)
        return orders[:, None] + xlogy(X[:, None], model.emissionprob_).sum(axis=2)
    symbols = np.nan_to_num(X[:, 0]).astype(int)
    return np.where(np.isnan(X), 0, log(model.emissionprob_).T[symbols])


def forward_backward(log_start, log_moves, evidence):
    """Return one sequence's score, filtered and smoothed probabilities, and transition counts."""
    forward, backward = np.empty(evidence.shape), np.zeros(evidence.shape)
    scores, predicted = np.empty(len(evidence)), log_start
    for t, row in enumerate(evidence):
        scores[t] = logsumexp(predicted + row)
        forward[t] = predicted + row - scores[t]
        predicted = logsumexp(forward[t, :, None] + log_moves, axis=0)
    counts = np.zeros(log_moves.shape)
    for t in range(len(evidence) - 1, 0, -1):
        onward = log_moves + (evidence[t] - scores[t] + backward[t])
        backward[t - 1] = logsumexp(onward, axis=1)
        counts += np.exp(forward[t - 1, :, None] + onward)
    return scores.sum(), np.exp(forward), softmax(forward + backward), counts


def path_score(log_start, log_moves, evidence, path):
    emitted = evidence[np.arange(len(evidence)), path].sum(axis=-1)
    return log_start[path[..., 0]] + log_moves[path[..., :-1], path[..., 1:]].sum(-1) + emitted


def best_score(log_start, log_moves, evidence):
    """Return the log-probability of the likeliest path."""
    best = log_start + evidence[0]
    for row in evidence[1:]:
        best = (best[:, None] + log_moves).max(axis=0) + row
    return best.max()


def enumerate_paths(log_start, log_moves, evidence):
    """Return the score, the posteriors and the best path's score, from every path."""
    n, n_states = evidence.shape
    paths = np.array(list(itertools.product(range(n_states), repeat=n)))
    scores = path_score(log_start, log_moves, evidence, paths)
    posteriors = np.einsum("p,ptk->tk", softmax(scores), np.eye(n_states)[paths])
    return logsumexp(scores), posteriors, scores.max()


def sequences(rows, lengths):
    return [rows] if lengths is None else np.split(rows, np.cumsum(lengths)[:-1])


def infer(model, X, lengths=None, sample_weight=None, labels=None):
    """Return `scores` and `posteriors`, and for an HMM `filtered`, `starts` and `moves` too."""
    evidence, is_chain = log_densities(model, X), hasattr(model, "transmat_")
    if is_chain and sample_weight is not None:
        evidence = np.where(sample_weight[:, None] > 0, evidence, 0) * sample_weight[:, None]
    if labels is not None:
        evidence[(labels[:, None] >= 0) & (labels[:, None] != range(evidence.shape[1]))] = -np.inf
    if not is_chain:
        joint = evidence + log(model.weights_)
        return SimpleNamespace(scores=logsumexp(joint, axis=1), posteriors=softmax(joint))
    chain = log(model.startprob_), log(model.transmat_)
    scores, filtered, smoothed, moves = zip(
        *(forward_backward(*chain, part) for part in sequences(evidence, lengths)), strict=True
    )
    return SimpleNamespace(
        scores=np.array(scores),
        filtered=np.vstack(filtered),
        posteriors=np.vstack(smoothed),
        starts=sum(part[0] for part in smoothed),
        moves=sum(moves),
    )


def impute(model, X, posteriors):
    if hasattr(model, "lambdas_"):
        return np.where(np.isnan(X), posteriors @ model.lambdas_, X)
    parts, joint = _conditioned(model, X)
    shares = posteriors[:, :, None] * softmax(joint)
    return sum(shares[:, *at, None] * part.filled for at, part in parts.items())


def maximize(model, X, inferred, sample_weight=None):
    """Return the maximum-likelihood M-step, named as `parameters` names it."""
    X = np.array(X, float)
    shares = inferred.posteriors * (1 if sample_weight is None else sample_weight[:, None])
    if hasattr(model, "transmat_"):
        new = {"startprob_": normalised(inferred.starts), "transmat_": normalised(inferred.moves)}
    else:
        new = {"weights_": normalised(shares.sum(axis=0))}
    if hasattr(model, "means_"):
        return new | _maximize_components(model, X, shares)
    if hasattr(model, "lambdas_"):
        return new | {"lambdas_": shares.T @ np.nan_to_num(X) / (shares.T @ ~np.isnan(X))}
    counts = X if X.shape[1] > 1 else np.arange(np.shape(model.emissionprob_)[1]) == X
    return new | {"emissionprob_": normalised(shares.T @ counts)}


def _maximize_components(model, X, shares):
    parts, joint = _conditioned(model, X)
    shares, d, new = shares[:, :, None] * softmax(joint), X.shape[1], {}
    counts = shares.sum(axis=0)
    means, scatter = np.empty((*counts.shape, d)), np.empty((*counts.shape, d, d))
    for at, part in parts.items():
        pulls = shares[:, *at] * part.pull
        means[at] = pulls @ part.filled / pulls.sum()
        centred = part.filled - means[at]
        scatter[at] = centred.T * pulls @ centred + (part.gap_covariance.T @ shares[:, *at])
        if getattr(model, "fit_dof", False):
            tail = shares[:, *at] @ (part.log_pull - part.pull) / counts[at]
            new.setdefault("dof_", []).append(_best_dof(tail))
    covariances = scatter / counts[..., None, None]
    if model.covariance_type == "tied":
        axis = 1 if hasattr(model, "n_mix") else 0
        pooled = scatter.sum(axis, keepdims=True) / counts.sum(axis, keepdims=True)[..., None, None]
        covariances = np.broadcast_to(pooled, scatter.shape)
    elif model.covariance_type == "diag":
        covariances = covariances * np.eye(d)
    elif model.covariance_type == "spherical":
        covariances = np.einsum("...ii", covariances)[..., None, None] / d * np.eye(d)
    return new | {"mixing": normalised(counts), "means": means, "covariances": covariances}


def _best_dof(tail):
    return optimize.brentq(lambda v: np.log(v / 2) - digamma(v / 2) + 1 + tail, 0.1, 1e4)


def parameters(model):
    """Return copies of a model's parameters, with covariances as whole matrices."""
    names = ("startprob_", "transmat_", "weights_", "emissionprob_", "lambdas_", "dof_")
    found = {name: np.array(getattr(model, name)) for name in names if hasattr(model, name)}
    if hasattr(model, "means_"):
        found |= dict(zip(("mixing", "means", "covariances"), components(model), strict=True))
    return found
