"""A Markov chain with Dirichlet posteriors over its probabilities."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastmix._core import conjugate
from fastmix._core.chain import Chain
from fastmix._core.estimator import public
from fastmix._core.statistics import Statistics
from fastmix._core.validation import Array, as_positive, broadcast
from fastmix.base._fitting import AbstractHMM
from fastmix.base._parameters import Fitting


@public("fastmix.base")
class VariationalBaseHMM(AbstractHMM):
    """A hidden Markov model fitted by variational inference, and the base for custom emissions.

    It has the parameters and hooks of `BaseHMM`, and three more hooks: ``_estep_begin``,
    ``_compute_subnorm_log_likelihood`` for the expected log-densities of the E-step, and
    ``_compute_lower_bound``, which subtracts the emissions' divergence from their prior.

    Parameters
    ----------
    startprob_prior, transmat_prior : float or array-like, optional
        Dirichlet concentrations. By default 1 / n_components.

    Attributes
    ----------
    startprob_prior_, startprob_posterior_ : ndarray of shape (n_components,)
    transmat_prior_, transmat_posterior_ : ndarray of shape (n_components, n_components)
    startprob_, transmat_ : ndarray
        The posterior means.
    """

    _variational = True

    def __init__(
        self,
        n_components: int = 1,
        startprob_prior: ArrayLike | None = None,
        transmat_prior: ArrayLike | None = None,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int = 100,
        tol: float = 1e-6,
        verbose: bool = False,
        params: str = "ste",
        init_params: str = "ste",
        implementation: str = "log",
        *,
        n_init: int = 1,
    ) -> None:
        self._store(locals())

    def _dirichlet(self, name: str, shape: tuple[int, ...]) -> tuple[Array, Array]:
        """Return a table's checked posterior and prior."""
        posterior, prior = f"{name}_posterior_", f"{name}_prior_"
        return (
            as_positive(posterior, self._fitted(posterior), shape),
            as_positive(prior, self._fitted(prior), shape),
        )

    def _init_dirichlet(self, code: str, name: str, shape: tuple[int, ...], counts: Any) -> None:
        """Resolve a table's prior, and start its posterior from `counts(prior)` if need be."""
        new_posterior = self._needs_init(code, f"{name}_posterior_")
        if code in self.init_params or not hasattr(self, f"{name}_prior_"):
            given = getattr(self, f"{name}_prior")
            prior = broadcast(f"{name}_prior", 1 / shape[-1] if given is None else given, shape)
            setattr(self, f"{name}_prior_", prior)
        prior = as_positive(f"{name}_prior_", getattr(self, f"{name}_prior_"), shape)
        if new_posterior:
            self._update_dirichlet(name, counts(prior))
        setattr(self, f"{name}_", conjugate.normalised(self._dirichlet(name, shape)[0]))

    def _update_dirichlet(self, name: str, counts: Array) -> None:
        posterior = np.asarray(getattr(self, f"{name}_prior_")) + counts
        setattr(self, f"{name}_posterior_", posterior)
        setattr(self, f"{name}_", conjugate.normalised(posterior))

    def _init_chain(self, fitting: Fitting) -> None:
        n, data = self.n_components, fitting.data
        self._init_dirichlet("s", "startprob", (n,), lambda _: (len(data.bounds) - 1) / n)
        self._init_dirichlet(
            "t", "transmat", (n, n), lambda _: self._starting_moves(fitting) * data.n_rows / n
        )

    def _chain_tables(self) -> list[tuple[Array, Array]]:
        n = self.n_components
        return [self._dirichlet("startprob", (n,)), self._dirichlet("transmat", (n, n))]

    def _expected_chain(self) -> Chain:
        return Chain(*(conjugate.expected_log(table) for table, _ in self._chain_tables()))

    def _update_chain(self, statistics: Statistics) -> None:
        if "s" in self.params:
            self._update_dirichlet("startprob", statistics.starts)
        if "t" in self.params:
            self._update_dirichlet("transmat", statistics.transitions)

    def _divergence(self) -> float:
        return sum(conjugate.dirichlet_divergence(*pair) for pair in self._chain_tables())
