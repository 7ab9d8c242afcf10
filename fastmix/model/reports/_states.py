"""What a model says of its states: their densities, their paths and how long they last."""

import functools
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from fastmix._core import independent
from fastmix._core.dataset import Dataset
from fastmix._core.emissions import Emission
from fastmix._core.validation import Array
from fastmix.model.reports._columns import densities_and_rows, fitted_binding, in_all_rows


def score_components(estimator: BaseEstimator, X: Any, **reading: Any) -> Array:
    """Do the work of ``score_components``. `X` is read with the keywords of `read_data`."""
    emission, data = densities_and_rows(fitted_binding(estimator), X, **reading)
    scores = data.map_rows(functools.partial(_scores, emission), np.float64, emission.n_states)[1]
    return in_all_rows(data, scores, conditioned=0.0)


def _scores(emission: Emission, data: Dataset) -> tuple[float, Array]:
    return 0.0, np.fmax(
        independent.rows("log_densities", emission, data), -np.inf
    )  # NaN means -inf
