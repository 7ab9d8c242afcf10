"""What `fastmix.selection` must know of any mixture or HMM in order to compare it with others."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import entr
from sklearn.base import BaseEstimator, clone

from fastmix._composed.composition import Composed, note_names
from fastmix._composed.groups import Groups
from fastmix._composed.table import as_table
from fastmix._core import independent
from fastmix._core.dataset import Data, as_bounds
from fastmix._core.distributed import is_dask_array
from fastmix._core.validation import Array
from fastmix._estimator import groups
from fastmix._estimator.frames import Label
from fastmix._reports.columns import densities_and_rows, fitted_binding
from fastmix.structures import Independent


class Reading(NamedTuple):
    """Which cells of a table a model's likelihood will cover."""

    lengths: Array  # of the sequences, by `lengths` and by any column of ids
    columns: frozenset[Label] | None = None  # that are modelled, if not simply all
    n_conditioned: int = 0  # rows at the start of each sequence that serve only as lags
    lacks_lag: Array | None = None  # a mask of the rows that follow a lost reading
    groups: Array | None = None  # the number of each row's, in a mixture that has them


def in_memory(X: Any) -> Any:
    """Return a data frame or a NumPy array, whose columns may be of any type."""
    table = as_table(X)
    return np.asarray(table) if is_dask_array(table) else table


def reading_of(unfitted: BaseEstimator, X: Any, lengths: ArrayLike | None) -> Reading:
    """Return what a model would make of a table that is `in_memory`, without fitting it."""
    if not isinstance(unfitted, Composed):
        bounds = as_bounds(lengths, X.shape[0])
        return Reading(np.array([X.shape[0]]) if bounds is None else np.diff(bounds))
    reader = note_names(clone(unfitted), X)
    design, lacks_lag = reader.design, np.zeros(X.shape[0], bool)
    for family, columns, _ in design.terms:
        if family.lags:
            is_lost = np.any([reader.column(column).missing for column in columns], axis=0)
            n_lost = np.concatenate((np.zeros(family.lags + 1, int), is_lost.cumsum()))
            lacks_lag |= n_lost[family.lags : -1] > n_lost[: len(is_lost)]
    return Reading(
        np.diff(reader.bounds(lengths)),
        frozenset(design.labels[column] for term in design.terms for column in term.columns),
        design.n_conditioned,
        lacks_lag if lacks_lag.any() else None,
        None if design.group is None else Groups(reader).numbers,
    )


class Scores(NamedTuple):
    """How a fitted model describes a table."""

    rows: Data  # the modelled ones, as the engine reads them
    log_likelihood: float
    joint: float  # that of the rows together with their likeliest states
    posteriors: Array  # of those rows

    @property
    def sample_size(self) -> float:
        """The n of the BIC."""
        return groups.count(self.rows) if self.rows.is_grouped else self.rows.total_weight

    def relative_entropy(self) -> float:
        """Return one less the posteriors' mean entropy, as a share of the most it could be."""
        n_states = self.posteriors.shape[1]
        if n_states == 1:
            return 1.0
        rows, entropies = self.rows, entr(self.posteriors).sum(axis=1)
        if rows.is_grouped:
            mean = entropies[rows.bounds[:-1]][groups.are_weighted(rows)].mean()
        else:
            mean = np.average(entropies, weights=rows.weights)
        return max(1 - float(mean) / math.log(n_states), 0.0)


def scores_of(model: BaseEstimator, X: Any, **reading: Any) -> Scores:
    """Score `X`, which is read with the `lengths`, `sample_weight` and `labels` of a fit."""
    binding = fitted_binding(model)
    emission, data = densities_and_rows(binding, X, **reading)
    structure = binding.model.structure
    if not isinstance(structure, Independent):
        chain = structure.pack(binding)
        smooth = functools.partial(chain.posteriors, emission)
        total, posteriors = data.map_rows(smooth, np.float64, emission.n_states)
        joint, _ = data.map_rows(functools.partial(chain.viterbi, emission), np.int64)
        return Scores(data, float(total), float(joint), posteriors)
    emission = structure.weighted(binding, emission)
    total = independent.log_likelihood(emission, data)
    posteriors = independent.rows("responsibilities", emission, data)
    if data.labels is not None:
        is_known = data.labels >= 0
        posteriors[is_known] = np.eye(emission.n_states)[data.labels[is_known]]
    doubts = np.log(posteriors.max(axis=1))
    doubt = doubts.sum() if data.weights is None else doubts @ data.weights
    return Scores(data, total, total + float(doubt), posteriors)
