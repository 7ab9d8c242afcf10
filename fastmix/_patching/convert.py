"""Turning a fitted model of scikit-learn or hmmlearn into fastmix's."""

import copy

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from fastmix._patching.counterparts import counterpart
from fastmix._unedited import is_hmmlearns_default
from fastmix.base import BaseHMM, ConvergenceMonitor, VariationalBaseHMM
from fastmix.mixture import BayesianGaussianMixture, GaussianMixture

_MIXTURES = (GaussianMixture, BayesianGaussianMixture)
_MODELS = (*_MIXTURES, BaseHMM, VariationalBaseHMM)


def convert(model: BaseEstimator) -> BaseEstimator:
    """Return fastmix's version of a fitted scikit-learn mixture or hmmlearn model.

    Parameters
    ----------
    model : estimator
        A model from ``sklearn.mixture``, ``hmmlearn.hmm`` or ``hmmlearn.vhmm``, whose parameters
        were fitted or assigned. One of fastmix's versions of these is returned as it is.

    Returns
    -------
    estimator
        A model of the class with the same name. It has copies of the settings and the parameters,
        so it gives the same scores.

    Raises
    ------
    TypeError
        For any other object. That includes subclasses, whose own methods would be lost.
    NotFittedError
        If the model has no parameters yet.

    Examples
    --------
    >>> import fastmix, sklearn.mixture
    >>> X = [[0.0], [0.2], [5.0], [5.2]]
    >>> original = sklearn.mixture.GaussianMixture(2, random_state=0).fit(X)
    >>> converted = fastmix.convert(original)
    >>> round(converted.score(X), 6) == round(original.score(X), 6)
    True
    """
    if isinstance(model, _MODELS):
        return model
    cls = counterpart(type(model))
    if not issubclass(cls, _MODELS):
        raise TypeError(_why_not(model))
    required = "weights_" if issubclass(cls, _MIXTURES) else "startprob_"
    if not hasattr(model, required):
        raise NotFittedError(
            f"This {cls.__name__} is not fitted yet, so it has no parameters to convert: it lacks "
            f"{required}. Fit it, or create fastmix's {cls.__name__} instead."
        )
    public = {name: value for name, value in vars(model).items() if not name.startswith("_")}
    if (covars := _compact_covars(model)) is not None:
        public["covars_"] = covars
    if is_hmmlearns_default(public.get("min_covar")):
        public["min_covar"] = None
    converted: BaseEstimator = object.__new__(cls)
    converted.__setstate__(copy.deepcopy(public))
    monitor = getattr(converted, "monitor_", None)
    if monitor is not None and counterpart(type(monitor)) is ConvergenceMonitor:
        converted.monitor_ = ConvergenceMonitor(monitor.tol, monitor.n_iter, monitor.verbose)
        vars(converted.monitor_).update(vars(monitor))
    return converted


def _why_not(model: object) -> str:
    if isinstance(model, type):
        return f"convert takes a fitted model, not the class {model.__name__}."
    name = type(model).__name__
    for parent in type(model).__mro__[1:]:
        if issubclass(counterpart(parent), _MODELS):
            return (
                f"{name} is a subclass, whose own methods convert would lose. To run it on "
                "fastmix, call fastmix.patch() before it is defined, and load it from a pickle."
            )
    return f"convert takes a model from sklearn.mixture or hmmlearn, not a {name}."


def _compact_covars(model: BaseEstimator) -> np.ndarray | None:
    """Return ``covars_`` in its compact form, if hmmlearn has a property that expands it."""
    if not hasattr(type(model), "covars_") or not hasattr(model, "means_"):
        return None
    n_states, d = np.shape(model.means_)
    # The property needs n_features, which a model that was only assigned to does not have yet.
    sized = object.__new__(type(model))
    vars(sized).update(vars(model), n_features=d)
    if not hasattr(sized, "covars_"):
        return None
    # A fitted spherical model repeats each state's matrix for every column.
    repeated = np.reshape(sized.covars_, (n_states, -1, d, d))
    if not np.allclose(repeated, repeated[:, :1], rtol=1e-9, atol=0, equal_nan=True):
        raise ValueError("Spherical covars_ must have one variance for each state.")
    matrices = repeated[:, 0]
    variances = matrices.diagonal(axis1=1, axis2=2)
    forms = {"full": matrices, "tied": matrices[0], "diag": variances, "spherical": variances[:, 0]}
    return forms[model.covariance_type]
