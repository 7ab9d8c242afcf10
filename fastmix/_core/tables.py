"""Tables of probabilities under Dirichlet priors: point estimates, and posteriors.

Mixing weights, start and transition probabilities and symbols' probabilities are all such tables,
so a part is variational exactly if its tables are.
"""

import dataclasses
from collections.abc import Callable, Collection
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from fastmix._core import conjugate
from fastmix._core.parameters import Layout, Parameters, Positive, Role, Shape, Simplex
from fastmix._core.validation import Array, as_floats, broadcast, least, log, spread
from fastmix._kernels import kernels

_SMALLEST_DRAW = 1e-300  # gamma draws of a tiny shape underflow


@dataclasses.dataclass
class Table:
    """Probabilities that sum to one along the last axis, estimated by their posterior mode.

    Parameters
    ----------
    name : str
        The parameter's name.
    shape : tuple
    prior : float or array-like
        Dirichlet concentrations. One is flat.
    prior_name : str
        What errors call the prior.
    """

    name: str
    shape: Shape
    prior: ArrayLike | None = 1.0
    prior_name: str = "prior"

    def layout(self, evidence: str | None = None) -> Layout:
        """Return the constraints. `evidence` names the statistic that holds the counts."""
        return {self.name: Simplex(self.shape, evidence=evidence)}

    def defaults(self, shape: tuple[int, ...]) -> Parameters:
        """Check the prior, and return it if it is a parameter."""
        self.concentrations(shape)
        return {}

    def start(self, given: Parameters, shares: Callable[[], Array], n_rows: float) -> Parameters:
        """Start from ``shares()``, unless the table is `given`. Each of its rows saw `n_rows`."""
        return {} if self.name in given else {self.name: shares()}

    def random_weights(
        self, given: Parameters, shape: tuple[int, ...], random_state: np.random.RandomState
    ) -> Array:
        """Return random numbers that can be normalised into a start."""
        return random_state.random_sample(shape)

    def update(self, parameters: Parameters, counts: Array) -> Parameters:
        """Do the M-step. Zeros stay zero."""
        return {self.name: self.rule(counts.shape).apply(counts, parameters[self.name])}

    def rule(self, shape: tuple[int, ...]) -> kernels.TableUpdate:
        """Return the M-step of a table of that shape."""
        return kernels.TableUpdate(shape, self.concentrations(shape))

    def concentrations(self, shape: tuple[int, ...]) -> Array | float:
        """Return the prior: one number, or an array of that shape."""
        return spread(self.prior_name, self.prior, shape)

    def compiled(
        self, shape: tuple[int, ...], evidence: str, frozen: Collection[str]
    ) -> kernels.CompiledTable | None:
        """Return the table as a part of the compiled loop, if its M-step is always `rule`."""
        if self.without_sparse_prior() is not self:
            return None
        return kernels.CompiledTable(self.name, evidence, self.rule(shape), self.name in frozen)

    def logs(self, parameters: Parameters) -> Array:
        """Return the log-probabilities with which to score."""
        return log(parameters[self.name])

    def expected_logs(self, parameters: Parameters) -> Array:
        """Return the log-probabilities of the E-step."""
        return self.logs(parameters)

    def log_prior(self, parameters: Parameters) -> float:
        """Return the log prior of the entries that are not zero, up to a constant."""
        extra = as_floats(self.prior_name, self.prior) - 1.0
        if not np.count_nonzero(extra):
            return 0.0
        table = parameters[self.name]
        return float((extra * np.log(np.where(table > 0, table, 1.0))).sum())

    def gradient(self, parameters: Parameters, counts: Array) -> Parameters:
        """Return the score, from the counts of an E-step."""
        return {self.name: conjugate.log_slopes(counts, parameters[self.name])}

    def without_sparse_prior(self) -> Self:
        """Return the table with no concentration below one, or itself if it has none."""
        if isinstance(self.prior, float) and self.prior >= 1:  # usual, and asked at every step
            return self
        if not least(as_floats(self.prior_name, self.prior)) < 1:
            return self
        return dataclasses.replace(self, prior=np.maximum(np.asarray(self.prior), 1))


class Concentration(Positive):
    """The parameters of Dirichlet distributions along the last axis."""

    def n_free(self, shape: tuple[int, ...]) -> int:
        return Simplex(shape).n_free(shape)


@dataclasses.dataclass
class PosteriorTable(Table):
    """A Dirichlet posterior over a table, whose prior is by default one over the outcomes.

    The parameters are "<name> posterior", "<name> prior", and the posterior mean "<name>".
    """

    prior: ArrayLike | None = None

    @property
    def posterior_key(self) -> str:
        """The name of the posterior's concentrations."""
        return f"{self.name} posterior"

    @property
    def prior_key(self) -> str:
        """The name of the prior's concentrations."""
        return f"{self.name} prior"

    def layout(self, evidence: str | None = None) -> Layout:
        return {
            self.posterior_key: Concentration(self.shape),
            self.prior_key: Positive(self.shape, Role.FIXED),
            self.name: Simplex(self.shape, Role.DERIVED),
        }

    def defaults(self, shape: tuple[int, ...]) -> Parameters:
        prior = 1 / shape[-1] if self.prior is None else self.prior
        return {self.prior_key: broadcast(self.prior_name, prior, shape)}

    def start(self, given: Parameters, shares: Callable[[], Array], n_rows: float) -> Parameters:
        if self.posterior_key in given:
            return {self.name: conjugate.normalised(given[self.posterior_key])}
        return self.update(given, shares() * n_rows)

    def random_weights(
        self, given: Parameters, shape: tuple[int, ...], random_state: np.random.RandomState
    ) -> Array:
        # Once normalised, gamma draws are a draw from the prior.
        return np.maximum(random_state.standard_gamma(given[self.prior_key]), _SMALLEST_DRAW)

    def update(self, parameters: Parameters, counts: Array) -> Parameters:
        posterior = parameters[self.prior_key] + counts
        return {self.posterior_key: posterior, self.name: conjugate.normalised(posterior)}

    def expected_logs(self, parameters: Parameters) -> Array:
        return conjugate.expected_log(parameters[self.posterior_key])

    def log_prior(self, parameters: Parameters) -> float:
        posterior = parameters[self.posterior_key]
        prior = np.broadcast_to(parameters[self.prior_key], posterior.shape)
        return -conjugate.dirichlet_divergence(posterior, prior)

    def compiled(self, shape: tuple[int, ...], evidence: str, frozen: Collection[str]) -> None:
        return None

    def without_sparse_prior(self) -> Self:
        return self  # a posterior has no zeros
