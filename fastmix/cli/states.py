"""The ``states`` command."""

import argparse
import sys
from pathlib import Path
from typing import Any

from fastmix.cli import printable


def register(commands: Any) -> None:
    """Add the command."""
    states = commands.add_parser(
        "states",
        help="find the states in any sensor log",
        description="Find the states that a sensor log passes through. Writes segments.csv, "
        "hours.csv, days.csv, report.html and model.npz.",
    )
    states.set_defaults(run=_states)
    add = states.add_argument
    add("path", type=Path, metavar="LOG", help="CSV, Excel or Parquet file")
    add(
        "--out",
        dest="folder",
        default="fastmix-out",
        metavar="DIR",
        help="where to write (default: %(default)s)",
    )
    add("--columns", nargs="+", metavar="NAME", help="the channels (default: every numeric column)")
    add("--states", type=int, dest="n_states", metavar="K", help="how many (default: chosen)")
    add("--kind", choices=["auto", "levels", "patterns"], default="auto", help="how they differ")
    add("--min-stay", type=float, metavar="SECONDS", help="the shortest segment")
    add("--model", metavar="FILE", help="apply an earlier run's model.npz, and fit nothing")
    add("--timezone", metavar="ZONE", help="the zone of clock times, such as Europe/Paris")
    add("--progress", action=argparse.BooleanOptionalAction, help="default: on a terminal")

    add = states.add_argument_group("where a file does not say").add_argument
    add("--time-column", metavar="NAME", help="the column of times")
    units = ["s", "ms", "us", "ns", "min", "h", "days"]
    add("--time-unit", choices=units, help="the unit of the times")
    add("--rate", type=float, metavar="HZ", help="rows per second, in a table without times")
    add("--sheet", metavar="NAME", help="the sheet to read, in a workbook with several")


def _states(options: argparse.Namespace) -> None:
    from fastmix.sensors import analyse_log

    settings = {name: value for name, value in vars(options).items() if name != "run"}
    if options.progress is None:
        settings["progress"] = sys.stderr.isatty()
    findings = analyse_log(**settings)
    for note in findings.notes:
        print(printable(f"{options.path.name}: {note}"), file=sys.stderr)
    for line in findings.summary():
        print(printable(line))
    print(f"\nOpen {Path(options.folder, 'report.html')}. The tables and the model are beside it.")
