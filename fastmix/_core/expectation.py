"""The E-step: fold the parts of the data into statistics."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastmix._core.dataset import Data, Dataset
from fastmix._core.emissions import Emission
from fastmix._core.statistics import Statistics


class Sums(NamedTuple):
    """What kernels return for some rows. All of it merges by addition."""

    log_likelihood: float = 0.0
    entropy: float = 0.0
    emission: Any = 0.0
    starts: Any = 0.0
    transitions: Any = 0.0


def total(parts: list[Sums]) -> Sums:
    """Add up sums, in order."""
    if len(parts) == 1:
        return parts[0]
    return Sums(*(sum(values[1:], values[0]) for values in zip(*parts, strict=True)))


def expect(
    collect: Callable[[Emission, Dataset], Sums], emission: Emission, data: Data
) -> Statistics:
    """Return the statistics that `collect`, a latent structure's pass, gathers from `data`."""
    for _ in range(4):  # each repeat gains up to 16 digits on the distance to the mean
        sums = total(data.map(functools.partial(collect, emission)))
        check_possible(sums.log_likelihood)
        statistics, recentred = emission.statistics(sums.emission)
        if recentred is None:
            break
        emission = recentred
    statistics.log_likelihood, statistics.weight = sums.log_likelihood, data.total_weight
    statistics.starts, statistics.transitions = sums.starts, sums.transitions
    statistics.entropy += sums.entropy
    return statistics


def check_possible(log_likelihood: float) -> None:
    """Raise if the data have no posterior."""
    if not log_likelihood > -np.inf:
        raise ValueError(
            "X has probability zero under the model's parameters, so its states have no "
            "posterior. Look for a zero probability that the data (or the labels) contradict, "
            "or for a value so large that its square overflows."
        )
