"""Listing what is in files, folders, zips and workbooks."""

import csv
import io
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePath
from typing import IO, Any

from fastmix._extras import require
from fastmix._tables import Table, heading_key, open_table
from fastmix.sensors._results import is_result

GENEACTIV_SIGNATURE = b"Device Identity"
MAX_ZIP_BYTES = 4 * 10**9
MAX_WORKBOOK_BYTES = 5 * 10**8  # A workbook is unpacked in memory.
MAX_SHEET_CELLS = 5 * 10**7  # Empty cells take memory too.
ZIP_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError)

_READ_SUFFIXES = (".csv", ".tsv", ".txt", ".gt3x", ".cwa")
_UTF8_NAME_FLAG = 0x800
_WORKBOOK_SUFFIXES = (".xls", ".xlsx")

Opener = Callable[[], Any]  # Opens a seekable binary stream.


@dataclass(frozen=True)
class Member:
    """A file, a file in a zip or a sheet in a workbook.

    Attributes
    ----------
    path : PurePath
        Where it is, with zips and workbooks as if they were folders.
    file : Path
        The file on disk that holds it.
    opener : callable or None
        Opens its bytes. None if it is in a format that is not read.
    may_be_prose : bool
        Whether it is a .txt file that was only found, and not named.
    """

    path: PurePath
    file: Path
    opener: Opener | None
    is_sheet: bool = False
    may_be_prose: bool = False

    @property
    def stem(self) -> str:
        """Its name, without a suffix."""
        return self.path.name if self.is_sheet else self.path.stem

    @property
    def key(self) -> str:
        """Its name, without case, spaces or suffix."""
        return heading_key(self.stem)

    @property
    def suffix(self) -> str:
        """The end of a file's name, in lower case."""
        return "" if self.is_sheet else self.path.suffix.lower()

    @property
    def task(self) -> str:
        """The label of a progress bar."""
        return f"Reading {self.path.name}"

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Open its bytes."""
        assert self.opener
        try:
            with self.opener() as stream:
                yield stream
        except _DamagedZipError as error:
            raise ValueError(f"{self.path}: {error}") from None

    def top(self, n_bytes: int) -> bytes:
        """Return its first bytes."""
        with self.open() as stream:
            return stream.read(n_bytes)

    def size(self) -> int:
        """Return its length in bytes."""
        with self.open() as stream:
            return stream.seek(0, os.SEEK_END)

    def check_size(self, limit: int) -> None:
        """Refuse it if it is longer than `limit` bytes."""
        if (size := self.size()) > limit:
            raise ValueError(
                f"{self.path}: it has {size / 1e9:.3g} GB, past the limit of {limit / 1e9:g} GB."
            )

    def table(self, skipped_lines: int = 0) -> Table:
        """Open it as a table."""
        assert self.opener
        return open_table(self.opener, str(self.path), skipped_lines=skipped_lines)


class _DamagedZipError(ValueError):
    """An entry cannot be unpacked."""


def on_disk(member: Member, name: str) -> Member | None:
    """Return a file beside one that was named alone, if it is there."""
    file = member.file.parent / name
    if member.path != member.file or not file.is_file():
        return None
    return Member(file, file, partial(file.open, "rb"))


def list_members(path: Path) -> Iterator[Member]:
    """Yield what is at `path`, in order of name."""
    if not path.exists():
        raise FileNotFoundError(f"{path}: there is no such file or folder.")
    if path.is_dir():
        yield from _in_folder(path, set())
    else:
        yield from _unpack(path, path, partial(path.open, "rb"), named=True)


def _in_folder(folder: Path, seen: set[Path]) -> Iterator[Member]:
    """Unlike rglob, follow links and fail on a folder that cannot be listed."""
    seen.add(folder.resolve())
    for entry in sorted(folder.iterdir(), key=str):  # Windows's paths would sort without case
        if _is_hidden(PurePath(entry.name)):
            continue
        if entry.is_file():
            yield from _unpack(entry, entry, partial(entry.open, "rb"))
        elif not entry.is_dir():
            yield Member(entry, entry, None)
        elif entry.resolve() not in seen:
            yield from _in_folder(entry, seen)


def _is_hidden(path: PurePath) -> bool:
    return any(part.startswith((".", "~$", "__MACOSX")) for part in path.parts if part != "..")


def _unpack(path: PurePath, file: Path, opener: Opener, named: bool = False) -> Iterator[Member]:
    suffix = path.suffix.lower()
    if suffix in _WORKBOOK_SUFFIXES:
        yield from _sheets(path, file, opener)
    elif suffix == ".zip":
        yield from _zipped(path, file, opener)
    elif named or not is_result(path.name, opener):
        member = Member(path, file, opener, may_be_prose=suffix == ".txt" and not named)
        # Many programs write .bin files.
        is_geneactiv = suffix == ".bin" and member.top(64).startswith(GENEACTIV_SIGNATURE)
        is_read = named or is_geneactiv or suffix in _READ_SUFFIXES
        yield member if is_read else Member(path, file, None)


def _zipped(path: PurePath, file: Path, opener: Opener) -> Iterator[Member]:
    names = _zip_names(path, opener, MAX_ZIP_BYTES)
    if not names:
        raise ValueError(f"{path}: the zip is empty.")
    for stored, name in names.items():
        inner = path / name.replace("\\", "/").lstrip("/")
        if inner.suffix.lower() == ".zip":
            raise ValueError(f"{path}: it holds another zip, {name!r}. Unpack it first.")
        yield from _unpack(inner, file, partial(_ZipStream, file, stored))


def _zip_names(path: PurePath, opener: Opener, limit: int) -> dict[str, str]:
    """Return each file's name as zipfile knows it, and as it was meant."""
    try:
        with opener() as stream, zipfile.ZipFile(stream) as archive:
            entries = archive.infolist()
    except ZIP_DAMAGE:
        raise ValueError(f"{path}: it is empty, cut short or not a {path.suffix} file.") from None
    # zipfile never yields more than an entry declares.
    size = sum(entry.file_size for entry in entries)
    if size > limit:
        raise ValueError(
            f"{path}: it unpacks to {size / 1e9:.3g} GB, past the limit of {limit / 1e9:g} GB. "
            "Give the accelerometer's table as a CSV file."
        )
    names = {entry.filename: _meant_name(entry) for entry in entries if not entry.is_dir()}
    return {stored: names[stored] for stored in sorted(names) if not _is_hidden(PurePath(stored))}


def _meant_name(entry: zipfile.ZipInfo) -> str:
    """MacOS and Linux write names in UTF-8 without the flag that says so."""
    if not entry.flag_bits & _UTF8_NAME_FLAG:
        with suppress(UnicodeError):
            return entry.filename.encode("cp437").decode()
    return entry.filename


class _ZipStream(io.BufferedIOBase):
    """One entry of a zip, which reports damage as bad input."""

    def __init__(self, file: Path, name: str) -> None:
        with zipfile.ZipFile(file) as archive:
            self._entry = self._guarded(archive.open, name)

    @staticmethod
    def _guarded(call: Callable[..., Any], *arguments: object) -> Any:
        try:
            return call(*arguments)
        except ZIP_DAMAGE as error:
            raise _DamagedZipError(f"the zip is damaged or encrypted ({error}).") from None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def read(self, size: int | None = -1) -> bytes:
        return self._guarded(self._entry.read, size)

    read1 = read

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._guarded(self._entry.seek, offset, whence)

    def close(self) -> None:
        if hasattr(self, "_entry"):
            self._entry.close()
        super().close()


def _check_workbook_size(path: PurePath, opener: Opener) -> None:
    """Refuse an .xlsx that is too large, if only by a stray cell in a far corner."""
    names = _zip_names(path, opener, MAX_WORKBOOK_BYTES)
    with suppress(*ZIP_DAMAGE), opener() as stream, zipfile.ZipFile(stream) as archive:
        for name in (name for name in names if name.startswith("xl/worksheets/")):
            with archive.open(name) as sheet:
                corner = re.search(rb'<dimension ref="\w+:([A-Z]+)(\d+)"', sheet.read(4096))
            if not corner:
                continue
            width = sum((c - ord("@")) * 26**i for i, c in enumerate(reversed(corner[1])))
            if width * int(corner[2]) > MAX_SHEET_CELLS:
                raise ValueError(
                    f"{path}: a sheet reaches cell {(corner[1] + corner[2]).decode()}, past the "
                    f"limit of {MAX_SHEET_CELLS:,} cells. Give the accelerometer's table as CSV."
                )


def _sheets(path: PurePath, file: Path, opener: Opener) -> Iterator[Member]:
    calamine = require("python_calamine", "sensors")
    if path.suffix.lower() == ".xlsx":
        _check_workbook_size(path, opener)
    try:
        with opener() as stream:
            workbook = calamine.CalamineWorkbook.from_filelike(stream)
        for name in workbook.sheet_names:
            text = io.StringIO()
            csv.writer(text, delimiter="\t").writerows(
                [
                    int(cell) if isinstance(cell, float) and cell.is_integer() else cell
                    for cell in row
                ]
                for row in workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(
                    skip_empty_area=False
                )
            )
            yield Member(path / name, file, partial(io.BytesIO, text.getvalue().encode()), True)
    except (calamine.CalamineError, ValueError):
        raise ValueError(f"{path}: it is empty, cut short or not a workbook.") from None
