"""Passing the patch on to new Python processes, through their environment."""

import os
import sys

from fastmix._patching.startup.sitecustomize import FOLDER, VARIABLE

_SEARCH = "FASTMIX_PATCH_SEARCH"
RECORDS = "FASTMIX_PATCH_RECORDS"  # under ``run --compare``, the folder that takes the fits


def patched_environment(*, search: bool = True) -> dict[str, str]:
    """Return the environment variables under which this Python starts patched."""
    return {
        VARIABLE: sys.prefix,
        _SEARCH: "1" if search else "0",
        "PYTHONPATH": os.pathsep.join([FOLDER, *_other_paths()]),
    }


def inherited_search() -> bool:
    """Return whether the process that started this one had the search on."""
    return os.environ.get(_SEARCH) != "0"


def enable(*, search: bool) -> None:
    """Patch the processes that start from now on."""
    if os.environ.get(VARIABLE) != sys.prefix or inherited_search() != search:
        _retire_joblib_workers()
    os.environ.update(patched_environment(search=search))


def disable() -> None:
    """Leave the processes that start from now on unpatched."""
    os.environ.pop(VARIABLE, None)
    os.environ.pop(_SEARCH, None)
    if paths := _other_paths():
        os.environ["PYTHONPATH"] = os.pathsep.join(paths)
    else:
        os.environ.pop("PYTHONPATH", None)
    _retire_joblib_workers()


def _other_paths() -> list[str]:
    paths = os.environ.get("PYTHONPATH")
    return [path for path in paths.split(os.pathsep) if path != FOLDER] if paths else []


def _retire_joblib_workers() -> None:
    """End the workers that joblib keeps between calls. It starts new ones when it needs them."""
    if "joblib" not in sys.modules:
        return
    from multiprocessing import active_children

    from joblib.externals.loky import get_reusable_executor

    if any(child.name.startswith("LokyProcess") for child in active_children()):
        get_reusable_executor(reuse=True).shutdown()
