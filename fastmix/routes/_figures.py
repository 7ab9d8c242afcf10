"""Pictures of an evaluation and of what a model has learned. No map tiles are fetched."""

from typing import Any

import numpy as np

from fastmix._extras import require
from fastmix.routes._evaluation import Evaluation
from fastmix.routes._geo import east_and_north
from fastmix.routes._model import RouteModel

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#8c510a")
_GREY = "#a0a0a0"
_LINES: dict[str, dict[str, Any]] = {
    "start only": {"color": _GREY, "linestyle": ":"},
    "start with time": {"color": _GREY, "linestyle": "--"},
    "Markov chain": {"color": _COLOURS[2], "linestyle": "-."},
    "plain HMM": {"color": _COLOURS[1], "marker": "."},
    "abstract HMM": {"color": _COLOURS[3], "linestyle": "--"},
    "multiswitch HMM": {"color": _COLOURS[0], "linewidth": 2.5},
}
_MOST_NUMBERED = 30


def plot_accuracy(evaluation: Evaluation, ax: Any = None) -> Any:
    """Draw each method's accuracy against trip progress.

    Parameters
    ----------
    evaluation : Evaluation
        What `evaluate` returned.
    ax : matplotlib Axes, optional
        Where to draw. By default, the current axes.

    Returns
    -------
    matplotlib Axes
    """
    ax = ax or require("matplotlib.pyplot", "routes").gca()
    for method, curve in reversed(evaluation.accuracy.items()):
        ax.plot(evaluation.percent, 100 * curve, label=method, clip_on=False, **_LINES[method])
    ax.set(xlim=(0, 100), ylim=(0, 100), title=f"{evaluation.n_scored} held-out trips")
    ax.set(xlabel="Share of the trip's duration (%)", ylabel="Destination right (%)")
    ax.grid(alpha=0.25)
    ax.legend(loc="lower right", frameon=False)
    return ax


def plot_places(model: RouteModel, ax: Any = None) -> Any:
    """Draw a model's numbered places, and each road in the colour of its usual destination.

    Parameters
    ----------
    model : RouteModel
        A fitted model.
    ax : matplotlib Axes, optional
        Where to draw. By default, the current axes.

    Returns
    -------
    matplotlib Axes
    """
    ax = ax or require("matplotlib.pyplot", "routes").gca()
    legs = model._learned.legs
    nodes, places = (east_and_north(p, legs.places[0]) / 1000 for p in (legs.nodes, legs.places))
    palette = np.array([*_COLOURS[: legs.n_places], _GREY])
    uses = (legs.counts[::2] + legs.counts[1::2]) @ np.eye(legs.n_places + 1)[legs.destination]
    order = np.argsort(uses.sum(axis=1))
    uses, lines = uses[order], nodes[legs.roads[::2][order]]
    widths = 0.4 + 3 * np.sqrt(uses.sum(axis=1) / uses.sum(axis=1).max(initial=1))
    roads = require("matplotlib.collections", "routes").LineCollection(
        lines, colors=palette.take(uses.argmax(axis=1), mode="clip"), linewidths=widths
    )
    roads.set_capstyle("round")
    ax.add_collection(roads)
    colours = palette.take(np.arange(legs.n_places), mode="clip")
    sizes = 110 + 300 * model.visits_ / model.visits_.max()
    ax.scatter(*places.T, sizes, "white", edgecolors=colours, linewidths=2, zorder=3)
    for number, place in enumerate(places[:_MOST_NUMBERED]):
        ax.text(*place, str(number), ha="center", va="center_baseline", fontsize=7, zorder=4)
    # One far trip should not shrink the places to a dot.
    low, high = np.percentile(nodes, [5, 95], axis=0) if len(nodes) else places[[0, 0]]
    margin = 0.5 + 0.5 * np.ptp(places, axis=0).max()
    low = np.minimum(np.maximum(low, places.min(axis=0) - margin), places.min(axis=0))
    high = np.maximum(np.minimum(high, places.max(axis=0) + margin), places.max(axis=0))
    middle, half = (low + high) / 2, 0.6 * (high - low).max() + 0.3
    ax.set(xlim=middle[0] + [-half, half], ylim=middle[1] + [-half, half], aspect="equal")
    ax.set(xlabel="km east of place 0", ylabel="km north of place 0", title="Places and routes")
    return ax


def plot_evaluation(evaluation: Evaluation, model: RouteModel) -> Any:
    """Return a matplotlib figure with `plot_accuracy` beside `plot_places`. It needs no display."""
    figure = require("matplotlib.figure", "routes").Figure((11, 5), dpi=110, layout="constrained")
    left, right = figure.subplots(1, 2)
    plot_accuracy(evaluation, left)
    plot_places(model, right)
    return figure
