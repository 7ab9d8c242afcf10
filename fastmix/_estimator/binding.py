"""The link between an estimator's attributes and its model's parameters.

Attributes are the truth between calls, since users assign and edit them. Each call reads them
through a `Binding`, and a fit writes them when it has succeeded.
"""

import functools
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Generic, NamedTuple, Self, TypeVar

from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from fastmix._core.dataset import Data
from fastmix._core.model import Model
from fastmix._core.parameters import Parameters, Role, Sizes
from fastmix._core.parts import Packed
from fastmix._core.validation import Array
from fastmix._kernels import kernels

Result = TypeVar("Result")


class Attribute(NamedTuple):
    """Where an estimator keeps a parameter."""

    name: str
    letter: str = ""  # in an HMM's `params` and `init_params`
    is_optional: bool = False  # whether some fits leave it out
    # For an attribute that is not simply the parameter's array:
    read: Callable[[Any], ArrayLike | None] | None = None
    write: Callable[[Any, Array], None] | None = None


class Binding(Mapping[str, Array], Generic[Packed]):
    """An estimator's model, and its attributes as the model's parameters.

    An attribute is checked when it is first used, so scoring needs only those that it reads.
    `sizes` holds the lengths of the axes that the estimator's settings fix.
    """

    def __init__(
        self,
        estimator: BaseEstimator,
        model: Model[Packed],
        attributes: Mapping[str, Attribute],
        sizes: Sizes,
    ) -> None:
        self.estimator, self.model, self.sizes = estimator, model, sizes
        self.layout = model.layout()
        self.attributes = {name: attributes[name] for name in self.layout if name in attributes}
        self._checked: dict[str, Array] = {}

    def of(self, estimator: BaseEstimator) -> Self:
        """Return the binding of another estimator that has the same settings."""
        return type(self)(estimator, self.model, self.attributes, self.sizes)

    def __getitem__(self, name: str) -> Array:
        if name not in self._checked:
            attribute = self.attributes[name]
            value = self._value(attribute)
            if value is None:
                raise not_fitted(self.estimator, attribute.name)
            self._checked[name] = self.layout[name].check(attribute.name, value, self.sizes)
        return self._checked[name]

    def __contains__(self, name: object) -> bool:
        if name in self._checked:
            return True
        return name in self.attributes and self._value(self.attributes[str(name)]) is not None

    def __iter__(self) -> Iterator[str]:
        return (name for name in self.attributes if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def get(self, name: str, default: Any = None) -> Any:
        """Return a parameter, or `default` if it has no attribute."""
        return self[name] if name in self else default  # noqa: SIM401

    def _value(self, attribute: Attribute) -> ArrayLike | None:
        if attribute.read is None:
            return getattr(self.estimator, attribute.name, None)
        return attribute.read(self.estimator)

    def pinned_model(self) -> Model[Packed]:
        """Return the model that a fit uses, which also keeps any frozen single entries."""
        return self.model

    def priors(self) -> list[str]:
        """Return the parameters that every fit fixes before EM begins."""
        return [
            name
            for name, attribute in self.attributes.items()
            if self.layout[name].role is Role.FIXED and not attribute.is_optional
        ]

    def with_priors(self, data: Data) -> Parameters:
        """Return the parameters, with default priors for any that were not set by hand."""
        if all(name in self for name in self.priors()):
            return dict(self)
        return {**self.model.defaults(data), **self}

    def check_fixed(self, parameters: Parameters) -> None:
        """Check the priors among `parameters`, which come from the estimator's settings."""
        for name, attribute in self.attributes.items():
            constraint = self.layout[name]
            if constraint.role is Role.FIXED and name in parameters:
                constraint.check(attribute.name, parameters[name], self.sizes)

    def write(self, parameters: Parameters) -> None:
        """Set the attributes of the `parameters`. Those of shape () become numbers."""
        for name, attribute in self.attributes.items():
            if name in parameters:
                if attribute.write is None:
                    setattr(self.estimator, attribute.name, _plain(parameters[name]))
                else:
                    attribute.write(self.estimator, parameters[name])
        self._checked.clear()

    def replace(self, parameters: Parameters) -> None:
        """Write a fit's `parameters`, and remove any prior that only an earlier fit had."""
        for name, attribute in self.attributes.items():
            if name not in parameters and self.layout[name].role is Role.FIXED:
                vars(self.estimator).pop(attribute.name, None)
        self.write(parameters)


def not_fitted(estimator: BaseEstimator, attribute: str) -> NotFittedError:
    """Return the error for an attribute that `fit` or the user should have set."""
    return NotFittedError(
        f"This {type(estimator).__name__} instance is not fitted yet. Call 'fit' with "
        f"appropriate arguments before using this estimator. It lacks {attribute}."
    )


def require(estimator: BaseEstimator, attribute: str) -> None:
    """Raise unless `attribute` is set."""
    if not hasattr(estimator, attribute):
        raise not_fitted(estimator, attribute)


_NOT_PARAMETERS = frozenset(
    ("monitor_", "statistics_", "learned_zeros_", "lower_bounds_", "n_draws_", "random_state")
)


def fingerprint(estimator: BaseEstimator) -> object:
    """Return a value that changes whenever an attribute does, or None if that cannot be told."""
    if hasattr(estimator, "__fastmix_fingerprint__"):
        return estimator.__fastmix_fingerprint__()
    return kernels.fingerprint(vars(estimator), _NOT_PARAMETERS)


def cached(
    make: Callable[..., Result], fingerprint: Callable[[Any], object] = fingerprint
) -> Callable[..., Result]:
    """Reuse ``make(estimator, *options)`` until the estimator's `fingerprint` changes.

    Checking and packing would otherwise take most of a small prediction's time.
    """
    made: weakref.WeakKeyDictionary[BaseEstimator, tuple[object, dict[object, Result]]]
    made = weakref.WeakKeyDictionary()

    @functools.wraps(make)
    def reuse(estimator: BaseEstimator, *options: object) -> Result:
        is_ours = type(estimator).__module__.startswith("fastmix.")
        current = fingerprint(estimator) if is_ours else None  # a subclass may keep state anywhere
        if current is None:
            return make(estimator, *options)
        known = made.get(estimator)
        if known is None or known[0] != current:
            known = made[estimator] = (current, {})
        if options not in known[1]:
            known[1][options] = make(estimator, *options)
        return known[1][options]

    return reuse


def _plain(array: Array) -> Array | float:
    return array if array.ndim else float(array)
