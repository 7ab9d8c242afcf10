"""The ``run`` command."""

import argparse
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

from fastmix._patching.workers import patched_environment


def register(commands: Any) -> None:
    """Add the command's help and its errors. `is_complete` takes every valid use before them."""
    parser = commands.add_parser(
        "run",
        usage="fastmix run (SCRIPT | -m MODULE | -c CODE) [ARGUMENT ...]",
        help="run a Python program with fastmix in place of sklearn.mixture and hmmlearn",
        description="Run a Python program as python would, but with sklearn.mixture and hmmlearn "
        "resolving to fastmix, in its worker processes too. The arguments and the exit status are "
        "the program's.",
    )
    parser.set_defaults(run=lambda options: parser.error("give a script, -m MODULE or -c CODE"))
    parser.add_argument("words", nargs="*", help=argparse.SUPPRESS)


def is_complete(words: Sequence[str]) -> bool:
    """Return whether the words are ``run`` and a program. argparse would alter its arguments."""
    if len(words) < 2 or words[0] != "run":
        return False
    # Python's other options are refused, since -E, -I and -S would silently turn the patch off.
    return words[1].startswith(("-m", "-c")) or not words[1].startswith("-")


def run_python(arguments: Sequence[str], *, replace_process: bool) -> int:
    """Run a patched Python with the arguments, and return its exit status."""
    command, environment = [sys.executable, *arguments], os.environ | patched_environment()
    if replace_process and os.name == "posix":  # so that every signal reaches the program
        os.execve(sys.executable, command, environment)
    with subprocess.Popen(command, env=environment) as program:
        # The console sends Ctrl-C to the program too, which decides what it means.
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            return program.wait()
        finally:
            signal.signal(signal.SIGINT, handler)
