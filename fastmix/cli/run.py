"""The ``run`` command."""

import argparse
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from fastmix._patching.workers import patched_environment

_OPTIONS = {"--no-search": "fit from the usual starts alone, as with search=False"}


def register(commands: Any) -> None:
    """Add the command's help and its errors. `is_complete` takes every valid use before them."""
    parser = commands.add_parser(
        "run",
        allow_abbrev=False,
        usage="fastmix run [--no-search] (SCRIPT | -m MODULE | -c CODE) [ARGUMENT ...]",
        help="run a Python program with fastmix in place of sklearn.mixture and hmmlearn",
        description="Run a Python program as python would, but with sklearn.mixture and hmmlearn "
        "resolving to fastmix, in its worker processes too. The arguments and the exit status are "
        "the program's.",
    )
    parser.set_defaults(run=lambda options: parser.error("give a script, -m MODULE or -c CODE"))
    for option, meaning in _OPTIONS.items():
        parser.add_argument(option, action="store_true", help=meaning)
    parser.add_argument("words", nargs="*", help=argparse.SUPPRESS)


def is_complete(words: Sequence[str]) -> bool:
    """Return whether the words are ``run`` and a program. argparse would alter its arguments."""
    _, program = _split(words[1:])
    if not program or words[0] != "run":
        return False
    # Python's other options are refused, since -E, -I and -S would silently turn the patch off.
    return program[0].startswith(("-m", "-c")) or not program[0].startswith("-")


def run_python(arguments: Sequence[str], *, replace_process: bool) -> int:
    """Run a patched Python with the words after ``run``, and return its exit status."""
    options, program = _split(arguments)
    command = [sys.executable, *program]
    environment = os.environ | patched_environment(search="--no-search" not in options)
    if replace_process and os.name == "posix":  # so that every signal reaches the program
        os.execve(sys.executable, command, environment)
    with subprocess.Popen(command, env=environment) as process:
        # The console sends Ctrl-C to the program too, which decides what it means.
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            return process.wait()
        finally:
            signal.signal(signal.SIGINT, handler)


def _split(words: Sequence[str]) -> tuple[Sequence[str], Sequence[str]]:
    """Return the command's own options, and the program with its arguments."""
    options = list(takewhile(_OPTIONS.__contains__, words))
    return options, words[len(options) :]
