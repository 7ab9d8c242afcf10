"""The ``fastmix`` command: arguments in, files out."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module

from fastmix._extras import MissingExtraError

# Each module has register(commands), which adds parsers with a default `run`.
_COMMAND_MODULES = ("activities", "routes")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line and return its exit status.

    Parameters
    ----------
    arguments : sequence of str, optional
        The words after ``fastmix``. By default, those of this process.

    Returns
    -------
    int
        0 on success, 1 for bad input and 130 after Ctrl-C.
    """
    parser = argparse.ArgumentParser(
        prog="fastmix", description="Find activities and predict routes from phone recordings."
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in _COMMAND_MODULES:
        import_module(f"fastmix.cli.{name}").register(commands)
    options = parser.parse_args(arguments)
    try:
        options.run(options)
    except (ValueError, OSError, MissingExtraError) as error:
        print(f"fastmix: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
