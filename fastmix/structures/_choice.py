"""The structures that the settings of `fastmix.Mixture` and `fastmix.HMM` describe."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csgraph

from fastmix._core.parameters import STATES
from fastmix._core.parts import Structure
from fastmix._core.tables import Table
from fastmix._core.validation import Array, check_integer, check_number, check_option
from fastmix.structures._allowed import AllowedTransitions, as_allowed
from fastmix.structures._continuous import Continuous
from fastmix.structures._driven import Driven
from fastmix.structures._durations import (
    Durations,
    NegativeBinomialDurations,
    PoissonDurations,
    TableDurations,
)
from fastmix.structures._grouped import Grouped
from fastmix.structures._independent import Independent
from fastmix.structures._logit import Logit, ShareLogit
from fastmix.structures._markov import Markov
from fastmix.structures._semi_markov import SemiMarkov
from fastmix.structures._shares import Concomitant, with_start_inputs
from fastmix.structures._stationary import Stationary

STARTS = ("free", "stationary")
DURATIONS = ("poisson", "negative_binomial", "table")
_MOST_DURATION = 10**6  # each row costs this many steps for each state
_MOST_CONTINUOUS_STATES = 100  # a long step costs its row the cube of this


def mixture_structure(n_states: int, *, n_inputs: int, is_grouped: bool) -> Structure:
    """Return the structure of a mixture whose weights have that many inputs."""
    if not n_inputs:
        return Grouped() if is_grouped else Independent()
    check_integer("n_components", n_states, 1)
    logit = ShareLogit("weight", n_states, n_inputs)
    return with_start_inputs(Grouped(), logit) if is_grouped else Concomitant(logit=logit)


def chain_structure(
    n_states: int,
    *,
    start: str,
    n_start_inputs: int = 0,
    n_inputs: int,
    has_time: bool = False,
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
    if is_stationary and n_start_inputs:
        raise ValueError(
            "start_inputs give the first state probabilities of its own, so it cannot also be "
            "stationary. Use start='free'."
        )
    chain: Markov
    if has_time:
        others = {
            "start='stationary'": is_stationary,
            "transition_inputs": n_inputs,
            "durations": durations,
            "stickiness": stickiness,
        }
        chain = _continuous(n_states, allowed, [name for name in others if others[name]])
    else:
        stays = None if durations is None else _durations(durations, max_duration)
        chain = _discrete(n_states, is_stationary, n_inputs, stays, allowed, stickiness)
    if not n_start_inputs:
        return chain
    logit = ShareLogit("start", n_states, n_start_inputs, n_later=n_inputs + has_time)
    return with_start_inputs(chain, logit)


def _continuous(n_states: int, allowed: ArrayLike | None, others: list[str]) -> Continuous:
    if others:
        raise ValueError(
            f"With time, the chain has one constant rate for each jump and a free start, but "
            f"{others[0]} describes a chain that moves a row at a time. Use one or the other."
        )
    if n_states > _MOST_CONTINUOUS_STATES:
        raise ValueError(
            f"With time, n_components must be at most {_MOST_CONTINUOUS_STATES}, got {n_states}."
        )
    jumps = ~np.eye(n_states, dtype=bool)
    if allowed is not None:
        jumps &= as_allowed(allowed, n_states, needs_ways_out=False)
    return Continuous(allowed=jumps, uneven_start=True)


def _discrete(
    n_states: int,
    is_stationary: bool,
    n_inputs: int,
    durations: Durations | None,
    allowed: ArrayLike | None,
    stickiness: float,
) -> Markov:
    kind = Stationary if is_stationary else Markov
    prior = 1 + stickiness * np.eye(n_states) if stickiness else 1.0
    if allowed is None and durations is None and not n_inputs:
        return kind(transitions=Table("transitions", (STATES, STATES), prior), uneven_start=True)
    mask = np.ones((n_states, n_states), bool) if allowed is None else as_allowed(allowed, n_states)
    if durations is not None:
        _check_semi_markov(is_stationary=is_stationary, n_inputs=n_inputs)
        moves = AllowedTransitions(allowed=_without_staying(mask))
        return SemiMarkov(transitions=moves, durations=durations, uneven_start=True)
    if is_stationary:
        _check_connected(mask)
    if n_inputs:
        _check_driven(mask)
        logit = Logit(name="transition", allowed=mask, n_inputs=n_inputs, is_joined=is_stationary)
        return Driven(moves=logit, is_stationary=is_stationary, uneven_start=True)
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


def _check_driven(allowed: Array) -> None:
    if not np.diagonal(allowed).all():
        raise ValueError(
            "transition_inputs weigh each move against staying, but allowed does not let state "
            f"{np.diagonal(allowed).argmin()} stay."
        )


def _check_connected(allowed: Array) -> None:
    n_groups, groups = csgraph.connected_components(allowed, connection="strong")
    if n_groups > 1:
        raise ValueError(
            "start='stationary' needs a way from every state to every other, but allowed has no "
            f"round trip between states 0 and {np.argmax(groups != groups[0])}. Use start='free'."
        )
