"""The four forms of covariance, each written once.

Arrays are compact, as scikit-learn stores them. `component_shape` is (K,), or (K, M) for mixtures
within states. A tied matrix is shared along the last of those axes.
"""

import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from fastmix._core.statistics import NO_DATA
from fastmix._core.threads import is_one_task, parallel_map, ranges
from fastmix._core.validation import Array, as_floats, check_option, least
from fastmix._kernels import kernels

Shape = tuple[int, ...]
Axis = TypeVar("Axis")  # a length, or the name of one
Result = TypeVar("Result")

# No direction keeps less than this share of a column's variance, so that Cholesky succeeds.
LEAST_SHARE = 1e-13
# Past this ratio of variances, a singular value decomposition blurs the smallest.
_WIDEST_RATIO = 1e8
# Defaults that are variances suit columns whose own variance is at least this.
_ORDINARY_VARIANCE = 0.01


class Diagonal:
    """A variance for each component and column."""

    name = "diag"
    cross = False  # whether it needs products of different columns

    def shape(self, component_shape: tuple[Axis, ...], d: Axis) -> tuple[Axis, ...]:
        """Return the compact shape."""
        return (*component_shape, d)

    def n_free(self, shape: Shape) -> int:
        """Return the number of free values in compact covariances of that shape."""
        return math.prod(shape)

    def pool(self, scatter: Array) -> Array:
        """Reduce each component's scatter to the compact shape."""
        return scatter

    def pool_counts(self, counts: Array) -> Array:
        """Reduce a count for each component to what `pool`'s result is divided by."""
        return counts[..., None]

    def from_variances(self, variances: Array) -> Array:
        """Return a compact covariance with these column variances, ready to broadcast."""
        return variances

    def from_matrices(self, matrices: Array) -> Array:
        """Return the compact part of one matrix for each component."""
        return np.diagonal(matrices, axis1=-2, axis2=-1).copy()

    def variances(self, compact: Array, component_shape: Shape, d: int) -> Array:
        """Return the diagonals, shape (*component_shape, d)."""
        return compact

    def matrices(self, compact: Array, component_shape: Shape, d: int) -> Array:
        """Return whole matrices, shape (*component_shape, d, d)."""
        return self.variances(compact, component_shape, d)[..., None] * np.eye(d)

    def factors(self, covariances: Array) -> Array:
        """Return the Cholesky factors of the precisions, with NaN where there is none."""
        if not least(covariances) > 0:
            covariances = np.where(covariances > 0, covariances, np.nan)
        return 1 / np.sqrt(covariances)

    def factorised(self, covariances: Array) -> tuple[Array, float]:
        """Return the factors, and a measure of collinearity that is huge near singularity."""
        return self.factors(covariances), 1.0

    def precisions(self, factors: Array) -> Array:
        """Multiply out factors."""
        return factors * factors

    def checked_factors(self, name: str, covariances: Array) -> Array:
        """Return `factors`, or raise if a user's covariances have none."""
        factors = self.factors(covariances)
        if math.isnan(least(factors)):
            raise ValueError(f"'{name}' should be positive")
        return factors

    def factors_of_precisions(self, precisions: Array) -> Array:
        """Return the factors that multiply out to `precisions`."""
        return np.sqrt(precisions)

    def roots(self, covariances: Array, component_shape: Shape, d: int) -> Array:
        """Return each component's square root: its deviations or, if `cross`, a matrix."""
        return self.variances(np.sqrt(covariances), component_shape, d)

    def log_likelihoods(self, factors: Array, scatter: Array, counts: ArrayLike, d: int) -> Array:
        """Return terms that sum to the log-likelihood of pooled `scatter`, less a constant."""
        return counts * np.log(factors) - scatter * factors * factors / 2

    def times(self, compact: Array, vectors: Array, component_shape: Shape) -> Array:
        """Return each component's matrix times its vector."""
        d = vectors.shape[-1]
        if self.cross:
            return (self.matrices(compact, component_shape, d) @ vectors[..., None])[..., 0]
        return self.variances(compact, component_shape, d) * vectors

    def gradient(self, precisions: Array, scatter: Array, counts: Array, d: int) -> Array:
        """Return the derivative of `log_likelihoods` by the compact covariances."""
        return precisions * (scatter * precisions - counts) / 2

    def replace_variances(self, covariances: Array, where: Array, variances: Array) -> Array:
        """Give the columns `where` (*component_shape, d) other variances, and no covariance."""
        return np.where(where, variances, covariances)

    def invert(self, compact: Array) -> Array:
        """Return the inverses."""
        return self.precisions(self.factors(compact))

    def log_volumes(self, factors: Array, d: int) -> Array:
        """Return log det(precision) / 2 for each component."""
        return np.add.reduce(np.log(factors), axis=-1)

    def as_factors(self, name: str, factors: Array) -> Array:
        """Check factors that a user may have set."""
        self.checked_factors(name, factors)
        return factors

    def check(self, name: str, value: ArrayLike, component_shape: Shape, d: int) -> Array:
        """Check covariances or precisions that a user may have set."""
        array = as_floats(name, value, self.shape(component_shape, d))
        self.checked_factors(name, array)
        return array

    def floored(self, covariances: Array, floor: float) -> Array:
        """Raise eigenvalues to `floor`."""
        return np.maximum(covariances, floor)

    def above(self, covariances: Array, factors: Array, floors: Array) -> tuple[Array, Array]:
        """Return the likeliest covariances with a floor for each column, and their factors."""
        raised = np.maximum(covariances, self.least_of(floors))
        return raised, self.factors(raised)

    def least_of(self, floors: Array) -> Array:
        """Return the floor on compact variances that the columns' floors make."""
        return floors

    def conditioned(self, covariances: Array, floor: ArrayLike, most: float) -> tuple[Array, Array]:
        """Return covariances that are safely positive definite, and their factors.

        Where columns are nearly dependent, no direction keeps less variance than `floor` (a
        number, or one for each column), held between `LEAST_SHARE` and `most` of each column's own.
        """
        return covariances, self.factors(covariances)


class Spherical(Diagonal):
    """One variance for each component."""

    name = "spherical"

    def shape(self, component_shape: tuple[Axis, ...], d: Axis) -> tuple[Axis, ...]:
        return component_shape

    def pool(self, scatter: Array) -> Array:
        return np.add.reduce(scatter, axis=-1) / scatter.shape[-1]

    def pool_counts(self, counts: Array) -> Array:
        return counts

    def least_of(self, floors: Array) -> Array:
        return floors.min()

    def from_variances(self, variances: Array) -> Array:
        return self.pool(variances)

    def from_matrices(self, matrices: Array) -> Array:
        return super().from_matrices(matrices).mean(axis=-1)

    def variances(self, compact: Array, component_shape: Shape, d: int) -> Array:
        return compact[..., None].repeat(d, axis=-1)

    def log_volumes(self, factors: Array, d: int) -> Array:
        return d * np.log(factors)

    def log_likelihoods(self, factors: Array, scatter: Array, counts: ArrayLike, d: int) -> Array:
        return d * super().log_likelihoods(factors, scatter, counts, d)

    def gradient(self, precisions: Array, scatter: Array, counts: Array, d: int) -> Array:
        return d * super().gradient(precisions, scatter, counts, d)

    def replace_variances(self, covariances: Array, where: Array, variances: Array) -> Array:
        return np.where(where.all(axis=-1), variances.min(axis=-1), covariances)


class Full(Diagonal):
    """A matrix for each component."""

    name = "full"
    cross = True

    def shape(self, component_shape: tuple[Axis, ...], d: Axis) -> tuple[Axis, ...]:
        return (*component_shape, d, d)

    def n_free(self, shape: Shape) -> int:
        return math.prod(shape[:-1]) * (shape[-1] + 1) // 2

    def pool_counts(self, counts: Array) -> Array:
        return counts[..., None, None]

    def from_variances(self, variances: Array) -> Array:
        return variances[..., None] * np.eye(variances.shape[-1])

    def from_matrices(self, matrices: Array) -> Array:
        return matrices.copy()

    def variances(self, compact: Array, component_shape: Shape, d: int) -> Array:
        return self.matrices(compact, component_shape, d).diagonal(0, -2, -1)

    def matrices(self, compact: Array, component_shape: Shape, d: int) -> Array:
        return compact

    def factors(self, covariances: Array) -> Array:
        return self.factorised(covariances)[0]

    def factorised(self, covariances: Array) -> tuple[Array, float]:
        """Return the factors, and the largest trace of an inverse correlation matrix."""
        factors, traces = _each_matrix(kernels.precision_factors, covariances)
        return factors, max(traces)

    def precisions(self, factors: Array) -> Array:
        return _each_matrix(kernels.factor_products, factors)[0]

    def log_volumes(self, factors: Array, d: int) -> Array:
        return super().log_volumes(factors.diagonal(0, -2, -1), d)

    def log_likelihoods(self, factors: Array, scatter: Array, counts: ArrayLike, d: int) -> Array:
        volumes = np.log(factors.diagonal(0, -2, -1)).sum(axis=-1)[..., None, None]
        distances = (scatter @ factors * factors).sum(axis=(-2, -1), keepdims=True)
        return counts * volumes - distances / 2

    def gradient(self, precisions: Array, scatter: Array, counts: Array, d: int) -> Array:
        return (precisions @ scatter @ precisions - counts * precisions) / 2

    def as_factors(self, name: str, factors: Array) -> Array:
        d = factors.shape[-1]
        if kernels.is_upper_factor(factors.reshape(-1, d, d)):
            return factors
        # Any square root of the precision will do, and people often assign the lower one.
        precisions = self.precisions(factors)
        self.checked_factors(name, precisions)
        return self.factors_of_precisions(precisions)

    def checked_factors(self, name: str, covariances: Array) -> Array:
        factors, d = self.factors(covariances), covariances.shape[-1]
        if math.isnan(least(factors)) or not kernels.is_symmetric(covariances.reshape(-1, d, d)):
            raise ValueError(f"'{name}' should be symmetric, positive-definite")
        return factors

    def factors_of_precisions(self, precisions: Array) -> Array:
        factors, found = _each_matrix(kernels.upper_roots, precisions)
        if not all(found):
            raise ValueError("The precisions should be symmetric, positive-definite")
        return factors

    def roots(self, covariances: Array, component_shape: Shape, d: int) -> Array:
        # NumPy's multivariate_normal takes this root, so seeded samples agree with it. Columns
        # in very different units are brought to one scale first.
        variances = covariances.diagonal(0, -2, -1)
        widest, narrowest = variances.max(axis=-1), variances.min(axis=-1)
        units = np.where((widest / _WIDEST_RATIO > narrowest)[..., None], np.sqrt(variances), 1.0)
        _, values, vectors = np.linalg.svd(covariances / units[..., None] / units[..., None, :])
        return self.matrices(
            np.sqrt(values)[..., None] * vectors * units[..., None, :], component_shape, d
        )

    def replace_variances(self, covariances: Array, where: Array, variances: Array) -> Array:
        crossed = where[..., None] | where[..., None, :]
        return np.where(crossed, self.from_variances(variances * where), covariances)

    def floored(self, covariances: Array, floor: float) -> Array:
        values, vectors = np.linalg.eigh(covariances)
        lift = vectors * np.sqrt(np.maximum(floor - values, 0))[..., None, :]
        return covariances + lift @ lift.swapaxes(-1, -2)

    def above(self, covariances: Array, factors: Array, floors: Array) -> tuple[Array, Array]:
        # This trace bounds the largest eigenvalue of the precision, in units of the floors.
        safe = np.square(factors).sum(axis=-1) @ floors < 1
        if safe.all():
            return covariances, factors
        own = covariances.diagonal(0, -2, -1)
        return self._lifted(covariances, np.maximum(floors, kernels.LEAST_FLOOR_SHARE * own), ~safe)

    def _lifted(self, covariances: Array, floors: Array, where: Array) -> tuple[Array, Array]:
        units = np.sqrt(floors[where][:, :, None]) * np.sqrt(floors[where][:, None, :])
        covariances = covariances.copy()
        covariances[where] = self.floored(covariances[where] / units, 1.0) * units
        return covariances, self.factors(covariances)

    def conditioned(self, covariances: Array, floor: ArrayLike, most: float) -> tuple[Array, Array]:
        factors, inflation = self.factorised(covariances)
        if inflation * most < 1:
            return covariances, factors
        own = covariances.diagonal(0, -2, -1)
        floors = np.minimum(np.maximum(floor, LEAST_SHARE * own), most * own)
        safe = np.einsum("...ij,...ij,...i->...", factors, factors, floors) < 1
        if safe.all() or not own.min() > 0:
            return covariances, factors
        return self._lifted(covariances, floors, ~safe)


class Tied(Full):
    """One matrix that components share."""

    name = "tied"

    def shape(self, component_shape: tuple[Axis, ...], d: Axis) -> tuple[Axis, ...]:
        return (*component_shape[:-1], d, d)

    def pool(self, scatter: Array) -> Array:
        return scatter.sum(axis=-3)

    def pool_counts(self, counts: Array) -> Array:
        return counts.sum(axis=-1)[..., None, None]

    def from_matrices(self, matrices: Array) -> Array:
        return matrices[..., 0, :, :].copy()

    def variances(self, compact: Array, component_shape: Shape, d: int) -> Array:
        return np.repeat(compact.diagonal(0, -2, -1)[..., None, :], component_shape[-1], axis=-2)

    def matrices(self, compact: Array, component_shape: Shape, d: int) -> Array:
        return np.repeat(compact[..., None, :, :], component_shape[-1], axis=-3)

    def log_volumes(self, factors: Array, d: int) -> Array:
        return super().log_volumes(factors, d)[..., None]

    def replace_variances(self, covariances: Array, where: Array, variances: Array) -> Array:
        everywhere = np.asarray(where.all(axis=-2))
        return super().replace_variances(covariances, everywhere, variances.min(axis=-2))


def _each_matrix(
    kernel: Callable[[Array, Array], Result], matrices: Array
) -> tuple[Array, list[Result]]:
    """Return what ``kernel(matrices, out)`` writes, and what it returns in each thread's task."""
    d = matrices.shape[-1]
    stack = np.ascontiguousarray(matrices, float).reshape(-1, d, d)
    out = np.empty(stack.shape)
    if is_one_task(work := 4 * stack.size * d):
        results = [kernel(stack, out)]
    else:
        parts = (slice(*part) for part in ranges(len(stack), work))
        results = parallel_map(lambda part: kernel(stack[part], out[part]), parts)
    return out.reshape(matrices.shape), results


Form = Diagonal
FORMS = {form.name: form for form in (Full(), Tied(), Diagonal(), Spherical())}


def form_of(covariance_type: str) -> Form:
    """Return the form of that name."""
    check_option("covariance_type", covariance_type, FORMS)
    return FORMS[covariance_type]


def are_ordinary(variances: Array) -> bool:
    """Return whether defaults that are variances suit all these columns as they are."""
    return least(variances) >= _ORDINARY_VARIANCE


def default_units(variances: Array) -> Array:
    """Return the factor for each column by which defaults that are variances shrink.

    It is one for ordinary and for constant columns, so those get the usual numbers.
    """
    if are_ordinary(variances):
        return np.ones(len(variances))
    return np.where(variances < NO_DATA, 1.0, np.minimum(variances / _ORDINARY_VARIANCE, 1))
