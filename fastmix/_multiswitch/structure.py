"""A Markov chain whose transition matrix is picked at each step by its streams' switches."""

import dataclasses

import numpy as np

from fastmix._core.dataset import Data
from fastmix._core.independent import Assignment
from fastmix._core.parameters import STATES, Layout, Parameters
from fastmix._core.parts import Family, Frozen, Start, Structure
from fastmix._core.statistics import Statistics, Summary
from fastmix._core.tables import Table
from fastmix._core.threads import parallel_map
from fastmix._core.validation import Array
from fastmix._multiswitch.passes import Sequences, SwitchingChain, SwitchingFamily
from fastmix.structures._markov import counted_transitions, with_hedged_starts


@dataclasses.dataclass
class Switching(Structure[SwitchingChain]):
    """The chain of a multiswitch HMM, whose family is `SwitchedStreams`.

    Parameters
    ----------
    ties : array of int
        The matrix that each tuple of switches picks, or -1 for the identity.
    initial_prior, transitions_prior : float
        Dirichlet concentrations.
    """

    ties: Array
    initial_prior: float = 1.0
    transitions_prior: float = 1.0

    sequential = True
    can_be_sampled = False  # sequences may have their own starts, and allowed states

    def __post_init__(self) -> None:
        self.n_matrices = int(self.ties.max()) + 1
        self.initial = Table("initial", (STATES,), self.initial_prior)
        shape = (self.n_matrices, STATES, STATES)
        self.transitions = Table("transitions", shape, self.transitions_prior)

    def layout(self) -> Layout:
        return self.initial.layout("starts") | self.transitions.layout()

    def start(self, given: Parameters, start: Start) -> Parameters:
        n = start.n_states
        uniform = {"initial": (n,), "transitions": (self.n_matrices, n, n)}
        return {name: np.full(shape, 1 / n) for name, shape in uniform.items() if name not in given}

    def chain(self, parameters: Parameters, family: Family) -> SwitchingChain:
        """Return the chain together with the streams, whose switches its passes need."""
        assert isinstance(family, SwitchingFamily)
        initial, matrices = parameters["initial"], parameters["transitions"]
        return SwitchingChain(initial, matrices, self.ties, family.packed_streams(parameters))

    def expect(self, parameters: Parameters, family: Family, data: Data) -> Statistics:
        assert isinstance(data, Sequences) and isinstance(family, SwitchingFamily)
        chain = self.chain(parameters, family)
        parts = parallel_map(chain.count, data.blocks(chain.n_states))
        by_stream = zip(*(part.streams for part in parts), strict=True)
        return Statistics(
            structure={
                "starts": np.sum([part.starts for part in parts], axis=0),
                "transitions": np.sum([part.incoming for part in parts], axis=0).transpose(0, 2, 1),
            },
            family=family.summary(chain.streams, list(by_stream)),
            weight=data.total_weight,
            log_likelihood=sum(part.score for part in parts),
        )

    def posteriors(self, parameters: Parameters, family: Family, rows: Data) -> Array:
        assert isinstance(rows, Sequences)
        chain = self.chain(parameters, family)
        return np.concatenate([chain.smooth(block)[1] for block in rows.blocks(chain.n_states)])

    def summarise(self, assignment: Assignment) -> Summary:
        counts = counted_transitions(assignment)  # the same for every matrix
        return counts | {"transitions": np.tile(counts["transitions"], (self.n_matrices, 1, 1))}

    def reordered(self, summary: Summary, order: Array) -> Summary:
        transitions = summary["transitions"][:, order][:, :, order]
        return {"starts": summary["starts"][order], "transitions": transitions}

    def hedged(self, summary: Summary) -> Summary:
        return with_hedged_starts(summary)

    def update(self, parameters: Parameters, summary: Summary, frozen: Frozen) -> Parameters:
        updated: dict[str, Array] = {}
        for table, counts in ((self.initial, "starts"), (self.transitions, "transitions")):
            if table.name not in frozen:
                updated.update(table.update(parameters, summary[counts]))
        return updated

    def log_prior(self, parameters: Parameters) -> float:
        return self.initial.log_prior(parameters) + self.transitions.log_prior(parameters)
