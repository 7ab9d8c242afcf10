"""Parameters as values, and the constraints by which they are checked, counted and renumbered."""

import dataclasses
import enum
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, logit

from fastmix._core import charts
from fastmix._core.covariance import Form
from fastmix._core.validation import Array, as_distributions, as_floats, least
from fastmix._kernels import kernels

# Arrays by name. Nothing writes to one: an update returns new arrays.
Parameters = Mapping[str, Array]

# A shape names the axes whose lengths depend on the model or on the data.
Shape = tuple[int | str, ...]
Sizes = dict[str, int]
STATES, COLUMNS = "n_components", "n_features"


class Role(enum.Enum):
    """Where a parameter's value comes from."""

    LEARNED = enum.auto()  # the M-step
    DERIVED = enum.auto()  # other parameters
    FIXED = enum.auto()  # the settings and the training data, before EM begins


@dataclasses.dataclass
class Real:
    """The constraint on a parameter that may be any finite number, and the base of the others.

    Parameters
    ----------
    shape : tuple of int or str
        The parameter's shape. ``STATES`` and ``COLUMNS`` stand for the numbers of those.
    role : Role, optional
        For fastmix's own families. By default the parameter is learned by the M-step.

    Examples
    --------
    >>> from fastmix.families import COLUMNS, STATES, Real
    >>> layout = {"locations": Real((STATES, COLUMNS))}
    """

    shape: Shape
    role: Role = Role.LEARNED

    def check(self, name: str, value: ArrayLike, sizes: Sizes) -> Array:
        """Return `value` as float64, or raise. `sizes` gains the lengths of axes that are new."""
        array = as_floats(name, value)
        fits = array.ndim == len(self.shape)
        if fits:
            for axis, length in zip(self.shape, array.shape, strict=True):
                if isinstance(axis, str) and length:
                    axis = sizes.setdefault(axis, length)
                fits &= axis == length
        if not fits:
            shown = str(self.resolved(sizes)).replace("'", "")
            raise ValueError(
                f"The parameter '{name}' should have the shape of {shown}, but got {array.shape}"
            )
        return self.check_values(name, array, sizes)

    def resolved(self, sizes: Sizes) -> tuple[Any, ...]:
        """Return the shape, with the lengths in `sizes` in place of their names."""
        return tuple(
            [sizes.get(axis, axis) if isinstance(axis, str) else axis for axis in self.shape]
        )

    def check_values(self, name: str, array: Array, sizes: Sizes) -> Array:
        """Return `array`, which has the right shape, if its values are allowed."""
        return array

    def allows(self, array: Array) -> bool:
        """Return whether `check_values` passes."""
        try:
            self.check_values("", array, {})
        except ValueError:
            return False
        return True

    def n_free(self, shape: tuple[int, ...]) -> int:
        """Return how many values of an array of that shape can vary independently."""
        return math.prod(shape)

    def reordered(self, array: Array, order: Array) -> Array:
        """Return `array` with state ``order[k]`` as state k."""
        for position, axis in enumerate(self.shape):
            if axis == STATES:
                array = np.take(array, order, axis=position)
        return array

    def chart(self, array: Array) -> charts.Chart:
        """Return free coordinates around `array`. Entries that lie on a bound have none."""
        return charts.entrywise(array, math.inf)

    def distinct(self, array: Array) -> Array:
        """Return which entries to report: those that do not repeat another by symmetry."""
        return np.ones(array.shape, bool)

    def shifted(self, array: Array, shifts: Array) -> Array:
        """Return ``array + shifts`` to first order, with each entry kept within its bounds.

        The ends of confidence intervals come from this.
        """
        return array + shifts


def shifted_log(array: Array, shifts: Array) -> Array:
    """Shift positive numbers by way of their logarithms."""
    return array * np.exp(shifts / array)


def shifted_logit(array: Array, shifts: Array) -> Array:
    """Shift probabilities by way of their log-odds."""
    return expit(logit(array) + shifts / (array * (1 - array)))


Constraint = Real
Layout = dict[str, Constraint]


class Positive(Real):
    """The constraint on a parameter that is above zero, such as a scale.

    Parameters
    ----------
    shape : tuple of int or str
        The parameter's shape. ``STATES`` and ``COLUMNS`` stand for the numbers of those.
    role : Role, optional
        For fastmix's own families. By default the parameter is learned by the M-step.

    Examples
    --------
    >>> from fastmix.families import STATES, Positive
    >>> layout = {"scales": Positive((STATES,))}
    """

    def check_values(self, name: str, array: Array, sizes: Sizes) -> Array:
        if least(array) <= 0:
            raise ValueError(f"{name} must be positive, but holds {array.min():g}.")
        return array

    def chart(self, array: Array) -> charts.Chart:
        return charts.entrywise(array, room=array)

    def shifted(self, array: Array, shifts: Array) -> Array:
        return shifted_log(array, shifts)


@dataclasses.dataclass
class NotNegative(Real):
    """The constraint on a parameter that may be zero, such as a rate. EM never leaves a zero.

    Parameters
    ----------
    shape : tuple of int or str
        The parameter's shape. ``STATES`` and ``COLUMNS`` stand for the numbers of those.
    role : Role, optional
        For fastmix's own families. By default the parameter is learned by the M-step.
    evidence : str, optional
        The statistic that counts the rows behind each estimate. With it, `partial_fit` can move an
        estimate off a bound that it reached only for lack of data.

    Examples
    --------
    >>> from fastmix.families import COLUMNS, STATES, NotNegative
    >>> layout = {"rates": NotNegative((STATES, COLUMNS))}
    """

    evidence: str | None = None

    def check_values(self, name: str, array: Array, sizes: Sizes) -> Array:
        if least(array) < 0:
            raise ValueError(f"{name} must not be negative, but holds {array.min():g}.")
        return array

    def raised(self, array: Array, allowed: Array, counts: Array) -> Array:
        """Raise each `allowed` entry to what one more observation would give it."""
        return np.maximum(array, allowed / (counts + 1))

    def chart(self, array: Array) -> charts.Chart:
        return charts.entrywise(array, room=array)

    def shifted(self, array: Array, shifts: Array) -> Array:
        return shifted_log(array, shifts)


@dataclasses.dataclass
class Simplex(NotNegative):
    """The constraint on probabilities that sum to one along the last axis.

    Parameters
    ----------
    shape : tuple of int or str
        The parameter's shape. ``STATES`` and ``COLUMNS`` stand for the numbers of those.
    role : Role, optional
        For fastmix's own families. By default the parameter is learned by the M-step.
    evidence : str, optional
        The statistic that counts the rows behind each estimate. With it, `partial_fit` can move an
        estimate off a bound that it reached only for lack of data.
    scalable : bool, default=False
        Whether they may sum to any total.

    Examples
    --------
    >>> from fastmix.families import STATES, Simplex
    >>> layout = {"faces": Simplex((STATES, 6))}
    """

    scalable: bool = False

    def check_values(self, name: str, array: Array, sizes: Sizes) -> Array:
        if self.scalable:
            return super().check_values(name, array, sizes)
        return as_distributions(name, array, array.shape)

    def n_free(self, shape: tuple[int, ...]) -> int:
        return math.prod(shape[:-1]) * (shape[-1] - 1)

    def raised(self, array: Array, allowed: Array, counts: Array) -> Array:
        if counts.shape[:-1] != array.shape[:-1]:
            counts = np.broadcast_to(counts, array.shape[:-1] + counts.shape[-1:])
        return kernels.raised_probabilities(array, allowed, counts)

    def chart(self, array: Array) -> charts.Chart:
        return charts.on_simplex(array)

    def shifted(self, array: Array, shifts: Array) -> Array:
        totals = array.sum(axis=-1, keepdims=True)
        return totals * shifted_logit(array / totals, shifts / totals)


class Probability(NotNegative):
    """The constraint on a parameter from zero to one. EM never leaves either bound.

    Parameters
    ----------
    shape : tuple of int or str
        The parameter's shape. ``STATES`` and ``COLUMNS`` stand for the numbers of those.
    role : Role, optional
        For fastmix's own families. By default the parameter is learned by the M-step.
    evidence : str, optional
        The statistic that counts the rows behind each estimate. With it, `partial_fit` can move an
        estimate off a bound that it reached only for lack of data.

    Examples
    --------
    >>> from fastmix.families import STATES, Probability
    >>> layout = {"chances": Probability((STATES,))}
    """

    def check_values(self, name: str, array: Array, sizes: Sizes) -> Array:
        if array.max() > 1:
            raise ValueError(f"{name} must be at most 1, but holds {array.max():g}.")
        return super().check_values(name, array, sizes)

    def raised(self, array: Array, allowed: Array, counts: Array) -> Array:
        return np.clip(array, allowed / (counts + 2), 1 - 1 / (counts + 2))

    def chart(self, array: Array) -> charts.Chart:
        return charts.entrywise(array, room=np.minimum(array, 1 - array))

    def shifted(self, array: Array, shifts: Array) -> Array:
        return shifted_logit(array, shifts)


class Covariance(Real):
    """Compact covariances of a form, for components of the given shape."""

    def __init__(self, form: Form, component_shape: Shape, role: Role = Role.LEARNED) -> None:
        super().__init__(form.shape(component_shape, COLUMNS), role)
        self.form = form

    def check_values(self, name: str, array: Array, sizes: Sizes) -> Array:
        self.form.checked_factors(name, array)
        return array

    def n_free(self, shape: tuple[int, ...]) -> int:
        return self.form.n_free(shape)

    def chart(self, array: Array) -> charts.Chart:
        if self.form.cross:
            return charts.on_positive_definite(array, self.form.invert(array))
        return charts.entrywise(array, room=array)

    def distinct(self, array: Array) -> Array:
        everything = super().distinct(array)
        return np.triu(everything) if self.form.cross else everything

    def shifted(self, array: Array, shifts: Array) -> Array:
        is_variance = np.eye(array.shape[-1], dtype=bool) if self.form.cross else True
        return np.where(is_variance, shifted_log(array, shifts), array + shifts)


class PrecisionFactor(Covariance):
    """Compact square roots of precisions, which become upper Cholesky factors."""

    def __init__(self, form: Form, component_shape: Shape) -> None:
        super().__init__(form, component_shape, Role.DERIVED)

    def check_values(self, name: str, array: Array, sizes: Sizes) -> Array:
        return self.form.as_factors(name, array)


def sizes_of(layout: Layout, parameters: Parameters) -> Sizes:
    """Return the length of each named axis."""
    sizes: Sizes = {}
    for name, constraint in layout.items():
        # A binding checks each array that is read, which for covariances means factorising them.
        is_telling = any(isinstance(axis, str) and axis not in sizes for axis in constraint.shape)
        if is_telling and name in parameters:
            axes = zip(constraint.shape, parameters[name].shape, strict=True)
            sizes.update((axis, length) for axis, length in axes if isinstance(axis, str))
    return sizes
