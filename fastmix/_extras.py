"""Late imports of optional dependencies."""

import importlib
from types import ModuleType


class MissingExtraError(ImportError):
    """A feature needs an optional dependency that is not installed."""


def require(module: str, extra: str) -> ModuleType:
    """Import `module`, or say which extra of fastmix installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"This needs {error.name}, which comes with fastmix's '{extra}' extra. "
            f'In the fastmix folder, run: pip install ".[{extra}]"'
        ) from error
