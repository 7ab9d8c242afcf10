"""Transport modes: taken from labels, and told from movement and place where there are none."""

import warnings
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning

from fastmix._io.expected import ArrayOf, Names, check_holds
from fastmix.base import BaseHMM
from fastmix.hmm import GMMHMM
from fastmix.mixture import GaussianMixture
from fastmix.routes._cleaning import Fix
from fastmix.routes._geo import Floats, Integers
from fastmix.routes._modes.habits import (
    Habits,
    LabelledWindows,
    cells_at,
    count_chain,
    count_habits,
)
from fastmix.routes._modes.windows import WindowCutter, windows_of
from fastmix.routes._trip import Trip, mode_name, sources_of

_LEAST_WINDOWS = 5
_WINDOWS_FOR_TWO = 40  # A mode with this many gets two Gaussians, as for moving and waiting.
_ADDED_VARIANCE = 0.01  # A steady speed is still uncertain by a tenth.
_EVIDENCE_POWER = 0.4  # Successive windows say much the same, so each counts for less than one.
_MOST_MODES = 16


class ModeClassifier(BaseEstimator):
    """Tells transport modes apart with a Gaussian mixture for each, over 40-second windows.

    A window's features are the logarithms of its mean speed, top speed and mean absolute
    acceleration. Its density is weighed by how often the mode was used, overall and within about
    100 m. A chain with the labels' own starts and transitions then gives each window's likeliest
    mode.

    Attributes
    ----------
    modes_ : list of str
        The modes in the labels. Results are positions in this list, or -1 for unknown.
    classified_ : ndarray of shape (n_classified,)
        The modes with enough labelled travel, about three minutes, to be recognised.
    chain_ : GMMHMM or None
        One state for each of those, or None if there are fewer than two.
    habits_ : dict of ndarray or None
        How often and where each state was used. Without them, the chain alone decides.

    Examples
    --------
    >>> import numpy as np
    >>> from fastmix.routes import ModeClassifier, Trip
    >>> random = np.random.default_rng(0)
    >>> def travel(metres_a_second, mode):
    ...     lat = 60 + np.cumsum(random.uniform(0.5, 1.5, 200) * 5 * metres_a_second) / 111_000
    ...     return Trip(1_704_096_000 + 5 * np.arange(200), lat, [25] * 200, [mode] * 200)
    >>> classifier = ModeClassifier().fit([travel(1.4, "walk"), travel(14, "car")])
    >>> classifier.modes_[classifier.predict(travel(14, ""))[100]]
    'car'
    """

    habits_: dict[str, np.ndarray] | None = None  # Older saved models have none.

    def fit(self, trips: Sequence[Trip]) -> "ModeClassifier":
        """Learn from the labelled stretches of `trips`, and return the classifier."""
        labelled = [trip for trip in trips if trip.modes is not None]
        names = mode_names(trips)
        examples = [_labelled_windows(trip, names) for trip in labelled] if len(names) > 1 else []
        n_windows = np.zeros(len(names), np.intp)
        for example in examples:
            np.add.at(n_windows, example.states, 1)
        classified = np.flatnonzero(n_windows >= _LEAST_WINDOWS)
        chain = habits = None
        if len(classified) > 1:
            examples = [_with_only(example, classified) for example in examples]
            counted = count_habits(examples, len(classified))
            chain, habits = _chain(examples, counted.shares), counted._asdict()
        self.modes_, self.classified_, self.chain_, self.habits_ = names, classified, chain, habits
        return self

    def predict(self, trip: Trip) -> Integers:
        """Return the mode at each fix of a whole trip. Labels that it has are kept."""
        labels = _labels(trip, self.modes_)
        if self.chain_ is None or labels.min() >= 0:
            return labels
        last_fixes, features = windows_of(trip)
        if not len(last_fixes):
            return labels
        evidence = _Evidence(self.chain_, self.habits_)
        states = evidence.chain.predict(
            evidence.of(features, trip.lat[last_fixes], trip.lon[last_fixes])
        )
        window_of = last_fixes[:-1].searchsorted(np.arange(len(trip)))
        return np.where(labels >= 0, labels, self.classified_[states[window_of]])

    def _check_loaded(self) -> None:
        check_holds(
            self,
            modes_=Names("modes"),
            classified_=ArrayOf(("states",), "i", least=0, most=len(self.modes_) - 1),
            chain_=GMMHMM | None,
        )
        n_states = len(self.classified_)
        if self.chain_ is not None:
            check_holds(
                self.chain_, startprob_=ArrayOf((n_states,)), transmat_=ArrayOf((n_states,) * 2)
            )
        if self.habits_ is not None:
            check_holds(
                Habits(**self.habits_),
                shares=ArrayOf((n_states,), least=0),
                cells=ArrayOf(("cells",), "i"),
                n_trips=ArrayOf(("cells", n_states), least=0),
            )


class ModeFollower:
    """Gives the mode at each fix of a trip under way, from that fix and those before it."""

    def __init__(self, classifier: ModeClassifier) -> None:
        self._numbers = _numbers(classifier.modes_)
        self._classified = classifier.classified_
        self._evidence = None
        if classifier.chain_ is not None:
            self._evidence = _Evidence(classifier.chain_, classifier.habits_)
            self._filter = self._evidence.chain.stream()
        self._windows = WindowCutter()
        self._mode = -1

    def push(self, fix: Fix) -> int:
        """Return the mode of the fix's label if it was learned, and otherwise the latest guess."""
        if self._evidence is None:
            return self._numbers.get(fix.mode, -1)
        if (features := self._windows.push(fix.time, fix.point)) is not None:
            chances = self._filter.update(self._evidence.of(features[None], [fix.lat], [fix.lon]))
            self._mode = int(self._classified[np.argmax(chances)])
        self._mode = self._numbers.get(fix.mode, self._mode)
        return self._mode


class _GivenEvidenceHMM(BaseHMM):
    """A chain whose rows are already the log evidence for each state."""

    def _compute_log_likelihood(self, X: Floats) -> Floats:
        return X


class _Evidence:
    """Turns windows into rows for `chain`, which has the fitted starts and transitions."""

    def __init__(self, fitted: GMMHMM, habits: dict[str, np.ndarray] | None) -> None:
        self._fitted = fitted
        self._habits = None if habits is None else Habits(**habits)
        self.chain = _GivenEvidenceHMM(fitted.n_components, algorithm=fitted.algorithm)
        self.chain.startprob_, self.chain.transmat_ = fitted.startprob_, fitted.transmat_

    def of(self, features: Floats, lat: Floats | list[float], lon: Floats | list[float]) -> Floats:
        # As a sequence of its own, a window's posterior is in proportion to start times density.
        alone = self._fitted.predict_proba(features, lengths=np.ones(len(features), np.intp))
        log_density = np.log(np.maximum(alone, np.finfo(float).tiny) / self._fitted.startprob_)
        if self._habits is None:
            return log_density
        return _EVIDENCE_POWER * (log_density + self._habits.log_weights(cells_at(lat, lon)))


def _numbers(names: Sequence[str]) -> dict[str, int]:
    return {mode_name(name): number for number, name in enumerate(names)}


def _labels(trip: Trip, names: Sequence[str]) -> Integers:
    numbers = _numbers(names)
    return np.array([numbers.get(mode, -1) for *_, mode in trip], np.intp)


def _labelled_windows(trip: Trip, names: Sequence[str]) -> LabelledWindows:
    labels = _labels(trip, names)
    last_fixes, features = windows_of(trip)
    spans = [labels[first : last + 1] for first, last in pairwise([0, *last_fixes])]
    pure = np.array([span.min() == span.max() >= 0 for span in spans], bool)
    ends = last_fixes[pure]
    return LabelledWindows(labels[ends], features[pure], cells_at(trip.lat[ends], trip.lon[ends]))


def _with_only(windows: LabelledWindows, modes: Integers) -> LabelledWindows:
    """Keep the windows of `modes`, and number those modes from 0."""
    kept = np.isin(windows.states, modes)
    states = modes.searchsorted(windows.states[kept])
    return LabelledWindows(states, windows.features[kept], windows.cells[kept])


def _chain(examples: Sequence[LabelledWindows], shares: Floats) -> GMMHMM:
    states = np.concatenate([example.states for example in examples])
    features = np.concatenate([example.features for example in examples])
    mixtures = [_mixture(features[states == state]) for state in range(len(shares))]
    chain = GMMHMM(len(shares), n_mix=2, covariance_type="full", algorithm="map")
    chain.startprob_, chain.transmat_ = count_chain(examples, shares)
    chain.weights_, chain.means_, chain.covars_ = map(np.array, zip(*mixtures, strict=True))
    return chain


def _mixture(features: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the weights, means and covariances of two Gaussians for one mode's windows."""
    n_gaussians = 2 if len(np.unique(features, axis=0)) >= _WINDOWS_FOR_TWO else 1
    mixture = GaussianMixture(n_gaussians, reg_covar=_ADDED_VARIANCE, random_state=0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # A rough fit serves as well.
        mixture.fit(features)
    both = [0, -1]  # A single Gaussian stands twice, as every state has the same number.
    weights = mixture.weights_[both]
    return weights / weights.sum(), mixture.means_[both], mixture.covariances_[both]


def mode_names(trips: Sequence[Trip]) -> list[str]:
    """Return the modes that label `trips`, or refuse them if there are too many."""
    names = sorted({mode for trip in trips if trip.modes is not None for mode in trip.modes} - {""})
    if len(names) > _MOST_MODES:
        raise ValueError(
            f"{sources_of(trips)}there are {len(names)} transport modes, such as "
            f"{names[0]!r} and {names[-1]!r}, and the limit is {_MOST_MODES}."
        )
    return names
