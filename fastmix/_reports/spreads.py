"""How widely each state of a composed model spreads over its continuous columns."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from fastmix._composed.composition import ComposedBinding
from fastmix._composed.table import Reader, as_table
from fastmix._core import independent
from fastmix._core.dataset import Dataset
from fastmix._core.marginals import Continuous, WithZeros
from fastmix._core.parameters import Parameters
from fastmix._core.parts import Family
from fastmix._core.validation import Array
from fastmix._estimator.frames import Label
from fastmix._reports.columns import fitted_binding
from fastmix.families import Gaussian
from fastmix.families._product import shares
from fastmix.families._regularisers import FLOOR


class Group(NamedTuple):
    """The columns of one family that has a density, and not probabilities."""

    labels: list[Label]
    span: slice  # the family's columns, inputs and lags in the engine's table
    is_gaussian: bool  # or Student, with or without a regression
    family: Family
    parameters: Parameters

    @property
    def has_floor(self) -> bool:
        """Whether the variances had a floor."""
        return FLOOR in self.parameters

    @property
    def is_full(self) -> bool:
        """Whether each state has a whole covariance matrix of its own."""
        return np.ndim(self.parameters.get("covariances", 0)) == 3

    def cells(self, rows: Any) -> Array:
        """Return the modelled columns of the engine's table."""
        return np.asarray(rows[:, self.span.start : self.span.start + len(self.labels)], float)

    def covariances(self, n_states: int) -> Array:
        """Return a Gaussian group's matrices, shape (n_states, d, d)."""
        if "loadings" in self.parameters:
            loadings, noise = self.parameters["loadings"], self.parameters["noise"]
            return loadings @ loadings.swapaxes(1, 2) + noise[..., None] * np.eye(len(self.labels))
        gaussian: Any = getattr(self.family, "noise", self.family)
        return gaussian.form.matrices(self.parameters["covariances"], (n_states,), len(self.labels))

    def log_densities(self, column: int, rows: Array) -> Array:
        """Return each state's log-density of one column, for some rows of the engine's table.

        It is NaN for a cell that is missing, or that has a probability of its own.
        """
        rows = rows[:, self.span]
        cells = rows[:, column, None]
        try:
            marginal = self.family.marginal(self.parameters, column, rows)
        except NotImplementedError:  # a user's family: its columns can be judged only together
            emission = self.family.pack(self.parameters, missing=True)
            found = independent.rows("log_densities", emission, Dataset(rows, accept="missing"))
            return np.where(np.isnan(cells), np.nan, found / len(self.labels))
        if not isinstance(marginal, Continuous):
            return np.full((len(rows), 1), np.nan)
        has_density = ~np.isnan(cells) & ((cells != 0) | (not isinstance(marginal, WithZeros)))
        with np.errstate(all="ignore"):
            return np.where(has_density, marginal.logpdf(cells), np.nan)


def is_composed(model: object) -> bool:
    """Return whether a model is made of families."""
    return hasattr(model, "__fastmix_design__")


def continuous_groups(model: BaseEstimator) -> Iterator[Group]:
    """Yield those of a fitted composed model."""
    binding = fitted_binding(model)
    assert isinstance(binding, ComposedBinding)
    design, each = binding.design, shares(binding.factors, binding)
    for term, factor, parameters in zip(design.terms, binding.factors, each, strict=True):
        if not term.family.support.whole:
            labels = [design.labels[column] for column in term.columns]
            is_gaussian = isinstance(term.family, Gaussian)
            yield Group(labels, factor.span, is_gaussian, factor.family, parameters)


def named_columns(model: BaseEstimator, X: Any, labels: list[Label]) -> Array:
    """Return some of a composed model's columns of `X` as numbers, with NaN for missing cells."""
    design = model.__fastmix_design__()
    reader = Reader(as_table(X), design, type(model).__name__)
    columns = [reader.column(design.labels.index(label)).numbers() for label in labels]
    return np.column_stack(columns).astype(float)
