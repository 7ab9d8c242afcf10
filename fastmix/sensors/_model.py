"""The three models of activity, on scaled features."""

from collections.abc import Iterator
from itertools import pairwise
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, check_is_fitted, check_random_state

from fastmix._extras import require
from fastmix._io.expected import ArrayOf, Names, check_holds
from fastmix.hmm import StudentHMM
from fastmix.mixture import BayesianGaussianMixture, GaussianMixture
from fastmix.sensors._descriptors import STRENGTH
from fastmix.sensors._discovery import search
from fastmix.sensors._naming import distinct, vote
from fastmix.sensors._novelty import UNKNOWN, farthest, lasting, novelty
from fastmix.sensors._recording import Floats, Integers
from fastmix.sensors._windows import stretch_lengths, window_step

MAX_STATES = 40
_TRANSITION_PSEUDO_COUNT = 20
# A state's shared mean counts as this many of a person's own windows, in adapting it to them.
_SHARED_MEAN_WINDOWS = 20
_ADAPTING_ROUNDS = 3
_MOST_MIXTURE_WINDOWS = 50_000
_REACH_MARGIN = 1.01  # So that rounding leaves no fitted window unknown.


class ActivityModel(BaseEstimator):
    """Find activities with an HMM, and with two mixtures to compare it with.

    The input is the data frame from `FeatureScaler`. Its index says where stretches begin and
    holds the labels. Labels only name the states, unless `learn_labels` is true. States are
    numbered in order of first appearance, and alike in the three models. An activity that stays
    far from every state, and farther than any that was fitted, is "Unknown".

    Parameters
    ----------
    n_states : int, optional
        The number of states, at most 40. By default it is chosen, up to 16.
    smoothness : float, default=3.0
        The HMM's shortest segment, in seconds. A shorter one joins the neighbour most like it.
    learn_labels : bool, default=False
        Whether to learn one state from each label. Any further states come from the rest.
    n_init : int, default=10
        The number of starts to try.
    random_state : int, RandomState or None, default=0
        The seed of those starts.

    Attributes
    ----------
    n_states_ : int
        The number of states.
    state_names_ : list of str
        The label that most of a state's windows have, or else its number.
    hmm_ : StudentHMM
        The model that finds the activities.
    gmm_ : GaussianMixture
        A mixture that starts from the HMM's states, for comparison.
    bayesian_gmm_ : BayesianGaussianMixture
        A mixture with a start of its own, for comparison.
    gains_ : ndarray
        The evidence for the number of states: the variance per window that a second, a third
        and each further state explains, or its share if `matched_`. Empty if the states were
        learned from labels, or their number was given and they were matched.
    matched_ : bool
        Whether `ActivitySegmenter` matched the states across several people. The HMM's means
        are then adapted to each recording that is decoded.
    typical_distance_ : float
        The median distance of a fitted window from its nearest state.
    reach_ : ndarray of shape (n_states,)
        How far from each state a known activity may stay, as a multiple of the usual limit. It
        is over 1 where the fitted recordings themselves went farther.

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> from fastmix import sensors
    >>> steps = sensors.Windower(), sensors.WindowFeatures(), sensors.FeatureScaler()
    >>> features = make_pipeline(*steps).fit_transform([sensors.simulate_recording(200)])
    >>> sorted(sensors.ActivityModel(n_states=5).fit(features).state_names_)
    ['running', 'sitting', 'stairs', 'standing', 'walking']
    """

    # A saved model may be older than these attributes.
    matched_ = False
    reach_: Floats | None = None

    def __init__(
        self,
        n_states: int | None = None,
        *,
        smoothness: float = 3.0,
        learn_labels: bool = False,
        n_init: int = 10,
        random_state: Any = 0,
    ) -> None:
        self.n_states = n_states
        self.smoothness = smoothness
        self.learn_labels = learn_labels
        self.n_init = n_init
        self.random_state = random_state

    def fit(self, X: Any, y: None = None, *, progress: bool = False) -> Self:
        """Fit the three models to a data frame of scaled features."""
        return self._fit(X, None, progress)

    def _fit(self, X: Any, states: search.States | None, progress: bool) -> Self:
        """Fit to `X`, from states that were found already or else from a search of it."""
        rows, lengths = _unpack(X)
        self._check_settings(X)
        labels = X.index.get_level_values("label").to_numpy(object)
        random = check_random_state(self.random_state)
        if self.learn_labels:
            means, covariance, names = self._learn(rows, lengths, labels, random)
            states = search.States(means, covariance, gains=[])
        elif states is None:
            states = search.find_states(X, self.n_states, self.n_init, random, progress)
        means, covariance = states.means, states.covariance
        path = _decode(search.student_hmm(means, covariance), X, self.smoothness, states.matched)
        order = np.array(list(dict.fromkeys([*path, *range(len(means))])))
        path = np.argsort(order)[path]
        names = [names[i] for i in order] if self.learn_labels else vote(path, labels, len(means))

        prior = 1 + _TRANSITION_PSEUDO_COUNT * search.sticky_transitions(len(means))
        hmm = search.student_hmm(
            means[order], covariance, params="t", transmat_prior=prior, n_iter=3
        )
        with search.quiet_fits():
            hmm.fit(rows, lengths)
            self.gmm_, self.bayesian_gmm_ = _fit_mixtures(rows, path, hmm.means_, random)
        self.hmm_, self.n_states_, self.gains_ = hmm, len(means), np.array(states.gains)
        self.matched_ = states.matched
        self.state_names_ = distinct(names)
        self.typical_distance_ = max(float(np.median(_distances(hmm, rows).min(axis=1))), 0.1)
        self.reach_ = np.ones(len(means))
        seen = lasting(self._novelty(X), lengths, window_step(X.index))
        np.maximum.at(self.reach_, self._nearest_states(X), _REACH_MARGIN * seen)
        return self

    def predict(self, X: Any) -> Integers:
        """Return the HMM's state for each window, or -1 where the activity is unknown."""
        path, is_unknown = self._states(X)
        return np.where(is_unknown, -1, path)

    def predict_proba(self, X: Any) -> Floats:
        """Return the HMM's probability of each state for each window."""
        check_is_fitted(self)
        parts = _parts_to_decode(self.hmm_, X, self.matched_)
        return np.concatenate([hmm.predict_proba(rows, lengths) for hmm, rows, lengths in parts])

    def transform(self, X: Any) -> Any:
        """Return a data frame of each window's three states, activity, confidence and anomaly.

        Confidence is the HMM's probability of the state. Where the activity is "Unknown" it is 0,
        and the three states are only the least unlike. The anomaly score is the distance to the
        nearest state, over that of a typical fitted window.
        """
        (path, is_unknown), rows = self._states(X), _unpack(X)[0]
        columns = {
            "gmm": self.gmm_.predict(rows),
            "bayesian_gmm": self.bayesian_gmm_.predict(rows),
            "hmm": path,
            "activity": np.where(is_unknown, UNKNOWN, np.array(self.state_names_, object)[path]),
            "confidence": self.predict_proba(X)[np.arange(len(path)), path] * ~is_unknown,
            "anomaly": _distances(self.hmm_, rows).min(axis=1) / self.typical_distance_,
        }
        return require("pandas", "sensors").DataFrame(columns, index=X.index)

    def _nearest_states(self, X: Any) -> Integers:
        check_is_fitted(self)
        _check_smoothness(self.smoothness)
        return _decode(self.hmm_, X, self.smoothness, self.matched_)

    def _novelty(self, X: Any) -> Floats:
        parts = _parts_to_decode(self.hmm_, X, self.matched_)
        distances = np.concatenate([_distances(hmm, rows).min(axis=1) for hmm, rows, _ in parts])
        # Adapting would draw a state to the new activity, so strength has the shared means.
        strengths = np.zeros(len(X))
        if STRENGTH in X:
            column = X.columns.get_loc(STRENGTH)
            gaps = np.abs(X[[STRENGTH]].to_numpy() - self.hmm_.means_[:, column]).min(axis=1)
            strengths = gaps / np.sqrt(self.hmm_.covars_[0][column, column])
        return novelty(distances, strengths, self.typical_distance_)

    def _states(self, X: Any) -> tuple[Integers, NDArray[np.bool_]]:
        """Return each window's nearest state, and whether the activity is unknown even so."""
        path = self._nearest_states(X)
        (rows, lengths), step = _unpack(X), window_step(X.index)
        reach = 1.0 if self.reach_ is None else self.reach_[path]
        is_unknown = lasting(self._novelty(X), lengths, step) > reach
        if not is_unknown.any():
            return path, is_unknown
        # Unknown runs, and the slivers beside them, obey `smoothness` as one more state's would.
        distances = _distances(self.hmm_, rows)
        with_unknown = np.where(is_unknown, self.n_states_, path)
        distances = np.column_stack([distances, np.full(len(X), farthest(self.typical_distance_))])
        _absorb_short_runs(with_unknown, distances, lengths, self.smoothness / step)
        is_unknown = with_unknown == self.n_states_
        return np.where(is_unknown, path, with_unknown), is_unknown

    def _check_loaded(self) -> None:
        check_holds(
            self,
            hmm_=StudentHMM,
            gmm_=GaussianMixture,
            bayesian_gmm_=BayesianGaussianMixture,
            state_names_=Names("states"),
            gains_=ArrayOf(("gains",)),
            typical_distance_=float,
        )
        check_holds(self.hmm_, means_=ArrayOf((len(self.state_names_), "features")))
        if self.reach_ is not None:
            check_holds(self, reach_=ArrayOf((len(self.state_names_),)))

    def _check_settings(self, X: Any) -> None:
        check_settings(self.n_states, self.smoothness)
        if len(X) < (wanted := self.n_states or 1):
            raise ValueError(
                f"{X.index[0][0]}: it is too short: {wanted} states need as many windows, "
                f"and there are only {len(X)}."
            )

    def _learn(
        self, rows: Floats, lengths: Integers, labels: Any, random: np.random.RandomState
    ) -> tuple[Floats, Floats, list[str]]:
        names = [name for name in dict.fromkeys(labels) if name]
        n_states = self.n_states or len(names)
        if not 0 < len(names) <= min(n_states, MAX_STATES):
            raise ValueError(
                f"Learning from labels needs 1 to {self.n_states or MAX_STATES} different labels, "
                f"and the recordings have {len(names)}."
            )
        codes = require("pandas", "sensors").Index(names).get_indexer(labels)
        means = np.array([np.median(rows[codes == code], axis=0) for code in range(len(names))])
        if n_states > len(names):
            rest = rows[codes < 0]
            if len(rest) < n_states:
                raise ValueError(f"Too few windows lack a label to learn over {len(names)} states.")
            centres = search.cluster_centres(rest, n_states, random)
            farthest = np.argsort(cdist(centres, means).min(axis=1))[len(names) :]
            means = np.vstack([means, centres[farthest]])
        model = search.refine(means, rows, lengths, labels=codes)
        return model.means_, model.covars_[0], names + [""] * (n_states - len(names))


def _decode(hmm: Any, X: Any, smoothness: float, adapt: bool) -> Integers:
    """Return the likeliest path, with no run under `smoothness` seconds."""
    paths = []
    for own, rows, lengths in _parts_to_decode(hmm, X, adapt):
        path, distances = own.predict(rows, lengths).astype(np.intp), _distances(own, rows)
        _absorb_short_runs(path, distances, lengths, smoothness / window_step(X.index))
        paths.append(path)
    return np.concatenate(paths)


def _absorb_short_runs(path: Integers, distances: Floats, lengths: Integers, fewest: float) -> None:
    for end, length in zip(np.cumsum(lengths), lengths, strict=True):
        stretch = slice(end - length, end)
        search.absorb_short_runs(path[stretch], distances[stretch], fewest - 1e-4)


def _parts_to_decode(hmm: Any, X: Any, adapt: bool) -> Iterator[tuple[Any, Floats, Integers]]:
    """Yield an HMM, rows and lengths: for all of `X` or, to `adapt`, for each recording."""
    rows, lengths = _unpack(X)
    if not adapt:
        yield hmm, rows, lengths
        return
    owners = X.index.get_level_values("recording").to_numpy()
    edges = np.r_[0, np.flatnonzero(owners[1:] != owners[:-1]) + 1, len(X)]
    for first, stop in pairwise(edges):
        part = rows[first:stop], stretch_lengths(X.index[first:stop])
        yield _adapted(hmm, *part), *part


def _adapted(hmm: Any, rows: Floats, lengths: Integers) -> Any:
    """Return the HMM with each state's mean moved towards one person's windows in that state."""
    own = search.student_hmm(hmm.means_, hmm.covars_[0])
    own.transmat_ = hmm.transmat_
    for _ in range(_ADAPTING_ROUNDS):
        members = np.eye(len(hmm.means_))[own.predict(rows, lengths)]
        sums = members.T @ rows + _SHARED_MEAN_WINDOWS * hmm.means_
        own.means_ = sums / (members.sum(axis=0) + _SHARED_MEAN_WINDOWS)[:, None]
    return own


def _distances(hmm: Any, rows: Floats) -> Floats:
    return cdist(*(search.whitened(x, hmm.covars_[0]) for x in (rows, hmm.means_)))


def check_settings(n_states: Any, smoothness: Any) -> None:
    """Refuse a number of states or a smoothness that no recording could have."""
    wanted = 1 if n_states is None else n_states
    if not (isinstance(wanted, Integral) and 1 <= int(wanted) <= MAX_STATES):
        raise ValueError(f"The number of states must be 1 to {MAX_STATES}, not {n_states}.")
    _check_smoothness(smoothness)


def _check_smoothness(smoothness: Any) -> None:
    if not (isinstance(smoothness, Real) and 0 <= float(smoothness) < np.inf):
        raise ValueError(f"Smoothness must be 0 seconds or more, not {smoothness}.")


def _unpack(X: Any) -> tuple[Floats, Integers]:
    if "stretch" not in getattr(getattr(X, "index", None), "names", ()):
        raise ValueError("Expected a data frame with the index that WindowFeatures gives it.")
    return check_array(X, dtype=np.float64, order="C"), stretch_lengths(X.index)


def _fit_mixtures(
    rows: Floats, path: Integers, means: Floats, random: np.random.RandomState
) -> tuple[Any, Any]:
    """Fit a mixture from the HMM's states, and a Bayesian one by its own search."""
    chosen = np.flatnonzero(search.steady_windows(rows, len(means)))
    steady = rows[chosen[:: 1 + len(chosen) // _MOST_MIXTURE_WINDOWS]]
    if len(steady) == 1:  # A mixture needs two rows.
        steady = steady.repeat(2, axis=0)
    seed = int(random.randint(2**31 - 1))
    shared: dict[str, Any] = {
        "covariance_type": "tied",
        "reg_covar": search.RIDGE,
        "random_state": seed,
    }
    mixture = GaussianMixture(len(means), means_init=means.copy(), **shared).fit(steady)
    bayesian = BayesianGaussianMixture(
        n_components=len(means),
        weight_concentration_prior_type="dirichlet_distribution",
        covariance_prior=np.eye(rows.shape[1]),
        tol=1e-4 * min(len(rows), _MOST_MIXTURE_WINDOWS),
        **shared,
    ).fit(steady)
    overlap = np.zeros((len(means), len(means)))
    np.add.at(overlap, (path, bayesian.predict(rows)), 1)
    return mixture, bayesian.reorder(linear_sum_assignment(overlap, maximize=True)[1])
