"""Each state's name and plain description."""

from collections import Counter
from typing import Any

import numpy as np

from fastmix.sensors._descriptors import (
    MOVEMENT,
    MOVEMENT_LEVELS,
    PACE,
    REGULARITY,
    RHYTHM,
    STILL,
    TILT,
)
from fastmix.sensors._recording import Floats, Integers

_MOVEMENT_WORDS = ("Still", "Light movement", "Moderate movement", "Vigorous movement")
_SLOWEST_BEAT = 0.25  # Hz. Anything slower is a change of activity within a long window.
_BEAT_TOLERANCE = 0.15
_CLEAR_REGULARITY = 0.3
_WIDEST_POSTURE = 30  # Degrees, between the quartiles.


def vote(path: Integers, labels: Any, n_states: int) -> list[str]:
    """Return the label of each state: one on over half its labelled windows, and a fifth of all."""
    names = []
    for state in range(n_states):
        votes = Counter(label for label in labels[path == state] if label)
        name, count = votes.most_common(1)[0] if votes else ("", 0)
        names.append(name if count > max(votes.total() / 2, np.sum(path == state) / 5) else "")
    return names


def distinct(names: list[str]) -> list[str]:
    """Number the states that have no name, or share one."""
    return [
        f"State {state}"
        if not name
        else name
        if names.count(name) == 1
        else f"{name} (state {state})"
        for state, name in enumerate(names)
    ]


def describe(own: Any, upright: Floats | None) -> str:
    """Describe a state from the features of its own windows, and the upright of each or of all."""
    if not len(own):
        return "Not seen in these recordings."
    movement = own[MOVEMENT].median()
    text = f"{_MOVEMENT_WORDS[np.digitize(movement, MOVEMENT_LEVELS)]} ({movement:.2g} m/s²)"
    if movement >= STILL:
        beats = own[PACE if PACE in own else RHYTHM]
        beat = beats.median()
        agreeing = (abs(beats - beat) < _BEAT_TOLERANCE * beat).mean()
        # Sharp footfalls spread over many harmonics, but then nearly all windows agree.
        is_clear = own[REGULARITY].median() > _CLEAR_REGULARITY
        steady = beat > _SLOWEST_BEAT and agreeing > (0.5 if is_clear else 0.75)
        text += f", {beat * 60:.0f} beats a minute" if steady else ", with no single beat"
    if upright is not None:
        text += f"; sensor {_posture(own[TILT].to_numpy(), upright)}"
    return text + "."


def _posture(tilts: Floats, upright: Floats) -> str:
    sines = np.linalg.norm(np.cross(tilts, upright), axis=1)
    angles = np.degrees(np.arctan2(sines, np.sum(tilts * upright, axis=1)))
    low, angle, high = np.quantile(angles, [0.25, 0.5, 0.75])
    if high - low > _WIDEST_POSTURE:
        return "at many angles"
    return "at its usual angle" if angle < 5 else f"{angle:.0f}° from its usual angle"
