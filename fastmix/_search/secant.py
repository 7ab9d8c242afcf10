"""Accelerated EM for passes that are costly: a multisecant quasi-Newton method.

SQUAREM has one length for its leap, and overlapping Gaussians converge at many rates. This method
remembers how EM's step changed along each of its recent moves, as Anderson acceleration does, and
so learns a rate for each of those directions. Its own arithmetic would outweigh a small pass.
"""

import math
from collections import deque
from typing import Any, NamedTuple

import numpy as np

from fastmix._core.covariance import FORMS
from fastmix._core.em import Fit, Loop
from fastmix._core.model import Step
from fastmix._core.packing import Packing
from fastmix._core.parameters import Parameters
from fastmix._core.statistics import Moments, Statistics
from fastmix._core.validation import Array
from fastmix._kernels import kernels
from fastmix._search.settings import Task
from fastmix._search.trials import Tick
from fastmix.families import Gaussian

_MEMORY = 4  # steps; older ones mislead, since the curvature changes on the way
_FIRST_LENGTH = 4.0  # the most steps of EM that a leap may stand for, at first
_GROWTH, _SHRINKAGE = 3, 4  # of that length, after a success and after a failure
_INDEPENDENT = 1e-4  # the least share of a move that is new, for it to add a direction
_RIDGE = 1e-9  # of a variance, which lets a singular covariance whiten
_PASSES = 3  # in an iteration, as in SQUAREM
_NEGLIGIBLE = 0.01  # share of the tolerance: if a plain step gains less, a hundred would not matter
_LEAST_WORK = 4_000_000  # multiplications in a pass, below which a leap costs more than it saves
_MOST_VALUES = 100_000  # of the parameters, since a leap holds some tens of copies


def suits(loop: Loop) -> bool:
    """Return whether this method would converge sooner than the loop's own."""
    is_small = sum(array.size for array in loop.template.values()) <= _MOST_VALUES
    is_costly = loop.work > _LEAST_WORK
    return isinstance(loop.model.family, Gaussian) and is_small and is_costly


def converge(task: Task, start: Parameters, tol: float, tick: Tick) -> Fit:
    """Return the fit from a start on all the rows. An iteration is up to three passes."""
    climb, history = _SecantClimb(task, start), []
    while True:
        last = climb.last
        history.append(last.log_likelihood if task.measure is None else task.measure(last))
        if tick is not None:
            tick(history[-1])
        is_level = len(history) > 1 and abs(history[-1] - history[-2]) < tol
        has_converged = is_level and climb.has_settled(tol)
        if has_converged or len(history) >= task.n_iter:
            return Fit(start, last, history, has_converged)
        climb.iterate(tol)


class _Secant(NamedTuple):
    """The statistics that an M-step was given, and those that the E-step then found."""

    given: Array
    found: Array


class _SecantClimb:
    def __init__(self, task: Task, start: Parameters) -> None:
        self.task, self.model = task, task.model
        self.last, self.objective = self._step(start)
        self.packing = Packing.like(self.last.statistics)
        self.secants: deque[_Secant] = deque(maxlen=_MEMORY)
        self.best: _Secant | None = None  # that of `last`
        self.gains = deque([math.inf], maxlen=2)
        self.plain_gain, self.longest = math.inf, _FIRST_LENGTH
        self.was_held_back = False  # whether the last leap that gained would have gone further

    def _step(self, parameters: Parameters) -> tuple[Step, float]:
        step = self.model.step(parameters, self.task.data)
        return step, self.model.objective(step)

    def has_settled(self, tol: float) -> bool:
        is_still = abs(self.plain_gain) < _NEGLIGIBLE * tol
        return is_still or (sum(map(abs, self.gains)) < tol and not self.was_held_back)

    def iterate(self, tol: float) -> None:
        start = self.objective
        for n_left in range(_PASSES, 0, -1):
            before = self.objective
            # An iteration always moves, so that its gain says how far there is to go.
            if self.best is None or len(self.secants) < 2 or (n_left == 1 and before == start):
                given = self.packing.flat(self.last.statistics)
                self.last, self.objective = self._step(self.last.after)
                self.plain_gain = self.objective - before
                self.best = _Secant(given, self.packing.flat(self.last.statistics))
                self.secants.append(self.best)
            elif not self._leap(self.best):
                continue
            self.gains.append(self.objective - before)
            if self.has_settled(tol):
                return

    def _leap(self, best: _Secant) -> bool:
        """Step from where the secants point, and return whether that was an improvement."""
        try:
            target, length = self._target(best)
            # A leap of no length stays there, but keeps counts and variances positive.
            target = kernels.extrapolated(target, target, best.found, self.packing.signs(), 0)
            start = self.model.update(self.last.after, self.packing.statistics(target))
            step, objective = self._step(start)
        except ValueError:  # it left the space of parameters, or ruled out the data
            self.secants = deque([best], maxlen=_MEMORY)
            self.longest = max(self.longest / _SHRINKAGE, 2)
            return False
        # A leap that fails still shows the curvature along it.
        self.secants.append(_Secant(target, self.packing.flat(step.statistics)))
        if not objective >= self.objective:
            self.longest = max(length / _SHRINKAGE, 2)
            return False
        self.was_held_back = length == self.longest
        if self.was_held_back:
            self.longest *= _GROWTH
        self.last, self.objective, self.best = step, objective, self.secants[-1]
        return True

    def _target(self, best: _Secant) -> tuple[Array, float]:
        """Return the statistics to leap to, and the most steps of EM that the leap stands for."""
        others = [secant for secant in self.secants if secant is not best]
        moves = np.array([other.given - best.given for other in others])
        responses = np.array([other.found - best.found for other in others])
        changes = np.vstack([best.found - best.given, moves, responses])
        changes = self._standardised(changes)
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
        lengths = np.minimum(1 / np.abs(shares), self.longest)
        mixing = turn.T @ mixing
        amounts = (lengths * (mixing @ slopes[:, 0])) @ mixing
        return best.found + np.einsum("i,ik->k", amounts, responses), float(lengths.max())

    def _standardised(self, changes: Array) -> Array:
        """Return changes of statistics in units of their standard errors, were the states known."""
        parts, row_weight = [], self.task.row_weight
        named = (_entries(self.packing.statistics(change)) for change in changes)
        for now, *own in zip(_entries(self.last.statistics), *named, strict=True):
            if isinstance(now, Moments):
                stacked = Moments(*map(np.array, zip(*own, strict=True)))
                parts += _standardised_moments(stacked, now, row_weight)
            else:  # counts
                parts.append(np.array(own) / np.sqrt(np.abs(now) + row_weight))
        return np.hstack([part.reshape(len(changes), -1) for part in parts])


def _entries(statistics: Statistics) -> list[Any]:
    return [*statistics.structure.values(), *statistics.family.values()]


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
