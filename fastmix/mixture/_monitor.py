"""A mixture's stopping rule and its messages."""

import time


class BoundMonitor:
    """Stop when the bound changes by less than `tol`, either way."""

    def __init__(self, bound: float, tol: float, verbose: int, interval: int) -> None:
        self.bound, self.tol, self.verbose, self.interval = bound, tol, verbose, interval
        self.history: list[float] = []
        self.converged = False
        self.started = self.last_printed = time.perf_counter()

    def report(self, bound: float) -> None:
        """Record one iteration."""
        change, self.bound = bound - self.bound, bound
        self.history.append(bound)
        self.converged = bool(abs(change) < self.tol)
        if self.verbose and len(self.history) % self.interval == 0:
            now = time.perf_counter()
            detail = f"\t time lapse {now - self.last_printed:.5f}s\t ll change {change:.5f}"
            print(f"  Iteration {len(self.history)}{detail if self.verbose > 1 else ''}")
            self.last_printed = now

    def finish(self) -> None:
        """Say how the run ended."""
        if self.verbose:
            outcome = "converged" if self.converged else "did not converge"
            seconds = time.perf_counter() - self.started
            detail = f" time lapse {seconds:.5f}s\t lower bound {self.bound:.5f}."
            print(f"Initialization {outcome}.{detail if self.verbose > 1 else ''}")
