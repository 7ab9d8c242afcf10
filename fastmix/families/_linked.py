"""Logistic and log-linear regression, which `Bernoulli` and `Poisson` become with inputs."""

import dataclasses

import numpy as np
from scipy import stats
from scipy.special import expit

from fastmix._core.dataset import Data
from fastmix._core.independent import Assignment
from fastmix._core.marginals import Marginal
from fastmix._core.parameters import STATES, Layout, Parameters, Real, Role, Sizes
from fastmix._core.parts import Batch, Frozen
from fastmix._core.statistics import Summary
from fastmix._core.support import ranges_of
from fastmix._core.validation import Array
from fastmix._kernels import kernels
from fastmix.families._clustered import Clustered
from fastmix.families._regression import INPUT_MEANS, INPUTS
from fastmix.families._regression_emissions import (
    LinkedEmission,
    recentred_lines,
    safe_lengths,
)

_RANGES = "input ranges"
_EARLIER = "earlier information"  # of the batches before the one in hand; it is never stored
_N_FIRST_STEPS = 3  # of Newton's method, toward rows whose states are known


@dataclasses.dataclass(kw_only=True)
class LinkedRegression(Clustered):
    """One response, whose log-odds or log-rate has "intercepts" (K,) and "coefficients" (K, p).

    Each M-step is one step of Newton's method, shortened so that the likelihood cannot fall.
    """

    logistic: bool
    n_inputs: int

    def layout(self) -> Layout:
        return {
            "intercepts": Real((STATES,)),
            "coefficients": Real((STATES, INPUTS)),
            INPUT_MEANS: Real((INPUTS,), Role.FIXED),
            _RANGES: Real((2, INPUTS), Role.FIXED),
        }

    def fixed_sizes(self) -> Sizes:
        return {INPUTS: self.n_inputs}

    def defaults(self, data: Data, n_states: int) -> Parameters:
        ranges = ranges_of(data)
        return {INPUT_MEANS: data.means[1:], _RANGES: np.array(ranges[:2])[:, 1:]}

    def neutral(self, given: Parameters, data: Data, n_states: int) -> Parameters:
        intercept = 0.0 if self.logistic else np.log(data.means[0] + 1 / data.n_rows)
        return {
            "intercepts": np.full(n_states, intercept),
            "coefficients": np.zeros((n_states, self.n_inputs)),
        }

    def features(self, X: Array) -> Array:
        return X if self.logistic else np.column_stack((np.sqrt(np.abs(X[:, 0] + 0.5)), X[:, 1:]))

    def pack(self, parameters: Parameters, *, missing: bool) -> LinkedEmission:
        centre, ranges = parameters[INPUT_MEANS], parameters[_RANGES]
        emission = LinkedEmission(_lines(parameters), centre, ranges, logistic=self.logistic)
        emission.earlier = parameters.get(_EARLIER, emission.earlier)
        return emission

    def summarise(self, parameters: Parameters, assignment: Assignment) -> Summary:
        """Take a few steps from flat lines. More would chase clusters that are separated."""
        flat = self.neutral(parameters, assignment.rows, assignment.n_states)
        parameters = {**parameters, **flat}
        for _ in range(_N_FIRST_STEPS - 1):
            summary = super().summarise(parameters, assignment)
            parameters = {**parameters, **self.update(parameters, summary, frozenset())}
        return super().summarise(parameters, assignment)

    def update(self, parameters: Parameters, summary: Summary, frozen: Frozen) -> Parameters:
        lines, centre = _lines(parameters), parameters[INPUT_MEANS]
        information = summary["information"]
        held = information @ recentred_lines(lines, centre)[..., None]
        gradients = summary["targets"][..., None] - held
        is_free = np.repeat(
            ["intercepts" not in frozen, "coefficients" not in frozen], (1, len(centre))
        )
        if is_free.all():
            steps = recentred_lines(
                kernels.solve_normal_equations(information, gradients)[..., 0], -centre
            )
        else:  # the pass tried another direction, so only a step that is sure to be safe will do
            moves = recentred_lines(np.diag(is_free.astype(float)), centre)
            steps = kernels.solve_normal_equations(
                moves @ information @ moves.T, moves @ gradients
            )[..., 0]
            steps *= safe_lengths(steps, parameters[_RANGES])[:, None]
        lines = lines + steps
        return {"intercepts": lines[:, 0].copy(), "coefficients": lines[:, 1:].copy()}

    def resumed(
        self, parameters: Parameters, past: Summary, batch: Batch
    ) -> tuple[Parameters, Summary]:
        """Let earlier batches stand as a parabola about the present lines, edited or not."""
        inputs = batch.of_columns(slice(1, 1 + self.n_inputs))
        centre = inputs.means_after(parameters[INPUT_MEANS])
        ends = np.vstack((parameters[_RANGES], *ranges_of(inputs.data)[:2]))
        revised = {INPUT_MEANS: centre, _RANGES: np.array((ends.min(axis=0), ends.max(axis=0)))}
        if not past:
            return revised, past
        shift = recentred_lines(np.eye(1 + self.n_inputs), parameters[INPUT_MEANS] - centre)
        information = shift @ past["information"] @ shift.T
        return revised | {_EARLIER: information}, _at_rest(_lines(parameters), centre, information)

    def implied_summary(self, parameters: Parameters, counts: Array) -> Summary:
        """Return a summary without information, since that depends on the rows' inputs."""
        nothing = np.zeros((len(counts), 1 + self.n_inputs, 1 + self.n_inputs))
        return _at_rest(_lines(parameters), parameters[INPUT_MEANS], nothing)

    def edited_summary(
        self, parameters: Parameters, past: Summary, counts: Array, edited: frozenset[str]
    ) -> Summary:
        return _at_rest(_lines(parameters), parameters[INPUT_MEANS], past["information"])

    def marginal(self, parameters: Parameters, column: int, X: Array) -> Marginal:
        links = parameters["intercepts"] + X[:, 1:] @ parameters["coefficients"].T
        return stats.bernoulli(expit(links)) if self.logistic else stats.poisson(np.exp(links))

    def draw(
        self,
        parameters: Parameters,
        states: Array,
        inputs: Array,
        random_state: np.random.RandomState,
    ) -> Array:
        links = parameters["intercepts"][states] + (
            parameters["coefficients"][states] * inputs
        ).sum(1)
        if self.logistic:
            return random_state.binomial(1, expit(links))[:, None]
        return random_state.poisson(np.exp(links))[:, None]


def _lines(parameters: Parameters) -> Array:
    return np.column_stack((parameters["intercepts"], parameters["coefficients"]))


def _at_rest(lines: Array, centre: Array, information: Array) -> Summary:
    """Return the summary from which the M-step gives these lines."""
    targets = information @ recentred_lines(lines, centre)[..., None]
    return {"information": information, "targets": targets[..., 0]}
