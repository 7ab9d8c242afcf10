"""Each state's name and plain description."""

from collections import Counter
from typing import Any

import numpy as np

from fastmix.sensors._features import DESCRIPTIVE, TILT
from fastmix.sensors._recording import Floats, Integers

# Upper limits of the signal's deviation, in m/s².
_MOVEMENT_WORDS = {
    0.25: "Still",
    1.2: "Light movement",
    5.0: "Moderate movement",
    np.inf: "Vigorous movement",
}
_SLOWEST_BEAT = 0.25  # Hz. Anything slower is a change of activity within a long window.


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
    """Describe a state from the features of its own windows."""
    if not len(own):
        return "Not seen in these recordings."
    movement, rhythm, regularity = own[DESCRIPTIVE].median()
    text = next(words for limit, words in _MOVEMENT_WORDS.items() if movement < limit)
    text += f" ({movement:.2g} m/s²)"
    if movement >= min(_MOVEMENT_WORDS):
        steady = (
            rhythm > _SLOWEST_BEAT
            and regularity > 0.3
            and (abs(own[DESCRIPTIVE[1]] / rhythm - 1) < 0.15).mean() > 0.5
        )
        text += f", {rhythm * 60:.0f} beats a minute" if steady else ", with no single beat"
    if upright is not None:
        up = own[TILT].median().to_numpy()
        angle = np.degrees(np.arctan2(np.linalg.norm(np.cross(up, upright)), up @ upright))
        usual = "its usual angle"
        text += f"; phone at {usual}" if angle < 5 else f"; phone {angle:.0f}° from {usual}"
    return text + "."
