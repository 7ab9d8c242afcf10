"""Patch this process when it first imports what the patch replaces. Python runs this at start-up.

Until then only the standard library is loaded, so a program can still set ``OMP_NUM_THREADS``
before it imports NumPy, and a process that fits no model pays nothing.
"""

from __future__ import annotations  # any Python that inherits the environment reads this file

import os
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

TYPE_CHECKING = False  # importing typing would slow every start
if TYPE_CHECKING:
    from collections.abc import Iterator
    from importlib.metadata import Distribution, DistributionFinder

VARIABLE = "FASTMIX_PATCH"  # holds the sys.prefix of the Python to patch: others may lack fastmix
HMMLEARN_VERSION = "0.3.3"  # the one whose interface fastmix has


class HmmlearnMetadata:
    """A finder that shows hmmlearn to `importlib.metadata`, where it is not installed."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        """Find no module."""
        return None

    def find_distributions(self, context: DistributionFinder.Context) -> Iterator[Distribution]:
        """Yield a distribution with only a name and a version, if `context` asks for it."""
        from importlib.metadata import Distribution, DistributionFinder, MetadataPathFinder
        from pathlib import Path

        class StandIn(Distribution):
            def read_text(self, filename: str) -> str | None:
                text = f"Metadata-Version: 2.1\nName: hmmlearn\nVersion: {HMMLEARN_VERSION}\n"
                return text if filename == "METADATA" else None

            def locate_file(self, path: str | os.PathLike[str]) -> Path:
                return Path(__file__).parent / path

        is_wanted = (context.name or "hmmlearn").lower() == "hmmlearn" and context.path == sys.path
        # Not by PathFinder, whose method the importlib_metadata package deletes.
        hmmlearn = DistributionFinder.Context(name="hmmlearn")
        if is_wanted and not any(MetadataPathFinder().find_distributions(hmmlearn)):
            yield StandIn()


class _PatchOnImport(HmmlearnMetadata):
    """A finder and loader that serves one import, by patching."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        # Importing fastmix counts too, so that the program can call fastmix.unpatch().
        if name in ("sklearn.mixture", "hmmlearn", "fastmix"):
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        # An import returns whatever is in sys.modules afterwards, and not this empty module.
        del sys.modules[module.__name__]
        if self in sys.meta_path:
            sys.meta_path.remove(self)
        import_module("fastmix").patch()


def _start() -> None:
    if os.environ.get(VARIABLE) == sys.prefix:
        sys.meta_path.insert(0, _PatchOnImport())
    # Step aside for the sitecustomize that this one hides. Python ignores the error if none exists.
    sys.path.remove(os.path.dirname(__file__))
    del sys.modules[__name__]
    import_module(__name__)


if __name__ == "sitecustomize":
    _start()
