"""A simulated recording, for the demo, the tests and the benchmark."""

import os
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmix._extras import require
from fastmix._io.atomic import replacing
from fastmix._tables import write_csv
from fastmix.sensors._recording import GRAVITY, Recording


class _Activity(NamedTuple):
    pitch: float  # degrees
    steps_per_second: float
    bounce: float  # m/s²
    impact: float  # The second harmonic, relative to the first.
    sway: float  # m/s²


_ACTIVITIES = {
    "standing": _Activity(4, 0.3, 0.02, 0.0, 0.04),
    "walking": _Activity(8, 1.8, 2.4, 0.3, 1.0),
    "sitting": _Activity(62, 0.25, 0.02, 0.0, 0.02),
    "stairs": _Activity(20, 1.45, 3.2, 0.8, 1.9),
    "running": _Activity(14, 2.7, 8.5, 0.25, 2.6),
}
_CHANGE_SECONDS = 1.5
_SENSOR_NOISE = 0.04


def simulate_recording(
    seconds: float = 600.0, *, rate: float = 50.0, has_gravity: bool = True, random_state: Any = 0
) -> Recording:
    """Simulate a phone in a pocket during standing, walking, sitting, stairs and running.

    Bouts last 20 to 50 seconds, and every five bouts hold all five activities.

    Parameters
    ----------
    seconds : float, default=600.0
        The recording's length.
    rate : float, default=50.0
        Samples per second. The times jitter a little.
    has_gravity : bool, default=True
        Whether the signal includes gravity.
    random_state : int or Generator, default=0
        The seed.

    Returns
    -------
    Recording
        Named "simulated recording", with the true labels.
    """
    random = np.random.default_rng(random_state)
    n_rows = round(seconds * rate)
    time = (np.arange(n_rows) + random.uniform(0, 0.2, n_rows)) / rate
    signal, labels = np.empty((n_rows, 3)), np.empty(n_rows, object)
    first, pitch, last = 0, 0.0, ""
    while first < n_rows:
        order = [str(name) for name in random.permutation(list(_ACTIVITIES))]
        for name in order[::-1] if order[0] == last else order:
            rows = slice(first, first + round(random.uniform(20, 50) * rate))
            bout_time = time[rows] - first / rate
            signal[rows], pitch = _bout(_ACTIVITIES[name], bout_time, pitch, has_gravity, random)
            labels[rows], first, last = name, rows.stop, name
    return Recording("simulated recording", time, signal, labels, has_gravity)


def write_recording(recording: Recording, path: str | os.PathLike[str]) -> None:
    """Write a recording as CSV with phyphox's headings, and its labels if it has any."""
    kind = "Acceleration" if recording.has_gravity else "Linear Acceleration"
    columns: dict[str, Any] = {"Time (s)": recording.time.round(6)}
    for axis, values in zip("xyz", recording.acceleration.T, strict=True):
        columns[f"{kind} {axis} (m/s^2)"] = values.round(6)
    if recording.labels is not None:
        columns["Activity"] = recording.labels
    with replacing(path) as scratch:
        write_csv(require("pandas", "sensors").DataFrame(columns), scratch)


def _bout(
    activity: _Activity,
    time: NDArray[np.float64],
    last_pitch: float,
    has_gravity: bool,
    random: np.random.Generator,
) -> tuple[NDArray[np.float64], float]:
    """Return one bout's signal, and the pitch at which it ends."""

    def wander(size: float) -> NDArray[np.float64]:
        return size * np.interp(time, np.arange(0, 52, 2), random.normal(size=26))

    pitch = activity.pitch + random.normal(0, 1.5)
    eased = last_pitch + (pitch - last_pitch) * np.clip(time / _CHANGE_SECONDS, 0, 1)
    angle = np.radians(eased + wander(0.5))
    phase = 2 * np.pi * activity.steps_per_second * random.normal(1, 0.02) * time + wander(0.4)
    vigour = 1 + wander(0.08)
    up = activity.bounce * vigour * (np.sin(phase) + activity.impact * np.cos(2 * phase))
    forward = 0.4 * activity.bounce * vigour * np.sin(phase + 1)
    sideways = activity.sway * vigour * np.sin(phase / 2)
    up += GRAVITY * has_gravity
    cos, sin = np.cos(angle), np.sin(angle)
    signal = np.column_stack([sideways, up * cos - forward * sin, up * sin + forward * cos])
    return signal + random.normal(0, _SENSOR_NOISE + 0.1 * activity.bounce, signal.shape), pitch
