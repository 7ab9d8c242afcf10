"""The trips, places and modes that a model would learn from, for the user to check."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import tzinfo
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np

from fastmix._extras import require
from fastmix._tables.zones import find_zone, local_time
from fastmix.routes._cleaning import goes_somewhere, without_spikes
from fastmix.routes._geo import Floats, Integers, distances, to_degrees
from fastmix.routes._model import RouteModel, check_inputs
from fastmix.routes._modes import ModeClassifier
from fastmix.routes._places import find_places, nearest_within
from fastmix.routes._trip import Trip

if TYPE_CHECKING:
    from pandas import DataFrame

_DECIMALS = 6  # Of a degree: a tenth of a metre.


@dataclass(frozen=True)
class TripSummary:
    """What `summarise_trips` found.

    Attributes
    ----------
    trips : pandas.DataFrame
        A row for each trip: trip, start and end in local time, minutes, km, fixes, from_place,
        to_place, start_lat, start_lon, end_lat, end_lon, modes, and whether it is learned from.
        The modes are in order, such as "walk > bus?", with "?" after one that is only guessed.
    places : pandas.DataFrame
        A row for each destination: place, lat, lon and visits.
    modes : pandas.DataFrame
        A row for each transport mode: mode, labelled_hours and guessed_hours.

    Examples
    --------
    >>> import numpy as np
    >>> from fastmix.routes import RouteModel, Trip, summarise_trips
    >>> way = np.linspace((60.17, 24.90), (60.19, 24.96), 80)  # latitudes and longitudes
    >>> seconds = 1_704_096_000 + 5 * np.arange(80)
    >>> trips = [Trip(seconds + 86400 * day, *way.T) for day in range(10)]
    >>> summarise_trips(RouteModel(), trips).places["visits"].tolist()
    [10]
    """

    trips: "DataFrame"
    places: "DataFrame"
    modes: "DataFrame"


def summarise_trips(model: RouteModel, trips: Iterable[Trip]) -> TripSummary:
    """List trips, with the places and modes that fitting `model` to them would find.

    Parameters
    ----------
    model : RouteModel
        The settings to use. It is not changed.
    trips : iterable of Trip
        One person's trips. They may be too few to make any place.

    Returns
    -------
    TripSummary
        The three tables.
    """
    pandas = require("pandas", "routes")
    trips = list(trips)
    check_inputs(model, trips)
    if not trips:
        raise ValueError("There are no trips to summarise.")
    trips = [without_spikes(trip) for trip in trips]
    learned = np.array([goes_somewhere(trip) for trip in trips])
    starts, ends = np.stack([trip.points[[0, -1]] for trip in trips], axis=1)
    places, destinations = find_places(ends[learned], model.place_radius, model.min_visits)
    origins = nearest_within(places, starts, model.place_radius)
    arrivals = nearest_within(places, ends, model.place_radius)
    arrivals[learned] = destinations
    classifier = ModeClassifier().fit([trips[i] for i in np.flatnonzero(learned)])
    modes = [_modes_of(trip, classifier) for trip in trips]

    zone = find_zone(model.timezone)
    table = pandas.DataFrame([_row(trip, zone) for trip in trips])
    after_fixes = table.columns.get_loc("fixes") + 1
    for name, numbers in (("to_place", arrivals), ("from_place", origins)):
        known = pandas.Series(numbers, dtype="Int64").mask(numbers == len(places))
        table.insert(after_fixes, name, known)
    table["modes"] = [_in_order(trip, found) for trip, found in zip(trips, modes, strict=True)]
    table["learned"] = learned
    return TripSummary(table, _place_table(places, destinations), _mode_table(trips, modes))


def _row(trip: Trip, zone: tzinfo) -> dict[str, object]:
    start, end = (local_time(time, zone) for time in trip.time[[0, -1]])
    points = trip.points
    return {
        "trip": trip.name,
        "start": start.isoformat(" ", "seconds"),
        "end": end.isoformat(" ", "seconds"),
        "minutes": round(np.ptp(trip.time) / 60, 1),
        "km": round(distances(points[1:], points[:-1]).sum() / 1000, 2),
        "fixes": len(trip),
        "start_lat": round(trip.lat[0], _DECIMALS),
        "start_lon": round(trip.lon[0], _DECIMALS),
        "end_lat": round(trip.lat[-1], _DECIMALS),
        "end_lon": round(trip.lon[-1], _DECIMALS),
    }


def _labels_of(trip: Trip) -> np.ndarray:
    return np.full(len(trip), "", object) if trip.modes is None else trip.modes


def _modes_of(trip: Trip, classifier: ModeClassifier) -> np.ndarray:
    """Return each fix's label, or else the guess, or else ""."""
    guesses = np.array([*classifier.modes_, ""], object)[classifier.predict(trip)]
    labels = _labels_of(trip)
    return np.where(labels != "", labels, guesses)


def _in_order(trip: Trip, modes: np.ndarray) -> str:
    known = modes != ""
    runs = groupby(zip(modes[known], _labels_of(trip)[known], strict=True), lambda pair: pair[0])
    return " > ".join(mode if any(label for _, label in run) else f"{mode}?" for mode, run in runs)


def _place_table(places: Floats, destinations: Integers) -> "DataFrame":
    lat, lon = to_degrees(places).round(_DECIMALS).T
    visits = np.bincount(destinations, minlength=len(places) + 1)[:-1]
    columns = {"place": np.arange(len(places)), "lat": lat, "lon": lon, "visits": visits}
    return require("pandas", "routes").DataFrame(columns)


def _mode_table(trips: Sequence[Trip], modes: Sequence[np.ndarray]) -> "DataFrame":
    hours = np.concatenate([np.diff(trip.time, append=trip.time[-1]) for trip in trips]) / 3600
    is_labelled = np.concatenate([_labels_of(trip) for trip in trips]) != ""
    fixes = require("pandas", "routes").DataFrame(
        {
            "mode": np.concatenate(modes),
            "labelled_hours": hours * is_labelled,
            "guessed_hours": hours * ~is_labelled,
        }
    )
    return fixes[fixes["mode"] != ""].groupby("mode", as_index=False).sum().round(2)
