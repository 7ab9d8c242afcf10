"""Writing tables that are safe in a spreadsheet."""

import os
from typing import IO, Any

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_csv(frame: Any, target: str | os.PathLike[str] | IO[str], **options: Any) -> None:
    """Write a data frame as CSV, with an apostrophe before text that a spreadsheet would run."""
    safe = frame.rename(columns=_as_text)
    for column in safe:
        if safe[column].dtype.kind not in "biufmM":
            safe[column] = safe[column].astype(object).map(_as_text)
    safe.to_csv(target, index=False, lineterminator="\n", **options)


def _as_text(cell: Any) -> Any:
    risky = isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS)
    return f"'{cell}" if risky else cell
