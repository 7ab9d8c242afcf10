"""The E-step: fold the parts of the data into sums, and unpack them."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastmix._core.dataset import Data, Dataset
from fastmix._core.emissions import Emission
from fastmix._core.statistics import Summary
from fastmix._core.validation import Array

_MOST_PASSES = 4  # each repeat gains up to 16 digits on the distance to the mean


class ImpossibleDataError(ValueError):
    """The data have probability zero."""


class Sums(NamedTuple):
    """What kernels return for some rows. All of it merges by addition."""

    log_likelihood: float = 0.0
    entropy: float = 0.0
    emission: Any = 0.0  # whatever the emission's kernel returns
    starts: Array | float = 0.0
    transitions: Any = 0.0  # counts, or for a swept chain a whole summary


def total(parts: list[Sums]) -> Sums:
    """Add up sums, in order."""
    if len(parts) == 1:
        return parts[0]
    return Sums(*(_added(values) for values in zip(*parts, strict=True)))


def _added(values: tuple[Any, ...]) -> Any:
    """Add numbers or arrays, or tuples or dicts of them."""
    first = values[0]
    if isinstance(first, tuple):
        return tuple(_added(items) for items in zip(*values, strict=True))
    if isinstance(first, dict):
        return {name: _added(tuple(value[name] for value in values)) for name in first}
    added = first + values[1]
    for value in values[2:]:
        added += value  # in place, since a wide model's sums take megabytes
    return added


def expect(
    collect: Callable[[Emission, Dataset], Sums], emission: Emission, data: Data
) -> tuple[Sums, Summary]:
    """Return what `collect`, a structure's pass, gathers from `data`, and the family's summary."""
    emission.check_columns(data.n_features)
    for _ in range(_MOST_PASSES):
        sums = total(data.map(functools.partial(collect, emission)))
        check_possible(sums.log_likelihood)
        summary, gap_entropy, recentred = emission.unpack(sums.emission)
        if recentred is None:
            break
        emission = recentred
    if gap_entropy:
        sums = sums._replace(entropy=sums.entropy + gap_entropy)
    return sums, summary


def check_possible(log_likelihood: float) -> None:
    """Raise if the data have no posterior."""
    if not log_likelihood > -np.inf:
        raise ImpossibleDataError(
            "X has probability zero under the model's parameters, so its states have no "
            "posterior. Look for a zero probability that the data (or the labels) contradict, "
            "or for a value so large that its square overflows."
        )
