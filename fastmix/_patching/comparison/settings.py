"""Telling the settings that a program chose from fastmix's defaults, which a peer must not get."""

import functools
import inspect
from typing import Any
from weakref import WeakValueDictionary

# The one default that differs from the peers', other than by being None. A program may also give
# that very number, so its value cannot tell.
_AMBIGUOUS = "n_iter"
_made_without_it: WeakValueDictionary[int, object] = WeakValueDictionary()  # by id


def watch(cls: Any) -> None:
    """Note from now on which of a class's models, and their clones, are made without `n_iter`."""
    init, clone, signature = cls.__init__, cls.__sklearn_clone__, inspect.signature(cls)
    if _AMBIGUOUS not in signature.parameters:
        return

    @functools.wraps(init)
    def noting_init(self: object, *positional: object, **keywords: object) -> None:
        init(self, *positional, **keywords)
        if _AMBIGUOUS not in signature.bind(*positional, **keywords).arguments:
            _made_without_it[id(self)] = self

    def noting_clone(self: object) -> object:
        copy = clone(self)
        if id(self) in _made_without_it:
            _made_without_it[id(copy)] = copy
        return copy

    cls.__init__, cls.__sklearn_clone__ = noting_init, noting_clone


def every(estimator: object, cls: type) -> dict[str, object]:
    """Return the settings that an estimator has as an instance of `cls`."""
    return {name: getattr(estimator, name) for name in inspect.signature(cls).parameters}


def chosen(estimator: object, cls: type) -> dict[str, object]:
    """Return the settings to give to the peer."""
    found = {name: value for name, value in every(estimator, cls).items() if value is not None}
    if id(estimator) in _made_without_it:
        default = inspect.signature(cls).parameters[_AMBIGUOUS].default
        if found.get(_AMBIGUOUS) == default:
            del found[_AMBIGUOUS]
    return found
