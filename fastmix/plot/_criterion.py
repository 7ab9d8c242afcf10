"""A selection's criterion against a parameter."""

from __future__ import annotations

from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from fastmix.plot._style import (
    axes_or_new,
    literal,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CRITERION_LABELS = {"heldout": "−2 × held-out log-likelihood"}


def criterion(selector: Any, *, parameter: str = "n_components", ax: Axes | None = None) -> Axes:
    """Draw a selection's criterion against one parameter, and ring the chosen candidate.

    Each setting of the other parameters has a line. Rejected candidates leave gaps.

    Parameters
    ----------
    selector : ModelSelector
        A fitted selector.
    parameter : str, default="n_components"
        The parameter of the grid to put on the horizontal axis.
    ax : matplotlib.axes.Axes, optional
        Where to draw.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.
    """
    check_is_fitted(selector)
    if not all(parameter in row["params"] for row in selector.table_):
        raise ValueError(f"Not every candidate sets {parameter!r}; pass parameter= one that does.")
    numeric = all(isinstance(row["params"][parameter], Real) for row in selector.table_)
    position = float if numeric else literal
    lines: dict[str, list[tuple[Any, float]]] = {}
    for row in selector.table_:
        others = (f"{name}={value}" for name, value in row["params"].items() if name != parameter)
        value = row[selector.criterion] if row["status"] == "ok" else np.nan
        lines.setdefault(", ".join(others), []).append((position(row["params"][parameter]), value))

    ax = axes_or_new(ax)
    for label, points in lines.items():
        x, y = zip(*(sorted(points) if numeric else points), strict=True)
        ax.plot(x, y, marker="o", markersize=4, label=literal(label))
    chosen = position(selector.best_params_[parameter])
    ax.plot(chosen, selector.best_score_, "ko", markersize=13, fillstyle="none", label="chosen")
    if numeric:
        ax.locator_params(axis="x", integer=True)
    title = _CRITERION_LABELS.get(selector.criterion, selector.criterion.upper())
    ax.set(xlabel=literal(parameter), ylabel=f"{title} (lower is better)")
    ax.legend(fontsize="small")
    return ax
