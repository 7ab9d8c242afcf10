"""Making one package's public names lead to fastmix."""

import copyreg
import sys
from contextlib import ExitStack, suppress
from importlib import import_module
from types import ModuleType

from fastmix._patching import stand_ins, subclasses
from fastmix._patching.counterparts import MODULES, counterpart, is_within
from fastmix._public import blank


def redirect(package: str, undo: ExitStack) -> None:
    """Import and redirect what is installed of the package, and provide the rest."""
    public = [name for name in MODULES if is_within(name, package)]
    installed = _import_installed(public)
    for original, name in _replaced_classes(installed).items():
        _pickle_by_name(original, name, undo)
        subclasses.allow_fallback(counterpart(original), original, undo)
    for name, module in list(sys.modules.items()):
        if is_within(name, package) and type(module) is ModuleType:
            module.__class__ = _RedirectedModule
            undo.callback(setattr, module, "__class__", ModuleType)
    stand_ins.install([name for name in public if name not in installed], undo)


class _RedirectedModule(ModuleType):
    """A module that hands out fastmix's classes and functions in place of its own.

    Its globals are untouched, so its own code, and the models made from it, work as before.
    """

    def __getattribute__(self, name: str) -> object:
        return counterpart(super().__getattribute__(name))


def _import_installed(names: list[str]) -> list[str]:
    """Import the modules that can be imported, and return their names."""
    installed = []
    for name in names:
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
