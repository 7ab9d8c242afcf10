"""``fastmix routes``: list and learn someone's trips, predict destinations, and compare methods."""

import argparse
import io
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import fastmix
from fastmix._io.atomic import replacing
from fastmix.cli import printable

if TYPE_CHECKING:
    from pandas import DataFrame

    from fastmix.routes import RouteModel, Trip

# The parts of a fix whose columns can be named.
_COLUMNS = {
    "time": "times",
    "date": "dates, if they are apart from the times",
    "lat": "latitudes",
    "lon": "longitudes",
    "trip": "trip ids",
    "mode": "transport modes",
}
_INPUT_ENDINGS = (
    *(".csv", ".tsv", ".gpx", ".tcx", ".kml", ".fit", ".nmea", ".plt"),
    *(".osm", ".pbf", "labels.txt"),
)


def register(commands: Any) -> None:
    """Add the ``routes`` command and its own commands."""
    summary = "predict where a trip is going from past GPS tracks"
    routes = commands.add_parser("routes", help=summary, description=f"{summary.capitalize()}.")
    actions = routes.add_subparsers(title="commands", metavar="COMMAND", required=True)

    trips = actions.add_parser("trips", help="list the trips, places and modes in tracks")
    _add_tracks(trips)
    _add_places(trips, needs_zone=False)
    trips.set_defaults(run=_trips)

    fit = actions.add_parser("fit", help="learn one person's places and routes")
    _add_tracks(fit)
    fit.add_argument("--out", required=True, metavar="MODEL", help="the model file to write")
    _add_settings(fit, needs_zone=True)
    fit.set_defaults(run=_fit)

    predict = actions.add_parser("predict", help="print each trip's likeliest destinations as CSV")
    predict.add_argument("model", metavar="MODEL", help="a file written by fit")
    _add_tracks(predict)
    predict.add_argument("--top", type=int, default=3, metavar="N", help="rows a trip (default 3)")
    predict.add_argument("--geojson", metavar="FILE", help="write the routes ahead to this file")
    predict.set_defaults(run=_predict)

    evaluate = actions.add_parser("evaluate", help="compare six methods on held-out trips")
    _add_tracks(evaluate)
    evaluate.add_argument(
        "--split",
        choices=("time", "k-fold", "leave-one-out"),
        default="time",
        help="which trips to hold out (default: time, the latest)",
    )
    evaluate.add_argument("--folds", type=int, default=10, help="for k-fold (default 10)")
    evaluate.add_argument(
        "--train-share", type=float, default=0.7, metavar="SHARE", help="for time (default 0.7)"
    )
    evaluate.add_argument(
        "--plot",
        default="routes-evaluation.png",
        metavar="FILE",
        help="the picture to write: PNG, SVG or PDF (default %(default)s)",
    )
    _add_settings(evaluate, needs_zone=False)
    evaluate.set_defaults(run=_evaluate)


def _add_tracks(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "tracks",
        nargs="+",
        metavar="TRACKS",
        help="CSV, GPX, TCX, KML, FIT, NMEA or .plt files, or folders",
    )
    columns = parser.add_argument_group(
        "columns", "For tables with unusual headings. Without a header, they are 1, 2 and so on."
    )
    for part, meaning in _COLUMNS.items():
        columns.add_argument(f"--{part}-column", metavar="NAME", help=f"the column of {meaning}")


def _add_places(parser: argparse.ArgumentParser, needs_zone: bool) -> None:
    parser.add_argument(
        "--timezone",
        required=needs_zone,
        default="UTC",
        metavar="ZONE",
        help="where the trips are made, such as Europe/Paris",
    )
    parser.add_argument(
        "--place-radius", type=float, default=400.0, metavar="M", help="in metres (default 400)"
    )
    parser.add_argument(
        "--min-visits", type=int, default=5, metavar="N", help="arrivals at a place (default 5)"
    )


def _add_settings(parser: argparse.ArgumentParser, needs_zone: bool) -> None:
    _add_places(parser, needs_zone)
    parser.add_argument("--map", metavar="EXTRACT", help="match to this .osm.pbf or .osm file")
    parser.add_argument("--paths", action="store_true", help="also match to its paths and rails")
    parser.add_argument(
        "--no-round-trips", action="store_true", help="never predict the place a trip began at"
    )


def _note(text: str) -> None:
    print(printable(text), file=sys.stderr)


def _print_csv(table: "DataFrame") -> None:
    from fastmix._tables import write_csv

    if sys.stdout.isatty():
        text = [column for column in table if table[column].dtype.kind == "O"]
        table = table.assign(**{column: table[column].map(printable) for column in text})
    elif isinstance(sys.stdout, io.TextIOWrapper):
        # Windows writes redirected output in a code page that cannot hold every trip's name.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    write_csv(table, sys.stdout)
    sys.stdout.flush()


def _read(options: argparse.Namespace, timezone: str) -> "list[Trip]":
    from fastmix.routes import read_trips

    named = {part: name for part in _COLUMNS if (name := getattr(options, f"{part}_column"))}
    return read_trips(options.tracks, timezone, columns=named, on_note=_note)


def _trips(options: argparse.Namespace) -> None:
    from fastmix.routes import RouteModel, summarise_trips

    model = RouteModel(
        options.timezone, place_radius=options.place_radius, min_visits=options.min_visits
    )
    summary = summarise_trips(model, _read(options, options.timezone))
    _print_csv(summary.trips)
    _note(f"Trips: {len(summary.trips)}. Long enough to learn: {summary.trips['learned'].sum()}.")
    _note(f"Places with {options.min_visits} or more arrivals: {len(summary.places)}.")
    for place in summary.places.itertuples():
        _note(f"  Place {place.place} at {place.lat:.5f}, {place.lon:.5f}: {place.visits} visits")
    _note(f"Transport modes: {len(summary.modes)}.")
    for mode in summary.modes.itertuples():
        _note(f"  {mode.mode}: {mode.labelled_hours} h labelled, {mode.guessed_hours} h guessed")


def _trips_and_model(options: argparse.Namespace) -> "tuple[list[Trip], RouteModel]":
    from fastmix.routes import RouteModel, read_map

    trips = _read(options, options.timezone)
    return trips, RouteModel(
        options.timezone,
        road_map=read_map(options.map, near=trips, paths=options.paths) if options.map else None,
        place_radius=options.place_radius,
        min_visits=options.min_visits,
        round_trips=not options.no_round_trips,
    )


def _fit(options: argparse.Namespace) -> None:
    _protect([*options.tracks, options.map], options.out)
    trips, model = _trips_and_model(options)
    fastmix.save(model.fit(trips, progress=sys.stderr.isatty()), options.out)
    print(
        f"Learned {len(model.places_)} places from {len(model.destinations_)} of {len(trips)} "
        f"trips, and wrote {options.out}.",
        file=sys.stderr,
    )


def _predict(options: argparse.Namespace) -> None:
    from fastmix.routes import RouteModel, destination_table, routes_geojson

    _protect([*options.tracks, options.model], options.geojson)
    model = fastmix.load(options.model)
    if not isinstance(model, RouteModel):
        raise ValueError(f"{options.model}: it holds a {type(model).__name__}, not routes.")
    trips = _read(options, model.timezone)
    predictions = [(trip.name, model.predict(trip)) for trip in trips]
    table = destination_table(model, predictions, options.top)
    if options.geojson:
        with replacing(options.geojson) as scratch:
            scratch.write_text(json.dumps(routes_geojson(predictions)), "utf-8")
    _print_csv(table)
    for name, prediction in predictions:
        if prediction.unfamiliar:
            print(
                f"Trip {name!r} looks like none seen before. The chance that it ends at no known "
                f"place is {prediction.elsewhere:.0%}.",
                file=sys.stderr,
            )


def _evaluate(options: argparse.Namespace) -> None:
    from fastmix.routes import evaluate, plot_evaluation

    if Path(options.plot).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ValueError(f"{options.plot}: the picture's name must end in .png, .svg or .pdf.")
    with replacing(options.plot) as scratch:
        trips, model = _trips_and_model(options)
        evaluation = evaluate(
            model,
            trips,
            split=options.split,
            folds=options.folds,
            train_share=options.train_share,
            progress=sys.stderr.isatty(),
        )
        print(evaluation)
        plot_evaluation(evaluation, model.fit(trips)).savefig(scratch)
    print(f"Wrote {options.plot}.", file=sys.stderr)


def _protect(inputs: list[str | None], output: str | None) -> None:
    """Refuse to write over an input, or over tracks that a shell pattern put in its place."""
    if not output:
        return
    path = Path(output)
    existing = [Path(name) for name in inputs if name and Path(name).exists()]
    if path.exists() and any(map(path.samefile, existing)):
        raise ValueError(f"{output}: writing there would destroy an input. Use a new name.")
    if path.name.lower().endswith(_INPUT_ENDINGS):
        raise ValueError(
            f"{output}: writing to the name of a track or map could destroy one. Use a new name."
        )
