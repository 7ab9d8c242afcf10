"""Transport modes: taken from labels, and told from speed and acceleration where there are none."""

import math
import warnings
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning

from fastmix.hmm import GMMHMM
from fastmix.mixture import GaussianMixture
from fastmix.routes._geo import Floats, Integers, Point
from fastmix.routes._trip import Trip, sources_of

_SAMPLE = 5.0  # Seconds between the fixes that speeds come from. Closer ones measure noise.
_WINDOW = 40.0
_LEAST_WINDOWS = 5
_WINDOWS_FOR_TWO = 40  # A mode with this many gets two Gaussians, as for moving and waiting.
_STICKINESS = 0.97
_MOST_MODES = 16


class ModeClassifier(BaseEstimator):
    """Tells transport modes apart with a Gaussian mixture for each, over 40-second windows.

    A window's features are the logarithms of its mean speed, top speed and mean absolute
    acceleration. The mixtures are the emissions of a chain that seldom changes mode.

    Attributes
    ----------
    modes_ : list of str
        The modes in the labels. Results are positions in this list, or -1 for unknown.
    classified_ : ndarray of shape (n_classified,)
        The modes with enough labelled travel, about three minutes, to be recognised.
    chain_ : GMMHMM or None
        One state for each of those, or None if there are fewer than two.
    """

    def fit(self, trips: Sequence[Trip]) -> "ModeClassifier":
        """Learn from the labelled stretches of `trips`, and return the classifier."""
        names = sorted({m for trip in trips if trip.modes is not None for m in trip.modes} - {""})
        if len(names) > _MOST_MODES:
            raise ValueError(
                f"{sources_of(trips)}there are {len(names)} transport modes, such as "
                f"{names[0]!r} and {names[-1]!r}, and the limit is {_MOST_MODES}."
            )
        examples: dict[str, list[Floats]] = {name: [] for name in names}
        for trip in trips:
            if trip.modes is None or len(names) < 2:
                continue
            for (first, last), features in zip(*_windows(trip), strict=True):
                mode, *others = set(trip.modes[first : last + 1])
                if mode and not others:
                    examples[mode].append(features)
        known = [i for i, name in enumerate(names) if len(examples[name]) >= _LEAST_WINDOWS]
        self.chain_ = _chain([np.array(examples[names[i]]) for i in known]) if known[1:] else None
        self.modes_, self.classified_ = names, np.array(known, np.intp)
        return self

    def predict(self, trip: Trip) -> Integers:
        """Return the mode at each fix of a whole trip. Labels that it has are kept."""
        numbers = {name: number for number, name in enumerate(self.modes_)}
        labels = np.array([numbers.get(mode, -1) for *_, mode in trip], np.intp)
        if self.chain_ is None or labels.min() >= 0:
            return labels
        spans, features = _windows(trip)
        if not spans:
            return labels
        window_of = np.searchsorted([last for _, last in spans[:-1]], np.arange(len(trip)))
        guesses = self.classified_[self.chain_.predict(np.array(features))]
        return np.where(labels >= 0, labels, guesses[window_of])


class ModeFollower:
    """Gives the mode at each fix of a trip under way, from that fix and those before it."""

    def __init__(self, classifier: ModeClassifier) -> None:
        self._numbers = {name: number for number, name in enumerate(classifier.modes_)}
        self._classified = classifier.classified_
        self._chain: Any = classifier.chain_ and classifier.chain_.stream()
        self._window = _Window()
        self._mode = -1

    def push(self, time: float, point: Point, label: str) -> int:
        """Return the mode of `label` if it was learned, and otherwise the latest guess."""
        if self._chain is None:
            return self._numbers.get(label, -1)
        if (features := self._window.push(time, point)) is not None:
            self._mode = int(self._classified[np.argmax(self._chain.update(features))])
        self._mode = self._numbers.get(label, self._mode)
        return self._mode


class _Window:
    def __init__(self) -> None:
        self._samples: list[tuple[float, Point]] = []

    def push(self, time: float, point: Point) -> Floats | None:
        """Take a fix, and return the features of the window that it completes, if it does."""
        samples = self._samples
        if samples and time - samples[-1][0] < _SAMPLE:
            return None
        samples.append((time, point))
        if len(samples) < 3 or time - samples[0][0] < _WINDOW:
            return None
        self._samples = samples[-1:]
        seconds = np.array([b - a for (a, _), (b, _) in pairwise(samples)])
        speeds = np.array([math.dist(a, b) for (_, a), (_, b) in pairwise(samples)]) / seconds
        acceleration = np.abs(np.diff(speeds) / (seconds[1:] + seconds[:-1]) * 2).mean()
        return np.log(
            [0.5 + speeds @ seconds / seconds.sum(), 0.5 + speeds.max(), 0.05 + acceleration]
        )


def _windows(trip: Trip) -> tuple[list[tuple[int, int]], list[Floats]]:
    """Return each window's first and last fix, and its features."""
    window, ends, features = _Window(), [0], []
    for i, (time, point) in enumerate(zip(trip.time.tolist(), trip.points.tolist(), strict=True)):
        if (found := window.push(time, point)) is not None:
            ends.append(i)
            features.append(found)
    return list(pairwise(ends)), features


def _chain(examples: list[Floats]) -> GMMHMM:
    n_modes = len(examples)
    mixtures = []
    for windows in examples:
        n_gaussians = 2 if len(np.unique(windows, axis=0)) >= _WINDOWS_FOR_TWO else 1
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # A rough fit serves as well.
            mixture = GaussianMixture(n_gaussians, reg_covar=0.01, random_state=0).fit(windows)
        both = [0, -1]  # A single Gaussian stands twice, as every state has the same number.
        weights = mixture.weights_[both]
        mixtures.append((weights / weights.sum(), mixture.means_[both], mixture.covariances_[both]))
    chain = GMMHMM(n_modes, n_mix=2, covariance_type="full")
    chain.startprob_ = np.full(n_modes, 1 / n_modes)
    chain.transmat_ = _STICKINESS * np.eye(n_modes) + (1 - _STICKINESS) / n_modes
    chain.weights_, chain.means_, chain.covars_ = map(np.array, zip(*mixtures, strict=True))
    return chain
