"""The formulas of the features: posture, strength, spectrum, shape and rhythm."""

import numpy as np
from numpy.typing import NDArray

from fastmix.sensors._recording import Floats
from fastmix.sensors._windows import RATE

Columns = dict[str, Floats]

TILT = ["tilt x", "tilt y", "tilt z"]
MOVEMENT, RHYTHM, REGULARITY, PACE = "movement (m/s²)", "rhythm (Hz)", "regularity", "pace (Hz)"
STRENGTH = "strength"
# Only the orientation-free scale uses these.
GAIT = ["vertical strength", "horizontal strength", "vertical skew", "vertical jerk skew"]
PERIODICITY = "periodicity"
# For people to read. The models do not see them.
DESCRIPTIVE = [MOVEMENT, RHYTHM, REGULARITY, PACE]
# The signal's deviation, in m/s², below which it is still, light and moderate movement.
MOVEMENT_LEVELS = (0.25, 1.2, 5.0)
STILL, LIGHT_MOVEMENT = MOVEMENT_LEVELS[:2]

_BANDS = {"0.3–1 Hz": 0.3, "1–2.5 Hz": 1.0, "2.5–5 Hz": 2.5, "5–10 Hz": 5.0, "10–25 Hz": 10.0}
# Shapes are divided by the deviation plus this, in m/s², so that noise has no shape.
SLIGHT = 0.5
_SLIGHT_JERK = SLIGHT / 3
_STEP_RATES = (1.2, 3.6)  # Hz, from slow stairs to a sprint. Strides are mostly slower.
_LEAST_STEP_SHARE = 0.15
_PERIODS = (0.3, 1.6)  # Seconds, from a quick step to a slow stride.


def describe_windows(samples: Floats, *, has_gravity: bool, has_gait: bool) -> Columns:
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
    gait: Columns = {}
    if has_gravity:
        up = mean / np.maximum(np.linalg.norm(mean, axis=0), 1e-9)
        vertical = np.einsum("aw,awn->wn", up, motion)
        columns |= dict(zip(TILT, up, strict=True))
        columns[STRENGTH] = np.log1p(np.linalg.norm(samples, axis=0).std(axis=1))
        upward = vertical.var(axis=1), np.diff(vertical).var(axis=1)
        bounce = _power(vertical)
        upward_bands = _band_power(bounce, len(ramp))
        columns |= _texture("vertical", *upward, upward_bands)
        rest = total**2 - upward[0], jerk_variance.sum(axis=0) - upward[1]
        columns |= _texture("horizontal", *rest, bands.sum(axis=0) - upward_bands)
        gait = _gait(motion, vertical, upward, total**2)
    else:
        bounce = power.sum(axis=0)
        columns[STRENGTH] = np.log1p(total)
        columns |= _faint_movement(np.sqrt(bands.sum(axis=0)))
        roughness = np.sqrt(jerk_variance) / (np.sqrt(variance) + SLIGHT)
        columns |= _by_axis("roughness", roughness)

    softened = variance + SLIGHT**2
    columns |= _by_axis("strength", np.log1p(np.sqrt(variance)))
    for a, b in [(0, 1), (0, 2), (1, 2)]:
        covariance = (motion[a] * motion[b]).mean(axis=1)
        columns[f"correlation {'xyz'[a]}{'xyz'[b]}"] = covariance / np.sqrt(
            softened[a] * softened[b]
        )
    columns |= _by_axis("skew", _skew(motion, variance, SLIGHT))
    columns |= _by_axis("jerk skew", _skew(jerk, jerk_variance, _SLIGHT_JERK))
    for band, amplitudes in zip(_BANDS, np.sqrt(bands).transpose(2, 0, 1), strict=True):
        columns |= _by_axis(f"share {band}", amplitudes / (total + SLIGHT))
    rhythm, regularity = _rhythm(power.sum(axis=0), len(ramp))
    columns |= {MOVEMENT: total, RHYTHM: rhythm, REGULARITY: regularity}
    if has_gait:
        columns |= gait | {PACE: _pace(bounce, len(ramp), rhythm)}
    return columns


def _gait(
    motion: Floats, vertical: Floats, upward: tuple[Floats, Floats], variance: Floats
) -> Columns:
    """Return orientation-free features. `upward` has the variances of `vertical` and its jerk."""
    shapes = [
        np.log1p(np.sqrt(upward[0])),
        np.log1p(np.sqrt((variance - upward[0]).clip(0))),
        _skew(vertical, upward[0], SLIGHT),
        _skew(np.diff(vertical), upward[1], _SLIGHT_JERK),
    ]
    width = motion.shape[2]
    # A long lag leaves too few pairs of samples to average.
    shortest, longest = (min(round(period * RATE), 5 * width // 8) for period in _PERIODS)
    lags = np.arange(shortest, longest + 1)
    spectrum = np.fft.rfft(motion, 2 * width)
    products = np.fft.irfft((spectrum.real**2 + spectrum.imag**2).sum(axis=0))[:, lags]
    periodicity = (products / (width - lags)).max(axis=1) / (variance + SLIGHT**2)
    return dict(zip(GAIT, shapes, strict=True)) | {PERIODICITY: periodicity}


def _by_axis(name: str, values: Floats) -> Columns:
    return {f"{name} {axis}": row for axis, row in zip("xyz", values, strict=True)}


def _skew(signal: Floats, variance: Floats, slight: float) -> Floats:
    third_moment = np.einsum("...n,...n,...n->...", signal, signal, signal) / signal.shape[-1]
    return third_moment / (variance + slight**2) ** 1.5


def _power(signal: Floats) -> Floats:
    """Return the variance at each frequency, along the last axis."""
    taper = np.hanning(signal.shape[-1])
    spectrum = np.fft.rfft(signal * taper)
    return (spectrum.real**2 + spectrum.imag**2) * (2 / (len(taper) * (taper @ taper)))


def _band_power(power: Floats, width: int) -> Floats:
    band = np.digitize(np.fft.rfftfreq(width, 1 / RATE), list(_BANDS.values())) - 1
    return power @ (band[:, None] == np.arange(len(_BANDS)))


def _texture(name: str, variance: Floats, jerk_variance: Floats, bands: Floats) -> Columns:
    size = np.sqrt(variance.clip(0)) + SLIGHT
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


def _rhythm(
    power: Floats, width: int, allowed: NDArray[np.bool_] | bool = True
) -> tuple[Floats, Floats]:
    """Return the strongest of the `allowed` frequencies, and the share of the variance near it."""
    peak = (power * allowed)[:, 1:-1].argmax(axis=1)[:, None] + np.arange(3)
    near = np.take_along_axis(power, peak, axis=1) + 1e-30
    frequency = np.average(peak, axis=1, weights=near) * RATE / width
    return frequency, near.sum(axis=1) / (power.sum(axis=1) + 1e-20)


def _pace(bounce: Floats, width: int, rhythm: Floats) -> Floats:
    """Return the rate of steps where the spectrum `bounce` shows any, and elsewhere `rhythm`.

    An arm or a thigh swings once a stride, but the whole body bounces at every step.
    """
    frequencies = np.fft.rfftfreq(width, 1 / RATE)
    is_step = (frequencies >= _STEP_RATES[0]) & (frequencies <= _STEP_RATES[1])
    rate, share = _rhythm(bounce, width, is_step)
    return np.where((share >= _LEAST_STEP_SHARE) & (rate >= _STEP_RATES[0]), rate, rhythm)
