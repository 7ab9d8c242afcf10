"""The ``fastmix`` command: arguments in, files out."""

import argparse
import atexit
import errno
import gc
import io
import os
import stat
import sys
from collections.abc import Sequence
from importlib import import_module

from fastmix._extras import MissingExtraError
from fastmix.cli import run

# Each module has register(commands), which adds parsers with a default `run`.
_COMMAND_MODULES = ("states", "activities", "routes", "run")
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line and return its exit status.

    Parameters
    ----------
    arguments : sequence of str, optional
        The words after ``fastmix``. By default, those of this process.

    Returns
    -------
    int
        0 on success, 1 for bad input, 130 after Ctrl-C and 141 if the output was closed.
        For ``run``, the program's own status.
    """
    words = sys.argv[1:] if arguments is None else arguments
    if run.is_complete(words):
        return run.run_python(words[1:], replace_process=arguments is None)
    if arguments is None:  # the process is the command's own
        _spare_collections()
    parser = argparse.ArgumentParser(
        prog="fastmix",
        description="Find states in sensor logs and activities in accelerometer data, predict "
        "routes from GPS, and run programs that were written for scikit-learn's mixtures or "
        "hmmlearn.",
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in _COMMAND_MODULES:
        import_module(f"fastmix.cli.{name}").register(commands)
    options = parser.parse_args(words)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Windows gives a file or a pipe its local code page, which would garble other names.
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="replace")
    try:
        options.run(options)
        sys.stdout.flush()
    except (ValueError, OSError, MemoryError, MissingExtraError) as error:
        if _is_closed_pipe(error):
            # The reader has gone, as head does. Python would fail again when it flushes at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 141
        print(f"fastmix: {printable(_cause(error))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _spare_collections() -> None:
    """Keep the cycle collector from spending a fifth of a short run on the imported libraries."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)


def printable(text: str) -> str:
    """Return users' text as one line, with nothing that a terminal would act on."""
    return "".join(character if character.isprintable() else " " for character in text)


def _is_closed_pipe(error: Exception) -> bool:
    if sys.platform == "win32" and isinstance(error, OSError) and error.errno == errno.EINVAL:
        # Windows has no error of its own for a closed pipe.
        return not error.filename and stat.S_ISFIFO(os.fstat(sys.stdout.fileno()).st_mode)
    return isinstance(error, BrokenPipeError)


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return "There is not enough memory." if isinstance(error, MemoryError) else str(error)
