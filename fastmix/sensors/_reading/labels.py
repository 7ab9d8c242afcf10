"""Labels from the names of files and folders."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import filterfalse
from pathlib import PurePath
from unicodedata import normalize

from fastmix.sensors._reading.activity_words import is_activity_word

_SUFFIX = re.compile(r"\.(csv|tsv|txt|zip|xlsx?|gt3x|cwa|bin)$", re.IGNORECASE)
_NUMBERING = re.compile(r"^[\d\s_.-]+|[\d\s_.()-]+$")
_WORD = re.compile(r"[A-Z]?[^\W\d_A-Z]+|[A-Z]+(?![a-z])")  # Also in camelCase.
_SAYS_NOTHING = re.compile(
    r"(raw )?data|rec(ording)?|export|trial|take|session|day|test(ing)?|training|morning|evening"
    r"|(linear |total)?accel(eration|erometer)( ?with(out)? ?g)?|",
    re.IGNORECASE,
)
# MetaWear adds the date, the device's address and the sensor to the name that the user typed.
_DEVICE_TAIL = re.compile(r"[_ ]?MetaWear_.*")
# A date, serial number or setting in the middle of a name, or more words than an activity has.
_NOT_AN_ACTIVITY = re.compile(r"\d\d\D*\d|\d.*[\W_].*\d|(?:[^\W_]+[\W_]+){4}[^\W_]")


def labels_from_paths(paths: Sequence[PurePath], source: str) -> list[str]:
    """Return each path's label or "", from its "file" or "folder" name, or ("auto") either."""
    files = one_spelling(_cleaned(path.name) for path in paths)
    folders = one_spelling(_cleaned(path.parent.name) for path in paths)
    if source == "file":
        return files
    if source == "folder":
        # An unpacked export is a folder itself.
        unpacked = len(set(folders)) == 1 < len(paths) and all(map(os.path.isdir, paths))
        return files if unpacked else folders
    files, folders = _telling(files), _telling(folders)
    # In a study, what was typed before a device's tail also holds the wearer and the trial.
    if any(_DEVICE_TAIL.search(p.name) and not _cleaned(p.name).isalpha() for p in paths):
        files = [""] * len(paths)
    if len({path.parent for path in paths}) == 1:
        folders = [""] * len(paths)
    telling = one_spelling(file or folder for file, folder in zip(files, folders, strict=True))
    return next((names for names in (telling, folders) if _differ(names)), [""] * len(paths))


def names_differ(paths: Sequence[PurePath]) -> bool:
    """Return whether the paths' names could be meant as labels."""
    names = [_cleaned(path.name) for path in paths]
    return _differ(one_spelling(names)) and not any(map(_NOT_AN_ACTIVITY.search, names))


def _telling(names: list[str]) -> list[str]:
    """Return the activities in some names, or blanks unless half of the names have one."""
    names = ["" if _SAYS_NOTHING.fullmatch(name) else name for name in names]
    words = {name: [word.casefold() for word in _WORD.findall(name)] for name in names if name}
    activities = {name: tuple(filter(_is_telling, own)) for name, own in words.items()}
    is_plain = not any(map(_NOT_AN_ACTIVITY.search, names))
    if not is_plain or 2 * sum(map(bool, activities.values())) < len(activities):
        return [""] * len(names)
    # A word that goes with several activities, like "ann" in ann_run and ann_sit, is part of none.
    # Nor are the words in which the names of one activity differ.
    company = defaultdict(set)
    for name, own in words.items():
        for word in filterfalse(_is_telling, own):
            company[word].add(activities[name])
    is_one = len(set(activities.values())) == 1 < len(activities)
    extra = {word for word, seen in company.items() if is_one or len(seen) > 1}
    return [
        _NUMBERING.sub("", _WORD.sub(lambda w: "" if w[0].casefold() in extra else w[0], name))
        for name in names
    ]


def _is_telling(word: str) -> bool:
    return is_activity_word(word) and not _SAYS_NOTHING.fullmatch(word)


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
    return _NUMBERING.sub("", _DEVICE_TAIL.sub("", _SUFFIX.sub("", normalize("NFC", name))))
