"""The structure that the settings of `fastmix.HMM` describe."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csgraph

from fastmix._core.validation import Array, check_integer, check_option
from fastmix.structures._allowed import AllowedTransitions, as_allowed
from fastmix.structures._markov import Markov
from fastmix.structures._stationary import Stationary

STARTS = ("free", "stationary")


def chain_structure(n_states: int, *, start: str, allowed: ArrayLike | None) -> Markov:
    """Check the settings, and return their structure."""
    check_integer("n_components", n_states, 1)
    check_option("start", start, STARTS)
    kind = Stationary if start == "stationary" else Markov
    if allowed is None:
        return kind(uneven_start=True)
    mask = as_allowed(allowed, n_states)
    if start == "stationary":
        _check_connected(mask)
    return kind(transitions=AllowedTransitions(allowed=mask), uneven_start=True)


def _check_connected(allowed: Array) -> None:
    n_groups, groups = csgraph.connected_components(allowed, connection="strong")
    if n_groups > 1:
        raise ValueError(
            "start='stationary' needs a way from every state to every other, but allowed has no "
            f"round trip between states 0 and {np.argmax(groups != groups[0])}. Use start='free'."
        )
