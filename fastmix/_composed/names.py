"""The names of single entries of parameters, such as "means[0, height]"."""

from collections.abc import Mapping, Sequence

import numpy as np

from fastmix._composed.design import Design
from fastmix._core.parameters import COLUMNS, Shape
from fastmix._core.parts import INPUTS
from fastmix._core.support import CODES
from fastmix._core.validation import Array
from fastmix.families._categorical import CONTRASTS, SYMBOLS
from fastmix.families._product import Factor

# For each named axis of a layout: what its positions stand for.
AxisLabels = Mapping[str, Sequence[object]]


def axis_labels(design: Design, factors: list[Factor]) -> AxisLabels:
    """Return the labels of the axes that stand for columns, inputs or categories."""
    logits = {design.start_name: design.start_span, "transition": design.structure_span}
    labels: dict[str, Sequence[object]] = {
        f"n_{name}_terms": ["intercept", *map(design.name, design.uses[span])]
        for name, span in logits.items()
    }
    for term, factor in zip(design.terms, factors, strict=True):
        names = [design.labels[column] for column in term.columns]
        labels[factor.prefix + COLUMNS] = names
        regressors = design.uses[factor.span][len(names) :]
        labels[factor.prefix + INPUTS] = [design.name(use) for use in regressors if not use.setting]
        if term.family.support is CODES:
            labels[factor.prefix + SYMBOLS] = design.categories[names[0]].tolist()
            labels[factor.prefix + CONTRASTS] = labels[factor.prefix + SYMBOLS][1:]
    return labels


def entry_names(name: str, shape: Shape, chosen: Array, labels: AxisLabels) -> list[str]:
    """Return the names of a parameter's `chosen` entries, in the order of the array."""
    if not shape:
        return [name]
    axes = [
        labels.get(str(axis), range(length))
        for axis, length in zip(shape, chosen.shape, strict=True)
    ]
    return [
        f"{name}[{', '.join(str(axis[i]) for axis, i in zip(axes, entry, strict=True))}]"
        for entry in np.argwhere(chosen).tolist()
    ]
