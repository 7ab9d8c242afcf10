"""What all pictures share: axes, and the colours and names of states."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from fastmix._extras import require

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

Names = Sequence[object] | Mapping[int, object]

MAX_NAMED_STATES = 20


def state_colors(n_states: int) -> np.ndarray:
    """Return the colours that the plots give to states.

    Parameters
    ----------
    n_states : int
        The number of states. A state's colour does not depend on it.

    Returns
    -------
    ndarray of shape (n_states, 3)
        Red, green and blue, from 0 to 1. The colours repeat after 40 states.
    """
    maps = require("matplotlib", "plot").colormaps
    paired = maps["tab20"].colors
    palette = np.array([*paired[::2], *paired[1::2], *maps["tab20b"].colors])
    return palette[np.arange(n_states) % len(palette)]


def literal(text: object) -> str:
    """Escape text so that matplotlib shows it as written, not as a formula.

    Parameters
    ----------
    text : object
        A title, name or label.

    Returns
    -------
    str
        The text to hand to matplotlib.
    """
    return str(text).replace("$", r"\$")


def axes_or_new(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    return require("matplotlib.pyplot", "plot").subplots(layout="constrained")[1]


def chosen_model(model: Any) -> Any:
    """Return a mixture or an HMM, or the one that a selector chose."""
    model = getattr(model, "best_estimator_", model)
    if not hasattr(model, "residuals"):
        raise ValueError(f"model must be a fitted mixture or HMM, not a {type(model).__name__}.")
    return model


def column_name(label: object) -> str:
    return literal(label) if isinstance(label, str) else f"Column {label}"


def add_legend(ax: Axes, artists: Sequence[Artist], titles: Sequence[str]) -> None:
    """Name what is drawn, unless there is too much of it."""
    if 0 < len(titles) <= MAX_NAMED_STATES:
        ax.legend(artists, titles, fontsize="small")


def state_numbers(labels: ArrayLike) -> np.ndarray:
    numbers = np.asarray(labels)
    if numbers.ndim != 1 or not numbers.size or numbers.dtype.kind not in "iu" or numbers.min() < 0:
        raise ValueError("labels must be a flat, non-empty list of whole numbers, 0 or more.")
    return numbers.astype(np.intp)


def state_names(names: Names | None, n_states: int) -> list[str]:
    if names is None:
        return [f"State {state}" for state in range(n_states)]
    if len(names) != n_states:
        raise ValueError(f"There are {n_states} states but {len(names)} names.")
    if not isinstance(names, Mapping):
        return [literal(name) for name in names]
    if set(names) != set(range(n_states)):
        raise ValueError(f"The keys of names must be the states 0 to {n_states - 1}.")
    return [literal(names[state]) for state in range(n_states)]
