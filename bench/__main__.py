"""Run a benchmark: ``python -m bench COMMAND``."""

import argparse
import re
import sys
from importlib import import_module

COMMANDS = (
    "census",
    "targets",
    "quality",
    "features",
    "states",
    "compare",
    "sweep",
    "limits",
    "threads",
    "memory",
)


def main():
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument(
        "-k",
        dest="pattern",
        default="",
        help="only rows whose name matches this regular expression",
    )
    common.add_argument("--scale", type=float, default=1, help="use this share of the rows")
    common.add_argument("--no-write", action="store_true", help="leave the docs as they are")
    common.add_argument("--list", action="store_true", help="print the rows' names, and stop")
    parser = argparse.ArgumentParser(
        prog="python -m bench", epilog="A whole run at full size rewrites its table in the docs."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in COMMANDS:
        module = import_module(f"bench.commands.{name}")
        command = commands.add_parser(name, help=module.__doc__, parents=[common])
        command.set_defaults(module=module)
        if hasattr(module, "add_arguments"):
            module.add_arguments(command)
    options = parser.parse_args()
    options.publish = not (options.pattern or options.scale != 1 or options.no_write)
    try:
        rows = options.module.rows(options)
        chosen = [row for name, row in rows.items() if re.search(options.pattern, name)]
        if options.list:
            print(*(name for name in rows if re.search(options.pattern, name)), sep="\n")
        elif not chosen:
            parser.error(f"no row matches {options.pattern!r}; --list prints their names")
        else:
            options.module.run(chosen, options)
    except (OSError, ValueError, re.error) as error:
        sys.exit(f"bench: {error}")


if __name__ == "__main__":
    main()
