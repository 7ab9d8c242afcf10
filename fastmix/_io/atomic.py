"""Writing files so that a failure leaves the old ones."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# On Windows a file keeps the permissions of the folder that it was made in. One from a private
# folder, such as tempfile makes, would stay hidden from everyone who shares its new folder.
_HAS_MODES = os.name == "posix"


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` if the block succeeds."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    if target.is_file():
        # This changes nothing, but Windows refuses it if the file is open, as in Excel.
        # Finding that out first keeps a set of files from being half replaced.
        with _explaining_refusal(path):
            target.rename(target)
    elif target.exists():
        raise OSError(f"Cannot write {path}: it is a folder or a device, not a file.")

    folder = target.with_name(f".fastmix-{secrets.token_hex(6)}")
    folder.mkdir(0o700 if _HAS_MODES else 0o777)
    try:
        scratch = folder / target.name
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        if _HAS_MODES and target.is_file():
            shutil.copymode(target, scratch)
        with _explaining_refusal(path):
            scratch.replace(target)
    finally:
        shutil.rmtree(folder)


@contextmanager
def _explaining_refusal(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        raise PermissionError(
            f"Cannot write {path}: it is open in another program, or is protected."
        ) from error
