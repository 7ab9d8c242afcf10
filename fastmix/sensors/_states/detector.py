"""The estimator that finds the states of any sensor log."""

from collections.abc import Iterator
from copy import copy
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from fastmix._core.dataset import as_bounds
from fastmix._core.validation import Seed, as_random_state, check_integer, check_option
from fastmix._io.expected import ArrayOf, check_holds
from fastmix._public import public
from fastmix.sensors._recording import Floats, Integers
from fastmix.sensors._states.decoding import Piece, decode
from fastmix.sensors._states.level_search import find_levels
from fastmix.sensors._states.levels import Levels
from fastmix.sensors._states.pattern_search import find_patterns
from fastmix.sensors._states.patterns import Patterns
from fastmix.sensors._states.signal import Scaling, Signal, scaled_signal
from fastmix.sensors._states.stream import StateStream

MOST_STATES, MOST_CHANNELS = 40, 100

_MODELS: dict[str, Any] = {"levels": Levels, "patterns": Patterns}


@public("fastmix.sensors")
class StateDetector(BaseEstimator):
    """Find the states that a sensor log passes through, with their number and their time scale.

    `X` is an array, a memory map or a frame of evenly spaced rows, with a column for each
    channel. A flat array is one channel. NaN marks a lost reading. A long log is fitted on
    stretches from all over it, and labelled a piece at a time.

    Parameters
    ----------
    n_states : int, optional
        The number of states, up to 40. By default it is chosen, and a steady process has one.
        A state that no row would be given is left out.
    kind : {"auto", "levels", "patterns"}, default="auto"
        Whether states differ in their level, as temperatures and loads do, or in their waveform,
        as vibrations and heartbeats do. By default, levels if they describe the log.
    min_stay : int, default=1
        The fewest rows in a stay. A shorter one goes to the better of its neighbours.
    random_state : int or RandomState, optional, default=0
        The seed of the random filters and the starts.

    Attributes
    ----------
    n_states_ : int
        The number of states. They are numbered in order of first appearance.
    kind_ : {"levels", "patterns"}
        The kind of model.
    hop_ : int
        The rows from one judgement to the next: 1 for levels, and a quarter of a window for
        patterns.
    channels_ : ndarray of shape (n_used,)
        The columns that are used. One that is nearly always lost is not.
    step_ : float or None
        The seconds between the rows of the log, if ``fastmix states`` fitted it to one with times.
    n_features_in_ : int
        The number of columns in the training data.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, after fitting a data frame.

    Examples
    --------
    A machine runs at two speeds, with the same mean and the same spread:

    >>> import numpy as np
    >>> from fastmix.sensors import StateDetector
    >>> speed = np.repeat([0.2, 0.5, 0.2, 0.5], 2000)
    >>> X = np.random.default_rng(0).normal(np.sin(speed.cumsum()), 0.3)
    >>> detector = StateDetector().fit(X)
    >>> detector.n_states_, detector.kind_
    (2, 'patterns')
    >>> detector.predict(X)[1000::2000]
    array([0, 1, 0, 1])
    """

    step_: float | None

    def __init__(
        self,
        n_states: int | None = None,
        kind: str = "auto",
        *,
        min_stay: int = 1,
        random_state: Seed = 0,
    ) -> None:
        self.n_states, self.kind = n_states, kind
        self.min_stay, self.random_state = min_stay, random_state

    def fit(self, X: ArrayLike, lengths: ArrayLike | None = None) -> Self:
        """Find the states. A fit that fails leaves the detector as it was.

        Parameters
        ----------
        X : frame or array-like of shape (n_samples, n_channels)
        lengths : array-like of shape (n_sequences,), optional
            The number of rows in each unbroken stretch. By default, `X` is one.

        Returns
        -------
        self
        """
        _fit(self, X, lengths, None)
        return self

    def fit_predict(self, X: ArrayLike, lengths: ArrayLike | None = None) -> Integers:
        """Find the states, and return that of each row.

        Parameters
        ----------
        X, lengths
            As in `fit`.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        states = np.empty(len(_as_table(X)), np.intp)
        _fit(self, X, lengths, states)
        return states

    def predict(self, X: ArrayLike, lengths: ArrayLike | None = None) -> Integers:
        """Return the state of each row. Where readings are lost, a state goes on.

        Parameters
        ----------
        X, lengths
            As in `fit`.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        return _gathered(self, X, lengths, "states", np.intp)

    def anomaly(self, X: ArrayLike, lengths: ArrayLike | None = None) -> Floats:
        """Return how unlike every known state each row's surroundings are.

        It is their distance from the nearest state, as a multiple of the usual distance there.

        Parameters
        ----------
        X, lengths
            As in `fit`.

        Returns
        -------
        ndarray of shape (n_samples,)
            About 1 for usual rows. It is NaN only where all the surroundings are lost.
        """
        return _gathered(self, X, lengths, "anomaly", np.float64)

    def stream(self, lag: int = 0) -> StateStream:
        """Begin a log whose rows arrive one at a time, or in chunks. `min_stay` does not apply.

        Parameters
        ----------
        lag : int, default=0
            How many more rows each answer waits for, beyond its surroundings. Waiting lets a
            change be dated to when it began, and not to when it became sure.

        Returns
        -------
        StateStream
        """
        check_integer("lag", lag, 0)
        model, scaling = _parts(self)
        return StateStream(model, self.n_states_, scaling, lag, partial(_live_rows, copy(self)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.one_d_array = True
        return tags

    def _check_loaded(self) -> None:
        check_holds(self, n_states_=int, hop_=int, n_features_in_=int)
        if (step := getattr(self, "step_", None)) is not None and not 0 < step < np.inf:
            raise ValueError("its step is not a time")
        model, scaling = _parts(self)
        check_holds(
            scaling,
            channels=ArrayOf(("channels",), "i", 0, self.n_features_in_ - 1),
            centres=ArrayOf(("channels",)),
            scales=ArrayOf(("channels",), least=5e-324),
        )
        model.check(len(scaling.channels))
        if not model.n_states == self.n_states_ >= 1:
            raise ValueError("its states are not as many as it says")


def pieces_of(detector: StateDetector, X: Any, lengths: ArrayLike | None) -> Iterator[Piece]:
    """Return the states and the anomalies of a log in order, a bounded piece at a time."""
    model, scaling = _parts(detector)
    check_integer("min_stay", detector.min_stay, 1)
    rows = _checked(detector, X, reset=False)
    return decode(model, Signal(rows, _bounds(lengths, len(rows)), scaling), detector.min_stay)


def _fit(detector: StateDetector, X: Any, lengths: Any, states: Integers | None) -> None:
    """Fit a copy and adopt it. If `states` is given, it receives each row's state."""
    check_settings(detector)
    fitted = copy(detector)
    rows = _checked(fitted, X, reset=True)
    if rows.shape[1] > MOST_CHANNELS:
        raise ValueError(
            f"X has {rows.shape[1]:,} columns, and the most is {MOST_CHANNELS}. "
            "Each row must be a moment, and each column a channel."
        )
    signal = scaled_signal(rows, _bounds(lengths, len(rows)))
    model = _find_model(detector, signal)

    order: list[int] = []
    for piece in decode(model, signal, detector.min_stay):
        entered = piece.states[np.flatnonzero(np.diff(piece.states, prepend=-1))]
        order = list(dict.fromkeys([*order, *entered.tolist()]))
        if states is not None:
            numbers = np.zeros(model.n_states, np.intp)
            numbers[order] = range(len(order))
            states[piece.first : piece.first + len(piece.states)] = numbers[piece.states]
        elif len(order) == model.n_states:
            break

    fitted.kind_ = "levels" if isinstance(model, Levels) else "patterns"
    fitted.n_states_, fitted.hop_, fitted.channels_ = len(order), model.hop, signal.scaling.channels
    fitted.step_ = None
    # A model file holds only plain data.
    fitted._scaling = vars(signal.scaling)
    fitted._parameters = vars(model.with_states(np.array(order)))
    detector.__dict__ = fitted.__dict__


def _find_model(detector: StateDetector, signal: Signal) -> Levels | Patterns:
    seed = int(as_random_state(detector.random_state).randint(2**31 - 1))
    n_states, kind = detector.n_states, detector.kind
    levels = None
    if kind != "patterns":
        levels = find_levels(signal, n_states, seed, insist=kind == "levels")
    if levels and (levels.is_whole or kind == "levels"):
        return levels.model
    patterns = find_patterns(signal, n_states, seed)
    if patterns and (patterns.n_states > 1 or not (levels and levels.is_sharp)):
        return patterns
    if kind != "patterns" and (
        levels := levels or find_levels(signal, n_states, seed, insist=True)
    ):
        return levels.model
    raise ValueError("X has too few readings in unbroken stretches to show a pattern.")


def check_settings(detector: StateDetector) -> None:
    """Raise if a setting is invalid."""
    check_option("kind", detector.kind, ("auto", *_MODELS))
    check_integer("min_stay", detector.min_stay, 1)
    if detector.n_states is not None:
        check_integer("n_states", detector.n_states, 1)
        if detector.n_states > MOST_STATES:
            raise ValueError(f"n_states must be at most {MOST_STATES}, got {detector.n_states}.")


def _parts(detector: StateDetector) -> tuple[Levels | Patterns, Scaling]:
    check_is_fitted(detector)
    return _MODELS[detector.kind_](**detector._parameters), Scaling(**detector._scaling)


def _gathered(detector: StateDetector, X: Any, lengths: Any, field: str, dtype: type) -> Any:
    pieces = pieces_of(detector, X, lengths)
    result: Any = np.empty(len(_as_table(X)), dtype)
    for piece in pieces:
        result[piece.first : piece.first + len(piece.states)] = getattr(piece, field)
    return result


def _bounds(lengths: ArrayLike | None, n_rows: int) -> Integers:
    bounds = as_bounds(lengths, n_rows)
    return np.array([0, n_rows]) if bounds is None else np.asarray(bounds, np.intp)


def _as_table(X: Any) -> Any:
    """Return a flat array or a series as one column."""
    if hasattr(X, "to_frame"):
        return X.to_frame()
    if hasattr(X, "columns"):
        return X
    X = np.ma.filled(X.astype(float), np.nan) if np.ma.isMaskedArray(X) else np.asarray(X)
    return X.reshape(-1, 1) if X.ndim < 2 else X


def _checked(detector: StateDetector, X: Any, *, reset: bool, least: int = 1) -> Any:
    """Return the rows as a numeric array. A memory map stays on disk."""
    table = _as_table(X)
    kinds = table.dtypes.items() if hasattr(table, "iloc") else [(0, getattr(table, "dtype", None))]
    for column, kind in kinds:
        if getattr(kind, "kind", "") in ("M", "m"):
            raise ValueError(
                f"Column {column!r} holds times, and is no channel. Leave it out, and give evenly "
                "spaced rows. fastmix states reads times from a file."
            )
    as_numbers = "numeric" if isinstance(table, np.ndarray) and table.dtype != object else float
    return validate_data(
        detector,
        table,
        reset=reset,
        dtype=as_numbers,
        ensure_all_finite=False,
        ensure_min_samples=least,
    )


def _live_rows(detector: StateDetector, X: Any) -> Floats:
    """Return one row or a chunk as a table."""
    names = getattr(detector, "feature_names_in_", None)
    if hasattr(X, "columns"):
        rows = _checked(detector, X, reset=False, least=0)
    else:
        if names is not None and hasattr(X, "keys") and isinstance(next(iter(X.keys()), 0), str):
            if lacking := [name for name in names if name not in X]:
                raise ValueError(f"The row lacks the column {lacking[0]!r}.")
            X = [X[name] for name in names]
        rows, width = np.asarray(X, float), detector.n_features_in_
        if rows.ndim < 2:
            rows = rows.reshape(-1, 1) if width == 1 else rows.reshape(1, -1)
        if rows.shape[1:] != (width,):
            raise ValueError(f"A row needs {width} values, but X has the shape {np.shape(X)}.")
    if np.isinf(rows).any():
        raise ValueError("X holds an infinite value. Mark a lost reading with NaN.")
    return np.asarray(rows, float)
