"""Predict a trip's destination, and the way to it, from someone's past GPS tracks.

It needs the ``routes`` extra. Nothing here uses the network.
"""

from fastmix.routes._cleaning import split_trips
from fastmix.routes._destinations.tracker import Prediction, Tracker
from fastmix.routes._evaluation import Evaluation, evaluate
from fastmix.routes._figures import plot_accuracy, plot_evaluation, plot_places
from fastmix.routes._model import RouteModel
from fastmix.routes._modes import ModeClassifier
from fastmix.routes._results import destination_table, routes_geojson
from fastmix.routes._road_map import RoadMap, read_map
from fastmix.routes._summary import TripSummary, summarise_trips
from fastmix.routes._tracks import read_trips
from fastmix.routes._trip import Trip

__all__ = [
    "Evaluation",
    "ModeClassifier",
    "Prediction",
    "RoadMap",
    "RouteModel",
    "Tracker",
    "Trip",
    "TripSummary",
    "destination_table",
    "evaluate",
    "plot_accuracy",
    "plot_evaluation",
    "plot_places",
    "read_map",
    "read_trips",
    "routes_geojson",
    "split_trips",
    "summarise_trips",
]
