"""Choose a mixture for simulated data, draw the evidence, and save the model.

Writes model_selection.png and best_mixture.npz in the current folder. Needs the plot extra.
"""

import numpy as np
from matplotlib.figure import Figure

import fastmix
from fastmix import plot
from fastmix.decomposition import PCA
from fastmix.selection import ModelSelector

rng = np.random.default_rng(0)
centres, sizes = [[0, 0, 0], [6, 3, 1], [2, 8, -2]], [300, 200, 100]
X = np.concatenate(
    [
        centre + rng.normal(size=(size, 3)) @ rng.normal(scale=0.8, size=(3, 3))
        for centre, size in zip(centres, sizes, strict=True)
    ]
)

grid = {"n_components": range(1, 7), "covariance_type": ["full", "tied", "diag", "spherical"]}
selector = ModelSelector(fastmix.GaussianMixture(random_state=0), grid).fit(X)
print(f"Chosen: {selector.best_params_}, BIC {selector.best_score_:.1f}")
for row in selector.table_:
    if row["status"] != "ok":
        print(f"Rejected: {row['params']}: {row['reason']}")

figure = Figure(figsize=(13, 4), layout="constrained")
left, middle, right = figure.subplots(1, 3)
plot.criterion(selector, ax=left)
plot.ellipses(selector.best_estimator_, X, ax=middle)
plot.principal_axes(PCA().fit(X[:, :2]), X[:, :2], ax=right)
figure.savefig("model_selection.png", dpi=90)

fastmix.save(selector.best_estimator_, "best_mixture.npz")
print("Weights after reloading:", fastmix.load("best_mixture.npz").weights_.round(3))
