"""Starts for a chain whose states fall into blocks that no transition joins: a mixture of HMMs.

A sequence stays in one block. So the sequences are clustered first, and then each cluster's rows.
"""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csgraph
from scipy.special import entr

from fastmix._core.model import Model
from fastmix._core.parameters import Parameters
from fastmix._core.validation import Array

_MOST_KINDS = 12  # of rows, whose pairs describe a sequence

# From rows of values and a number of clusters, to each row's cluster.
Clustering = Callable[[Array, int], Array]


def blocks_of(model: Model, start: Parameters) -> list[Array]:
    """Return the states of each block that ``allowed`` makes, the largest first."""
    if not model.structure.numbers_states():
        return [np.arange(model.n_states)]
    is_move = model.structure.pack(start).log_transitions > -np.inf
    n_blocks, numbers = csgraph.connected_components(is_move, directed=False)
    blocks = [np.flatnonzero(numbers == block) for block in range(n_blocks)]
    return sorted(blocks, key=len, reverse=True)


def states_in_blocks(
    values: Array, bounds: Array, blocks: list[Array], n_kinds: int, cluster: Clustering
) -> Array:
    """Return a state for each row of `values`, with all those of a sequence in one block.

    Sequences are alike if they have the same shares of each pair of successive kinds of row, which
    tells apart both where they go and how they move.
    """
    n_kinds, sizes = min(n_kinds, _MOST_KINDS), np.diff(bounds)
    kinds, sequences = cluster(values, n_kinds), np.arange(len(sizes)).repeat(sizes)
    earlier = np.roll(kinds, 1)
    earlier[bounds[:-1]] = kinds[bounds[:-1]]
    pairs = (sequences * n_kinds + earlier) * n_kinds + kinds
    shares = np.bincount(pairs, minlength=len(sizes) * n_kinds**2).reshape(len(sizes), -1)
    groups = cluster(np.sqrt(shares / sizes[:, None]), len(blocks))[sequences]

    members = [np.flatnonzero(groups == group) for group in range(len(blocks))]
    # The group with the most varied rows needs the most states.
    members.sort(key=lambda rows: -entr(np.bincount(kinds[rows]) / max(len(rows), 1)).sum())
    states = np.empty(len(values), np.int64)
    for block, rows in zip(blocks, members, strict=True):
        is_divided = len(rows) > len(block) > 1
        states[rows] = block[cluster(values[rows], len(block))] if is_divided else block[0]
    return states
