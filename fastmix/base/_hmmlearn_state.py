"""Reading the attributes in a pickle of one of hmmlearn's models."""

import numpy as np
from scipy.linalg import LinAlgError, cholesky

from fastmix._core.validation import Array
from fastmix._estimator.protocol import State

# Left over from the last E-step of a variational fit.
_SCRATCH = ("startprob_subnorm_", "transmat_subnorm_", "emissionprob_log_subnorm_")
_SINGULAR_RIDGE = 1e-7  # what hmmlearn adds to a singular matrix's diagonal each time it scores


def from_hmmlearn(cls: type, state: State) -> State:
    """Return the state as `cls` keeps it. One that fastmix wrote comes back unchanged."""
    if "n_init" in state and "_covars_" not in state:  # hmmlearn has no n_init
        return state
    state = {name: value for name, value in state.items() if name not in _SCRATCH}
    if hasattr(cls, "_covars_"):
        covars = state.pop("_covars_", state.get("covars_"))
        if covars is not None:
            state["covars_"] = _as_scored(np.array(covars, float), state["covariance_type"])
    return state


def _as_scored(covars: Array, covariance_type: str) -> Array:
    """Return the covariances that hmmlearn scores with. Constant or copied columns change them."""
    if covariance_type in ("diag", "spherical"):
        return np.where(covars == 0, np.finfo(float).tiny, covars)
    for index in np.ndindex(covars.shape[:-2]):
        try:
            cholesky(covars[index], lower=True, check_finite=False)
        except LinAlgError:
            covars[index] += _SINGULAR_RIDGE * np.eye(covars.shape[-1])
    return covars
