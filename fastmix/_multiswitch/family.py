"""The family of a multiswitch HMM: discrete streams, whose switches pick their tables."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from fastmix._core.conjugate import likeliest_shares, normalised
from fastmix._core.dataset import Dataset
from fastmix._core.independent import Assignment
from fastmix._core.parameters import STATES, Layout, Parameters
from fastmix._core.parts import Frozen, Start
from fastmix._core.statistics import Summary
from fastmix._core.tables import Table
from fastmix._core.validation import Array, log
from fastmix._multiswitch.passes import SwitchingFamily
from fastmix._multiswitch.stream import (
    PackedStream,
    StreamCounts,
    SwitchedStream,
    table_of_switches,
)
from fastmix.families._categorical import softened


@dataclasses.dataclass(kw_only=True)
class SwitchedStreams(SwitchingFamily):
    """Stream m has the parameters "switches m" and, if it has symbols, "emissions m".

    Parameters
    ----------
    streams : sequence of SwitchedStream
    normalize : bool
        Whether to divide each emission by the mass of the symbols with the same switch value.
    emissions_prior, switches_prior : float
        Dirichlet concentrations.
    random_start : bool
        Whether the first emission tables are random, to tell the states apart, or uniform.
    """

    streams: Sequence[SwitchedStream]
    normalize: bool = False
    emissions_prior: float = 1.0
    switches_prior: float = 1.0
    random_start: bool = True

    def __post_init__(self) -> None:
        self.tables_of = [table_of_switches(stream) for stream in self.streams]
        self.switches, self.emissions = [], {}
        for m, (stream, table_of) in enumerate(zip(self.streams, self.tables_of, strict=True)):
            self.switches.append(Table(f"switches {m}", table_of.shape, self.switches_prior))
            if stream.n_symbols is not None:
                shape = (int(table_of.max()) + 1, STATES, stream.n_symbols)
                self.emissions[m] = Table(f"emissions {m}", shape, self.emissions_prior)

    def _tables(self) -> list[Table]:
        return [*self.emissions.values(), *self.switches]

    def layout(self) -> Layout:
        return {table.name: table.layout()[table.name] for table in self._tables()}

    def start(self, given: Parameters, start: Start) -> Parameters:
        found = {}
        for name, constraint in self.layout().items():
            if name not in given:
                shape = constraint.resolved({STATES: start.n_states})
                is_random = self.random_start and len(shape) > 1
                weights = start.random_state.random_sample(shape) if is_random else np.ones(shape)
                found[name] = normalised(weights)
        return found

    def packed_streams(self, parameters: Parameters) -> list[PackedStream]:
        no_tables = np.empty((0, len(parameters["initial"]), 0))
        return [
            PackedStream(
                stream,
                self.tables_of[m],
                parameters[self.emissions[m].name] if m in self.emissions else no_tables,
                parameters[self.switches[m].name],
                normalize=self.normalize,
            )
            for m, stream in enumerate(self.streams)
        ]

    def summary(
        self, streams: Sequence[PackedStream], counts: Sequence[Sequence[StreamCounts]]
    ) -> Summary:
        summary = {}
        for m, (stream, parts) in enumerate(zip(streams, counts, strict=True)):
            summary[f"switched {m}"] = sum(part.switched.sum(axis=(0, 2)) for part in parts)
            if m in self.emissions:
                summary[f"emitted {m}"] = stream.emitted(parts)
                if self.normalize:
                    summary[f"exposure {m}"] = stream.exposure(parts)
        return summary

    def symbols(self, rows: Dataset) -> Array:
        """Return a number for each combination of the streams' symbols."""
        return np.unique(rows.X, axis=0, return_inverse=True)[1].ravel()

    def nearest_states(self, parameters: Parameters, rows: Dataset) -> Array:
        scores = np.zeros((rows.n_rows, len(parameters["initial"])))
        for m, table in self.emissions.items():
            logs, symbols = log(parameters[table.name].mean(axis=0)).T, rows.X[:, m]
            scores[symbols >= 0] += logs[symbols[symbols >= 0]]
        return scores.argmax(axis=1)

    def summarise(self, parameters: Parameters, assignment: Assignment) -> Summary:
        """Count each state's symbols, the same for every table of a stream."""
        summary, states = {}, assignment.likeliest()
        for m, table in enumerate(self.switches):
            summary[f"switched {m}"] = parameters[table.name]
        for m, table in self.emissions.items():
            shape, symbols = parameters[table.name].shape, assignment.rows.X[:, m]
            counts, known = np.zeros(shape[1:]), (symbols >= 0) & (states >= 0)
            np.add.at(counts, (states[known], symbols[known]), 1)
            summary[f"emitted {m}"] = np.broadcast_to(softened(counts), shape)
            summary[f"exposure {m}"] = np.ones(shape)
        return summary

    def update(self, parameters: Parameters, summary: Summary, frozen: Frozen) -> Parameters:
        updated: dict[str, Array] = {}
        for m, table in enumerate(self.switches):
            if table.name not in frozen:
                updated.update(table.update(parameters, summary[f"switched {m}"]))
        for m, table in self.emissions.items():
            if table.name not in frozen:
                updated[table.name] = self._emissions(parameters[table.name], summary, m)
        return updated

    def _emissions(self, previous: Array, summary: Summary, m: int) -> Array:
        pseudo_counts = (self.emissions_prior - 1.0) * (previous > 0)
        weights = summary[f"emitted {m}"] + pseudo_counts
        if self.normalize:
            # One minorise-maximise step. No switch restricted the pseudo-counts, so they could
            # have been any symbol, and are exposed to them all.
            exposure = summary[f"exposure {m}"] + pseudo_counts.sum(axis=2, keepdims=True)
            weights = np.divide(weights, exposure, out=previous.copy(), where=exposure > 0)
        return likeliest_shares(weights, previous)

    def log_prior(self, parameters: Parameters) -> float:
        return sum(table.log_prior(parameters) for table in self._tables())
