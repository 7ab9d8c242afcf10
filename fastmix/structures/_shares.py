"""Structures whose weights, or whose first states, depend on inputs."""

import dataclasses
import functools
from typing import Any, ClassVar

import numpy as np

from fastmix._core.dataset import Data, Dataset
from fastmix._core.emissions import Emission, Unpacked
from fastmix._core.independent import Assignment
from fastmix._core.parameters import STATES, Layout, Parameters, Role, Simplex
from fastmix._core.parts import Batch, Family, Frozen, Packed, Start, Structure
from fastmix._core.statistics import Statistics, Summary
from fastmix._core.validation import Array
from fastmix._kernels import kernels
from fastmix.structures._independent import Independent
from fastmix.structures._logit import ShareLogit
from fastmix.structures._markov import Markov
from fastmix.structures._passes.sweep import SweptChain
from fastmix.structures._swept import Swept


@dataclasses.dataclass(kw_only=True)
class LogitShares(Structure[Packed]):
    """Puts a `logit` in the place of a structure's table of shares.

    The table is still estimated, but only reports the states' shares in the training data.
    """

    logit: ShareLogit

    counts: ClassVar[str]  # the statistic from which that table is estimated

    @property
    def table(self) -> str:
        """The name of that table."""
        raise NotImplementedError

    def layout(self) -> Layout:
        reported = {self.table: Simplex((STATES,), Role.DERIVED)}
        return self.logit.layout() | super().layout() | reported

    def defaults(self, data: Data, n_states: int) -> Parameters:
        return {**super().defaults(data, n_states), **self.logit.defaults(data)}

    def start(self, given: Parameters, start: Start) -> Parameters:
        logit, others = self.logit, super().start(given, start)
        if logit.coefficients not in given:
            return {**others, logit.coefficients: np.zeros(logit.shape[1:])}
        at_means = logit.kernel(given).logs(given[logit.centres][None])
        return {**others, self.table: np.exp(at_means[0, 0])}

    def shares_at(self, parameters: Parameters, rows: Array) -> Array:
        """Return the states' probabilities at rows that end as those of the engine's table do."""
        with np.errstate(under="ignore"):
            return np.exp(self.logit.logs(parameters, rows))

    def summarise(self, assignment: Assignment) -> Summary:
        summary = super().summarise(assignment)
        counts = summary[self.counts]
        return summary | self.logit.summary(self.logit.without_slopes(counts), counts)

    def update(self, parameters: Parameters, summary: Summary, frozen: Frozen) -> Parameters:
        own = self.logit.update(parameters, summary, frozen)
        return {**super().update(parameters, summary, frozen), **own}

    def bolder(self, parameters: Parameters, summary: Summary, frozen: Frozen) -> list[Parameters]:
        own = self.logit.bolder(parameters, summary, frozen)
        return super().bolder(parameters, summary, frozen) + own

    def gradient(self, parameters: Parameters, summary: Summary) -> Parameters:
        own = self.logit.gradient(parameters, summary)
        return {**super().gradient(parameters, summary), **own}

    def resumed(
        self, parameters: Parameters, past: Summary, batch: Batch
    ) -> tuple[Parameters, Summary]:
        revised, past = super().resumed(parameters, past, batch)
        own, past = self.logit.resumed(parameters, past, batch, self.counts)
        return {**revised, **own}, past

    def implied_summary(self, parameters: Parameters, like: Summary | None = None) -> Summary:
        summary = super().implied_summary(parameters, like)
        return summary | self.logit.implied_summary(parameters, summary[self.counts], like)

    def reordered(self, summary: Summary, order: Array) -> Summary:
        others = {name: summary[name] for name in summary if name not in self.logit.statistics}
        return super().reordered(others, order) | self.logit.reordered(summary, order)

    def hedged(self, summary: Summary) -> Summary:
        return summary


class _LogitWeighted(Emission):
    """Any emission, with the weights of a logit. Its summary has the structure's as "weights"."""

    def __init__(self, inner: Emission, logit: ShareLogit, parameters: Parameters) -> None:
        super().__init__(inner.n_states, inner.n_columns)
        size = inner.n_states * (1 + logit.n_inputs)
        self.work_per_row, self.sums_size = inner.work_per_row + size**2, inner.sums_size + size**2
        self.inner, self.logit, self.parameters = inner, logit, logit.own(parameters)

    def kernel(self) -> kernels.Emission:
        return kernels.LogitWeighted(self.inner.kernel(), self.logit.kernel(self.parameters))

    def unpack(self, sums: tuple[Any, Summary]) -> Unpacked:
        summary, gap_entropy, recentred = self.inner.unpack(sums[0])
        if recentred is not None:
            recentred = _LogitWeighted(recentred, self.logit, self.parameters)
        return Unpacked({**summary, "weights": sums[1]}, gap_entropy, recentred)


@dataclasses.dataclass(kw_only=True)
class Concomitant(LogitShares[Array], Independent):
    """A mixture whose weights depend on a row's last columns."""

    counts = "counts"

    @property
    def table(self) -> str:
        return self.weights.name

    def weighted(self, parameters: Parameters, densities: Emission) -> Emission:
        return _LogitWeighted(densities, self.logit, parameters)

    _expected = weighted

    def _summary(self, parameters: Parameters, emission: Emission, summary: Summary) -> Summary:
        sums, scaled = summary.pop("weights"), self.logit.kernel(parameters).scaled_coefficients
        return {"counts": sums["counts"], **self.logit.summary(scaled, sums["counts"], sums)}

    def compiled(
        self, parameters: Parameters, family: kernels.CompiledFamily, rows: Dataset, frozen: Frozen
    ) -> kernels.CompiledModel | None:
        shares = self.weights.compiled(self.logit.shape[1:2], "counts", frozen)
        assert shares is not None
        weights = self.logit.compiled(parameters, frozen)
        return kernels.CompiledLogitMixture(shares, weights, family, rows.rows)


@dataclasses.dataclass
class _FirstStates:
    """A logit at some parameters, which a chain's passes apply to each sequence's first row."""

    logit: ShareLogit
    parameters: Parameters

    def logs(self, rows: Dataset) -> Array:
        return self.logit.logs(self.parameters, rows.X[rows.bounds[:-1]])

    def summary(self, rows: Dataset, starts: Array) -> Summary:
        inputs = rows.X[rows.bounds[:-1]][:, self.logit.columns(rows.n_features)]
        kernel = self.logit.kernel(self.parameters)
        sums = kernel.sums_of(np.asarray(inputs, float), starts)
        return self.logit.summary(kernel.scaled_coefficients, starts.sum(axis=0), sums)


@dataclasses.dataclass(kw_only=True)
class _StartInputs(LogitShares[Any], Swept):
    """The chain `plain`, with a first state that depends on inputs of a sequence's first row."""

    plain: Markov

    counts = "starts"

    @property
    def table(self) -> str:
        return self.initial.name

    def pack(self, parameters: Parameters) -> SweptChain:
        chain = super().pack(parameters)
        chain.first_states = _FirstStates(self.logit, self.logit.own(parameters))
        chain.start_has_inputs = True
        return chain

    def expect(self, parameters: Parameters, family: Family, data: Data) -> Statistics:
        return Swept.expect(self, parameters, family, data)

    def compiled(
        self, parameters: Parameters, family: kernels.CompiledFamily, rows: Dataset, frozen: Frozen
    ) -> None:
        return None

    def relaxed(self) -> Structure:
        return self.plain.relaxed() or self.plain


def with_start_inputs(chain: Markov, logit: ShareLogit) -> Markov:
    """Return any kind of chain with a first state that the `logit` decides."""
    kind: Any = type(chain)
    return _with_start_inputs(kind)(**vars(chain), logit=logit, plain=chain)


@functools.cache
def _with_start_inputs(kind: type) -> Any:
    return dataclasses.dataclass(kw_only=True)(type(kind.__name__, (_StartInputs, kind), {}))
