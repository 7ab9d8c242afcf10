"""What a Bayesian mixture's posterior says beyond its point estimates."""

import functools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from fastmix._core import independent
from fastmix._core.covariance import STRUCTURES
from fastmix._core.dataset import Dataset
from fastmix._core.emissions import Emission, GaussianEmission
from fastmix._core.validation import Array, check_number, log
from fastmix.mixture._base import BaseMixture
from fastmix.mixture._weights import DirichletWeights

_BLOCK_ROWS = 65_536


class Uncertainty(BaseMixture):
    """Posterior summaries. Integrating out a Normal-Wishart leaves Student-t distributions."""

    weight_concentration_: Any
    mean_precision_: Array
    mean_precision_prior_: float
    degrees_of_freedom_: Any

    @property
    def _weights(self) -> DirichletWeights:
        raise NotImplementedError

    def _student(self) -> tuple[Array, Array]:
        """Return each component's Student dof, and its scale as a multiple of its covariance."""
        checked = self._checked_parameters()
        n_components, d = checked["means_"].shape
        dof = np.broadcast_to(checked["degrees_of_freedom_"], n_components)
        if self._structure.cross:
            return dof - d + 1, dof / (dof - d + 1)
        # Each column has its own Gamma precision, or all columns inform one.
        return dof * (d if self.covariance_type == "spherical" else 1), np.ones(n_components)

    def score_predictive(self, X: ArrayLike) -> Array:
        """Return each row's log-density under the posterior predictive distribution.

        Unlike `score_samples`, it is a proper density, and widens where the fit saw few rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        checked, (dof, scales) = self._checked_parameters(), self._student()
        data, structure, means = self._data(X), self._structure, checked["means_"]
        self._check_columns(data, means.shape[1])
        factors, log_weights = checked["precisions_cholesky_"], log(checked["weights_"])
        if structure.cross:
            factors = structure.matrices(factors, dof.shape, means.shape[1])
            structure = STRUCTURES["full"]
        widening = scales * (1 + 1 / self.mean_precision_)
        factors = factors / np.sqrt(structure.pool_counts(widening))
        student = functools.partial(
            GaussianEmission, structure, dof=dof, missing=data.accept == "missing"
        )
        if structure.name != "diag":
            return independent.rows("log_likelihood", student(means, factors, log_weights), data)
        columns = [student(means[:, [j]], factors[:, [j]]) for j in range(means.shape[1])]
        return data.map_rows(functools.partial(_score_by_column, columns, log_weights), float)[1]

    def credible_intervals(self, level: float = 0.95) -> dict[str, Array]:
        """Return central credible intervals for the weights and the means.

        Variational posteriors are too narrow where components overlap.

        Parameters
        ----------
        level : float, default=0.95
            The probability inside each interval.

        Returns
        -------
        dict
            ``"weights"`` has shape (n_components, 2), and ``"means"`` has shape
            (n_components, n_features, 2). The last axis holds the lower and the upper end.
        """
        check_number("level", level, positive=True)
        if level >= 1:
            raise ValueError(f"level must lie between 0 and 1, got {level!r}.")
        (dof, scales), levels = self._student(), np.array([1 - level, 1 + level]) / 2
        variances = self._structure.variances(self.covariances_, dof.shape, self.means_.shape[1])
        deviations = np.sqrt(variances * (scales / self.mean_precision_)[:, None])
        steps = stdtrit(dof[:, None, None], levels)
        return {
            "weights": self._weights.quantiles(self.weight_concentration_, levels),
            "means": self.means_[..., None] + deviations[..., None] * steps,
        }

    def n_active_components(self, min_share: float = 0.01) -> int:
        """Return the number of components in use.

        Parameters
        ----------
        min_share : float, default=0.01
            The share of the training rows that a component must explain to count.

        Returns
        -------
        int
        """
        check_number("min_share", min_share)
        counts = self._fitted("mean_precision_") - self.mean_precision_prior_
        return int((counts > min_share * counts.sum()).sum())


def _score_by_column(
    columns: list[GaussianEmission], log_weights: Array, data: Dataset
) -> tuple[float, Array]:
    """Score a mixture whose components are products of one distribution for each column."""
    scores, given = np.empty(data.n_rows), Emission(len(log_weights), len(log_weights))
    for start in range(0, data.n_rows, _BLOCK_ROWS):
        rows = slice(start, start + _BLOCK_ROWS)
        joint: Any = log_weights
        for j, column in enumerate(columns):
            cells = Dataset(data.X[rows, j : j + 1], accept=data.accept)
            joint = joint + independent.rows("log_densities", column, cells)
        scores[rows] = independent.rows("log_likelihood", given, Dataset(joint, accept="any"))
    return 0.0, scores
