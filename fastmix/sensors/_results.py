"""Keeping results and inputs apart, when they share a folder."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import IO

from fastmix.sensors._recording import Recording

RESULT_FILES = ("windows.csv", "segments.csv", "hours.csv", "days.csv", "report.html", "model.npz")

StrPath = str | os.PathLike[str]


def is_result(name: str, opener: Callable[[], IO[bytes]]) -> bool:
    """Return whether an earlier run wrote this file. A recording may have the same name."""
    if name not in RESULT_FILES or not name.endswith(".csv"):
        return name in RESULT_FILES
    with opener() as stream:
        return bool(
            re.match(rb"\W*recording\W+(start\W+end|day\W+(hour|activity))\W", stream.read(64))
        )


def is_among(target: Path, files: Iterable[StrPath]) -> bool:
    """Return whether `target` is one of `files`, by any name."""
    return target.exists() and any(os.path.exists(file) and target.samefile(file) for file in files)


def result_paths(folder: StrPath, recordings: Sequence[Recording]) -> dict[str, Path]:
    """Return the files that an analysis writes, or refuse if writing would harm or fail."""
    if Path(folder).exists() and not Path(folder).is_dir():
        raise ValueError(f"{folder} is a file, not a folder to write results into.")
    targets = {name: Path(folder, name) for name in RESULT_FILES}
    inputs = {file for recording in recordings for file in recording.source.files}
    for target in targets.values():
        if target.is_dir():
            raise ValueError(f"{target} is a folder, so the results cannot be written there.")
        if is_among(target, inputs):
            raise ValueError(
                f"{target} is an input, and would be overwritten. Choose another folder."
            )
    return targets
