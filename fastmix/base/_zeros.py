"""Zeros that EM has learned, which `partial_fit` must not take for impossibilities.

A start, move or symbol that one batch lacks gets probability zero, and EM never leaves a zero.
Zeros that the user set are meant, and stay.
"""

from typing import Any

import numpy as np

from fastmix._core.conjugate import normalised
from fastmix._core.validation import Array

# Each attribute's letter in `params`, and the statistic that it is estimated from.
_TABLES = {
    "startprob_": ("s", "starts"),
    "transmat_": ("t", "transitions"),
    "emissionprob_": ("e", "totals"),
    "lambdas_": ("l", "counts"),
}


def tables(model: Any) -> dict[str, Array]:
    """Return the probabilities and rates that `model` has and learns."""
    attributes = vars(model)
    return {
        name: attributes[name]
        for name, (letter, _) in _TABLES.items()
        if name in attributes and letter in model.params
    }


def learned_zeros(model: Any, before: dict[str, Array]) -> dict[str, Array]:
    """Return a mask for each table that has zeros now, true where it had none `before`."""
    return {
        name: (table == 0) & (before[name] > 0)
        for name, table in tables(model).items()
        if np.count_nonzero(table) < np.size(table)
    }


def reopen(model: Any) -> None:
    """Raise each allowed entry to what a share of one more observation would give it."""
    learned = getattr(model, "learned_zeros_", {})
    for name, table in tables(model).items():
        allowed = (table > 0) | learned.get(name, False)
        counts = np.atleast_1d(model.statistics_[_TABLES[name][1]])
        if name == "lambdas_":
            setattr(model, name, np.maximum(table, allowed / (counts + 1)))
        else:
            floor = allowed / (counts.sum(axis=-1, keepdims=True) + 1) / table.shape[-1]
            setattr(model, name, normalised(np.maximum(table, floor)))
