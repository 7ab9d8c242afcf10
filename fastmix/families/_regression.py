"""Linear regression, which `Gaussian` and `Student` become with inputs or lags."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from fastmix._core.dataset import Data
from fastmix._core.gaussian_emission import GaussianEmission
from fastmix._core.marginals import Marginal
from fastmix._core.parameters import COLUMNS, STATES, Layout, Parameters, Real, Role, Sizes
from fastmix._core.parts import INPUTS, Batch, Frozen, Start
from fastmix._core.statistics import Moments, Summary
from fastmix._core.validation import Array, as_random_state
from fastmix._kernels import kernels
from fastmix.families._clustered import Peaked, in_each_state
from fastmix.families._coefficients import INPUT_MEANS, Coefficients
from fastmix.families._floors import has_ties
from fastmix.families._regression_emissions import RegressionEmission, line_rule, sheared
from fastmix.families._regularisers import FLOOR

if TYPE_CHECKING:
    from fastmix.families._gaussian.family import Gaussian

Value = TypeVar("Value")

# A difference of moments is known only to this share of their size.
_ROUNDING = 1e-12
_CONSTANT = 1e-26  # an input whose variance is below this share of its square is constant
_LINES = frozenset({"intercepts", "coefficients"})


@dataclasses.dataclass(kw_only=True)
class LinearRegression(Peaked):
    """Responses with "intercepts" (K, d) and "coefficients" (K, d, p), plus `noise`.

    The p regressors are the inputs, then the responses at lag 1, at lag 2 and so on. The noise is
    a Gaussian family, which keeps all its parameters but its means, and does its own M-step.

    An offset is the last input. Its coefficient is one, and is not among the parameters.
    """

    noise: "Gaussian"
    cross: bool  # whether the noise needs products of different columns
    n_columns: int
    n_inputs: int
    shared: tuple[int, ...] = ()
    offset_at: tuple[int, ...] = ()  # its place among the inputs, if there is one

    @property
    def n_regressors(self) -> int:
        """The number of inputs and lagged responses."""
        return self.n_inputs + self.noise.lags * self.n_columns

    @property
    def _n_coefficients(self) -> int:
        return self.n_regressors - len(self.offset_at)

    def slopes(self, parameters: Parameters) -> Array:
        """Return the coefficients of all the regressors, an offset's too."""
        if not self.offset_at:
            return parameters["coefficients"]
        own = parameters.get("coefficients", np.empty((*parameters["intercepts"].shape, 0)))
        return np.insert(own, self.offset_at, 1.0, axis=-1)

    def _as_coefficients(self, slopes: Array) -> dict[str, Array]:
        """Undo `slopes`."""
        own = np.delete(slopes, self.offset_at, axis=-1) if self.offset_at else slopes
        return {"coefficients": own} if self._n_coefficients else {}

    def layout(self) -> Layout:
        layout: Layout = {"intercepts": Real((STATES, COLUMNS))}
        if self._n_coefficients:
            layout["coefficients"] = Coefficients((STATES, COLUMNS, INPUTS), shared=self.shared)
        fixed = {INPUT_MEANS: Real((self.n_regressors,), Role.FIXED)}
        return layout | _without_means(self.noise.layout()) | fixed

    def fixed_sizes(self) -> Sizes:
        return self.noise.fixed_sizes() | {COLUMNS: self.n_columns, INPUTS: self._n_coefficients}

    def numbers_states(self) -> bool:
        return self.noise.numbers_states()

    def _responses(self, data: Data) -> Data:
        return data.of_columns(slice(self.n_columns))

    def of_noise(self, parameters: Parameters) -> Parameters:
        """Return the parameters of the noise, whose means are zero."""
        return {**parameters, "means": np.zeros_like(parameters["intercepts"])}

    def defaults(self, data: Data, n_states: int) -> Parameters:
        defaults = self.noise.defaults(self._responses(data), n_states)
        if FLOOR in defaults:
            defaults = {**defaults, **self.floors_for(data)}
        return {**defaults, INPUT_MEANS: data.means[self.n_columns :]}

    def neutral(self, given: Parameters, data: Data, n_states: int) -> Parameters:
        means = in_each_state(data.means[: self.n_columns], n_states)
        start = Start(self._responses(data), n_states, as_random_state(0), restart=1)
        return {
            "intercepts": means - sum([data.means[self.n_columns + j] for j in self.offset_at]),
            **self._as_coefficients(np.zeros((*means.shape, self.n_regressors))),
            **self.noise.start({**given, "means": means}, start),
        }

    @property
    def is_correlated(self) -> bool:
        return True  # a response depends on its inputs

    @property
    def is_heavy_tailed(self) -> bool:
        return self.noise.is_heavy_tailed

    @property
    def has_lines(self) -> bool:
        return True

    def features(self, X: Array) -> Array:
        """Return the residuals from one line through all the rows, and the inputs."""
        responses, inputs = np.hsplit(X - X.mean(axis=0), [self.n_columns])
        squares, products = inputs.T @ inputs, inputs.T @ responses
        common = kernels.solve_normal_equations(squares[None], products[None])[0]
        return np.hstack((responses - inputs @ common, inputs))

    def floors_for(self, data: Data) -> Parameters:
        responses = self._responses(data)
        guards = dict(self.noise.guard.floors(responses))
        if FLOOR in guards:
            # The gaps between responses bound their noise only if they are those of rounding.
            guards[FLOOR] = guards[FLOOR] * np.where(has_ties(responses), 1, _ROUNDING**2)
        return guards

    def fewest_rows(self, parameters: Parameters) -> int:
        n_own = self._n_coefficients - len(self.shared)
        return self.noise.guard.fewest_rows(self.of_noise(parameters)) + n_own

    def peaks(self, parameters: Parameters, summary: Summary) -> tuple[Array, Array, Array]:
        noise, counts = self.of_noise(parameters), summary["counts"][:, None]
        emission = self.noise.pack(noise, missing=False)
        assert isinstance(emission, GaussianEmission)
        scatter = summary["least scatter"].diagonal(0, 1, 2)
        is_limited = (scatter < counts * parameters.get(FLOOR, 0.0)).any(axis=1, keepdims=True)
        return counts, emission.offsets, is_limited

    def pack(self, parameters: Parameters, *, missing: bool) -> RegressionEmission:
        noise = self.noise.pack_expected(self.of_noise(parameters), missing=missing)
        assert isinstance(noise, GaussianEmission)
        lines = np.dstack((parameters["intercepts"], self.slopes(parameters)))
        return RegressionEmission(noise, lines, parameters[INPUT_MEANS])

    def update(self, parameters: Parameters, summary: Summary, frozen: Frozen) -> Parameters:
        lines, noise = self._fitted_lines(parameters, summary, frozen)
        # The noise is told the responses' level, since rounding at that level is not variance.
        levels = {**parameters, "means": noise["moments"].means}
        return {**lines, **_without_means(self.noise.update(levels, noise, frozen | {"means"}))}

    def _rule(self, parameters: Parameters, frozen: Frozen) -> kernels.LineUpdate:
        shape = (*parameters["intercepts"].shape, self.n_regressors)
        return line_rule(shape, parameters[INPUT_MEANS], self.cross, frozen)

    def _fitted_lines(
        self, parameters: Parameters, summary: Summary, frozen: Frozen
    ) -> tuple[Parameters, Summary]:
        """Return the best lines, and the summary of the residuals about them."""
        weights, means, scatter = summary["moments"]
        slopes = self.slopes(parameters)
        if (self.shared or self.offset_at) and "coefficients" not in frozen:
            slopes = slopes + self._restricted_steps(parameters, summary["moments"], frozen)
            frozen |= {"coefficients"}
        intercepts, slopes, scatter = self._rule(parameters, frozen).apply(
            weights, means, scatter, summary["least scatter"], parameters["intercepts"], slopes
        )
        noise = Moments(weights, means[:, : self.n_columns].copy(), scatter)
        lines = {"intercepts": intercepts, **self._as_coefficients(slopes)}
        return lines, {**summary, "moments": noise}

    def _residuals(self, parameters: Parameters, moments: Moments) -> Moments:
        return sheared(moments, -parameters["intercepts"], -self.slopes(parameters))

    def _precisions(self, parameters: Parameters) -> Array:
        form, (n_states, d) = self.noise.form, parameters["intercepts"].shape
        return form.matrices(form.invert(parameters["covariances"]), (n_states,), d)

    def _restricted_steps(self, parameters: Parameters, moments: Moments, frozen: Frozen) -> Array:
        """Return the best change in the slopes that keeps the offset's, and the shared ones equal.

        The states' noises weigh their claims on a shared slope, so this is best for the present
        noises, and the M-step is conditional (Meng and Rubin, 1993).
        """
        d, residuals = self.n_columns, self._residuals(parameters, moments)
        scatter = residuals.about(0.0) if "intercepts" in frozen else residuals.scatter
        sizes = residuals.means[:, d:] ** 2 + parameters[INPUT_MEANS] ** 2
        moves = scatter.diagonal(0, 1, 2)[:, d:] > _CONSTANT * moments.weights[:, None] * sizes
        moves[:, self.offset_at] = False
        squares = scatter[:, d:, d:] * moves[:, None] * moves[..., None]
        products = scatter[:, d:, :d] * moves[..., None]
        return _tied_least_squares(squares, products, self._precisions(parameters), self.shared)

    def compiled(
        self, parameters: Parameters, frozen: Frozen, *, missing: bool
    ) -> kernels.CompiledRegression | None:
        if self.shared or self.offset_at:
            return None
        noise = self.noise.compiled(self.of_noise(parameters), frozen | {"means"}, missing=missing)
        if noise is None or type(self) is not LinearRegression:
            return None
        return kernels.CompiledRegression(self._rule(parameters, frozen), noise)

    def derived(self, parameters: Parameters) -> Parameters:
        return self.noise.derived(parameters)

    def resumed(
        self, parameters: Parameters, past: Summary, batch: Batch
    ) -> tuple[Parameters, Summary]:
        d = self.n_columns
        revised = self.noise.resumed(parameters, {}, batch.of_columns(slice(d)))[0]
        inputs = batch.of_columns(slice(d, d + self.n_regressors))
        return {**revised, INPUT_MEANS: inputs.means_after(parameters[INPUT_MEANS])}, past

    def implied_summary(self, parameters: Parameters, counts: Array) -> Summary:
        """Return the summary of rows whose inputs all lie at their means."""
        means = in_each_state(parameters[INPUT_MEANS], len(counts))
        inputs = Moments(counts, means, np.zeros((*means.shape, self.n_regressors)))
        return self._implied_by_inputs(parameters, counts, inputs)

    def edited_summary(
        self, parameters: Parameters, past: Summary, counts: Array, edited: frozenset[str]
    ) -> Summary:
        """Keep the earlier rows' inputs, which say how firmly they hold each coefficient."""
        d, (weights, means, scatter) = self.n_columns, past["moments"]
        inputs = Moments(weights, means[:, d:], scatter[:, d:, d:])
        return self._implied_by_inputs(parameters, past["counts"], inputs)

    def _implied_by_inputs(self, parameters: Parameters, counts: Array, inputs: Moments) -> Summary:
        d, summary = self.n_columns, self.noise.implied_summary(self.of_noise(parameters), counts)
        noise = summary["moments"].scatter
        noise = noise if self.cross else noise[..., None] * np.eye(d)
        scatter = np.pad(inputs.scatter, ((0, 0), (d, 0), (d, 0)))
        scatter[:, :d, :d] = noise
        residuals = Moments(inputs.weights, np.pad(inputs.means, ((0, 0), (d, 0))), scatter)
        moments = sheared(residuals, parameters["intercepts"], self.slopes(parameters))
        return summary | {"moments": moments, "least scatter": noise}

    def log_prior(self, parameters: Parameters) -> float:
        return self.noise.log_prior(self.of_noise(parameters))

    def gradient(self, parameters: Parameters, summary: Summary) -> Parameters:
        d, precisions = self.n_columns, self._precisions(parameters)
        weights, means, scatter = self._residuals(parameters, summary["moments"])
        totals = weights[:, None] * means[:, :d]
        products = scatter[:, :d, d:] + totals[..., None] * means[:, None, d:]
        _, noise = self._fitted_lines(parameters, summary, _LINES)
        levels = {**parameters, "means": noise["moments"].means}
        return {
            "intercepts": (precisions @ totals[..., None])[..., 0],
            **self._as_coefficients(precisions @ products),
            **_without_means(self.noise.gradient(levels, noise)),
        }

    def marginal(self, parameters: Parameters, column: int, X: Array) -> Marginal:
        slopes = self.slopes(parameters)[:, column]
        centres = parameters["intercepts"][:, column] + X[:, self.n_columns :] @ slopes.T
        noise = self.of_noise(parameters)
        return self.noise.located(noise, centres, self.noise.scales_of(noise, column))

    def without_lags(self) -> "LinearRegression":
        """Return the family that takes the earlier responses as further inputs."""
        noise = dataclasses.replace(self.noise, lags=0)
        return dataclasses.replace(self, noise=noise, n_inputs=self.n_regressors)

    def draw(
        self,
        parameters: Parameters,
        states: Array,
        inputs: Array,
        random_state: np.random.RandomState,
    ) -> Array:
        d, n_inputs, coefficients = self.n_columns, self.n_inputs, self.slopes(parameters)
        rows = self.noise.sampler(self.of_noise(parameters))(states, random_state)
        rows += parameters["intercepts"][states]
        rows += (coefficients[states, :, :n_inputs] @ inputs[..., None])[..., 0]
        if self.noise.lags:
            recent, memory = parameters[INPUT_MEANS][n_inputs:], coefficients[..., n_inputs:]
            for row, state in zip(rows, states.tolist(), strict=True):
                row += memory[state] @ recent
                recent = np.concatenate((row, recent[:-d]))
        return rows


def _tied_least_squares(
    squares: Array, products: Array, precisions: Array, shared: tuple[int, ...]
) -> Array:
    """Return slopes (K, d, p), from the inputs' `squares` and `products` (K, p, d) with residuals.

    Each state's own slopes are eliminated first, which leaves one system for the shared ones.
    """
    d, is_own = products.shape[2], np.ones(squares.shape[1], bool)
    is_own[[*shared]] = False
    both = np.concatenate((products, squares[..., shared]), axis=2)
    own = kernels.solve_normal_equations(squares * is_own * is_own[:, None], both)
    slopes = own[..., :d]
    if shared:
        left = both[:, shared] - squares[:, shared] @ own
        total = squares.diagonal(0, 1, 2)[:, shared]
        varies = left[..., d:].diagonal(0, 1, 2) > _ROUNDING * total
        left = left * varies[..., None]
        matrix = np.einsum("kst,kij->sitj", left[..., d:] * varies[:, None], precisions)
        target = (left[..., :d] @ precisions).sum(axis=0).reshape(1, -1, 1)
        common = kernels.solve_normal_equations(matrix.reshape(1, target.size, -1), target)
        slopes = slopes - own[..., d:] @ common.reshape(-1, d)
        slopes[:, shared] = common.reshape(-1, d)
    return slopes.swapaxes(1, 2)


def _without_means(named: Mapping[str, Value]) -> dict[str, Value]:
    return {name: value for name, value in named.items() if name != "means"}
