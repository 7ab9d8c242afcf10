"""A chain in continuous time, which is seen at irregular moments."""

import dataclasses
import functools

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from fastmix._core import charts
from fastmix._core.conjugate import log_slopes, normalised
from fastmix._core.dataset import Data
from fastmix._core.independent import Assignment
from fastmix._core.parameters import STATES, Layout, NotNegative, Parameters, Sizes
from fastmix._core.parts import Frozen, Start
from fastmix._core.statistics import NO_DATA, Summary
from fastmix._core.support import ranges_of
from fastmix._core.validation import Array
from fastmix._kernels import kernels
from fastmix.structures._allowed import check_zeros, tells_states_apart
from fastmix.structures._markov import Markov, long_run_shares, plain_chain
from fastmix.structures._swept import Swept, VaryingChain

INTENSITIES = "intensities"

_TYPICAL_ROWS = 100_000  # whose steps set the time scale of a start


def _with_diagonal(rates: Array) -> Array:
    """Return the intensity matrix of the rates off the diagonal: each row sums to zero."""
    rates = rates - np.diag(np.diagonal(rates))
    return rates - np.diag(rates.sum(axis=1))


@dataclasses.dataclass(kw_only=True)
class Intensities(NotNegative):
    """Rates of the `allowed` jumps. The diagonal is not read, but follows from them."""

    allowed: Array

    def check_values(self, name: str, array: Array, sizes: Sizes) -> Array:
        rates = super().check_values(name, array - np.diag(np.diagonal(array)), sizes)
        check_zeros(name, rates != 0, self.allowed)
        return _with_diagonal(rates)

    def n_free(self, shape: tuple[int, ...]) -> int:
        return int(self.allowed.sum())

    def distinct(self, array: Array) -> Array:
        return self.allowed

    def raised(self, array: Array, allowed: Array, counts: Array) -> Array:
        least = (allowed & self.allowed) / max(counts.sum(), NO_DATA) / len(array)
        return _with_diagonal(np.maximum(array, least))

    def chart(self, array: Array) -> charts.Chart:
        sources, targets = np.nonzero(array > 0)
        n, each = len(array), np.arange(len(sources))
        entries = np.r_[sources * n + targets, sources * (n + 1)]
        signs = np.repeat([1.0, -1.0], len(each))
        directions = sparse.coo_array((signs, (entries, np.tile(each, 2))), (n * n, len(each)))
        return charts.Chart(array, directions, array[sources, targets])


@dataclasses.dataclass(kw_only=True)
class Continuous(Swept):
    """A chain that jumps at the `allowed` rates. A row's last column is the time since the last.

    The M-step divides the expected jumps by the expected time in each state.
    """

    allowed: Array  # with a diagonal of False

    def layout(self) -> Layout:
        rates = Intensities((STATES, STATES), evidence="times", allowed=self.allowed)
        return self.initial.layout("starts") | {INTENSITIES: rates}

    def numbers_states(self) -> bool:
        return tells_states_apart(self.allowed)

    def start(self, given: Parameters, start: Start) -> Parameters:
        n = start.n_states
        rates = self.first_matrix(start) * self.allowed / _typical_step(start.data)
        first = {"initial": np.full(n, 1 / n), INTENSITIES: _with_diagonal(rates)}
        return {name: value for name, value in first.items() if name not in given}

    def pack(self, parameters: Parameters) -> VaryingChain:
        rates, reachable = parameters[INTENSITIES], _reachable(self.allowed)
        matrices = functools.partial(_kernel, reachable, rates)
        return VaryingChain(self.initial.logs(parameters), matrices, usual_inputs=np.ones(1))

    def summarise(self, assignment: Assignment) -> Summary:
        summary = super().summarise(assignment)
        counts = summary["transitions"]
        times = counts.sum(axis=1) * _typical_step(assignment.rows)
        return summary | {"jumps": counts - np.diag(np.diagonal(counts)), "times": times}

    def agreement(self, parameters: Parameters, summary: Summary) -> float:
        targets = normalised(
            np.maximum(parameters[INTENSITIES], NO_DATA * np.eye(len(self.allowed)))
        )
        jumps = summary | {"transitions": summary["jumps"]}
        return super().agreement({**parameters, "transitions": targets}, jumps)

    def relaxed(self) -> Markov:
        return plain_chain(_reachable(self.allowed))

    def update(self, parameters: Parameters, summary: Summary, frozen: Frozen) -> Parameters:
        updated: dict[str, Array] = {}
        if "initial" not in frozen:
            updated.update(self.initial.update(parameters, summary["starts"]))
        if INTENSITIES not in frozen:
            before, times = parameters[INTENSITIES], summary["times"][:, None]
            rates = summary["jumps"] * (before > 0) / np.maximum(times, NO_DATA)
            updated[INTENSITIES] = _with_diagonal(np.where(times > NO_DATA, rates, before))
        return updated

    def gradient(self, parameters: Parameters, summary: Summary) -> Parameters:
        rates = np.maximum(parameters[INTENSITIES], 0)
        slopes = log_slopes(summary["jumps"], rates) + np.diag(summary["times"])
        return {INTENSITIES: slopes, **self.initial.gradient(parameters, summary["starts"])}

    def implied_summary(self, parameters: Parameters, like: Summary | None = None) -> Summary:
        rates = np.maximum(parameters[INTENSITIES], 0)
        times = np.ones(len(rates)) if like is None else like["times"]
        counts = super().implied_summary({**parameters, "transitions": np.eye(len(rates))}, like)
        return counts | {"jumps": rates * times[:, None], "times": times}

    def reordered(self, summary: Summary, order: Array) -> Summary:
        own = {"jumps": summary["jumps"][np.ix_(order, order)], "times": summary["times"][order]}
        return super().reordered(summary, order) | own

    def mean_stays(self, parameters: Parameters, inputs: Array | None) -> Array:
        with np.errstate(divide="ignore", over="ignore"):
            return 1 / np.abs(np.diagonal(parameters[INTENSITIES]))

    def stay_probabilities(self, parameters: Parameters, longest: int) -> Array:
        raise ValueError(
            "In continuous time, a stay is not a number of rows. Its length is exponential, with "
            "the mean that expected_durations gives."
        )

    def long_run(self, parameters: Parameters) -> Array:
        rates = parameters[INTENSITIES]
        moves = np.eye(len(rates)) + rates / max(np.abs(rates).max(), NO_DATA)
        return long_run_shares(parameters["initial"], moves)


def _kernel(reachable: Array, rates: Array) -> kernels.Intensities:
    return kernels.Intensities(allowed=reachable, intensities=rates)


def _reachable(allowed: Array) -> Array:
    """Return which states some number of jumps, or none, can lead to from each."""
    if allowed.sum() == allowed.size - len(allowed):
        return np.ones_like(allowed)
    return np.isfinite(csgraph.floyd_warshall(allowed))


def _typical_step(data: Data) -> float:
    column = data.of_columns(slice(data.n_features - 1, data.n_features))
    steps = np.asarray(column.take(slice(_TYPICAL_ROWS)).X)
    if steps.any():
        return float(np.median(steps[steps > 0]))
    return float(ranges_of(column).highest[0]) or 1.0
