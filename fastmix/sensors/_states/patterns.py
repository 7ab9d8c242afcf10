"""The model of states that differ in their waveform."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from fastmix._io.expected import ArrayOf, check_holds
from fastmix.sensors._recording import Floats, Integers
from fastmix.sensors._states.filters import DILATIONS, TAPS, window_features, window_reach
from fastmix.sensors._states.signal import block_means

LONGEST_BLOCK, LONGEST_STEP = 16, 64


@dataclass(frozen=True)
class Patterns:
    """States as points in the whitened features. Arrays have a first axis for the channels."""

    block: int  # the rows that are averaged into one value
    step: int  # the values in a frame
    filters: Any
    centre: Any  # of the features
    scale: Any
    whitening: Any
    radius: float  # Longer vectors of whitened features are cut to this length.
    switch: float  # the squared distance that a change of state costs
    means: Any  # by channel, state and whitened feature
    typical: Any  # The same means in the scaled features, where anomalies are measured.
    usual: Floats  # each state's usual mean square there

    @property
    def hop(self) -> int:
        """The rows in a frame."""
        return self.block * self.step

    @property
    def reach(self) -> int:
        """The rows on each side of a frame that bear on it."""
        return self.block * window_reach(self.step)

    @property
    def n_states(self) -> int:
        """The number of states."""
        return len(self.usual)

    def with_states(self, states: Integers) -> "Patterns":
        """Return the model of only these states, in this order."""
        means, typical = self.means[:, states], self.typical[:, states]
        return replace(self, means=means, typical=typical, usual=self.usual[states])

    def judge(self, rows: Floats) -> tuple[Floats, Floats]:
        """Return each frame's score in each state, where a change costs one, and its anomaly."""
        scaled = window_features(block_means(rows, self.block), self.filters, self.step)
        scaled -= self.centre
        scaled /= self.scale
        present = ~np.isnan(scaled[..., 0])
        scaled[~present] = 0
        share = np.where(present.any(axis=0), present.mean(axis=0), np.nan)
        anomaly = np.sqrt(self._square_anomaly(scaled, present) / share)
        if self.n_states == 1:
            return np.zeros((len(share), 1)), anomaly
        points = scaled @ self.whitening
        points *= shortening(square_lengths(points) / np.fmax(share, 1e-9), self.radius)
        return _closeness(points, self.means, present) / self.switch, anomaly

    def _square_anomaly(self, scaled: Any, present: Any) -> Floats:
        """Measure from the nearest state, or from its blend with another.

        Features are means, so those of a window that spans a change lie between two states'.
        """
        squares = square_lengths(scaled)[:, None] - _closeness(scaled, self.typical, present)
        nearest = squares.argmin(axis=1)
        own, usual = squares.min(axis=1, keepdims=True), self.usual[nearest, None]
        apart = np.einsum("ct,ctk->tk", present, self._square_gaps[:, nearest]) + 1e-12
        blend = ((own - squares + apart) / (2 * apart)).clip(0, 1)
        to_blend = (own - blend**2 * apart).clip(0) / (usual + blend * (self.usual - usual))
        return np.minimum(to_blend, squares.clip(0) / self.usual).min(axis=1)

    @property
    def _square_gaps(self) -> Floats:
        return np.array([cdist(means, means, "sqeuclidean") for means in self.typical])

    def check(self, n_channels: int) -> None:
        """Raise unless the parameters, as from a file, fit together."""
        width = len(DILATIONS) * np.shape(self.filters)[-1] + 1
        check_holds(
            self,
            block=int,
            step=int,
            filters=ArrayOf((n_channels, len(DILATIONS), TAPS + 1, "filters"), "f"),
            centre=ArrayOf((n_channels, 1, width)),
            scale=ArrayOf((n_channels, 1, width), least=1e-30),
            whitening=ArrayOf((n_channels, width, width)),
            radius=float,
            switch=float,
            means=ArrayOf((n_channels, "states", width)),
            typical=ArrayOf((n_channels, "states", width)),
            usual=ArrayOf(("states",), least=1e-30),
        )
        in_range = 1 <= self.block <= LONGEST_BLOCK and 1 <= self.step <= LONGEST_STEP
        if not (in_range and self.radius > 0 and self.switch > 0 and self.filters.dtype == "f4"):
            raise ValueError("its time scale or its filters are invalid")


def square_lengths(points: Any) -> Any:
    """Return each frame's sum of squares, over its channels and features."""
    return np.einsum("ctf,ctf->t", points, points)


def shortening(squares: Any, radius: float) -> Any:
    """Return the factors that cut vectors to `radius`, so that no odd moment makes a state."""
    return (radius / np.sqrt(np.maximum(squares, radius**2))).astype(np.float32)[:, None]


def _closeness(points: Any, means: Any, present: Any) -> Floats:
    """Return minus the squared distances in the channels present, less the points' own squares."""
    products = (points @ means.transpose(0, 2, 1)).sum(axis=0, dtype=np.float64)
    return 2 * products - present.T @ np.einsum("ckf,ckf->ck", means, means)
