"""The one `fit` and the one `partial_fit`, for every estimator."""

import warnings
from typing import Any

from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from fastmix import _fit
from fastmix._core import online
from fastmix._core.dataset import Data
from fastmix._core.em import Fit
from fastmix._core.model import Step
from fastmix._core.parameters import Parameters
from fastmix._estimator.binding import Binding
from fastmix._estimator.input import read_data
from fastmix._estimator.memory import read_memory, write_memory
from fastmix._estimator.protocol import all_or_nothing
from fastmix._search import Task


class Fitter:
    """What a kind of estimator supplies: a task from its settings, and attributes from a fit."""

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    def check_settings(self) -> None:
        """Raise if a setting is not valid."""

    def read(self, X: ArrayLike, *, reset: bool, **reading: Any) -> Data:
        """Check the arguments of a fit. `reset` notes the columns."""
        return read_data(self.estimator, X, reset=reset, **reading)

    def is_warm(self) -> bool:
        """Return whether `fit` goes on from the last."""
        return False

    def is_learning(self) -> bool:
        """Return whether `partial_fit` has earlier batches, whose columns a new one must have."""
        return self.has_parameters()

    def has_parameters(self) -> bool:
        """Return whether `partial_fit` has something to go on from."""
        raise NotImplementedError

    def bind(self) -> Any:
        """Return the estimator's binding."""
        return self.estimator.__fastmix__()

    def task(self, binding: Any, data: Data, *, is_first_batch: bool) -> Task:
        """Return the fit that the settings describe."""
        raise NotImplementedError

    def publish(self, binding: Any, fit: Fit, data: Data) -> None:
        """Write a fit to the attributes."""
        raise NotImplementedError

    def learn(self, data: Data, *, progress: bool = False, is_first_batch: bool = False) -> None:
        """Fit to rows that have been read."""
        binding = self.bind()
        task = self.task(binding, data, is_first_batch=is_first_batch)
        task.progress = progress
        self.publish(binding, _fit.fit(task), data)

    def complaint(self) -> str | None:
        """Return a warning's text, if the fit ran out of iterations."""
        raise NotImplementedError

    def warn_unless_converged(self, stacklevel: int) -> None:
        """Give any `complaint` as a warning, as if the caller gave it with that `stacklevel`."""
        if complaint := self.complaint():
            warnings.warn(complaint, ConvergenceWarning, stacklevel=stacklevel + 1)

    def resumed(self, data: Data) -> tuple[Binding, Parameters]:
        """Return the binding, and the parameters from which online EM goes on."""
        raise NotImplementedError

    def publish_batch(self, binding: Any, step: Step, data: Data) -> None:
        """Write a step of online EM to the attributes."""
        binding.write(step.after)


def fit(fitter: Fitter, X: ArrayLike, progress: bool, stacklevel: int = 3, **reading: Any) -> None:
    """Fit to `X`. A fit that fails leaves the estimator as it was."""
    with all_or_nothing(fitter.estimator):
        fitter.check_settings()
        fitter.learn(fitter.read(X, reset=not fitter.is_warm(), **reading), progress=progress)
    fitter.warn_unless_converged(stacklevel)


def partial_fit(fitter: Fitter, X: ArrayLike, **reading: Any) -> None:
    """Take one step of online EM toward `X`, or fit to it if there are no parameters yet."""
    with all_or_nothing(fitter.estimator):
        fitter.check_settings()
        has_parameters = fitter.has_parameters()
        data = fitter.read(X, reset=not fitter.is_learning(), **reading)
        if not has_parameters:
            fitter.learn(data, is_first_batch=True)
            return
        binding, parameters = fitter.resumed(data)
        memory = read_memory(binding, parameters)
        step, memory = online.learn(binding.model, parameters, memory, data)
        fitter.publish_batch(binding, step, data)
        write_memory(binding, memory)
