"""A mixture whose rows come in groups. A group is a sequence whose state never changes."""

import dataclasses

import numpy as np

from fastmix._core.conjugate import normalised
from fastmix._core.dataset import Data, Dataset
from fastmix._core.independent import Assignment
from fastmix._core.parameters import STATES, Layout, Parameters
from fastmix._core.parts import Family, Frozen, Start
from fastmix._core.statistics import Statistics, Summary
from fastmix._core.tables import Table
from fastmix._core.validation import Array, log
from fastmix._kernels import kernels
from fastmix.structures._markov import Markov
from fastmix.structures._passes.blocks import whole_sequence_edges
from fastmix.structures._passes.chain import Chain
from fastmix.structures._passes.sweep import as_swept
from fastmix.structures._swept import swept_statistics


@dataclasses.dataclass
class Grouped(Markov):
    """Each group draws one state from the weights, which are the chain's `initial` table."""

    initial: Table = dataclasses.field(default_factory=lambda: Table("weights", (STATES,)))

    def layout(self) -> Layout:
        return self.initial.layout("starts")

    def start(self, given: Parameters, start: Start) -> Parameters:
        n = start.n_states
        return self.initial.start(given, lambda: np.full(n, 1 / n), len(start.data.bounds) - 1)

    def pack(self, parameters: Parameters) -> Chain:
        log_weights = self.initial.logs(parameters)
        return Chain(log_weights, log(np.eye(len(log_weights))))

    def pack_expected(self, parameters: Parameters) -> Chain:
        return as_swept(self.pack(parameters))  # whose passes give each lane its own groups

    def expect(self, parameters: Parameters, family: Family, data: Data) -> Statistics:
        return swept_statistics(self, parameters, family, data)

    def compiled(
        self, parameters: Parameters, family: kernels.CompiledFamily, rows: Dataset, frozen: Frozen
    ) -> kernels.CompiledModel | None:
        n, edges = len(parameters[self.initial.name]), whole_sequence_edges(rows.bounds)
        weights = self.initial.compiled((n,), "starts", frozen)
        if weights is None or edges is None:
            return None
        return kernels.CompiledChain(
            weights, None, family, rows.rows, rows.bounds, edges, np.eye(n)
        )

    def possible_states(self, states: Array, rows: Dataset, n_states: int) -> Array:
        """Give each group the commonest state of its rows. Ties go by turns to each state."""
        sizes, n = np.diff(rows.bounds), n_states + 1
        groups = np.arange(len(sizes))
        votes = np.bincount(groups.repeat(sizes) * n + states + 1, minlength=len(sizes) * n)
        votes = votes.reshape(-1, n)[:, 1:]
        turns = (groups[:, None] + np.arange(n_states)) % n_states / n_states
        return np.where(votes.any(axis=1), (votes + turns).argmax(axis=1), -1).repeat(sizes)

    def summarise(self, assignment: Assignment) -> Summary:
        n, bounds = assignment.n_states, assignment.rows.bounds
        states = assignment.likeliest()[bounds[:-1]] + 1
        stays = np.bincount(states, np.diff(bounds) - 1, n + 1)[1:]
        starts = np.bincount(states, minlength=n + 1)[1:].astype(float)
        return {"starts": starts, "transitions": np.diag(stays)}

    def agreement(self, parameters: Parameters, summary: Summary) -> float:
        return float(summary["starts"] @ parameters[self.initial.name])

    def hedged(self, summary: Summary) -> Summary:
        return summary

    def update(self, parameters: Parameters, summary: Summary, frozen: Frozen) -> Parameters:
        if self.initial.name in frozen:
            return {}
        return self.initial.update(parameters, summary["starts"])

    def gradient(self, parameters: Parameters, summary: Summary) -> Parameters:
        return self.initial.gradient(parameters, summary["starts"])

    def implied_summary(self, parameters: Parameters, like: Summary | None = None) -> Summary:
        weights = normalised(parameters[self.initial.name])
        n_groups = 1.0 if like is None else like["starts"].sum()
        n_stays = 1.0 if like is None else like["transitions"].sum()
        return {"starts": weights * n_groups, "transitions": np.diag(weights * n_stays)}
