"""Score the transport modes on trips whose labels the classifier is not shown.

    python bench/routes_modes.py TRACKS...

Each file or folder is one person's trips. The classifier learns from the first 70% of the labelled
trips and names the modes of the rest, and then from the last 70% and names those of the first.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from fastmix.routes import ModeClassifier, Trip, read_trips

TRAIN_SHARE = 0.7
LONGEST_STEP = 30.0  # Seconds that a fix counts for at most, so that gaps do not rule the score.


def shares_right(trips):
    """Return the share of labelled time named rightly, and the share of its commonest mode."""
    cut = int(TRAIN_SHARE * len(trips))
    classifier = ModeClassifier().fit(trips[:cut])
    names = np.array([*classifier.modes_, ""], object)
    fixes = pd.concat(
        pd.DataFrame(
            {
                "truth": trip.modes,
                "guess": names[classifier.predict(Trip(trip.time, trip.lat, trip.lon))],
                "seconds": np.diff(trip.time, append=trip.time[-1]).clip(max=LONGEST_STEP),
            }
        )
        for trip in trips[cut:]
    ).query("truth != ''")
    right = np.average(fixes["truth"] == fixes["guess"], weights=fixes["seconds"])
    return right, fixes.groupby("truth")["seconds"].sum().max() / fixes["seconds"].sum()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tracks", nargs="+", type=Path)
    rows = {}
    for path in parser.parse_args().tracks:
        trips = [trip for trip in read_trips(path) if trip.modes is not None and any(trip.modes)]
        rows[path.name] = [len(trips), *shares_right(trips), *shares_right(trips[::-1])]
    titles = ["trips", "later right", "later commonest", "earlier right", "earlier commonest"]
    table = pd.DataFrame(rows, titles)
    print(table.assign(mean=table.mean(axis=1)).round(3).to_string())


if __name__ == "__main__":
    main()
