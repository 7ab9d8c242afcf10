"""Accelerated EM for passes that are costly: a multisecant quasi-Newton method.

SQUAREM has one length for its leap, and overlapping Gaussians converge at many rates. This method
remembers how EM's step changed along each of its recent moves, as Anderson acceleration does, and
so learns a rate for each of those directions. Its own arithmetic would outweigh a small pass.
"""

import dataclasses
import math
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastmix._core.covariance import FORMS
from fastmix._core.model import Model
from fastmix._core.parameters import Parameters
from fastmix._core.statistics import Moments, Statistics, Summary
from fastmix._core.stepper import extrapolated
from fastmix._core.validation import Array
from fastmix._search.ascent import Ascent
from fastmix.families import Gaussian

_MEMORY = 4  # steps; older ones mislead, since the curvature changes on the way
_GROWTH, _SHRINKAGE = 3, 4  # of the longest leap allowed, after a success and after a failure
_INDEPENDENT = 1e-4  # the least share of a move that is new, for it to add a direction
_RIDGE = 1e-9  # of a variance, which lets a singular covariance whiten
_PASSES = 3  # in an iteration, as in SQUAREM
_STEPS_TO_SETTLE = 2  # which together must gain less than the tolerance
_MOST_VALUES = 100_000  # of the parameters, since a leap holds some tens of copies


class _Secant(NamedTuple):
    """The statistics that an M-step was given, and those that the E-step then found."""

    given: Array
    found: Array


def ascent_for_large_data(model: Model, start: Parameters) -> type[Ascent]:
    """Return the method that converges in the fewest passes."""
    is_small = sum(array.size for array in start.values()) <= _MOST_VALUES
    return SecantAscent if isinstance(model.family, Gaussian) and is_small else Ascent


class SecantAscent(Ascent):
    """A run of a Gaussian family. An iteration is up to three passes, which are mostly leaps."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._secants: deque[_Secant] = deque(maxlen=_MEMORY)
        self._best: _Secant | None = None  # that of `last`
        self._recent_gains = deque([math.inf], maxlen=_STEPS_TO_SETTLE)
        self._was_held_back = False  # whether the last leap that gained would have gone further

    def _has_settled(self, tol: float) -> bool:
        return sum(map(abs, self._recent_gains)) < tol and not self._was_held_back

    def _iterate(self, tol: float) -> None:
        start = self.objective
        for n_left in range(_PASSES, 0, -1):
            before = self.objective
            # An iteration always moves, so that its gain says how far there is to go.
            if self._best is None or len(self._secants) < 2 or (n_left == 1 and before == start):
                given = _flattened(self.last.statistics)
                self._plain_step()
                self._best = _Secant(given, _flattened(self.last.statistics))
                self._secants.append(self._best)
            elif not self._try_leap(self._best):
                continue
            self._recent_gains.append(self.objective - before)
            if self._is_still(tol) or self._has_settled(tol):
                return

    def _try_leap(self, best: _Secant) -> bool:
        """Step from where the secants point, and return whether that was an improvement."""
        self._count_pass()
        try:
            with np.errstate(all="ignore"):
                target, length = self._target(best)
                statistics = _unflattened(target, like=self.last.statistics)
                step = self._stepper.step(self.model.update(self.last.after, statistics))
                objective = self._stepper.objective(step)
        except ValueError:  # it left the space of parameters, or ruled out the data
            self._secants = deque([best], maxlen=_MEMORY)
            self._longest = max(self._longest / _SHRINKAGE, 2)
            return False
        # A leap that fails still shows the curvature along it.
        self._secants.append(_Secant(_flattened(statistics), _flattened(step.statistics)))
        if not objective >= self.objective:
            self._longest = max(length / _SHRINKAGE, 2)
            return False
        self._was_held_back = length == self._longest
        if self._was_held_back:
            self._longest *= _GROWTH
        self.last, self.objective, self._best = step, objective, self._secants[-1]
        return True

    def _target(self, best: _Secant) -> tuple[Array, float]:
        """Return the statistics to leap to, and the most steps of EM that the leap stands for."""
        others = [secant for secant in self._secants if secant is not best]
        moves = np.array([other.given - best.given for other in others])
        responses = np.array([other.found - best.found for other in others])
        changes = np.vstack([best.found - best.given, moves, responses])
        changes = _standardised(changes, self.last.statistics, self.rules.row_weight)
        # BLAS would add these long rows in an order that depends on its threads.
        products = np.einsum("ik,jk->ij", changes[1 : 1 + len(others)], changes)
        slopes, overlaps, responded = np.split(products, [1, 1 + len(others)], axis=1)
        # Each row of `mixing` combines the moves into one of a set of orthonormal directions.
        norms = np.sqrt(overlaps.diagonal())
        squares, axes = np.linalg.eigh(overlaps / np.outer(norms, norms))
        kept = squares > _INDEPENDENT**2 * squares[-1]
        mixing = (axes[:, kept] / np.sqrt(squares[kept])).T / norms
        # A step of EM closes this share of the gap in each direction. At a saddle it is negative.
        curvature = mixing @ (overlaps - responded) @ mixing.T
        shares, turn = np.linalg.eigh((curvature + curvature.T) / 2)
        lengths = np.minimum(1 / np.abs(shares), self._longest)
        mixing = turn.T @ mixing
        amounts = (lengths * (mixing @ slopes[:, 0])) @ mixing
        return best.found + np.einsum("i,ik->k", amounts, responses), float(lengths.max())


def _entries(statistics: Statistics) -> list[Array | Moments]:
    return [*statistics.structure.values(), *statistics.family.values()]


def _flattened(statistics: Statistics) -> Array:
    entries = _entries(statistics)
    groups = (entry if isinstance(entry, Moments) else [entry] for entry in entries)
    return np.concatenate([np.ravel(array) for group in groups for array in group])


def _cut(values: Array, like: Statistics) -> Iterator[Array | Moments]:
    """Yield the entries that lie along the last axis of `values`."""
    at = 0

    def take(shape: tuple[int, ...]) -> Array:
        nonlocal at
        first, at = at, at + int(np.prod(shape))
        return values[..., first:at].reshape(values.shape[:-1] + shape)

    for entry in _entries(like):
        if isinstance(entry, Moments):
            yield Moments(*(take(array.shape) for array in entry))
        else:
            yield take(np.shape(entry))


def _unflattened(values: Array, like: Statistics) -> Statistics:
    entries = _cut(values, like)

    def rebuilt(last: Summary) -> Summary:
        ahead = {name: next(entries) for name in last}
        # A leap of no length stays there, but keeps counts and variances positive.
        return extrapolated([ahead, ahead, last], length=0)

    return dataclasses.replace(like, structure=rebuilt(like.structure), family=rebuilt(like.family))


def _standardised(changes: Array, at: Statistics, row_weight: float) -> Array:
    """Return changes of statistics in units of their standard errors, were the states known."""
    parts = []
    for change, entry in zip(_cut(changes, at), _entries(at), strict=True):
        if isinstance(change, Moments) and isinstance(entry, Moments):
            parts += _standardised_moments(change, entry, row_weight)
        else:  # counts
            parts.append(change / np.sqrt(np.abs(entry) + row_weight))
    return np.hstack([part.reshape(len(changes), -1) for part in parts])


def _standardised_moments(change: Moments, at: Moments, row_weight: float) -> list[Array]:
    weights = at.weights[..., None] + row_weight
    if not at.cross:
        scatter = np.where(at.scatter > 0, at.scatter, np.inf)
        spread = change.scatter / scatter - change.weights[..., None] / weights
        return [change.means * weights / np.sqrt(scatter), spread * np.sqrt(weights / 2)]
    identity, squares = np.eye(at.means.shape[-1]), np.diagonal(at.scatter, 0, -2, -1)
    ridge = np.where(squares > 0, _RIDGE * squares, 1.0)[..., None] * identity
    whiten = FORMS["full"].factorised(at.scatter + ridge)[0].swapaxes(-1, -2)
    spread = whiten @ change.scatter @ whiten.swapaxes(-1, -2)
    spread -= (change.weights[..., None] / weights)[..., None] * identity
    means = (whiten @ change.means[..., None])[..., 0]
    return [means * weights, spread * np.sqrt(weights / 2)[..., None]]
