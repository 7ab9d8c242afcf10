"""hmmlearn's hooks for subclasses, as an adapter on the engine.

Each default does through the attributes what the engine does with values. Built-in models come
here only when a subclass overrides a hook.
"""

import dataclasses
import functools
import logging
import operator
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from fastmix._core import independent
from fastmix._core.dataset import Data, Dataset, as_readable
from fastmix._core.emissions import Emission
from fastmix._core.independent import Assignment
from fastmix._core.model import Model, Step
from fastmix._core.parameters import COLUMNS, STATES, Layout, Parameters, Role
from fastmix._core.parts import Family, Frozen, Sampler, Start
from fastmix._core.statistics import Statistics, Summary, merged
from fastmix._core.validation import Array, Seed, as_random_state, check_integer, log
from fastmix._estimator.binding import Attribute
from fastmix._estimator.input import marginalizes, read_data
from fastmix._estimator.protocol import State, store_arguments
from fastmix._estimator.sequences import PackedHMM, SequenceBinding, SequenceModel
from fastmix.base._attributes import COMPANIONS, POINT_ESTIMATES, frozen_by
from fastmix.base._hmmlearn_state import from_hmmlearn
from fastmix.base._monitor import ConvergenceMonitor
from fastmix.base._raw_statistics import from_raw, to_raw
from fastmix.families import Categorical, Multinomial, Poisson
from fastmix.structures import Markov

logger = logging.getLogger("fastmix")

DENSITY_HOOKS = ("_compute_log_likelihood", "_compute_likelihood")
EM_HOOKS = (
    *DENSITY_HOOKS,
    "_compute_subnorm_log_likelihood",
    "_initialize_sufficient_statistics",
    "_accumulate_sufficient_statistics",
    "_do_mstep",
    "_estep_begin",
    "_compute_lower_bound",
)
START_HOOKS = ("_init", "_check", "_needs_init")
IN_PROGRESS = "__fastmix_fit__"  # the attribute that holds a `HookedFit` during a fit


@dataclasses.dataclass
class HookedFit:
    """What the default hooks must know of the fit that calls them."""

    data: Data
    random_state: np.random.RandomState
    restart: int = 0
    # This sequence's expected transitions, and its starts if weights hide them.
    starts: Array | float | None = None
    transitions: Array | float = 0.0
    # The family's summary so far, both exact and as it was handed out.
    exact: Summary = dataclasses.field(default_factory=dict)
    handed_out: dict[str, Any] = dataclasses.field(default_factory=dict)


class OwnEmissions(Family):
    """Stands in for the emissions that only a subclass's hooks know."""

    def layout(self) -> Layout:
        return {}

    def start(self, given: Parameters, start: Start) -> Parameters:
        return {}

    def update(self, parameters: Parameters, summary: Summary, frozen: Frozen) -> Parameters:
        return {}


class AbstractHMM(SequenceModel):
    """An HMM with hmmlearn's attributes, letters and hooks."""

    n_iter: int
    tol: float
    verbose: bool
    params: str
    init_params: str
    implementation: str
    n_init: int = 1
    search: bool = True

    n_features: Any
    monitor_: Any

    __fastmix_attributes__: ClassVar[Mapping[str, Attribute]] = POINT_ESTIMATES
    __fastmix_absent__: tuple[str, ...] = (
        "_accumulate_sufficient_statistics_log",
        "_accumulate_sufficient_statistics_scaling",
        "_check_and_set_n_features",
        "_check_sum_1",
        "_compute_posteriors_log",
        "_compute_posteriors_scaling",
        "_decode_map",
        "_decode_viterbi",
        "_do_estep",
        "_fit_log",
        "_fit_scaling",
        "_score",
        "_score_log",
        "_score_scaling",
    )

    def __fastmix_chain__(self) -> Markov:
        """Return the structure that the settings describe."""
        raise NotImplementedError

    def __fastmix_family__(self) -> Family:
        """Return the family that the settings describe."""
        return OwnEmissions()

    def __fastmix__(self) -> "HookBinding":
        check_integer("n_components", self.n_components, 1)
        chain, family = self.__fastmix_chain__(), self.__fastmix_family__()
        chain.uneven_start = isinstance(family, Categorical | Multinomial | Poisson | OwnEmissions)
        attributes = self.__fastmix_attributes__
        model = Model(self.n_components, chain, family, frozen_by(self.params, attributes))
        sizes = {STATES: self.n_components, **family.fixed_sizes()}
        return HookBinding(self, model, attributes, sizes)

    def __setstate__(self, state: State) -> None:
        super().__setstate__(from_hmmlearn(type(self), state))

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        if name in ("tol", "n_iter", "verbose") and "monitor_" in vars(self):
            setattr(self.monitor_, name, value)
        if name == "random_state":  # an assigned seed repeats its sample
            self.__dict__.pop("n_draws_", None)

    def _needs_init(self, code: str, name: str) -> bool:
        """Return whether a fit should initialise the attribute `name`, whose letter is `code`."""
        # Reading a property could fail on what a fit with other settings left behind.
        is_set = name in vars(self) or hasattr(self, name)
        if code not in self.init_params:
            return not is_set
        fit = vars(self).get(IN_PROGRESS)
        if is_set and not (fit and fit.restart):
            logger.warning(
                "Even though the %r attribute is set, it will be overwritten during "
                "initialization because 'init_params' contains %r",
                name,
                code,
            )
        return True

    def _init(self, X: Array, lengths: Any = None) -> None:
        """Initialise the parameters that `init_params` names, and any that are missing."""
        fit = vars(self).get(IN_PROGRESS)
        if fit is None:
            data = read_data(self, X, sequential=True, lengths=lengths, reset=True)
            fit = HookedFit(data, as_random_state(self.random_state))
        else:
            data = fit.data if X is fit.data.X else _like(fit.data, X)
        binding = self.__fastmix__()
        defaults, given = binding.starting_values(data)
        binding.replace(
            binding.model.start({**defaults, **given}, data, fit.random_state, fit.restart)
        )
        binding.note_columns(data)
        if not fit.restart:
            binding.warn_if_scarce(self._get_n_fit_scalars_per_param() or {}, data)

    def _check(self) -> None:
        """Check the parameters, and store them as arrays."""
        binding = self.__fastmix__()
        required = [
            name for name in binding.attributes if binding.layout[name].role is Role.LEARNED
        ]
        binding.write({name: binding[name] for name in required if name not in COMPANIONS})

    def _get_n_fit_scalars_per_param(self) -> dict[str, int] | None:
        """Return the number of free parameters for each letter of `params`."""
        binding = self.__fastmix__()
        return None if binding.has_own_emissions else binding.n_free_by_letter(binding)

    def _compute_log_likelihood(self, X: Array) -> Array:
        """Return each row's log-density in each state, shape (n_samples, n_components)."""
        binding = self.__fastmix__()
        if not binding.has_own_emissions:
            emission = binding.model.family.pack(binding, missing=marginalizes(self))
            return _log_densities(emission, _as_dataset(self, X))
        if not overrides(self, "_compute_likelihood"):
            raise NotImplementedError(
                f"{type(self).__name__} must define _compute_log_likelihood or _compute_likelihood."
            )
        return log(self._compute_likelihood(X))

    def _compute_likelihood(self, X: Array) -> Array:
        """Return each row's density in each state, shape (n_samples, n_components)."""
        with np.errstate(under="ignore"):
            return np.exp(self._compute_log_likelihood(X))

    def _compute_subnorm_log_likelihood(self, X: Array) -> Array:
        """Return the log-densities of the E-step, which differ in variational models."""
        binding = self.__fastmix__()
        if binding.has_own_emissions or not binding.is_variational:
            return _own_log_densities(self, X)
        emission = binding.model.family.pack_expected(binding, missing=marginalizes(self))
        return _log_densities(emission, _as_dataset(self, X))

    def _generate_sample_from_state(self, state: int, random_state: Seed = None) -> Any:
        """Draw one row from a state."""
        return self.__fastmix__().family_sampler()(state, as_random_state(random_state))

    def _initialize_sufficient_statistics(self) -> dict[str, Any]:
        """Return empty statistics: ``nobs``, ``start``, ``trans`` and the emissions' own."""
        n, empty = self.n_components, self.__fastmix__().empty_summary()
        return {"nobs": 0, "start": np.zeros(n), "trans": np.zeros((n, n)), **to_raw(empty)}

    def _accumulate_sufficient_statistics(
        self,
        stats: dict[str, Any],
        X: Array,
        lattice: Array,
        posteriors: Array,
        fwdlattice: Array,
        bwdlattice: Array,
    ) -> None:
        """Add one sequence to `stats`. The lattices follow `implementation`."""
        fit, binding = vars(self)[IN_PROGRESS], self.__fastmix__()
        stats["nobs"] += 1
        stats["start"] += posteriors[0] if fit.starts is None else fit.starts
        stats["trans"] += fit.transitions
        if binding.has_own_emissions:
            return
        found = binding.summary_of(_as_dataset(self, X), np.asarray(posteriors, float))
        fit.exact = merged(fit.exact, found)
        for key, value in to_raw(found).items():
            stats[key] = stats.get(key, 0) + value
            fit.handed_out[key] += value

    def _estep_begin(self) -> None:
        """Prepare for an E-step."""

    def _compute_lower_bound(self, log_likelihood: float) -> float:
        """Return what the monitor sees."""
        binding = self.__fastmix__()
        return binding.monitored(log_likelihood, binding)

    def _do_mstep(self, stats: dict[str, Any]) -> None:
        """Update the parameters that `params` names."""
        fit, binding = vars(self)[IN_PROGRESS], self.__fastmix__()
        # Sums about zero lose digits far from it, so they serve only if a hook changed them.
        handed_out = fit.handed_out.items()
        intact = all(np.array_equal(stats.get(key, value), value) for key, value in handed_out)
        statistics = Statistics(
            structure={"starts": stats["start"], "transitions": stats["trans"]},
            family=fit.exact if intact else from_raw(stats, fit.exact),
            weight=fit.data.total_weight,
        )
        binding.write(binding.model.update(binding, statistics))


class HookBinding(SequenceBinding):
    """The binding of an HMM with hmmlearn's letters, which asks any hooks that are overridden."""

    estimator: AbstractHMM

    @property
    def has_own_emissions(self) -> bool:
        """Whether only a subclass knows the emissions."""
        return isinstance(self.model.family, OwnEmissions)

    @property
    def is_variational(self) -> bool:
        """Whether the parameters have a posterior."""
        return "initial posterior" in self.layout

    def pack(self, missing: bool) -> PackedHMM:
        estimator, n = self.estimator, self.model.n_states
        if overrides(estimator, "_check"):
            estimator._check()
        if not self.has_own_emissions and not overrides(estimator, *DENSITY_HOOKS):
            return super().pack(missing)
        evidence = functools.partial(_own_evidence, estimator)
        return PackedHMM(self.markov.pack(self), Emission(n, n), evidence)

    def sampler(self) -> Sampler:
        if overrides(self.estimator, "_check"):
            self.estimator._check()
        if overrides(self.estimator, "_generate_sample_from_state"):
            hook: Any = self.estimator._generate_sample_from_state
            return hook
        return self.family_sampler()

    def family_sampler(self) -> Sampler:
        """Return the sampler of the built-in family."""
        if self.has_own_emissions:
            name = type(self.estimator).__name__
            raise NotImplementedError(f"To sample, {name} must define _generate_sample_from_state.")
        return super().sampler()

    def starting_values(self, data: Data) -> tuple[Parameters, Parameters]:
        """Return the defaults, and the attributes that `init_params` does not overwrite."""
        estimator, defaults, given = self.estimator, self.model.defaults(data), {}
        self.sizes[COLUMNS] = data.n_features
        self.check_fixed(defaults)
        for name, attribute in self.attributes.items():
            role = self.layout[name].role
            if role is Role.DERIVED or not attribute.letter:
                continue
            if role is Role.LEARNED and name not in COMPANIONS:
                keep = not estimator._needs_init(attribute.letter, attribute.name)
            else:
                keep = attribute.letter not in estimator.init_params and name in self
            if keep:
                given[name] = self[name]
        return defaults, given

    def replace(self, parameters: Parameters) -> None:
        super().replace(parameters)
        # hmmlearn's fit turns these models' seeds into generators, so programs expect new samples.
        if isinstance(self.model.family, Categorical | Multinomial | Poisson):
            self.estimator.n_draws_ = 0

    def note_columns(self, data: Data) -> None:
        """Set ``n_features``, unless it counts symbols."""
        if not isinstance(self.model.family, Categorical):
            self.estimator.n_features = data.n_features

    def n_free_by_letter(self, parameters: Parameters) -> dict[str, int]:
        """Return the number of free parameters for each letter."""
        counts: dict[str, int] = {}
        for name, count in self.model.n_free(parameters).items():
            letter = self.attributes[name].letter
            counts[letter] = counts.get(letter, 0) + count
        return counts

    def may_be_scarce(self, parameters: Parameters, data: Data) -> bool:
        """Return False if the data plainly outnumber the parameters, without counting those."""
        return data.X.size < sum([array.size for array in parameters.values()])

    def warn_if_scarce(self, counts: dict[str, int], data: Data) -> None:
        """Log a warning if there are more parameters to learn than numbers in the data."""
        n_free = sum(counts.get(letter, 0) for letter in self.estimator.params)
        if data.X.size < n_free:
            logger.getChild("scarce_data").warning(
                "Fitting a model with %d free scalar parameters with only %d data points will "
                "result in a degenerate solution.",
                n_free,
                data.X.size,
            )

    def monitored(self, log_likelihood: float, parameters: Parameters) -> float:
        """Return what ``monitor_`` records: as in hmmlearn, without a point estimate's prior."""
        if self.is_variational:
            return log_likelihood + self.model.log_prior(parameters)
        return log_likelihood

    def measure(self, step: Step) -> float:
        """Return what ``monitor_`` records of a step."""
        if self.is_variational:
            return self.model.objective(step)
        return step.log_likelihood

    def summary_of(self, rows: Dataset, responsibilities: Array) -> Summary:
        """Return the family's summary of rows with the given responsibilities."""
        emission = self.model.family.pack_expected(self, missing=rows.accept == "missing")
        assignment = Assignment(rows, self.model.n_states, responsibilities=responsibilities)
        return assignment.summary(emission)

    def empty_summary(self) -> Summary:
        """Return the family's summary of no rows."""
        if self.has_own_emissions:
            return {}
        n_columns = self.model.family.pack(self, missing=False).n_columns
        return self.summary_of(
            Dataset(np.zeros((1, n_columns))), np.zeros((1, self.model.n_states))
        )


def store_hmm_arguments(estimator: AbstractHMM, arguments: State) -> None:
    """Keep a constructor's arguments, given as its ``locals()``, and make the monitor."""
    store_arguments(estimator, arguments)
    estimator.monitor_ = ConvergenceMonitor(estimator.tol, estimator.n_iter, estimator.verbose)


def overrides(estimator: AbstractHMM, *hooks: str) -> bool:
    """Return whether the estimator, or its class, replaces any of the `hooks`."""
    look_up = operator.attrgetter(*hooks)
    return look_up(type(estimator)) != look_up(AbstractHMM) or not vars(
        estimator
    ).keys().isdisjoint(hooks)


def in_memory(data: Data) -> Dataset:
    """Return rows that hooks can be given."""
    if not isinstance(data, Dataset):
        raise ValueError("A subclass that overrides hooks needs X in memory, not in Dask.")
    data.check_cells()
    return data


def as_evidence(estimator: AbstractHMM, values: Any, n_rows: int) -> Array:
    """Check the log-densities that a hook returned."""
    values, name = np.asarray(values, float), type(estimator).__name__
    if values.shape != (n_rows, estimator.n_components):
        raise ValueError(
            f"{name} computed likelihoods of shape {values.shape}, but should have "
            f"{(n_rows, estimator.n_components)}."
        )
    if not values.max() < np.inf:
        raise ValueError(f"{name} computed a NaN or infinite likelihood.")
    return values


def _like(data: Data, X: Array) -> Dataset:
    """Wrap what a subclass passes on to ``_init``, which may be other rows or columns."""
    rows = Dataset(as_readable(np.asarray(X)), accept=data.accept)
    return in_memory(data).replace(X=rows.X) if rows.n_rows == data.n_rows else rows


def _as_dataset(estimator: AbstractHMM, X: Array) -> Dataset:
    return Dataset(np.asarray(X, float), accept="missing" if marginalizes(estimator) else "finite")


def _log_densities(emission: Emission, rows: Dataset) -> Array:
    return np.fmax(independent.rows("log_densities", emission, rows), -np.inf)  # NaN means -inf


def _own_log_densities(estimator: AbstractHMM, X: Array) -> Array:
    if overrides(estimator, "_compute_likelihood") and not overrides(estimator, DENSITY_HOOKS[0]):
        return log(estimator._compute_likelihood(X))
    return estimator._compute_log_likelihood(X)


def _own_evidence(estimator: AbstractHMM, data: Data) -> Dataset:
    """Return the hooks' log-densities as rows."""
    rows = in_memory(data)
    parts = [
        as_evidence(estimator, _own_log_densities(estimator, sequence.X), sequence.n_rows)
        for sequence in rows.sequences()
    ]
    return rows.replace(X=np.concatenate(parts), accept="any")
