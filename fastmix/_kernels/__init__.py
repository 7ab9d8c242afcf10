"""The compiled kernels of the best instruction set that runs here."""

import importlib
import importlib.util
import os
from typing import TYPE_CHECKING

_KNOWN = ("baseline", "avx2", "avx512")

if importlib.util.find_spec("fastmix._kernels.cpu") is None:
    raise ImportError(
        "fastmix's kernels are not built for this Python. In the fastmix folder, run "
        "'pip install -e .', or run 'pip install .' and import fastmix from another folder."
    )


def _available() -> list[str]:
    runnable = importlib.import_module("fastmix._kernels.cpu").instruction_sets()
    return [name for name in runnable if importlib.util.find_spec(f"fastmix._kernels.{name}")]


def _choose(available: list[str]) -> str:
    wanted = os.environ.get("FASTMIX_ISA", "").strip().lower() or available[-1]
    if wanted not in available:
        cause = "this processor or build lacks" if wanted in _KNOWN else "fastmix does not know"
        raise ImportError(
            f"FASTMIX_ISA asks for {wanted!r}, which {cause}. "
            f"Unset it, or choose one of: {', '.join(available)}."
        )
    return wanted


AVAILABLE = _available()
INSTRUCTION_SET = _choose(AVAILABLE)

if TYPE_CHECKING:
    from fastmix._kernels import baseline as kernels
else:
    kernels = importlib.import_module(f"fastmix._kernels.{INSTRUCTION_SET}")

__all__ = ["AVAILABLE", "INSTRUCTION_SET", "kernels"]
