"""A chain that stays in each state for a duration of its own, and then moves to another."""

import dataclasses
import functools
import math

import numpy as np

from fastmix._core.dataset import Data, Dataset
from fastmix._core.emissions import Emission
from fastmix._core.independent import Assignment
from fastmix._core.model import Model, Step
from fastmix._core.parameters import Layout, Parameters
from fastmix._core.parts import Family, Frozen, Start
from fastmix._core.statistics import Summary, of_states
from fastmix._core.validation import Array
from fastmix._kernels import kernels
from fastmix.structures._allowed import AllowedTransitions
from fastmix.structures._durations import (
    PROBABILITIES,
    Durations,
    TableDurations,
)
from fastmix.structures._markov import Markov, long_run_shares, plain_chain
from fastmix.structures._passes.overlaps import Recursion
from fastmix.structures._passes.sweep import SweptChain
from fastmix.structures._swept import Swept

# In the test of a table's length: the steps of EM for a rival, and the nats by which it must win.
_RIVAL_STEPS, _CLEARLY = 10, 10.0
_FURTHER_SHARE = 0.25  # of the stays, with which the second half of a longer table starts
# In lockstep: the fewest rows in half a warm-up, and about what a step takes.
_LEAST_WARM_UP, _VECTORS_PER_STATE, _WORK_PER_AGE = 64, 8, 4


class SemiMarkovChain(SweptChain):
    """A chain whose transitions follow stays of some `durations`, which have these `parameters`."""

    def __init__(
        self, log_start: Array, log_transitions: Array, durations: Durations, parameters: Parameters
    ) -> None:
        super().__init__(log_start, log_transitions)
        self.durations = durations
        self.parameters = {name: parameters[name] for name in durations.layout()}

    def next_states(self, before: Array | None, rows: Array) -> Array:
        raise ValueError(
            "A stream has no surprise with durations, since its probabilities do not tell how "
            "long a stay has lasted. Use the model's residuals on the rows so far."
        )

    def stays(self) -> kernels.Stays:
        return kernels.Stays(
            tabulate=functools.partial(self.durations.tabulate, self.parameters),
            tolerances=self.durations.tolerances(self.parameters),
            longest=self.durations.longest,
        )

    def recursion(self) -> Recursion:
        n, longest, group = len(self.log_start), self.durations.longest, kernels.STAY_GROUP
        tolerances = self.durations.tolerances(self.parameters)
        usual = longest or self.durations.means(self.parameters).max()

        @functools.cache
        def probabilities(n_steps: int) -> dict[str, Array]:
            logs = self.durations.tabulate(self.parameters, longest or n_steps)
            with np.errstate(under="ignore"):
                return {"transitions": np.exp(self.log_transitions), "tables": np.exp(logs)}

        def lanes(n_steps: int) -> kernels.LaneStays:
            return kernels.LaneStays(
                **probabilities(n_steps), tolerances=tolerances, capacity=n_steps
            )

        return Recursion(
            lanes,
            group=group,
            least_warm_up=2 * group * math.ceil(max(2 * usual, _LEAST_WARM_UP) / group),
            vectors_per_step=_VECTORS_PER_STATE * n,
            work_per_row=_WORK_PER_AGE * n * (n + math.ceil(usual) + _LEAST_WARM_UP),
        )

    def summary(self, rows: Dataset, starts: Array, moves: Summary, stays: list[Array]) -> Summary:
        counts = np.zeros(max((own.shape for own in stays), key=lambda shape: shape[-1]))
        for own in stays:
            counts[..., : own.shape[-1]] += own
        return moves | self.durations.completed(self.parameters, *counts)

    def forecast(self, emission: Emission, data: Data, inputs: Array) -> Array:
        return np.concatenate(data.map(functools.partial(self._ahead, emission, inputs.shape[1])))

    def _ahead(self, emission: Emission, n_steps: int, rows: Dataset) -> Array:
        """Carry each sequence on through rows that say nothing, since a stay's age matters."""
        messages = self.last_messages(emission, rows)
        ahead = np.empty((len(messages), n_steps, emission.n_states))
        sweep = self.resumed(np.empty((n_steps, 0)))
        for message, out in zip(messages, ahead, strict=True):
            sweep.restore(message)
            sweep.advance(0, n_steps, out)
        return ahead


@dataclasses.dataclass(kw_only=True)
class SemiMarkov(Swept):
    """A chain whose `transitions`, with a zero diagonal, follow stays of some `durations`.

    A sequence's first stay begins at its first row, and its last is cut off by its end.
    """

    durations: Durations

    def layout(self) -> Layout:
        return super().layout() | self.durations.layout()

    def start(self, given: Parameters, start: Start) -> Parameters:
        first = self.durations.start(given, start)
        own = {name: value for name, value in first.items() if name not in given}
        return {**super().start(given, start), **own}

    def pack(self, parameters: Parameters) -> SemiMarkovChain:
        log_start, log_transitions = (
            self.initial.logs(parameters),
            self.transitions.logs(parameters),
        )
        return SemiMarkovChain(log_start, log_transitions, self.durations, parameters)

    def summarise(self, assignment: Assignment) -> Summary:
        summary, states = super().summarise(assignment), assignment.likeliest()
        edges = _edges_of_stays(states, assignment.rows.bounds)
        extra_rows = np.diff(edges) - 1
        counts = np.zeros((assignment.n_states, extra_rows.max() + 1))
        np.add.at(counts, (states[edges[:-1]], extra_rows), 1)
        moves = summary["transitions"] * (1 - np.eye(assignment.n_states))
        return summary | {"transitions": moves} | self.durations.summarise(counts)

    def relaxed(self) -> Markov:
        assert isinstance(self.transitions, AllowedTransitions)
        return plain_chain(self.transitions.allowed)

    def check_fit(self, parameters: Parameters, family: Family, data: Data, given: Frozen) -> None:
        """Refuse a table that is too short, since the chain then flickers to end each long stay.

        That shows if a Markov chain, or a table of twice the length, is clearly likelier and finds
        a longer stay. A table that the user has given is meant as it is.
        """
        longest, n = self.durations.longest, len(parameters["initial"])
        if not 0 < longest < np.diff(data.bounds).max() or PROBABILITIES in given:
            return
        to_beat = self.log_likelihood(parameters, family, data) + _CLEARLY
        moves = (parameters["transitions"] + longest * np.eye(n)) / (1 + longest)
        markov = Model(n, Markov(), family, given - {"transitions"})
        rival, last = markov, _after_some_steps(markov, {**parameters, "transitions": moves}, data)
        if last.log_likelihood < to_beat:
            further = np.full((n, longest), _FURTHER_SHARE / longest)
            table = np.c_[(1 - _FURTHER_SHARE) * parameters[PROBABILITIES], further]
            longer = dataclasses.replace(self, durations=TableDurations(2 * longest))
            rival = Model(n, longer, family, given)
            last = _after_some_steps(rival, {**parameters, PROBABILITIES: table}, data)
        if last.log_likelihood > to_beat:
            found = max(data.map(functools.partial(_longest_stay, rival, last.after)))
            if found > longest:
                raise ValueError(
                    f"max_duration={longest} is too short: a state lasts for about {found} rows, "
                    "and the fit would have to break such stays up. Raise max_duration, or use "
                    "durations='negative_binomial', which has no limit."
                )

    def update(self, parameters: Parameters, summary: Summary, frozen: Frozen) -> Parameters:
        own = self.durations.update(parameters, summary, frozen)
        return {**super().update(parameters, summary, frozen), **own}

    def gradient(self, parameters: Parameters, summary: Summary) -> Parameters:
        own = self.durations.gradient(parameters, summary)
        return {**super().gradient(parameters, summary), **own}

    def implied_summary(self, parameters: Parameters, like: Summary | None = None) -> Summary:
        summary = super().implied_summary(parameters, like)
        n_stays = summary["starts"] + summary["transitions"].sum(axis=0)
        return summary | self.durations.implied_summary(parameters, n_stays)

    def shares(self, summary: Summary) -> Array:
        n_rows = self.durations.n_rows(summary)
        return n_rows / n_rows.sum()

    def reordered(self, summary: Summary, order: Array) -> Summary:
        return of_states(summary, order) | super().reordered(summary, order)

    def mean_stays(self, parameters: Parameters, inputs: Array | None) -> Array:
        return self.durations.means(parameters)

    def stay_probabilities(self, parameters: Parameters, longest: int) -> Array:
        logs = self.durations.tabulate(parameters, longest)[0, :, :longest]
        return np.pad(np.exp(logs), ((0, 0), (0, longest - logs.shape[1])))

    def long_run(self, parameters: Parameters) -> Array:
        # A Markov chain with the same moves and the same mean stays has the same shares.
        leaving = 1 / self.durations.means(parameters)
        matrix = np.diag(1 - leaving) + leaving[:, None] * parameters["transitions"]
        return long_run_shares(parameters["initial"], matrix)


def _edges_of_stays(states: Array, bounds: Array) -> Array:
    return np.union1d(np.flatnonzero(np.diff(states)) + 1, bounds)


def _after_some_steps(model: Model, parameters: Parameters, data: Data) -> Step:
    for _ in range(_RIVAL_STEPS):
        step = model.step(parameters, data)
        parameters = step.after
    return step


def _longest_stay(model: Model, parameters: Parameters, rows: Dataset) -> int:
    states = model.structure.posteriors(parameters, model.family, rows).argmax(axis=1)
    return int(np.diff(_edges_of_stays(states, rows.bounds)).max())
