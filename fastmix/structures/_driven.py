"""A chain whose transition probabilities depend on inputs, by multinomial logistic regression."""

import dataclasses
import functools

import numpy as np

from fastmix._core.dataset import Data, Dataset
from fastmix._core.independent import Assignment
from fastmix._core.parameters import STATES, Layout, Parameters, Role, Simplex
from fastmix._core.parts import Batch, Frozen, Start
from fastmix._core.statistics import Summary
from fastmix._core.validation import Array
from fastmix._kernels import kernels
from fastmix.structures._allowed import tells_states_apart
from fastmix.structures._logit import Logit
from fastmix.structures._markov import Markov, plain_chain
from fastmix.structures._swept import Swept, VaryingChain

_FIRST_CELLS = 2**20  # of the first rows' matrices that are worked on at once


class DrivenChain(VaryingChain):
    """A chain whose moves are a `logit` of a row's last columns, with these `parameters`.

    Without `log_start`, a sequence begins in the stationary distribution of its first row.
    """

    def __init__(self, log_start: Array | None, logit: Logit, parameters: Parameters) -> None:
        self.logit, self.parameters = logit, logit.own(parameters)
        matrices = functools.partial(logit.kernel, self.parameters)
        super().__init__(np.empty(0), matrices, usual_inputs=parameters[logit.centres])
        self.start_has_inputs = log_start is None
        self.log_start = (
            kernels.log_stationary(self.log_transitions) if log_start is None else log_start
        )

    @property
    def _is_stationary(self) -> bool:
        return self.start_has_inputs and self.first_states is None

    def log_starts(self, rows: Dataset) -> Array:
        if not self._is_stationary:
            return super().log_starts(rows)
        parts = self._in_parts(self._first_inputs(rows))
        return np.concatenate(
            [kernels.log_stationary(self.log_matrices(inputs)) for inputs in parts]
        )

    def _first_inputs(self, rows: Dataset) -> Array:
        return np.asarray(rows.X[rows.bounds[:-1]][:, -self.n_inputs :], float)

    def _in_parts(self, by_sequence: Array) -> list[Array]:
        size = max(_FIRST_CELLS // len(self.log_start) ** 3, 1)
        return np.split(by_sequence, range(size, len(by_sequence), size))

    def summary(self, rows: Dataset, starts: Array, moves: Summary, stays: list[Array]) -> Summary:
        if self._is_stationary:
            parts = zip(
                self._in_parts(self._first_inputs(rows)), self._in_parts(starts), strict=True
            )
            for inputs, own in parts:
                self._add_start_terms(moves, inputs, own)
        # A state that is never left still has a weight, for the sake of those terms.
        counts = moves["transitions"] + len(starts) * np.eye(len(self.log_start))
        scaled = self.logit.kernel(self.parameters).scaled_coefficients
        return moves | self.logit.summary(scaled, counts, moves)

    def _add_start_terms(self, moves: Summary, inputs: Array, starts: Array) -> None:
        """Add the gradient of the first states' log-probabilities, and a bound on their curvature.

        By the Markov chain tree theorem, a stationary probability is a ratio of two sums over
        ways to pick one move out of each state. The numerator's logarithm is convex. The
        denominator's curves by the covariance of the K picks, at most K times that of each.
        """
        n, logs = len(self.log_start), self.log_matrices(inputs)
        centres, scales = self.parameters[self.logit.centres], self.parameters[self.logit.scales]
        z = np.insert((inputs - centres) / scales, 0, 1.0, axis=-1)
        with np.errstate(under="ignore"):
            matrices, shares = np.exp(logs), np.exp(kernels.log_stationary(logs))
            times, is_move = kernels.passage_times(matrices, shares), 1 - np.eye(n)
            slopes = kernels.start_gradient(starts, matrices, shares, times) * is_move
            picks = shares[..., None] * matrices * (1 + times.swapaxes(-1, -2)) * is_move
            spreads = n * picks[..., None] * (np.eye(n) - picks[..., None, :])
            moves["gradient"] += np.einsum("sij,sa->ija", slopes, z)
            moves["information"] += np.einsum("sijl,sa,sb->ijalb", spreads, z, z)


@dataclasses.dataclass(kw_only=True)
class Driven(Swept):
    """A move from i to j has the softmax weight exp(a + b · z), and staying has the weight one.

    z is the last columns of the row that is entered.
    """

    moves: Logit
    is_stationary: bool

    def layout(self) -> Layout:
        derived: Layout = {"initial": Simplex((STATES,), Role.DERIVED)}
        initial = derived if self.is_stationary else self.initial.layout("starts")
        return initial | self.moves.layout()

    def numbers_states(self) -> bool:
        return tells_states_apart(self.moves.allowed)

    def defaults(self, data: Data, n_states: int) -> Parameters:
        return self.moves.defaults(data)

    def resumed(
        self, parameters: Parameters, past: Summary, batch: Batch
    ) -> tuple[Parameters, Summary]:
        return self.moves.resumed(parameters, past, batch, "transitions")

    def start(self, given: Parameters, start: Start) -> Parameters:
        first = {
            "initial": np.full(start.n_states, 1 / start.n_states),
            self.moves.coefficients: self.moves.without_slopes(self.first_matrix(start)),
        }
        own = {name: value for name, value in first.items() if name not in given}
        return self._with_derived(given, own)

    def _with_derived(self, parameters: Parameters, new: Parameters) -> Parameters:
        if not self.is_stationary:
            return new
        return {**new, "initial": np.exp(self.pack({**parameters, **new}).log_start)}

    def pack(self, parameters: Parameters) -> DrivenChain:
        log_start = None if self.is_stationary else self.initial.logs(parameters)
        return DrivenChain(log_start, self.moves, parameters)

    def summarise(self, assignment: Assignment) -> Summary:
        summary = super().summarise(assignment)
        counts = summary["transitions"]
        return summary | self.moves.summary(self.moves.without_slopes(counts), counts)

    def _at_means(self, parameters: Parameters) -> Parameters:
        """Return the parameters of the plain chain that this one is at the inputs' means."""
        chain = self.pack(parameters)
        return {"initial": np.exp(chain.log_start), "transitions": np.exp(chain.log_transitions)}

    def agreement(self, parameters: Parameters, summary: Summary) -> float:
        return super().agreement(self._at_means(parameters), summary)

    def relaxed(self) -> Markov:
        return plain_chain(self.moves.allowed)

    def hedged(self, summary: Summary) -> Summary:
        return summary if self.is_stationary else super().hedged(summary)

    def update(self, parameters: Parameters, summary: Summary, frozen: Frozen) -> Parameters:
        updated = dict(self.moves.update(parameters, summary, frozen))
        if not self.is_stationary and "initial" not in frozen:
            updated.update(self.initial.update(parameters, summary["starts"]))
        return self._with_derived(parameters, updated)

    def bolder(self, parameters: Parameters, summary: Summary, frozen: Frozen) -> list[Parameters]:
        steps = self.moves.bolder(parameters, summary, frozen)
        return [self._with_derived(parameters, step) for step in steps]

    def gradient(self, parameters: Parameters, summary: Summary) -> Parameters:
        slopes = self.moves.gradient(parameters, summary)
        if self.is_stationary:
            return slopes
        return {**slopes, **self.initial.gradient(parameters, summary["starts"])}

    def implied_summary(self, parameters: Parameters, like: Summary | None = None) -> Summary:
        counts = super().implied_summary(self._at_means(parameters), like)
        return counts | self.moves.implied_summary(parameters, counts["transitions"], like)

    def reordered(self, summary: Summary, order: Array) -> Summary:
        return super().reordered(summary, order) | self.moves.reordered(summary, order)

    def long_run(self, parameters: Parameters) -> Array:
        raise ValueError(
            "With transition_inputs, the stationary distribution depends on the inputs, so the "
            "model has none of its own. Use stationary_probabilities."
        )
