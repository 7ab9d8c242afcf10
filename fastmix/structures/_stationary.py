"""A Markov chain that begins in its stationary distribution."""

import dataclasses

import numpy as np

from fastmix._core.dataset import Dataset
from fastmix._core.parameters import STATES, Layout, Parameters, Role, Simplex
from fastmix._core.parts import Frozen, Sampler, Start
from fastmix._core.statistics import Summary
from fastmix._core.validation import Array, log
from fastmix._kernels import kernels
from fastmix.structures._markov import Markov
from fastmix.structures._passes.chain import Chain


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
        return Chain(kernels.log_stationary(log_transitions), log_transitions)

    def pack_expected(self, parameters: Parameters) -> Chain:
        return self.pack(parameters)

    def compiled(
        self, parameters: Parameters, family: kernels.CompiledFamily, rows: Dataset, frozen: Frozen
    ) -> kernels.CompiledModel | None:
        return self.compiled_as(kernels.CompiledStationaryChain, parameters, family, rows, frozen)

    def relaxed(self) -> Markov:
        return Markov(self.initial, self.transitions, self.uneven_start)

    def hedged(self, summary: Summary) -> Summary:
        return summary

    def update(self, parameters: Parameters, summary: Summary, frozen: Frozen) -> Parameters:
        transitions = parameters["transitions"]
        if "transitions" not in frozen:
            prior = self.transitions.concentrations(transitions.shape)
            rule = kernels.StationaryUpdate(len(transitions), prior)
            transitions = rule.apply(summary["starts"], summary["transitions"], transitions)
        return _with_initial(transitions)

    def gradient(self, parameters: Parameters, summary: Summary) -> Parameters:
        transitions = parameters["transitions"]
        shares = _with_initial(transitions)["initial"]
        times = kernels.passage_times(transitions, shares)
        pulls = kernels.start_gradient(summary["starts"], transitions, shares, times)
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
    return {"initial": np.exp(kernels.log_stationary(log(transitions))), "transitions": transitions}
