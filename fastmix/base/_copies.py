"""Fitting several copies of one HMM together, for `fit_many`.

On a few hundred rows, checking the settings and the start takes as long as EM does, so the copies
share that. Their iterations then run in one call, during which another thread can use Python.
"""

import copy
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fastmix._core.parameters import Parameters
from fastmix._core.stepper import run_ahead
from fastmix._core.validation import as_random_state
from fastmix.base import _fitting
from fastmix.base._chain_fit import ChainFit
from fastmix.base._hooks import AbstractHMM, HookBinding
from fastmix.base._monitor import shortcut_for
from fastmix.base._subclass_fit import is_customised

Item = TypeVar("Item")
Result = TypeVar("Result")

_TOGETHER = 6  # fits, whose workspaces should all stay in the cache
_IMMUTABLE = (str, int, float, type(None))


class Arguments(NamedTuple):
    """Those of one call of `fit`."""

    positional: tuple[Any, ...]
    keywords: dict[str, Any]


def shared_binding(estimator: object) -> HookBinding | None:
    """Return the binding that copies can share, or None if each must go through `fit`."""
    if not isinstance(estimator, AbstractHMM) or type(estimator).fit is not _fitting.fit:
        return None
    try:
        _fitting.check_settings(estimator)
        binding = estimator.__fastmix__()
    except (TypeError, ValueError):  # which each fit then reports
        return None
    return None if is_customised(binding) else binding


def fit_copies(
    binding: HookBinding, calls: Sequence[Arguments], generator: np.random.RandomState | None
) -> list[AbstractHMM | Exception]:
    """Return a fitted copy for each call, or its error. `generator` replaces a missing seed."""
    copies = _Copies(binding, generator)
    groups = (calls[at : at + _TOGETHER] for at in range(0, len(calls), _TOGETHER))
    with np.errstate(under="ignore"):
        return [result for group in groups for result in copies.fit_together(group)]


def attempt(function: Callable[[Item], Result], item: Item) -> Result | Exception:
    """Return what a function returns, or else the error that it raises."""
    try:
        return function(item)
    except Exception as error:
        return error


class _Begun(NamedTuple):
    estimator: AbstractHMM
    fit: ChainFit


class _Copies:
    """Does what `fit` does to copies of a binding's estimator, in two halves."""

    def __init__(self, binding: HookBinding, generator: np.random.RandomState | None) -> None:
        self.binding, self.generator = binding, generator
        replaced = {"monitor_", *(kept.name for kept in binding.attributes.values())}
        attributes = vars(binding.estimator).items()
        self.state = {name: value for name, value in attributes if name not in replaced}
        self.mutable = [name for name in self.state if not isinstance(self.state[name], _IMMUTABLE)]
        self.given: dict[int, Parameters] = {}  # for each number of columns

    def fit_together(self, calls: Sequence[Arguments]) -> list[AbstractHMM | Exception]:
        estimator, begun = self.binding.estimator, [attempt(self.begin, call) for call in calls]
        shortcut = shortcut_for(estimator.monitor_)
        if shortcut is not None:
            firsts = [one.fit.first for one in begun if not isinstance(one, Exception)]
            steppers = [first.stepper for first in firsts if first is not None]
            run_ahead(steppers, estimator.n_iter, shortcut.least_gain)
        return [one if isinstance(one, Exception) else attempt(self.finish, one) for one in begun]

    def begin(self, call: Arguments) -> _Begun:
        binding, made = self.binding, object.__new__(type(self.binding.estimator))
        made.__dict__.update(self.state)
        for name in self.mutable:
            made.__dict__[name] = copy.deepcopy(self.state[name])
        data = _fitting.read(made, *call.positional, **call.keywords, reset=True)
        if data.n_features in self.given and not binding.is_variational:
            defaults = binding.model.defaults(data)
        else:
            fresh = binding.estimator.__fastmix__()
            defaults, self.given[data.n_features] = fresh.starting_values(data)
        # A frozen parameter becomes an attribute, which no other copy may share.
        given = {name: array.copy() for name, array in self.given[data.n_features].items()}
        random_state = self.generator or as_random_state(made.random_state)
        if self.generator is None and binding.model.is_started(given):
            self.generator = random_state  # none of these fits draws from it
        return _Begun(made, _fitting.chain_fit(binding, defaults, given, data, random_state))

    def finish(self, begun: _Begun) -> AbstractHMM:
        made, fit = begun
        run, made.monitor_ = fit.run()
        _fitting.publish(self.binding.of(made), run, fit.data)
        _fitting.warn_unless_converged(made)
        return made
