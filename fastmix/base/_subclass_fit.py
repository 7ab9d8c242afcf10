"""Fitting an HMM that a subclass or a monitor takes part in.

They see and change the attributes, so here the attributes hold the parameters at every step.
"""

from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from fastmix._core.dataset import Data, Dataset
from fastmix._core.em import is_better
from fastmix._core.emissions import Emission
from fastmix._core.model import Step
from fastmix._core.online import remember
from fastmix._core.statistics import Statistics
from fastmix._core.validation import Array, as_random_state
from fastmix._estimator.memory import write_memory
from fastmix._estimator.protocol import Snapshot
from fastmix._kernels import kernels
from fastmix._progress import progress_bar
from fastmix.base._hooks import (
    EM_HOOKS,
    IN_PROGRESS,
    START_HOOKS,
    AbstractHMM,
    HookBinding,
    HookedFit,
    as_evidence,
    in_memory,
    overrides,
)
from fastmix.base._monitor import ConvergenceMonitor
from fastmix.base._raw_statistics import to_raw
from fastmix.structures._passes.chain import Chain


def is_customised(estimator: AbstractHMM) -> bool:
    """Return whether anything but fastmix's own code takes part in a fit."""
    if type(estimator.monitor_) is not ConvergenceMonitor:
        return True
    for cls in type(estimator).__mro__:
        if cls.__module__.startswith("fastmix.") or cls in BaseEstimator.__mro__:
            continue
        if any(kept.name in vars(cls) for kept in estimator.__fastmix_attributes__.values()):
            return True  # such as a property that constrains a parameter
    has_own_emissions = type(estimator).__fastmix_family__ is AbstractHMM.__fastmix_family__
    return has_own_emissions or overrides(estimator, *EM_HOOKS, *START_HOOKS)


def is_hooked(binding: HookBinding) -> bool:
    """Return whether the steps of EM must go through the hooks."""
    return overrides(binding.estimator, *EM_HOOKS) or binding.has_own_emissions


class _Result(NamedTuple):
    objective: float
    attributes: Snapshot


def fit_customised(estimator: AbstractHMM, data: Data, *, progress: bool) -> None:
    """Fit from each start, and leave the attributes of the best."""
    random_state = as_random_state(estimator.random_state)
    hooked = is_hooked(estimator.__fastmix__())
    write_memory(estimator.__fastmix__(), None)
    unfitted = Snapshot(estimator)

    def run(restart: int) -> _Result:
        unfitted.restore()
        estimator.__dict__[IN_PROGRESS] = fit = HookedFit(data, random_state, restart)
        estimator._init(data.X, np.diff(data.bounds))
        estimator._check()
        estimator.monitor_._reset()
        steps = _HookedSteps(estimator, fit) if hooked else _EngineSteps(estimator, data)
        start, step = dict(estimator.__fastmix__()), None
        for _ in progress_bar(range(estimator.n_iter), "EM", show=progress):
            step = steps.step()
            estimator.monitor_.report(steps.monitored)
            if estimator.monitor_.converged:
                break
        del estimator.__dict__[IN_PROGRESS]
        binding = estimator.__fastmix__()
        if step is None:
            return _Result(0.0, Snapshot(estimator))
        if not hooked:
            write_memory(binding, remember(binding.model, start, step))
        objective = steps.monitored
        if not binding.is_variational:  # a bound includes the prior already
            objective += binding.model.log_prior(step.before)
        return _Result(objective, Snapshot(estimator))

    best = run(0)
    for result in map(run, range(1, estimator.n_init)):
        best = result if is_better(result.objective, than=best.objective) else best
    best.attributes.restore()


def fill_in_attributes(estimator: AbstractHMM, data: Data) -> None:
    """Initialise only the attributes that are missing, through any ``_init`` of a subclass's."""
    init_params, estimator.init_params = estimator.init_params, ""
    estimator.__dict__[IN_PROGRESS] = HookedFit(data, as_random_state(estimator.random_state))
    estimator._init(data.X, np.diff(data.bounds))
    del estimator.__dict__[IN_PROGRESS]
    estimator.init_params = init_params


class _EngineSteps:
    """The engine's steps, from and to the attributes."""

    def __init__(self, estimator: AbstractHMM, data: Data) -> None:
        self.estimator, self.data, self.monitored = estimator, data, 0.0

    def step(self) -> Step:
        binding = self.estimator.__fastmix__()
        step = binding.model.step(dict(binding), self.data)
        self.monitored = binding.measure(step)
        binding.write(step.after)
        return step


class _HookedSteps(_EngineSteps):
    """Steps through the hooks, one whole sequence at a time. The recursions stay compiled."""

    def __init__(self, estimator: AbstractHMM, fit: HookedFit) -> None:
        super().__init__(estimator, fit.data)
        self.fit = fit

    def step(self) -> Step:
        estimator, fit, data = self.estimator, self.fit, self.data
        fit.exact = estimator.__fastmix__().empty_summary()
        fit.handed_out = to_raw(fit.exact)
        stats = estimator._initialize_sufficient_statistics()
        estimator._estep_begin()
        binding, total = estimator.__fastmix__(), 0.0
        before, chain = dict(binding), binding.markov.pack_expected(binding)
        given = Emission(estimator.n_components, estimator.n_components)
        for sequence in in_memory(data).sequences():
            values = estimator._compute_subnorm_log_likelihood(sequence.X)
            evidence = sequence.replace(
                X=as_evidence(estimator, values, sequence.n_rows), accept="any"
            )
            posteriors = np.empty(evidence.X.shape)
            sums = chain.collect(given, evidence, out=posteriors)
            total += sums.log_likelihood
            fit.transitions = sums.transitions
            lattice, forward, backward = _lattices(chain, given, evidence, estimator.implementation)
            if sequence.weights is not None:
                fit.starts = sums.starts
                posteriors *= sequence.weights[:, None]
            estimator._accumulate_sufficient_statistics(
                stats, sequence.X, lattice, posteriors, forward, backward
            )
        self.monitored = estimator._compute_lower_bound(total)
        estimator._do_mstep(stats)
        statistics = Statistics({}, fit.exact, data.total_weight, log_likelihood=total)
        return Step(before, statistics, estimator.__fastmix__())


def _lattices(
    chain: Chain, given: Emission, evidence: Dataset, implementation: str
) -> tuple[Array, Array, Array]:
    """Return the densities and the forward and backward lattices, as hmmlearn scales them."""
    forward, backward = kernels.log_lattices(given.kernel(), evidence.rows, chain.kernel())
    forward[0] += chain.log_start
    forward += _weighed(evidence)
    if implementation == "log":
        return evidence.X, forward, backward
    so_far = np.logaddexp.reduce(forward, axis=1, keepdims=True)
    before = np.vstack([[0.0], so_far[:-1]])
    with np.errstate(over="ignore"):
        return np.exp(evidence.X), np.exp(forward - so_far), np.exp(backward + before - so_far[-1])


def _weighed(evidence: Dataset) -> Array:
    """Return log-densities as the chain sees them, after weights and labels."""
    values = evidence.X
    if evidence.weights is not None:
        values = np.where(evidence.weights[:, None] > 0, values, 0) * evidence.weights[:, None]
    if evidence.labels is not None:
        labels = evidence.labels[:, None]
        values = np.where((labels < 0) | (labels == np.arange(values.shape[1])), values, -np.inf)
    return values
