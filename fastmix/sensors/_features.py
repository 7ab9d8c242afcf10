"""Describing each window by a few numbers, and putting them on one scale."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from fastmix._extras import require
from fastmix.sensors._recording import Floats
from fastmix.sensors._windows import RATE, Windows

Columns = dict[str, Floats]

TILT = ["tilt x", "tilt y", "tilt z"]
# For people to read. The models do not see them.
DESCRIPTIVE = ["movement (m/s²)", "rhythm (Hz)", "regularity"]

_BANDS = {"0.3–1 Hz": 0.3, "1–2.5 Hz": 1.0, "2.5–5 Hz": 2.5, "5–10 Hz": 5.0, "10–25 Hz": 10.0}
# Shapes are divided by the deviation plus this, in m/s², so that noise has no shape.
_SLIGHT = 0.5
_BLOCK_SAMPLES = 1 << 18
_WEIGHTS = {"tilt": 2.5, "level": 1.5, "jerk skew": 0.7, "share": 0.5}
_SMALLEST_SCALE = 0.03


class WindowFeatures(TransformerMixin, BaseEstimator):
    """Describe each window's posture, strength of movement, spectrum and shape.

    With gravity, movement is split into vertical and horizontal, and the direction of gravity
    gives the posture. Without it, finer features of faint movement tell rest from stillness.

    Attributes
    ----------
    has_gravity_ : bool
        The kind of signal that was fitted. The other kind is refused.
    """

    def fit(self, X: Windows, y: None = None) -> Self:
        """Note whether the windows include gravity."""
        self.has_gravity_ = bool(X.has_gravity)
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
        blocks = [
            _describe(X.samples(slice(first, first + size)), X.has_gravity)
            for first in range(0, len(X), size)
        ]
        columns = {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}
        return require("pandas", "sensors").DataFrame(columns, index=X.index)


class FeatureScaler(TransformerMixin, BaseEstimator):
    """Standardise `WindowFeatures`, and weigh each kind by what it says about activities.

    Tilt is measured from the usual direction of gravity during movement, and compressed far
    from it: sitting and standing differ by a few degrees, two ways of lying by many.

    Attributes
    ----------
    columns_ : list of str
        The features that are kept: all but the three that only describe a state.
    upright_ : ndarray of shape (3,) or None
        The usual direction of gravity, if the signal includes it.
    mean_, scale_ : ndarray of shape (n_columns,)
        What is subtracted from each column, and what it is then divided by.
    """

    def fit(self, X: Any, y: None = None) -> Self:
        """Learn the scales from a data frame of features."""
        columns = [str(name) for name in X.columns if name not in DESCRIPTIVE]
        upright = None
        if TILT[0] in columns:
            movement = X[DESCRIPTIVE[0]].to_numpy()
            upright = _geometric_median(
                X[TILT].to_numpy(), (movement + 1e-6) / (movement + _SLIGHT)
            )
        values = _compressed(X[columns], upright)
        variance = values.var()
        if upright is not None:
            variance[TILT] = variance[TILT].mean()  # One scale, so that no axis is special.
        weights = [
            next((weight for kind, weight in _WEIGHTS.items() if name.startswith(kind)), 1.0)
            for name in columns
        ]
        self.columns_, self.upright_ = columns, upright
        self.mean_ = values.mean().to_numpy()
        self.scale_ = np.fmax(np.sqrt(variance.to_numpy()), _SMALLEST_SCALE) / weights
        return self

    def transform(self, X: Any) -> Any:
        """Return the scaled features as a data frame with the same index."""
        check_is_fitted(self)
        return (_compressed(X[self.columns_], self.upright_) - self.mean_) / self.scale_


def _compressed(features: Any, upright: Floats | None) -> Any:
    if upright is None:
        return features
    away = features[TILT].to_numpy() - upright
    away /= np.linalg.norm(away, axis=1, keepdims=True) + 0.5
    return features.assign(**dict(zip(TILT, away.T, strict=True)))


def _geometric_median(points: Floats, weights: Floats) -> Floats:
    centre = points.mean(axis=0)
    for _ in range(30):
        pull = weights / (np.linalg.norm(points - centre, axis=1) + 0.02)
        centre = np.average(points, axis=0, weights=pull)
    return centre


def _describe(samples: Floats, has_gravity: bool) -> Columns:
    """Return the features of windows with shape (3, n_windows, width)."""
    mean = samples.mean(axis=2)
    ramp = np.linspace(-1, 1, samples.shape[2])
    # A steady drift is a turning phone or a settling filter, not movement.
    motion = samples - mean[..., None] - (samples @ ramp / (ramp @ ramp))[..., None] * ramp
    jerk = np.diff(motion)
    variance, jerk_variance = motion.var(axis=2), jerk.var(axis=2)
    total = np.sqrt(variance.sum(axis=0))
    power = _power(motion)
    bands = _band_power(power, len(ramp))

    columns: Columns = {}
    if has_gravity:
        up = mean / np.maximum(np.linalg.norm(mean, axis=0), 1e-9)
        vertical = np.einsum("aw,awn->wn", up, motion)
        columns |= dict(zip(TILT, up, strict=True))
        columns["strength"] = np.log1p(np.linalg.norm(samples, axis=0).std(axis=1))
        upward = vertical.var(axis=1), np.diff(vertical).var(axis=1)
        upward_bands = _band_power(_power(vertical), len(ramp))
        columns |= _texture("vertical", *upward, upward_bands)
        rest = total**2 - upward[0], jerk_variance.sum(axis=0) - upward[1]
        columns |= _texture("horizontal", *rest, bands.sum(axis=0) - upward_bands)
    else:
        columns["strength"] = np.log1p(total)
        columns |= _faint_movement(np.sqrt(bands.sum(axis=0)))
        roughness = np.sqrt(jerk_variance) / (np.sqrt(variance) + _SLIGHT)
        columns |= _by_axis("roughness", roughness)

    softened = variance + _SLIGHT**2
    columns |= _by_axis("strength", np.log1p(np.sqrt(variance)))
    for a, b in [(0, 1), (0, 2), (1, 2)]:
        covariance = (motion[a] * motion[b]).mean(axis=1)
        columns[f"correlation {'xyz'[a]}{'xyz'[b]}"] = covariance / np.sqrt(
            softened[a] * softened[b]
        )
    columns |= _by_axis("skew", _third_moment(motion) / softened**1.5)
    columns |= _by_axis(
        "jerk skew", _third_moment(jerk) / (jerk_variance + (_SLIGHT / 3) ** 2) ** 1.5
    )
    for band, amplitudes in zip(_BANDS, np.sqrt(bands).transpose(2, 0, 1), strict=True):
        columns |= _by_axis(f"share {band}", amplitudes / (total + _SLIGHT))
    return columns | dict(
        zip(DESCRIPTIVE, (total, *_rhythm(power.sum(axis=0), len(ramp))), strict=True)
    )


def _by_axis(name: str, values: Floats) -> Columns:
    return {f"{name} {axis}": row for axis, row in zip("xyz", values, strict=True)}


def _third_moment(signal: Floats) -> Floats:
    return np.einsum("awn,awn,awn->aw", signal, signal, signal) / signal.shape[2]


def _power(signal: Floats) -> Floats:
    """Return the variance at each frequency, along the last axis."""
    taper = np.hanning(signal.shape[-1])
    spectrum = np.fft.rfft(signal * taper)
    return (spectrum.real**2 + spectrum.imag**2) * (2 / (len(taper) * (taper @ taper)))


def _band_power(power: Floats, width: int) -> Floats:
    band = np.digitize(np.fft.rfftfreq(width, 1 / RATE), list(_BANDS.values())) - 1
    return power @ (band[:, None] == np.arange(len(_BANDS)))


def _texture(name: str, variance: Floats, jerk_variance: Floats, bands: Floats) -> Columns:
    size = np.sqrt(variance.clip(0)) + _SLIGHT
    amplitudes = np.sqrt(bands.clip(0)).T / size
    columns = {f"{name} {band}": row for band, row in zip(_BANDS, amplitudes, strict=True)}
    return columns | {f"{name} roughness": np.sqrt(jerk_variance.clip(0)) / size}


def _faint_movement(amplitudes: Floats) -> Columns:
    """Tell a resting body, whose sway is slow, from a table, where there is only white noise."""
    total = np.linalg.norm(amplitudes, axis=1)
    columns = {"quietness": 0.03 / (total + 0.03)}
    for band, amplitude in zip(_BANDS, amplitudes.T, strict=True):
        columns[f"level {band}"] = np.log(amplitude + 0.002)
        columns[f"spectrum {band}"] = amplitude / (total + 0.001)
    return columns


def _rhythm(power: Floats, width: int) -> tuple[Floats, Floats]:
    """Return the strongest frequency, and the share of the variance near it."""
    peak = power[:, 1:-1].argmax(axis=1)[:, None] + np.arange(3)
    near = np.take_along_axis(power, peak, axis=1) + 1e-30
    frequency = np.average(peak, axis=1, weights=near) * RATE / width
    return frequency, near.sum(axis=1) / (power.sum(axis=1) + 1e-20)
