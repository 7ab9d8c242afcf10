"""The columns that a fitted model describes, for composed and drop-in classes alike."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from fastmix._composed import names
from fastmix._composed.composition import ComposedBinding
from fastmix._core.dataset import Data
from fastmix._core.emissions import Emission
from fastmix._core.marginals import Marginal
from fastmix._core.parameters import COLUMNS, Parameters
from fastmix._core.parts import Family
from fastmix._core.support import CODES
from fastmix._core.validation import Array
from fastmix._estimator.binding import Binding
from fastmix._estimator.frames import Label, library_of, new_frame
from fastmix._estimator.input import read_data
from fastmix._extras import require
from fastmix.families._product import shares
from fastmix.structures import Markov
from fastmix.structures._grouped import Grouped


class Modelled(NamedTuple):
    """One modelled column, which is number `position` among those of its family."""

    label: Label
    family: Family
    parameters: Parameters  # under the family's own names
    span: slice  # the family's columns, inputs and lags in the engine's table
    position: int
    categories: Array | None = None  # what the codes stand for

    def cells(self, rows: Array) -> Array:
        """Return the column's cells in some rows of the engine's table."""
        return rows[:, self.span.start + self.position]

    def marginal(self, rows: Array) -> Marginal:
        """Return the column's distribution in each state, for some rows of the engine's table."""
        return self.family.marginal(self.parameters, self.position, rows[:, self.span])


def fitted_binding(estimator: BaseEstimator) -> Binding:
    """Return the binding of a mixture or an HMM that has parameters."""
    check_is_fitted(estimator, ["startprob_", "weights_"], all_or_any=any)
    return estimator.__fastmix__()


def markov_of(binding: Binding) -> Markov:
    """Return the structure of an HMM."""
    structure = binding.model.structure
    if not isinstance(structure, Markov) or isinstance(structure, Grouped):
        raise ValueError(f"A {type(binding.estimator).__name__} is not an HMM: it has no chain.")
    return structure


def read_rows(binding: Binding, X: Any, **reading: Any) -> Data:
    """Return the engine's table for `X`, which is read with the keywords of `read_data`."""
    sequential = binding.model.structure.sequential
    return read_data(binding.estimator, X, sequential=sequential, **reading)


def densities_and_rows(binding: Binding, X: Any, **reading: Any) -> tuple[Emission, Data]:
    """Return the states' densities, and the rows of `X` as those read them."""
    data = read_rows(binding, X, **reading)
    missing = data.accept == "missing"
    if binding.model.structure.sequential:
        _, emission, evidence = binding.pack(missing)  # type: ignore[attr-defined]
        data = data if evidence is None else evidence(data)
    else:
        emission = binding.model.family.pack(binding, missing=missing)
    emission.check_columns(data.n_features)
    return emission, data


def check_known_densities(binding: Binding, what: str) -> None:
    """Raise if the densities come from a subclass's hooks, of which the family knows nothing."""
    if hasattr(binding, "pack") and binding.pack(False).evidence is not None:
        raise ValueError(
            f"{what} cannot know the distributions behind a subclass's own densities. Write them "
            "as a family from fastmix.families.Family, and use fastmix.HMM."
        )


def modelled_columns(binding: Binding) -> list[Modelled]:
    """Return the modelled columns, in the order of the families."""
    if not isinstance(binding, ComposedBinding):
        family, parameters = binding.model.family, dict(binding)
        width = family.pack(binding, missing=False).n_columns
        labels = getattr(binding.estimator, "feature_names_in_", range(width))
        return [
            Modelled(label, family, parameters, slice(0, width), j)
            for j, label in enumerate(labels)
        ]
    design, categories, columns = binding.design, binding.design.categories, []
    each = zip(design.terms, binding.factors, shares(binding.factors, binding), strict=True)
    for term, factor, parameters in each:
        for j, label in enumerate(design.labels[column] for column in term.columns):
            values = categories[label] if term.family.support is CODES else None
            columns.append(Modelled(label, factor.family, parameters, factor.span, j, values))
    for label, count in Counter(column.label for column in columns).items():
        if count > 1:  # results are keyed by name
            raise ValueError(f"X has more than one column {label!r}.")
    return columns


def axis_labels(binding: Binding) -> names.AxisLabels:
    """Return what the positions along the layout's named axes stand for, where that is known."""
    if not isinstance(binding, ComposedBinding):
        return {COLUMNS: [column.label for column in modelled_columns(binding)]}
    return names.axis_labels(binding.design, binding.factors)


def in_all_rows(data: Data, results: Array, *, conditioned: float) -> Array:
    """Return results for the modelled rows, with a value for the rows that serve only as lags."""
    if not data.n_conditioned:
        return data.for_every_row(results)
    return np.where(data.is_modelled()[:, None], data.for_every_row(results), conditioned)


def frame_like(X: Any, columns: Mapping[Label, Array]) -> Any:
    """Return a frame of the library of `X`, or else a pandas frame, with any index that `X` has."""
    library = library_of(X)
    if library not in (None, "pandas"):
        return new_frame(library, columns)
    index = X.index if library else None
    return require("pandas", "reports").DataFrame(columns, index=index)
