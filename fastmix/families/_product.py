"""Families on neighbouring groups of columns, which are independent given the state."""

import copy
import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fastmix._core import independent, starts
from fastmix._core.dataset import Data
from fastmix._core.emissions import Emission, Unpacked
from fastmix._core.independent import Assignment
from fastmix._core.parameters import (
    COLUMNS,
    STATES,
    Layout,
    NotNegative,
    Parameters,
    Positive,
    Role,
    Sizes,
)
from fastmix._core.parts import ROW_WEIGHT, UNGUARDED, Batch, Collapse, Family, Frozen, Guard, Start
from fastmix._core.statistics import Summary
from fastmix._core.validation import Array
from fastmix._kernels import kernels
from fastmix.families._clustered import fitted_to

Value = TypeVar("Value")


class Factor(NamedTuple):
    """One family of a product. The names of its parameters, sums and axes begin with `prefix`."""

    prefix: str
    family: Family
    span: slice  # its columns, then its inputs

    def own(self, named: Mapping[str, Value]) -> dict[str, Value]:
        """Return the family's share of the product's parameters or summary."""
        return shares([self], named)[0]

    def named(self, own: Mapping[str, Value]) -> dict[str, Value]:
        """Return the family's parameters or summary under the product's names."""
        return {self.prefix + name: value for name, value in own.items()}

    def layout(self) -> Layout:
        """Return the family's constraints, with axes that no other family shares."""
        layout = {}
        for name, constraint in self.family.layout().items():
            layout[name] = renamed = copy.copy(constraint)
            renamed.shape = tuple(
                self.prefix + axis if isinstance(axis, str) and axis != STATES else axis
                for axis in constraint.shape
            )
            if isinstance(renamed, NotNegative) and renamed.evidence:
                renamed.evidence = self.prefix + renamed.evidence
        return self.named(layout)

    def of_columns(self, assignment: Assignment) -> Assignment:
        """Return the assignment of the family's own columns."""
        return assignment._replace(rows=assignment.rows.of_columns(self.span))


def shares(factors: list[Factor], named: Mapping[str, Value]) -> list[dict[str, Value]]:
    """Return each factor's `own` values, in one pass over the names.

    A prefix ends at a name's last dot, since the name of a column may hold dots too.
    """
    found: dict[str, dict[str, Value]] = {factor.prefix: {} for factor in factors}
    for name in named:
        cut = 0 if "" in found else name.rfind(".") + 1
        if name[:cut] in found:
            found[name[:cut]][name[cut:]] = named[name]
    common = {ROW_WEIGHT: named[ROW_WEIGHT]} if ROW_WEIGHT in named else {}
    return [found[factor.prefix] | common for factor in factors]


class ProductEmission(Emission):
    """The emissions of a product's factors, for rows of `n_columns`, which may have more."""

    def __init__(self, factors: list[Factor], parts: list[Emission], n_columns: int) -> None:
        super().__init__(parts[0].n_states, n_columns)
        self.factors, self.parts = factors, parts
        self.work_per_row = sum(part.work_per_row for part in parts)
        self.sums_size = sum(part.sums_size for part in parts)
        for factor, part in zip(factors, parts, strict=True):
            part.check_columns(factor.span.stop - factor.span.start)

    def kernel(self) -> kernels.Emission:
        edges = [0, *(factor.span.stop for factor in self.factors)]
        return kernels.Product([part.kernel() for part in self.parts], edges)

    def unpack(self, sums: tuple[Any, ...]) -> Unpacked:
        found = [part.unpack(own) for part, own in zip(self.parts, sums, strict=True)]
        summary = _joined(f.named(own.summary) for f, own in zip(self.factors, found, strict=True))
        gap_entropy = sum(own.gap_entropy for own in found)
        if all(own.recentred is None for own in found):
            return Unpacked(summary, gap_entropy)
        parts = [own.recentred or part for part, own in zip(self.parts, found, strict=True)]
        return Unpacked(summary, gap_entropy, ProductEmission(self.factors, parts, self.n_columns))

    def unpooled(self) -> "ProductEmission":
        parts = [part.unpooled() for part in self.parts]
        return ProductEmission(self.factors, parts, self.n_columns)


class ProductGuard(Guard):
    """The guards of all the factors that have one."""

    def __init__(self, factors: list[Factor]) -> None:
        self.factors = [f for f in factors if f.family.guard is not UNGUARDED]

    def floors(self, data: Data) -> Parameters:
        return _joined(
            f.named(f.family.guard.floors(data.of_columns(f.span))) for f in self.factors
        )

    def fewest_rows(self, parameters: Parameters) -> int:
        each = zip(self.factors, shares(self.factors, parameters), strict=True)
        return max([f.family.guard.fewest_rows(own) for f, own in each], default=1)

    def collapse(self, parameters: Parameters, summary: Summary) -> Collapse:
        named = (shares(self.factors, one) for one in (parameters, summary))
        each = zip(self.factors, *named, strict=True)
        found = [f.family.guard.collapse(own, sums) for f, own, sums in each]
        n_small = max([own.n_small for own in found], default=0)
        return Collapse(n_small, sum(own.penalty for own in found))


@dataclasses.dataclass(kw_only=True)
class Product(Family):
    """The product of `factors`, whose spans follow each other from the first column.

    Rows have `n_columns`. Those after the last span are for the structure to read.
    """

    factors: list[Factor]
    n_columns: int

    def each(self, *named: Mapping[str, Any]) -> Iterator[tuple[Any, ...]]:
        """Yield each factor, with its own share of each of the mappings."""
        return zip(self.factors, *(shares(self.factors, one) for one in named), strict=True)

    def layout(self) -> Layout:
        shared: Layout = {ROW_WEIGHT: Positive((), Role.FIXED)}
        return _joined(factor.layout() for factor in self.factors) | shared

    def fixed_sizes(self) -> Sizes:
        return _joined(
            f.named({COLUMNS: f.span.stop - f.span.start} | f.family.fixed_sizes())
            for f in self.factors
        )

    def numbers_states(self) -> bool:
        return any(factor.family.numbers_states() for factor in self.factors)

    def defaults(self, data: Data, n_states: int) -> Parameters:
        return _joined(
            f.named(f.family.defaults(data.of_columns(f.span), n_states)) for f in self.factors
        )

    def start(self, given: Parameters, start: Start) -> Parameters:
        """Start every factor from the same sharing of the rows, so that their states agree.

        Factors with given values decide it, or else one whose start withstands outliers. Without
        any, k-means does.
        """
        first, layout = dict(given), self.layout()
        hints = {
            name: name for name in given if name in layout and layout[name].role is Role.LEARNED
        }
        leaders = [factor for factor, own in self.each(hints) if own]
        leaders = leaders or [f for f in self.factors if f.family.is_heavy_tailed][:1]
        if len(self.factors) == 1:
            leaders = self.factors
        leading = {factor.prefix for factor in leaders}
        for factor, values in self.each(given):
            restart = start.restart if factor.prefix in leading else 1  # a rough start will do
            own = start._replace(data=start.data.of_columns(factor.span), restart=restart)
            first.update(factor.named(factor.family.start(values, own)))
        if len(leaders) < len(self.factors):
            assignment = self._led(leaders, first, start) if leaders else self._clustered(start)
            for f, values in self.each(first):
                if f.prefix not in leading:
                    found = fitted_to(f.family, f.of_columns(assignment), values, frozenset())
                    first.update(f.named(found))
        return {name: value for name, value in first.items() if name not in given}

    def _clustered(self, start: Start) -> Assignment:
        rows, n = starts.few_rows(start.data, start.random_state), start.n_states
        return starts.soft_clusters(rows, self.features, n, start.random_state, start.restart)

    def features(self, X: Array) -> Array:
        return np.hstack([f.family.features(X[:, f.span]) for f in self.factors])

    @property
    def is_correlated(self) -> bool:
        return any(factor.family.is_correlated for factor in self.factors)

    @property
    def is_heavy_tailed(self) -> bool:
        return any(factor.family.is_heavy_tailed for factor in self.factors)

    @property
    def has_lines(self) -> bool:
        return any(factor.family.has_lines for factor in self.factors)

    @property
    def guard(self) -> Guard:
        return ProductGuard(self.factors)

    def _led(self, leaders: list[Factor], parameters: Parameters, start: Start) -> Assignment:
        rows = starts.few_rows(start.data, start.random_state)
        scores = np.zeros((rows.n_rows, start.n_states))
        for f, own in zip(leaders, shares(leaders, parameters), strict=True):
            emission = f.family.pack(own, missing=rows.accept == "missing")
            scores += independent.rows("log_densities", emission, rows.of_columns(f.span))
        return starts.softened(rows, scores.argmax(axis=1), start.n_states)

    def pack(self, parameters: Parameters, *, missing: bool) -> ProductEmission:
        parts = [f.family.pack(own, missing=missing) for f, own in self.each(parameters)]
        return ProductEmission(self.factors, parts, self.n_columns)

    def pack_expected(self, parameters: Parameters, *, missing: bool) -> ProductEmission:
        parts = [f.family.pack_expected(own, missing=missing) for f, own in self.each(parameters)]
        return ProductEmission(self.factors, parts, self.n_columns)

    def summarise(self, parameters: Parameters, assignment: Assignment) -> Summary:
        return _joined(
            f.named(f.family.summarise(own, f.of_columns(assignment)))
            for f, own in self.each(parameters)
        )

    def update(self, parameters: Parameters, summary: Summary, frozen: Frozen) -> Parameters:
        return _joined(
            f.named(f.family.update(own, sums, frozenset(kept)))
            for f, own, sums, kept in self.each(parameters, summary, dict.fromkeys(frozen))
        )

    def compiled(
        self, parameters: Parameters, frozen: Frozen, *, missing: bool
    ) -> kernels.CompiledProduct | None:
        parts = []
        for f, own, kept in self.each(parameters, dict.fromkeys(frozen)):
            part = f.family.compiled(own, frozenset(kept), missing=missing)
            if part is None or part.n_columns != f.span.stop - f.span.start:
                return None
            parts.append(part)
        return kernels.CompiledProduct(parts, [f.prefix for f in self.factors], self.n_columns)

    def derived(self, parameters: Parameters) -> Parameters:
        return _joined(f.named(f.family.derived(own)) for f, own in self.each(parameters))

    def log_prior(self, parameters: Parameters) -> float:
        return sum(f.family.log_prior(own) for f, own in self.each(parameters))

    def gradient(self, parameters: Parameters, summary: Summary) -> Parameters:
        return _joined(
            f.named(f.family.gradient(own, sums)) for f, own, sums in self.each(parameters, summary)
        )

    def implied_summary(self, parameters: Parameters, counts: Array) -> Summary:
        return _joined(
            f.named(f.family.implied_summary(own, counts)) for f, own in self.each(parameters)
        )

    def edited_summary(
        self, parameters: Parameters, past: Summary, counts: Array, edited: frozenset[str]
    ) -> Summary:
        parts = []
        for f, own, summary, names in self.each(parameters, past, dict.fromkeys(edited)):
            if names:
                summary = f.family.edited_summary(own, summary, counts, frozenset(names))
            parts.append(f.named(summary))
        return _joined(parts)

    def resumed(
        self, parameters: Parameters, past: Summary, batch: Batch
    ) -> tuple[Parameters, Summary]:
        revised: dict[str, Array] = {}
        kept: Summary = {}
        for f, own, summary in self.each(parameters, past):
            fixed, summary = f.family.resumed(own, summary, batch.of_columns(f.span))
            revised |= f.named(fixed)
            kept |= f.named(summary)
        return revised, kept


def _joined(parts: Iterable[Mapping[str, Value]]) -> dict[str, Value]:
    return {name: value for part in parts for name, value in part.items()}
