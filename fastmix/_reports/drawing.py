"""Drawing the modelled cells of the engine's table, given each row's state and inputs."""

import numpy as np

from fastmix._composed.composition import ComposedBinding
from fastmix._composed.design import Design
from fastmix._composed.results import as_input
from fastmix._core.conjugate import normalised
from fastmix._core.parameters import Parameters
from fastmix._core.parts import Family
from fastmix._core.validation import Array
from fastmix.families import Multinomial
from fastmix.families._regression import LinearRegression


def carry_lags(design: Design, earlier: Array, rows: Array) -> None:
    """Fill in the lags of `rows` from the rows one step `earlier`."""
    for term, span in zip(design.terms, design.spans, strict=True):
        d, first = len(term.columns), span.start + len(term.columns) + design.width(term.inputs)
        if term.family.lags:
            rows[:, first : first + d] = earlier[:, span.start : span.start + d]
            rows[:, first + d : span.stop] = earlier[:, first : span.stop - d]
            if (is_missing := np.isnan(rows[:, first : span.stop]).any(axis=0)).any():
                raise ValueError(
                    f"Column {design.labels[term.columns[is_missing.argmax() % d]]!r} is missing "
                    "in the last rows of a sequence, but a forecast needs it as a lag."
                )


def draw_rows(
    binding: ComposedBinding,
    states: Array,
    rows: Array,
    random_state: np.random.RandomState,
    *,
    linked_only: bool = False,
) -> None:
    """Fill in the modelled columns, and the inputs that they are.

    With `linked_only`, columns that neither have inputs nor are inputs stay as they are.
    """
    design = binding.design
    for i in design.in_causal_order(design.terms):
        term, factor = design.terms[i], binding.factors[i]
        family, own, d = factor.family, rows[:, factor.span], len(term.columns)
        readers = [
            (j, term.columns.index(use.column))
            for j, use in enumerate(design.uses)
            if use.is_input and not use.lag and use.column in term.columns
        ]
        if isinstance(family, LinearRegression):
            family = family.without_lags()
        elif term.family.lags:
            raise ValueError(
                f"{type(family).__name__} cannot draw rows for given lags, so it can forecast "
                "only one step, and cannot be bootstrapped."
            )
        if readers or own.shape[1] > d or not linked_only:
            drawn = drawn_cells(family, factor.own(binding), states, own, d, random_state)
            own[:, :d] = drawn
            for j, position in readers:
                cells = as_input(design, term.columns[position], drawn[:, position])
                rows[:, j] = design.uses[j].of(cells)


def drawn_cells(
    family: Family,
    parameters: Parameters,
    states: Array,
    rows: Array,
    n_columns: int,
    random_state: np.random.RandomState,
) -> Array:
    """Return new values for the first `n_columns` of a family's `rows`. The rest are its inputs."""
    if isinstance(family, Multinomial) and not np.isnan(rows).all():
        # A row's number of trials is its total, on which the likelihood conditions.
        generator = np.random.default_rng(random_state.randint(2**31 - 1))
        totals = np.nansum(rows, axis=1).astype(np.int64)
        return generator.multinomial(totals, normalised(parameters["probabilities"])[states])
    drawn = family.draw(parameters, states, rows[:, n_columns:], random_state)
    return np.reshape(drawn, (len(states), n_columns))
