"""The model of states that differ in their level."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from fastmix._io.expected import ArrayOf, check_holds
from fastmix.sensors._recording import Floats, Integers

_DEGREES = 8.0  # of Student's distribution, under which a lone spike seldom changes the state
_SURROUNDINGS = 7  # The rows on each side over which an anomaly is averaged.
_LEAST_USUAL = 0.01  # A state that never varies would otherwise make any change infinitely odd.


@dataclass(frozen=True)
class Levels:
    """States as Student distributions of single rows."""

    means: Floats
    covariances: Floats
    switch: float  # the nats that a change of state costs
    usual: Floats  # each state's usual squared distance, for each channel

    hop = 1
    reach = _SURROUNDINGS

    @property
    def n_states(self) -> int:
        """The number of states."""
        return len(self.usual)

    def with_states(self, states: Integers) -> "Levels":
        """Return the model of only these states, in this order."""
        return Levels(self.means[states], self.covariances[states], self.switch, self.usual[states])

    def judge(self, rows: Floats) -> tuple[Floats, Floats]:
        """Return each row's score in each state, where a change costs one, and its anomaly."""
        squares, scores, counts = self.distances(rows)
        nearest = (squares / self.usual[:, None]).min(axis=0)
        scores = (scores - scores.max(axis=0))[:, self.reach : -self.reach] / self.switch
        return scores.T, np.sqrt(_mean_square_around(nearest, counts))

    def distances(self, rows: Floats) -> tuple[Floats, Floats, Floats]:
        """Return squared distances and scores, by state and row, and each row's channel count."""
        squares, scores = np.zeros((2, self.n_states, len(rows)))
        counts = np.zeros(len(rows))
        for own, channels in _patterns_of_loss(rows):
            values, counts[own] = rows[own].T[channels], len(channels)
            roots = np.linalg.cholesky(self.covariances[:, channels[:, None], channels])
            for state, root in enumerate(roots):
                residuals = np.linalg.inv(root) @ (values - self.means[state, channels, None])
                squares[state, own] = np.einsum("ct,ct->t", residuals, residuals)
                scores[state, own] = -np.log(root.diagonal()).sum()
        scores -= (_DEGREES + counts) / 2 * np.log1p(squares / _DEGREES)
        return squares, scores, counts

    def calibrated(self, rows: Floats, path: Integers) -> "Levels":
        """Return this model with the usual distances of some complete rows, in their states."""
        squares = np.pad(self.distances(rows)[0][path, np.arange(len(path))], self.reach, "edge")
        around = _mean_square_around(squares, np.full(len(squares), rows.shape[1]))
        usual = np.array([np.median(around[path == state]) for state in range(self.n_states)])
        return replace(self, usual=usual.clip(_LEAST_USUAL))

    def check(self, n_channels: int) -> None:
        """Raise unless the parameters, as from a file, fit together."""
        check_holds(
            self,
            means=ArrayOf(("states", n_channels)),
            covariances=ArrayOf(("states", n_channels, n_channels)),
            switch=float,
            usual=ArrayOf(("states",), least=1e-30),
        )
        if not (self.switch > 0 and (np.linalg.eigvalsh(self.covariances) > 0).all()):
            raise ValueError("its covariances or its cost of a change are not positive")


def _mean_square_around(squares: Floats, counts: Floats) -> Floats:
    """Return the mean of each row's surroundings for each channel present, less the two ends."""
    window = np.ones(2 * _SURROUNDINGS + 1)
    sums, totals = (np.convolve(terms, window, "valid") for terms in (squares, counts))
    return sums / np.where(totals > 0, totals, np.nan)


def _patterns_of_loss(rows: Floats) -> Iterator[tuple[slice | Integers, Integers]]:
    """Yield the rows that have the same channels, with those channels, if there are any."""
    known = ~np.isnan(rows)
    is_complete = known.all(axis=1)
    if is_complete.all():
        yield slice(None), np.arange(rows.shape[1])
        return
    yield np.flatnonzero(is_complete), np.arange(rows.shape[1])
    partial = np.flatnonzero(~is_complete & known.any(axis=1))
    kinds, which = np.unique(known[partial], axis=0, return_inverse=True)
    for kind, channels in enumerate(kinds):
        yield partial[which.ravel() == kind], np.flatnonzero(channels)
