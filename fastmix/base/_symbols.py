"""The ``n_features`` of HMMs of symbols, which is both a parameter and a fitted attribute."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator


def declared(estimator: BaseEstimator) -> int | None:
    """Return the number of symbols that the user declared."""
    return vars(estimator).get("n_features")


def _declared_or_fitted(estimator: BaseEstimator) -> int | None:
    """The number of symbols: as declared, or else as fitted."""
    if declared(estimator) is None and hasattr(estimator, "emissionprob_"):
        return np.shape(estimator.emissionprob_)[-1]
    return declared(estimator)


def _declare(estimator: BaseEstimator, n_symbols: int | None) -> None:
    vars(estimator)["n_features"] = n_symbols


n_features = property(_declared_or_fitted, _declare)


def get_params(self: BaseEstimator, deep: bool = True) -> dict[str, Any]:
    """Return the constructor's parameters, which fitting never changes.

    Parameters
    ----------
    deep : bool, default=True

    Returns
    -------
    dict
    """
    params = BaseEstimator.get_params(self, deep)
    if "n_features" in params:
        params["n_features"] = declared(self)
    return params
