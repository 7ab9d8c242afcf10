"""Telling whether a fitted component has collapsed.

A Gaussian that shrinks onto a few rows, or onto repeated values, gains likelihood without limit.
Its criterion then measures the regulariser, not the data, so it cannot be compared with others.
"""

from typing import Any

import numpy as np

from fastmix._components import gaussian_components

# A state that holds fewer rows than this describes single points, whatever its family.
_FEWEST_ROWS = 2.5
# Ratios of variances along one direction.
_FLAT = 1e-6  # the component's rows to the component: they have no spread of their own
_NARROW = 1e-2  # the component to all the data: the regulariser does not make up for that
_SPIKE = 1e-3  # a component of a few rows to the average component
_OUTLYING_SHARE = 0.02


class CollapseError(ValueError):
    """A fit whose likelihood cannot be compared with others, and the rows it collapsed onto."""

    def __init__(self, reason: str, members: np.ndarray) -> None:
        super().__init__(reason)
        self.members = members


def gross_outliers(rows: np.ndarray, groups: list[np.ndarray]) -> np.ndarray:
    """Return the rows of `groups` that lie further from a column's middle 96% than it is wide."""
    share = max(_OUTLYING_SHARE, min(2 / len(rows), 0.1))
    suspects = np.unique(np.concatenate(groups))
    low = np.nanquantile(rows, share, axis=0, method="higher").astype(float)
    high = np.nanquantile(rows, 1 - share, axis=0, method="lower").astype(float)
    beyond = np.maximum(low - rows[suspects], rows[suspects] - high)
    # A column that is nearly constant, such as a rare flag, gives no scale to judge by.
    return suspects[((beyond > high - low) & (high > low)).any(axis=1)]


def find_collapse(model: Any, rows: np.ndarray, posteriors: np.ndarray) -> CollapseError | None:
    """Describe a collapsed component of a mixture or HMM, or return None if there is none."""
    counts, states = posteriors.sum(axis=0), posteriors.argmax(axis=1)
    if len(counts) > 1 and counts.min() < _FEWEST_ROWS:
        members = np.flatnonzero(counts[states] < _FEWEST_ROWS)
        return CollapseError(f"a component holds {counts.min():.1f} rows", members)
    if not hasattr(model, "covariance_type"):
        return None

    weights, means, covariances = gaussian_components(model)
    n_features = rows.shape[1]
    counts = (counts[:, None] * weights).ravel()
    if len(counts) == 1:
        return None
    whiteners = _whiteners(covariances)
    owners = _owners(rows, states, weights, means, whiteners)
    scatters = np.array([_scatter(rows[owners == owner]) for owner in range(len(counts))])
    sizes = np.bincount(owners, minlength=len(counts))
    kind = model.covariance_type
    if kind == "tied":
        # Covariances are shared by the whole model or, in a GMMHMM, within each state.
        sharing = weights.shape[1] if weights.shape[1] > 1 else len(counts)
        scatters = scatters.reshape(-1, sharing, n_features, n_features).sum(axis=1)
        scatters = scatters.repeat(sharing, axis=0)
        sizes = sizes.reshape(-1, sharing).sum(axis=1).repeat(sharing)

    overall = _restricted(_scatter(rows) / len(rows), kind)
    average = np.average(covariances.reshape(scatters.shape), axis=0, weights=counts)
    few = max(10, 2 * n_features + 2) if kind == "full" else 10
    for owner, whiten in enumerate(whiteners.reshape(scatters.shape)):
        count, size = counts[owner], sizes[owner]
        spreads, axes = np.linalg.eigh(whiten @ _restricted(scatters[owner], kind) @ whiten.T)
        flat = axes.T[spreads < _FLAT * size] @ whiten
        if count < _FEWEST_ROWS:
            reason = f"a component holds {count:.1f} rows"
        elif count < few and _widest(average, whiten) > 1 / _SPIKE:
            reason = f"a component is a spike on {count:.0f} rows"
        elif len(flat) and _widest(overall, flat) > 1 / _NARROW:
            reason = f"the {size} rows of a component have no spread in some direction"
        else:
            continue
        return CollapseError(reason, np.flatnonzero(owners == owner))
    return None


def _whiteners(covariances: np.ndarray) -> np.ndarray:
    """Return the matrices W that make each ``W @ covariance @ W.T`` the identity."""
    scales = np.sqrt(np.diagonal(covariances, axis1=-2, axis2=-1))[..., None]
    values, vectors = np.linalg.eigh(covariances / scales / scales.swapaxes(-1, -2))
    # Not Cholesky: a covariance rounded to float32 can fall just short of positive definite.
    return (vectors / scales).swapaxes(-1, -2) / np.sqrt(np.abs(values).clip(1e-16))[..., None]


def _owners(
    rows: np.ndarray,
    states: np.ndarray,
    weights: np.ndarray,
    means: np.ndarray,
    whiteners: np.ndarray,
) -> np.ndarray:
    """Return each row's likeliest component within its state, numbered through all states."""
    n_states, n_mix = weights.shape
    if n_mix == 1:
        return states
    scores = np.empty((len(rows), n_mix))
    for state, part in np.ndindex(n_states, n_mix):
        members, whiten = states == state, whiteners[state, part]
        distances = whiten @ (rows[members] - means[state, part]).T
        with np.errstate(divide="ignore"):
            height = np.log(weights[state, part]) + np.linalg.slogdet(whiten)[1]
        scores[members, part] = height - 0.5 * np.square(distances).sum(axis=0)
    return states * n_mix + scores.argmax(axis=1)


def _scatter(rows: np.ndarray) -> np.ndarray:
    # Subtracting a row first makes a repeated value exactly zero.
    centred = np.subtract(rows, rows[:1], dtype=np.float64)
    centred -= centred.sum(axis=0) / max(len(rows), 1)
    return centred.T @ centred


def _restricted(matrix: np.ndarray, covariance_type: str) -> np.ndarray:
    """Keep of a scatter matrix what the covariance type can model."""
    if covariance_type == "diag":
        return np.diag(np.diag(matrix))
    if covariance_type == "spherical":
        return np.eye(len(matrix)) * np.diag(matrix).mean()
    return matrix


def _widest(covariance: np.ndarray, directions: np.ndarray) -> float:
    return np.linalg.eigvalsh(directions @ covariance @ directions.T)[-1]
