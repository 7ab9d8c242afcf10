"""A mixture's first parameters, as scikit-learn chooses them for each `init_params`."""

import dataclasses
import functools

import numpy as np

from fastmix._core import kmeans, starts
from fastmix._core.covariance import Form
from fastmix._core.dataset import Data, Dataset
from fastmix._core.gaussian_emission import MomentsAbout
from fastmix._core.independent import Assignment, overall_moments
from fastmix._core.model import Model
from fastmix._core.parameters import Parameters
from fastmix._core.statistics import Moments, Statistics, outer
from fastmix._core.validation import Array
from fastmix.families import Gaussian, Student

INIT_PARAMS = ("kmeans", "k-means++", "random", "random_from_data")
_RANDOM_ROWS = 65_536  # responsibilities are drawn for this many rows at a time
_NEAR_ZERO = 1e4  # deviations of a column's mean from zero


def first_parameters(
    model: Model,
    given: Parameters,
    data: Data,
    random_state: np.random.RandomState,
    *,
    init_params: str,
    thorough: bool,
) -> Parameters:
    """Complete the `given` parameters from one M-step. `thorough` improves on plain k-means."""
    if all(name in given for name in ("weights", "means", "covariances")):
        return given
    family, n_components = model.family, model.n_states
    assert isinstance(family, Gaussian)
    rows = starts.starting_rows(data, n_components, random_state)
    scale = data.total_weight / rows.total_weight
    if init_params == "kmeans" or rows.labels is not None:
        if thorough or isinstance(family, Student):
            clusters = family.cluster(rows, n_components, random_state, restart=0)
        else:
            clusters = kmeans.kmeans(rows, n_components, random_state)
        moments = clusters.moments(family.form.cross).scaled(scale)
    elif init_params == "random":
        moments = _random_shares(rows, n_components, family.form, random_state).scaled(scale)
    elif init_params == "k-means++":
        moments = _single_rows(rows, kmeans.seed(rows, n_components, random_state), family.form)
    else:
        shares = None if rows.weights is None else rows.weights / rows.total_weight
        chosen = random_state.choice(rows.n_rows, size=n_components, replace=False, p=shares)
        moments = _single_rows(rows, rows.X[chosen].astype(float), family.form)
    counts = {"counts": moments.weights}
    statistics = Statistics(counts, {**counts, "moments": moments}, float(moments.weights.sum()))
    if "covariances" in given:  # those of the clusters are not needed, and may be singular
        model = dataclasses.replace(model, frozen=frozenset({"covariances"}))
    return {**model.update(given, statistics), **given}


def _random_shares(
    rows: Dataset, n_components: int, form: Form, random_state: np.random.RandomState
) -> Moments:
    """Share each row among the components at random."""
    emission = MomentsAbout(np.tile(rows.means, (n_components, 1)), form.cross)

    def draw(start: int) -> Moments:
        part = rows.take(slice(start, start + _RANDOM_ROWS))
        shares = random_state.uniform(size=(part.n_rows, n_components))
        shares /= shares.sum(axis=1, keepdims=True)
        return Assignment(part, n_components, responsibilities=shares).summary(emission)["moments"]

    return functools.reduce(Moments.merge, map(draw, range(0, rows.n_rows, _RANDOM_ROWS)))


def _single_rows(rows: Dataset, chosen: Array, form: Form) -> Moments:
    """Give each component one of the `chosen` rows."""
    scatter = np.zeros_like(outer(chosen, form.cross))
    if form.name == "tied":
        scatter += _scatter_of_other_rows(rows, chosen) / len(chosen)
    return Moments(np.ones(len(chosen)), chosen, scatter)


def _scatter_of_other_rows(rows: Dataset, chosen: Array) -> Array:
    # scikit-learn starts a tied covariance from the other rows' scatter about zero. The same
    # start gives the same fit, but far from zero it would be singular to working precision.
    near_zero = (np.square(rows.means) <= _NEAR_ZERO**2 * rows.variances) | (rows.variances == 0)
    everything = overall_moments(rows, cross=True)
    if not near_zero.all() or rows.weights is not None:
        return everything.scatter[0]
    return everything.about(0.0)[0] - outer(chosen, True).sum(axis=0)
