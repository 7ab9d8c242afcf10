"""A mixture's stopping rule and its messages."""

import math
import time
from collections.abc import Callable

from fastmix._core.model import Step
from fastmix._core.stepper import Shortcut


class BoundMonitor:
    """Stop when the bound, which `bound_of` finds for a step, changes by less than `tol`."""

    def __init__(
        self,
        bound_of: Callable[[Step], float],
        *,
        bound: float,
        tol: float,
        verbose: int,
        interval: int,
    ) -> None:
        self.bound_of, self.bound, self.tol = bound_of, bound, tol
        self.verbose, self.interval = verbose, interval
        self.history: list[float] = []
        self.started = self.last_printed = time.perf_counter()

    def has_converged(self, step: Step) -> bool:
        """Record one iteration."""
        previous, self.bound = self.bound, self.bound_of(step)
        change = self.bound - previous
        self.history.append(self.bound)
        if self.verbose and len(self.history) % self.interval == 0:
            now = time.perf_counter()
            detail = f"\t time lapse {now - self.last_printed:.5f}s\t ll change {change:.5f}"
            print(f"  Iteration {len(self.history)}{detail if self.verbose > 1 else ''}")
            self.last_printed = now
        return bool(abs(change) < self.tol)

    def shortcut(self, total_weight: float) -> Shortcut | None:
        """Return which steps need only be recorded, if the bound is a mean log-likelihood."""
        if self.verbose:
            return None

        def record(log_likelihoods: list[float]) -> None:
            if log_likelihoods:
                self.history += [total / total_weight for total in log_likelihoods]
                self.bound = self.history[-1]

        least_gain = self.tol * total_weight if self.tol else -math.inf
        return Shortcut(least_gain, record, previous=self.bound * total_weight)

    def finish(self, converged: bool) -> None:
        """Say how the run ended."""
        if self.verbose:
            outcome = "converged" if converged else "did not converge"
            seconds = time.perf_counter() - self.started
            detail = f" time lapse {seconds:.5f}s\t lower bound {self.bound:.5f}."
            print(f"Initialization {outcome}.{detail if self.verbose > 1 else ''}")
