"""A chain whose transition probabilities depend on inputs, by multinomial logistic regression."""

import dataclasses
import math
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from fastmix._core import charts
from fastmix._core.dataset import Data, Dataset
from fastmix._core.independent import Assignment
from fastmix._core.parameters import (
    STATES,
    Layout,
    Parameters,
    Positive,
    Real,
    Role,
    Simplex,
    Sizes,
)
from fastmix._core.parts import Batch, Frozen, Start
from fastmix._core.starts import spread_of
from fastmix._core.statistics import NO_DATA, Summary
from fastmix._core.support import ranges_of
from fastmix._core.validation import Array, log
from fastmix._kernels import kernels
from fastmix.structures._allowed import check_zeros, tells_states_apart
from fastmix.structures._markov import Markov, plain_chain
from fastmix.structures._passes.sweep import SweptChain
from fastmix.structures._swept import Swept

COEFFICIENTS = "transition_coefficients"
TERMS = "n_transition_terms"  # their last axis: the intercept, and each input
# Inside, inputs are less their training means, and divided so that they lie from -1 to 1.
CENTRES, SCALES = "transition_input_means", "transition_input_scales"

_FLAT = 1e-10  # the share of the greatest curvature below which inputs count as collinear
_OUTGROWN = 2  # times the range so far, which batches from one source seldom reach by chance
_LONG_STEP = 1.0  # in the nats that it should gain
# If the safe share of a step is below this, these powers of it are tried too.
_TIMID_SHARE, _CAUTIONS = 0.05, (0.5, 0.0)
_FARTHEST = 1_000_000  # times the range between the deciles; the rest would look constant
_FIRST_CELLS = 2**20  # of the first rows' matrices that are worked on at once


@dataclasses.dataclass(kw_only=True)
class Coefficients(Real):
    """An intercept and slopes for each transition that `is_free`, and zeros for the others."""

    is_free: Array
    n_terms: int

    def check(self, name: str, value: ArrayLike, sizes: Sizes) -> Array:
        return super().check(name, value, sizes | {TERMS: self.n_terms})

    def check_values(self, name: str, array: Array, sizes: Sizes) -> Array:
        check_zeros(name, np.any(array, axis=-1), self.is_free)
        return array

    def n_free(self, shape: tuple[int, ...]) -> int:
        return int(self.is_free.sum()) * shape[-1]

    def chart(self, array: Array) -> charts.Chart:
        return charts.entrywise(array, np.where(self.distinct(array), math.inf, 0))

    def distinct(self, array: Array) -> Array:
        return np.broadcast_to(self.is_free[..., None], array.shape)


class DrivenChain(SweptChain):
    """A chain whose moves have `coefficients` for one and the scaled inputs, a row's last columns.

    Without `log_start`, a sequence begins in the stationary distribution of its first row.
    """

    def __init__(
        self,
        log_start: Array | None,
        *,
        allowed: Array,
        coefficients: Array,
        centres: Array,
        scales: Array,
    ) -> None:
        self.allowed, self.coefficients = allowed, coefficients
        self.centres, self.scales, self.start_has_inputs = centres, scales, log_start is None
        at_means = self.log_matrices(centres)
        super().__init__(
            kernels.log_stationary(at_means) if log_start is None else log_start, at_means
        )

    def starting_with(self, log_start: Array) -> Self:
        chain = super().starting_with(log_start)
        chain.start_has_inputs = False
        return chain

    def regressors(self, inputs: Array) -> Array:
        """Return one and the scaled inputs, along the last axis."""
        return np.insert((inputs - self.centres) / self.scales, 0, 1.0, axis=-1)

    def log_matrices(self, inputs: Array) -> Array:
        logits = np.einsum("ija,...a->...ij", self.coefficients, self.regressors(inputs))
        logits = np.where(self.allowed, logits, -np.inf)
        logits -= logits.max(axis=-1, keepdims=True)
        with np.errstate(under="ignore"):
            return logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)

    def next_states(self, before: Array | None, rows: Array) -> Array:
        if before is None:
            return np.exp(self.log_starts(Dataset(rows, accept="any")))
        matrices = np.exp(self.log_matrices(rows[:, -len(self.centres) :]))
        return np.einsum("ti,tij->tj", before, matrices)

    def moves(self) -> kernels.Moves:
        return kernels.Moves(
            allowed=self.allowed,
            coefficients=self.coefficients,
            centres=self.centres,
            scales=self.scales,
        )

    def log_starts(self, rows: Dataset) -> Array:
        if not self.start_has_inputs:
            return super().log_starts(rows)
        parts = self._in_parts(self._first_inputs(rows))
        return np.concatenate(
            [kernels.log_stationary(self.log_matrices(inputs)) for inputs in parts]
        )

    def _first_inputs(self, rows: Dataset) -> Array:
        return np.asarray(rows.X[rows.bounds[:-1]][:, -len(self.centres) :], float)

    def _in_parts(self, by_sequence: Array) -> list[Array]:
        size = max(_FIRST_CELLS // len(self.allowed) ** 3, 1)
        return np.split(by_sequence, range(size, len(by_sequence), size))

    def summary(self, rows: Dataset, starts: Array, moves: Summary, stays: list[Array]) -> Summary:
        if self.start_has_inputs:
            parts = zip(
                self._in_parts(self._first_inputs(rows)), self._in_parts(starts), strict=True
            )
            for inputs, own in parts:
                self._add_start_terms(moves, inputs, own)
        return moves | _anchors(self.coefficients, moves["transitions"].sum(axis=1) + len(starts))

    def _add_start_terms(self, moves: Summary, inputs: Array, starts: Array) -> None:
        """Add the gradient of the first states' log-probabilities, and a bound on their curvature.

        By the Markov chain tree theorem, a stationary probability is a ratio of two sums over
        ways to pick one move out of each state. The numerator's logarithm is convex. The
        denominator's curves by the covariance of the K picks, at most K times that of each.
        """
        n, logs, z = len(self.allowed), self.log_matrices(inputs), self.regressors(inputs)
        with np.errstate(under="ignore"):
            matrices, shares = np.exp(logs), np.exp(kernels.log_stationary(logs))
            times, is_move = kernels.passage_times(matrices, shares), 1 - np.eye(n)
            slopes = kernels.start_gradient(starts, matrices, shares, times) * is_move
            picks = shares[..., None] * matrices * (1 + times.swapaxes(-1, -2)) * is_move
            spreads = n * picks[..., None] * (np.eye(n) - picks[..., None, :])
            moves["gradient"] += np.einsum("sij,sa->ija", slopes, z)
            moves["information"] += np.einsum("sijl,sa,sb->ijalb", spreads, z, z)


def _anchors(coefficients: Array, weights: Array) -> Summary:
    """Return where derivatives were taken, in a form that adds up over batches."""
    return {"anchor weights": weights, "anchors": weights[:, None, None] * coefficients}


@dataclasses.dataclass(kw_only=True)
class Driven(Swept):
    """A move from i to j has the softmax weight exp(a + b · z), and staying has the weight one.

    z is the last `n_inputs` columns of the row that is entered. The M-step is one step of Newton's
    method, shortened so that it cannot lower the likelihood.
    """

    n_inputs: int
    allowed: Array
    is_stationary: bool

    def layout(self) -> Layout:
        is_free = self.allowed & ~np.eye(len(self.allowed), dtype=bool)
        derived: Layout = {"initial": Simplex((STATES,), Role.DERIVED)}
        return (derived if self.is_stationary else self.initial.layout("starts")) | {
            COEFFICIENTS: Coefficients(
                (STATES, STATES, TERMS), is_free=is_free, n_terms=1 + self.n_inputs
            ),
            CENTRES: Real((self.n_inputs,), Role.FIXED),
            SCALES: Positive((self.n_inputs,), Role.FIXED),
        }

    def numbers_states(self) -> bool:
        return tells_states_apart(self.allowed)

    def defaults(self, data: Data, n_states: int) -> Parameters:
        inputs = data.of_columns(self._inputs(data))
        lowest, highest = ranges_of(inputs)[:2]
        usual = spread_of(inputs).middle_ranges
        if ((usual > 0) & (highest - lowest > _FARTHEST * usual)).any():
            raise ValueError(
                f"A transition input has a value over {_FARTHEST:,} times as far out as its usual "
                "ones. If that stands for a missing value, replace it, or else transform the input."
            )
        centres = np.clip(inputs.means, lowest, highest)
        scales = np.maximum(highest - centres, centres - lowest)
        return {CENTRES: centres, SCALES: np.where(scales > 0, scales, 1.0)}

    def _inputs(self, data: Data) -> slice:
        return slice(data.n_features - self.n_inputs, data.n_features)

    def resumed(
        self, parameters: Parameters, past: Summary, batch: Batch
    ) -> tuple[Parameters, Summary]:
        """Widen the scales if a batch outgrows them, since the safety of a step rests on them.

        Earlier derivatives say little of a new range, or after a long step. Their batches then
        stand only as a parabola about the present coefficients.
        """
        lowest, highest = ranges_of(batch.data.of_columns(self._inputs(batch.data)))[:2]
        centres, before = parameters[CENTRES], parameters[SCALES]
        reach = np.maximum(highest - centres, centres - lowest)
        has_varied = np.einsum("ijaja->a", past["information"])[1:] > 0 if past else True
        scales = np.where(reach > _OUTGROWN * before * has_varied, reach, before)
        is_near = (
            bool(past) and np.vdot(np.multiply(*self._newton(past)), past["gradient"]) < _LONG_STEP
        )
        if not past or (is_near and np.array_equal(scales, before)):
            return {SCALES: scales}, past
        ratios = np.r_[1, before / scales]
        information = past["information"] * ratios[:, None, None] * ratios
        at_rest = self._at_rest(_scaled({**parameters, SCALES: scales}), past)
        return {SCALES: scales}, past | at_rest | {"information": information}

    def start(self, given: Parameters, start: Start) -> Parameters:
        first = {
            "initial": np.full(start.n_states, 1 / start.n_states),
            COEFFICIENTS: self._without_slopes(self.first_matrix(start)),
        }
        own = {name: value for name, value in first.items() if name not in given}
        return own | self._derived({**given, **own})

    def _without_slopes(self, weights: Array) -> Array:
        logs = log(np.maximum(weights, NO_DATA))
        coefficients = np.zeros((*weights.shape, 1 + self.n_inputs))
        coefficients[..., 0] = np.where(self.allowed, logs - np.diagonal(logs)[:, None], 0)
        return coefficients

    def _derived(self, parameters: Parameters) -> dict[str, Array]:
        return {"initial": np.exp(self.pack(parameters).log_start)} if self.is_stationary else {}

    def pack(self, parameters: Parameters) -> DrivenChain:
        return DrivenChain(
            None if self.is_stationary else self.initial.logs(parameters),
            allowed=self.allowed,
            coefficients=_scaled(parameters),
            centres=parameters[CENTRES],
            scales=parameters[SCALES],
        )

    def summarise(self, assignment: Assignment) -> Summary:
        summary = super().summarise(assignment)
        return summary | self._at_rest(self._without_slopes(summary["transitions"]), summary)

    def _at_rest(self, coefficients: Array, counts: Summary) -> Summary:
        """Return the part of a summary that makes the M-step give these scaled coefficients."""
        return _anchors(coefficients, counts["transitions"].sum(axis=1)) | {
            "gradient": np.zeros_like(coefficients),
            "information": np.zeros(coefficients.shape + coefficients.shape[1:]),
        }

    def agreement(self, parameters: Parameters, summary: Summary) -> float:
        at_means = np.exp(self.pack(parameters).log_transitions)
        return super().agreement({**parameters, "transitions": at_means}, summary)

    def relaxed(self) -> Markov:
        return plain_chain(self.allowed)

    def hedged(self, summary: Summary) -> Summary:
        return summary if self.is_stationary else super().hedged(summary)

    def update(self, parameters: Parameters, summary: Summary, frozen: Frozen) -> Parameters:
        return self._updated(parameters, summary, frozen, caution=1.0)

    def bolder(self, parameters: Parameters, summary: Summary, frozen: Frozen) -> list[Parameters]:
        # One far input sets the bound, although its row soon has no curvature left.
        if COEFFICIENTS in frozen or self._newton(summary)[1].min() > _TIMID_SHARE:
            return []
        return [self._updated(parameters, summary, frozen, caution) for caution in _CAUTIONS]

    def _updated(
        self, parameters: Parameters, summary: Summary, frozen: Frozen, caution: float
    ) -> Parameters:
        updated: dict[str, Array] = {}
        if not self.is_stationary and "initial" not in frozen:
            updated.update(self.initial.update(parameters, summary["starts"]))
        if COEFFICIENTS not in frozen:
            weights = summary["anchor weights"][:, None, None]
            steps, shares = self._newton(summary)
            moved = summary["anchors"] / np.maximum(weights, NO_DATA) + steps * shares**caution
            moved = _unscaled(moved * self.allowed[..., None], parameters)
            updated[COEFFICIENTS] = np.where(weights > NO_DATA, moved, parameters[COEFFICIENTS])
        return updated | self._derived({**parameters, **updated})

    def _newton(self, summary: Summary) -> tuple[Array, Array]:
        """Return each state's Newton step, and the share of it that is safe.

        Along a step that spreads the logits by up to R, the curvature grows by at most exp(R). So
        the share log(1 + R) / R of it is certain to gain (Bach, 2010).
        """
        gradient = summary["gradient"]
        n, size = len(gradient), gradient[0].size
        information = summary["information"].reshape(n, size, size)
        steps = _newton_steps(information, gradient.reshape(n, size)).reshape(gradient.shape)
        spreads = np.abs(steps[:, :, None] - steps[:, None]).sum(axis=-1).max(axis=(1, 2))
        if self.is_stationary:  # the start term joins the states
            spreads[:] = spreads.sum()
        spreads = np.maximum(spreads, NO_DATA)
        return steps, (np.log1p(spreads) / spreads)[:, None, None]

    def gradient(self, parameters: Parameters, summary: Summary) -> Parameters:
        slopes = summary["gradient"].copy()
        slopes[..., 1:] = (
            slopes[..., 1:] * parameters[SCALES] + slopes[..., :1] * parameters[CENTRES]
        )
        if self.is_stationary:
            return {COEFFICIENTS: slopes}
        return {COEFFICIENTS: slopes, **self.initial.gradient(parameters, summary["starts"])}

    def implied_summary(self, parameters: Parameters, like: Summary | None = None) -> Summary:
        chain = self.pack(parameters)
        at_means = {
            "initial": np.exp(chain.log_start),
            "transitions": np.exp(chain.log_transitions),
        }
        counts = super().implied_summary(at_means, like)
        summary = counts | self._at_rest(chain.coefficients, counts)
        return summary if like is None else summary | {"information": like["information"]}

    def reordered(self, summary: Summary, order: Array) -> Summary:
        pairs = np.ix_(order, order)
        return super().reordered(summary, order) | {
            "anchor weights": summary["anchor weights"][order],
            "anchors": summary["anchors"][pairs],
            "gradient": summary["gradient"][pairs],
            "information": summary["information"][pairs][:, :, :, order],
        }

    def long_run(self, parameters: Parameters) -> Array:
        raise ValueError(
            "With transition_inputs, the stationary distribution depends on the inputs, so the "
            "model has none of its own."
        )


def _scaled(parameters: Parameters) -> Array:
    """Return the coefficients of the scaled inputs."""
    intercepts, slopes = np.split(parameters[COEFFICIENTS], [1], axis=-1)
    at_means = intercepts + (slopes * parameters[CENTRES]).sum(axis=-1, keepdims=True)
    return np.concatenate((at_means, slopes * parameters[SCALES]), axis=-1)


def _unscaled(coefficients: Array, parameters: Parameters) -> Array:
    """Return the coefficients of the inputs as the user has them."""
    slopes = coefficients[..., 1:] / parameters[SCALES]
    at_zero = coefficients[..., :1] - (slopes * parameters[CENTRES]).sum(axis=-1, keepdims=True)
    return np.concatenate((at_zero, slopes), axis=-1)


def _newton_steps(information: Array, gradients: Array) -> Array:
    """Solve a system for each state. Directions without curvature take no step."""
    curvatures = np.diagonal(information, axis1=1, axis2=2)
    least = math.sqrt(NO_DATA)
    units = np.where(curvatures > least, np.maximum(curvatures, least) ** -0.5, 0)
    with np.errstate(under="ignore"):
        values, vectors = np.linalg.eigh(information * units[:, :, None] * units[:, None])
        along = np.einsum("sij,si->sj", vectors, gradients * units)
        along = np.where(values > _FLAT, along / np.maximum(values, _FLAT), 0)
        return np.einsum("sij,sj->si", vectors, along) * units
