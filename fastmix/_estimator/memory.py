"""What `partial_fit` remembers, as the attributes ``statistics_`` and ``learned_zeros_``."""

from typing import Any

import numpy as np

from fastmix._core.online import Memory, learned_part
from fastmix._core.parameters import Parameters
from fastmix._core.statistics import Moments, Statistics, Summary
from fastmix._core.validation import as_floats, as_positive, least
from fastmix._estimator.binding import Binding
from fastmix._estimator.protocol import State


def write_memory(binding: Binding, memory: Memory | None) -> None:
    """Keep `memory` as plain numbers and arrays, which can be saved."""
    estimator = binding.estimator
    if memory is None:
        vars(estimator).pop("statistics_", None)
        vars(estimator).pop("learned_zeros_", None)
        return
    statistics = memory.statistics
    estimator.statistics_ = vars(statistics) | {
        "structure": _plain(statistics.structure),
        "family": _plain(statistics.family),
        "parameters": dict(memory.learned),
    }
    estimator.learned_zeros_ = {
        binding.attributes[name].name: mask for name, mask in memory.learned_zeros.items()
    }


def _plain(summary: Summary) -> dict[str, Any]:
    return {
        name: value._asdict() if isinstance(value, Moments) else value
        for name, value in summary.items()
    }


def read_memory(binding: Binding, parameters: Parameters) -> Memory | None:
    """Return the memory, if there is one, after checking that it fits the `parameters`."""
    estimator, model = binding.estimator, binding.model
    stored = getattr(estimator, "statistics_", None)
    if stored is None:
        return None
    structure = model.structure.implied_summary(parameters)
    family = model.family.implied_summary(parameters, model.structure.shares(structure))
    try:
        statistics = Statistics(
            structure=_checked(stored["structure"], structure),
            family=_checked(stored["family"], family),
            weight=float(as_positive("weight", stored["weight"], ())),
            log_likelihood=float(as_floats("log_likelihood", stored["log_likelihood"], ())),
            entropy=float(as_floats("entropy", stored["entropy"], ())),
        )
        masks = getattr(estimator, "learned_zeros_", {})
        zeros = {
            name: as_floats(attribute.name, masks[attribute.name], parameters[name].shape) > 0
            for name, attribute in binding.attributes.items()
            if attribute.name in masks
        }
        # Earlier versions did not keep the parameters, which the M-step then gives again.
        last = stored.get("parameters") or model.update(parameters, statistics)
        learned = {
            name: as_floats(name, last[name], value.shape)
            for name, value in learned_part(model, parameters).items()
            if name in last
        }
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise ValueError(
            f"statistics_ or learned_zeros_ does not fit the model's parameters ({error}). To "
            "continue from the parameters alone, delete statistics_."
        ) from error
    return Memory(statistics, zeros, learned)


def _checked(stored: dict[str, Any], like: Summary) -> Summary:
    """Return the summary, if it has all that is in `like`, with the same shapes.

    A user's family need not say what to expect, so there may be further arrays.
    """
    checked: Summary = {name: as_floats(name, stored[name]) for name in stored if name not in like}
    for name, example in like.items():
        if isinstance(example, Moments):
            fields = example._asdict().items()
            checked[name] = Moments(
                *(as_floats(field, stored[name][field], part.shape) for field, part in fields)
            )
            if least(checked[name].weights) < 0:
                raise ValueError("a weight is negative")
        else:
            checked[name] = as_floats(name, stored[name], np.shape(example))
    return checked


def migrated(state: State) -> State:
    """Return a stored estimator's state, with the flat statistics of format 1 in two summaries."""
    flat = state.get("statistics_")
    if not isinstance(flat, dict) or "family" in flat:
        return state
    present = {name: value for name, value in flat.items() if isinstance(value, np.ndarray | dict)}
    structure = {name: present.pop(name) for name in ("starts", "transitions") if name in present}
    if "totals" in present and "counts" in present:
        present["exposures"] = present.pop("counts")
    numbers = {name: flat.get(name) for name in ("weight", "log_likelihood", "entropy")}
    summaries: State = {"structure": structure or {"counts": flat.get("counts")}, "family": present}
    return state | {"statistics_": summaries | numbers}
