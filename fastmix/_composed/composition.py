"""What `Mixture` and `HMM` share: their model, their parameters by name, and their input."""

import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Generic

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from fastmix._composed.design import Design
from fastmix._composed.frames import Label, as_categories, library_of, names_of
from fastmix._composed.table import Reader, as_table, engine_rows
from fastmix._core.dataset import Data, as_labels, as_weights
from fastmix._core.model import Model
from fastmix._core.parameters import COLUMNS, STATES, Parameters, PrecisionFactor, Role
from fastmix._core.parts import ROW_WEIGHT, Family, Packed, Structure
from fastmix._core.statistics import Statistics
from fastmix._core.validation import Array, Seed, check_integer
from fastmix._estimator.binding import Attribute, Binding, require
from fastmix._io.expected import check_holds
from fastmix.families._regularisers import FLOOR

_OPTIONAL = (FLOOR, ROW_WEIGHT, "trials")  # the ends of the names that only some fits have


class Alias:
    """An attribute that stands for an entry of ``parameters_``."""

    def __init__(self, parameter: str) -> None:
        self.parameter = parameter

    def __get__(self, estimator: BaseEstimator | None, owner: type) -> Any:
        if estimator is None:
            return self
        parameters = vars(estimator).get("parameters_", {})
        if self.parameter not in parameters:
            raise AttributeError(f"This {owner.__name__} has no parameter {self.parameter!r}.")
        return parameters[self.parameter]

    def __set__(self, estimator: BaseEstimator, value: ArrayLike) -> None:
        self.__get__(estimator, type(estimator))
        _write(self.parameter, estimator, value)


class Composed:
    """The settings and the fitted attributes of a model that is composed of families."""

    n_components: int
    emission: Family | Sequence[Family] | None
    init: Mapping[str, ArrayLike] | None
    frozen: Collection[str]
    search: bool
    max_iter: int
    tol: float
    missing: str
    random_state: Seed

    parameters_: dict[str, Array]
    categories_: dict[Label, Array]
    frame_library_: str | None
    n_features_in_: int
    feature_names_in_: Array
    log_likelihood_: float
    converged_: bool
    n_iter_: int

    means_ = Alias("means")
    covariances_ = Alias("covariances")

    def __fastmix__(self) -> "ComposedBinding":
        """Return the model that the settings describe, with ``parameters_`` as its parameters."""
        raise NotImplementedError

    def __fastmix_design__(self) -> Design:
        """Return which columns of the training table the settings name."""
        return Design(self.emission, training_labels(self))

    def __fastmix_read__(
        self,
        X: Any,
        *,
        sequential: bool,
        lengths: ArrayLike | None,
        sample_weight: ArrayLike | None,
        labels: ArrayLike | None,
        reset: bool,
        accept: str,
    ) -> Data:
        """Do the work of `read_data`: return the engine's table for `X`."""
        X = as_table(X)
        if reset:
            _note_columns(self, X)
        design = self.__fastmix_design__()
        reader = Reader(X, design, type(self).__name__)
        if reset:
            self.categories_ = reader.categories()
        return engine_rows(
            reader.numbers(fitted_categories(self)),
            design,
            reader.bounds(lengths),
            weights=as_weights(sample_weight, reader.n_rows),
            labels=as_labels(labels, reader.n_rows, self.n_components),
            accept=accept,
            sequential=sequential,
            for_training=reset,
        )

    def n_parameters(self) -> int:
        """Return the number of free parameters. Frozen ones do not count."""
        require(self, "parameters_")
        binding = self.__fastmix__()
        counts = binding.model.n_free(binding)
        return sum(count for name, count in counts.items() if name not in binding.model.frozen)

    def _check_loaded(self) -> None:
        check_holds(
            self, parameters_=dict, categories_=dict, frame_library_=str | None, n_features_in_=int
        )
        for values in self.categories_.values():
            if np.ndim(values) != 1:
                raise ValueError("categories_ must hold an array for each column")


def _note_columns(estimator: Composed, X: Any) -> None:
    estimator.n_features_in_, estimator.frame_library_ = X.shape[1], library_of(X)
    names = names_of(X)
    if names is None:
        vars(estimator).pop("feature_names_in_", None)
    else:
        estimator.feature_names_in_ = np.array(names, object)


def training_labels(estimator: Composed) -> Sequence[Label]:
    """Return the names of the training table's columns, or else their positions."""
    require(estimator, "n_features_in_")
    if hasattr(estimator, "feature_names_in_"):
        return list(estimator.feature_names_in_)
    return range(estimator.n_features_in_)


class _Categories(dict[Label, Array]):
    def __missing__(self, label: Label) -> Array:
        raise NotFittedError(f"The model has no categories for column {label!r}. Fit it again.")


def fitted_categories(estimator: Composed) -> dict[Label, Array]:
    """Return ``categories_``, after checking that each column's are still sorted and distinct."""
    checked = _Categories()
    for label, values in estimator.categories_.items():
        checked[label] = as_categories(list(values))
        if not len(values) or checked[label].tolist() != list(values):
            raise ValueError(f"categories_[{label!r}] must be distinct values in sorted order.")
    return checked


class _Model(Model[Packed]):
    """A model that keeps frozen parameters, even if a user's family takes no notice of them."""

    def update(self, parameters: Parameters, statistics: Statistics) -> Parameters:
        kept = {name: parameters[name] for name in self.frozen}
        return {**super().update(parameters, statistics), **kept}


class ComposedBinding(Binding[Packed], Generic[Packed]):
    """The binding of a composed model.

    Attributes
    ----------
    design : Design
    factors : list of Factor
        For each of the design's terms: the family that is fitted, its span of the engine's
        table, and ``own(binding)``, which gives its parameters under its own names.
    """

    def __init__(self, estimator: Composed, structure: Structure[Packed]) -> None:
        check_integer("n_components", estimator.n_components, 1)
        self.design = estimator.__fastmix_design__()
        self.factors = self.design.factors(fitted_categories(estimator))
        family = self.design.family(self.factors)
        if shared := structure.layout().keys() & family.layout().keys():
            raise ValueError(f"A family cannot have a parameter named {shared.pop()!r}.")
        model = _Model(estimator.n_components, structure, family, _frozen_names(estimator.frozen))
        # Factors of precisions are never stored, so an edit of the covariances always counts.
        attributes = {
            name: Attribute(
                name, read=functools.partial(_read, name), write=functools.partial(_write, name)
            )
            for name, constraint in model.layout().items()
            if not isinstance(constraint, PrecisionFactor)
        }
        sizes = {STATES: estimator.n_components, COLUMNS: len(self.design.terms[0].columns)}
        super().__init__(estimator, model, attributes, sizes | family.fixed_sizes())

    def __iter__(self) -> Iterator[str]:
        # A parameter that every fit has is listed even if it is absent, so reading it names it.
        return (name for name in self.attributes if name in self or not name.endswith(_OPTIONAL))

    def given(self) -> Parameters:
        """Return the starting values in ``init``, after checking them and the frozen names."""
        init = {} if self.estimator.init is None else self.estimator.init
        if not isinstance(init, Mapping):
            raise ValueError(f"init must be a dict of starting values by name, got {init!r}.")
        self.check_learned([*init, *self.model.frozen])
        for name in self.model.frozen:
            if name not in init:
                raise ValueError(f"The frozen parameter {name!r} needs a value in init.")
        return {
            name: self.layout[name].check(name, value, self.sizes).copy()
            for name, value in init.items()
        }

    def check_learned(self, names: Collection[str]) -> None:
        """Raise unless the model fits parameters of these names."""
        learned = [name for name, kind in self.layout.items() if kind.role is Role.LEARNED]
        for name in names:
            if name not in learned:
                raise ValueError(f"The model has no parameter {name!r} to fit. It has {learned}.")

    def replace(self, parameters: Parameters) -> None:
        self.estimator.parameters_ = {}
        self.write(parameters)


def _frozen_names(frozen: object) -> frozenset[str]:
    if isinstance(frozen, str):
        return frozenset([frozen])
    if not isinstance(frozen, Collection):
        raise ValueError(f"frozen must be a list of parameters' names, got {frozen!r}.")
    return frozenset(frozen)


def _read(name: str, estimator: BaseEstimator) -> ArrayLike | None:
    return vars(estimator).get("parameters_", {}).get(name)


def _write(name: str, estimator: BaseEstimator, value: ArrayLike) -> None:
    # A new dict, so that a fit which fails can put back the old one.
    estimator.parameters_ = estimator.parameters_ | {name: value}
