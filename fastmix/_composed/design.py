"""Which columns of a user's table a composed model reads, and who reads them.

The engine sees one table of numbers. Each family has a span of its columns: the ones it models,
then its inputs, then the modelled ones at lag 1, at lag 2 and so on. The structure's inputs come
last. So every row stands alone, and may be sampled or sent to a worker like any other.
"""

import graphlib
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import NamedTuple

from fastmix._composed.frames import Label
from fastmix._core.parts import Columns, Family
from fastmix._core.support import CODES, REALS, Support
from fastmix._core.validation import Array, check_integer
from fastmix.families import Gaussian
from fastmix.families._product import Factor, Product

_MOST_LISTED = 20  # columns that an error lists


class Term(NamedTuple):
    """One of the user's families, with the positions of the columns that it reads."""

    family: Family
    columns: list[int]
    inputs: list[int]


class Use(NamedTuple):
    """One column of the engine's table."""

    column: int  # of the user's table
    lag: int
    reader: str  # the name of a family's class, for errors
    support: Support
    is_input: bool


class Design:
    """The columns that a model's settings name, among the `labels` of its training table.

    Attributes
    ----------
    terms : list of Term
        A family that reads one column has a term for each that it was given.
    uses : list of Use
        The columns of the engine's table.
    spans : list of slice
        Those of each term.
    structure_span : slice
        Those of the structure's inputs.
    n_conditioned : int
        How many rows at the start of each sequence serve only as lags.
    sequence : int or None
        The position of the column of sequence ids.
    """

    def __init__(
        self,
        emission: Family | Sequence[Family] | None,
        labels: Sequence[Label],
        *,
        sequence: Label | None = None,
        structure_inputs: Columns = None,
    ) -> None:
        self.labels = labels
        self._positions: dict[Label, list[int]] = {}
        for position, label in enumerate(labels if isinstance(labels[0], str) else ()):
            self._positions.setdefault(label, []).append(position)
        self.sequence = None if sequence is None else self._position(sequence)
        self.structure_inputs = self._all_positions(structure_inputs)
        self.terms = self._terms(_as_families(emission))
        self.n_conditioned = max(term.family.lags for term in self.terms)
        self.uses: list[Use] = []
        self.spans = [self._add(_uses(term)) for term in self.terms]
        self.structure_span = self._add(
            Use(column, 0, "the chain", REALS, is_input=True) for column in self.structure_inputs
        )

    def _add(self, uses: Iterable[Use]) -> slice:
        first = len(self.uses)
        self.uses.extend(uses)
        return slice(first, len(self.uses))

    def _position(self, column: object) -> int:
        n = len(self.labels)
        if isinstance(column, Integral) and not isinstance(column, bool):
            if not -n <= int(column) < n:
                raise ValueError(f"X has no column {column}: it has {n} columns.")
            return int(column) % n
        if not isinstance(column, str):
            raise ValueError(f"A column is given by its name or its position, not {column!r}.")
        if column not in self._positions:
            raise no_such_column(column, self.labels)
        if len(self._positions[column]) > 1:
            raise ValueError(f"X has more than one column {column!r}.")
        return self._positions[column][0]

    def _all_positions(self, columns: Columns) -> list[int]:
        if columns is None:
            return []
        if isinstance(columns, str) or not isinstance(columns, Iterable):
            return [self._position(columns)]
        return [self._position(column) for column in columns]

    def _terms(self, families: list[Family]) -> list[Term]:
        if sum(family.columns is None for family in families) > 1:
            raise ValueError("Only one family can take the remaining columns. Name the others'.")
        named = [
            Term(family, self._all_positions(family.columns), self._all_positions(family.inputs))
            for family in families
        ]
        used = {self.sequence, *self.structure_inputs}
        used.update(column for term in named for column in term.columns + term.inputs)
        terms = []
        for family, columns, inputs in named:
            check_integer("lags", family.lags, 0)
            if family.columns is None:
                columns = [column for column in range(len(self.labels)) if column not in used]
            if not columns:
                raise ValueError(f"{type(family).__name__} has no column to model.")
            groups = [[column] for column in columns] if family.reads_one_column() else [columns]
            terms += [Term(family, group, inputs) for group in groups]
        self._check_modelled_once(terms)
        return terms

    def _check_modelled_once(self, terms: list[Term]) -> None:
        seen = set()
        for column in (column for term in terms for column in term.columns):
            if column in seen:
                raise ValueError(f"Column {self.labels[column]!r} is modelled twice.")
            if column in self.structure_inputs:
                raise ValueError(
                    f"Column {self.labels[column]!r} is modelled, so it cannot drive the "
                    "transition into its own row. Give transition_inputs a shifted copy of it."
                )
            seen.add(column)
        if any(term.inputs for term in terms):
            self.in_causal_order(terms)

    def in_causal_order(self, terms: list[Term]) -> list[int]:
        """Return the terms' numbers, each after those of the terms that model its inputs."""
        owners = {column: i for i, term in enumerate(terms) for column in term.columns}
        needs = {i: [owners[c] for c in term.inputs if c in owners] for i, term in enumerate(terms)}
        try:
            return list(graphlib.TopologicalSorter(needs).static_order())
        except graphlib.CycleError as error:
            label = self.labels[terms[error.args[1][0]].columns[0]]
            raise ValueError(
                f"The family of column {label!r} takes what it models as an input, directly or "
                "through another family. For a column's earlier values, use lags."
            ) from None

    def factors(self, categories: Mapping[Label, Array]) -> list[Factor]:
        """Return the family that the engine fits for each term."""
        factors = []
        for (family, columns, inputs), span in zip(self.terms, self.spans, strict=True):
            label = self.labels[columns[0]]
            resolved = family.resolved(
                n_columns=len(columns),
                n_inputs=len(inputs),
                n_categories=len(categories[label]) if family.support is CODES else 0,
            )
            factors.append(Factor(f"{label}." if len(self.terms) > 1 else "", resolved, span))
        return factors

    def family(self, factors: list[Factor]) -> Family:
        """Return the family of the whole table. One that is alone is used as it is."""
        if len(factors) == 1 and not self.structure_inputs:
            return factors[0].family
        return Product(factors=factors, n_columns=len(self.uses))


def no_such_column(name: Label, labels: Sequence[Label]) -> ValueError:
    """Return the error for a name that is not among a table's."""
    if not isinstance(labels[0], str):
        return ValueError(f"X has no column {name!r}: its columns have only positions.")
    listed = ", ".join(map(repr, labels[:_MOST_LISTED])) + ", ..." * (len(labels) > _MOST_LISTED)
    return ValueError(f"X has no column {name!r}. It has {listed}.")


def _as_families(emission: Family | Sequence[Family] | None) -> list[Family]:
    if emission is None:
        return [Gaussian()]
    families = list(emission) if isinstance(emission, Sequence) else [emission]
    if not families or not all(isinstance(family, Family) for family in families):
        raise ValueError(
            "emission must be a family from fastmix.families, such as Gaussian(), or a list of "
            f"them, but is {emission!r}."
        )
    return families


def _uses(term: Term) -> list[Use]:
    family, reader = term.family, type(term.family).__name__
    return [
        *(Use(column, 0, reader, family.support, is_input=False) for column in term.columns),
        *(Use(column, 0, reader, REALS, is_input=True) for column in term.inputs),
        *(
            Use(column, lag, reader, family.support, is_input=True)
            for lag in range(1, family.lags + 1)
            for column in term.columns
        ),
    ]
