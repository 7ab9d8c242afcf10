"""Leaving a subclass on scikit-learn or hmmlearn if it needs their private methods.

Without the patch, fastmix refuses such a subclass. Under it, that would stop the import of a
whole package whose author never chose fastmix.
"""

import inspect
import logging
from contextlib import ExitStack

logger = logging.getLogger("fastmix")


def allow_fallback(replacement: type, original: type, undo: ExitStack) -> None:
    """Give `original` back to any new, direct subclass of `replacement` that needs it."""

    def init_subclass(cls: type, **options: object) -> None:
        needed = _private_methods_needed(cls, replacement)
        if not needed or replacement not in cls.__bases__:
            super(replacement, cls).__init_subclass__(**options)  # type: ignore[arg-type]
            return
        logger.warning(
            "%s.%s will run on %s, and not on fastmix, because it overrides or calls %s.",
            cls.__module__,
            cls.__qualname__,
            original.__module__.partition(".")[0],
            ", ".join(needed),
        )
        cls.__bases__ = tuple(original if base is replacement else base for base in cls.__bases__)
        super(cls, cls).__init_subclass__(**options)  # type: ignore[arg-type]

    replacement.__init_subclass__ = classmethod(init_subclass)  # type: ignore[assignment, method-assign]
    undo.callback(delattr, replacement, "__init_subclass__")


def _private_methods_needed(cls: type, replacement: type) -> list[str]:
    """Return the methods that `cls` overrides in vain, or calls although they do not exist."""
    never_called = {
        name for base in replacement.__mro__ for name in vars(base).get("__fastmix_absent__", ())
    }
    absent = {name for name in never_called if not hasattr(replacement, name)}
    overridden = {
        name
        for name in never_called
        if getattr(cls, name, None) is not getattr(replacement, name, None)
    }
    methods = [inspect.unwrap(value) for value in vars(cls).values() if inspect.isfunction(value)]
    mentioned = {
        name for method in filter(inspect.isfunction, methods) for name in method.__code__.co_names
    }
    return sorted(overridden | (mentioned & absent))
