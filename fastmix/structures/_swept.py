"""What chains share whose passes are sweeps."""

import dataclasses
from collections.abc import Callable

import numpy as np

from fastmix._core.dataset import Data
from fastmix._core.expectation import expect
from fastmix._core.parameters import Parameters
from fastmix._core.parts import Family
from fastmix._core.statistics import Statistics
from fastmix._core.validation import Array, log
from fastmix._kernels import kernels
from fastmix.structures._markov import Markov
from fastmix.structures._passes.sweep import SweptChain, as_swept, unobserved


class VaryingChain(SweptChain):
    """A chain whose matrix depends on a row's last columns. `matrices` makes the kernel for that.

    Its ``log_transitions`` are those at the `usual_inputs`.
    """

    def __init__(
        self, log_start: Array, matrices: Callable[[], kernels.RowMatrices], usual_inputs: Array
    ) -> None:
        self.matrices, self.n_inputs = matrices, len(usual_inputs)
        super().__init__(log_start, self.log_matrices(usual_inputs))

    def log_matrices(self, inputs: Array) -> Array:
        logs = self.matrices().logs(np.asarray(inputs, float).reshape(-1, self.n_inputs))
        return logs.reshape(inputs.shape[:-1] + logs.shape[1:])

    def next_states(self, before: Array | None, rows: Array) -> Array:
        if before is None:
            return super().next_states(before, rows)
        matrices = np.exp(self.log_matrices(rows[:, -self.n_inputs :]))
        return np.einsum("ti,tij->tj", before, matrices)

    def moves(self) -> kernels.Moves:
        return kernels.Moves(matrices=self.matrices())

    def row_matrices(self) -> kernels.RowMatrices:
        return self.matrices()


def swept_statistics(
    structure: Markov, parameters: Parameters, family: Family, data: Data
) -> Statistics:
    """Do the E-step of a structure that packs a `SweptChain` for it."""
    emission = family.pack_expected(parameters, missing=data.accept == "missing")
    sums, summary = expect(structure.pack_expected(parameters).collect, emission, data)
    return Statistics(
        structure={"starts": sums.starts, **sums.transitions},
        family=summary,
        weight=data.total_weight,
        log_likelihood=sums.log_likelihood,
    )


@dataclasses.dataclass
class Swept(Markov):
    """A chain with inputs or durations."""

    def pack(self, parameters: Parameters) -> SweptChain:
        return as_swept(super().pack(parameters))

    def pack_expected(self, parameters: Parameters) -> SweptChain:
        return self.pack(parameters)

    def expect(self, parameters: Parameters, family: Family, data: Data) -> Statistics:
        return swept_statistics(self, parameters, family, data)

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
