"""A mixture's results for rows that come in groups, from the passes of a chain."""

import functools

import numpy as np

from fastmix._core.dataset import Data
from fastmix._core.emissions import Emission
from fastmix._core.validation import Array
from fastmix._estimator.binding import Binding
from fastmix.structures._passes.chain import Chain


def _packed(binding: Binding, data: Data) -> tuple[Chain, Emission]:
    emission = binding.model.family.pack(binding, missing=data.accept == "missing")
    return binding.model.structure.pack(binding), emission


def scores(binding: Binding, data: Data) -> Array:
    """Return each group's log-likelihood."""
    chain, emission = _packed(binding, data)
    return np.concatenate(data.map(functools.partial(chain.scores, emission)))


def are_weighted(data: Data) -> Array:
    """Return which groups have any weight."""
    if data.weights is None:
        return np.ones(len(data.bounds) - 1, bool)
    return np.add.reduceat(data.weights, data.bounds[:-1]) > 0


def count(data: Data) -> int:
    """Return the number of those groups."""
    return int(np.count_nonzero(are_weighted(data)))


def each_row(binding: Binding, what: str, data: Data) -> Array:
    """Do as ``independent.rows`` does. A group's rows share its log-likelihood equally."""
    if what == "log_likelihood":
        sizes = np.diff(data.bounds)
        return data.for_every_row((scores(binding, data) / sizes).repeat(sizes))
    chain, emission = _packed(binding, data)
    if what == "imputed":
        method, width = chain.imputed, data.n_features
    else:
        method, width = chain.posteriors, emission.n_states
    found = data.map_rows(functools.partial(method, emission), np.float64, width)[1]
    if what != "imputed":  # rounding could otherwise part the rows of a group that is in doubt
        found = found[data.bounds[:-1].repeat(np.diff(data.bounds))]
    return data.for_every_row(found.argmax(axis=1) if what == "best" else found)
