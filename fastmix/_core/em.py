"""The driver that fits every model: the EM loop, and the choice among restarts."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from fastmix._core.model import Model, Step
from fastmix._core.online import Memory, remember
from fastmix._core.parameters import Parameters
from fastmix._core.stepper import Shortcut, Stepper
from fastmix._kernels.interrupt import check_interrupt
from fastmix._progress import progress_bar

Item = TypeVar("Item")

# Starts often reach one optimum in different orders. Rounding must not choose among them.
_ROUNDING = 1e-12


class Run(NamedTuple):
    """EM from one start."""

    start: Parameters
    last: Step | None  # None if there was no iteration
    converged: bool

    @property
    def parameters(self) -> Parameters:
        """The parameters at the end."""
        return self.start if self.last is None else self.last.after

    def objective(self, model: Model) -> float:
        """Return the log-likelihood and the log prior before the last M-step, or else zero."""
        return 0.0 if self.last is None else model.objective(self.last)

    def memory(self, model: Model) -> Memory | None:
        """Return what online EM needs in order to continue."""
        return None if self.last is None else remember(model, self.start, self.last)


def run_em(
    stepper: Stepper,
    start: Parameters,
    *,
    n_iter: int,
    has_converged: Callable[[Step], bool],
    shortcut: Shortcut | None = None,
    progress: bool = False,
) -> Run:
    """Iterate from `start` until `has_converged`, or `n_iter` times.

    That function sees the last step, and every other one that the `shortcut` does not spare.
    """
    step, steps = None, stepper.steps(start, n_iter, None if progress else shortcut)
    for step in progress_bar(steps, "EM", show=progress, total=n_iter):
        if has_converged(step):
            return Run(start, step, converged=True)
        check_interrupt()
    return Run(start, step, converged=False)


def best_of(n_starts: int, run: Callable[[int], Item], objective: Callable[[Item], float]) -> Item:
    """Return the first of the best results of ``run(restart)``."""
    best = run(0)
    if n_starts == 1:
        return best
    highest = objective(best)
    for restart in range(1, n_starts):
        result = run(restart)
        reached = objective(result)
        if reached - highest > _ROUNDING * abs(reached):
            best, highest = result, reached
    return best
