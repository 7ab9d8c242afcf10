"""The single entries that `frozen` names, and whether a fit can keep them exactly."""

from collections.abc import Collection

import numpy as np

from fastmix._composed.design import Design
from fastmix._composed.frozen import PinnedModel
from fastmix._composed.names import AxisLabels, entry_names
from fastmix._core.dataset import Data
from fastmix._core.parameters import Layout, Parameters
from fastmix._core.parts import Part
from fastmix._core.pins import Pins, pins_of
from fastmix._core.validation import as_random_state
from fastmix.families._product import Product

FARTHEST = 100_000  # standard deviations from zero. Differences cannot tell more from a constant.
_NUDGE = 1e-3  # of a coordinate's room


def parameter_of(entry: object, layout: Layout) -> str | None:
    """Return the parameter of which a name is a single entry, if it is one."""
    if not isinstance(entry, str) or entry in layout:
        return None
    return next((name for name in layout if entry.startswith(name + "[")), None)


def named_pins(
    name: str, entries: Collection[str], init: Parameters, layout: Layout, labels: AxisLabels
) -> Pins:
    """Return those of the `entries` that belong to one parameter."""
    constraint, own = layout[name], [one for one in entries if parameter_of(one, layout) == name]
    shown = constraint.distinct(init[name])
    known = entry_names(name, constraint.shape, shown, labels)
    if unknown := set(own).difference(known):
        example = f", as in {known[-1]!r}" if known else ""
        raise ValueError(
            f"frozen names {min(unknown)!r}, but the model has no such entry to fit. Write it as "
            f"summary does{example}."
        )
    mask = np.zeros(shown.shape, bool)
    mask[shown] = np.isin(known, own)
    if (pins := pins_of(constraint, init[name], mask)) is None:
        raise _refusal(name, "the model ties them to other entries")
    return pins


def check_pins(
    model: PinnedModel, given: Parameters, data: Data, design: Design, collinear: Collection[str]
) -> None:
    """Raise unless the M-step can find the maximum under the pinned entries.

    `collinear` names the coefficients that have redundant inputs.
    """
    start = model.start({**model.defaults(data), **given}, data, as_random_state(0), restart=1)
    statistics, start = model.expect(start, data), model.without_factors(start)
    slopes = model.near_pins(statistics, start)
    for name in model.pinned:
        part, chart = model.part_of(name), model.layout()[name].chart(start[name])
        if part.log_prior(start):
            raise _refusal(name, "it has a prior, such as stickiness")
        if name not in slopes:
            raise _refusal(name, "that needs its gradient, which its part does not give")
        nudged = {**start, name: chart.at(_NUDGE * np.minimum(chart.room, 1))}
        if len(chart.room) and np.array_equal(
            model.near_pins(statistics, nudged)[name], slopes[name]
        ):
            raise _refusal(name, "its gradient holds only at the values of the last E-step")
        if not part.layout().keys().isdisjoint(collinear):
            raise _refusal(name, "an input is constant or redundant. Leave that out")
        if np.isinf(chart.room).any():
            _check_inputs(name, _span_of(part, model, design), data, design)
    model.update(start, statistics)  # which refuses too many coupled values


def _span_of(part: Part, model: PinnedModel, design: Design) -> slice:
    if part is model.structure:
        return slice(design.spans[-1].stop, None)
    return part.factors[0].span if isinstance(part, Product) else slice(None)


def _check_inputs(name: str, span: slice, data: Data, design: Design) -> None:
    each = zip(design.uses[span], data.means[span], data.variances[span], strict=True)
    for use, mean, variance in each:
        if use.is_input and 0 < FARTHEST * np.sqrt(variance) < abs(mean):
            raise _refusal(
                name,
                f"the input {design.name(use)!r} lies over {FARTHEST:,} standard deviations from "
                "zero. Subtract a typical value from it",
            )


def _refusal(name: str, reason: str) -> ValueError:
    return ValueError(f"Single entries of {name!r} cannot be frozen, since {reason}.")
