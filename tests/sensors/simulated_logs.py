"""Logs whose states are known. Each function returns the rows and each row's state."""

import numpy as np
from scipy import signal


def stays(n_states, n_stays, shortest, longest, random):
    """Every state once in order, and then any other state after each."""
    steps = np.r_[0, np.ones(n_states - 1, int), random.integers(1, n_states, n_stays - n_states)]
    return np.repeat(steps.cumsum() % n_states, random.integers(shortest, longest, n_stays))


def vibration(n_stays=9, shortest=1000, longest=2000, speeds=(0.2, 0.45, 0.9), seed=0):
    """States with the same mean and the same spread."""
    random = np.random.default_rng(seed)
    states = stays(len(speeds), n_stays, shortest, longest, random)
    return random.normal(np.sin(np.take(speeds, states).cumsum()), 0.3)[:, None], states


def staircase(n_states=3, noise=0.15, shortest=50, longest=200, n_stays=40, seed=0):
    random = np.random.default_rng(seed)
    states = stays(n_states, n_stays, shortest, longest, random)
    return random.normal(states, noise)[:, None], states


def autoregression(memory, shape, random):
    """A steady process with a variance of one."""
    noise = random.normal(size=(shape[0] + 1000, shape[1]))
    return signal.lfilter([np.sqrt(1 - memory**2)], [1, -memory], noise, axis=0)[1000:]
