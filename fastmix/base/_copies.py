"""Fitting copies of one HMM from its complete start, for `fit_many`.

On a few hundred rows, checking the settings and the start takes longer than EM does, so the copies
share that. Their iterations then run in one call, during which another thread can use Python.
"""

import copy
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from fastmix import _fit
from fastmix._search import Task
from fastmix.base import _fitting
from fastmix.base._fitter import ChainFitter
from fastmix.base._hooks import AbstractHMM, HookBinding
from fastmix.base._monitor import ConvergenceMonitor
from fastmix.base._subclass_fit import is_customised

_IMMUTABLE = (str, int, float, type(None))


class Begun(NamedTuple):
    """A copy whose climb has yet to take a step."""

    fitter: ChainFitter
    binding: HookBinding
    run: _fit.Run


def can_share(estimator: Any) -> bool:
    """Return whether this is a quiet HMM with fastmix's own `fit`, and a complete start."""
    if not isinstance(estimator, AbstractHMM) or type(estimator).fit is not _fitting.fit:
        return False
    try:
        ChainFitter(estimator).check_settings()
        if is_customised(estimator) or estimator.monitor_.verbose or estimator.init_params:
            return False
        binding = estimator.__fastmix__()
    except (TypeError, ValueError):  # which each fit then reports
        return False
    return not binding.is_variational and binding.model.is_started(binding)


class Copies:
    """Does what `fit` does to copies of an estimator for which `can_share` holds, in two halves."""

    def __init__(self, estimator: AbstractHMM) -> None:
        self.estimator = estimator
        replaced = {"monitor_", *(kept.name for kept in estimator.__fastmix_attributes__.values())}
        self.state = {name: one for name, one in vars(estimator).items() if name not in replaced}
        self.mutable = [name for name, one in self.state.items() if not isinstance(one, _IMMUTABLE)]
        self.first: dict[int, tuple[HookBinding, Task]] = {}  # for each number of columns

    def begin(
        self, X: ArrayLike, lengths: ArrayLike | None = None, progress: bool = False, **reading: Any
    ) -> Begun:
        """Read the arguments of one `fit`."""
        made, old = object.__new__(type(self.estimator)), self.estimator.monitor_
        made.__dict__.update(
            self.state, monitor_=ConvergenceMonitor(old.tol, old.n_iter, old.verbose)
        )
        for name in self.mutable:
            made.__dict__[name] = copy.deepcopy(self.state[name])
        fitter = ChainFitter(made)
        data = fitter.read(X, reset=True, sequential=True, lengths=lengths, **reading)
        if data.n_features not in self.first:
            binding = self.estimator.__fastmix__()
            task = ChainFitter(self.estimator).task(binding, data, is_first_batch=False)
            self.first[data.n_features] = binding, task
        binding, task = self.first[data.n_features]
        # A frozen parameter becomes an attribute, which no other copy may share.
        given = {name: array.copy() for name, array in task.given.items()}
        defaults = binding.model.defaults(data)
        own: dict[str, Any] = {"data": data, "defaults": defaults, "given": given}
        task = Task(**vars(task) | own)  # in a third of the time of dataclasses.replace
        return Begun(fitter, binding.of(made), _fit.Run(task))

    def finish(self, begun: Begun) -> AbstractHMM:
        """Return the fitted copy."""
        fitter, binding, run = begun
        fitter.publish(binding, run.finished(), run.task.data)
        fitter.warn_unless_converged(stacklevel=2)
        return fitter.estimator
