"""Modules for the names that are not installed, such as all of hmmlearn."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType
from typing import NoReturn

from fastmix._patching.counterparts import MODULES
from fastmix._patching.finders import HMMLEARN_VERSION

_COVARIANCE_TYPES = frozenset(("spherical", "diag", "full", "tied"))
_OTHER_NAMES: dict[str, dict[str, object]] = {
    "hmmlearn": {"__version__": HMMLEARN_VERSION},
    "hmmlearn.base": {"DECODER_ALGORITHMS": frozenset(("viterbi", "map"))},
    "hmmlearn.hmm": {"COVARIANCE_TYPES": _COVARIANCE_TYPES},
    "hmmlearn.vhmm": {"COVARIANCE_TYPES": _COVARIANCE_TYPES},
}


def install(names: Sequence[str], undo: ExitStack) -> None:
    """Make the modules importable. A package must come before its modules."""
    for name in names:
        module = _stand_in(name)
        _set(sys.modules, name, module, undo)
        parent, _, child = name.rpartition(".")
        if parent:
            _set(vars(sys.modules[parent]), child, module, undo)
    if "hmmlearn" in names:
        finder = _MissingHmmlearn()
        sys.meta_path.append(finder)
        undo.callback(sys.meta_path.remove, finder)


class _MissingHmmlearn:
    """Explains why hmmlearn's private modules are not installed."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name.startswith("hmmlearn."):
            # With `name=` set, `from hmmlearn import ...` would replace this message by its own.
            raise ModuleNotFoundError(_not_provided(name))


def _stand_in(name: str) -> ModuleType:
    source, names = import_module(MODULES[name].source), MODULES[name].names
    module = module_from_spec(ModuleSpec(name, None, is_package=name == "hmmlearn"))
    module.__file__ = source.__file__  # which the error of a failed `from ... import` shows
    vars(module).update({export: getattr(source, export) for export in names})
    vars(module).update(_OTHER_NAMES.get(name, {}))
    if name == "hmmlearn.base":
        vars(module)["_BaseHMM"] = source.BaseHMM

    def refuse(attribute: str) -> NoReturn:
        raise AttributeError(_not_provided(f"{name}.{attribute}"))

    vars(module)["__getattr__"] = refuse
    return module


def _not_provided(name: str) -> str:
    return (
        f"{name} is not installed, and fastmix.patch() does not provide it. See 'What the patch "
        "provides' in docs/unedited-programs.md."
    )


def _set(namespace: dict[str, ModuleType], name: str, module: ModuleType, undo: ExitStack) -> None:
    if name in namespace:  # None in sys.modules is how a program blocks an import
        undo.callback(namespace.__setitem__, name, namespace[name])
    else:
        undo.callback(namespace.pop, name, None)
    namespace[name] = module
