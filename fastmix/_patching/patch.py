"""Turning the patch on and off."""

import copyreg
import sys
from contextlib import ExitStack, suppress
from importlib import import_module
from types import ModuleType

from fastmix import _unedited
from fastmix._patching import stand_ins, subclasses, workers
from fastmix._patching.counterparts import MODULES, counterpart, is_replaced
from fastmix._public import blank

_undo: ExitStack | None = None  # while the patch is on: the steps that take it off


def patch() -> None:
    """Make ``sklearn.mixture`` and ``hmmlearn`` resolve to fastmix.

    It works where hmmlearn is not installed, and in the worker processes that start afterwards.
    Pickles of those libraries' models then load as fastmix's. A second call does nothing.

    Call it before importing the code that uses them: a class that a ``from ... import`` has
    already bound to a name stays what it was.

    See Also
    --------
    unpatch : Undo this.
    convert : Convert one fitted model, without patching.

    Examples
    --------
    >>> import fastmix
    >>> fastmix.patch()
    >>> from sklearn.mixture import GaussianMixture
    >>> GaussianMixture is fastmix.GaussianMixture
    True
    >>> fastmix.unpatch()
    """
    global _undo
    if _undo is not None:
        return
    with ExitStack() as undo:
        installed = _import_installed()
        for original, name in _replaced_classes(installed).items():
            _pickle_by_name(original, name, undo)
            subclasses.allow_fallback(counterpart(original), original, undo)
        for name, module in list(sys.modules.items()):
            if is_replaced(name) and type(module) is ModuleType:
                module.__class__ = _RedirectedModule
                undo.callback(setattr, module, "__class__", ModuleType)
        stand_ins.install([name for name in MODULES if name not in installed], undo)
        workers.enable(undo)
        _unedited.is_patched = True
        undo.callback(setattr, _unedited, "is_patched", False)
        _undo = undo.pop_all()


def unpatch() -> None:
    """Undo `patch`. Without the patch, it does nothing.

    Models that were made or loaded meanwhile remain fastmix's, as do the classes that a
    ``from ... import`` has bound to names.
    """
    global _undo
    if _undo is not None:
        undo, _undo = _undo, None
        undo.close()


class _RedirectedModule(ModuleType):
    """A module that hands out fastmix's classes and functions in place of its own.

    Its globals are untouched, so its own code, and the models made from it, work as before.
    """

    def __getattribute__(self, name: str) -> object:
        return counterpart(super().__getattribute__(name))


def _import_installed() -> list[str]:
    """Import the public modules that can be imported, and return their names."""
    installed = []
    for name in MODULES:
        with suppress(ImportError):
            import_module(name)
            installed.append(name)
    return installed


def _replaced_classes(installed: list[str]) -> dict[type, str]:
    """Return the classes that are about to be replaced, each with its public name."""
    classes = {}
    for module in installed:
        for name in MODULES[module].names:
            value = getattr(sys.modules[module], name, None)
            if isinstance(value, type) and counterpart(value) is not value:
                classes[value] = f"{module}:{name}"
    return classes


def _pickle_by_name(original: type, name: str, undo: ExitStack) -> None:
    """Let instances be pickled, which pickle refuses once their class's name leads elsewhere."""
    copyreg.pickle(original, lambda instance: (blank, (name,), instance.__getstate__()))
    undo.callback(copyreg.dispatch_table.pop, original)
