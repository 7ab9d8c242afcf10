"""Labels from the names of files and folders."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import PurePath
from unicodedata import normalize

_SUFFIX = re.compile(r"\.(csv|tsv|txt|zip|xlsx?|gt3x|cwa|bin)$", re.IGNORECASE)
_NUMBERING = re.compile(r"^[\d\s_.-]+|[\d\s_.()-]+$")
_SAYS_NOTHING = re.compile(
    r"(raw )?data|rec(ording)?|export|trial|take|session|day|test"
    r"|(mon|tues|wednes|thurs|fri|satur|sun)day|morning|afternoon|evening|today|yesterday"
    r"|(linear |total)?accel(eration|erometer)( ?with(out)? ?g)?|",
    re.IGNORECASE,
)
# MetaWear adds the date, the device's address and the sensor to the name that the user typed.
_DEVICE_TAIL = re.compile(r"[_ ]?MetaWear_.*")
# A date, serial number or setting in the middle of a name, or more words than an activity has.
_NOT_AN_ACTIVITY = re.compile(r"\d\d\D*\d|\d.*[\W_].*\d|(?:[^\W_]+[\W_]+){4}[^\W_]")


def labels_from_paths(paths: Sequence[PurePath], source: str) -> list[str]:
    """Return each path's label or "", from its "file" or "folder" name or ("auto") what differs."""
    files = one_spelling(_cleaned(path.name) for path in paths)
    folders = one_spelling(_cleaned(path.parent.name) for path in paths)
    if source == "file":
        return files
    if source == "folder":
        # An unpacked export is a folder itself.
        unpacked = len(set(folders)) == 1 < len(paths) and all(map(os.path.isdir, paths))
        return files if unpacked else folders
    files, folders = _telling(files), _telling(folders)
    if any(map(_is_from_study, paths)):
        files = [""] * len(paths)
    if len({path.parent for path in paths}) == 1:
        folders = [""] * len(paths)
    telling = one_spelling(file or folder for file, folder in zip(files, folders, strict=True))
    return next((names for names in (telling, folders) if _differ(names)), [""] * len(paths))


def _telling(names: list[str]) -> list[str]:
    """Blank the names that say nothing, or all of them if any is plainly not an activity."""
    if any(_NOT_AN_ACTIVITY.search(name) for name in names):
        return [""] * len(names)
    return ["" if _SAYS_NOTHING.fullmatch(name) else name for name in names]


def _is_from_study(path: PurePath) -> bool:
    """Return whether a device's file is named after its wearer, or after more than an activity."""
    if _DEVICE_TAIL.search(path.name):
        return not _cleaned(path.name).isalpha()
    return path.suffix.lower() in (".gt3x", ".cwa", ".bin")


def _differ(names: Iterable[str]) -> bool:
    """Return whether names differ by more than numbers, as user1_exp and user2_exp do not."""
    return len({re.sub(r"\d+", "", name) for name in names}) > 1


def one_spelling(names: Iterable[str]) -> list[str]:
    """Give names that differ only in case, Unicode form or a full stop the first spelling."""
    first: dict[str, str] = {}
    return [
        first.setdefault(normalize("NFKC", name).casefold().rstrip("."), name) for name in names
    ]


def _cleaned(name: str) -> str:
    """Drop the suffix, and the number or date that tells repeats of one activity apart."""
    return _NUMBERING.sub("", _DEVICE_TAIL.sub("", _SUFFIX.sub("", name)))
