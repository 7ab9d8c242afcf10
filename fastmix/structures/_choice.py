"""The structure that the settings of `fastmix.HMM` describe."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csgraph

from fastmix._core.parameters import STATES
from fastmix._core.tables import Table
from fastmix._core.validation import Array, check_integer, check_number, check_option
from fastmix.structures._allowed import AllowedTransitions, as_allowed
from fastmix.structures._driven import Driven
from fastmix.structures._durations import (
    Durations,
    NegativeBinomialDurations,
    PoissonDurations,
    TableDurations,
)
from fastmix.structures._markov import Markov
from fastmix.structures._semi_markov import SemiMarkov
from fastmix.structures._stationary import Stationary

STARTS = ("free", "stationary")
DURATIONS = ("poisson", "negative_binomial", "table")
_MOST_DURATION = 10**6  # each row costs this many steps for each state
_MOST_INFORMATION = 2**24  # second derivatives of the coefficients: 128 MB for each task


def chain_structure(
    n_states: int,
    *,
    start: str,
    n_inputs: int,
    durations: str | None,
    max_duration: int | None,
    allowed: ArrayLike | None,
    stickiness: float,
) -> Markov:
    """Check the settings, and return their structure."""
    check_integer("n_components", n_states, 1)
    check_option("start", start, STARTS)
    is_stationary = start == "stationary"
    if max_duration is not None and durations != "table":
        raise ValueError(
            "max_duration sizes the table of durations='table'. Other stays have no limit, so "
            "leave it out."
        )
    check_number("stickiness", stickiness)
    if stickiness and (durations is not None or n_inputs):
        raise ValueError(
            "stickiness is a prior on one matrix's chance of staying, which durations and "
            "transition_inputs replace. Leave it out."
        )
    kind = Stationary if is_stationary else Markov
    prior = 1 + stickiness * np.eye(n_states) if stickiness else 1.0
    if allowed is None and durations is None and not n_inputs:
        return kind(transitions=Table("transitions", (STATES, STATES), prior), uneven_start=True)
    mask = np.ones((n_states, n_states), bool) if allowed is None else as_allowed(allowed, n_states)
    if durations is not None:
        stays = _durations(durations, max_duration)
        _check_semi_markov(is_stationary=is_stationary, n_inputs=n_inputs)
        moves = AllowedTransitions(allowed=_without_staying(mask))
        return SemiMarkov(transitions=moves, durations=stays, uneven_start=True)
    if is_stationary:
        _check_connected(mask)
    if n_inputs:
        _check_driven(mask, n_inputs)
        return Driven(
            n_inputs=n_inputs, allowed=mask, is_stationary=is_stationary, uneven_start=True
        )
    prior = np.where(mask, prior, 1.0) if stickiness else prior
    return kind(transitions=AllowedTransitions(allowed=mask, prior=prior), uneven_start=True)


def _durations(name: str, max_duration: int | None) -> Durations:
    check_option("durations", name, DURATIONS)
    if name != "table":
        return PoissonDurations() if name == "poisson" else NegativeBinomialDurations()
    if max_duration is None:
        raise ValueError("durations='table' needs max_duration, the most rows in a stay.")
    check_integer("max_duration", max_duration, 1)
    if max_duration > _MOST_DURATION:
        raise ValueError(f"max_duration must be at most {_MOST_DURATION:,}, got {max_duration}.")
    return TableDurations(int(max_duration))


def _check_semi_markov(*, is_stationary: bool, n_inputs: int) -> None:
    if is_stationary:
        raise ValueError(
            "With durations, the first stay begins at the first row, so the chain cannot start "
            "stationary. Use start='free'."
        )
    if n_inputs:
        raise ValueError(
            "transition_inputs weigh each move against staying, but with durations a stay's end "
            "is already decided. Use one or the other."
        )


def _without_staying(allowed: Array) -> Array:
    moves = allowed & ~np.eye(len(allowed), dtype=bool)
    if not moves.any(axis=1).all():
        raise ValueError(
            "With durations, each stay ends in a move to another state, but state "
            f"{moves.any(axis=1).argmin()} has none to move to. It takes at least two states, and "
            "allowed must give each a way out."
        )
    return moves


def _check_driven(allowed: Array, n_inputs: int) -> None:
    if not np.diagonal(allowed).all():
        raise ValueError(
            "transition_inputs weigh each move against staying, but allowed does not let state "
            f"{np.diagonal(allowed).argmin()} stay."
        )
    if len(allowed) ** 3 * (1 + n_inputs) ** 2 > _MOST_INFORMATION:
        raise ValueError(
            f"{len(allowed)} states with {n_inputs} transition_inputs have too many coefficients "
            "to fit. Use fewer of either."
        )


def _check_connected(allowed: Array) -> None:
    n_groups, groups = csgraph.connected_components(allowed, connection="strong")
    if n_groups > 1:
        raise ValueError(
            "start='stationary' needs a way from every state to every other, but allowed has no "
            f"round trip between states 0 and {np.argmax(groups != groups[0])}. Use start='free'."
        )
