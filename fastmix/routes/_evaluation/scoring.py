"""Comparing the multiswitch HMM with simpler methods on trips that none of them has seen."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral
from time import perf_counter
from typing import Any

import numpy as np

from fastmix._extras import require
from fastmix._progress import progress_bar
from fastmix.routes._cleaning import Fix
from fastmix.routes._destinations.learned import Learned
from fastmix.routes._destinations.steps import Step
from fastmix.routes._destinations.tracker import Follower
from fastmix.routes._evaluation.baselines import METHODS, Method
from fastmix.routes._geo import Floats, Integers
from fastmix.routes._model import RouteModel, learn, trace_all
from fastmix.routes._places import nearest_within
from fastmix.routes._trip import Trip, sources_of

SPLITS = ("time", "k-fold", "leave-one-out")
_FAULT = 0.01


@dataclass(frozen=True)
class Evaluation:
    """What `evaluate` measured. Each dict has an entry for each method.

    Attributes
    ----------
    percent : ndarray of shape (21,)
        How far through a trip's duration each accuracy is taken: 0, 5, ..., 100.
    accuracy : dict of ndarray of shape (21,)
        The share of scored trips whose likeliest place is the true one.
    no_fault : dict of float
        The share whose true place always has over 1% of the known places' probability.
    seconds_per_fix : dict of float
        The mean time of the method itself, without turning fixes into roads.
    n_tested, n_scored : int
        The trips held out, and those of them that end at a place that was learned.

    Examples
    --------
    >>> import numpy as np
    >>> from fastmix.routes import RouteModel, Trip, evaluate
    >>> way = np.linspace((60.17, 24.90), (60.19, 24.96), 80)  # latitudes and longitudes
    >>> seconds = 1_704_096_000 + 5 * np.arange(80)
    >>> trips = [Trip(seconds + 86400 * day, *way.T) for day in range(10)]
    >>> evaluation = evaluate(RouteModel(), trips)
    >>> evaluation.n_tested, evaluation.n_scored
    (3, 3)
    """

    percent: Integers
    accuracy: dict[str, Floats]
    no_fault: dict[str, float]
    seconds_per_fix: dict[str, float]
    n_tested: int
    n_scored: int

    def table(self) -> Any:
        """Return a data frame with a row for each method. Shares are in percent."""
        marks = {"25%": 25, "50%": 50, "75%": 75, "90%": 90, "Best.95": 95}
        rows = {
            method: {title: 100 * curve[percent // 5] for title, percent in marks.items()}
            | {"No-Fault": 100 * self.no_fault[method]}
            | {"µs/fix": 1e6 * self.seconds_per_fix[method]}
            for method, curve in self.accuracy.items()
        }
        return require("pandas", "routes").DataFrame(rows).T

    def __str__(self) -> str:
        return (
            f"{self.n_scored} of the {self.n_tested} test trips end at a learned place. "
            f"Percent right, by progress:\n{self.table().to_string(float_format='{:.1f}'.format)}"
        )


def evaluate(
    model: RouteModel,
    trips: Iterable[Trip],
    *,
    split: str = "time",
    folds: int = 10,
    train_share: float = 0.7,
    progress: bool = False,
) -> Evaluation:
    """Score six methods on held-out trips, replayed one fix at a time.

    Places, legs, priors and the mode classifier are learned afresh for each fold.

    Parameters
    ----------
    model : RouteModel
        The settings to use. It is not changed.
    trips : iterable of Trip
        One person's whole trips.
    split : {"time", "k-fold", "leave-one-out"}, default="time"
        Test on the latest trips, on each of `folds` runs of consecutive trips, or on each trip.
    folds : int, default=10
        The number of folds for "k-fold".
    train_share : float, default=0.7
        The share of trips that "time" learns from.
    progress : bool, default=False
        Whether to show progress bars.

    Returns
    -------
    Evaluation
        The scores.
    """
    if split not in SPLITS:
        raise ValueError(f"split must be one of {', '.join(SPLITS)}, got {split!r}.")
    if not (isinstance(folds, Integral) and folds >= 2):
        raise ValueError(f"folds must be a whole number from 2, got {folds!r}.")
    if not 0 < train_share < 1:
        raise ValueError(f"The share to train on must be between 0 and 1, got {train_share!r}.")
    trips = list(trips)
    traces = sorted(trace_all(model, trips, progress), key=lambda trace: trace.trip.time[0])
    if len(traces) < 2:
        raise ValueError(f"{sources_of(trips)}too few trips: one cannot be learned and tested.")
    model = RouteModel(**model.get_params(deep=False))
    order = np.arange(len(traces))
    tests = [order[max(int(train_share * len(order)), 1) :]]
    if split != "time":
        tests = np.array_split(order, min(folds, len(order)) if split == "k-fold" else len(order))

    percent = np.arange(0, 101, 5)
    results: dict[str, list[tuple[np.ndarray, bool, float]]] = {name: [] for name in METHODS}
    n_scored = n_fixes = 0
    for test in progress_bar(tests, "Testing", show=progress):
        learned = learn(model, [traces[i] for i in np.setdiff1d(order, test)])._learned
        methods = {name: build(learned) for name, build in METHODS.items()}
        for trip in (traces[i].trip for i in test):
            truth = int(nearest_within(learned.legs.places, trip.points[-1], model.place_radius))
            if truth == learned.legs.n_places:
                continue
            start, times, steps = _replay(learned, trip)
            elapsed = (times - trip.time[0]) / (trip.time[-1] - trip.time[0])
            marks = np.maximum(np.searchsorted(elapsed, percent / 100, "right") - 1, 0)
            for name, method in methods.items():
                results[name].append(_score(method, start, steps, marks, truth))
            n_scored, n_fixes = n_scored + 1, n_fixes + len(trip)
    if not n_scored:
        raise ValueError(f"{sources_of(trips)}too few trips: no test trip ends at a learned place.")
    return Evaluation(
        percent,
        {name: np.mean([right for right, _, _ in rows], axis=0) for name, rows in results.items()},
        {name: float(np.mean([kept for _, kept, _ in rows])) for name, rows in results.items()},
        {name: sum(seconds for _, _, seconds in rows) / n_fixes for name, rows in results.items()},
        sum(map(len, tests)),
        n_scored,
    )


def _replay(learned: Learned, trip: Trip) -> tuple[Fix, Floats, list[Step]]:
    """Return the trip's first fix, and its steps with the times at which they became known."""
    follower = Follower(learned)
    times: list[float] = []
    steps: list[Step] = []
    for raw in trip:
        for fix, is_first, new in follower.push(*raw):
            if is_first:
                start, times, steps = fix, [], []
            times += [raw[0]] * len(new)
            steps += new
    return start, np.array(times), steps


def _score(
    method: Method, start: Fix, steps: list[Step], marks: Integers, truth: int
) -> tuple[np.ndarray, bool, float]:
    began = perf_counter()
    predictor = method(start.point, start.time)
    answers = [predictor(step) for step in steps]
    seconds = perf_counter() - began
    places = np.array(answers)[:, :-1]
    right = (places[marks].argmax(axis=1) == truth) & (places[marks, truth] > 0)
    return right, bool((places[:, truth] > _FAULT * places.sum(axis=1)).all()), seconds
