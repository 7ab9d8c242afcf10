"""Recording the fits of a running program, unnoticed by it."""

import functools
import inspect
import sys
import sysconfig
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from types import FrameType, FunctionType
from typing import Any

import numpy as np

from fastmix._patching.comparison import records, settings
from fastmix._patching.counterparts import MODULES

_OWN = str(Path(__file__).parents[2])
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


def record_fits(folder: str, module_name: str) -> None:
    """Import one of fastmix's modules, and record the fits of its classes that a peer has too."""
    module = import_module(module_name)
    shared = {name for source, names in MODULES.values() if source == module_name for name in names}
    for cls in (getattr(module, name) for name in shared):
        if cls.__module__.startswith(module_name):  # not a base class that it only passes on
            settings.watch(cls)
            cls.fit = _recorded(cls, Path(folder))


def _recorded(cls: Any, folder: Path) -> Callable[..., object]:
    original = cls.fit

    @functools.wraps(original)
    def fit(self: Any, *positional: object, **keywords: object) -> object:
        caller = sys._getframe(1)
        record = records.Fit(*_call_site(caller), cls.__name__, str(self.n_components))
        with _noting_errors(record):
            arguments = inspect.signature(original).bind(self, *positional, **keywords).arguments
            _record_start(record, cls, arguments, folder)
        call = _as_if_from(caller)
        began = time.perf_counter()
        try:
            result = call(original, self, *positional, **keywords)
        except BaseException as error:
            record.error = records.describe(error)
            if not isinstance(error, Exception):
                record.obstacle = "interrupted"
            with suppress(AttributeError):  # leave this frame and the next out of the traceback
                error.__traceback__ = error.__traceback__.tb_next.tb_next  # type: ignore[union-attr]
            raise
        else:
            record.seconds = time.perf_counter() - began
            with _noting_errors(record):
                record.result = records.store(folder, settings.every(self, cls) | _fitted(self))
        finally:
            with suppress(OSError):  # the disk is full, or this process has outlived the command
                records.store_fit(folder, record)
        return result

    return fit


def _record_start(record: records.Fit, cls: type, arguments: dict[str, Any], folder: Path) -> None:
    estimator = arguments.pop("self")
    if hooks := _overridden_hooks(type(estimator), cls):
        record.obstacle = f"a subclass overrides {', '.join(hooks)}"
        return
    arguments.pop("progress", None)
    record.arguments = records.store(folder, arguments)
    random_state = np.random.get_state(legacy=False)
    start = settings.chosen(estimator, cls), _fitted(estimator), random_state
    record.start = records.store(folder, start)


def _fitted(estimator: object) -> dict[str, object]:
    """Return the parameters that were fitted or assigned. A monitor is one library's own."""
    return {
        name: value
        for name, value in vars(estimator).items()
        if name.endswith("_") and not name.startswith("_") and name != "monitor_"
    }


def _overridden_hooks(subclass: type, cls: type) -> list[str]:
    """Return the private methods by which a subclass has made another model of `cls`."""
    return [
        name
        for name, method in inspect.getmembers(cls, inspect.isfunction)
        if name.startswith("_")
        and not name.endswith("__")
        and getattr(subclass, name) is not method
    ]


@contextmanager
def _noting_errors(record: records.Fit) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        record.obstacle = f"not recorded: {records.describe(error)}"


def _call_site(caller: FrameType) -> tuple[str, int]:
    """Return the latest line of the user's own code or, in a worker, that of a package."""
    lines = [(_source(frame), line) for frame, line in traceback.walk_stack(caller)]
    outside = [(path, line) for path, line in lines if not Path(path).is_relative_to(_OWN)]
    users = ((path, line) for path, line in outside if not _is_installed(path))
    return next(users, (outside or lines)[0])


def _source(frame: FrameType) -> str:
    path = frame.f_code.co_filename
    # A function that joblib sent to a worker has lost its file's name, but its globals have not.
    return frame.f_globals.get("__file__", path) if path == "<dynamic-code>" else path


def _is_installed(path: str) -> bool:
    is_standard = path.startswith("<frozen") or Path(path).is_relative_to(_STANDARD_LIBRARY)
    return is_standard or not {"site-packages", "dist-packages"}.isdisjoint(Path(path).parts)


def _as_if_from(caller: FrameType) -> Callable[..., object]:
    """Return a function that makes a call from the caller's line, which warnings then name."""
    template = lambda function, /, *positional, **keywords: function(*positional, **keywords)  # noqa: E731
    code = template.__code__.replace(
        co_filename=caller.f_code.co_filename, co_firstlineno=caller.f_lineno
    )
    return FunctionType(code, caller.f_globals)
