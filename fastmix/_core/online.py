"""Stepwise EM (Cappé and Moulines, 2009): learning from one batch after another."""

import dataclasses
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from fastmix._core.dataset import Data
from fastmix._core.model import Model, Step
from fastmix._core.parameters import STATES, NotNegative, Parameters, Role
from fastmix._core.parts import Batch
from fastmix._core.statistics import Moments, Statistics, Summary, merged, of_states
from fastmix._core.validation import Array, least

# Between 1/2, which forgets the start soonest, and 1, which averages everything alike.
_STEP_DECAY = 0.6
_ROUNDING = 1e-12  # a parameter that is read back from an attribute can differ by this much
_LEAST_NOISE = 0.02  # as a share of its range, so that no entry alone decides how states match


class Memory(NamedTuple):
    """What earlier batches leave for the next.

    A start, transition or symbol that they lack gets probability zero, and EM never leaves a zero.
    `learned_zeros` marks those, by parameter, since zeros that the user set are meant and stay.
    """

    statistics: Statistics
    learned_zeros: dict[str, Array]
    learned: Parameters  # a copy of what the last M-step gave, which shows a user's edits


def learn(
    model: Model, parameters: Parameters, memory: Memory | None, data: Data
) -> tuple[Step, Memory]:
    """Take one step toward a batch. The step's statistics are those of all batches so far.

    After t equal batches, the running statistics move t^-0.6 of the way to the batch's. They
    weigh as much as all the rows so far.
    """
    past, share, growth = Statistics({}, {}, weight=0.0), 1.0, 1.0
    if memory is not None:
        memory = _following_edits(model, parameters, memory)
        past = memory.statistics
        parameters = reopened(model, parameters, past, allowed=memory.learned_zeros)
        share = data.total_weight / (past.weight + data.total_weight)
        stride = share**_STEP_DECAY
        growth = stride / share
        past = past.scaled((1 - stride) / stride * data.total_weight / past.weight)
    parameters, past = _resumed(model, parameters, past, Batch(data, share))
    statistics = _joined(past, model.expect(parameters, data)).scaled(growth)
    step = Step(parameters, statistics, model.maximise(parameters, statistics, data))
    return step, remember(model, parameters, step)


def remember(model: Model, start: Parameters, last: Step) -> Memory:
    """Return the memory of a fit that went from `start` to its `last` step."""
    zeros = {
        name: (last.after[name] == 0) & (start[name] > 0)
        for name in _with_zeros(model)
        if not least(last.after[name]) > 0
    }
    return Memory(last.statistics, zeros, learned_part(model, last.after))


def learned_part(model: Model, parameters: Parameters) -> Parameters:
    """Return a copy of the parameters that the M-step can change."""
    return {
        name: np.array(parameters[name])
        for name, constraint in model.layout().items()
        if constraint.role is Role.LEARNED and name in parameters
    }


def reordered(model: Model, memory: Memory, order: Array) -> Memory:
    """Return the memory with state ``order[k]`` as state k."""
    statistics = dataclasses.replace(
        memory.statistics,
        structure=model.structure.reordered(memory.statistics.structure, order),
        family=of_states(memory.statistics.family, order),
    )
    zeros = dict(model.reordered(memory.learned_zeros, order))
    return Memory(statistics, zeros, model.reordered(memory.learned, order))


def _resumed(
    model: Model, parameters: Parameters, past: Statistics, batch: Batch
) -> tuple[Parameters, Statistics]:
    of_structure, structure = model.structure.resumed(parameters, past.structure, batch)
    of_family, family = model.family.resumed(parameters, past.family, batch)
    past = dataclasses.replace(past, structure=structure, family=family)
    return {**parameters, **of_structure, **of_family}, past


def _joined(past: Statistics, batch: Statistics) -> Statistics:
    return Statistics(
        structure=_with_past(batch.structure, past.structure),
        family=_with_past(batch.family, past.family),
        weight=past.weight + batch.weight,
        log_likelihood=past.log_likelihood + batch.log_likelihood,
        entropy=past.entropy + batch.entropy,
    )


def _with_past(batch: Summary, past: Summary) -> Summary:
    """Merge two summaries. Only a batch shows the shapes that a user's family should have."""
    shared = {name: value for name, value in batch.items() if name in past}
    for name, value in shared.items():
        if _shapes(value) != _shapes(past[name]):
            raise ValueError(
                f"The entry {name!r} of statistics_ does not fit the model. To continue from the "
                "parameters alone, delete statistics_."
            )
    return batch | merged(past, shared)


def _shapes(value: Moments | Array) -> list[tuple[int, ...]]:
    return [np.shape(part) for part in (value if isinstance(value, Moments) else [value])]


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

    Otherwise the next M-step would undo the edit, or mix up states that were renumbered. A part
    that was not edited keeps its summary.
    """
    edited = _edited(parameters, memory)
    if not edited:
        return memory
    renumbered = reordered(model, memory, matching_states(model, parameters, memory.learned))
    if len(_edited(parameters, renumbered)) <= len(edited):
        memory, edited = renumbered, _edited(parameters, renumbered)
    past = memory.statistics
    structure, family = past.structure, past.family
    if edited & model.structure.layout().keys():
        structure = model.structure.implied_summary(parameters, structure)
    if edited & model.family.layout().keys():
        counts = past.weight * model.structure.shares(past.structure)
        family = model.family.edited_summary(parameters, family, counts, edited)
    return memory._replace(statistics=dataclasses.replace(past, structure=structure, family=family))


def _edited(parameters: Parameters, memory: Memory) -> frozenset[str]:
    return frozenset(
        name for name, value in memory.learned.items() if not _agree(parameters[name], value)
    )


def _agree(value: Array, remembered: Array) -> bool:
    if (np.abs(value - remembered) <= _ROUNDING * np.abs(value)).all():
        return True
    with np.errstate(over="ignore"):  # attributes may have been rounded to float32
        return np.array_equal(value, remembered.astype(np.float32))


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
