"""The ``segment`` and ``demo`` commands."""

import argparse
import sys
from pathlib import Path
from typing import Any

from fastmix.cli import printable


def register(commands: Any) -> None:
    """Add the two commands."""
    segment = commands.add_parser(
        "segment",
        help="find the activities in accelerometer recordings",
        description="Find the activities in accelerometer recordings. Writes windows.csv, "
        "segments.csv, hours.csv, days.csv, report.html and model.npz.",
    )
    segment.set_defaults(run=_segment)
    segment.add_argument(
        "paths",
        nargs="+",
        metavar="PATH",
        help="CSV, Excel, zip, .gt3x, .cwa or .bin file, or folder",
    )
    _add_shared_options(segment, "fastmix-out")
    add = segment.add_argument
    add("--model", metavar="FILE", help="apply an earlier run's model.npz, and fit nothing")
    add("--learn-labels", action="store_true", default=None, help="learn a state from each label")
    add("--timezone", metavar="ZONE", help="the zone of clock times, such as Europe/Paris")
    add(
        "--not-worn-after",
        type=float,
        metavar="MINUTES",
        help="set apart any time this long without movement (default: 60; 0 for none)",
    )
    add("--progress", action=argparse.BooleanOptionalAction, help="default: on a terminal")

    add = segment.add_argument_group("where a file does not say").add_argument
    add("--time-column", metavar="NAME", help="the column of times")
    add(
        "--time-unit",
        choices=["s", "ms", "us", "ns", "min", "h", "days"],
        help="the unit of the times",
    )
    add("--rate", type=float, metavar="HZ", help="samples per second, in a table without times")
    add("--axes", nargs=3, metavar=("X", "Y", "Z"), help="the columns of acceleration")
    add("--unit", choices=["m/s^2", "g", "mg", "cm/s^2", "ft/s^2"], help="the unit of acceleration")
    add("--scale", type=float, metavar="M/S2", help="the acceleration of one count")
    add("--offset", type=float, metavar="COUNT", help="the count at no acceleration")
    add("--gravity", choices=["yes", "no"], help="whether the signal includes gravity")
    add("--label-column", metavar="NAME", help="the column of known activities")
    add(
        "--labels",
        choices=["auto", "file", "folder", "none"],
        default="auto",
        help="where labels come from (default: a column, or else names that differ)",
    )

    demo = commands.add_parser(
        "demo",
        help="find the activities in a simulated recording",
        description="Simulate ten minutes of five activities, and analyse them as segment does.",
    )
    demo.set_defaults(run=_demo)
    _add_shared_options(demo, "fastmix-demo")


def _add_shared_options(parser: argparse.ArgumentParser, folder: str) -> None:
    add = parser.add_argument
    add("--out", default=folder, metavar="DIR", help="where to write (default: %(default)s)")
    add("--states", type=int, dest="n_states", metavar="K", help="activities (default: chosen)")
    add("--window", type=float, metavar="SECONDS", help="window length (default: 2.56)")
    add("--smoothness", type=float, metavar="SECONDS", help="shortest segment (default: 3)")


def _settings(options: argparse.Namespace) -> dict[str, Any]:
    names = ("n_states", "window", "smoothness", "learn_labels", "not_worn_after")
    settings = {name: vars(options)[name] for name in names if vars(options).get(name) is not None}
    if "not_worn_after" in settings:
        settings["not_worn_after"] *= 60
    return settings


def _segment(options: argparse.Namespace) -> None:
    from fastmix import sensors

    progress = sys.stderr.isatty() if options.progress is None else options.progress
    if options.model is None:
        segmenter = sensors.ActivitySegmenter(**_settings(options))
    else:
        segmenter = _load(options.model, _settings(options))
    segmenter.check_settings()
    recordings = sensors.read_recordings(
        options.paths,
        time_column=options.time_column,
        time_unit=options.time_unit,
        timezone=options.timezone,
        rate=options.rate,
        axes=options.axes,
        unit=options.unit,
        scale=options.scale,
        offset=options.offset,
        has_gravity=options.gravity and options.gravity == "yes",
        label_column=options.label_column,
        labels=options.labels,
        progress=progress,
    )
    if options.model is not None:
        analysis = segmenter.analyse(recordings)
    else:
        analysis = segmenter.fit_analyse(recordings, progress=progress)
    analysis.write(options.out, loaded_from=options.model, progress=progress)
    _print(analysis, options.out)


def _demo(options: argparse.Namespace) -> None:
    from fastmix import sensors

    recordings = [sensors.simulate_recording()]
    analysis = sensors.ActivitySegmenter(**_settings(options)).fit_analyse(recordings)
    analysis.write(options.out)
    print("This recording is simulated. Its labels only name and score the states.\n")
    _print(analysis, options.out)


def _load(path: str, settings: dict[str, Any]) -> Any:
    from fastmix._io.model_files import load
    from fastmix.sensors import ActivitySegmenter

    if settings.keys() - {"smoothness", "not_worn_after"}:
        raise ValueError(
            "With --model, --states, --window and --learn-labels are fixed by the saved model."
        )
    segmenter = load(path)
    if not (isinstance(segmenter, ActivitySegmenter) and hasattr(segmenter, "model_")):
        raise ValueError(f"{path} is not a model that fastmix segment saved.")
    segmenter.set_params(**settings)
    segmenter.model_.set_params(smoothness=segmenter.smoothness)
    segmenter.windower_.set_params(not_worn_after=segmenter.not_worn_after)
    return segmenter


def _print(analysis: Any, folder: str) -> None:
    for note in analysis.notes:
        print(printable(note), file=sys.stderr)
    for line in analysis.summary():
        print(printable(line))
    print(f"\nOpen {Path(folder, 'report.html')}. The tables and the model are beside it.")
