"""Predictions as a table and as GeoJSON."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from fastmix._extras import require
from fastmix.routes._destinations.tracker import Prediction
from fastmix.routes._geo import Floats
from fastmix.routes._model import RouteModel

Named = Sequence[tuple[str, Prediction]]


def destination_table(model: RouteModel, predictions: Named, top: int = 3) -> Any:
    """Return each trip's likeliest destinations, the likeliest first.

    Parameters
    ----------
    model : RouteModel
        The model that made the predictions.
    predictions : sequence of (str, Prediction)
        Each trip's name and prediction.
    top : int, default=3
        The most rows for a trip.

    Returns
    -------
    pandas.DataFrame
        With the columns trip, place, lat, lon and probability.
    """
    if top < 1:
        raise ValueError(f"top must be at least 1, got {top}.")
    rows = [
        (name, place, *model.places_[place].round(6), prediction.probabilities[place])
        for name, prediction in predictions
        for place in np.argsort(-prediction.probabilities, kind="stable")[:top]
    ]
    columns = ["trip", "place", "lat", "lon", "probability"]
    return require("pandas", "routes").DataFrame(rows, columns=columns)


def routes_geojson(predictions: Named) -> dict[str, Any]:
    """Return the way from each trip's last fix to its likeliest destination.

    Parameters
    ----------
    predictions : sequence of (str, Prediction)
        Each trip's name and prediction.

    Returns
    -------
    dict
        A GeoJSON feature collection, ready for `json.dump`. Each feature has the properties
        trip, place, probability and unfamiliar.
    """
    features = [
        {
            "type": "Feature",
            "geometry": _line(prediction.route()),
            "properties": {
                "trip": name,
                "place": prediction.place,
                "probability": float(prediction.probabilities[prediction.place]),
                "unfamiliar": prediction.unfamiliar,
            },
        }
        for name, prediction in predictions
    ]
    return {"type": "FeatureCollection", "features": features}


def _line(route: Floats) -> dict[str, Any]:
    """Return a line, cut at the 180th meridian as RFC 7946 asks."""
    points = route[:, ::-1].round(6).tolist()
    lines = [[points[0]]]
    for (old_lon, old_lat), (lon, lat) in pairwise(points):
        if abs(lon - old_lon) > 180:
            edge = 180.0 if old_lon > 0 else -180.0
            share = (edge - old_lon) / ((lon + 2 * edge - old_lon) or 1.0)
            crossing = round(old_lat + share * (lat - old_lat), 6)
            lines[-1].append([edge, crossing])
            lines.append([[-edge, crossing]])
        lines[-1].append([lon, lat])
    if len(lines) == 1:
        return {"type": "LineString", "coordinates": lines[0]}
    return {"type": "MultiLineString", "coordinates": lines}
