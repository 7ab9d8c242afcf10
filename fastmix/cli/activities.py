"""The ``segment`` and ``demo`` commands."""

import argparse
import sys
from pathlib import Path
from typing import Any

from fastmix.cli import printable

_MOST_PRINTED_SEGMENTS = 60


def register(commands: Any) -> None:
    """Add the two commands."""
    segment = commands.add_parser(
        "segment",
        help="find the activities in accelerometer recordings",
        description="Find the activities in accelerometer recordings. Writes windows.csv, "
        "segments.csv, report.html and model.npz.",
    )
    segment.set_defaults(run=_segment)
    segment.add_argument(
        "paths", nargs="+", metavar="PATH", help="CSV, Excel or zip file, or folder"
    )
    _add_shared_options(segment, "fastmix-out")
    add = segment.add_argument
    add("--model", metavar="FILE", help="apply an earlier run's model.npz, and fit nothing")
    add("--learn-labels", action="store_true", default=None, help="learn a state from each label")
    add("--progress", action=argparse.BooleanOptionalAction, help="default: on a terminal")

    add = segment.add_argument_group("where a file does not say").add_argument
    add("--time-column", metavar="NAME", help="the column of times")
    add(
        "--time-unit",
        choices=["s", "ms", "us", "ns", "min", "h", "days"],
        help="the unit of the times",
    )
    add("--axes", nargs=3, metavar=("X", "Y", "Z"), help="the columns of acceleration")
    add("--unit", choices=["m/s^2", "g", "mg", "cm/s^2", "ft/s^2"], help="the unit of acceleration")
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
    names = ("n_states", "window", "smoothness", "learn_labels")
    return {name: vars(options)[name] for name in names if vars(options).get(name) is not None}


def _segment(options: argparse.Namespace) -> None:
    from fastmix import sensors

    progress = sys.stderr.isatty() if options.progress is None else options.progress
    fitted = None if options.model is None else _load(options.model, _settings(options))
    recordings = sensors.read_recordings(
        options.paths,
        time_column=options.time_column,
        time_unit=options.time_unit,
        axes=options.axes,
        unit=options.unit,
        has_gravity=options.gravity and options.gravity == "yes",
        label_column=options.label_column,
        labels=options.labels,
        progress=progress,
    )
    if fitted:
        analysis = fitted.analyse(recordings)
    else:
        segmenter = sensors.ActivitySegmenter(**_settings(options))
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

    if settings.keys() - {"smoothness"}:
        raise ValueError(
            "With --model, --states, --window and --learn-labels are fixed by the saved model."
        )
    segmenter = load(path)
    if not (isinstance(segmenter, ActivitySegmenter) and hasattr(segmenter, "model_")):
        raise ValueError(f"{path} is not a model that fastmix segment saved.")
    segmenter.set_params(**settings).model_.set_params(**settings)
    return segmenter


def _print(analysis: Any, folder: str) -> None:
    for note in analysis.notes:
        print(printable(note), file=sys.stderr)
    shown = analysis.segments.head(_MOST_PRINTED_SEGMENTS)
    for recording, segments in shown.groupby("recording", sort=False):
        print(printable(recording))
        for row in segments.itertuples():
            print(f"  {row.start:8.1f} to {row.end:8.1f} s  {printable(row.activity)}")
    if len(shown) < len(analysis.segments):
        print(f"  and {len(analysis.segments) - len(shown):,} more segments")
    print()
    width = max(map(len, analysis.states["activity"]))
    for row in analysis.states.itertuples():
        print(printable(f"{row.activity:{width}}  {row.share:4.0%}  {row.description}"))
    print(f"\nOpen {Path(folder, 'report.html')}. The tables and the model are beside it.")
