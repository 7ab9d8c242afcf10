"""A simulated wrist in daily life: mostly still, in ever new postures."""

import numpy as np
from scipy.spatial.transform import Rotation

GRAVITY = 9.80665
NOISE = 0.04
# Steps a second, then the bounce, its second harmonic and the arm's swing in m/s².
GAITS = {
    "walking": (1.8, 2.2, 0.5, 1.8),
    "running": (2.7, 8.0, 2.0, 5.0),
    "cycling": (1.3, 0.6, 0.2, 0.3),
}
# The odds of each kind of bout while awake, and its longest length in seconds.
BOUTS = {
    "still": (0.55, 420),
    "fidgeting": (0.25, 120),
    "walking": (0.14, 200),
    "cycling": (0.03, 300),
    "running": (0.03, 240),
}


def simulate_hour(random, rate, doing="awake"):
    """Return the acceleration in m/s² and the labels of an hour "awake", "asleep" or "off"."""
    n_rows = 3600 * rate
    signal, labels = np.empty((n_rows, 3)), np.empty(n_rows, object)
    first = 0
    while first < n_rows:
        if doing == "awake":
            name = str(random.choice(list(BOUTS), p=[odds for odds, _ in BOUTS.values()]))
            seconds = random.uniform(0.2, 1) * BOUTS[name][1]
        elif doing == "asleep":
            name, seconds = "still", random.uniform(300, 1500)
        else:
            name, seconds = "off", 3600
        rows = slice(first, min(first + int(seconds * rate), n_rows))
        signal[rows] = _bout(name, np.arange(rows.stop - first) / rate, random)
        labels[rows], first = name, rows.stop
    return signal + random.normal(0, NOISE, signal.shape), labels


def _bout(name, time, random):
    def wander(size, seconds):
        knots = np.arange(0, time[-1] + 2 * seconds, seconds)
        return size * np.interp(time, knots, random.normal(size=len(knots)))

    signal = np.tile([0, 0, GRAVITY], (len(time), 1))
    if name == "off":
        return signal
    if name == "fidgeting":
        signal += (
            np.column_stack([wander(0.5, 0.15) for _ in "xyz"]) * (1 + wander(0.3, 3))[:, None]
        )
    if name not in GAITS:
        return Rotation.from_rotvec(random.normal(0, 1, 3)).apply(signal)
    steps, bounce, impact, swing = GAITS[name]
    phase = 2 * np.pi * steps * random.normal(1, 0.04) * time + wander(0.4, 2)
    signal[:, 2] += (bounce * np.sin(phase) + impact * np.cos(2 * phase)) * (1 + wander(0.1, 2))
    signal[:, 0] += swing * np.sin(phase / 2)
    signal += random.normal(0, 1.2 if name == "cycling" else 0.1 * bounce, signal.shape)
    hanging = np.array([0.3 if name == "cycling" else 1.4, 0, 0])
    return Rotation.from_rotvec(hanging + random.normal(0, 0.2, 3)).apply(signal)
