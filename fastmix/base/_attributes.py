"""Where an HMM keeps each parameter, and the letters by which hmmlearn names them."""

import weakref
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from fastmix._core.covariance import Form, form_of
from fastmix._core.parts import Frozen
from fastmix._core.validation import Array, as_floats
from fastmix._estimator.binding import Attribute

_SAME = 1e-9  # relative difference up to which repeated entries count as equal

# For each estimator: the identity of the matrices that are lent out, and the borrower's array.
_loans: weakref.WeakKeyDictionary[BaseEstimator, tuple[int, weakref.ref[Array]]]
_loans = weakref.WeakKeyDictionary()


def _stored_covars(estimator: BaseEstimator) -> Array | None:
    """Return the compact covariances, from whichever form they are stored in."""
    stored = vars(estimator).get("covars_")
    if stored is None or hasattr(estimator, "n_mix"):
        return stored
    form = form_of(estimator.covariance_type)
    return _compact(form, as_floats("covars_", stored), estimator.n_components)


def _store_covars(estimator: BaseEstimator, covariances: Array) -> None:
    vars(estimator)["covars_"] = covariances


def _compact(form: Form, array: Array, n_states: int) -> Array:
    if form.name != "full" and array.ndim == 3 and array.shape[:2] == (n_states, array.shape[2]):
        compact = form.from_matrices(array)
        if not np.allclose(form.matrices(compact, (n_states,), array.shape[2]), array, _SAME, 0):
            raise ValueError(f"The matrices in covars_ are not {form.name!r} covariances.")
        return compact
    if form.name == "spherical" and array.ndim > 1:  # hmmlearn repeats them for each column
        rows = array.reshape(len(array), -1)
        if not np.allclose(rows, rows[:, :1], _SAME, 0):
            raise ValueError("Spherical covars_ must have one variance for each state.")
        return rows[:, 0]
    return array


class CompactCovars:
    """The compact covariances, under the name that hmmlearn's subclasses use: ``_covars_``."""

    def __get__(self, estimator: BaseEstimator | None, owner: type) -> Any:
        if estimator is None:
            return self
        compact = _stored_covars(estimator)
        if compact is None:
            raise AttributeError(f"{owner.__name__} has no attribute 'covars_' yet.")
        _store_covars(estimator, compact)  # so that an edit in place counts
        return compact

    def __set__(self, estimator: BaseEstimator, covariances: Array) -> None:
        _store_covars(estimator, covariances)


class CovarianceMatrices:
    """The covariances as matrices, shape (n_components, n_features, n_features).

    Assign that form, or the compact one: (K, D) if diagonal, (K,) if spherical and (D, D) if
    tied. Edits in place count too, and must keep the covariance type.
    """

    def __get__(self, estimator: BaseEstimator | None, owner: type) -> Any:
        if estimator is None:
            return self
        if "covars_" not in vars(estimator):
            raise AttributeError(f"{owner.__name__} has no attribute 'covars_' yet.")
        if estimator.covariance_type == "full":
            return vars(estimator)["covars_"]
        identity, loan = _loans.get(estimator, (0, lambda: None))
        lent = loan()
        if lent is not None and identity == id(vars(estimator)["covars_"]):
            return lent
        return self._lend(estimator)

    def _lend(self, estimator: BaseEstimator) -> Array:
        """Store whole matrices for as long as somebody can edit them, and no longer."""
        form, compact = form_of(estimator.covariance_type), np.asarray(_stored_covars(estimator))
        if form.name != "spherical":
            d = compact.shape[-1]
        elif hasattr(estimator, "means_"):
            d = np.shape(estimator.means_)[-1]
        else:
            d = getattr(estimator, "n_features", 1)
        matrices = form.matrices(compact, (estimator.n_components,), d)
        _store_covars(estimator, matrices)
        lent = np.asarray(matrices.data)  # every view of this array keeps it alive
        _loans[estimator] = (id(matrices), weakref.ref(lent))
        weakref.finalize(lent, _take_back, weakref.ref(estimator), form, matrices, compact)
        return lent

    def __set__(self, estimator: BaseEstimator, value: Any) -> None:
        form, shape = form_of(estimator.covariance_type), (estimator.n_components,)
        array = _compact(form, as_floats("covars_", value).copy(), *shape)
        d = array.shape[-1] if array.ndim else 1
        _store_covars(estimator, form.check("covars_", array, shape, d))


def _take_back(
    owner: weakref.ref[BaseEstimator], form: Form, matrices: Array, compact: Array
) -> None:
    """Store lent matrices compactly again. If an edit broke their form, the next call says so."""
    estimator = owner()
    if estimator is None or vars(estimator).get("covars_") is not matrices:
        return
    shape, d = matrices.shape[:1], matrices.shape[-1]
    for candidate in (compact, form.from_matrices(matrices)):
        if np.array_equal(form.matrices(candidate, shape, d), matrices):
            _store_covars(estimator, candidate)
            return


def _table(name: str, letter: str) -> Attribute:
    """Return an attribute that may be a single row if there is one state."""

    def read(estimator: BaseEstimator) -> Array | None:
        value = getattr(estimator, name, None)
        return None if value is None else np.atleast_2d(as_floats(name, value))

    return Attribute(name, letter, read=read)


def _write_trials(estimator: BaseEstimator, trials: Array) -> None:
    estimator.n_trials_ = int(trials)


POINT_ESTIMATES = {
    "initial": Attribute("startprob_", "s"),
    "transitions": Attribute("transmat_", "t"),
    "means": Attribute("means_", "m"),
    "covariances": Attribute("covars_", "c", read=_stored_covars, write=_store_covars),
    "mixing": Attribute("weights_", "w"),
    "dof": Attribute("dof_", "c"),
    "probabilities": _table("emissionprob_", "e"),
    "rates": _table("lambdas_", "l"),
    "trials": Attribute("n_trials_", is_optional=True, write=_write_trials),
    "data variances": Attribute("data_variances_"),
    "variance floor": Attribute("variance_floor_", is_optional=True),
}

POSTERIORS = POINT_ESTIMATES | {
    "initial posterior": Attribute("startprob_posterior_", "s"),
    "initial prior": Attribute("startprob_prior_", "s"),
    "transitions posterior": Attribute("transmat_posterior_", "t"),
    "transitions prior": Attribute("transmat_prior_", "t"),
    "probabilities posterior": Attribute("emissionprob_posterior_", "e"),
    "probabilities prior": Attribute("emissionprob_prior_", "e"),
    "means": Attribute("means_posterior_", "m"),
    "means prior": Attribute("means_prior_", "m"),
    "mean precisions": Attribute("beta_posterior_", "m"),
    "mean precisions prior": Attribute("beta_prior_", "m"),
    "scales": Attribute("scale_posterior_", "c"),
    "scales prior": Attribute("scale_prior_", "c"),
    "wishart dof": Attribute("dof_posterior_", "c"),
    "wishart dof prior": Attribute("dof_prior_", "c"),
}

# These start afresh together with another parameter of their letter, without a message.
COMPANIONS = frozenset(("dof", "mean precisions", "wishart dof"))


def frozen_by(params: Collection[str], attributes: Mapping[str, Attribute]) -> Frozen:
    """Return the parameters whose letters are not in `params`."""
    if not isinstance(params, (str, Collection)):
        raise ValueError("params must be a string of letters, or empty for none.")
    return frozenset(
        [name for name, kept in attributes.items() if kept.letter and kept.letter not in params]
    )
