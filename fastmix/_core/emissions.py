"""Emissions: a family's parameters packed for the kernels, and the kernels' sums unpacked.

They are small and can be pickled, so they also travel to other processes.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastmix._core.statistics import Summary
from fastmix._core.validation import Array, aligned
from fastmix._kernels import kernels

# Work is estimated in multiplications, only to decide how to share it among threads.
EXP_WORK = 20
_SMALL_SUMS = 4096  # values that cost nothing to copy for each task
_MOST_SUMS = 2**25  # values in all tasks' copies together: 256 MB
_ROWS_TO_MERGE = 1024  # a task needs this many rows to be worth merging its sums


class Unpacked(NamedTuple):
    """What a pass's sums say."""

    summary: Summary
    gap_entropy: float = 0.0  # of the missing cells
    recentred: "Emission | None" = None  # with which to repeat the pass, if it lost precision


class Emission:
    """Log-densities given as the rows themselves, and the base of every other emission."""

    def __init__(self, n_states: int, n_columns: int) -> None:
        self.n_states, self.n_columns = n_states, n_columns
        self.work_per_row = n_states * (n_columns + EXP_WORK)
        self.sums_size = n_states * n_columns

    def __setstate__(self, state: dict[str, object]) -> None:
        self.__dict__ = {name: aligned(value) for name, value in state.items()}

    def check_columns(self, n_columns: int) -> None:
        """Raise unless rows of that width suit the kernel."""
        if n_columns != self.n_columns:
            raise ValueError(
                f"X has {n_columns} features, but the model is expecting {self.n_columns} "
                "features as input."
            )

    def kernel(self) -> kernels.Emission:
        """Return a kernel object for one thread."""
        return kernels.Given(self.n_states)

    def unpack(self, sums: Any) -> Unpacked:
        """Turn the added sums of `kernel` objects into a summary."""
        return Unpacked({})

    def unpooled(self) -> "Emission":
        """Return the emission, with sums that hold for each state and not only in total."""
        return self

    def for_float32(self) -> "Emission":
        """Return the emission for a mixture's E-step on float32 rows, which may be less precise."""
        return self

    def weighted(self, log_weights: Array) -> "Emission":
        """Return the emission with a log-weight added to each state, for a mixture."""
        return WeightedEmission(self, log_weights)

    def take_counts(self, summary: Summary) -> Array:
        """Take each state's summed responsibilities from the summary of a `weighted` emission."""
        raise NotImplementedError

    def most_tasks(self, n_rows: int) -> int:
        """Return how many copies of the sums are worth their memory and their merging."""
        if self.sums_size < _SMALL_SUMS:
            return n_rows
        return max(min(_MOST_SUMS // self.sums_size, n_rows // _ROWS_TO_MERGE), 2)


class WeightedEmission(Emission):
    """Any emission, with a log-weight for each state."""

    def __init__(self, inner: Emission, log_weights: Array) -> None:
        super().__init__(inner.n_states, inner.n_columns)
        self.work_per_row, self.sums_size = inner.work_per_row, inner.sums_size
        self.inner, self.log_weights = inner, np.ascontiguousarray(log_weights)

    def check_columns(self, n_columns: int) -> None:
        self.inner.check_columns(n_columns)

    def kernel(self) -> kernels.Emission:
        return kernels.Weighted(self.inner.kernel(), self.log_weights)

    def unpack(self, sums: tuple[Any, Array]) -> Unpacked:
        inner_sums, counts = sums
        summary, gap_entropy, recentred = self.inner.unpack(inner_sums)
        if recentred is not None:
            recentred = WeightedEmission(recentred, self.log_weights)
        return Unpacked({**summary, "responsibilities": counts}, gap_entropy, recentred)

    def take_counts(self, summary: Summary) -> Array:
        return summary.pop("responsibilities")


class PythonEmission(Emission):
    """Densities and sums from NumPy functions, which the kernels call for each tile of rows."""

    def __init__(
        self,
        n_states: int,
        n_columns: int,
        *,
        n_inputs: int = 0,
        log_density: Callable[[Array], Array],
        statistics: Callable[[Array, Array], Summary],
    ) -> None:
        super().__init__(n_states, n_columns)
        self.log_density, self.statistics = log_density, statistics
        self.n_modelled = n_columns - n_inputs

    def kernel(self) -> kernels.Emission:
        return kernels.Callback(self.n_states, self._observed_density, self._observed_statistics)

    # A row with nothing observed has a density of one, and the functions never see it.
    def _observed_density(self, X: Array) -> Array:
        empty = np.isnan(X[:, : self.n_modelled]).all(axis=1)
        if not empty.any():
            return self.log_density(X)
        scores = np.zeros((len(X), self.n_states))
        if not empty.all():
            scores[~empty] = self.log_density(X[~empty])
        return scores

    def _observed_statistics(self, X: Array, weights: Array) -> Summary:
        observed = ~np.isnan(X[:, : self.n_modelled]).all(axis=1)
        return self.statistics(X[observed], weights[observed])

    def unpack(self, sums: Summary) -> Unpacked:
        return Unpacked(sums)


class CategoricalEmission(Emission):
    """Symbols, from log-probabilities of shape (K, n_symbols)."""

    def __init__(self, log_probabilities: Array) -> None:
        super().__init__(len(log_probabilities), 1)
        self.log_probabilities, self.sums_size = log_probabilities, log_probabilities.size

    def kernel(self) -> kernels.Emission:
        return kernels.Categorical(self.log_probabilities)

    def unpack(self, sums: Array) -> Unpacked:
        return Unpacked({"totals": sums})


class CountEmission(Emission):
    """Poisson counts from rates of shape (K, d), or multinomial counts from shares."""

    def __init__(self, rates: Array, *, multinomial: bool) -> None:
        super().__init__(*rates.shape)
        self.rates, self.multinomial = np.ascontiguousarray(rates), multinomial

    def check_columns(self, n_columns: int) -> None:
        if self.multinomial and n_columns == 1 and self.n_columns > 1:
            raise ValueError(ONE_COLUMN_OF_COUNTS)
        super().check_columns(n_columns)

    def kernel(self) -> kernels.Emission:
        return kernels.Counts(self.rates, self.multinomial)

    def unpack(self, sums: Array) -> Unpacked:
        totals, exposures = sums
        if self.multinomial:
            return Unpacked({"totals": totals})
        return Unpacked({"totals": totals, "exposures": exposures})


ONE_COLUMN_OF_COUNTS = (
    "Multinomial counts need a column for each symbol, but X has one column. For a sequence of "
    "symbols, use CategoricalHMM."
)
