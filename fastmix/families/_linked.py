"""Generalised linear regression: what the families with a link become, given inputs or an offset.

Each is a subclass of `LinkedRegression` in its family's file, and a link in ``links.pxi``.
"""

import copy
import dataclasses
import functools
from typing import ClassVar

import numpy as np

from fastmix._core.conjugate import log_slopes
from fastmix._core.dataset import Data
from fastmix._core.emissions import EXP_WORK, Emission, Unpacked
from fastmix._core.independent import Assignment
from fastmix._core.marginals import Marginal, ZeroInflated
from fastmix._core.packing import Shapes, flattened, unflattened
from fastmix._core.parameters import (
    COLUMNS,
    STATES,
    Layout,
    Parameters,
    Positive,
    Probability,
    Real,
    Role,
    Shape,
    Sizes,
)
from fastmix._core.parts import INPUTS, Batch, Frozen, Regressors
from fastmix._core.statistics import Summary
from fastmix._core.support import ranges_of
from fastmix._core.validation import Array
from fastmix._kernels import kernels
from fastmix.families._clustered import Clustered
from fastmix.families._coefficients import INPUT_MEANS, Coefficients

ZEROS = "zero_probabilities"
_RANGES = "input ranges"
_EARLIER = "earlier information"  # of the batches before the one in hand; it is never stored
_WITHHELD = "withheld"  # of the gradient, by a shortened step. The M-step does not read it.
_TALLIES = ("exposures", "zeros", "totals")
_N_FIRST_STEPS = 3  # of Newton's method, toward rows whose states are known
_MOST_OFFSET = 100  # from the mean, in features, whose squares must not overflow
_NOTHING = np.empty(0)


@dataclasses.dataclass(kw_only=True)
class LinkedRegression(Clustered):
    """One response, whose predictor has "intercepts" (K,) and "coefficients" (K, p).

    A row holds the response, the inputs, any offset and any trials. If it `has_zeros`, each state
    has further "zero_probabilities". With only those, the parameters keep their family's names.

    Each M-step is one step of Newton's method, shortened so that the likelihood cannot fall.
    """

    regressors: Regressors
    has_zeros: bool = False

    mean_name: ClassVar[str] = "means"
    dispersion_name: ClassVar[str | None] = None
    with_zeros: ClassVar[type[ZeroInflated]] = ZeroInflated
    predictor_axes: ClassVar[Shape] = ()  # if there are several predictors

    # What a link defines. Predictors have the shape (n_rows, n_states), and then `predictor_axes`.

    def link(self, parameters: Parameters) -> kernels.Link:
        """Return the link's kernel, for one thread."""
        raise NotImplementedError

    def distribution(self, predictors: Array, dispersions: Array, X: Array) -> Marginal:
        """Return the responses' distribution in rows `X`, without further zeros."""
        raise NotImplementedError

    def responses(
        self, predictors: Array, dispersions: Array, X: Array, random_state: np.random.RandomState
    ) -> Array:
        """Draw from that, for one predictor and dispersion in each row."""
        raise NotImplementedError

    def levelled(self, X: Array) -> Array:
        """Return the responses' `features`."""
        raise NotImplementedError

    def level(self, data: Data) -> float:
        """Return a predictor that suits all the rows: by default, the logarithm of their mean."""
        return float(np.log(data.means[0] + 1 / data.n_rows))

    # The parameters, and their order in the kernels.

    @property
    def _has_means(self) -> bool:
        return self.regressors.is_empty

    def _learned(self) -> Layout:
        each: Shape = (STATES, COLUMNS) if self._has_means else (STATES,)
        lines = (STATES, *self.predictor_axes)
        layout: Layout = (
            {self.mean_name: Positive(each)} if self._has_means else {"intercepts": Real(lines)}
        )
        if self.regressors.n_inputs:
            layout["coefficients"] = Coefficients((*lines, INPUTS), shared=self.regressors.shared)
        if self.dispersion_name:
            layout[self.dispersion_name] = Positive(each)
        if self.has_zeros:
            layout[ZEROS] = Probability(each, evidence="exposures")
        return layout

    @functools.cached_property
    def _names(self) -> list[str]:
        return list(self._learned())

    def layout(self) -> Layout:
        fixed = {INPUT_MEANS: Real((INPUTS,), Role.FIXED), _RANGES: Real((2, INPUTS), Role.FIXED)}
        return self._learned() | (fixed if self.regressors.n_inputs else {})

    def fixed_sizes(self) -> Sizes:
        return {COLUMNS: 1, INPUTS: self.regressors.n_inputs}

    def _shapes(self, parameters: Parameters) -> Shapes:
        return {name: parameters[name].shape for name in self._names}

    def flat(self, parameters: Parameters) -> Array:
        """Return the learned parameters as the kernels take them."""
        return np.concatenate([parameters[name] for name in self._names], axis=None)

    def summary_shapes(self, parameters: Parameters) -> Shapes:
        """Return the statistics that the M-step reads."""
        n = len(parameters[self._names[0]])
        m = sum([parameters[name].size for name in self._names]) // n - self.has_zeros
        tallies = _TALLIES if self.has_zeros or self.dispersion_name else ()
        each = parameters[self._names[-1]].shape
        return {"information": (n, m, m), "targets": (n, m)} | dict.fromkeys(tallies, each)

    def pass_shapes(self, parameters: Parameters) -> Shapes:
        """Return the statistics that a pass gives."""
        shapes = self.summary_shapes(parameters)
        return {**shapes, _WITHHELD: shapes["targets"]}

    def kernel_form(self, parameters: Parameters) -> kernels.LinkedForm:
        """Return the regression's shape, for one thread's kernels."""
        return kernels.LinkedForm(
            self.link(parameters),
            len(parameters[self._names[0]]),
            parameters.get(INPUT_MEANS, _NOTHING),
            has_offset=self.regressors.has_offset,
            has_zeros=self.has_zeros,
            has_means=self._has_means,
        )

    def rule(self, parameters: Parameters, frozen: Frozen = frozenset()) -> kernels.LinkedUpdate:
        """Return the M-step."""
        is_free: Array | float = 1.0
        if frozen:
            is_free = self.flat(
                {n: np.full(parameters[n].size, n not in frozen) for n in self._names}
            )
        return kernels.LinkedUpdate(
            self.kernel_form(parameters),
            parameters.get(_RANGES, _NOTHING),
            self.regressors.shared,
            is_free,
            parameters.get(_EARLIER, 0.0),
        )

    # Fitting.

    def _inputs(self) -> slice:
        return slice(1, 1 + self.regressors.n_inputs)

    def defaults(self, data: Data, n_states: int) -> Parameters:
        if not self.regressors.n_inputs:
            return {}
        ranges = np.array(ranges_of(data)[:2])
        return {INPUT_MEANS: data.means[self._inputs()], _RANGES: ranges[:, self._inputs()]}

    def neutral(self, given: Parameters, data: Data, n_states: int) -> Parameters:
        level = self.level(data)
        if self.regressors.has_offset:
            level -= data.means[self._inputs().stop]
        values = {"intercepts": level, "coefficients": 0.0, ZEROS: 0.5, self.dispersion_name: 1.0}
        sizes = self.fixed_sizes() | {STATES: n_states}
        return {
            name: np.full(
                constraint.resolved(sizes), values[name] if name in values else np.exp(level)
            )
            for name, constraint in self._learned().items()
        }

    @property
    def has_lines(self) -> bool:
        return self.regressors.n_inputs > 0

    def features(self, X: Array) -> Array:
        return np.column_stack((self.levelled(X), X[:, self._inputs()]))

    def per_exposure(self, X: Array) -> Array:
        """Return the responses as they would be at the mean offset, under a logarithmic link."""
        if not self.regressors.has_offset:
            return X[:, 0]
        offsets = X[:, self._inputs().stop]
        return X[:, 0] * np.exp(np.clip(offsets.mean() - offsets, -_MOST_OFFSET, _MOST_OFFSET))

    def pack(self, parameters: Parameters, *, missing: bool) -> "LinkedEmission":
        return LinkedEmission(self, parameters)

    def summarise(self, parameters: Parameters, assignment: Assignment) -> Summary:
        """Take a few steps from flat lines. More would chase clusters that are separated."""
        flat = self.neutral(parameters, assignment.rows, assignment.n_states)
        parameters = {**parameters, **flat}
        for _ in range(_N_FIRST_STEPS - 1):
            summary = super().summarise(parameters, assignment)
            parameters = {**parameters, **self.update(parameters, summary, frozenset())}
        return super().summarise(parameters, assignment)

    def update(self, parameters: Parameters, summary: Summary, frozen: Frozen) -> Parameters:
        statistics = flattened(self.summary_shapes(parameters), summary)
        after = self.rule(parameters, frozen).apply(self.flat(parameters), statistics)
        return unflattened(self._shapes(parameters), after)

    def compiled(
        self, parameters: Parameters, frozen: Frozen, *, missing: bool
    ) -> kernels.CompiledLinked | None:
        shapes = dict(self._shapes(parameters)), dict(self.pass_shapes(parameters))
        return kernels.CompiledLinked(self.rule(parameters, frozen), *shapes)

    def resumed(
        self, parameters: Parameters, past: Summary, batch: Batch
    ) -> tuple[Parameters, Summary]:
        """Let earlier batches stand as a parabola about the present lines, edited or not."""
        revised: dict[str, Array] = {}
        if p := self.regressors.n_inputs:
            inputs = batch.of_columns(self._inputs())
            ends = np.vstack((parameters[_RANGES], *ranges_of(inputs.data)[:2]))
            revised[INPUT_MEANS] = inputs.means_after(parameters[INPUT_MEANS])
            revised[_RANGES] = np.array((ends.min(axis=0), ends.max(axis=0)))
        if not past:
            return revised, past
        if p:
            shift = self._uncentring(parameters, parameters[INPUT_MEANS] - revised[INPUT_MEANS])
            past = past | {"information": shift @ past["information"] @ shift.T}
        resting = self._at_rest({**parameters, **revised}, past)
        return revised | {_EARLIER: past["information"]}, resting

    def _uncentring(self, parameters: Parameters, centre: Array) -> Array:
        """Return the matrix that turns derivatives for inputs less `centre` into those for them."""
        matrix, width = np.eye(self.summary_shapes(parameters)["targets"][1]), 1 + len(centre)
        for first in range(0, len(matrix) - bool(self.dispersion_name), width):
            matrix[first + 1 : first + width, first] = centre
        return matrix

    def _resting_targets(self, parameters: Parameters, information: Array) -> Array:
        coordinates = self.kernel_form(parameters).centred(self.flat(parameters))
        return (information @ coordinates[..., None])[..., 0]

    def _at_rest(self, parameters: Parameters, like: Summary) -> Summary:
        """Return the summary, with the information of `like`, whose M-step keeps the lines."""
        summary = {name: like[name] for name in self.summary_shapes(parameters)}
        return summary | {"targets": self._resting_targets(parameters, like["information"])}

    def implied_summary(self, parameters: Parameters, counts: Array) -> Summary:
        """Return an empty summary, since the information depends on the rows' inputs."""
        return {name: np.zeros(shape) for name, shape in self.summary_shapes(parameters).items()}

    def edited_summary(
        self, parameters: Parameters, past: Summary, counts: Array, edited: frozenset[str]
    ) -> Summary:
        summary = self._at_rest(parameters, past)
        if self.has_zeros:
            summary["zeros"] = summary["exposures"] * parameters[ZEROS]
        return summary

    # Reports.

    def gradient(self, parameters: Parameters, summary: Summary) -> Parameters:
        slopes = summary["targets"] - self._resting_targets(parameters, summary["information"])
        slopes += summary.get(_WITHHELD, 0.0)
        slopes = slopes @ self._uncentring(parameters, parameters.get(INPUT_MEANS, _NOTHING)).T
        found = {}
        if self.dispersion_name:
            slopes, last = slopes[:, :-1], slopes[:, -1]
            found[self.dispersion_name] = last / parameters[self.dispersion_name].ravel()
        lines = slopes.reshape(-1, 1 + self.regressors.n_inputs)
        found["intercepts"], found["coefficients"] = lines[:, 0], lines[:, 1:]
        if self._has_means:
            found[self.mean_name] = lines / parameters[self.mean_name]
        if self.has_zeros:
            zeros, rest = summary["zeros"], summary["exposures"] - summary["zeros"]
            chances = parameters[ZEROS]
            found[ZEROS] = log_slopes(zeros, chances) - log_slopes(rest, 1 - chances)
        return {name: found[name].reshape(parameters[name].shape) for name in self._names}

    def _predictors(self, parameters: Parameters, X: Array, states: Array) -> Array:
        """Return the predictors of the rows in `states`, which has a row for each or for all."""
        if self._has_means:
            return np.log(parameters[self.mean_name][states, 0])
        rows = np.expand_dims(X, tuple(range(1, 2 + len(self.predictor_axes))))
        found = parameters["intercepts"][states]
        if self.regressors.n_inputs:
            slopes = parameters["coefficients"][states]
            found = found + np.einsum("...p,...p->...", slopes, rows[..., self._inputs()])
        return found + rows[..., self._inputs().stop] if self.regressors.has_offset else found

    def _dispersions(self, parameters: Parameters, states: Array) -> Array:
        return (
            parameters[self.dispersion_name].ravel()[states] if self.dispersion_name else _NOTHING
        )

    def marginal(self, parameters: Parameters, column: int, X: Array) -> Marginal:
        states = np.arange(len(parameters[self._names[0]]))
        predictors = self._predictors(parameters, X, states)
        own = self.distribution(predictors, self._dispersions(parameters, states), X)
        return self.with_zeros(own, parameters[ZEROS].ravel()) if self.has_zeros else own

    def draw(
        self,
        parameters: Parameters,
        states: Array,
        inputs: Array,
        random_state: np.random.RandomState,
    ) -> Array:
        X, states = np.pad(inputs, ((0, 0), (1, 0))), states[:, None]
        predictors = self._predictors(parameters, X, states)
        drawn = self.responses(predictors, self._dispersions(parameters, states), X, random_state)
        if self.has_zeros:
            drawn *= random_state.random_sample(drawn.shape) >= parameters[ZEROS].ravel()[states]
        return drawn


class LinkedEmission(Emission):
    """A linked regression, packed. After a long step, its pass is repeated to try `candidates`."""

    def __init__(self, family: LinkedRegression, parameters: Parameters) -> None:
        self.family, self.parameters = family, dict(parameters)
        self.flat, self.shapes = family.flat(parameters), family.pass_shapes(parameters)
        n_states, size = self.shapes["targets"]
        super().__init__(n_states, family.kernel_form(parameters).n_columns)
        self.sums_size = n_states * size * size
        self.work_per_row = self.sums_size + 4 * EXP_WORK * n_states
        self.candidates: Array | None = None

    def kernel(self) -> kernels.Emission:
        form = self.family.kernel_form(self.parameters)
        return kernels.LinkedRegression(form, self.flat, self.candidates)

    def unpack(self, sums: Array) -> Unpacked:
        rule, retry = self.family.rule(self.parameters), None
        statistics, candidates = rule.summary(self.flat, sums, self.candidates is not None)
        if candidates is not None:
            retry = copy.copy(self)
            retry.candidates = candidates
        return Unpacked(unflattened(self.shapes, statistics), recentred=retry)
