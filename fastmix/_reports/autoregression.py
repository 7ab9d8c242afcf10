"""Forecasts of columns whose inputs are forecasts too, as their own lags are.

After h steps, such a column is a mixture over K^h paths. So its quantiles are simulated. An
autoregression under a Markov chain still has an exact mean and variance.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastmix._composed.composition import ComposedBinding
from fastmix._core.dataset import Data
from fastmix._core.emissions import Emission
from fastmix._core.statistics import NO_DATA, outer
from fastmix._core.validation import Array, as_random_state
from fastmix._estimator.binding import Binding
from fastmix._estimator.frames import Label
from fastmix._kernels.interrupt import check_interrupt
from fastmix._reports.columns import Modelled
from fastmix._reports.drawing import carry_lags, draw_rows
from fastmix.families._regression import LinearRegression
from fastmix.structures._passes.chain import Chain
from fastmix.structures._passes.sweep import as_swept

N_FUTURES = 100_000  # a 5% quantile is then good to 0.007 standard deviations
MOST_SIMULATED_STEPS = 2000  # whose paths take 200 MB
MOST_SIMULATED_CELLS = 100_000  # which take several minutes

# For each statistic, by name: its value for each sequence and step.
Table = dict[object, Array]


class Future(NamedTuple):
    """Sequences, and the engine's table of the steps after each, with NaN for what is unknown."""

    binding: Binding
    chain: Chain
    emission: Emission
    data: Data
    rows: Array  # (n_sequences, n_steps, n_columns)

    @property
    def chain_inputs(self) -> Array:
        """The columns on which the transitions depend."""
        if isinstance(self.binding, ComposedBinding):
            return self.rows[..., self.binding.design.structure_span]
        return self.rows[..., :0]


def uncertain_inputs(future: Future, columns: list[Modelled], levels: Array) -> dict[Label, Table]:
    """Return the statistics of `columns`, some of whose inputs are not known."""
    is_simulated = len(levels) or not all(_is_linear(future, column) for column in columns)
    if is_simulated:
        _check_size(future)
    exact = {column.label: _linear_moments(future, column) for column in columns}
    found = np.empty((len(columns), 2 + len(levels), *future.rows.shape[:2]))
    if is_simulated:
        for sequence, step, rows in _simulated(future):
            for own, column in zip(found, columns, strict=True):
                cells = column.cells(rows)
                quantiles = np.quantile(cells, levels, method="inverted_cdf")
                own[:, sequence, step] = cells.mean(), cells.var(), *quantiles
    names = ["mean", "variance", *levels.tolist()]
    return {
        column.label: dict(zip(names, own, strict=True)) | exact[column.label]
        for own, column in zip(found, columns, strict=True)
    }


def _check_size(future: Future) -> None:
    n_sequences, n_steps, n_columns = future.rows.shape
    if n_steps > MOST_SIMULATED_STEPS:
        raise ValueError(
            f"This forecast is simulated, so n_steps is limited to {MOST_SIMULATED_STEPS}."
        )
    if n_sequences * n_steps * n_columns > MOST_SIMULATED_CELLS:
        raise ValueError(
            f"This forecast is simulated, so sequences × steps × columns and lags is limited to "
            f"{MOST_SIMULATED_CELLS:,}, but is {n_sequences} × {n_steps} × {n_columns}. Forecast "
            "fewer at a time, or ask only for means and variances with quantiles=[]."
        )


def _simulated(future: Future) -> Iterator[tuple[int, int, Array]]:
    """Yield each sequence's number, each step, and the engine's row in each simulated future."""
    binding, chain = future.binding, as_swept(future.chain)
    assert isinstance(binding, ComposedBinding)
    random_state = as_random_state(0)  # so that the answer repeats
    parts = (chain.last_messages(future.emission, part) for part in future.data.parts())
    for sequence, message in enumerate(message for part in parts for message in part):
        paths = chain.paths_after(message, future.chain_inputs[sequence], N_FUTURES, random_state)
        earlier = None
        for step, known in enumerate(future.rows[sequence]):
            check_interrupt()
            rows = np.tile(known, (N_FUTURES, 1))
            if earlier is not None:
                carry_lags(binding.design, earlier, rows)
            draw_rows(binding, paths[:, step].astype(np.intp), rows, random_state, linked_only=True)
            yield sequence, step, rows
            earlier = rows


def _is_linear(future: Future, column: Modelled) -> bool:
    """Return whether a column is an autoregression with known inputs, under a Markov chain."""
    family = column.family
    if not isinstance(family, LinearRegression) or as_swept(future.chain).stays() is not None:
        return False
    inputs = future.rows[..., column.span][..., family.n_columns :][..., : family.n_inputs]
    return not np.isnan(inputs).any()


def _linear_moments(future: Future, column: Modelled) -> Table:
    """Return the exact mean and variance of an autoregression, or nothing for another column.

    Given the present state, the next is independent of the lags. So it is enough to carry the
    lags' mean and covariance in each state.
    """
    family, parameters, chain = column.family, column.parameters, future.chain
    if not _is_linear(future, column):
        return {}
    assert isinstance(family, LinearRegression)
    d, p, rows = family.n_columns, family.n_inputs, future.rows[..., column.span]
    slopes, memory = np.split(family.slopes(parameters), [p], axis=-1)
    n_states, _, size = memory.shape
    shift = np.concatenate((memory, np.tile(np.eye(size - d, size), (n_states, 1, 1))), axis=1)
    standard = family.noise.located(parameters, np.zeros(n_states), np.ones(n_states))
    has_mean, has_variance = (np.isfinite(own).all() for own in (standard.mean(), standard.var()))
    noise = family.noise.form.matrices(parameters["covariances"], (n_states,), d)
    noise = noise * standard.var()[:, None, None] if has_variance else noise

    shares = np.concatenate([chain.final(future.emission, part) for part in future.data.parts()])
    means = np.repeat(rows[:, :1, d + p :], n_states, axis=1)
    covariances, found = np.zeros((*means.shape, size)), np.empty((2, *rows.shape[:2]))
    for step in range(rows.shape[1]):
        flows = shares[..., None] * np.exp(chain.log_matrices(future.chain_inputs[:, step]))
        shares = flows.sum(axis=1)
        origins = (flows / np.maximum(shares, NO_DATA)[:, None]).swapaxes(1, 2)
        means, covariances = _pooled(origins, means, covariances)
        means, covariances = (
            (shift @ means[..., None])[..., 0],
            shift @ covariances @ shift.swapaxes(1, 2),
        )
        inputs = rows[:, step, d : d + p]
        means[..., :d] += parameters["intercepts"] + np.einsum("kdp,sp->skd", slopes, inputs)
        covariances[..., :d, :d] += noise
        mean, covariance = _pooled(shares[:, None], means, covariances)
        j = column.position
        found[:, :, step] = mean[:, 0, j], covariance[:, 0, j, j]
    return {
        "mean": np.where(has_mean, found[0], np.nan),
        "variance": np.where(has_variance, found[1], np.inf),
    }


def _pooled(weights: Array, means: Array, covariances: Array) -> tuple[Array, Array]:
    """Return the moments of mixtures, whose `weights` are (n_sequences, n_mixtures, n_states)."""
    pooled = weights @ means
    spreads = covariances[:, None] + outer(means[:, None] - pooled[:, :, None], cross=True)
    return pooled, np.einsum("smk,smkab->smab", weights, spreads)
