"""Covariances that share a volume, a shape or an orientation (Celeux and Govaert, 1995).

They are stored in one of the four forms, so only their M-step and their count are new.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import linalg

from fastmix._core.charts import CurvedChart
from fastmix._core.covariance import FORMS, Form
from fastmix._core.statistics import NO_DATA
from fastmix._core.validation import Array, least
from fastmix._kernels import kernels

# An M-step that has not settled after this many rounds, or this many multiplications, has still
# gained, and the next goes on from it. The axes turn between rounds.
_MOST_ROUNDS, _FEWEST_ROUNDS, _MOST_WORK = 200, 3, 2_000_000
MOST_COMPILED_COLUMNS = 8  # up to which the kernel finds axes sooner without LAPACK's help
# A component without rows is drawn to its last covariance by this share of all the rows.
_TRACE_OF_ROWS = 1e-100
# A direction with less than the first share of its columns' variance is mostly rounding. The
# scatter is then widened by the second share.
SINGULAR, _WIDENING = 1e-12, 1e-10
# Relative differences: one that is only the M-step's tolerance, and one that rounding explains
# even in a nearly singular matrix.
_UNCHANGED, _ROUNDED = 1e-9, 1e-3
_BELOW_ROUNDING = 1e-20  # as a share of the least variance, a floor that never binds
# The search for multipliers of the floors ends when covariances move by less than this share.
_MOST_PADDINGS, _PADDING_SETTLED = 30, 1e-6
_FIRST_STRIDE = 0.5  # a whole step overshoots where the padding turns the axes


class EigenConstraint(NamedTuple):
    """The letters of one of mclust's codes: E for equal, V for variable and I for the identity."""

    volume: str
    shape: str
    orientation: str

    @property
    def form(self) -> Form:
        """The form in which the covariances are stored."""
        if self.orientation != "I":
            return FORMS["full"]
        return FORMS["spherical" if self.shape == "I" else "diag"]

    @property
    def depends_on_units(self) -> bool:
        """Whether the constraint compares the variances of different columns."""
        return self.shape == "I" or self.orientation not in ("I", self.shape)

    def n_free(self, n_components: int, d: int) -> int:
        """Return the number of free values in the covariances."""
        return sum(self._sizes(n_components, d))

    def _sizes(self, n_components: int, d: int) -> list[int]:
        """Return the numbers of free volumes, of free values in shapes, and of free angles."""
        copies = {"I": 0, "E": 1, "V": n_components}
        each = (1, d - 1, d * (d - 1) // 2)
        return [copies[letter] * size for letter, size in zip(self, each, strict=True)]

    def chart(self, covariances: Array) -> CurvedChart:
        """Return coordinates that keep the constraint: log-volumes, log-shapes and angles."""
        n = len(covariances)
        variances, axes = covariances.reshape(n, -1), None
        if self.form.cross:
            floor = _BELOW_ROUNDING * covariances.diagonal(0, 1, 2).min()
            model = self._model(n, np.full(covariances.shape[1], floor))
            _fit(model, covariances, np.ones(n), covariances)
            variances, axes = model.variances, model.axes
        d = variances.shape[1]
        sizes, contrasts = self._sizes(n, d), linalg.helmert(d)

        def at(coordinates: Array) -> Array:
            volumes, shapes, angles = np.split(coordinates, np.cumsum(sizes)[:2])
            moved = variances * np.exp(volumes[:, None])
            if len(shapes):
                moved = moved * np.exp(shapes.reshape(-1, d - 1) @ contrasts)
            if axes is None:
                return moved.reshape(covariances.shape)
            roots = np.sqrt(moved)[..., None] * _turned(axes, angles, variances)
            return roots.swapaxes(1, 2) @ roots

        return CurvedChart(at, sum(sizes))

    def estimate(
        self, scatter: Array, counts: Array, previous: Array, floors: Array
    ) -> tuple[Array, Array]:
        """Return covariances that fit compact `scatter` no worse than `previous`, and factors.

        `floors` are those of the columns' variances. Estimating again changes nothing.
        """
        form = self.form
        if not least(counts) > NO_DATA:
            if not counts.max() > NO_DATA:
                return previous, form.factors(previous)
            is_seen = counts > NO_DATA
            counts = np.where(is_seen, counts, max(_TRACE_OF_ROWS * counts.sum(), NO_DATA))
            scatter = np.where(is_seen, scatter, counts * previous)
        best = self._likeliest(scatter, counts, previous, floors)
        factors, inflation = form.factorised(best)
        if _agree(form, best, factors, previous, _UNCHANGED):
            return previous, form.factors(previous)
        if inflation * SINGULAR < 1:
            return best, factors
        widened = scatter * (1 + _WIDENING * np.eye(len(floors)))
        best = self._likeliest(widened, counts, previous, floors)
        factors, old_factors = form.factors(best), form.factors(previous)
        new, old = (
            form.log_likelihoods(root, scatter, counts, len(floors)).sum()
            for root in (factors, old_factors)
        )
        if np.isnan(new) or (new < old and self._holds(previous, floors)):
            return previous, old_factors
        return best, factors

    def _holds(self, covariances: Array, floors: Array) -> bool:
        """Return whether covariances obey the constraint, which a user's own may not."""
        counts = self.form.pool_counts(np.ones(len(covariances)))
        if self.form.cross and self.depends_on_units:
            if _shortfalls(self.form.factors(covariances), floors).max() > 1 + _ROUNDED:
                return False
            floors = np.full_like(floors, floors.min())
        nearest = self._likeliest(covariances, counts, covariances, floors)
        return _agree(self.form, nearest, self.form.factors(nearest), covariances, _ROUNDED)

    def kernel(self, n: int, floors: Array) -> kernels.EigenModel:
        """Return the M-step of `n` components. Axes that depend on units get the least floor."""
        if not self.form.cross:  # if the shape is I, one variance serves every column
            return self._model(n, floors.max(keepdims=True) if self.shape == "I" else floors)
        if self.depends_on_units:
            return self._model(n, np.full_like(floors, floors.min()))
        # VEE and EVV hold in any units, so in those of the floors each column keeps its own.
        return self._model(n, np.ones_like(floors), units=np.sqrt(floors))

    def _model(self, n: int, floors: Array, units: Array | float = 1.0) -> kernels.EigenModel:
        n_rounds = _MOST_ROUNDS
        if self.orientation == "E":
            n_rounds = min(max(_MOST_WORK // (n * len(floors) ** 3), _FEWEST_ROUNDS), _MOST_ROUNDS)
        return kernels.EigenModel("".join(self), n, floors, units, n_rounds)

    def _likeliest(self, scatter: Array, counts: Array, previous: Array, floors: Array) -> Array:
        """Return likely covariances that exceed the diagonal matrix of the `floors`."""
        form, d, counts = self.form, len(floors), counts.ravel()
        plain = _fit(self.kernel(len(scatter), floors), scatter, counts, previous)
        if not (form.cross and self.depends_on_units):
            return plain
        if floors.min() == floors.max() or _is_clear(factors := form.factors(plain), floors):
            return plain
        if _shortfalls(factors, floors).max() < 1 + _PADDING_SETTLED:
            return self._grown(plain, floors)

        def likelihood(matrices: Array) -> float:
            factors = form.factors(matrices)
            return form.log_likelihoods(factors, scatter, counts[:, None, None], d).sum()

        # The problem is not convex, so the ascent may circle. EM must still not lose.
        best = max(self._padded(scatter, counts, previous, floors), key=likelihood, default=plain)
        is_worse = likelihood(best) < likelihood(previous)
        return previous if is_worse and self._holds(previous, floors) else best

    def _padded(
        self, scatter: Array, counts: Array, previous: Array, floors: Array
    ) -> Iterator[Array]:
        """Yield matrices that respect the floors, and approach the likeliest such.

        Axes that turn have no floors of their own. But the bound is linear in the precision, so
        its Lagrange multiplier is a padding of the scatter, which dual ascent finds (Uzawa).
        """
        form, rows = self.form, counts[:, None, None]
        own = scatter / rows
        free, whitening = form.above(own, form.factors(own), floors)
        # Without a bound near the answer, axes would flip to where a state is flat.
        lowest = max(floors.min(), np.linalg.eigvalsh(free).min() / 2)
        padding, matrices = free - own, previous  # the padding is right for free matrices
        stride, last_move = _FIRST_STRIDE, None
        model = self._model(len(scatter), np.full_like(floors, lowest))
        for _ in range(_MOST_PADDINGS):
            matrices = _fit(model, scatter + rows * padding, counts, matrices)
            factors = form.factors(matrices)
            if np.isnan(least(factors)):  # the columns are dependent, which `estimate` mends
                return
            yield self._grown(matrices, floors)
            step = _next_padding(padding, matrices, factors, floors) - padding
            move = whitening.swapaxes(1, 2) @ step @ whitening
            if not np.abs(move).max() > _PADDING_SETTLED:
                return
            if last_move is not None and (turn := move - last_move).any():  # Aitken's relaxation
                stride *= float(-np.vdot(last_move, turn) / np.vdot(turn, turn))
                stride = min(stride, 1) if stride > 0 else _FIRST_STRIDE
            padding, last_move = padding + stride * step, move

    def _grown(self, matrices: Array, floors: Array) -> Array:
        """Return the least multiples that reach the floors and keep the constraint."""
        ratios = np.maximum(_shortfalls(self.form.factors(matrices), floors), 1)
        return matrices * (ratios.max() if self.volume == "E" else ratios[:, None, None])


# The other four of mclust's codes are the forms themselves.
FORM_CODES = {"VII": "spherical", "VVI": "diag", "EEE": "tied", "VVV": "full"}
CONSTRAINTS = {
    code: EigenConstraint(*code)
    for code in ("EII", "EEI", "VEI", "EVI", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV")
}


def _fit(model: kernels.EigenModel, scatter: Array, counts: Array, previous: Array) -> Array:
    eigh = np.linalg.eigh if scatter.shape[-1] > MOST_COMPILED_COLUMNS else None
    return model.fit(scatter, counts, previous, eigh)


def _is_clear(factors: Array, floors: Array) -> bool:
    """Return whether a cheap bound shows that no floor binds."""
    return bool((np.square(factors).sum(axis=-1) @ floors).max() < 1)


def _shortfalls(factors: Array, floors: Array) -> Array:
    """Return the greatest ratio of the floors to each matrix, along any direction."""
    if np.isnan(least(factors)):
        return np.full(len(factors), np.inf)
    return np.linalg.eigvalsh(factors.swapaxes(1, 2) * floors @ factors)[:, -1]


def _next_padding(padding: Array, matrices: Array, factors: Array, floors: Array) -> Array:
    """Add what the `matrices` lack of the floors, and keep the positive part."""
    wanted = factors.swapaxes(1, 2) @ (padding + np.diag(floors)) @ factors
    values, vectors = np.linalg.eigh(wanted)
    roots = matrices @ factors @ (vectors * np.sqrt(np.maximum(values - 1, 0))[:, None])
    return roots @ roots.swapaxes(1, 2)


def _turned(axes: Array, angles: Array, variances: Array) -> Array:
    """Turn each pair of axes. Angles count for less where the pair's variances differ widely."""
    first, second = np.triu_indices(axes.shape[-1], 1)
    units = np.exp(-np.abs(np.log(variances[:, first] / variances[:, second])) / 2).min(axis=0)
    skew = np.zeros(axes.shape)
    skew[:, first, second] = angles.reshape(len(axes), len(first)) * units
    return linalg.expm(skew - skew.swapaxes(1, 2)) @ axes


def _agree(form: Form, ours: Array, factors: Array, theirs: Array, tolerance: float) -> bool:
    """Return whether covariances differ by under a share of ours, whose `factors` are given."""
    change = theirs - ours
    whitened = factors.swapaxes(1, 2) @ change @ factors if form.cross else change / ours
    return bool(np.abs(whitened).max() <= tolerance)
