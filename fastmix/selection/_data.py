"""The data of a selection: the rows on which all candidates are compared, and their folds."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.model_selection import KFold

from fastmix._components import as_rows
from fastmix._core.dataset import as_bounds, as_weights
from fastmix._estimator.frames import collected, library_of, rows_of
from fastmix._estimator.input import as_readings
from fastmix._reports.comparison import Reading, in_memory, reading_of
from fastmix._reports.spreads import is_composed


class Fold(NamedTuple):
    """The rows to train on and those to hold out, as masks or, if rows are divided, as weights."""

    train: np.ndarray
    test: np.ndarray
    cuts_sequences: bool = False


class Data(NamedTuple):
    """Rows as the user gave them, so that a model learns a data frame's column names."""

    X: Any
    numbers: np.ndarray  # of the rows, in the user's table
    lengths: np.ndarray | None  # None for a mixture
    weights: np.ndarray | None = None
    labels: np.ndarray | None = None

    @property
    def is_chain(self) -> bool:
        return self.lengths is not None

    @property
    def keywords(self) -> dict[str, Any]:
        """Those arguments of ``fit`` that are given."""
        named = {"lengths": self.lengths, "sample_weight": self.weights, "labels": self.labels}
        return {name: value for name, value in named.items() if value is not None}

    def subset(self, is_kept: np.ndarray) -> "Data":
        """Return the rows of a mask. A sequence is cut wherever rows are left out."""
        if is_kept.all():
            return self
        chosen, lengths = np.flatnonzero(is_kept), self.lengths
        if lengths is not None:
            sequences = np.searchsorted(lengths.cumsum(), chosen, side="right")
            cuts = np.flatnonzero((np.diff(sequences) > 0) | (np.diff(chosen) > 1)) + 1
            lengths = np.diff(np.r_[0, cuts, len(chosen)])
        weights, labels = (None if own is None else own[chosen] for own in self[3:])
        return Data(rows_of(self.X, chosen), self.numbers[chosen], lengths, weights, labels)

    def share(self, shares: np.ndarray) -> "Data":
        """Return one side of a `Fold`."""
        if shares.dtype == bool:
            return self.subset(shares)
        return self._replace(weights=shares).subset(shares > 0)

    def folds(self, n_folds: int, seed: int, groups: np.ndarray | None = None) -> Iterator[Fold]:
        """Yield folds of rows, of whole `groups` or sequences, or else of stretches."""
        if groups is not None:
            distinct = np.unique(groups)
            if n_folds > len(distinct):
                raise ValueError(f"cv={n_folds} exceeds the {len(distinct)} groups.")
            for _, test in KFold(n_folds, shuffle=True, random_state=seed).split(distinct):
                is_held = np.isin(groups, distinct[test])
                yield Fold(~is_held, is_held)
            return
        indices, weights = np.arange(len(self.numbers)), self.weights
        if self.lengths is None and weights is not None and _are_counts(weights):
            if n_folds > weights.sum():
                raise ValueError(f"cv={n_folds} exceeds the {weights.sum():.0f} rows, by weight.")
            # A row stands for several, which must be dealt among the folds as rows would be.
            generator = np.random.default_rng(seed)
            for held in generator.multinomial(weights.astype(int), [1 / n_folds] * n_folds).T:
                yield Fold(weights - held, held.astype(float))
            return
        is_cut = self.lengths is not None and len(self.lengths) < n_folds
        if self.lengths is None:
            splits = KFold(n_folds, shuffle=True, random_state=seed).split(indices)
        elif is_cut:
            splits = KFold(n_folds).split(indices)
        else:
            starts = np.r_[0, self.lengths.cumsum()]
            edges = starts[np.arange(n_folds + 1) * len(self.lengths) // n_folds]
            splits = ((None, indices[first:stop]) for first, stop in pairwise(edges))
        for _, test in splits:
            is_held = np.isin(indices, test)
            yield Fold(~is_held, is_held, is_cut)

    def given_folds(self, splits: Sequence[tuple[ArrayLike, ArrayLike]]) -> Iterator[Fold]:
        """Yield the folds whose row numbers the user gave."""
        if not splits:
            raise ValueError("cv holds no fold.")
        for split in splits:
            sides = [np.asarray(side) for side in split] if np.iterable(split) else []
            if len(sides) != 2 or any(own.ndim != 1 or own.dtype.kind not in "iu" for own in sides):
                raise ValueError("Each fold of cv must be two arrays of row numbers.")
            train, test = (np.isin(self.numbers, side) for side in sides)
            begins = np.flatnonzero(np.diff(test, prepend=False) & test)
            is_cut = (
                self.lengths is not None and not np.isin(begins, [0, *self.lengths.cumsum()]).all()
            )
            yield Fold(train, test, is_cut)


def _are_counts(weights: np.ndarray) -> bool:
    return bool(1 < weights.max() < 2**53 and (weights % 1 == 0).all())


def checked_data(
    estimator: BaseEstimator,
    X: ArrayLike,
    lengths: ArrayLike | None,
    sample_weight: ArrayLike | None,
    labels: ArrayLike | None,
) -> Data:
    """Check the arguments of ``fit``, as far as that does not depend on the candidate."""
    table = collected(X)
    if not library_of(table):
        table = in_memory(table) if is_composed(estimator) else as_rows(table)
    n_rows = table.shape[0]
    if labels is not None and np.shape(labels) != (n_rows,):
        raise ValueError(f"labels must have the shape ({n_rows},), got {np.shape(labels)}.")
    weights = as_weights(as_readings(sample_weight), n_rows)  # shares would count as one row
    states = None if labels is None else np.asarray(labels)
    data = Data(table, np.arange(n_rows), None, weights, states)
    if not hasattr(estimator, "decode"):
        return data if weights is None else data.subset(weights > 0)
    bounds = as_bounds([n_rows] if lengths is None else lengths, n_rows)
    data = data._replace(lengths=np.diff(np.asarray(bounds)))
    with suppress(ValueError):  # which every candidate reports, unless the grid mends it
        return data._replace(lengths=reading_of(estimator, table, lengths).lengths)
    return data


class CommonRows:
    """The rows that every candidate can score. Likelihoods of other rows depend on the units.

    A candidate with fewer lags than another loses the first rows of each sequence, and passes over
    those that the other leaves out after a lost reading.
    """

    def __init__(self, candidates: Sequence[BaseEstimator], data: Data) -> None:
        self._readings = [_reading_if_valid(model, data) for model in candidates]
        valid = [reading for reading in self._readings if reading is not None]
        columns = sorted({own.columns for own in valid if own.columns}, key=len)
        if len(columns) > 1:
            first, second = (sorted(own, key=str) for own in columns[:2])
            raise ValueError(
                f"Some candidates model the columns {first} and others {second}, so their "
                "likelihoods cannot be compared. Name the same columns in each."
            )
        self._most_lags = max((own.n_conditioned for own in valid), default=0)
        gaps = [own.lacks_lag for own in valid if own.lacks_lag is not None]
        is_shared = len(gaps) == len(valid) and all(np.array_equal(own, gaps[0]) for own in gaps)
        self._passed = data.numbers[np.any(gaps, axis=0)] if gaps and not is_shared else None
        self._numbers, self._groups = data.numbers, [own.groups for own in valid]

    def groups(self, data: Data, criterion: str) -> np.ndarray | None:
        """Return the group of each row of `data`, or raise if the candidates disagree too much."""
        known = [own for own in self._groups if own is not None]
        if not known:
            return None
        is_shared = all(np.array_equal(own, known[0]) for own in known)
        if criterion == "heldout" and not is_shared:
            raise ValueError(
                "The candidates have different groups, so the folds cannot keep them all whole. "
                "Give cv folds of your own, or use criterion='aic'."
            )
        if criterion in ("bic", "icl") and not (is_shared and len(known) == len(self._groups)):
            raise ValueError(
                f"The candidates have different groups, but {criterion.upper()} counts groups, so "
                "their values cannot be compared. Use criterion='aic' or 'heldout'."
            )
        return known[0][np.searchsorted(self._numbers, data.numbers)]

    def of(self, index: int, data: Data) -> Data:
        """Return what a candidate should be given of `data`, which may be a part of the whole."""
        reading = self._readings[index]
        if reading is None or data.lengths is None:
            return data
        if self._passed is not None:
            weights = 1.0 if data.weights is None else data.weights
            data = data._replace(weights=weights * ~np.isin(data.numbers, self._passed))
        if reading.n_conditioned == self._most_lags:
            return data
        lengths = np.asarray(data.lengths)
        steps = np.arange(len(data.numbers)) - (lengths.cumsum() - lengths).repeat(lengths)
        return data.subset(steps >= self._most_lags - reading.n_conditioned)


def _reading_if_valid(model: BaseEstimator, data: Data) -> Reading | None:
    """Return None for a candidate that is bound to fail, which must not cost the others rows."""
    try:
        reading = reading_of(model, data.X, data.lengths)
    except ValueError:
        return None
    return reading if reading.n_conditioned < reading.lengths.max() else None
