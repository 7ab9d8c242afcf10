"""The EM loop, restarts, and the step size of online EM."""

import sys
from collections import deque
from collections.abc import Callable
from typing import Any

from fastmix._core.estimator import Estimator, public
from fastmix._core.statistics import Statistics
from fastmix._kernels.interrupt import check_interrupt
from fastmix._progress import progress_bar

# Between 1/2, which forgets the start soonest, and 1, which averages everything alike.
_STEP_DECAY = 0.6


@public("fastmix.base")
class ConvergenceMonitor:
    """Record the objective of each EM iteration, and say when to stop.

    Assign another to a model's ``monitor_`` to change the rule: it needs `report`, `converged`
    and ``_reset``.

    Parameters
    ----------
    tol : float
        EM has converged when an iteration gains less than this.
    n_iter : int
        The model's limit on iterations. Reaching it is not convergence.
    verbose : bool
        Whether to print each iteration on standard error.

    Attributes
    ----------
    history : deque of float
        The objective before each M-step.
    iter : int
        The number of iterations so far.
    """

    def __init__(self, tol: float, n_iter: int, verbose: bool) -> None:
        self.tol, self.n_iter, self.verbose = tol, n_iter, verbose
        self._reset()

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({fields})"

    def _reset(self) -> None:
        self.history: deque[float] = deque()
        self.iter = 0

    def report(self, log_prob: float) -> None:
        """Record one iteration.

        Parameters
        ----------
        log_prob : float
            Its log-likelihood or lower bound.
        """
        if self.verbose:
            gain = log_prob - self.history[-1] if self.history else float("nan")
            print(f"{self.iter + 1:10d} {log_prob:16.8f} {gain:+16.8f}", file=sys.stderr)
        self.history.append(log_prob)
        self.iter += 1

    @property
    def converged(self) -> bool:
        """Whether the last iteration gained less than `tol`, and did not lose more than that."""
        if len(self.history) < 2:
            return False
        # A prior can pull the likelihood down while the parameters are still on their way.
        rounding = 1e-10 * abs(self.history[-1])
        return bool(-max(self.tol, rounding) <= self.history[-1] - self.history[-2] < self.tol)


def iterate(step: Callable[[], float], monitor: Any, n_iter: int, progress: bool = False) -> bool:
    """Repeat `step`, which returns the objective, and return whether `monitor` saw convergence."""
    for _ in progress_bar(range(n_iter), "EM", show=progress):
        check_interrupt()
        monitor.report(step())
        if monitor.converged:
            return True
    return False


def keep_best(model: Estimator, n_init: int, run: Callable[[int], float]) -> None:
    """Leave `model` as the first best of `n_init` runs left it. Each starts from its state now."""
    if n_init == 1:
        run(0)
        return
    start, best, best_state = model._snapshot(), 0.0, None
    for restart in range(n_init):
        model._restore(start)
        objective = run(restart)
        # Starts often reach one optimum in different orders. Rounding must not choose among them.
        if best_state is None or objective - best > 1e-12 * abs(objective):
            best, best_state = objective, model._snapshot()
    model._restore(best_state or start)


def blend(running: dict[str, Any] | None, batch: Statistics) -> Statistics:
    """Move running statistics toward a batch's: stepwise EM (Cappé and Moulines, 2009).

    The result weighs as much as all the rows so far. After t equal batches the step is t^-0.6.
    """
    if running is None:
        return batch
    past = Statistics.from_dict(running)
    weight = past.weight + batch.weight
    step = (batch.weight / weight) ** _STEP_DECAY
    kept = past.scaled((1 - step) * weight / past.weight)
    return kept.merge(batch.scaled(step * weight / batch.weight))
