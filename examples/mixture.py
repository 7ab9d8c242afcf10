"""Find how many clusters simulated data have, then find them again among outliers.

Writes mixture.png in the current folder. Needs the plot extra.
"""

import numpy as np
from matplotlib.figure import Figure

from fastmix import plot
from fastmix.mixture import BayesianGaussianMixture, GaussianMixture, StudentMixture

rng = np.random.default_rng(0)
centres = [[0, 0], [7, 1], [2, 7]]
shapes = [[[1.2, 0.6], [0, 0.6]], [[0.6, 0], [0, 1.3]], [[1.2, -0.5], [0, 0.6]]]
clusters = [c + rng.normal(size=(500, 2)) @ s for c, s in zip(centres, shapes, strict=True)]
clean = np.concatenate(clusters)
dirty = np.concatenate([clean, rng.uniform(-60, 60, size=(30, 2))])

bayesian = BayesianGaussianMixture(n_components=8, random_state=0)
cases = {
    "Bayesian, offered 8 components": (bayesian, clean),
    "Gaussian, with 2% far outliers": (GaussianMixture(3, random_state=0), dirty),
    "Student, with the same outliers": (StudentMixture(3, random_state=0), dirty),
}
figure = Figure(figsize=(12, 4), layout="constrained")
for ax, (title, (model, X)) in zip(figure.subplots(1, 3), cases.items(), strict=True):
    model.fit(X)
    print(f"{title}: weights {np.sort(model.weights_)[::-1].round(2)}")
    plot.ellipses(model, X, legend=False, ax=ax)
    ax.set(title=title, xlim=(-6, 12), ylim=(-5, 12))
figure.savefig("mixture.png", dpi=90)
