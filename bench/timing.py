"""Running contenders side by side: agreement first, then interleaved rounds."""

import time
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

# Of these EM iterations, the first warms up and the others are timed.
ITERATIONS = 3
AT_LEAST = "log-likelihood"  # a result in which fastmix may exceed the others


class Run(NamedTuple):
    """What a job, a function without arguments, returns."""

    seconds: list[float]  # one for each timed iteration or call
    result: dict[str, np.ndarray]  # what has to agree with fastmix
    tolerance: float = 1e-6  # relative to the largest entry of each array


@dataclass
class Timing:
    seconds: list[float] = field(default_factory=list)
    failure: str | None = None
    spent: float = 0.0

    def repeat(self, job, seconds):
        end = self.spent + seconds
        while self.spent < end:
            spent, run = timed(job)
            self.spent += spent
            self.seconds += run.seconds

    @property
    def median(self):
        return float(np.median(self.seconds))

    @property
    def spread(self):
        """Half the interquartile range, as a share of the median."""
        low, high = np.percentile(self.seconds, [25, 75])
        return (high - low) / 2 / self.median


def timed(function):
    """Return the seconds that a call takes, and its value."""
    start = time.perf_counter()
    value = function()
    return time.perf_counter() - start, value


def settle():
    """Wait until this process is idle. BLAS and OpenMP threads spin for a while after a call."""
    for _ in range(100):
        before = time.process_time()
        time.sleep(0.012)
        if time.process_time() - before < 0.002:
            return


def check_agreement(ours, theirs):
    for name in ours.result.keys() & theirs.result.keys():
        expected = np.asarray(theirs.result[name], dtype=float)
        difference = ours.result[name] - expected
        if name == AT_LEAST:
            difference = min(difference, 0)
        error = np.abs(difference).max() / (np.abs(expected).max() or 1)
        if not error <= theirs.tolerance:
            raise ValueError(f"disagrees on {name} by {error:.0e}")


def measure(jobs, *, rounds=3, turn=0.15, budget=2.0):
    """Time jobs, given by name with the reference first, and return a `Timing` for each.

    In each round every job repeats for `turn` seconds. One that has spent `budget` seconds sits
    out; if the run that checked its result took that long, that run is the one that counts.
    """
    timings = {name: Timing() for name in jobs}
    reference = None
    for round_number in range(rounds + 1):
        for name, job in jobs.items():
            timing = timings[name]
            if timing.failure or (round_number and timing.spent >= budget):
                continue
            try:
                if round_number:
                    timing.repeat(job, turn)
                else:
                    timing.spent, run = timed(job)
                    reference = reference or run
                    check_agreement(reference, run)
                    timing.seconds += run.seconds if timing.spent >= budget else []
            except Exception as error:
                if name == next(iter(jobs)):
                    raise
                timing.failure = (str(error) or type(error).__name__).splitlines()[0][:60]
            settle()
    return timings


def fastest_peer(timings):
    """Return the name of the fastest peer that agreed with fastmix, or None."""
    peers = [name for name, timing in timings.items() if name != "fastmix" and not timing.failure]
    return min(peers, key=lambda name: timings[name].median, default=None)
