"""What `partial_fit` remembers, as the attributes ``statistics_`` and ``learned_zeros_``."""

from contextlib import suppress
from typing import Any

import numpy as np

from fastmix._core.dataset import Data
from fastmix._core.expectation import ImpossibleDataError
from fastmix._core.online import Memory, implied_statistics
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
    }
    estimator.learned_zeros_ = {
        binding.attributes[name].name: mask for name, mask in memory.learned_zeros.items()
    }


def _plain(summary: Summary) -> dict[str, Any]:
    return {
        name: value._asdict() if isinstance(value, Moments) else value
        for name, value in summary.items()
    }


def read_memory(
    binding: Binding, parameters: Parameters, batch: Data | None = None
) -> Memory | None:
    """Return the memory, if there is one, after checking that it fits the `parameters`.

    For a family without an implied summary, that of a `batch` shows what to expect.
    """
    estimator = binding.estimator
    stored = getattr(estimator, "statistics_", None)
    if stored is None:
        return None
    like = implied_statistics(binding.model, parameters, None)
    if not like.family and batch is not None:
        with suppress(ImpossibleDataError):  # online EM may yet reopen the zero that causes it
            like.family = binding.model.expect(parameters, batch).family
    try:
        statistics = Statistics(
            structure=_checked(stored["structure"], like.structure),
            family=_checked(stored["family"], like.family),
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
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise ValueError(
            f"statistics_ or learned_zeros_ does not fit the model's parameters ({error}). To "
            "continue from the parameters alone, delete statistics_."
        ) from error
    return Memory(statistics, zeros)


def _checked(stored: dict[str, Any], like: Summary) -> Summary:
    """Return the summary, if it has the names and the shapes of `like`."""
    if not like:  # the part does not say what to expect
        return {name: Moments(**v) if isinstance(v, dict) else v for name, v in stored.items()}
    checked: Summary = {}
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
