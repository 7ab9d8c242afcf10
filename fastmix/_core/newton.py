"""Newton's method for a function of constrained parameters, of which only the gradient is known."""

import math
from collections.abc import Callable

import numpy as np

from fastmix._core.charts import Chart
from fastmix._core.parameters import Layout, Parameters
from fastmix._core.validation import Array

Gradient = Callable[[Parameters], Parameters]
Charts = Callable[[Parameters], dict[str, Chart]]

_MOST_STEPS, _MOST_HALVINGS, _MOST_RESCALINGS = 20, 30, 8
_NEGLIGIBLE = 1e-14  # gain for each row
_SETTLED = 0.01  # the share of a step's first slope that may be left at its end
# Differences aim to bend the function by this for each row, within a factor. That is a
# thousandth of a row's standard deviation, whatever the units.
_BEND, _BEND_TOLERANCE = 1e-6, 100.0
_PROBED_ROOM, _MOST_RESCALING = 1e-3, 1e4
_FLAT = 1e-13  # the least eigenvalue, among coordinates of unit curvature


def maximised(
    gradient: Gradient, start: Parameters, layout: Layout, charts: Charts, weight: float
) -> Parameters:
    """Climb from `start`. The function is a sum over rows of that total `weight`.

    `charts` gives linear coordinates around any point, for the parameters that may move.
    """
    for _ in range(_MOST_STEPS):
        local = _Neighbourhood(gradient, start, layout, charts(start))
        slopes = local.slopes(np.zeros(len(local.room)))
        step = _newton_step(local.curvature(slopes, weight), slopes, local.room)
        if not step @ slopes > _NEGLIGIBLE * weight:
            break
        for _ in range(_MOST_HALVINGS):
            # By the trapezoid rule, a step gains unless its slope ends as far below zero.
            left = step @ local.slopes(step) / (step @ slopes) if local.allows(step) else -1.0
            if left > -0.5:
                break
            step = step / 2
        else:
            break
        start = local.at(step)
        if abs(left) < _SETTLED:
            break
    return start


class _Neighbourhood:
    """The function in free coordinates, which are zero at `origin`."""

    def __init__(
        self, gradient: Gradient, origin: Parameters, layout: Layout, charts: dict[str, Chart]
    ) -> None:
        self.gradient, self.origin, self.layout, self.charts = gradient, origin, layout, charts
        self.room = np.concatenate([chart.room for chart in self.charts.values()])
        self.edges = np.cumsum([len(chart.room) for chart in self.charts.values()])[:-1]

    def at(self, coordinates: Array) -> Parameters:
        parts = zip(self.charts.items(), np.split(coordinates, self.edges), strict=True)
        return {**self.origin, **{name: chart.at(own) for (name, chart), own in parts}}

    def allows(self, coordinates: Array) -> bool:
        point = self.at(coordinates)
        return all(self.layout[name].allows(point[name]) for name in self.charts)

    def slopes(self, coordinates: Array) -> Array:
        found = self.gradient(self.at(coordinates))
        parts = zip(self.charts.items(), np.split(coordinates, self.edges), strict=True)
        return np.concatenate([chart.slopes(found[name], own) for (name, chart), own in parts])

    def curvature(self, slopes: Array, weight: float) -> Array:
        """Return minus the Hessian, by differences of the `slopes` at the origin."""
        columns = np.empty((len(slopes), len(slopes)))
        for j, unit in enumerate(np.eye(len(slopes))):
            largest = _PROBED_ROOM * self.room[j]
            size = largest if largest < math.inf else math.sqrt(_BEND)
            for _ in range(_MOST_RESCALINGS):
                columns[j] = (slopes - self.slopes(size * unit)) / size
                excess = abs(columns[j, j]) * size * size / (_BEND * weight)
                if excess < _BEND_TOLERANCE and (excess > 1 / _BEND_TOLERANCE or size == largest):
                    break
                size = min(size / math.sqrt(max(excess, _MOST_RESCALING**-2)), largest)
        return (columns + columns.T) / 2


def _newton_step(curvature: Array, slopes: Array, room: Array) -> Array:
    """Return a step that rises, even where the function is not concave."""
    # A slope toward a near bound counts as curvature, so that its coordinate goes at most about
    # halfway there, and does not hold the others back (Coleman and Li, 1996).
    braking = 2 * np.abs(slopes) / room
    sizes = np.abs(curvature.diagonal()) + braking
    is_curved = np.isfinite(sizes) & (sizes > 0)
    units, step = sizes[is_curved] ** -0.5, np.zeros_like(slopes)
    values, vectors = np.linalg.eigh(curvature[is_curved][:, is_curved] * units * units[:, None])
    metric = (vectors * np.maximum(np.abs(values), _FLAT)) @ vectors.T
    metric += np.diag(braking[is_curved] * units * units)
    step[is_curved] = units * np.linalg.solve(metric, units * slopes[is_curved])
    return step
