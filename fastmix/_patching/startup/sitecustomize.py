"""Patch this process. Python runs this file at start-up, from a folder on ``PYTHONPATH``.

The patch loads neither NumPy nor a model until the program imports one. So a program can still set
``OMP_NUM_THREADS`` first, and a process that fits no model pays only a few milliseconds.
"""

import os
import sys
from importlib import import_module

VARIABLE = "FASTMIX_PATCH"  # holds the sys.prefix of the Python to patch: others may lack fastmix
FOLDER = os.path.dirname(__file__)


def _start() -> None:
    sys.path.remove(FOLDER)
    if os.environ.get(VARIABLE) == sys.prefix:
        # The parent may have found fastmix by a path that this process does not have yet.
        sys.path.insert(0, os.path.abspath(os.path.join(FOLDER, "..", "..", "..")))
        import_module("fastmix")
        del sys.path[0]
        import_module("fastmix._patching.patch").patch_as_inherited()
    # Step aside for the sitecustomize that this one hides. Python ignores the error if none exists.
    del sys.modules[__name__]
    import_module(__name__)


if __name__ == "sitecustomize":
    _start()
