"""What keeps Gaussian components from collapsing, and their default ridge from doing harm."""

from typing import TYPE_CHECKING

import numpy as np

from fastmix._core import starts
from fastmix._core.dataset import Data
from fastmix._core.independent import Assignment
from fastmix._core.parameters import Parameters
from fastmix._core.parts import ROW_WEIGHT, Collapse, Guard
from fastmix._core.statistics import Summary
from fastmix._core.validation import Array
from fastmix.families._floors import rounding_floors
from fastmix.families._regularisers import FLOOR, TRUSTED_ROWS, Ridge

if TYPE_CHECKING:
    from fastmix.families._gaussian.family import Gaussian

# A component is flat in a direction where its rows have less than this share of its variance. That
# matters if another component is this many times wider there.
_FLAT, _MUCH_WIDER = 0.01, 10
_ROWS_FOR_STEPS = 50  # of a component, whose differences show its own spread
_EASED_SHARE = 1e-3  # of the square of that spread, which a ridge that swamped it shrinks to
_NOISE = 1e-5  # a spread below this share of another component's is rounding, and not real


class GaussianGuard(Guard):
    """The guard of a Gaussian `family`."""

    def __init__(self, family: "Gaussian") -> None:
        self.family = family

    def floors(self, data: Data) -> Parameters:
        return self.family.regulariser.floors_for(data)

    def fewest_rows(self, parameters: Parameters) -> int:
        d, is_full = parameters["means"].shape[-1], self.family.form.name == "full"
        return self.family.n_mix * max(TRUSTED_ROWS, 2 * d + 2 if is_full else 0)

    def collapse(self, parameters: Parameters, summary: Summary) -> Collapse:
        rows = summary["counts"] / parameters.get(ROW_WEIGHT, 1.0)
        is_small = rows < self.fewest_rows(parameters) / self.family.n_mix
        if self.family.is_variational:  # it empties components on purpose
            is_small &= rows > 0.5
        n_small = int(np.count_nonzero(is_small))
        if self.family.form.name == "tied" or not self._may_be_flat(parameters):
            return Collapse(n_small)
        return Collapse(n_small, self._penalty(parameters, summary, rows.ravel() >= TRUSTED_ROWS))

    def _may_be_flat(self, parameters: Parameters) -> bool:
        """Return False if every variance is well above the floor and the ridge, as is usual."""
        if FLOOR not in parameters and "ridge" not in parameters:
            return True
        least = parameters.get(FLOOR, 0.0) + parameters.get("ridge", 0.0)
        squares, form = np.square(self.family.factors(parameters)), self.family.form
        if form.name == "spherical":
            return bool(squares.max() * np.max(least) > _FLAT)
        return bool(((squares.sum(axis=-1) if form.cross else squares) @ least).max() > _FLAT)

    def _penalty(self, parameters: Parameters, summary: Summary, is_large: Array) -> float:
        """Return what components gain where they are flat, over the narrowest that is not.

        So a group of exact zeros wins a state for lying apart, and not for being exact.
        """
        form, d = self.family.form, parameters["means"].shape[-1]
        counts, compact = summary["counts"].ravel()[is_large], (len(is_large), *form.shape((), d))
        covariances = parameters["covariances"].reshape(compact)[is_large]
        scatters = form.pool(summary["moments"].scatter).reshape(compact)[is_large]
        factors = self.family.factors(parameters).reshape(compact)[is_large]
        if form.cross:
            whitened = factors.swapaxes(1, 2) @ scatters @ factors
            shares, axes = np.linalg.eigh(whitened / counts[:, None, None])
        else:
            shares = form.variances(scatters * factors * factors, counts.shape, d) / counts[:, None]
        total = 0.0
        for k in np.flatnonzero((shares < _FLAT).any(axis=1)):
            count, factor, is_flat = counts[k], factors[k], shares[k] < _FLAT
            if form.cross:
                flat = factor @ axes[k][:, is_flat]
                ratios = (covariances @ flat * flat).sum(axis=1)
            else:
                ratios = form.variances(covariances * factor * factor, counts.shape, d)[:, is_flat]
            narrowest = np.where(ratios > _MUCH_WIDER, ratios, np.inf).min(axis=0)
            total += count * float(np.log(narrowest[narrowest < np.inf]).sum()) / 2
        return total

    @property
    def _has_default_ridge(self) -> bool:
        regulariser = self.family.regulariser
        return isinstance(regulariser, Ridge) and regulariser.is_default

    def may_be_swamped(self, parameters: Parameters) -> bool:
        if not self._has_default_ridge:
            return False
        n, d = parameters["means"].shape
        variances = self.family.form.variances(parameters["covariances"], (n,), d)
        return bool((variances < 2 * parameters["ridge"]).any())

    def eased(self, parameters: Parameters, summary: Summary, rows: Assignment) -> Parameters:
        """Shrink the default ridge where it exceeds the spread of a component's distinct values."""
        if not self._has_default_ridge or rows.states is None:
            return {}
        ridge, (weights, _, scatter) = parameters["ridge"], summary["moments"]
        squares = scatter.diagonal(0, -2, -1) if self.family.form.cross else scatter
        is_swamped = squares < weights[:, None] * ridge
        if not np.count_nonzero(is_swamped):
            return {}
        steps = np.zeros(squares.shape)
        for k in np.flatnonzero(weights >= TRUSTED_ROWS * parameters.get(ROW_WEIGHT, 1.0)):
            own = rows.rows.X[np.flatnonzero(rows.states == k)[:_ROWS_FOR_STEPS]]
            if len(own) >= TRUSTED_ROWS:
                steps[k] = np.median(np.abs(np.diff(own.astype(float), axis=0)), axis=0)
        is_swamped &= steps > _NOISE * steps.max(axis=0)
        eased = np.minimum(np.where(is_swamped, _EASED_SHARE * steps**2, ridge).min(axis=0), ridge)
        return {"ridge": eased} if (eased < ridge).any() else {}

    def widened(self, parameters: Parameters, data: Data) -> Parameters:
        """Give a column of two values the variance of its rounding, if each component has one."""
        if not self._has_default_ridge:
            return {}
        ridge, (n, d) = parameters["ridge"], parameters["means"].shape
        widest = self.family.form.variances(parameters["covariances"], (n,), d).max(axis=0)
        is_flat = widest < ridge / (1 - _FLAT)
        if not np.count_nonzero(is_flat):
            return {}
        spread = starts.spread_of(data)
        added = (
            is_flat * (spread.is_rounded & (spread.n_values <= 2)) * rounding_floors(spread.gaps)
        )
        return {"ridge": ridge + added} if added.any() else {}
