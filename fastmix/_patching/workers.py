"""Passing the patch on to new Python processes, through their environment."""

import multiprocessing
import os
import sys
from contextlib import ExitStack
from pathlib import Path

from joblib.externals.loky import get_reusable_executor

from fastmix._patching.startup import sitecustomize
from fastmix._patching.startup.sitecustomize import VARIABLE

_STARTUP_FOLDER = str(Path(sitecustomize.__file__).parent)


def patched_environment() -> dict[str, str]:
    """Return the environment variables under which this Python starts patched."""
    return {VARIABLE: sys.prefix, "PYTHONPATH": os.pathsep.join([_STARTUP_FOLDER, *_other_paths()])}


def enable(undo: ExitStack) -> None:
    """Patch the processes that start from now on."""
    if os.environ.get(VARIABLE) != sys.prefix:  # else this process, and its workers, began patched
        _retire_joblib_workers()
    os.environ.update(patched_environment())
    undo.callback(_disable)


def _disable() -> None:
    os.environ.pop(VARIABLE, None)
    if paths := _other_paths():
        os.environ["PYTHONPATH"] = os.pathsep.join(paths)
    else:
        os.environ.pop("PYTHONPATH", None)
    _retire_joblib_workers()


def _other_paths() -> list[str]:
    paths = os.environ.get("PYTHONPATH")
    return [path for path in paths.split(os.pathsep) if path != _STARTUP_FOLDER] if paths else []


def _retire_joblib_workers() -> None:
    """End the workers that joblib keeps between calls. It starts new ones when it needs them."""
    if any(child.name.startswith("LokyProcess") for child in multiprocessing.active_children()):
        get_reusable_executor(reuse=True).shutdown()
