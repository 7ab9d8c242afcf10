"""Average `fastmix routes evaluate` over several people, and score the route ahead.

    python bench/routes_accuracy.py TRACKS... --timezone ZONE [--split k-fold] [--hide-modes]

Each file or folder is one person's trips, and each person counts the same.
"""

import argparse
import dataclasses
from itertools import compress

import numpy as np
from matplotlib.figure import Figure
from scipy.spatial import KDTree

from fastmix.routes import RouteModel, Trip, evaluate, plot_accuracy, read_trips, summarise_trips


def covered(trip, route):
    """The share of the trip's fixes that lie within 150 m of a route."""
    corners = Trip(np.arange(len(route)), *route.T).points
    line = np.linspace(corners[:-1], corners[1:], 20).reshape(-1, 3)
    return np.mean(KDTree(line).query(trip.points)[0] < 150)


def second_halves(model, trips):
    """Predict at half time, and compare the route ahead with a straight line to the same place."""
    cut = int(0.7 * len(trips))
    model.fit(trips[:cut])
    for trip in trips[cut:]:
        half = np.searchsorted(trip.time, trip.time[[0, -1]].mean(), "right")
        prediction = model.predict(trip[:half])
        rest, route = trip[half - 1 :], prediction.route()
        yield covered(rest, route), covered(rest, route[[0, -1]]), prediction.unfamiliar


def with_later_modes_hidden(model, trips):
    """Take the labels off the trips that a split in time tests on, so that modes are guessed."""
    trips = list(compress(trips, summarise_trips(model, trips).trips["learned"]))
    cut = int(0.7 * len(trips))
    return trips[:cut] + [Trip(trip.time, trip.lat, trip.lon) for trip in trips[cut:]]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tracks", nargs="+")
    parser.add_argument("--timezone", default="UTC")
    parser.add_argument("--split", default="time")
    parser.add_argument("--hide-modes", action="store_true", help="in the last 30%% of trips")
    parser.add_argument("--plot", help="a file for the mean accuracy against progress")
    options = parser.parse_args()
    curves = []
    tables, ahead, n_scored, n_tested = [], [], 0, 0
    for path in options.tracks:
        model, trips = RouteModel(options.timezone), read_trips(path, options.timezone)
        if options.hide_modes:
            trips = with_later_modes_hidden(model, trips)
        evaluation = evaluate(model, trips, split=options.split)
        print(f"{path}\n{evaluation}\n")
        curves.append(evaluation.accuracy)
        tables.append(evaluation.table())
        n_scored, n_tested = n_scored + evaluation.n_scored, n_tested + evaluation.n_tested
        ahead.append(np.mean(list(second_halves(model, trips)), axis=0))
    print(
        f"Mean, with {n_scored} of {n_tested} trips scored\n{(sum(tables) / len(tables)).round(1)}"
    )
    if options.plot:
        mean = {method: np.mean([c[method] for c in curves], axis=0) for method in curves[0]}
        figure = Figure((6.5, 4.2), dpi=110, layout="constrained")
        together = dataclasses.replace(evaluation, accuracy=mean, n_scored=n_scored)
        plot_accuracy(together, figure.subplots())
        figure.savefig(options.plot)
    route, straight, unfamiliar = np.mean(ahead, axis=0)
    print(
        f"At half time, in the last 30% of trips, {unfamiliar:.0%} are unfamiliar. The route ahead "
        f"covers {route:.0%} of the fixes to come, and a straight line {straight:.0%}."
    )


if __name__ == "__main__":
    main()
