"""hmmlearn's hooks for subclasses, and the slower E-step that calls them.

Built-in models come here only when a subclass overrides a hook. The recursions stay compiled.
"""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from fastmix._core import independent
from fastmix._core.dataset import Data, Dataset, as_readable
from fastmix._core.emissions import Emission
from fastmix._core.statistics import NO_DATA, Moments, Statistics, outer
from fastmix._core.validation import Array, as_random_state, log
from fastmix._kernels import kernels
from fastmix.base._parameters import Fitting, HMMParameters, logger

DENSITY_HOOKS = ("_compute_log_likelihood", "_compute_likelihood")
EM_HOOKS = (
    *DENSITY_HOOKS,
    "_compute_subnorm_log_likelihood",
    "_initialize_sufficient_statistics",
    "_accumulate_sufficient_statistics",
    "_do_mstep",
    "_estep_begin",
    "_compute_lower_bound",
)


class Hooks(HMMParameters):
    """The default of each hook, which does what the compiled path does."""

    _fitting: Fitting

    def _overrides(self, *hooks: str) -> bool:
        return any(
            getattr(getattr(self, hook), "__func__", None) is not getattr(Hooks, hook)
            for hook in hooks
        )

    def _init(self, X: Array, lengths: Any = None) -> None:
        """Initialise the parameters that `init_params` names, and any that are missing."""
        fitting = self.__dict__.get("_fitting")
        if fitting is None or X is not fitting.data.X:
            data = self._data(X, lengths, reset=True) if fitting is None else self._part(X)
            self._inspect(data)
            random_state = fitting.random_state if fitting else as_random_state(self.random_state)
            fitting = Fitting(data, random_state)
        self._init_chain(fitting)
        self._init_emission(fitting)
        counts = self._get_n_fit_scalars_per_param() or {}
        n_free, n_values = sum(counts.get(code, 0) for code in self.params), fitting.data.X.size
        if n_values < n_free and not fitting.restart:
            logger.getChild("scarce_data").warning(
                "Fitting a model with %d free scalar parameters with only %d data points will "
                "result in a degenerate solution.",
                n_free,
                n_values,
            )

    def _part(self, X: Array) -> Dataset:
        """Wrap what a subclass passes on to `_init`, which may be other rows or columns."""
        rows = Dataset(as_readable(np.asarray(X)), accept=self._fitting.data.accept)
        if rows.n_rows != self._fitting.data.n_rows:
            return rows
        return self._in_memory(self._fitting.data).but(X=rows.X)

    def _check(self) -> None:
        """Check the parameters, and store them as arrays."""
        self._expected_chain()
        self.startprob_ = np.asarray(self.startprob_, float)
        self.transmat_ = np.asarray(self.transmat_, float)
        self.__dict__.update(self._check_emission())

    def _get_n_fit_scalars_per_param(self) -> dict[str, int] | None:
        """Return the number of free parameters for each letter of `params`."""
        n, counts = self.n_components, self._count_emission_parameters()
        return None if counts is None else {"s": n - 1, "t": n * (n - 1), **counts}

    def _compute_log_likelihood(self, X: Array) -> Array:
        """Return each row's log-density in each state, shape (n_samples, n_components)."""
        emission = self._emission(self.missing == "marginalize")
        if emission is not None:
            return self._log_densities(emission, X)
        if not self._overrides("_compute_likelihood"):
            raise NotImplementedError(
                f"{type(self).__name__} must define _compute_log_likelihood or _compute_likelihood."
            )
        return log(self._compute_likelihood(X))

    def _compute_likelihood(self, X: Array) -> Array:
        """Return each row's density in each state, shape (n_samples, n_components)."""
        with np.errstate(under="ignore"):
            return np.exp(self._compute_log_likelihood(X))

    def _compute_subnorm_log_likelihood(self, X: Array) -> Array:
        """Return the log-densities of the E-step, which differ in variational models."""
        emission = self._expected_emission(self.missing == "marginalize")
        if emission is None or (self._overrides(*DENSITY_HOOKS) and not self._variational):
            return self._hooked_log_densities(X)
        return self._log_densities(emission, X)

    def _generate_sample_from_state(self, state: int, random_state: Any = None) -> Any:
        """Draw one row from a state."""
        return self._emission_sampler()(state, as_random_state(random_state))

    def _initialize_sufficient_statistics(self) -> dict[str, Any]:
        """Return empty statistics: ``nobs``, ``start``, ``trans`` and the emissions' own."""
        n, empty = self.n_components, self._no_emission_statistics()
        stats = {"nobs": 0, "start": np.zeros(n), "trans": np.zeros((n, n))}
        return stats if empty is None else stats | _raw(empty)

    def _no_emission_statistics(self) -> Statistics | None:
        emission = self._expected_emission(False)
        if emission is None:
            return None
        nothing, shares = (
            Dataset(np.zeros((1, emission.n_columns))),
            np.zeros((1, self.n_components)),
        )
        return independent.assigned_statistics(emission, nothing, responsibilities=shares)

    def _accumulate_sufficient_statistics(
        self,
        stats: dict[str, Any],
        X: Array,
        lattice: Array,
        posteriors: Array,
        fwdlattice: Array,
        bwdlattice: Array,
    ) -> None:
        """Add one sequence to `stats`. The lattices follow `implementation`."""
        fitting = self._fitting
        stats["nobs"] += 1
        stats["start"] += posteriors[0] if fitting.starts is None else fitting.starts
        stats["trans"] += fitting.transitions
        data = self._rows_for_hook(X)
        emission = self._expected_emission(data.accept == "missing")
        if emission is not None and fitting.exact is not None:
            weights = np.asarray(posteriors, float)
            found = independent.assigned_statistics(emission, data, responsibilities=weights)
            fitting.exact = fitting.exact.merge(found)
            for key, value in _raw(found).items():
                stats[key] = stats.get(key, 0) + value
                fitting.handed_out[key] += value

    def _estep_begin(self) -> None:
        """Prepare for an E-step."""

    def _compute_lower_bound(self, log_likelihood: float) -> float:
        """Return the objective that the monitor sees."""
        return log_likelihood - self._divergence()

    def _do_mstep(self, stats: dict[str, Any]) -> None:
        """Update the parameters that `params` names."""
        fitting = self._fitting
        self._update_chain(Statistics(starts=stats["start"], transitions=stats["trans"]))
        if fitting.exact is not None:
            # Raw moments lose digits far from zero, so they serve only if a hook changed them.
            handed_out = fitting.handed_out.items()
            intact = all(np.array_equal(stats.get(key, value), value) for key, value in handed_out)
            self._update_emission(fitting.exact if intact else _from_raw(stats, fitting.exact))

    def _rows_for_hook(self, X: Array) -> Dataset:
        accept = "missing" if self.missing == "marginalize" else "finite"
        return Dataset(np.asarray(X, float), accept=accept)

    def _log_densities(self, emission: Emission, X: Array) -> Array:
        data = self._rows_for_hook(X)
        self._check_columns(data, emission.n_columns)
        return np.fmax(independent.rows("log_densities", emission, data), -np.inf)

    def _hooked_log_densities(self, X: Array) -> Array:
        if self._overrides("_compute_likelihood") and not self._overrides(DENSITY_HOOKS[0]):
            return log(self._compute_likelihood(X))
        return self._compute_log_likelihood(X)

    def _as_evidence(self, values: Any, n_rows: int) -> Array:
        """Check the log-densities that a hook returned."""
        values = np.asarray(values, float)
        if values.shape != (n_rows, self.n_components):
            raise ValueError(
                f"{type(self).__name__} computed likelihoods of shape {values.shape}, "
                f"but should have {(n_rows, self.n_components)}."
            )
        if not values.max() < np.inf:
            raise ValueError(f"{type(self).__name__} computed a NaN or infinite likelihood.")
        return values

    def _in_memory(self, data: Data) -> Dataset:
        if not isinstance(data, Dataset):
            raise ValueError("A subclass that overrides hooks needs X in memory, not in Dask.")
        data.check_cells()
        return data

    def _hooked_evidence(self, data: Data) -> tuple[Emission, Dataset]:
        """Return the hooks' log-densities as rows, and the family that reads them."""
        data = self._in_memory(data)
        parts = [
            self._as_evidence(self._hooked_log_densities(sequence.X), sequence.n_rows)
            for sequence in data.sequences()
        ]
        given = Emission(self.n_components, self.n_components)
        return given, data.but(X=np.concatenate(parts), accept="any")

    def _hooked_step(self, data: Data) -> float:
        """Do one iteration of EM through the hooks, and return its objective."""
        self._fitting.exact = empty = self._no_emission_statistics()
        self._fitting.handed_out = {} if empty is None else _raw(empty)
        stats = self._initialize_sufficient_statistics()
        self._estep_begin()
        chain = self._expected_chain()
        given, total = Emission(self.n_components, self.n_components), 0.0
        for sequence in self._in_memory(data).sequences():
            values = self._compute_subnorm_log_likelihood(sequence.X)
            evidence = sequence.but(X=self._as_evidence(values, sequence.n_rows), accept="any")
            posteriors = np.empty(evidence.X.shape)
            sums = chain.collect(given, evidence, out=posteriors)
            total += sums.log_likelihood
            self._fitting.transitions = sums.transitions
            lattice, forward, backward = self._lattices(chain, given, evidence)
            if sequence.weights is not None:
                self._fitting.starts = sums.starts
                posteriors *= sequence.weights[:, None]
            self._accumulate_sufficient_statistics(
                stats, sequence.X, lattice, posteriors, forward, backward
            )
        objective = self._compute_lower_bound(total)
        self._do_mstep(stats)
        return objective

    def _lattices(self, chain: Any, given: Emission, evidence: Dataset) -> tuple[Array, ...]:
        """Return the densities and the forward and backward lattices, as hmmlearn scales them."""
        forward, backward = kernels.log_lattices(given.kernel(), evidence.rows, chain.kernel())
        forward[0] += chain.log_start
        forward += _weighed(evidence)
        if self.implementation == "log":
            return evidence.X, forward, backward
        so_far = np.logaddexp.reduce(forward, axis=1, keepdims=True)
        before = np.vstack([[0.0], so_far[:-1]])
        with np.errstate(over="ignore"):
            return (
                np.exp(evidence.X),
                np.exp(forward - so_far),
                np.exp(backward + before - so_far[-1]),
            )

    @contextmanager
    def _during(self, fitting: Fitting) -> Iterator[None]:
        self._fitting = fitting
        try:
            yield
        finally:
            del self._fitting


def _weighed(evidence: Dataset) -> Array:
    """Return log-densities as the chain sees them, after weights and labels."""
    values = evidence.X
    if evidence.weights is not None:
        values = np.where(evidence.weights[:, None] > 0, values, 0) * evidence.weights[:, None]
    if evidence.labels is not None:
        labels = evidence.labels[:, None]
        values = np.where((labels < 0) | (labels == np.arange(values.shape[1])), values, -np.inf)
    return values


def _raw(statistics: Statistics) -> dict[str, Any]:
    """Return emission statistics under hmmlearn's keys."""
    moments = statistics.moments
    if moments is None:
        raw = {"obs": statistics.totals.copy()}
        return raw | (
            {"post": statistics.counts[:, 0].copy()} if np.ndim(statistics.counts) else {}
        )
    second = moments.about(0.0)
    raw = {
        "post": moments.weights.copy(),
        "obs": moments.weights[..., None] * moments.means,
        "obs**2": second.diagonal(0, -2, -1).copy() if moments.cross else second,
    }
    if moments.weights.ndim == 2:
        raw |= {"post_mix_sum": moments.weights.copy(), "post_sum": moments.weights.sum(axis=1)}
    return raw | ({"obs*obs.T": second} if moments.cross else {})


def _from_raw(stats: dict[str, Any], exact: Statistics) -> Statistics:
    """Invert `_raw`, taking what it leaves out from `exact`."""
    if exact.moments is None:
        counts = exact.counts
        if np.ndim(counts):
            counts = counts + (stats["post"] - counts[:, 0])[:, None]
        return dataclasses.replace(exact, totals=stats["obs"], counts=counts)
    weights, cross = stats["post"], exact.moments.cross
    divisor = np.maximum(weights, NO_DATA)[..., None]
    second = stats["obs*obs.T" if cross else "obs**2"]
    scatter = second - outer(stats["obs"] / np.sqrt(divisor), cross)
    return dataclasses.replace(
        exact,
        counts=exact.counts + (weights - exact.moments.weights),
        moments=Moments(weights, stats["obs"] / divisor, scatter),
    )
