"""Pickling classes by their public names. Pickles name this module, so it can never move."""

import pkgutil
from collections.abc import Callable
from typing import SupportsIndex, TypeVar

Class = TypeVar("Class", bound=type)


def public(module: str) -> Callable[[Class], Class]:
    """Make a class's pickles name the `module` that exports it, and not the file that holds it.

    Setting ``__module__`` would do that too, but would hide the source from `inspect`.
    """

    def decorate(cls: Class) -> Class:
        def reduce(self: object, protocol: SupportsIndex) -> object:
            if type(self) is not cls:  # a subclass has a name of its own
                return object.__reduce_ex__(self, protocol)
            return blank, (f"{module}:{cls.__name__}",), self.__getstate__()

        cls.__reduce_ex__ = reduce  # type: ignore[assignment, method-assign]
        return cls

    return decorate


def blank(name: str) -> object:
    """Return an instance of the named class, whose attributes unpickling then fills in."""
    return object.__new__(pkgutil.resolve_name(name))
