"""A Markov chain that begins in its stationary distribution."""

import dataclasses

import numpy as np

from fastmix._core.conjugate import likeliest_shares, normalised
from fastmix._core.parameters import STATES, Layout, Parameters, Role, Simplex
from fastmix._core.parts import Frozen, Sampler, Start
from fastmix._core.statistics import NO_DATA, Summary
from fastmix._core.validation import Array, log
from fastmix.structures._markov import Markov, long_run_shares
from fastmix.structures._passes.chain import Chain

_MOST_STEPS = 200  # of one M-step. A few suffice unless the sequences are very short.
_MOST_HALVINGS = 20
_NEGLIGIBLE_GAIN = 1e-10  # in log-likelihood, for each sequence
_LEAST_FACTOR = 1e-3  # by which a step multiplies a transition, so that it can come back


@dataclasses.dataclass
class Stationary(Markov):
    """A chain whose `initial` probabilities follow from its `transitions`."""

    def layout(self) -> Layout:
        return super().layout() | {"initial": Simplex((STATES,), Role.DERIVED)}

    def start(self, given: Parameters, start: Start) -> Parameters:
        first = super().start(given, start)
        return {**first, **_with_initial({**given, **first}["transitions"])}

    def pack(self, parameters: Parameters) -> Chain:
        log_transitions = self.transitions.logs(parameters)
        return Chain(log_stationary(log_transitions), log_transitions)

    def pack_expected(self, parameters: Parameters) -> Chain:
        return self.pack(parameters)

    def relaxed(self) -> Markov:
        return Markov(self.initial, self.transitions, self.uneven_start)

    def hedged(self, summary: Summary) -> Summary:
        return summary

    def update(self, parameters: Parameters, summary: Summary, frozen: Frozen) -> Parameters:
        transitions = parameters["transitions"]
        if "transitions" not in frozen:
            counts = summary["transitions"] + (
                self.transitions.concentrations(transitions.shape) - 1
            )
            transitions = _maximised(summary["starts"], counts, transitions)
        return _with_initial(transitions)

    def gradient(self, parameters: Parameters, summary: Summary) -> Parameters:
        transitions = parameters["transitions"]
        shares = _with_initial(transitions)["initial"]
        times = passage_times(transitions, shares)
        pulls = start_gradient(summary["starts"], transitions, shares, times)
        return self.transitions.gradient(parameters, summary["transitions"] + pulls)

    def sample(
        self,
        parameters: Parameters,
        n_rows: int,
        draw: Sampler,
        random_state: np.random.RandomState,
        *,
        first_state: int | None = None,
    ) -> tuple[Array, Array]:
        current = _with_initial(parameters["transitions"])
        return super().sample(current, n_rows, draw, random_state, first_state=first_state)


def _with_initial(transitions: Array) -> Parameters:
    return {"initial": np.exp(log_stationary(log(transitions))), "transitions": transitions}


def log_stationary(log_transitions: Array) -> Array:
    """Return the logarithms of the stationary distribution of each matrix, shape (..., K).

    States are eliminated one by one without a subtraction (Grassmann, Taksar and Heyman), so the
    smallest transitions keep their precision. A chain with several stationary distributions gets
    the one that it reaches from a uniform start.
    """
    logs, n = log_transitions.copy(), log_transitions.shape[-1]
    shares = np.zeros(logs.shape[:-1])
    with np.errstate(invalid="ignore", under="ignore"):
        for k in range(n - 1, 0, -1):
            logs[..., :k, k] -= np.logaddexp.reduce(logs[..., k, :k], axis=-1, keepdims=True)
            if k > 1:
                detours = logs[..., :k, k, None] + logs[..., k, None, :k]
                logs[..., :k, :k] = np.logaddexp(logs[..., :k, :k], detours)
        for k in range(1, n):
            shares[..., k] = np.logaddexp.reduce(shares[..., :k] + logs[..., :k, k], axis=-1)
        shares -= np.logaddexp.reduce(shares, axis=-1, keepdims=True)
    if np.isnan(shares).any():  # some state cannot reach the first
        for index in map(tuple, np.argwhere(np.isnan(shares).any(axis=-1))):
            shares[index] = log(long_run_shares(np.ones(n), np.exp(log_transitions[index])))
    return shares


def passage_times(transitions: Array, shares: Array) -> Array:
    """Return the mean number of steps from each state to each other, shape (..., K, K).

    `shares` is the stationary distribution. Where a time is infinite, the result is zero.
    """
    n = transitions.shape[-1]
    identity = np.eye(n)
    moves = transitions * (1 - identity)
    with np.errstate(all="ignore"):
        # Counting only real moves keeps the system well scaled however sticky the states are.
        rates = np.maximum(moves.sum(axis=-1, keepdims=True), NO_DATA)
        steps = (1 - identity / shares[..., None]) / rates
        try:
            times = np.linalg.solve(identity - moves / rates + 1 / n, steps)
        except np.linalg.LinAlgError:
            return np.zeros_like(transitions)
        times -= np.diagonal(times, axis1=-2, axis2=-1)[..., None, :]
    return np.where(np.isfinite(times), times, 0.0)


def start_gradient(starts: Array, transitions: Array, shares: Array, times: Array) -> Array:
    """Return the gradient of ``starts @ log(shares)`` in the logits of each row of transitions."""
    distances = (times @ starts[..., None])[..., 0]  # from each state to the first states
    nearer = distances[..., :, None] - distances[..., None, :]
    flows = shares[..., None] * transitions * nearer
    return flows - transitions * flows.sum(axis=-1, keepdims=True)


def _maximised(starts: Array, counts: Array, previous: Array) -> Array:
    """Return the transitions that make the counts and the first states likeliest. Zeros stay.

    Each step multiplies a transition by the ratio of the positive to the negative terms of its
    gradient, which without first states would give the count ratios at once.
    """
    counts = counts * (previous > 0)
    is_counted, is_first = counts > NO_DATA, starts > NO_DATA

    def evaluate(transitions: Array) -> tuple[float, Array]:
        logs = log(transitions)
        log_shares = log_stationary(logs)
        value = counts[is_counted] @ logs[is_counted] + starts[is_first] @ log_shares[is_first]
        return value, np.exp(log_shares)

    # As if each first state had been entered from the long run, so that none is ruled out.
    entries = np.outer(normalised(counts.sum(axis=1) + starts + NO_DATA), starts)
    current = likeliest_shares(counts + entries, previous)
    value, shares = evaluate(current)
    departures, negligible = counts.sum(axis=1, keepdims=True), _NEGLIGIBLE_GAIN * starts.sum()
    for _ in range(_MOST_STEPS):
        gradient = start_gradient(starts, current, shares, passage_times(current, shares))
        rise = counts + np.maximum(gradient, 0) + NO_DATA
        fall = departures * current + np.maximum(-gradient, 0) + NO_DATA
        proposal = normalised(current * np.maximum(rise / fall, _LEAST_FACTOR))
        for _ in range(_MOST_HALVINGS):
            reached, reached_shares = evaluate(proposal)
            if reached >= value - negligible:
                break
            proposal = (proposal + current) / 2
        else:
            break
        has_settled = not reached > value + negligible
        current, value, shares = proposal, reached, reached_shares
        if has_settled:
            break
    return current if value >= evaluate(previous)[0] - negligible else previous
