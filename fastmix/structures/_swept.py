"""What chains share whose passes are sweeps."""

import dataclasses

import numpy as np

from fastmix._core.dataset import Data
from fastmix._core.expectation import expect
from fastmix._core.parameters import Parameters
from fastmix._core.parts import Family
from fastmix._core.statistics import Statistics
from fastmix._core.validation import Array, log
from fastmix.structures._markov import Markov
from fastmix.structures._passes.sweep import SweptChain, unobserved


@dataclasses.dataclass
class Swept(Markov):
    """A chain with inputs or durations."""

    def pack(self, parameters: Parameters) -> SweptChain:
        raise NotImplementedError

    def pack_expected(self, parameters: Parameters) -> SweptChain:
        return self.pack(parameters)

    def expect(self, parameters: Parameters, family: Family, data: Data) -> Statistics:
        emission = family.pack_expected(parameters, missing=data.accept == "missing")
        sums, summary = expect(self.pack(parameters).collect, emission, data)
        return Statistics(
            structure={"starts": sums.starts, **sums.transitions},
            family=summary,
            weight=data.total_weight,
            log_likelihood=sums.log_likelihood,
        )

    def sample_states(
        self,
        parameters: Parameters,
        inputs: Array,
        random_state: np.random.RandomState,
        *,
        first_state: int | None = None,
    ) -> Array:
        """Return the posterior of rows that say nothing, which is the chain itself."""
        chain = self.pack(parameters)
        n_states = len(chain.log_start)
        if first_state is not None:
            chain = chain.starting_with(log(np.eye(n_states)[first_state]))
        return chain.sample_paths(*unobserved(n_states, inputs), 1, random_state)[0]
