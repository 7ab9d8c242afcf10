"""Plots of models, drawn on matplotlib axes. They need the ``plot`` extra.

Every function draws on `ax`, or on a new figure, and returns the axes. A state has the same
colour in every plot.
"""

from fastmix.plot._chains import signal, states, transition_matrix
from fastmix.plot._checks import densities, residual_autocorrelation, residual_quantiles
from fastmix.plot._criterion import criterion
from fastmix.plot._dynamics import durations, forecast, transition_curves
from fastmix.plot._points import ellipses, principal_axes
from fastmix.plot._style import literal, state_colors

__all__ = [
    "criterion",
    "densities",
    "durations",
    "ellipses",
    "forecast",
    "literal",
    "principal_axes",
    "residual_autocorrelation",
    "residual_quantiles",
    "signal",
    "state_colors",
    "states",
    "transition_curves",
    "transition_matrix",
]
