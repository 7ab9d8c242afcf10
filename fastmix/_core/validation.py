"""Checks of parameters and attributes, with errors that name the cause."""

import copy
import functools
import inspect
import math
from collections.abc import Callable, Collection, Mapping
from numbers import Integral, Real
from typing import Any, TypeVar, cast

import numpy as np
from numpy.random.bit_generator import ISeedSequence
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_random_state

from fastmix._kernels import kernels

Array = NDArray[Any]
Seed = int | np.random.RandomState | None
Value = TypeVar("Value")

_SUM_TOLERANCE = 1.001e-5  # how far from one probabilities may sum, as in hmmlearn

# The least value, or NaN if any is not finite; sooner than NumPy for small arrays.
least = kernels.least_finite


def check_integer(name: str, value: object, least: int) -> None:
    """Raise unless `value` is an integer of at least `least`."""
    if not isinstance(value, (int, Integral)) or int(value) < least:
        raise ValueError(f"{name} must be an integer of at least {least}, got {value!r}.")


def check_number(
    name: str, value: object, *, positive: bool = False, optional: bool = False
) -> None:
    """Raise unless `value` is a finite number that is not negative."""
    if value is None and optional:
        return
    if (
        not isinstance(value, (float, int, Real))
        or not 0 <= float(value) < math.inf
        or (positive and not value)
    ):
        kind = "above 0" if positive else "of at least 0"
        raise ValueError(f"{name} must be a finite number {kind}, got {value!r}.")


def check_flag(name: str, value: object) -> None:
    """Raise unless `value` is True or False."""
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, got {value!r}.")


def check_not_negative(name: str, value: ArrayLike | None) -> None:
    """Raise unless `value` is None, or finite numbers that are not negative."""
    if isinstance(value, int | float) and 0 <= value < math.inf:
        return
    if value is not None and least(as_floats(name, value)) < 0:
        raise ValueError(f"{name} must not be negative, got {value!r}.")


def check_option(name: str, value: object, options: Collection[str]) -> None:
    """Raise unless `value` is one of `options`."""
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, got {value!r}.")


def aligned(value: Value) -> Value:
    """Return `value`, copied if it is a misaligned array, as unpickling can leave one."""
    if isinstance(value, np.ndarray) and not value.flags.aligned:
        return cast(Value, value.copy())
    return value


def _floats(name: str, value: object, shape: tuple[int, ...] | None) -> tuple[Array, float]:
    try:
        array = aligned(np.asarray(value, np.float64, "C"))
    except (TypeError, ValueError) as error:
        raise ValueError(f"The parameter '{name}' must be an array of numbers: {error}") from None
    if shape is not None and array.shape != shape:
        raise ValueError(
            f"The parameter '{name}' should have the shape of {shape}, but got {array.shape}"
        )
    lowest = least(array)
    if math.isnan(lowest):
        raise ValueError(f"The parameter '{name}' contains NaN or infinity.")
    return array, lowest


def as_floats(name: str, value: object, shape: tuple[int, ...] | None = None) -> Array:
    """Return `value` as finite, contiguous float64 numbers, without copying if it is that."""
    return _floats(name, value, shape)[0]


def as_positive(name: str, value: object, shape: tuple[int, ...]) -> Array:
    """Return `value` as positive numbers of the given shape."""
    array, lowest = _floats(name, value, shape)
    if lowest <= 0:
        raise ValueError(f"{name} must be positive, but holds {lowest:g}.")
    return array


def as_distributions(name: str, value: object, shape: tuple[int, ...]) -> Array:
    """Return `value` as probabilities of the given shape that sum to one along the last axis."""
    array, lowest = _floats(name, value, shape)
    if lowest < 0:
        raise ValueError(f"{name} must not be negative, but holds {lowest:g}.")
    lowest, most = kernels.range_of_sums(array)
    if max(1 - lowest, most - 1) > _SUM_TOLERANCE:
        raise ValueError(f"{name} {'rows ' * (array.ndim > 1)}must sum to 1 (got {array.sum(-1)})")
    return array


def broadcast(name: str, value: object, shape: tuple[int, ...]) -> Array:
    """Return the prior `value`, spread over `shape`."""
    array, spread = as_floats(name, value), np.empty(shape)
    try:
        spread[...] = array
    except ValueError:
        raise ValueError(
            f"The parameter '{name}' must be a number or fit the shape {shape}, "
            f"but has the shape {array.shape}."
        ) from None
    return spread


def spread(name: str, value: object, shape: tuple[int, ...]) -> Array | float:
    """Do `broadcast`, but leave a plain number as it is, which kernels take sooner."""
    if isinstance(value, int | float) and math.isfinite(value):
        return value
    return broadcast(name, value, shape)


def log(probabilities: Array) -> Array:
    """Return logarithms, with log 0 = -inf and no warning."""
    if least(probabilities) > 0:
        return np.log(probabilities)
    # NumPy takes several times as long over a zero, and a sparse chain has little else.
    logs = np.full(np.shape(probabilities), -np.inf)
    return np.log(probabilities, out=logs, where=probabilities != 0)


def arguments_of(instance: object) -> Mapping[str, inspect.Parameter]:
    """Return the parameters of its constructor, which take long to read."""
    return _signature(type(instance)).parameters


_signature: Callable[[Any], inspect.Signature] = functools.lru_cache(inspect.signature)


class _NoEntropy(ISeedSequence):
    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        return [1] * n_words


def as_random_state(seed: Seed) -> np.random.RandomState:
    """Return the generator that scikit-learn would make of `seed`."""
    if type(seed) is not int:
        return check_random_state(seed)
    random_state = _unseeded()
    random_state.seed(seed)
    return random_state


def copied(random_state: np.random.RandomState) -> np.random.RandomState:
    """Return a generator that will draw the same numbers."""
    state: Any = random_state.get_state(legacy=False)
    if state["bit_generator"] != "MT19937":
        return copy.deepcopy(random_state)
    other = _unseeded()
    other.set_state(state)
    return other


def _unseeded() -> np.random.RandomState:
    # A new RandomState first fills itself from the system's entropy: a sixth of a small fit.
    return np.random.RandomState(np.random.MT19937(_NoEntropy()))  # type: ignore[arg-type]
