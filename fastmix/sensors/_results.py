"""Writing results, and keeping them apart from inputs in the same folder."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

from fastmix._io.atomic import replacing
from fastmix._io.model_files import save
from fastmix._tables import write_csv

RESULT_FILES = ("windows.csv", "segments.csv", "hours.csv", "days.csv", "report.html", "model.npz")
_DECIMALS = {"start": 6, "end": 6, "duration": 4, "seconds": 2, "confidence": 4, "anomaly": 3}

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


def result_paths(folder: StrPath, inputs: Sequence[StrPath]) -> dict[str, Path]:
    """Return the files that an analysis writes, or refuse if writing would harm or fail."""
    if Path(folder).exists() and not Path(folder).is_dir():
        raise ValueError(f"{folder} is a file, not a folder to write results into.")
    targets = {name: Path(folder, name) for name in RESULT_FILES}
    for target in targets.values():
        if target.is_dir():
            raise ValueError(f"{target} is a folder, so the results cannot be written there.")
        if is_among(target, inputs):
            raise ValueError(
                f"{target} is an input, and would be overwritten. Choose another folder."
            )
    return targets


def write_results(
    targets: dict[str, Path],
    tables: dict[str, Any],
    page: str,
    model: Any,
    loaded_from: StrPath | None,
) -> None:
    """Write the files, and replace none until all are ready. A model stays where it came from."""
    targets["report.html"].parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        for name, table in tables.items():
            write_csv(table.round(_DECIMALS), stack.enter_context(replacing(targets[name])))
        report = stack.enter_context(replacing(targets["report.html"]))
        report.write_text(page, encoding="utf-8", errors="replace")
        if not (loaded_from and is_among(targets["model.npz"], [loaded_from])):
            save(model, stack.enter_context(replacing(targets["model.npz"])))
