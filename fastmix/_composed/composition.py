"""What `Mixture` and `HMM` share: their model, their parameters by name, and their input."""

import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Generic

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from fastmix._composed import fingerprints
from fastmix._composed.cells import as_categories
from fastmix._composed.design import Design
from fastmix._composed.engine_table import engine_rows
from fastmix._composed.entries import named_pins, parameter_of
from fastmix._composed.frozen import FrozenModel, PinnedModel
from fastmix._composed.groups import grouped_rows
from fastmix._composed.names import axis_labels
from fastmix._composed.redundancy import Collinear, collinear_inputs, without_redundant
from fastmix._composed.table import Reader, as_table
from fastmix._composed.times import unit_of
from fastmix._core.dataset import Data, as_labels, as_weights
from fastmix._core.model import Model
from fastmix._core.parameters import COLUMNS, STATES, Parameters, PrecisionFactor, Role
from fastmix._core.parts import ROW_WEIGHT, Family, Packed, Structure
from fastmix._core.validation import Array, Seed, check_integer
from fastmix._estimator.binding import Attribute, Binding, cached, require
from fastmix._estimator.frames import Label, labels_of, library_of
from fastmix._estimator.input import as_readings, read_data
from fastmix._io.expected import ArrayOf, check_holds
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
        _write(estimator, {self.parameter: value})


class Composed:
    """The settings and the fitted attributes of a model that is composed of families."""

    n_components: int
    emission: Family | Sequence[Family] | None
    init: Mapping[str, ArrayLike] | None
    frozen: Collection[str]
    search: bool
    n_init: int = 1  # which models that were saved before it existed lack
    max_iter: int
    tol: float
    missing: str
    random_state: Seed

    parameters_: dict[str, Array]
    categories_: dict[Label, Array]
    levels_: dict[Label, Array]
    collinear_inputs_: Collinear
    time_unit_: str | None
    frame_library_: str | None
    columns_: list[Label]  # where a frame's names are not all text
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
        return _design(self)

    def __fastmix_roles__(self) -> dict[str, Any]:
        """Return the keywords of `Design` that the structure's settings give."""
        return {}

    def __fastmix_fingerprint__(self) -> object:
        return fingerprints.of_model(self)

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
        is_grouped = self.__fastmix_roles__().get("group") is not None
        weights = as_weights(
            as_readings(sample_weight) if is_grouped else sample_weight, X.shape[0]
        )
        if reset:
            reader = _learn_columns(self, X, weights)
        else:
            reader = Reader(X, self.__fastmix_design__(), type(self).__name__)
        reading: dict[str, Any] = {
            "weights": weights,
            "labels": as_labels(labels, reader.n_rows, self.n_components),
            "accept": accept,
            "for_training": reset,
        }
        if is_grouped:
            data = grouped_rows(reader, **reading)
        else:
            bounds = reader.bounds(lengths)
            numbers = reader.numbers(weights, reader.steps(bounds))
            data = engine_rows(numbers, reader.design, bounds, sequential=sequential, **reading)
        if reset:
            self.collinear_inputs_ = collinear_inputs(reader.design, data)
        return data

    def n_parameters(self) -> int:
        """Return the number of free parameters. Frozen ones and redundant inputs do not count."""
        require(self, "parameters_")
        binding = self.__fastmix__()
        frozen, collinear = binding.model.frozen, vars(self).get("collinear_inputs_", {})
        counts = without_redundant(binding.pinned_model().n_free(binding), collinear, binding.model)
        return sum(count for name, count in counts.items() if name not in frozen)

    def _check_loaded(self) -> None:
        check_holds(
            self, parameters_=dict, categories_=dict, frame_library_=str | None, n_features_in_=int
        )
        for name in ("categories_", "levels_"):
            if any(np.ndim(values) != 1 for values in vars(self).get(name, {}).values()):
                raise ValueError(f"{name} must hold an array for each column")
        for moments in vars(self).get("collinear_inputs_", {}).values():
            check_holds(
                dict(zip(("weights", "means", "scatter"), moments, strict=True)),
                weights=ArrayOf((1,), least=0),
                means=ArrayOf((1, "inputs")),
                scatter=ArrayOf((1, "inputs", "inputs")),
            )


def note_names(estimator: Composed, X: Any) -> Reader:
    """Note the names of a training table's columns, and return its reader."""
    estimator.n_features_in_, estimator.frame_library_ = X.shape[1], library_of(X)
    labels = labels_of(X) or []
    for name in ("feature_names_in_", "columns_", "time_unit_"):
        vars(estimator).pop(name, None)
    if any(isinstance(label, str) for label in labels):
        estimator.feature_names_in_ = np.array(list(map(str, labels)), object)
    if any(isinstance(label, int) for label in labels):
        estimator.columns_ = labels
    estimator.categories_, estimator.levels_ = {}, {}
    return Reader(X, estimator.__fastmix_design__(), type(estimator).__name__)


def _learn_columns(estimator: Composed, X: Any, weights: Array | None) -> Reader:
    """Note the categories and levels too."""
    reader = note_names(estimator, X)
    reader.refuse_categories_as_numbers()
    estimator.categories_, estimator.levels_ = reader.categories(weights), reader.levels()
    if reader.design.time is not None:
        estimator.time_unit_ = unit_of(reader.times)
    reader.design = estimator.__fastmix_design__()
    return reader


def note_further_inputs(estimator: Composed, X: Any, **reading: Any) -> None:
    """Let a batch of `partial_fit` show that inputs which seemed redundant are not."""
    if before := vars(estimator).get("collinear_inputs_"):
        data, design = read_data(estimator, X, **reading), estimator.__fastmix_design__()
        estimator.collinear_inputs_ = collinear_inputs(design, data, before)


def _new_design(estimator: Composed) -> Design:
    require(estimator, "n_features_in_")
    fitted = vars(estimator)
    names = fitted.get("columns_", fitted.get("feature_names_in_"))
    return Design(
        estimator.emission,
        range(estimator.n_features_in_) if names is None else list(names),
        categories=_distinct("categories_", fitted.get("categories_", {})),
        levels=_distinct("levels_", fitted.get("levels_", {})),
        time_unit=fitted.get("time_unit_"),
        **estimator.__fastmix_roles__(),
    )


_design = cached(_new_design, fingerprints.of_design)


def _distinct(name: str, stored: Mapping[Label, Array]) -> dict[Label, Array]:
    """Return each column's values, after checking that no edit has made two of them equal."""
    checked = {label: as_categories(values) for label, values in stored.items()}
    for label, values in checked.items():
        if not len(values) or len(set(values.tolist())) < len(values):
            raise ValueError(f"{name}[{label!r}] must hold distinct values.")
    return checked


class ComposedBinding(Binding[Packed], Generic[Packed]):
    """The binding of a composed model.

    Attributes
    ----------
    design : Design
    factors : list of Factor
        For each of the design's terms: the family that is fitted, its span of the engine's
        table, and ``own(binding)``, which gives its parameters under its own names.
    frozen_entries : set of str
        The names in ``frozen`` that are of single entries, which only `pinned_model` knows of.
    """

    def __init__(self, estimator: Composed, structure: Structure[Packed]) -> None:
        check_integer("n_components", estimator.n_components, 1)
        self.design = estimator.__fastmix_design__()
        self.factors = self.design.factors()
        family = self.design.family(self.factors)
        for factor in self.factors if len(self.factors) > 1 else ():
            if dotted := [name for name in factor.family.layout() if "." in name]:
                raise ValueError(f"Beside other families, no name may hold a dot: {dotted[0]!r}.")
        if shared := structure.layout().keys() & family.layout().keys():
            raise ValueError(f"A family cannot have a parameter named {shared.pop()!r}.")
        model = FrozenModel(estimator.n_components, structure, family)
        frozen = _frozen_names(estimator.frozen)
        self.frozen_entries = {name for name in frozen if parameter_of(name, model.layout())}
        model.frozen = frozen - self.frozen_entries
        # Factors of precisions are never stored, so an edit of the covariances always counts.
        attributes = {
            name: Attribute(name, read=functools.partial(_read, name))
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
        # Another fit's parameters_ also hold what it measured or derived, which this one does anew.
        if self.model.is_started(init):
            init = {
                name: value
                for name, value in init.items()
                if name not in self.layout or self.layout[name].role is Role.LEARNED
            }
        frozen = [*self.model.frozen, *self._partly_frozen()]
        self.check_learned([*init, *frozen])
        for name in frozen:
            if name not in init:
                raise ValueError(f"The frozen parameter {name!r} needs a value in init.")
        return {
            name: self.layout[name].check(name, value, self.sizes).copy()
            for name, value in init.items()
        }

    def _partly_frozen(self) -> list[str]:
        names = {parameter_of(entry, self.layout) for entry in self.frozen_entries}
        return [name for name in self.layout if name in names]

    def pinned_model(self) -> Model[Packed]:
        model = self.model
        if not self.frozen_entries:
            return model
        init, labels = self.given(), axis_labels(self.design, self.factors)
        pinned = {
            name: named_pins(name, self.frozen_entries, init, self.layout, labels)
            for name in self._partly_frozen()
        }
        pinned = {name: pins for name, pins in pinned.items() if name not in model.frozen}
        return PinnedModel(model.n_states, model.structure, model.family, model.frozen, pinned)

    def check_learned(self, names: Collection[str]) -> None:
        """Raise unless the model fits parameters of these names."""
        for name in names:
            if name not in self.layout or self.layout[name].role is not Role.LEARNED:
                learned = [own for own, kind in self.layout.items() if kind.role is Role.LEARNED]
                raise ValueError(f"The model has no parameter {name!r} to fit. It has {learned}.")

    def write(self, parameters: Parameters) -> None:
        _write(self.estimator, {n: parameters[n] for n in self.attributes if n in parameters})
        self._checked.clear()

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


def _write(estimator: BaseEstimator, values: Mapping[str, ArrayLike]) -> None:
    # A new dict, so that a fit which fails can put back the old one.
    estimator.parameters_ = estimator.parameters_ | dict(values)
