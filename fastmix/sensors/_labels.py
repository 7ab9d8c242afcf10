"""Labels from the names of files and folders."""

import re
from collections.abc import Iterable, Sequence
from pathlib import PurePath
from unicodedata import normalize

_SUFFIX = re.compile(r"\.(csv|tsv|txt|zip|xlsx?)$", re.IGNORECASE)
_NUMBERING = re.compile(r"^[\d\s_.-]+|[\d\s_.()-]+$")
_SAYS_NOTHING = re.compile(
    r"(raw )?data|rec(ording)?|export|trial|take|session|day"
    r"|(linear |total)?accel(eration|erometer)( ?with(out)? ?g)?|",
    re.IGNORECASE,
)


def labels_from_paths(paths: Sequence[PurePath], source: str) -> list[str] | None:
    """Return a label for each path, from its "file" or "folder" name, or ("auto") what differs."""
    files = one_spelling(_cleaned(path.name) for path in paths)
    folders = one_spelling(_cleaned(path.parent.name) for path in paths)
    if source != "auto":
        return files if source == "file" else folders
    pairs = zip(files, folders, strict=True)
    telling = one_spelling(
        folder if _SAYS_NOTHING.fullmatch(file) else file for file, folder in pairs
    )
    return next((names for names in (telling, folders) if len(set(names)) > 1), None)


def one_spelling(names: Iterable[str]) -> list[str]:
    """Give names that differ only in letter case or Unicode form the first one's spelling."""
    first: dict[str, str] = {}
    return [first.setdefault(normalize("NFKC", name).casefold(), name) for name in names]


def _cleaned(name: str) -> str:
    """Drop the suffix, and the number or date that tells repeats of one activity apart."""
    return _NUMBERING.sub("", _SUFFIX.sub("", name))
