"""An HMM's stopping rule."""

import sys
from collections import deque
from collections.abc import Callable
from typing import Any

from fastmix._public import public
from fastmix._search import Watcher

_ROUNDING = 1e-10  # relative to the log-likelihood


@public("fastmix.base")
class ConvergenceMonitor:
    """Record the log-likelihood of each EM iteration, and say when to stop.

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
        The log-likelihood, or a variational model's lower bound, before each M-step.
    iter : int
        The number of iterations so far.

    Examples
    --------
    >>> from fastmix.base import ConvergenceMonitor
    >>> monitor = ConvergenceMonitor(tol=0.01, n_iter=100, verbose=False)
    >>> for log_likelihood in -120.0, -100.0, -99.999:
    ...     monitor.report(log_likelihood)
    >>> monitor.iter, monitor.converged
    (3, True)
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
        rounding = _ROUNDING * abs(self.history[-1])
        return bool(-max(self.tol, rounding) <= self.history[-1] - self.history[-2] < self.tol)


class _Printer(Watcher):
    """Prints each run's iterations, as a verbose monitor does."""

    def begin(self, restart: int) -> Callable[[float], None]:
        return ConvergenceMonitor(0.0, 0, verbose=True).report

    def searched(self, history: list[float]) -> None:
        report = self.begin(0)
        for log_prob in history:
            report(log_prob)


def rules_of(monitor: ConvergenceMonitor) -> dict[str, Any]:
    """Return the fields of a `Task` that make a fit stop and print as the monitor would."""
    watcher = _Printer() if monitor.verbose else Watcher()
    return {"tol": monitor.tol, "rounding": _ROUNDING, "watcher": watcher}


def record(monitor: ConvergenceMonitor, history: list[float]) -> None:
    """Make a fit's history the monitor's."""
    monitor.history, monitor.iter = deque(history), len(history)
