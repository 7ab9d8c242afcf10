"""What the mixtures with scikit-learn's interface share."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logsumexp

from fastmix._core.validation import Array
from fastmix._estimator import fitting
from fastmix._estimator.protocol import State
from fastmix._estimator.rows import MixtureModel
from fastmix.mixture._attributes import MixtureBinding
from fastmix.mixture._fitter import MixtureFitter


class BaseMixture(MixtureModel):
    """A mixture that is fitted as scikit-learn's are."""

    covariance_type: str
    tol: float
    reg_covar: float | None
    max_iter: int
    n_init: int
    init_params: str
    warm_start: bool
    verbose: int
    verbose_interval: int
    search: bool | str = True

    means_: Array
    converged_: bool
    lower_bound_: float

    __fastmix_absent__: tuple[str, ...] = (
        "_check_parameters",
        "_compute_lower_bound",
        "_get_parameters",
        "_initialize",
        "_initialize_parameters",
        "_m_step",
        "_print_verbose_msg_init_beg",
        "_print_verbose_msg_init_end",
        "_print_verbose_msg_iter_end",
        "_set_parameters",
        # These exist, because other packages call them.
        "_e_step",
        "_estimate_log_prob",
        "_estimate_log_prob_resp",
        "_estimate_log_weights",
        "_estimate_weighted_log_prob",
    )

    def __setstate__(self, state: State) -> None:
        super().__setstate__(_from_scikit_learn(state))

    def __fastmix__(self) -> MixtureBinding:
        raise NotImplementedError

    def fit(
        self,
        X: ArrayLike,
        y: object = None,
        *,
        sample_weight: ArrayLike | None = None,
        labels: ArrayLike | None = None,
        progress: bool = False,
    ) -> Self:
        """Estimate the parameters by EM. A fit that fails leaves the model as it was.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            An array, a data frame, a memory map or a Dask array.
        y : ignored
        sample_weight : array-like of shape (n_samples,), optional
            An integer weight has the effect of repeating the row.
        labels : array-like of shape (n_samples,), optional
            Each row's known component, or -1 where it is unknown.
        progress : bool, default=False
            Whether to show a progress bar. It needs the ``progress`` extra.

        Returns
        -------
        self
        """
        fitting.fit(
            MixtureFitter(self),
            X,
            progress,
            sequential=False,
            sample_weight=sample_weight,
            labels=labels,
        )
        return self

    def partial_fit(
        self,
        X: ArrayLike,
        y: object = None,
        *,
        sample_weight: ArrayLike | None = None,
        labels: ArrayLike | None = None,
    ) -> Self:
        """Learn from one more batch of rows, by stepwise EM or a stochastic variational update.

        An unfitted model is fitted to the batch, so the first should hold every component.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Batches should come in random order.
        y : ignored
        sample_weight, labels : array-like of shape (n_samples,), optional
            As in `fit`.

        Returns
        -------
        self
        """
        fitting.partial_fit(
            MixtureFitter(self), X, sequential=False, sample_weight=sample_weight, labels=labels
        )
        return self

    # scikit-learn passes these its array namespace, as `xp`.

    def _estimate_log_prob(self, X: ArrayLike, xp: object = None) -> Array:
        """Return each row's log-density in each component, shape (n_samples, n_components)."""
        return self.score_components(X)

    def _estimate_log_weights(self, xp: object = None) -> Array:
        """Return the log-weights, or in a Bayesian mixture their expectations."""
        binding = self.__fastmix__()
        return binding.model.structure.pack(binding)

    def _estimate_weighted_log_prob(self, X: ArrayLike, xp: object = None) -> Array:
        """Return the log-densities plus the log-weights, shape (n_samples, n_components)."""
        return self._estimate_log_prob(X) + self._estimate_log_weights()

    def _estimate_log_prob_resp(self, X: ArrayLike, xp: object = None) -> tuple[Array, Array]:
        """Return each row's log-density, and the logarithms of its responsibilities."""
        joint = self._estimate_weighted_log_prob(X)
        with np.errstate(under="ignore"):
            totals = logsumexp(joint, axis=1)
        return totals, joint - totals[:, None]

    def _e_step(self, X: ArrayLike, xp: object = None) -> tuple[float, Array]:
        """Return the mean log-density, and the logarithms of the responsibilities."""
        totals, log_responsibilities = self._estimate_log_prob_resp(X)
        return totals.mean(), log_responsibilities


def _from_scikit_learn(state: State) -> State:
    """Return a pickle's attributes as fastmix keeps them, if scikit-learn wrote them."""
    state = {name: value for name, value in state.items() if name != "_sklearn_version"}
    # A tied Bayesian mixture has each bound in an array of one value.
    if isinstance(state.get("lower_bound_"), np.ndarray):
        state["lower_bound_"] = state["lower_bound_"].item()
        if "lower_bounds_" in state:
            state["lower_bounds_"] = np.ravel(state["lower_bounds_"]).tolist()
    return state
