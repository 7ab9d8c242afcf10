"""Choosing the windows from which to learn the states of whole days.

People are still for most of a day, in endless postures. Fitted to all of it, the states go to
those postures, and every kind of movement shares what is left. So each level of movement gets
a similar share of the sample, which also bounds the time that a search takes.
"""

from typing import Any

import numpy as np

from fastmix.sensors._descriptors import LIGHT_MOVEMENT, MOVEMENT, MOVEMENT_LEVELS
from fastmix.sensors._windows import stretch_lengths, window_step

MOST_SEARCHED_WINDOWS = 20_000

_SHORTEST_DAY = 45 * 60  # Seconds. A shorter recording is a session, whose postures matter.
_SEDENTARY_SHARES = (0.6, 0.995)  # Above these there is too little movement to learn from.
_BLOCK_WINDOWS = 24  # Long enough to show which states last.
_FEWEST_BLOCKS = 20


def is_free_living(features: Any) -> bool:
    """Return whether the usual recording is long, and mostly but not wholly sedentary."""
    sizes = features.groupby(level="recording", sort=False).size()
    sedentary = (features[MOVEMENT] < LIGHT_MOVEMENT).mean()
    is_long = sizes.median() * window_step(features.index) >= _SHORTEST_DAY
    return bool(is_long and _SEDENTARY_SHARES[0] < sedentary < _SEDENTARY_SHARES[1])


def balanced_sample(features: Any, most_windows: int, *, favour_movement: bool) -> Any:
    """Return evenly spread blocks of windows from each level of movement, each as a stretch.

    With `favour_movement`, no level gets more blocks than all the stronger movement has.
    """
    lengths = stretch_lengths(features.index)
    place = np.arange(len(features)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    block = np.cumsum(place % _BLOCK_WINDOWS == 0) - 1
    movement = features[MOVEMENT].groupby(block).median().to_numpy()
    level = np.digitize(movement, MOVEMENT_LEVELS)
    n_levels = len(np.unique(level))
    quota = most_windows * len(movement) // (len(features) * n_levels)
    if favour_movement:
        quota = min(quota, max(int(np.sum(movement >= LIGHT_MOVEMENT)), _FEWEST_BLOCKS))
    chosen = np.zeros(len(movement), bool)
    for number in np.unique(level):
        blocks = np.flatnonzero(level == number)
        chosen[blocks[np.linspace(0, len(blocks) - 1, max(quota, 1)).round().astype(int)]] = True
    keep = chosen[block]
    index = features.index[keep].to_frame(index=False).assign(stretch=block[keep])
    return features[keep].set_axis(type(features.index).from_frame(index))
