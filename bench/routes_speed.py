"""Time learning and online updates, and the multiswitch recursions on their own.

    python bench/routes_speed.py TRACKS... [--timezone ZONE]

Each file is one person's trips. Times are wall-clock, and the best of three runs.
"""

import argparse
import time
from pathlib import Path

import numpy as np

import fastmix
from fastmix.hmm import MultiswitchHMM, SwitchedStream
from fastmix.routes import RouteModel, read_trips


def best_of_three(function, *arguments):
    seconds = []
    for _ in range(3):
        began = time.perf_counter()
        function(*arguments)
        seconds.append(time.perf_counter() - began)
    return min(seconds)


def learn(path, timezone):
    """From the file to a model that is ready to track."""
    RouteModel(timezone).fit(read_trips(path, timezone)).track()


def update_times(model, trips):
    """The first update of a trip also builds its HMM, and is included."""
    seconds = []
    for trip in trips:
        tracker = model.track()
        for fix in trip:
            began = time.perf_counter()
            tracker.update(*fix)
            seconds.append(time.perf_counter() - began)
    return seconds


def time_routes(paths, timezone):
    print("file, trips, fixes, seconds to learn, µs an update: mean, median, 90% and 99% below")
    for path in paths:
        trips = read_trips(path, timezone)
        cut = int(0.7 * len(trips))
        runs = [update_times(RouteModel(timezone).fit(trips[:cut]), trips[cut:]) for _ in range(3)]
        updates = 1e6 * np.min(runs, axis=0)
        spread = ", ".join(
            f"{x:.0f}" for x in (updates.mean(), *np.percentile(updates, [50, 90, 99]))
        )
        learning = best_of_three(learn, path, timezone)
        print(f"{path.name}, {len(trips)}, {sum(map(len, trips))}, {learning:.2f}, {spread}")


def time_recursions(n_steps=5000):
    print("states, µs a step when scoring: identity, dense; µs an online update: identity, dense")
    stream = SwitchedStream(50, lambda states, current, previous: current != previous, 2, first=1)
    moving = np.arange(n_steps)[:, None] % 50
    for n_states in (32, 128, 512):
        model = MultiswitchHMM(n_states, [stream], transitions=[-1, 0], n_iter=0, random_state=0)
        model.fit(moving)
        seconds = [best_of_three(model.score, X) for X in (0 * moving, moving)]
        seconds += [best_of_three(follow, model.stream(), X) for X in (0 * moving, moving)]
        print(n_states, *(f"{1e6 * s / n_steps:.1f}" for s in seconds), sep=", ")


def follow(online, X):
    for row in X:
        online.update(row)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tracks", nargs="*", type=Path)
    parser.add_argument("--timezone", default="UTC")
    options = parser.parse_args()
    with fastmix.threads(1):
        time_routes(options.tracks, options.timezone)
        time_recursions()


if __name__ == "__main__":
    main()
