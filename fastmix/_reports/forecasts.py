"""The distributions of the rows that follow each sequence."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from fastmix._composed.composition import ComposedBinding
from fastmix._composed.results import future_steps, last_rows, read_inputs
from fastmix._composed.table import Reader, as_table
from fastmix._core.dataset import Data
from fastmix._core.marginals import Discrete
from fastmix._core.validation import Array, as_floats, check_integer
from fastmix._estimator.binding import Binding
from fastmix._estimator.frames import Label
from fastmix._extras import require
from fastmix._reports import quantiles
from fastmix._reports.autoregression import Future, Table, uncertain_inputs
from fastmix._reports.columns import (
    Modelled,
    check_known_densities,
    densities_and_rows,
    fitted_binding,
    modelled_columns,
)
from fastmix._reports.drawing import carry_lags

MOST_FORECASTS = 10**7  # steps times sequences
MOST_VALUES = 5 * 10**8  # the same, times states, columns, and one more than the quantiles
_ROUNDING = 1e-12  # of a sum of probabilities


def forecast_observations(
    self: BaseEstimator,
    X: ArrayLike,
    lengths: ArrayLike | None = None,
    *,
    n_steps: int = 1,
    quantiles: ArrayLike = (0.05, 0.5, 0.95),
    inputs: ArrayLike | None = None,
) -> Any:
    """Return the distribution of each modelled column in the steps after the last row.

    The parameters are taken as known. Where a column depends on values that are themselves
    forecast, as with lags after the first step, its quantiles come from 100,000 simulated
    futures. This needs the ``reports`` extra.

    Parameters
    ----------
    X, lengths
        As in `score`.
    n_steps : int, default=1
    quantiles : list of float, default=(0.05, 0.5, 0.95)
        Levels between 0 and 1.
    inputs : frame or array-like, optional
        For a model with inputs: a table like `X` with their future values, `n_steps` rows for
        each sequence in turn.

    Returns
    -------
    pandas.DataFrame
        A row for each step, from 1. With `lengths` or a column of sequence ids, the index has
        the sequence too. ``result[column]`` has "mean", "variance" and each quantile or, for
        categories that are not numbers, each one's probability.
    """
    check_integer("n_steps", n_steps, 1)
    levels = np.ravel(as_floats("quantiles", quantiles))
    if ((levels <= 0) | (levels >= 1)).any():
        raise ValueError(f"quantiles must lie between 0 and 1, got {quantiles!r}.")
    binding, pandas = fitted_binding(self), require("pandas", "reports")
    check_known_densities(binding, "forecast_observations")
    emission, data = densities_and_rows(binding, X, lengths=lengths)
    chain = binding.model.structure.pack(binding)
    _check_size(data, int(n_steps), emission.n_states, len(levels))
    rows = _future_rows(binding, data, n_steps, inputs, X, lengths)
    if data.n_conditioned:
        assert isinstance(binding, ComposedBinding)
        carry_lags(binding.design, last_rows(binding, X, lengths), rows[:, 0])
    with np.errstate(under="ignore"):
        tables = _tables(Future(binding, chain, emission, data, rows), levels)
    index = pandas.RangeIndex(1, n_steps + 1, name="step")
    if (names := _sequence_names(binding, X, lengths, len(rows))) is not None:
        index = pandas.MultiIndex.from_product([names, index], names=["sequence", "step"])
    parts = {
        label: pandas.DataFrame({name: values.ravel() for name, values in table.items()}, index)
        for label, table in tables.items()
    }
    return pandas.concat(parts, axis=1)


def checked_forecast(data: Data, n_steps: int) -> int:
    """Return the number of sequences, if each can be forecast for that many steps."""
    sizes, p = data.table_lengths(), data.n_conditioned
    if len(sizes) * int(n_steps) > MOST_FORECASTS:
        raise ValueError(
            f"{n_steps} steps for {len(sizes)} sequences exceed the limit of {MOST_FORECASTS}."
        )
    if sizes.min() <= p:
        raise ValueError(
            f"The sequence that begins at row {sizes[: sizes.argmin()].sum()} has {sizes.min()} "
            f"rows, but with {p} lags a forecast needs at least {p + 1}."
        )
    return len(sizes)


def _check_size(data: Data, n_steps: int, n_states: int, n_levels: int) -> None:
    n_sequences = checked_forecast(data, n_steps)
    most = MOST_VALUES // (n_states * data.n_features * (1 + n_levels))
    if n_sequences * n_steps > most:
        raise ValueError(
            f"{n_steps} steps for {n_sequences} sequences exceed the limit of {most} in all, for "
            f"{n_states} states, {data.n_features} columns and {n_levels} quantiles."
        )


def _future_rows(
    binding: Binding, data: Data, n_steps: int, inputs: Any, X: Any, lengths: ArrayLike | None
) -> Array:
    """Return the engine's table for each sequence and step, with NaN for what is not yet known."""
    n_sequences = len(data.table_lengths())
    rows = np.full((n_sequences, n_steps, data.n_features), np.nan)
    is_read = False
    if isinstance(binding, ComposedBinding):
        design, flat = binding.design, rows.reshape(-1, data.n_features)
        given = read_inputs(binding, inputs, len(flat), begins=False)
        for j, use in enumerate(design.uses):
            if use.column in given:
                flat[:, j] = use.of(given[use.column])
        flat[:, design.start_span] = 0  # which no later row reads
        if design.time is not None:
            flat[:, -1:] = future_steps(binding, X, lengths, inputs, len(flat))
        is_read = bool(given) or design.time is not None
    if inputs is not None and not is_read:
        raise ValueError("inputs are only for a model that has inputs.")
    return rows


def _tables(future: Future, levels: Array) -> dict[Label, Table]:
    """Return each column's statistics, exact for the steps at which its inputs are known."""
    shares = future.chain.forecast(future.emission, future.data, future.chain_inputs)
    columns, n_steps = modelled_columns(future.binding), shares.shape[1]
    n_known = {column.label: _n_known_steps(future, column) for column in columns}
    later = [column for column in columns if n_known[column.label] < n_steps]
    tables = uncertain_inputs(future, later, levels) if later else {}
    for column in columns:
        if n := n_known[column.label]:
            exact = _described(column, future.rows[:, :n], shares[:, :n], levels)
            for name, values in tables.setdefault(column.label, exact).items():
                values[:, :n] = exact[name]
    return {column.label: tables[column.label] for column in columns}


def _n_known_steps(future: Future, column: Modelled) -> int:
    if not isinstance(future.binding, ComposedBinding):
        return future.rows.shape[1]
    is_input = [use.is_input for use in future.binding.design.uses[column.span]]
    return int(np.isfinite(future.rows[0, :, column.span][:, is_input]).all(axis=1).sum())


def _described(column: Modelled, rows: Array, shares: Array, levels: Array) -> Table:
    """Return a column's exact statistics."""
    shape = rows.shape[:2]
    rows, shares = rows.reshape(-1, rows.shape[-1]), shares.reshape(-1, shares.shape[-1])
    marginal, categories = column.marginal(rows), column.categories
    if categories is None:
        mean, variance = quantiles.moments(marginal, shares)
        values = quantiles.quantiles(column.marginal, rows, shares, levels)
    else:
        assert isinstance(marginal, Discrete)
        each = np.exp(marginal.logpmf(np.arange(len(categories))[:, None, None]))
        chances = np.einsum("nk,cnk->nc", shares, each)
        if categories.dtype.kind not in "iuf":
            return {
                name: chances[:, j].reshape(shape) for j, name in enumerate(categories.tolist())
            }
        mean = chances @ categories
        variance = (chances * (categories - mean[:, None]) ** 2).sum(axis=1)
        order = np.argsort(categories)
        below = chances[:, order].cumsum(axis=1) < levels[:, None, None] - _ROUNDING
        values = categories[order][np.minimum(below.sum(axis=2), len(order) - 1)]
    table: Table = {"mean": mean, "variance": variance}
    table.update(zip(levels.tolist(), values, strict=True))
    return {name: found.reshape(shape) for name, found in table.items()}


def _sequence_names(
    binding: Binding, X: Any, lengths: ArrayLike | None, n_sequences: int
) -> Array | None:
    """Return the sequences' ids or numbers, or None if the user gave only one."""
    if lengths is not None:
        return np.arange(n_sequences)
    if not isinstance(binding, ComposedBinding) or binding.design.sequence is None:
        return None
    reader = Reader(as_table(X), binding.design, type(binding.estimator).__name__)
    return reader.column(binding.design.sequence).present[reader.bounds(None)[:-1]]
