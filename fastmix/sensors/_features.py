"""Describing each window by a few numbers, and putting them on one scale."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from fastmix._extras import require
from fastmix._io.expected import ArrayOf, Names, check_holds
from fastmix.sensors._descriptors import (
    DESCRIPTIVE,
    GAIT,
    LIGHT_MOVEMENT,
    MOVEMENT,
    PERIODICITY,
    SLIGHT,
    TILT,
    describe_windows,
)
from fastmix.sensors._recording import Floats
from fastmix.sensors._windows import Windows

_BLOCK_SAMPLES = 1 << 18
_WEIGHTS = {"tilt": 2.5, "level": 1.5, "jerk skew": 0.7, "share": 0.5}
_SMALLEST_SCALE = 0.03
_NEAR_UPRIGHT = 0.5  # About 30°. Tilt further from upright than this is compressed.

_LEAN = "lean"  # The distance from a recording's own upright.
# The orientation-free scale's weights, by the start of a feature's name.
_FREE_WEIGHTS = {
    PERIODICITY: 4.0,
    **dict.fromkeys([_LEAN, *GAIT], 2.0),
    **dict.fromkeys(["tilt", "strength ", "correlation", "skew", "jerk skew"], 0.5),
}
_FEWEST_MOVING_WINDOWS = 10


class WindowFeatures(TransformerMixin, BaseEstimator):
    """Describe each window's posture, strength of movement, spectrum and shape.

    With gravity, movement is split into vertical and horizontal, and the direction of gravity
    gives the posture. Without it, finer features of faint movement tell rest from stillness.

    Attributes
    ----------
    has_gravity_ : bool
        The kind of signal that was fitted. The other kind is refused.
    has_gait_ : bool
        Whether the features include the pace, periodicity and vertical shape of movement. They
        do unless the model was saved without them.

    Examples
    --------
    >>> from fastmix.sensors import Windower, WindowFeatures, simulate_recording
    >>> windows = Windower().fit_transform([simulate_recording(60)])
    >>> WindowFeatures().fit_transform(windows).shape  # windows and features
    (45, 52)
    """

    has_gait_ = False

    def fit(self, X: Windows, y: None = None) -> Self:
        """Note whether the windows include gravity."""
        self.has_gravity_, self.has_gait_ = bool(X.has_gravity), True
        return self

    def transform(self, X: Windows) -> Any:
        """Return a data frame with a row for each window, indexed as the windows are."""
        check_is_fitted(self)
        if X.has_gravity != self.has_gravity_:
            has, had = ("with", "without") if X.has_gravity else ("without", "with")
            raise ValueError(
                f"{X.index[0][0]}: it was recorded {has} gravity, but the model is for "
                f"recordings {had} it."
            )
        size = max(1, _BLOCK_SAMPLES // X.width)
        for first in range(0, len(X), size):
            block = slice(first, first + size)
            columns = describe_windows(
                X.samples(block), has_gravity=X.has_gravity, has_gait=self.has_gait_
            )
            if first == 0:
                values = np.empty((len(columns), len(X)))
            values[:, block] = list(columns.values())
        pandas = require("pandas", "sensors")
        return pandas.DataFrame(values.T, index=X.index, columns=list(columns), copy=False)

    def _check_loaded(self) -> None:
        check_holds(self, has_gravity_=bool, has_gait_=bool)


class FeatureScaler(TransformerMixin, BaseEstimator):
    """Standardise `WindowFeatures`, and weigh each kind by what it says about activities.

    Tilt is measured from the usual direction of gravity during movement, and compressed far
    from it: sitting and standing differ by a few degrees, two ways of lying by many.

    Parameters
    ----------
    orientation_free : bool, default=False
        Whether to rely on features that hardly depend on how the sensor sits, as is needed for
        several people or whole days. Posture is then mainly each recording's lean from its own
        upright. The signal must include gravity.

    Attributes
    ----------
    columns_ : list of str
        The features that are kept.
    upright_ : ndarray of shape (3,) or None
        The usual direction of gravity, if the signal includes it.
    mean_, scale_ : ndarray of shape (n_columns,)
        What is subtracted from each column, and what it is then divided by.

    Examples
    --------
    >>> from fastmix.sensors import FeatureScaler, Windower, WindowFeatures, simulate_recording
    >>> windows = Windower().fit_transform([simulate_recording(60)])
    >>> FeatureScaler().fit_transform(WindowFeatures().fit_transform(windows)).shape
    (45, 43)
    """

    orientation_free = False  # A pickle may be older than this parameter.

    def __init__(self, *, orientation_free: bool = False) -> None:
        self.orientation_free = orientation_free

    def fit(self, X: Any, y: None = None) -> Self:
        """Learn the scales from a data frame of features."""
        columns = [str(name) for name in X.columns if name not in DESCRIPTIVE]
        upright = _upright(X) if TILT[0] in columns else None
        if self.orientation_free:
            if PERIODICITY not in columns:
                raise ValueError("orientation_free needs the features of a signal with gravity.")
            columns = [name for name in (*columns, _LEAN) if not name.startswith("share")]
            weights = [_weight(name, _FREE_WEIGHTS) for name in columns]
        else:
            columns = [name for name in columns if name not in (*GAIT, PERIODICITY)]
            weights = [_weight(name, _WEIGHTS) for name in columns]
        values = self._unscaled(X, columns, upright)
        variance = values.var()
        if upright is not None:
            variance[TILT] = variance[TILT].mean()  # One scale, so that no axis is special.
        self.columns_, self.upright_ = columns, upright
        self.mean_ = values.mean().to_numpy()
        self.scale_ = np.fmax(np.sqrt(variance.to_numpy()), _SMALLEST_SCALE) / weights
        return self

    def transform(self, X: Any) -> Any:
        """Return the scaled features as a data frame with the same index."""
        check_is_fitted(self)
        derived = [_LEAN] if self.orientation_free else []
        if absent := [name for name in self.columns_ if name not in [*X.columns, *derived]]:
            raise ValueError(f"X lacks the feature {absent[0]!r}, which the scaler was fitted to.")
        values = np.array(self._unscaled(X, self.columns_, self.upright_), np.float64, order="C")
        values -= self.mean_
        values /= self.scale_
        pandas = require("pandas", "sensors")
        return pandas.DataFrame(values, index=X.index, columns=self.columns_, copy=False)

    def _check_loaded(self) -> None:
        has_tilt = set(TILT) <= set(self.columns_)
        check_holds(
            self,
            columns_=Names("columns"),
            mean_=ArrayOf(("columns",)),
            scale_=ArrayOf(("columns",)),
            upright_=ArrayOf((3,)) if has_tilt else type(None),
        )

    def _unscaled(self, X: Any, columns: list[str], upright: Floats | None) -> Any:
        if self.orientation_free and upright is not None:
            distance = np.linalg.norm(X[TILT].to_numpy() - own_uprights(X, upright), axis=1)
            return X.assign(**{_LEAN: distance / (distance + _NEAR_UPRIGHT)})[columns]
        return _compressed(X[columns], upright)


def is_orientation_free(name: str) -> bool:
    """Return whether a feature stays the same however the sensor is turned."""
    return name.startswith(("vertical", "horizontal")) or name in ("strength", PERIODICITY)


def own_uprights(features: Any, default: Floats) -> Floats:
    """Return, for each window, its recording's direction of gravity during clear movement."""
    uprights = np.tile(default, (len(features), 1))
    posture = features[[*TILT, MOVEMENT]]
    is_moving = posture[MOVEMENT].to_numpy() >= LIGHT_MOVEMENT
    for rows in posture.groupby(level="recording", sort=False).indices.values():
        moving = rows[is_moving[rows]]
        if len(moving) >= _FEWEST_MOVING_WINDOWS:
            uprights[rows] = _upright(posture.iloc[moving])
    return uprights


def _weight(name: str, weights: dict[str, float]) -> float:
    return next((weight for kind, weight in weights.items() if name.startswith(kind)), 1.0)


def _upright(features: Any) -> Floats:
    """Return the usual direction of gravity, weighing windows by their movement."""
    movement = features[MOVEMENT].to_numpy()
    return _geometric_median(features[TILT].to_numpy(), (movement + 1e-6) / (movement + SLIGHT))


def _compressed(features: Any, upright: Floats | None) -> Any:
    if upright is None:
        return features
    away = features[TILT].to_numpy() - upright
    away /= np.linalg.norm(away, axis=1, keepdims=True) + _NEAR_UPRIGHT
    return features.assign(**dict(zip(TILT, away.T, strict=True)))


def _geometric_median(points: Floats, weights: Floats) -> Floats:
    centre = points.mean(axis=0)
    for _ in range(30):
        pull = weights / (np.linalg.norm(points - centre, axis=1) + 0.02)
        centre = np.average(points, axis=0, weights=pull)
    return centre
