"""Counting the inputs that are constant, or are combinations of others, and so add no parameter.

A model keeps the moments of such inputs in ``collinear_inputs_``, under the name of their
coefficients, since a later batch of `partial_fit` may tell them apart.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fastmix._composed.design import Design
from fastmix._core.dataset import Data, Dataset
from fastmix._core.model import Model
from fastmix._core.statistics import Moments
from fastmix._core.validation import Array

# For each name: the inputs' weight (1,), means (1, p) and scatter (1, p, p).
Collinear = dict[str, tuple[Array, ...]]

_LOGITS = ("weight_coefficients", "start_coefficients", "transition_coefficients")
_BLOCK_ROWS = 4096  # the first block usually shows that no input is redundant
_CONSTANT = 1e-26  # a variance below this share of the squared mean is rounding
_COLLINEAR = 1e-13  # so is a smaller eigenvalue of the correlations, for each input


def collinear_inputs(design: Design, data: Data, before: Collinear | None = None) -> Collinear:
    """Return the groups of inputs that hold a redundant one, and did so in the rows `before`."""
    groups = {
        design.prefix(term) + "coefficients": (span, len(term.columns))
        for term, span in zip(design.terms, design.spans, strict=True)
        if term.regressors
    }
    if design.start_inputs:
        groups[f"{design.start_name}_coefficients"] = design.start_span, 0
    if design.structure_inputs:
        groups["transition_coefficients"] = design.structure_span, 0
    found: Collinear = {}
    for name, (span, n_responses) in groups.items():
        if before is not None and name not in before:
            continue
        total = None if before is None else Moments(*before[name])
        for inputs in _rows_in_use(design, data, span, n_responses):
            total = _moments(inputs) if total is None else total.merge(_moments(inputs))
            if _rank(total) == inputs.shape[1]:
                break
        else:
            if total is not None:
                found[name] = tuple(total)
    return found


def _rows_in_use(design: Design, data: Data, span: slice, n_responses: int) -> Iterator[Array]:
    """Yield the inputs, by blocks, of the rows whose likelihood reads them."""
    for part in data.parts():
        for first in range(0, part.n_rows, _BLOCK_ROWS):
            block = part.take(slice(first, first + _BLOCK_ROWS))
            cells = np.asarray(block.X[:, span], float)
            cells = cells[:, [not use.setting for use in design.uses[span]]]
            if n_responses:
                is_used = _is_observed(block, cells[:, :n_responses])
            elif span == design.start_span and design.start_name == "weight":
                is_used = _is_observed(block, cells)
            else:
                firsts = part.bounds[slice(*part.bounds.searchsorted((first, first + len(cells))))]
                is_start = span == design.start_span
                is_used = np.full(len(cells), not is_start)
                is_used[firsts - first] = is_start or design.start_has_inputs
            if is_used.any():
                yield cells[is_used, n_responses:]


def _is_observed(block: Dataset, responses: Array) -> Array:
    is_present: Any = ~np.isnan(responses).all(axis=1)
    return is_present if block.weights is None else is_present & (block.weights > 0)


def _moments(inputs: Array) -> Moments:
    offsets = inputs - inputs[0]  # exactly zero for a constant
    mean = offsets.mean(axis=0)
    offsets -= mean
    weight = np.array([len(inputs)], float)
    return Moments(weight, (inputs[0] + mean)[None], (offsets.T @ offsets)[None])


def _rank(moments: Moments, *, has_intercept: bool = True) -> int:
    scatter = (moments.scatter if has_intercept else moments.about(0.0))[0]
    varies = scatter.diagonal() > _CONSTANT * moments.weights * moments.means[0] ** 2
    scatter = scatter[np.ix_(varies, varies)]
    scales = np.sqrt(scatter.diagonal())
    eigenvalues = np.linalg.eigvalsh(scatter / scales / scales[:, None])
    return int(np.count_nonzero(eigenvalues > _COLLINEAR * len(varies)))


def without_redundant(
    counts: Mapping[str, int], collinear: Collinear, model: Model
) -> dict[str, int]:
    """Return the `counts` of free parameters, less the coefficients of redundant inputs."""
    reduced, layout, frozen = dict(counts), model.layout(), model.frozen
    for name in collinear.keys() & counts.keys():
        moments = Moments(*collinear[name])
        n_intercepts = int(name in _LOGITS)  # which a logit counts among its coefficients
        intercepts = name.removesuffix("coefficients") + "intercepts"
        has_intercept = bool(n_intercepts) or (intercepts in layout and intercepts not in frozen)
        rank, p = _rank(moments, has_intercept=has_intercept), moments.means.size
        n_kept, n_all = rank + n_intercepts, p + n_intercepts
        if shared := getattr(layout[name], "shared", ()):  # the further states add only their own
            own = np.delete(np.arange(p), shared)
            moments = Moments(
                moments.weights, moments.means[:, own], moments.scatter[:, own][..., own]
            )
            n_kept += (model.n_states - 1) * _rank(moments, has_intercept=has_intercept)
            n_all += (model.n_states - 1) * len(own)
        reduced[name] = counts[name] * n_kept // n_all
    return reduced
