"""The multinomial logit, which makes weights, first states or transitions depend on inputs."""

import dataclasses
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastmix._core import charts
from fastmix._core.dataset import Data
from fastmix._core.parameters import STATES, Layout, Parameters, Positive, Real, Role, Sizes
from fastmix._core.parts import Batch, Frozen
from fastmix._core.starts import spread_of
from fastmix._core.statistics import NO_DATA, Summary
from fastmix._core.support import ranges_of
from fastmix._core.validation import Array, log
from fastmix._kernels import kernels
from fastmix.structures._allowed import check_zeros

# If the safe share of a step is below this, these powers of it are tried too.
_TIMID_SHARE, _CAUTIONS = 0.05, (0.5, 0.0)
_MOST_INFORMATION = 2**24  # second derivatives of the coefficients: 128 MB for each task

_OUTGROWN = 2  # times the range so far, which batches from one source seldom reach by chance
_LONG_STEP = 1.0  # in the nats that it should gain
_FARTHEST = 1_000_000  # times the range between the deciles; the rest would look constant
_STATISTICS = ("anchor weights", "anchors", "gradient", "information")


@dataclasses.dataclass(kw_only=True)
class Coefficients(Real):
    """An intercept and slopes for each outcome that `is_free`, and zeros for the others."""

    is_free: Array
    n_terms: int

    def check(self, name: str, value: ArrayLike, sizes: Sizes) -> Array:
        return super().check(name, value, sizes | {str(self.shape[-1]): self.n_terms})

    def check_values(self, name: str, array: Array, sizes: Sizes) -> Array:
        check_zeros(name, np.any(array, axis=-1), self.is_free)
        return array

    def n_free(self, shape: tuple[int, ...]) -> int:
        return int(self.is_free.sum()) * shape[-1]

    def chart(self, array: Array) -> charts.Chart:
        return charts.entrywise(array, np.where(self.distinct(array), math.inf, 0))

    def distinct(self, array: Array) -> Array:
        return np.broadcast_to(self.is_free[..., None], array.shape)


class CoefficientsAgainstFirst(Coefficients):
    """An intercept and slopes for each state, of which state 0's are zero."""

    def check_values(self, name: str, array: Array, sizes: Sizes) -> Array:
        if array[0].any():
            raise ValueError(
                f"{name} must be zero for state 0, against which the others are measured. Subtract "
                "its row from every row, which leaves the probabilities as they are."
            )
        return array

    def reordered(self, array: Array, order: Array) -> Array:
        return array[order] - array[order[0]]


@dataclasses.dataclass(kw_only=True)
class Logit:
    """A softmax of exp(a + b · z) over the `allowed` outcomes of each source.

    Inside, inputs are less their training means, and divided so that they lie from -1 to 1. The
    M-step is one step of Newton's method, shortened so that it cannot lower the likelihood.

    Parameters
    ----------
    name : str
        What the names of its parameters begin with.
    allowed : ndarray of shape (n_sources, n_states)
        The outcome that has the number of its source is the reference, with coefficients of zero.
    n_inputs, n_later : int
        How many columns of a row are z, and how many come after those.
    is_joined : bool
        Whether some term of the likelihood depends on all the sources.
    """

    name: str
    allowed: Array
    n_inputs: int
    n_later: int = 0
    is_joined: bool = False

    prefix = ""  # of the names of its statistics

    def __post_init__(self) -> None:
        n_sources, n_states = self.allowed.shape
        self.coefficients, self.terms = f"{self.name}_coefficients", f"n_{self.name}_terms"
        self.centres, self.scales = f"{self.name}_input_means", f"{self.name}_input_scales"
        self.shape = (n_sources, n_states, 1 + self.n_inputs)
        self.statistics = [self.prefix + name for name in _STATISTICS]
        if math.prod(self.shape + self.shape[1:]) > _MOST_INFORMATION:
            raise ValueError(
                f"{n_states} states with {self.n_inputs} {self.name}_inputs have too many "
                "coefficients to fit. Use fewer of either."
            )

    def constraint(self) -> Coefficients:
        """Return that on the coefficients."""
        is_free = self.allowed & ~np.eye(len(self.allowed), dtype=bool)
        return Coefficients((STATES, STATES, self.terms), is_free=is_free, n_terms=self.shape[-1])

    def layout(self) -> Layout:
        """Return the constraint on each parameter."""
        return {
            self.coefficients: self.constraint(),
            self.centres: Real((self.n_inputs,), Role.FIXED),
            self.scales: Positive((self.n_inputs,), Role.FIXED),
        }

    def columns(self, n_columns: int) -> slice:
        """Return where the inputs lie in rows of that width."""
        return slice(n_columns - self.n_later - self.n_inputs, n_columns - self.n_later)

    def defaults(self, data: Data) -> Parameters:
        """Return the inputs' centres and scales."""
        inputs = data.of_columns(self.columns(data.n_features))
        lowest, highest = ranges_of(inputs)[:2]
        usual = spread_of(inputs).middle_ranges
        if ((usual > 0) & (highest - lowest > _FARTHEST * usual)).any():
            raise ValueError(
                f"A {self.name} input has a value over {_FARTHEST:,} times as far out as its usual "
                "ones. If that stands for a missing value, replace it, or else transform the input."
            )
        centres = np.clip(inputs.means, lowest, highest)
        scales = np.maximum(highest - centres, centres - lowest)
        return {self.centres: centres, self.scales: np.where(scales > 0, scales, 1.0)}

    def without_slopes(self, weights: Array) -> Array:
        """Return the coefficients of probabilities in proportion to `weights`, for any inputs."""
        logs = log(np.maximum(weights, NO_DATA)).reshape(self.allowed.shape)
        coefficients = np.zeros(self.shape)
        coefficients[..., 0] = np.where(self.allowed, logs - np.diagonal(logs)[:, None], 0)
        return coefficients

    def own(self, parameters: Parameters) -> Parameters:
        """Return the parameters that `kernel` needs."""
        return {name: parameters[name] for name in (self.coefficients, self.centres, self.scales)}

    def kernel(self, parameters: Parameters) -> kernels.Logit:
        """Return a kernel object for one thread."""
        return kernels.Logit(
            allowed=self.allowed,
            references=range(len(self.allowed)),
            coefficients=parameters[self.coefficients],
            centres=parameters[self.centres],
            scales=parameters[self.scales],
        )

    def summary(self, scaled: Array, counts: Array, sums: Summary | None = None) -> Summary:
        """Return the statistics of a kernel's `sums`, for the `counts` of each source's outcomes.

        Without sums, they make the M-step return to the `scaled` coefficients.
        """
        if sums is None:
            information = np.zeros(self.shape + self.shape[1:])
            sums = {"gradient": np.zeros(self.shape), "information": information}
        weights = counts.reshape(self.allowed.shape).sum(axis=1)
        values = weights, weights[:, None, None] * scaled, sums["gradient"], sums["information"]
        return dict(zip(self.statistics, values, strict=True))

    def implied_summary(
        self, parameters: Parameters, counts: Array, like: Summary | None
    ) -> Summary:
        """Return statistics that rest at the parameters, with any information of `like`."""
        summary = self.summary(self.kernel(parameters).scaled_coefficients, counts)
        information = self.statistics[-1]
        return summary if like is None else summary | {information: like[information]}

    def _step(
        self, parameters: Parameters, summary: Summary, caution: float = 1.0
    ) -> tuple[Parameters, kernels.LogitUpdate]:
        rule = kernels.LogitUpdate(self.kernel(parameters), self.is_joined)
        flat = np.concatenate([summary[name] for name in self.statistics], axis=None)
        return {self.coefficients: rule.apply(parameters[self.coefficients], flat, caution)}, rule

    def update(self, parameters: Parameters, summary: Summary, frozen: Frozen) -> Parameters:
        """Do the M-step."""
        return {} if self.coefficients in frozen else self._step(parameters, summary)[0]

    def compiled(self, parameters: Parameters, frozen: Frozen) -> kernels.CompiledLogit:
        """Return the logit as a part of the compiled loop."""
        shapes = self.shape[:1], self.shape, self.shape, self.shape + self.shape[1:]
        return kernels.CompiledLogit(
            kernels.LogitUpdate(self.kernel(parameters), self.is_joined),
            parameter_shapes={self.coefficients: parameters[self.coefficients].shape},
            statistic_shapes=dict(zip(self.statistics, shapes, strict=True)),
            timid_share=_TIMID_SHARE,
            frozen=self.coefficients in frozen,
        )

    def bolder(self, parameters: Parameters, summary: Summary, frozen: Frozen) -> list[Parameters]:
        """Return longer steps, where one far input has cut the safe one very short."""
        if self.coefficients in frozen:
            return []
        if self._step(parameters, summary)[1].least_share > _TIMID_SHARE:
            return []
        return [self._step(parameters, summary, caution)[0] for caution in _CAUTIONS]

    def gradient(self, parameters: Parameters, summary: Summary) -> Parameters:
        """Return the slope of the statistics' parabola, which at an E-step's own is the score."""
        weights, anchors, gradient, information = (summary[name] for name in self.statistics)
        scaled = self.kernel(parameters).scaled_coefficients
        moved = scaled * weights[:, None, None] - anchors
        moved /= np.maximum(weights, NO_DATA)[:, None, None]
        slopes = gradient - np.einsum("sjalb,slb->sja", information, moved)
        slopes[..., 1:] *= parameters[self.scales]
        slopes[..., 1:] += slopes[..., :1] * parameters[self.centres]
        return {self.coefficients: slopes.reshape(parameters[self.coefficients].shape)}

    def resumed(
        self, parameters: Parameters, past: Summary, batch: Batch, counts: str
    ) -> tuple[Parameters, Summary]:
        """Widen the scales if a batch outgrows them, since the safety of a step rests on them.

        Earlier derivatives say little of a new range, or after a long step. Their batches then
        stand only as a parabola about the present coefficients. `counts` names their outcomes'.
        """
        inputs = batch.data.of_columns(self.columns(batch.data.n_features))
        lowest, highest = ranges_of(inputs)[:2]
        centres, before, name = (
            parameters[self.centres],
            parameters[self.scales],
            self.statistics[-1],
        )
        reach = np.maximum(highest - centres, centres - lowest)
        has_varied = np.einsum("ijaja->a", past[name])[1:] > 0 if past else True
        scales = np.where(reach > _OUTGROWN * before * has_varied, reach, before)
        is_near = bool(past) and self._step(parameters, past)[1].gain < _LONG_STEP
        if not past or (is_near and np.array_equal(scales, before)):
            return {self.scales: scales}, past
        ratios = np.r_[1, before / scales]
        rescaled = {name: past[name] * ratios[:, None, None] * ratios}
        at_rest = self.implied_summary({**parameters, self.scales: scales}, past[counts], rescaled)
        return {self.scales: scales}, past | at_rest

    def reordered(self, summary: Summary, order: Array) -> Summary:
        """Return the statistics with state ``order[k]`` as state k."""
        weights, anchors, gradient, information = (summary[name] for name in self.statistics)
        pairs = np.ix_(order, order)
        values = weights[order], anchors[pairs], gradient[pairs], information[pairs][:, :, :, order]
        return dict(zip(self.statistics, values, strict=True))


class ShareLogit(Logit):
    """A logit with one source: that of a mixture's weights, or of a chain's first state."""

    prefix = "share "

    def __init__(self, name: str, n_states: int, n_inputs: int, n_later: int = 0) -> None:
        allowed = np.ones((1, n_states), bool)
        super().__init__(name=name, allowed=allowed, n_inputs=n_inputs, n_later=n_later)

    def constraint(self) -> Coefficients:
        is_free = np.arange(self.shape[1]) > 0
        return CoefficientsAgainstFirst(
            (STATES, self.terms), is_free=is_free, n_terms=self.shape[-1]
        )

    def logs(self, parameters: Parameters, rows: Any) -> Array:
        """Return each state's log-probability at some rows of the engine's table."""
        inputs = np.asarray(rows[:, self.columns(rows.shape[1])], float)
        return self.kernel(parameters).logs(inputs)[:, 0]

    def reordered(self, summary: Summary, order: Array) -> Summary:
        weights, anchors, gradient, information = (summary[name] for name in self.statistics)
        # Derivatives sum to zero over the states, which gives those of the old reference.
        mixing = np.eye(len(order))
        mixing[0] = -1
        mixing = mixing[order]
        mixing[0] = 0
        values = (
            weights,
            anchors[:, order] - anchors[:, order[:1]],
            mixing @ gradient,
            np.einsum("ij,sjalb,kl->siakb", mixing, information, mixing, optimize=True),
        )
        return dict(zip(self.statistics, values, strict=True))
