"""Which columns of a user's table a composed model reads, and who reads them.

The engine sees one table of numbers. Each family has a span of its columns: the ones it models,
then its inputs, then the modelled ones at lag 1, at lag 2 and so on. An offset and a number of
trials are the last of its inputs. Then come the inputs of the weights or of the first state, and
last those of the transitions, or the time since the row before. So every row stands alone, and may
be sampled or sent to a worker like any other. An input with levels takes a column of zeros and ones
for each level but the first.
"""

import functools
import graphlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import NotFittedError

from fastmix._composed.cells import NUMERIC
from fastmix._core.parts import Columns, Family, Regressors
from fastmix._core.support import CODES, COUNTS, REALS, Support
from fastmix._core.validation import Array, check_integer
from fastmix._core.view import Pick
from fastmix._estimator.frames import Label, as_label
from fastmix.families import Gaussian
from fastmix.families._product import Factor, Product

MOST_LAGGED = 2000  # lags times columns: an iteration takes the cube of this for each state
_MOST_LISTED = 20  # columns that an error lists


class Term(NamedTuple):
    """One of the user's families, with the positions of the columns that it reads."""

    family: Family
    columns: list[int]
    inputs: list[int]

    @property
    def regressors(self) -> list[int]:
        """The inputs that have coefficients: all but an offset and a number of trials."""
        return self.inputs[: len(self.inputs) - len(self.family.known_columns())]


class Use(NamedTuple):
    """One column of the engine's table."""

    column: int  # of the user's table
    lag: int
    reader: str  # the name of a family's class, for errors
    support: Support
    is_input: bool
    level: int | None = None  # the position of the level that this column indicates
    setting: str | None = None  # "offset", "trials" or "time", for an input without a coefficient

    def of(self, cells: Array) -> Array:
        """Return this column, from an input's numbers or its positions among its levels."""
        return cells if self.level is None else indicator(cells, self.level)


def indicator(codes: Array, level: int) -> Array:
    """Return one where `codes` hold the level, NaN where they do, and zero elsewhere."""
    return np.where(np.isnan(codes), np.nan, codes == level)


class Design:
    """The columns that a model's settings name, among the `labels` of its training table.

    `labels` is a range if that table had no names. `categories` are those of the columns that
    ``Categorical`` models, and `levels` those of the inputs that are not quantities.

    Attributes
    ----------
    terms : list of Term
        A family that reads one column has a term for each that it was given.
    uses : list of Use
        The columns of the engine's table.
    spans : list of slice
        Those of each term.
    start_span, structure_span : slice
        Those of the inputs of the weights or of the first state, and those of the transitions.
    start_name : {"start", "weight"}
        Which of the two the former are. Only a sequence's first row needs those of a start.
    n_conditioned : int
        How many rows at the start of each sequence serve only as lags.
    sequence, group, time : int or None
        The positions of the columns of sequence ids, of group ids and of times.
    time_unit : str or None
        That of the training table's times, if they were dates or durations.
    """

    def __init__(
        self,
        emission: Family | Sequence[Family] | None,
        labels: Sequence[Label],
        *,
        categories: Mapping[Label, Array],
        levels: Mapping[Label, Array],
        time_unit: str | None = None,
        sequence: Label | None = None,
        group: Label | None = None,
        time: Label | None = None,
        start_inputs: Columns = None,
        start_name: str = "start",
        structure_inputs: Columns = None,
        start_has_inputs: bool = False,
    ) -> None:
        self.labels, self.categories, self.levels = labels, categories, levels
        self.time_unit, self.start_name = time_unit, start_name
        self.start_has_inputs = start_has_inputs
        self.has_names = not _are_positions(labels)
        self._positions: dict[Label, list[int]] = {}
        for position, label in enumerate(labels if self.has_names else ()):
            self._positions.setdefault(label, []).append(position)
        # An integer cannot stand for a position where some would stand for another column's name.
        self._takes_positions = not any(
            isinstance(label, int) and -len(labels) <= label < len(labels) and at != [label]
            for label, at in self._positions.items()
        )
        self.sequence, self.group, self.time = (
            None if column is None else self._position(column) for column in (sequence, group, time)
        )
        self.start_inputs = self._all_positions(start_inputs)
        self.structure_inputs = self._all_positions(structure_inputs)
        self.terms = self._terms(_as_families(emission))
        self.n_conditioned = max(term.family.lags for term in self.terms)
        self.uses: list[Use] = []
        self.spans = [self._add(self._uses(term)) for term in self.terms]
        self.start_span = self._add(self._input_uses(self.start_inputs, f"{start_name}_inputs"))
        moves = self._input_uses(self.structure_inputs, "the chain")
        if self.time is not None:
            moves.append(Use(self.time, 0, "the chain", REALS, is_input=True, setting="time"))
        self.structure_span = self._add(moves)
        self.takes_any_number = all(use.support is REALS for use in self.uses)

    def _add(self, uses: Iterable[Use]) -> slice:
        first = len(self.uses)
        self.uses.extend(uses)
        return slice(first, len(self.uses))

    def _uses(self, term: Term) -> list[Use]:
        family, reader = term.family, type(term.family).__name__
        return [
            *(Use(column, 0, reader, family.support, is_input=False) for column in term.columns),
            *self._input_uses(term.regressors, reader),
            *(self._known_use(*known, reader) for known in family.known_columns().items()),
            *(
                Use(column, lag, reader, family.support, is_input=True)
                for lag in range(1, family.lags + 1)
                for column in term.columns
            ),
        ]

    def _known_use(self, setting: str, name: object, reader: str) -> Use:
        column = self._position(name)
        if self.labels[column] in self.levels:
            raise ValueError(
                f"Column {self.labels[column]!r} is text, boolean or of a categorical type, but "
                f"{reader} needs numbers as its {setting}."
            )
        support = COUNTS if setting == "trials" else REALS
        return Use(column, 0, reader, support, is_input=True, setting=setting)

    def _input_uses(self, columns: list[int], reader: str = "") -> list[Use]:
        uses = []
        for column in columns:
            levels = self.levels.get(self.labels[column])
            # A lone level is a constant, which keeps the family a regression.
            shown = [None] if levels is None else range(1, len(levels)) or [0]
            uses += [Use(column, 0, reader, REALS, is_input=True, level=level) for level in shown]
        return uses

    def width(self, inputs: list[int]) -> int:
        """Return how many columns of the engine's table some inputs take."""
        return len(self._input_uses(inputs))

    def regressors(self, inputs: list[int], cells: Mapping[int, Array], n_rows: int) -> Array:
        """Return those columns, from each input's numbers or its positions among its levels."""
        columns = [use.of(cells[use.column]) for use in self._input_uses(inputs)]
        return np.array(columns, float).reshape(len(columns), n_rows).T

    def name(self, use: Use) -> Label:
        """Return what reports call a column of the engine's table."""
        label = self.labels[use.column]
        if use.level is not None:
            return f"{label}={self.levels[label][use.level]}"
        return f"{label} lag {use.lag}" if use.lag else label

    def categories_of(self, column: int) -> Array:
        """Return the categories of a column that is coded."""
        label = self.labels[column]
        if label not in self.categories:
            raise NotFittedError(f"The model has no categories for column {label!r}. Fit it again.")
        return self.categories[label]

    @functools.cached_property
    def picks(self) -> list[Pick] | None:
        """Where the engine's columns lie in an array of numbers, if a view can make them all."""
        picks = []
        for use in self.uses:
            categories = self.categories_of(use.column) if use.support is CODES else None
            if use.level is not None or not (
                categories is None or categories.dtype.kind in NUMERIC
            ):
                return None
            picks.append(Pick(use.column, use.lag, categories))
        return picks

    def is_matched_by_name(self, labels: list[Label]) -> bool:
        """Return whether a frame with these `labels` has its columns found by name.

        pandas numbers the columns that have no names. Those numbers count as names only if the
        other frame has one of them too.
        """
        if isinstance(self.labels, range):
            return False
        if self.has_names and not _are_positions(labels):
            return True
        return not set(labels).isdisjoint(self.labels)

    def _position(self, column: object) -> int:
        n, label = len(self.labels), as_label(column)
        if label in self._positions:
            if len(self._positions[label]) > 1:
                raise ValueError(f"X has more than one column {label!r}.")
            return self._positions[label][0]
        if not isinstance(column, str) and not isinstance(label, int):
            raise ValueError(f"A column is given by its name or its position, not {column!r}.")
        if isinstance(label, str) or not self._takes_positions:
            raise no_such_column(label, self.labels)
        if not -n <= label < n:
            if any(isinstance(name, int) for name in self._positions):
                raise no_such_column(label, self.labels)
            raise ValueError(f"X has no column {label}: it has {n} columns.")
        return label % n

    def _all_positions(self, columns: Columns) -> list[int]:
        if columns is None:
            return []
        if isinstance(columns, str) or not isinstance(columns, Iterable):
            return [self._position(columns)]
        return [self._position(column) for column in columns]

    def _all_inputs(self, family: Family) -> list[int]:
        known = family.known_columns().values()
        return self._all_positions(family.inputs) + [self._position(column) for column in known]

    def _terms(self, families: list[Family]) -> list[Term]:
        if sum(family.columns is None for family in families) > 1:
            raise ValueError("Only one family can take the remaining columns. Name the others'.")
        named = [
            Term(family, self._all_positions(family.columns), self._all_inputs(family))
            for family in families
        ]
        used = {self.sequence, self.group, self.time, *self.start_inputs, *self.structure_inputs}
        used.update(column for term in named for column in term.columns + term.inputs)
        terms = []
        for family, columns, inputs in named:
            check_integer("lags", family.lags, 0)
            if family.columns is None:
                columns = [column for column in range(len(self.labels)) if column not in used]
            if not columns:
                raise ValueError(f"{type(family).__name__} has no column to model.")
            if int(family.lags) * len(columns) > MOST_LAGGED:
                raise ValueError(
                    f"lags={family.lags} on {len(columns)} column(s) exceeds the limit of "
                    f"{MOST_LAGGED:,} lagged values in a row."
                )
            groups = [[column] for column in columns] if family.reads_one_column() else [columns]
            terms += [Term(family, group, inputs) for group in groups]
        self._check_modelled_once(terms)
        return terms

    def _check_modelled_once(self, terms: list[Term]) -> None:
        seen: set[int] = set()
        for column in (column for term in terms for column in term.columns):
            if column in seen:
                raise ValueError(f"Column {self.labels[column]!r} is modelled twice.")
            if column in self.structure_inputs:
                raise ValueError(
                    f"Column {self.labels[column]!r} is modelled, so it cannot drive the "
                    "transition into its own row. Give transition_inputs a shifted copy of it."
                )
            if column in (self.group, self.time, *self.start_inputs):
                setting = {self.group: "group", self.time: "time"}.get(column)
                raise ValueError(
                    f"Column {self.labels[column]!r} is modelled, so it cannot also be given as "
                    f"{setting or self.start_name + '_inputs'}."
                )
            seen.add(column)
        # Parameters and categories are kept under a term's first name.
        for label, count in Counter(self.labels[term.columns[0]] for term in terms).items():
            if count > 1:
                raise ValueError(f"X has more than one column {label!r}.")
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

    def prefix(self, term: Term) -> str:
        """Return what the names of a term's parameters begin with."""
        return f"{self.labels[term.columns[0]]}." if len(self.terms) > 1 else ""

    def _regressors(self, term: Term) -> Regressors:
        family, uses = term.family, self._input_uses(term.regressors)
        shared = self._all_positions(family.shared_inputs())
        for column in shared:
            if column not in term.regressors:
                raise ValueError(
                    f"Column {self.labels[column]!r} is shared, but is not among the inputs of "
                    f"{type(family).__name__}. Name it in both."
                )
        places = tuple(j for j, use in enumerate(uses) if use.column in shared)
        return Regressors(len(uses), places, "offset" in family.known_columns())

    def factors(self) -> list[Factor]:
        """Return the family that the engine fits for each term."""
        factors = []
        for term, span in zip(self.terms, self.spans, strict=True):
            family, columns, _ = term
            resolved = family.resolved(
                n_columns=len(columns),
                regressors=self._regressors(term),
                n_categories=len(self.categories_of(columns[0])) if family.support is CODES else 0,
            )
            factors.append(Factor(self.prefix(term), resolved, span))
        return factors

    def family(self, factors: list[Factor]) -> Family:
        """Return the family of the whole table. One that is alone is used as it is."""
        if len(factors) == 1 and self.spans[0].stop == len(self.uses):
            return factors[0].family
        return Product(factors=factors, n_columns=len(self.uses))


def no_such_column(name: Label, labels: Sequence[Label]) -> ValueError:
    """Return the error for a name that is not among a table's."""
    if _are_positions(labels):
        return ValueError(f"X has no column {name!r}: its columns have only positions.")
    listed = ", ".join(map(repr, labels[:_MOST_LISTED])) + ", ..." * (len(labels) > _MOST_LISTED)
    return ValueError(f"X has no column {name!r}. It has {listed}.")


def _are_positions(labels: Sequence[Label]) -> bool:
    return isinstance(labels, range) or (labels[0] == 0 and labels == list(range(len(labels))))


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
