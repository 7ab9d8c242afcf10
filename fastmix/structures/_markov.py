"""Rows whose states form a Markov chain: a hidden Markov model."""

import bisect
import dataclasses
import functools
from typing import Self

import numpy as np

from fastmix._core.conjugate import cumulative_shares, normalised
from fastmix._core.dataset import Data, Dataset
from fastmix._core.expectation import check_possible, expect
from fastmix._core.independent import Assignment
from fastmix._core.parameters import STATES, Layout, Parameters
from fastmix._core.parts import Family, Frozen, Sampler, Start, Structure
from fastmix._core.sampling import NO_COLUMNS, sample_chain
from fastmix._core.statistics import Statistics, Summary
from fastmix._core.tables import Table
from fastmix._core.validation import Array
from fastmix._kernels import kernels
from fastmix.structures._allowed import AllowedTransitions, tells_states_apart
from fastmix.structures._passes.blocks import whole_sequence_edges
from fastmix.structures._passes.chain import Chain

_MOST_SQUARINGS = 1100  # 2 ** 1100 steps leave even a transition of 1e-308 behind
_SETTLED = 1e-13
_UNIFORM_SHARE = 0.05  # of a start's counts, since EM is slow to leave a probability near zero
# One sequence shows one first state. The next may begin in another, with this probability.
_LEAST_INITIAL = 1e-4
_FORBIDDEN = 1e-3  # what a zero counts as, when a numbering is judged


@dataclasses.dataclass
class Markov(Structure[Chain]):
    """A sequence's first state is drawn from `initial`, and each later one from `transitions`.

    Parameters
    ----------
    initial, transitions : Table
    uneven_start : bool
        Whether the first transitions are random. Emissions that start at random learn sooner
        from such a chain than from a uniform one.
    """

    initial: Table = dataclasses.field(default_factory=lambda: Table("initial", (STATES,)))
    transitions: Table = dataclasses.field(
        default_factory=lambda: Table("transitions", (STATES, STATES))
    )
    uneven_start: bool = False

    sequential = True

    def layout(self) -> Layout:
        return self.initial.layout("starts") | self.transitions.layout("transitions")

    def numbers_states(self) -> bool:
        table = self.transitions
        return isinstance(table, AllowedTransitions) and tells_states_apart(table.allowed)

    def defaults(self, data: Data, n_states: int) -> Parameters:
        n = n_states
        return {**self.initial.defaults((n,)), **self.transitions.defaults((n, n))}

    def start(self, given: Parameters, start: Start) -> Parameters:
        n, data = start.n_states, start.data
        return {
            **self.initial.start(given, lambda: np.full(n, 1 / n), len(data.bounds) - 1),
            **self.transitions.start(given, lambda: self.first_matrix(start), data.n_rows / n),
        }

    def first_matrix(self, start: Start) -> Array:
        """Return transitions with no entry near zero, which EM is slow to leave."""
        n = start.n_states
        if not self.uneven_start:
            return np.full((n, n), 1 / n)
        weights = start.random_state.uniform(0.5, 1.5, (n, n))
        if start.restart % 2 == 0:  # every other start favours staying, as real states do
            weights += n * np.eye(n)
        return normalised(weights)

    def pack(self, parameters: Parameters) -> Chain:
        return Chain(self.initial.logs(parameters), self.transitions.logs(parameters))

    def pack_expected(self, parameters: Parameters) -> Chain:
        """Return the chain of the E-step. If it is variational, its rows sum to less than one."""
        return Chain(
            self.initial.expected_logs(parameters), self.transitions.expected_logs(parameters)
        )

    def expect(self, parameters: Parameters, family: Family, data: Data) -> Statistics:
        emission = family.pack_expected(parameters, missing=data.accept == "missing")
        sums, summary = expect(self.pack_expected(parameters).collect, emission, data)
        return Statistics(
            structure={"starts": sums.starts, "transitions": sums.transitions},
            family=summary,
            weight=data.total_weight,
            log_likelihood=sums.log_likelihood,
        )

    def log_likelihood(self, parameters: Parameters, family: Family, data: Data) -> float:
        emission = family.pack_expected(parameters, missing=data.accept == "missing")
        scores = data.map(functools.partial(self.pack_expected(parameters).scores, emission))
        score = float(np.concatenate(scores).sum())
        check_possible(score)
        return score

    def compiled(
        self, parameters: Parameters, family: kernels.CompiledFamily, rows: Dataset, frozen: Frozen
    ) -> kernels.CompiledModel | None:
        if type(self) is not Markov:
            return None
        return self.compiled_as(kernels.CompiledChain, parameters, family, rows, frozen)

    def compiled_as(
        self,
        kind: type[kernels.CompiledChain],
        parameters: Parameters,
        family: kernels.CompiledFamily,
        rows: Dataset,
        frozen: Frozen,
    ) -> kernels.CompiledChain | None:
        """Do `compiled`, for a `kind` of chain that has these two tables."""
        first = parameters["transitions"]
        initial = self.initial.compiled(first.shape[:1], "starts", frozen)
        transitions = self.transitions.compiled(first.shape, "transitions", frozen)
        edges = whole_sequence_edges(rows.bounds)
        if initial is None or transitions is None or edges is None:
            return None
        return kind(initial, transitions, family, rows.rows, rows.bounds, edges, first)

    def posteriors(self, parameters: Parameters, family: Family, rows: Dataset) -> Array:
        emission = family.pack_expected(parameters, missing=rows.accept == "missing")
        return self.pack_expected(parameters).posteriors(emission, rows)[1]

    def summarise(self, assignment: Assignment) -> Summary:
        return counted_transitions(assignment)

    def agreement(self, parameters: Parameters, summary: Summary) -> float:
        pairs = (("initial", "starts"), ("transitions", "transitions"))
        return sum(
            float((summary[counts] * np.log(parameters[name] + _FORBIDDEN)).sum())
            for name, counts in pairs
        )

    def hedged(self, summary: Summary) -> Summary:
        return with_hedged_starts(summary)

    def update(self, parameters: Parameters, summary: Summary, frozen: Frozen) -> Parameters:
        updated: dict[str, Array] = {}
        if "initial" not in frozen:
            updated.update(self.initial.update(parameters, summary["starts"]))
        if "transitions" not in frozen:
            updated.update(self.transitions.update(parameters, summary["transitions"]))
        return updated

    def log_prior(self, parameters: Parameters) -> float:
        return self.initial.log_prior(parameters) + self.transitions.log_prior(parameters)

    def without_sparse_priors(self) -> Self:
        initial = self.initial.without_sparse_prior()
        transitions = self.transitions.without_sparse_prior()
        if initial is self.initial and transitions is self.transitions:
            return self
        return dataclasses.replace(self, initial=initial, transitions=transitions)

    def gradient(self, parameters: Parameters, summary: Summary) -> Parameters:
        return {
            **self.initial.gradient(parameters, summary["starts"]),
            **self.transitions.gradient(parameters, summary["transitions"]),
        }

    def implied_summary(self, parameters: Parameters, like: Summary | None = None) -> Summary:
        n_sequences = 1.0 if like is None else like["starts"].sum()
        departures = 1.0 if like is None else like["transitions"].sum(axis=1, keepdims=True)
        return {
            "starts": parameters["initial"] * n_sequences,
            "transitions": parameters["transitions"] * departures,
        }

    def shares(self, summary: Summary) -> Array:
        return normalised(summary["starts"] + summary["transitions"].sum(axis=0))

    def reordered(self, summary: Summary, order: Array) -> Summary:
        return {
            "starts": summary["starts"][order],
            "transitions": summary["transitions"][np.ix_(order, order)],
        }

    def mean_stays(self, parameters: Parameters, inputs: Array | None) -> Array:
        """Return the mean number of rows in each state's stays, were any `inputs` to last."""
        chain = self.pack(parameters)
        moves = np.exp(chain.log_transitions if inputs is None else chain.log_matrices(inputs))
        # Adding up the ways out keeps the digits that one minus the diagonal would lose.
        with np.errstate(divide="ignore", over="ignore"):
            return 1 / (moves * (1 - np.eye(moves.shape[-1]))).sum(axis=-1)

    def stay_probabilities(self, parameters: Parameters, longest: int) -> Array:
        """Return the probability that a stay has 1, 2, ... rows, shape (n_states, longest)."""
        leaving = np.minimum(1 / self.mean_stays(parameters, None)[:, None], 1)
        return leaving * (1 - leaving) ** np.arange(longest)

    def long_run(self, parameters: Parameters) -> Array:
        """Return the share of time that the chain spends in each state."""
        transitions = parameters["transitions"]
        return long_run_shares(parameters.get("initial", np.ones(len(transitions))), transitions)

    def sample_states(
        self,
        parameters: Parameters,
        inputs: Array,
        random_state: np.random.RandomState,
        *,
        first_state: int | None = None,
    ) -> Array:
        """Return one sequence's states, for a row of the chain's `inputs` each."""
        n_rows = len(inputs)
        return self.sample(parameters, n_rows, NO_COLUMNS, random_state, first_state=first_state)[1]

    def sample(
        self,
        parameters: Parameters,
        n_rows: int,
        draw: Sampler,
        random_state: np.random.RandomState,
        *,
        first_state: int | None = None,
    ) -> tuple[Array, Array]:
        """Return one sequence's rows and states."""
        thresholds = cumulative_shares(parameters["transitions"])
        state = first_state
        if state is None:
            initial = cumulative_shares(parameters["initial"]).tolist()
            state = bisect.bisect(initial, random_state.random_sample())
        return sample_chain(thresholds, state, n_rows, draw, random_state)


def counted_transitions(assignment: Assignment) -> Summary:
    """Count the first states and the transitions, and spread a little of each count evenly."""
    n, states, bounds = assignment.n_states, assignment.likeliest(), assignment.rows.bounds
    # A first state counts as a transition out of one more state.
    sources = np.empty(len(states), np.int64)
    sources[1:] = states[:-1]
    sources[bounds[:-1]] = n
    counts = np.bincount(sources * n + states, minlength=(n + 1) * n).reshape(n + 1, n)
    counts = (1 - _UNIFORM_SHARE) * counts + _UNIFORM_SHARE / n * counts.sum(axis=1, keepdims=True)
    return {"starts": counts[n], "transitions": counts[:n]}


def plain_chain(allowed: Array) -> Markov:
    """Return the chain with these moves, in which any state may also stay."""
    mask = allowed | np.eye(len(allowed), dtype=bool)
    return Markov(transitions=AllowedTransitions(allowed=mask), uneven_start=True)


def with_hedged_starts(summary: Summary) -> Summary:
    """Return the summary, with a small count for each state that no sequence began in."""
    starts = summary["starts"]
    return summary | {"starts": np.maximum(starts, _LEAST_INITIAL * starts.sum())}


def long_run_shares(initial: Array, transitions: Array) -> Array:
    """Return the share of time that a chain spends in each state, from the given first one."""
    # Staying put half the time removes periods. Squaring never subtracts, so even the smallest
    # transitions keep their precision.
    power = (transitions + np.eye(transitions.shape[-1])) / 2
    with np.errstate(under="ignore"):
        for _ in range(_MOST_SQUARINGS):
            previous, power = power, normalised(power @ power)
            if np.allclose(power, previous, rtol=_SETTLED, atol=0):
                break
        return normalised(initial @ power)
