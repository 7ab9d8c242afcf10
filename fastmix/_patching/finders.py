"""Import hooks, by which the patch waits until a program imports what it replaces."""

from __future__ import annotations

import os
import sys
from contextlib import ExitStack
from importlib.machinery import ModuleSpec
from types import ModuleType

TYPE_CHECKING = False  # importing typing would slow the start of every patched process
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from importlib.metadata import Distribution, DistributionFinder

HMMLEARN_VERSION = "0.3.3"  # the one whose interface fastmix has


def install(finder: OnImport | HmmlearnMetadata, undo: ExitStack) -> None:
    """Put a finder before Python's own."""
    sys.meta_path.insert(0, finder)
    undo.callback(sys.meta_path.remove, finder)


class OnImport:
    """A finder that leaves the first import of a package to `load`, which takes its name."""

    def __init__(self, package: str, load: Callable[[str], None]) -> None:
        self.package = package
        self.load = load
        self.is_waiting = True

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        """Return the package's own spec, so that programs can find its files, with a new loader."""
        if name != self.package or not self.is_waiting:
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        specs = (finder.find_spec(name, path, target) for finder in others)  # type: ignore[arg-type]
        spec = next(filter(None, specs), None) or ModuleSpec(name, None, is_package=True)
        spec.loader = _Loader(self, spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    """Hands an import to its finder's `load`, and anything else to the package's own loader."""

    def __init__(self, finder: OnImport, original: object) -> None:
        self._finder = finder
        self._original = original

    def __getattr__(self, name: str) -> object:
        return getattr(self._original, name)

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        # An import returns whatever is in sys.modules afterwards, and not this empty module.
        sys.modules.pop(module.__name__, None)
        self._finder.is_waiting = False
        try:
            self._finder.load(module.__name__)
        except BaseException:  # as after Ctrl-C in a notebook, where the import is tried again
            self._finder.is_waiting = True
            raise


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
