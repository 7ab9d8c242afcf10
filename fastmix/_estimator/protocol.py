"""The duties of a scikit-learn estimator.

These are functions, not methods, so that a subclass may use any private name of its own. The few
methods that fastmix's classes need among themselves are named ``__fastmix...__``.
"""

import functools
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

State = dict[str, Any]

_MUTABLE = (np.ndarray, deque)


# scikit-learn's own, but cached: it takes a fifth of a small fit, and `clone` calls it twice.
parameter_names: Any = functools.lru_cache(BaseEstimator._get_param_names.__func__)


def store_arguments(estimator: BaseEstimator, arguments: State) -> None:
    """Keep a constructor's arguments, given as its ``locals()``, as attributes."""
    for name, value in arguments.items():
        if name != "self":
            setattr(estimator, name, value)


def refuse_ignored_overrides(cls: type) -> None:
    """Raise if a subclass overrides a method of scikit-learn or hmmlearn that is never called.

    Each class lists those of the class that it stands in for in ``__fastmix_absent__``.
    """
    for base in cls.__mro__:
        for name in vars(base).get("__fastmix_absent__", ()):
            if getattr(cls, name, None) is not getattr(base, name, None):
                raise TypeError(
                    f"{cls.__name__} overrides {name}, which fastmix never calls: its engine does "
                    "that step. See docs/subclasses.md."
                )


class Snapshot:
    """An estimator's attributes and its monitor's, which the user may hold and so is kept."""

    def __init__(self, estimator: BaseEstimator) -> None:
        monitor = getattr(estimator, "monitor_", None)
        owners = [estimator, monitor] if hasattr(monitor, "__dict__") else [estimator]
        self._states = [(owner, _detached(vars(owner))) for owner in owners]

    def restore(self) -> None:
        """Put the attributes back."""
        for owner, attributes in self._states:
            vars(owner).clear()
            vars(owner).update(_detached(attributes))


def _detached(attributes: State) -> State:
    """Copy what a subclass's hook or monitor may change in place."""
    copies = dict(attributes)
    for name, value in attributes.items():
        if isinstance(value, _MUTABLE) and (name.endswith("_") or isinstance(value, deque)):
            copies[name] = value.copy()
    return copies


@contextmanager
def all_or_nothing(estimator: BaseEstimator) -> Iterator[None]:
    """Undo every change to the estimator if the block fails or is interrupted."""
    snapshot = Snapshot(estimator)
    try:
        with np.errstate(under="ignore"):
            yield
    except BaseException:
        snapshot.restore()
        raise
