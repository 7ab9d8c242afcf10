"""What a Gaussian's setting `covariance` names: a form, and how covariances in it are estimated."""

import dataclasses

import numpy as np

from fastmix._core.charts import Chart
from fastmix._core.covariance import FORMS, Form
from fastmix._core.dataset import Data
from fastmix._core.parameters import Covariance, Parameters, Shape
from fastmix._core.validation import Array, check_option
from fastmix._kernels import kernels
from fastmix.families._gaussian.eigen import (
    CONSTRAINTS,
    FORM_CODES,
    MOST_COMPILED_COLUMNS,
    SINGULAR,
    EigenConstraint,
)
from fastmix.families._regularisers import DEFAULT_RIDGE, FLOOR, Regulariser, Soundness

FACTOR = "factor"  # which is a family of its own, since it never holds a matrix

# Any constraint, and the bounds within which its result stands.
InLoop = tuple[kernels.EigenModel | None, Soundness]


@dataclasses.dataclass(eq=False)
class CovarianceModel:
    """Any covariances of a form."""

    form: Form

    def constraint(self, component_shape: Shape) -> Covariance:
        """Return the constraint on the parameter "covariances"."""
        return Covariance(self.form, component_shape)

    def floors_for(self, regulariser: Regulariser, data: Data) -> Parameters:
        """Return the floors that the model needs even without a search."""
        return {}

    def estimate(
        self,
        regulariser: Regulariser,
        parameters: Parameters,
        scatter: Array,
        counts: Array,
        weights: Array,
    ) -> Parameters:
        """Return covariances and their factors for compact `scatter`, given the `parameters`."""
        return regulariser.covariances(parameters, self.form, scatter, counts, weights)

    def in_loop(self, regulariser: Regulariser, parameters: Parameters) -> InLoop | None:
        """Return what the compiled loop needs for `estimate`, or None if it cannot do that."""
        return None, regulariser.soundness(parameters, self.form)


class Spheres(CovarianceModel):
    """The code VII. One variance serves every column, so it must reach the highest floor."""

    def estimate(
        self,
        regulariser: Regulariser,
        parameters: Parameters,
        scatter: Array,
        counts: Array,
        weights: Array,
    ) -> Parameters:
        return super().estimate(regulariser, _with_one_floor(parameters), scatter, counts, weights)

    def in_loop(self, regulariser: Regulariser, parameters: Parameters) -> InLoop | None:
        return super().in_loop(regulariser, _with_one_floor(parameters))


def _with_one_floor(parameters: Parameters) -> Parameters:
    if FLOOR not in parameters:
        return parameters
    floors = _shared_floors(parameters)
    return {**parameters, FLOOR: np.full_like(floors, floors.max())}


def _shared_floors(parameters: Parameters) -> Array:
    """Return floors for codes that tie columns together. A constant column must not lift others."""
    floors = parameters[FLOOR]
    return np.where(floors == DEFAULT_RIDGE, floors.min(), floors)


@dataclasses.dataclass(eq=False)
class ConstrainedModel(CovarianceModel):
    """Covariances that share a volume, a shape or an orientation.

    Repairing one of them would break that tie, so their M-step always works under the floors.
    """

    shared: EigenConstraint

    def constraint(self, component_shape: Shape) -> Covariance:
        return EigenCovariance(self.shared, component_shape)

    def floors_for(self, regulariser: Regulariser, data: Data) -> Parameters:
        return regulariser.floors_for(data)

    def estimate(
        self,
        regulariser: Regulariser,
        parameters: Parameters,
        scatter: Array,
        counts: Array,
        weights: Array,
    ) -> Parameters:
        covariances, factors = self.shared.estimate(
            scatter, counts, previous=parameters["covariances"], floors=self._floors(parameters)
        )
        return {"covariances": covariances, "factors": factors}

    def in_loop(self, regulariser: Regulariser, parameters: Parameters) -> InLoop | None:
        floors, shape = self._floors(parameters), parameters["means"].shape
        if len(shape) > 2 or (self.form.cross and shape[1] > MOST_COMPILED_COLUMNS):
            return None
        return self.shared.kernel(shape[0], floors), Soundness(floors, 1 / SINGULAR)

    def _floors(self, parameters: Parameters) -> Array:
        return _shared_floors(parameters) if self.shared.depends_on_units else parameters[FLOOR]


class EigenCovariance(Covariance):
    """The covariances of a `ConstrainedModel`. A user's own need only be positive definite."""

    def __init__(self, shared: EigenConstraint, component_shape: Shape) -> None:
        super().__init__(shared.form, component_shape)
        self.shared = shared

    def n_free(self, shape: tuple[int, ...]) -> int:
        return self.shared.n_free(n_components=shape[0], d=shape[-1])

    def chart(self, array: Array) -> Chart:
        return self.shared.chart(array)


_MODELS: dict[str, CovarianceModel] = {
    **{name: CovarianceModel(form) for name, form in FORMS.items()},
    **{code: CovarianceModel(FORMS[name]) for code, name in FORM_CODES.items()},
    "VII": Spheres(FORMS["spherical"]),
    **{code: ConstrainedModel(shared.form, shared) for code, shared in CONSTRAINTS.items()},
}
_NAMES = dict.fromkeys([*_MODELS, FACTOR])


def covariance_model(name: str) -> CovarianceModel:
    """Return the model of that name."""
    if not (isinstance(name, str) and name in _MODELS):
        check_option("covariance", name, _NAMES)
    return _MODELS[name]
