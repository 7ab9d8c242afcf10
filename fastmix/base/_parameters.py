"""What an HMM consists of, and the methods by which a model defines its emissions."""

import dataclasses
import logging
from collections.abc import Callable
from typing import Any

import numpy as np

from fastmix._core.chain import Chain
from fastmix._core.conjugate import normalised
from fastmix._core.dataset import Data
from fastmix._core.em import ConvergenceMonitor
from fastmix._core.emissions import Emission
from fastmix._core.estimator import Estimator
from fastmix._core.statistics import Statistics
from fastmix._core.validation import Array, as_distributions, as_floats, check_integer, least, log

logger = logging.getLogger("fastmix")

Sampler = Callable[[int, np.random.RandomState], Any]


@dataclasses.dataclass
class Fitting:
    """What one run of EM knows, apart from the parameters."""

    data: Data
    random_state: np.random.RandomState
    restart: int = 0
    # For subclasses' hooks: this sequence's transitions, its starts if weights hide them, and the
    # emission statistics so far, both exact and as they were handed out.
    starts: Any = None
    transitions: Any = 0.0
    exact: Statistics | None = None
    handed_out: dict[str, Any] = dataclasses.field(default_factory=dict)


class HMMParameters(Estimator):
    """A Markov chain with emissions. Built-in models override the ``_*emission*`` methods."""

    algorithm: str
    random_state: Any
    n_iter: int
    tol: float
    verbose: bool
    params: str
    init_params: str
    implementation: str
    n_init: int = 1

    n_features: Any
    startprob_: Array
    transmat_: Array
    monitor_: Any

    _sequential = True
    _absent_hooks = ("_decode_map", "_decode_viterbi", "_do_estep", "_fit_log", "_fit_scaling")
    _variational = False
    # Emissions that start at random learn sooner from a chain that is uneven too.
    _random_chain = True

    def _store(self, arguments: dict[str, Any]) -> None:
        super()._store(arguments)
        self.monitor_ = ConvergenceMonitor(self.tol, self.n_iter, self.verbose)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in ("tol", "n_iter", "verbose") and "monitor_" in self.__dict__:
            setattr(self.monitor_, name, value)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "startprob_")

    def _needs_init(self, code: str, name: str) -> bool:
        """Return whether a fit should initialise the attribute `name`, whose letter is `code`."""
        # Reading a property could fail on what a fit with other settings left behind.
        is_set = name in self.__dict__ or hasattr(self, name)
        if code not in self.init_params:
            return not is_set
        fitting = self.__dict__.get("_fitting")
        if is_set and not (fitting and fitting.restart):
            logger.warning(
                "Even though the %r attribute is set, it will be overwritten during "
                "initialization because 'init_params' contains %r",
                name,
                code,
            )
        return True

    def _check_not_negative(self, *names: str) -> None:
        for name in names:
            value = getattr(self, name)
            if value is not None and least(as_floats(name, value)) < 0:
                raise ValueError(f"{name} must not be negative, got {value!r}.")

    def _chain(self) -> Chain:
        """Check and return the chain with which to score and decode."""
        check_integer("n_components", self.n_components, 1)
        n = self.n_components
        start = as_distributions("startprob_", self._fitted("startprob_"), (n,))
        transitions = as_distributions("transmat_", self._fitted("transmat_"), (n, n))
        return Chain(log(start), log(transitions))

    def _expected_chain(self) -> Chain:
        """Return the chain of the E-step."""
        return self._chain()

    def _init_chain(self, fitting: Fitting) -> None:
        raise NotImplementedError

    def _starting_moves(self, fitting: Fitting) -> Array:
        """Return a first transition matrix with no entry near zero, which EM is slow to leave."""
        n = self.n_components
        if not self._random_chain:
            return np.full((n, n), 1 / n)
        # Every other start favours staying, which real states usually do.
        staying = np.eye(n) * n * (fitting.restart % 2 == 0)
        return normalised(fitting.random_state.uniform(0.5, 1.5, (n, n)) + staying)

    def _update_chain(self, statistics: Statistics) -> None:
        raise NotImplementedError

    def _sparse_priors(self) -> list[str]:
        """Return the names of the priors that can drive a probability to zero."""
        return []

    def _divergence(self) -> float:
        """Return what the objective subtracts from the log-likelihood."""
        return 0.0

    def _inspect(self, data: Data) -> None:
        """Check training data, and note what later steps need to know of it."""
        self.n_features = data.n_features

    def _init_emission(self, fitting: Fitting) -> None:
        """Initialise the emission parameters that need it."""

    def _check_emission(self) -> dict[str, Any]:
        """Return the emission attributes as checked arrays, by name."""
        return {}

    def _emission(self, missing: bool) -> Emission | None:
        """Check and pack the emission parameters, or return None if only hooks know them."""
        return None

    def _expected_emission(self, missing: bool) -> Emission | None:
        """Return the emissions of the E-step."""
        return self._emission(missing)

    def _update_emission(self, statistics: Statistics) -> None:
        """Do the emissions' M-step."""

    def _emission_sampler(self) -> Sampler:
        """Return a function that draws one row from a state."""
        raise NotImplementedError(
            f"To sample, {type(self).__name__} must define _generate_sample_from_state."
        )

    def _count_emission_parameters(self) -> dict[str, int] | None:
        """Return the number of free emission parameters for each letter, if it is known."""
        return None
