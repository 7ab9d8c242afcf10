"""Keeping the numbers that a user's labels, starting values or zeros give the states."""

import itertools

import numpy as np
from scipy.optimize import linear_sum_assignment

from fastmix._core.dataset import Dataset
from fastmix._core.independent import Assignment
from fastmix._core.model import Model
from fastmix._core.parameters import NotNegative, Parameters
from fastmix._core.validation import Array

_MOST_TO_SWAP = 24  # states up to which every swap of two numbers is tried


def is_symmetric(model: Model, parameters: Parameters) -> bool:
    """Return whether no renumbering of the states changes these parameters."""
    if not parameters:
        return True
    states = np.arange(model.n_states)
    for order in (np.roll(states, 1), np.r_[states[:2][::-1], states[2:]]):  # which make all
        renumbered = model.reordered(parameters, order)
        if not all(np.array_equal(renumbered[name], parameters[name]) for name in parameters):
            return False
    return True


def is_ordered(model: Model, start: Parameters) -> bool:
    """Return whether the zeros of a structure tell its states apart, as a left-to-right chain's."""
    layout = model.structure.layout()
    names = [name for name in layout if name in start and isinstance(layout[name], NotNegative)]
    zeros = {name: start[name] == 0 for name in names if not start[name].all()}
    return model.structure.numbers_states() or not is_symmetric(model, zeros)


def matching_numbers(states: Array, numbering: Array, n_states: int) -> Array:
    """Return the number for each state that agrees with `numbering` in the most rows."""
    known = numbering >= 0
    pairs = np.bincount(states[known] * n_states + numbering[known], minlength=n_states**2)
    return linear_sum_assignment(pairs.reshape(n_states, n_states), maximize=True)[1]


def time_slices(rows: Dataset, n_states: int) -> Array:
    """Return states that share each sequence equally, in order."""
    lengths = np.diff(rows.bounds)
    elapsed = np.arange(rows.n_rows) - np.repeat(rows.bounds[:-1], lengths)
    return elapsed * n_states // np.repeat(lengths, lengths)


def suiting_the_structure(model: Model, start: Parameters, rows: Dataset, states: Array) -> Array:
    """Return the states, with numbers swapped for as long as that suits the structure's `start`."""
    n, structure = model.n_states, model.structure
    if n > _MOST_TO_SWAP:
        return states
    summary, order = structure.summarise(Assignment(rows, n, states)), np.arange(n)
    highest = structure.agreement(start, summary)
    for _ in range(n):
        before = highest
        for pair in map(list, itertools.combinations(range(n), 2)):
            swapped = order.copy()
            swapped[pair] = order[pair[::-1]]
            agreement = structure.agreement(start, structure.reordered(summary, swapped))
            if agreement > highest:
                order, highest = swapped, agreement
        if highest == before:
            break
    return np.argsort(order)[states]
