"""Telling that an activity is none of a model's states.

A state's probability only compares the states, so it is near 1 for the least unlike of them.
What shows a new activity is lasting distance from them all.
"""

import numpy as np
from scipy.ndimage import median_filter

from fastmix.sensors._recording import Floats, Integers

UNKNOWN = "Unknown"

# Mahalanobis distances. On another day, a known activity stays within 5.5 of its state.
_FARTHEST, _FARTHEST_IN_TYPICAL = 5.5, 2.5
# One person's walk can be as far from another's as from their own run, but not in strength.
_FARTHEST_STRENGTH = 1.2
_LASTING_SECONDS = 7.5  # Changes of posture are far from every state too, but soon over.


def farthest(typical: float) -> float:
    """Return how far a known activity stays from its state, given a typical window's distance."""
    return max(_FARTHEST, _FARTHEST_IN_TYPICAL * typical)


def novelty(distances: Floats, strength_distances: Floats, typical: float) -> Floats:
    """Return each window's distance from the states, with 1 at the limit of a known activity."""
    return np.maximum(distances / farthest(typical), strength_distances / _FARTHEST_STRENGTH)


def lasting(values: Floats, lengths: Integers, step: float) -> Floats:
    """Return the running median within each stretch, for windows that are `step` seconds apart."""
    size = 2 * int(_LASTING_SECONDS / step) + 1
    stretches = np.split(values, np.cumsum(lengths)[:-1])
    return np.concatenate(
        [median_filter(part, min(size, len(part)), mode="mirror") for part in stretches]
    )
