"""What a program leaves behind of each fit. The files last only as long as one command."""

import hashlib
import os
import pickle
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass
class Fit:
    """One call of ``fit``. The last three fields name files, which `load` reads."""

    path: str  # of the source file that made the call
    line: int
    model: str  # the name of the class that both libraries have
    n_components: str  # as text, since a fit that fails may have been given anything
    began: int = field(default_factory=time.time_ns)
    seconds: float = 0.0
    obstacle: str = ""  # why it cannot be compared
    error: str = ""  # that fastmix raised
    arguments: str = ""
    start: str = ""
    result: str = ""


def store(folder: Path, value: object, suffix: str = ".value") -> str:
    """Write a value and return its file's name. Equal values, such as data, share one file."""
    descriptor, scratch = tempfile.mkstemp(dir=folder)
    try:
        with open(descriptor, "w+b") as file:
            pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)
            file.seek(0)
            name = hashlib.file_digest(file, "sha256").hexdigest() + suffix
        os.replace(scratch, folder / name)
    finally:
        Path(scratch).unlink(missing_ok=True)
    return name


def load(folder: Path, name: str) -> Any:
    """Return the value that `store` wrote."""
    with open(folder / name, "rb") as file:
        return pickle.load(file)


def store_fit(folder: Path, fit: Fit) -> None:
    """Add a fit to the folder."""
    store(folder, fit, ".fit")


def load_fits(folder: Path) -> list[Fit]:
    """Return the folder's fits, in the order in which they began."""
    fits = (load(folder, path.name) for path in folder.glob("*.fit"))
    return sorted(fits, key=lambda fit: fit.began)


def describe(error: BaseException) -> str:
    """Return an error's kind and the first line of its message."""
    return ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]])
