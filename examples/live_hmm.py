"""Learn a noisy signal's three levels, then follow new readings as they arrive.

The signal is simulated. Writes live_hmm.png in the current folder. Needs the plot extra.
"""

import numpy as np
from matplotlib.figure import Figure

from fastmix import GaussianHMM, plot

source = GaussianHMM(3)
source.startprob_ = np.full(3, 1 / 3)
source.transmat_ = np.full((3, 3), 0.01) + 0.97 * np.eye(3)
source.means_, source.covars_ = [[0], [2], [4]], [[1], [1], [1]]
past, _ = source.sample(5000, random_state=0)
readings, truth = source.sample(400, random_state=1)
readings[200:215] = np.nan  # the sensor drops out

model = GaussianHMM(3, random_state=0, missing="marginalize").fit(past)
level_of_state = model.means_[:, 0].argsort().argsort()  # a fit numbers its states in any order

paths = {"Truth": truth}
for lag in 0, 10:
    stream = model.stream(lag)
    answers = [stream.update(reading) for reading in readings] + [stream.flush()]
    path = level_of_state[np.concatenate(answers).argmax(axis=1)]
    paths[f"Lag of {lag} readings: {np.mean(path == truth):.0%} right"] = path
print(*list(paths)[1:], sep="\n")

figure = Figure(figsize=(10, 6), layout="constrained")
top, *lanes = figure.subplots(4, sharex=True, height_ratios=[2, 1, 1, 1])
top.plot(readings, color="0.3", linewidth=0.8)
top.set_title("Readings")
for ax, (title, path) in zip(lanes, paths.items(), strict=True):
    plot.states(path, names=["low", "middle", "high"], ax=ax).set_title(title)
    ax.label_outer()
figure.savefig("live_hmm.png", dpi=90)
