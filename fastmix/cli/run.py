"""The ``run`` command."""

import argparse
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from itertools import takewhile
from tempfile import TemporaryDirectory
from typing import Any

from fastmix._patching.startup.sitecustomize import VARIABLE
from fastmix._patching.workers import RECORDS, patched_environment

_OPTIONS = {
    "--compare": "then repeat each fit with scikit-learn or hmmlearn, and print both results",
    "--no-search": "fit from the usual starts alone, as with search=False",
}
_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGHUP) if os.name == "posix" else ()


def register(commands: Any) -> None:
    """Add the command's help and its errors. `is_complete` takes every valid use before them."""
    parser = commands.add_parser(
        "run",
        allow_abbrev=False,
        usage="fastmix run [--compare] [--no-search] (SCRIPT | -m MODULE | -c CODE) [ARGUMENT ...]",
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
    may_replace = replace_process and os.name == "posix"
    if "--compare" in options:
        status = _run_and_compare(command, environment)
    elif may_replace:  # so that every signal reaches the program
        os.execve(sys.executable, command, environment)
    else:
        status, _ = _wait_for(command, environment)
    if may_replace and status < 0:  # end by the signal that ended the program
        with suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    return status


def _run_and_compare(command: list[str], environment: dict[str, str]) -> int:
    with TemporaryDirectory(prefix="fastmix-", ignore_cleanup_errors=True) as folder:
        status, was_ended = _wait_for(command, environment | {RECORDS: folder})
        if not was_ended:
            # -P keeps the modules of the program's folder from hiding installed ones.
            report = [sys.executable, "-P", "-m", "fastmix.cli.compare", folder]
            failure, _ = _wait_for(report, os.environ | {VARIABLE: ""})
            if failure:
                print(f"fastmix: the comparison ended with status {failure}.", file=sys.stderr)
    return status


def _wait_for(command: list[str], environment: dict[str, str]) -> tuple[int, bool]:
    """Run a command. Return its status, and whether this process was asked to end meanwhile."""
    passed_on = []

    def pass_on(number: int, frame: object) -> None:
        passed_on.append(number)
        process.send_signal(number)

    with (
        subprocess.Popen(command, env=environment, close_fds=False) as process,
        ExitStack() as undo,
    ):
        # The console sends Ctrl-C to the program too, which decides what it means.
        undo.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.SIG_IGN))
        for number in _ENDING_SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                undo.callback(signal.signal, number, signal.signal(number, pass_on))
        return process.wait(), bool(passed_on)


def _split(words: Sequence[str]) -> tuple[Sequence[str], Sequence[str]]:
    """Return the command's own options, and the program with its arguments."""
    options = list(takewhile(_OPTIONS.__contains__, words))
    return options, words[len(options) :]
