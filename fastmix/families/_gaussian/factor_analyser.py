"""Factor analysers, which `Gaussian` becomes with ``covariance="factor"``.

A row is its state's mean, plus the loadings times standard normal factors, plus independent noise
(Ghahramani and Hinton, 1996). Nothing here holds a matrix with a row and a column for each column.
"""

import dataclasses

import numpy as np
from scipy import linalg

from fastmix._core import charts, independent, starts
from fastmix._core.dataset import Data
from fastmix._core.independent import Assignment
from fastmix._core.marginals import Marginal
from fastmix._core.parameters import (
    COLUMNS,
    STATES,
    Layout,
    Parameters,
    Positive,
    Real,
    Role,
    Sizes,
)
from fastmix._core.parts import ROW_WEIGHT, Batch, Collapse, Family, Frozen, Guard, Sampler, Start
from fastmix._core.statistics import NO_DATA, Moments, Summary
from fastmix._core.validation import Array, as_random_state
from fastmix.families._gaussian.factor_emission import (
    FactorEmission,
    about_zero,
    least_noise,
    residual_squares,
)
from fastmix.families._regularisers import FLOOR

RANK = "rank"
# Steps from arbitrary loadings toward a cluster's own. Each is one of subspace iteration.
_STARTING_STEPS = 4
# Trials of the first start and of later ones, their further steps, and the rows that they use.
_FIRST_TRIALS, _LATER_TRIALS, _TRIAL_STEPS, _ROWS_PER_STATE = 8, 2, 6, 1000
_LEAST_SHARE = 0.01  # of a column's variance, in a trial's first noise


class Loadings(Real):
    """Loadings of shape (K, d, q), which any rotation of the factors leaves as likely."""

    def n_free(self, shape: tuple[int, ...]) -> int:
        n, d, q = shape
        # With the noise, they cannot have more freedom than a whole matrix.
        return n * min(d * q - q * (q - 1) // 2, d * (d - 1) // 2)

    def chart(self, array: Array) -> charts.Chart:
        """Return coordinates for all entries but the few that best pin the rotation down."""
        n, d, q = array.shape
        first, second = np.triu_indices(q, 1)
        pairs, room = np.arange(len(first)), np.full((n, d * q), np.inf)
        if len(pairs):
            lengths = np.linalg.norm(array, axis=2, keepdims=True)
            for state, loadings in enumerate(array / np.where(lengths > 0, lengths, 1)):
                turns = np.zeros((len(pairs), d, q))  # how each rotation moves the entries
                turns[pairs, :, first] = loadings[:, second].T
                turns[pairs, :, second] = -loadings[:, first].T
                order = linalg.qr(turns.reshape(len(pairs), -1), mode="r", pivoting=True)[1]
                room[state, order[: len(pairs)]] = 0
        return charts.entrywise(array, room.reshape(array.shape))


@dataclasses.dataclass(kw_only=True)
class FactorAnalyser(Family):
    """Real rows with "means" (K, d), "loadings" (K, d, rank) and the variances "noise" (K, d).

    `diagonal` is the Gaussian family without factors, which gives the start and the floors.
    """

    diagonal: Family
    rank: int

    def layout(self) -> Layout:
        fixed = {n: kind for n, kind in self.diagonal.layout().items() if kind.role is Role.FIXED}
        return {
            "means": Real((STATES, COLUMNS)),
            "loadings": Loadings((STATES, COLUMNS, RANK)),
            "noise": Positive((STATES, COLUMNS)),
            **fixed,
        }

    def fixed_sizes(self) -> Sizes:
        return {RANK: self.rank}

    def defaults(self, data: Data, n_states: int) -> Parameters:
        return {**self.diagonal.defaults(data, n_states), **self.diagonal.guard.floors(data)}

    def start(self, given: Parameters, start: Start) -> Parameters:
        """Fit each state to the rows that are nearest to its mean, given or from k-means.

        The likelihood has an optimum for each set of columns that the factors can favour, and the
        first noise decides which. So each state keeps the best of a few trials with random noise.
        """
        if {"means", "loadings", "noise"} <= given.keys():
            return {}
        plain, n = {**given, **self.diagonal.start(given, start)}, start.n_states
        rows, n_wanted = starts.few_rows(start.data, start.random_state), _ROWS_PER_STATE * n
        if rows.n_rows > n_wanted:
            rows = rows.draw(n_wanted, start.random_state)
        assignment = Assignment(rows, n, states=self.diagonal.nearest_states(plain, rows))
        own = self.diagonal.update(plain, self.diagonal.summarise(plain, assignment), frozenset())
        guess = {**given, **self._guess(own["means"], own["covariances"])}
        n_trials = _LATER_TRIALS if start.restart else _FIRST_TRIALS
        shares = _LEAST_SHARE ** start.random_state.random_sample((n_trials, *guess["noise"].shape))
        if not start.restart:
            shares[0] = 1  # which gives the principal components of the correlations
        trials = [self._trial({**guess, "noise": guess["noise"] * s}, assignment) for s in shares]
        best = np.argmax([self._likelihoods(trial, assignment) for trial in trials], axis=0)
        return {
            name: np.array([trials[i][name][k] for k, i in enumerate(best)])
            for name in ("means", "loadings", "noise")
            if name not in given
        }

    def _trial(self, guess: Parameters, assignment: Assignment) -> Parameters:
        """Turn the loadings toward the principal components in units of the noise, then climb."""
        for step in range(_STARTING_STEPS + _TRIAL_STEPS):
            frozen = frozenset(["noise"] if step < _STARTING_STEPS else [])
            guess = {**guess, **self.update(guess, super().summarise(guess, assignment), frozen)}
        return guess

    def _likelihoods(self, parameters: Parameters, assignment: Assignment) -> Array:
        """Return the log-likelihood of each state's own rows."""
        rows, states = assignment.rows, assignment.likeliest()
        emission = self.pack(parameters, missing=rows.accept == "missing")
        scores = independent.rows("log_densities", emission, rows)[range(rows.n_rows), states]
        weights = np.ones(rows.n_rows) if rows.weights is None else rows.weights
        counted = (states >= 0) & (weights > 0)
        return np.bincount(states[counted], scores[counted] * weights[counted], assignment.n_states)

    def _guess(self, means: Array, variances: Array) -> Parameters:
        """Return parameters with arbitrary loadings, since EM could never leave those of zero."""
        directions = as_random_state(0).standard_normal((means.shape[1], self.rank))
        loadings = np.sqrt(variances / self.rank)[..., None] * directions
        return {"means": means, "loadings": loadings, "noise": variances}

    def summarise(self, parameters: Parameters, assignment: Assignment) -> Summary:
        """Return the summary under loadings that suit each state's rows, whatever they were."""
        plain = _without_correlations(parameters)
        own = self.diagonal.update(plain, self.diagonal.summarise(plain, assignment), frozenset())
        guess = {**parameters, **self._guess(own["means"], own["covariances"])}
        for _ in range(_STARTING_STEPS):
            guess.update(self.update(guess, super().summarise(guess, assignment), frozenset()))
        return super().summarise(guess, assignment)

    def pack(self, parameters: Parameters, *, missing: bool) -> FactorEmission:
        return FactorEmission(
            parameters["means"], parameters["loadings"], parameters["noise"], missing=missing
        )

    def pack_expected(self, parameters: Parameters, *, missing: bool) -> FactorEmission:
        emission = self.pack(parameters, missing=missing)
        emission.floors = _floors(parameters)
        return emission

    def update(self, parameters: Parameters, summary: Summary, frozen: Frozen) -> Parameters:
        """Fit the loadings and the noise about the last means, and then the means.

        The factors' covariance is fitted too, and moved into the loadings. That expansion (Liu,
        Rubin and Wu, 1998) saves most of the iterations when the noise is small.
        """
        is_seen = summary["counts"] > NO_DATA
        counts = summary["counts"][is_seen, None]
        squares = summary["squares"][is_seen] / counts
        products = summary["products"][is_seen] / counts[..., None]
        factors = summary["factors" if "noise" in frozen else "factors ahead"]
        moments = factors.scatter[is_seen] / counts[..., None]
        if "loadings" in frozen:
            loadings = parameters["loadings"][is_seen]
            noise = residual_squares(loadings, squares, products, moments)
        else:
            loadings = products @ _inverse_roots(moments)
            noise = squares - np.square(loadings).sum(axis=2)
        floors = least_noise(_floors(parameters), loadings, squares)
        # Never more than it had, so that the likelihood cannot fall.
        floors = np.minimum(floors, parameters["noise"][is_seen])
        found = {
            "means": summary["totals"][is_seen] / counts,
            "loadings": loadings,
            "noise": np.maximum(noise, floors),
        }
        updated = {name: parameters[name].copy() for name in found if name not in frozen}
        for name, values in updated.items():
            values[is_seen] = found[name]
        return updated

    def gradient(self, parameters: Parameters, summary: Summary) -> Parameters:
        means, loadings, noise = (parameters[name] for name in ("means", "loadings", "noise"))
        counts, products = summary["counts"][:, None], summary["products"]
        factors, shifts = summary["factors"].scatter, summary["totals"] - counts * means
        projections = self.pack(parameters, missing=False).projections
        explained = loadings @ (projections @ shifts[..., None])
        residuals = residual_squares(loadings, summary["squares"], products, factors)
        return {
            "means": (shifts - explained[..., 0]) / noise,
            "loadings": (products - loadings @ factors) / noise[..., None],
            "noise": (residuals / noise - counts) / (2 * noise),
        }

    def marginal(self, parameters: Parameters, column: int, X: Array) -> Marginal:
        return self.diagonal.marginal(_without_correlations(parameters), column, X)

    @property
    def is_correlated(self) -> bool:
        return True

    @property
    def guard(self) -> Guard:
        return _FactorGuard(self.diagonal.guard, self.rank)

    def resumed(
        self, parameters: Parameters, past: Summary, batch: Batch
    ) -> tuple[Parameters, Summary]:
        return self.diagonal.resumed(parameters, past, batch)

    def implied_summary(self, parameters: Parameters, counts: Array) -> Summary:
        factors = about_zero(counts, counts[:, None, None] * np.eye(self.rank))
        return {
            "counts": counts,
            "totals": counts[:, None] * parameters["means"],
            "squares": counts[:, None] * _without_correlations(parameters)["covariances"],
            "products": counts[:, None, None] * parameters["loadings"],
            "factors": factors,
            "factors ahead": factors,
        }

    def sampler(self, parameters: Parameters) -> Sampler:
        loadings = parameters["loadings"]
        plain = self.diagonal.sampler({**parameters, "covariances": parameters["noise"]})

        def draw(states: int | Array, random_state: np.random.RandomState) -> Array:
            rows = plain(states, random_state)
            for factor in range(self.rank):
                values = random_state.standard_normal((*np.shape(states), 1))
                rows += values * loadings[states, :, factor]
            return rows

        return draw


class _FactorGuard(Guard):
    """Judges components by their columns alone, with the guard of a `diagonal` family."""

    def __init__(self, diagonal: Guard, rank: int) -> None:
        self.diagonal, self.rank = diagonal, rank

    def fewest_rows(self, parameters: Parameters) -> int:
        return max(self.diagonal.fewest_rows(parameters), 2 * self.rank + 2)

    def collapse(self, parameters: Parameters, summary: Summary) -> Collapse:
        rows = summary["counts"] / parameters.get(ROW_WEIGHT, 1.0)
        moments = Moments(summary["counts"], parameters["means"], summary["squares"])
        plain = _without_correlations(parameters)
        penalty = self.diagonal.collapse(plain, {**summary, "moments": moments}).penalty
        return Collapse(int(np.count_nonzero(rows < self.fewest_rows(parameters))), penalty)


def _floors(parameters: Parameters) -> Array:
    if FLOOR not in parameters:
        raise ValueError(f"A factor analyser needs its parameter {FLOOR!r}.")
    return parameters[FLOOR]


def _without_correlations(parameters: Parameters) -> Parameters:
    """Return the parameters of the diagonal Gaussians with the same variances."""
    variances = np.square(parameters["loadings"]).sum(axis=2) + parameters["noise"]
    return {**parameters, "covariances": variances}


def _inverse_roots(moments: Array) -> Array:
    """Return U with U @ U.T = inv(moments). Without one it raises, and a leap is undone."""
    return np.linalg.inv(np.linalg.cholesky(moments)).swapaxes(1, 2)
