"""The statistics from which a mixture takes its first parameters, for each `init_params`."""

import functools

import numpy as np

from fastmix._core import kmeans
from fastmix._core.covariance import Structure
from fastmix._core.dataset import Dataset
from fastmix._core.emissions import moments_about
from fastmix._core.independent import assigned_statistics, overall_moments
from fastmix._core.statistics import Moments, Statistics, outer
from fastmix._core.validation import Array

INIT_PARAMS = ("kmeans", "k-means++", "random", "random_from_data")
_RANDOM_ROWS = 65_536  # responsibilities are drawn for this many rows at a time


def random_responsibilities(
    rows: Dataset, n_components: int, structure: Structure, random_state: np.random.RandomState
) -> Statistics:
    """Share each row among the components at random."""
    emission = moments_about(np.tile(rows.means, (n_components, 1)), structure.cross)

    def draw(start: int) -> Statistics:
        part = rows.take(slice(start, start + _RANDOM_ROWS))
        shares = random_state.uniform(size=(part.n_rows, n_components))
        shares /= shares.sum(axis=1, keepdims=True)
        return assigned_statistics(emission, part, responsibilities=shares)

    return functools.reduce(Statistics.merge, map(draw, range(0, rows.n_rows, _RANDOM_ROWS)))


def single_rows(
    rows: Dataset,
    n_components: int,
    structure: Structure,
    random_state: np.random.RandomState,
    spread_out: bool,
) -> Statistics:
    """Give each component one row, chosen by k-means++ if `spread_out` or else at random."""
    if spread_out:
        means = kmeans.seed(rows, n_components, random_state)
    else:
        shares = None if rows.weights is None else rows.weights / rows.total_weight
        chosen = random_state.choice(rows.n_rows, size=n_components, replace=False, p=shares)
        means = rows.X[chosen].astype(float)
    counts = np.ones(n_components)
    scatter = np.zeros_like(outer(means, structure.cross))
    if structure.name == "tied":
        scatter += _scatter_of_other_rows(rows, means) / n_components
    return Statistics(weight=n_components, counts=counts, moments=Moments(counts, means, scatter))


def _scatter_of_other_rows(rows: Dataset, chosen: Array) -> Array:
    # scikit-learn starts a tied covariance from the other rows' scatter about zero. The same
    # start gives the same fit, but far from zero it would be singular to working precision.
    near_zero = (np.square(rows.means) <= 1e8 * rows.variances) | (rows.variances == 0)
    everything = overall_moments(rows, cross=True)
    if not near_zero.all() or rows.weights is not None:
        return everything.scatter[0]
    return everything.about(np.zeros(rows.n_features))[0] - outer(chosen, True).sum(axis=0)
