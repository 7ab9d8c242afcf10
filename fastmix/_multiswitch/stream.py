"""One stream of a multiswitch HMM: its declaration, its evidence and its counts."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from fastmix._core.validation import Array, check_integer, log
from fastmix._kernels import kernels
from fastmix._public import public

_NO_SWITCHES = np.zeros((1, 1), np.intp)


@public("fastmix.hmm")
class SwitchedStream(BaseEstimator):
    """One column of a `MultiswitchHMM`'s observations, and its switch.

    Parameters
    ----------
    n_symbols : int or None
        Observations are 0 to ``n_symbols - 1``, or -1 where missing. With None they may be any
        whole numbers, and the stream emits nothing: it speaks only through its switch.
    switch : callable or array-like, optional
        ``switch(states, current, previous)`` gets arrays of shapes (n_states,), (n, 1) and
        (n, 1), and returns whole numbers that broadcast to (n, n_states). It never sees a
        missing observation. An array is looked up as ``[previous, current]`` or
        ``[previous, current, state]``, and lets `fastmix.save` keep the model. By default the
        switch is always 0.
    n_switches : int, default=1
        The switch takes the values 0 to ``n_switches - 1``.
    first : int, default=0
        The switch where there is no previous observation.
    missing : int, default=0
        The switch where the current observation is missing.
    tables : sequence of int, optional
        The emission table of each switch value. Equal numbers tie tables, and -1 stands for a
        fixed table of ones. By default each value has its own.

    Examples
    --------
    A stream of six symbols, whose switch says whether the symbol has changed:

    >>> from fastmix.hmm import SwitchedStream
    >>> def has_changed(states, current, previous):
    ...     return (current != previous).astype(int)
    >>> stream = SwitchedStream(6, has_changed, n_switches=2)
    """

    def __init__(
        self,
        n_symbols: int | None,
        switch: Callable[[Array, Array, Array], ArrayLike] | ArrayLike | None = None,
        n_switches: int = 1,
        *,
        first: int = 0,
        missing: int = 0,
        tables: Sequence[int] | None = None,
    ) -> None:
        self.n_symbols = n_symbols
        self.switch = switch
        self.n_switches = n_switches
        self.first = first
        self.missing = missing
        self.tables = tables


def table_of_switches(stream: SwitchedStream) -> Array:
    """Check `stream`, and return the emission table of each of its switch values."""
    check_integer("n_switches", stream.n_switches, 1)
    for name, value in (("first", stream.first), ("missing", stream.missing)):
        check_integer(name, value, 0)
        if value >= stream.n_switches:
            raise ValueError(f"{name} must be below n_switches={stream.n_switches}, got {value}.")
    if stream.n_symbols is None:
        if stream.tables is not None:
            raise ValueError("A stream without n_symbols has no tables.")
        return np.full(stream.n_switches, -1, np.intp)
    check_integer("n_symbols", stream.n_symbols, 1)
    table_of = check_ties(stream.tables, (stream.n_switches,), "tables")
    if table_of[stream.first] < 0:
        raise ValueError("The switch value `first` needs a table, so it cannot have -1.")
    return table_of


def _as_function(stream: SwitchedStream, n_states: int) -> Callable[[Array, Array, Array], Any]:
    if stream.switch is None:
        return lambda states, current, previous: np.zeros(current.shape, np.intp)
    if callable(stream.switch):
        return stream.switch
    lookup, square = np.asarray(stream.switch), (stream.n_symbols, stream.n_symbols)
    if lookup.shape not in (square, (*square, n_states)):
        raise ValueError(
            "switch must be a function, or an array of shape (n_symbols, n_symbols) or "
            f"(n_symbols, n_symbols, n_states), got shape {lookup.shape}."
        )
    lookup = np.atleast_3d(lookup)
    return lambda states, current, previous: lookup[previous[:, 0], current[:, 0]]


def check_ties(ties: ArrayLike | None, shape: tuple[int, ...], name: str) -> Array:
    """Return `ties` as an array, if it numbers tables from 0 or has -1. None ties nothing."""
    if ties is None:
        return np.arange(math.prod(shape)).reshape(shape)
    ties = np.asarray(ties)
    if ties.shape != shape or ties.dtype.kind not in "iu":
        raise ValueError(
            f"{name} must be whole numbers of shape {shape}, one for each switch value."
        )
    if ties.min() < -1 or len(np.unique(ties[ties >= 0])) != ties.max() + 1:
        raise ValueError(f"{name} must hold -1, or numbers from 0 with none left out.")
    return ties.astype(np.intp)


class StreamCounts(NamedTuple):
    """Expected counts, for only the symbols that some rows hold."""

    symbols: Array
    emitted: Array  # (n_symbols, n_tables, n_states)
    opening: Array  # (n_states,), of the steps that have no previous observation
    previous: Array  # Just 0, unless the stream is normalised.
    switched: Array  # (n_previous, n_switches, n_states)


class PackedStream:
    """A stream with its parameters, ready for the kernels."""

    def __init__(
        self,
        stream: SwitchedStream,
        table_of: Array,
        tables: Array,
        prior: Array,
        *,
        normalize: bool,
    ) -> None:
        self.stream, self.tables, self.prior = stream, tables, prior
        self._states = np.arange(tables.shape[1])
        self._table_of = table_of
        self._switch = _as_function(stream, tables.shape[1])
        self._normalize = normalize and stream.n_symbols is not None
        self._log_prior = log(prior).reshape(1, -1, 1)
        self._totals: dict[int, Array] = {}

    def add_evidence(
        self, current: Array, previous: Array, lattice: Array, switches: Array
    ) -> None:
        """Add this stream's log evidence to `lattice`, and its switch to `switches`."""
        now, before = _linked(current, previous)
        chosen = self._switches(now, before) if len(now) else _NO_SWITCHES
        factors, rows = self._log_prior, None
        if self._normalize and len(now):
            symbols, rows = np.unique(before, return_inverse=True)
            totals = np.array([self.totals(symbol) for symbol in symbols.tolist()])
            # Where a total is zero, so is every entry that it would divide.
            factors = factors - np.log(np.where(totals > 0, totals, 1.0))
        stream = self.stream
        if not kernels.multiswitch_evidence(
            current, previous, chosen, stream.first, stream.missing,
            self.tables, self._table_of, factors, rows, lattice, switches,
        ):  # fmt: skip
            self._check_range(chosen)

    def count(
        self, current: Array, previous: Array, posteriors: Array, switches: Array
    ) -> StreamCounts:
        """Return this stream's counts, taking its switch, the last one added, off `switches`."""
        emits = len(self.tables) > 0
        symbols, symbol_rows = np.unique(np.maximum(current, 0) * emits, return_inverse=True)
        before, rows = np.zeros(1, np.intp), None
        if self._normalize:
            before, rows = np.unique(_linked(current, previous)[1], return_inverse=True)
        emitted = np.zeros((len(symbols), *self.tables.shape[:2]))
        switched = np.zeros((len(before), len(self.prior), len(self._states)))
        kernels.multiswitch_count(
            current, previous, self._table_of, rows, posteriors, switches,
            symbol_rows, emitted, switched,
        )  # fmt: skip
        opening = posteriors[(current >= 0) & (previous < 0)].sum(axis=0)
        return StreamCounts(symbols, emitted, opening, before, switched)

    def emitted(self, parts: Sequence[StreamCounts]) -> Array:
        """Return the expected count of each entry of the tables."""
        counts = np.zeros_like(self.tables)
        for part in parts:
            counts[:, :, part.symbols] += part.emitted.transpose(1, 2, 0)
        return counts

    def exposure(self, parts: Sequence[StreamCounts]) -> Array:
        """Return how often each entry of normalised tables could have been emitted."""
        switched: dict[int, Array] = {}
        for part in parts:
            for symbol, expected in zip(part.previous.tolist(), part.switched, strict=True):
                switched[symbol] = switched.get(symbol, 0) + expected
        exposure = np.zeros((len(self.tables) + 1, *self.tables.shape[1:]))  # and the table -1
        for symbol, expected in switched.items():
            chosen, totals = self.after(symbol)[0], self.totals(symbol)
            rates = np.divide(expected, totals, out=np.zeros_like(totals), where=totals > 0)
            cells = self._table_of[chosen], self._states, np.arange(len(chosen))[:, None]
            exposure[cells] += rates[chosen, self._states]
        # No switch restricted the first steps, so they could have been any symbol.
        opening = np.sum([part.opening for part in parts], axis=0)
        exposure[self._table_of[self.stream.first]] += opening[:, None]
        return exposure[:-1]

    def after(self, previous: int) -> tuple[Array, Array]:
        """Return each symbol's switch and table entry after `previous`, as (n_symbols, K)."""
        symbols = np.arange(self.tables.shape[2], dtype=np.int64)
        chosen = np.full((1, 1), self.stream.first)
        if previous >= 0:
            chosen = self._switches(symbols, np.full_like(symbols, previous))
            self._check_range(chosen)
        chosen = np.broadcast_to(chosen, (len(symbols), len(self._states)))
        tables = self._table_of[chosen]
        if not len(self.tables):
            return chosen, np.ones(chosen.shape)
        return chosen, np.where(
            tables < 0, 1.0, self.tables[tables, self._states, symbols[:, None]]
        )

    def totals(self, previous: int) -> Array:
        """Return the table mass that can trigger each switch value, as (n_switches, K)."""
        if previous not in self._totals:
            chosen, entries = self.after(previous)
            cells = (chosen * len(self._states) + self._states).ravel()
            totals = np.bincount(cells, entries.ravel(), len(self.prior) * len(self._states))
            self._totals[previous] = totals.reshape(len(self.prior), -1)
        return self._totals[previous]

    def switch_masses(self, previous: int) -> Array:
        """Return the mass of each switch value after `previous`, as (n_switches, K)."""
        totals = self.totals(previous)
        return self.prior[:, None] * (totals > 0 if self._normalize else totals)

    def _switches(self, current: Array, previous: Array) -> Array:
        """Return the switch of each pair, with one column or one for each state."""
        n_pairs, n_states = len(current), len(self._states)
        chosen = np.asarray(self._switch(self._states, current[:, None], previous[:, None]))
        if chosen.dtype.kind not in "biu":
            raise ValueError(f"A switch must return whole numbers, got {chosen.dtype}.")
        if chosen.shape not in ((n_pairs, 1), (n_pairs, n_states)):
            try:
                chosen = np.broadcast_to(chosen, (n_pairs, n_states))
            except ValueError:
                raise ValueError(
                    f"A switch returned shape {chosen.shape}, which does not broadcast to "
                    f"(n, n_states) = {(n_pairs, n_states)}."
                ) from None
        return chosen.astype(np.intp, copy=False)

    def _check_range(self, chosen: Array) -> None:
        wrong = chosen[(chosen < 0) | (chosen >= len(self.prior))]
        if wrong.size:
            raise ValueError(
                f"A switch returned {wrong[0]}, but its stream has n_switches={len(self.prior)}."
            )


def _linked(current: Array, previous: Array) -> tuple[Array, Array]:
    """Return the pairs in which neither observation is missing."""
    if len(current) == 1 and current[0] >= 0 <= previous[0]:  # Worth it in online updates.
        return current, previous
    both = (current >= 0) & (previous >= 0)
    return current[both], previous[both]
