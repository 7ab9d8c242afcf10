"""Stepwise EM (Cappé and Moulines, 2009): learning from one batch after another."""

import dataclasses
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from fastmix._core.dataset import Data
from fastmix._core.model import Model, Step
from fastmix._core.parameters import STATES, NotNegative, Parameters, Role
from fastmix._core.statistics import Statistics, Summary, of_states, scaled
from fastmix._core.validation import Array, least

# Between 1/2, which forgets the start soonest, and 1, which averages everything alike.
_STEP_DECAY = 0.6
_ROUNDING = 1e-12  # an M-step repeated on another processor can differ by this much
_LEAST_NOISE = 0.02  # as a share of its range, so that no entry alone decides how states match


class Memory(NamedTuple):
    """What earlier batches leave for the next.

    A start, transition or symbol that they lack gets probability zero, and EM never leaves a zero.
    `learned_zeros` marks those, by parameter, since zeros that the user set are meant and stay.
    """

    statistics: Statistics
    learned_zeros: dict[str, Array]


def learn(
    model: Model, parameters: Parameters, memory: Memory | None, data: Data
) -> tuple[Step, Memory]:
    """Take one step toward a batch. The step's statistics are those of all batches so far."""
    if memory is not None:
        memory = _following_edits(model, parameters, memory)
        parameters = reopened(model, parameters, memory.statistics, allowed=memory.learned_zeros)
    statistics = model.expect(parameters, data)
    if memory is not None:
        statistics = _blended(memory.statistics, statistics)
    step = Step(parameters, statistics, model.maximise(parameters, statistics, data))
    return step, remember(model, parameters, step)


def remember(model: Model, start: Parameters, last: Step) -> Memory:
    """Return the memory of a fit that went from `start` to its `last` step."""
    zeros = {
        name: (last.after[name] == 0) & (start[name] > 0)
        for name in _with_zeros(model)
        if not least(last.after[name]) > 0
    }
    return Memory(last.statistics, zeros)


def reordered(model: Model, memory: Memory, order: Array) -> Memory:
    """Return the memory with state ``order[k]`` as state k."""
    statistics = dataclasses.replace(
        memory.statistics,
        structure=model.structure.reordered(memory.statistics.structure, order),
        family=of_states(memory.statistics.family, order),
    )
    return Memory(statistics, dict(model.reordered(memory.learned_zeros, order)))


def implied_statistics(model: Model, parameters: Parameters, like: Statistics | None) -> Statistics:
    """Return the statistics that the parameters imply, for as many rows as are behind `like`."""
    like = like or Statistics(model.structure.implied_summary(parameters), {}, weight=1.0)
    structure = model.structure.implied_summary(parameters, like.structure)
    counts = like.weight * model.structure.shares(structure)
    family = model.family.implied_summary(parameters, counts)
    return dataclasses.replace(like, structure=structure, family=family)


def _blended(past: Statistics, batch: Statistics) -> Statistics:
    """Move running statistics toward a batch's. After t equal batches the step is t^-0.6.

    The result weighs as much as all the rows so far.
    """
    if not past.family:
        past = dataclasses.replace(past, family=scaled(batch.family, past.weight / batch.weight))
    weight = past.weight + batch.weight
    step = (batch.weight / weight) ** _STEP_DECAY
    kept = past.scaled((1 - step) * weight / past.weight)
    return kept.merge(batch.scaled(step * weight / batch.weight))


def _with_zeros(model: Model) -> dict[str, NotNegative]:
    """Return the constraints of the parameters in which EM can learn a zero."""
    return {
        name: constraint
        for name, constraint in model.layout().items()
        if isinstance(constraint, NotNegative) and constraint.evidence and name not in model.frozen
    }


def reopened(
    model: Model, parameters: Parameters, statistics: Statistics, *, allowed: Parameters
) -> Parameters:
    """Raise tiny probabilities and rates, and the zeros where `allowed` is not zero.

    Each becomes at least what one more observation would make it.
    """
    summary: Summary = statistics.family | statistics.structure
    raised = dict(parameters)
    for name, constraint in _with_zeros(model).items():
        if constraint.evidence in summary:
            is_open = (parameters[name] > 0) | (allowed.get(name, 0) > 0)
            raised[name] = constraint.raised(
                parameters[name], is_open, summary[constraint.evidence]
            )
    return raised


def _following_edits(model: Model, parameters: Parameters, memory: Memory) -> Memory:
    """Return a memory that agrees with the parameters, which a user may have edited.

    Otherwise the next M-step would undo the edit, or mix up states that were renumbered.
    """
    remembered = model.update(parameters, memory.statistics)
    if _agree(model, parameters, remembered):
        return memory
    statistics, zeros = reordered(model, memory, matching_states(model, parameters, remembered))
    if not _agree(model, parameters, model.update(parameters, statistics)):
        statistics = implied_statistics(model, parameters, statistics)
    return Memory(statistics, zeros)


def _agree(model: Model, parameters: Parameters, remembered: Parameters) -> bool:
    for name, constraint in model.layout().items():
        if constraint.role is Role.LEARNED and name in parameters:
            value, other = parameters[name], remembered[name]
            if np.abs(value - other).max() <= _ROUNDING * np.abs(value).max():
                continue
            with np.errstate(over="ignore"):  # attributes may have been rounded to float32
                if not np.array_equal(value, other.astype(np.float32)):
                    return False
    return True


def matching_states(model: Model, parameters: Parameters, other: Parameters) -> Array:
    """Return, for each state, the state of `other` whose emissions are most like its own."""
    costs = np.zeros((model.n_states, model.n_states))
    for name in telling_parameters(model):
        if name in parameters and name in other:
            ours, theirs = (p[name].reshape(model.n_states, -1) for p in (parameters, other))
            # An entry counts for less if no order makes the models agree on it: it is noise.
            noise = np.abs(np.sort(ours, axis=0) - np.sort(theirs, axis=0)).mean(axis=0)
            units = noise + _LEAST_NOISE * np.ptp(np.vstack([ours, theirs]), axis=0)
            units[units == 0] = 1
            costs += cdist(ours / units, theirs / units, "sqeuclidean") / len(units)
    return linear_sum_assignment(costs)[1]


def telling_parameters(model: Model) -> list[str]:
    """Return the names of the family's parameters that can tell states apart."""
    return [
        name
        for name, constraint in model.family.layout().items()
        if constraint.role is Role.LEARNED and constraint.shape[:1] == (STATES,)
    ]
