"""Reading the attributes in a pickle of one of hmmlearn's models."""

from fastmix.model._protocol import State

# Left over from the last E-step of a variational fit.
_SCRATCH = ("startprob_subnorm_", "transmat_subnorm_", "emissionprob_log_subnorm_")


def from_hmmlearn(cls: type, state: State) -> State:
    """Return the state as `cls` keeps it. One that fastmix wrote comes back unchanged."""
    state = {name: value for name, value in state.items() if name not in _SCRATCH}
    if "_covars_" in state and hasattr(cls, "_covars_"):
        state["covars_"] = state.pop("_covars_")
    return state
