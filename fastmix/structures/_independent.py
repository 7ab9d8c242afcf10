"""Rows whose states are independent: a mixture."""

import dataclasses
import functools

import numpy as np

from fastmix._core import independent
from fastmix._core.conjugate import normalised
from fastmix._core.dataset import Data, Dataset
from fastmix._core.emissions import Emission
from fastmix._core.expectation import expect
from fastmix._core.independent import Assignment
from fastmix._core.parameters import STATES, Layout, Parameters
from fastmix._core.parts import Family, Frozen, Sampler, Start, Structure
from fastmix._core.statistics import Statistics, Summary
from fastmix._core.tables import Table
from fastmix._core.validation import Array
from fastmix._kernels import kernels


@dataclasses.dataclass
class Independent(Structure[Array]):
    """Each row draws its state from the same `weights`.

    Parameters
    ----------
    weights : Table
    with_entropy : bool
        Whether the E-step also finds the entropy of the responsibilities.
    """

    weights: Table = dataclasses.field(default_factory=lambda: Table("weights", (STATES,)))
    with_entropy: bool = False

    sequential = False

    def layout(self) -> Layout:
        return self.weights.layout(evidence="counts")

    def defaults(self, data: Data, n_states: int) -> Parameters:
        return self.weights.defaults((n_states,))

    def start(self, given: Parameters, start: Start) -> Parameters:
        n = start.n_states
        return self.weights.start(given, lambda: np.full(n, 1 / n), start.data.total_weight)

    def pack(self, parameters: Parameters) -> Array:
        """Return the log-weights."""
        return self.weights.logs(parameters)

    def expect(self, parameters: Parameters, family: Family, data: Data) -> Statistics:
        emission = self._weighted(parameters, family, data)
        if data.X.dtype == np.float32:
            emission = emission.for_float32()
        collect = functools.partial(independent.collect, with_entropy=self.with_entropy)
        sums, summary = expect(collect, emission, data)
        return Statistics(
            structure=self._summary(parameters, emission, summary),
            family=summary,
            weight=data.total_weight,
            log_likelihood=sums.log_likelihood,
            entropy=sums.entropy,
        )

    def compiled(
        self, parameters: Parameters, family: kernels.CompiledFamily, rows: Dataset, frozen: Frozen
    ) -> kernels.CompiledModel | None:
        weights = self.weights.compiled(parameters[self.weights.name].shape, "counts", frozen)
        return None if weights is None else kernels.CompiledMixture(weights, family, rows.rows)

    def _weighted(self, parameters: Parameters, family: Family, data: Data) -> Emission:
        densities = family.pack_expected(parameters, missing=data.accept == "missing")
        return self._expected(parameters, densities)

    def _expected(self, parameters: Parameters, densities: Emission) -> Emission:
        return densities.weighted(self.weights.expected_logs(parameters))

    def _summary(self, parameters: Parameters, emission: Emission, summary: Summary) -> Summary:
        """Take the structure's own share from the `summary` of a weighted emission."""
        return {"counts": emission.take_counts(summary)}

    def weighted(self, parameters: Parameters, densities: Emission) -> Emission:
        """Return the densities times the weights, with which to score."""
        return densities.weighted(self.pack(parameters))

    def shares_at(self, parameters: Parameters, rows: Array) -> Array:
        """Return the weights before the modelled cells are seen: one row, or one for each."""
        return normalised(parameters[self.weights.name])[None]

    def posteriors(self, parameters: Parameters, family: Family, rows: Dataset) -> Array:
        return independent.rows("responsibilities", self._weighted(parameters, family, rows), rows)

    def agreement(self, parameters: Parameters, summary: Summary) -> float:
        return float(summary["counts"] @ parameters[self.weights.name])

    def summarise(self, assignment: Assignment) -> Summary:
        return {"counts": assignment.counts()}

    def update(self, parameters: Parameters, summary: Summary, frozen: Frozen) -> Parameters:
        if self.weights.name in frozen:
            return {}
        return self.weights.update(parameters, summary["counts"])

    def log_prior(self, parameters: Parameters) -> float:
        return self.weights.log_prior(parameters)

    def gradient(self, parameters: Parameters, summary: Summary) -> Parameters:
        return self.weights.gradient(parameters, summary["counts"])

    def implied_summary(self, parameters: Parameters, like: Summary | None = None) -> Summary:
        n_rows = 1.0 if like is None else like["counts"].sum()
        return {"counts": normalised(parameters[self.weights.name]) * n_rows}

    def shares(self, summary: Summary) -> Array:
        return normalised(summary["counts"])

    def sample(
        self,
        parameters: Parameters,
        n_rows: int,
        draw: Sampler,
        random_state: np.random.RandomState,
    ) -> tuple[Array, Array]:
        """Return rows, grouped by state, and their states."""
        counts = random_state.multinomial(n_rows, normalised(parameters[self.weights.name]))
        states = np.repeat(np.arange(len(counts), dtype=np.int64), counts)
        return draw(states, random_state), states
