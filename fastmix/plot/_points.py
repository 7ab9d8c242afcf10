"""Components and principal axes, drawn over the data."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from fastmix._components import as_rows, composed_components, gaussian_components
from fastmix._estimator.frames import collected, labels_of
from fastmix._extras import require
from fastmix._reports.spreads import is_composed, named_columns
from fastmix.decomposition import PCA
from fastmix.plot._style import (
    MAX_NAMED_STATES,
    Names,
    axes_or_new,
    literal,
    state_colors,
    state_names,
    state_numbers,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# More points than this only hide each other and slow the drawing.
_MAX_POINTS = 20_000


def ellipses(
    model: Any,
    X: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    names: Names | None = None,
    n_std: float = 2.0,
    pca: PCA | None = None,
    legend: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw a model's components over its data, coloured by state.

    Above two dimensions the plot is in the plane of the first two principal components. In
    one, it shows each state's density over a histogram. States that hold no row are left out.

    Parameters
    ----------
    model : estimator
        A fitted Gaussian or Student mixture or HMM. A Student component shows the Gaussian of
        its scale matrix. Of a composed model, the columns of those families are drawn.
    X : array-like of shape (n_samples, n_features)
        The data. At most 20,000 rows are drawn, and none with a missing value.
    labels : array-like of shape (n_samples,), optional
        The state of each row. By default, ``model.predict(X)``.
    names : sequence or dict, optional
        A name for each state.
    n_std : float, default=2.0
        The ellipses' radius, in standard deviations.
    pca : PCA, optional
        A fitted projection, to share one plane among several plots.
    legend : bool, default=True
        Whether to name the states, if at most 20 are drawn.
    ax : matplotlib.axes.Axes, optional
        Where to draw.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.
    """
    model = getattr(model, "best_estimator_", model)
    X = collected(X)
    if is_composed(model):
        (weights, means, covariances), columns = composed_components(model)
        rows, is_named = named_columns(model, X, columns), model.frame_library_ is not None
        axis_names = [literal(name) if is_named else f"Column {name}" for name in columns]
        _check_columns(columns if is_named else [], pca)
    elif hasattr(model, "means_"):
        weights, means, covariances = gaussian_components(model)
        rows = _rows(X, means.shape[-1], model, pca)
        axis_names = _column_names(X, rows.shape[1])
    else:
        raise ValueError(f"This {type(model).__name__} is not fitted or has no means to draw.")
    assigned = state_numbers(model.predict(X) if labels is None else labels)
    if len(assigned) != len(rows) or assigned.max() >= len(means):
        raise ValueError(f"labels must give each of {len(rows)} rows a state below {len(means)}.")
    titles, colors = state_names(names, len(means)), state_colors(len(means))
    used, counts = np.unique(assigned, return_counts=True)
    drawn = _drawable(rows)
    points = rows[drawn]

    if pca is None and rows.shape[1] > 2:
        pca = PCA(2).fit(points)
    if pca is not None:
        origin, basis, axis_names = _principal_plane(pca, rows.shape[1])
        points, means = (points - origin) @ basis.T, (means - origin) @ basis.T
        covariances = basis @ covariances @ basis.T

    ax = axes_or_new(ax)
    if points.shape[1] == 1:
        edges = ax.hist(points[:, 0], bins=50, density=True, color="0.85")[1]
        grid = np.linspace(edges[0], edges[-1], 500)[:, None]
        for state, share in zip(used, counts / len(rows), strict=True):
            variances = covariances[state, :, 0, 0]
            bells = np.exp(-0.5 * (grid - means[state, :, 0]) ** 2 / variances)
            density = bells / np.sqrt(2 * np.pi * variances) @ weights[state]
            ax.plot(grid, share * density, color=colors[state])
        ax.set(xlabel=axis_names[0], ylabel="Density")
    else:
        _scatter(ax, points, colors[assigned[drawn]])
        for state in used:
            for mean, covariance in zip(means[state], covariances[state], strict=True):
                ax.add_patch(_ellipse(mean, covariance, n_std, colors[state]))
        ax.autoscale_view()
        ax.set(xlabel=axis_names[0], ylabel=axis_names[1])
    if legend and len(used) <= MAX_NAMED_STATES:
        patch = require("matplotlib.patches", "plot").Patch
        swatches = [patch(color=colors[state]) for state in used]
        ax.legend(swatches, [titles[state] for state in used], fontsize="small")
    return ax


def principal_axes(
    pca: PCA,
    X: ArrayLike,
    *,
    columns: tuple[int, int] = (0, 1),
    n_std: float = 2.0,
    ax: Axes | None = None,
) -> Axes:
    """Draw the first two principal axes, as arrows from the mean, over the points.

    Parameters
    ----------
    pca : PCA
        A fitted analysis.
    X : array-like of shape (n_samples, n_features)
        The data. At most 20,000 rows are drawn, and none with a missing value.
    columns : pair of int, default=(0, 1)
        The columns to put on the horizontal and vertical axes.
    n_std : float, default=2.0
        The arrows' length, in standard deviations.
    ax : matplotlib.axes.Axes, optional
        Where to draw.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.
    """
    check_is_fitted(pca)
    rows, pair = _rows(X, pca.n_features_in_, pca), list(columns)
    if len(pair) != 2 or not all(column in range(rows.shape[1]) for column in pair):
        raise ValueError(f"columns must be two numbers below {rows.shape[1]}, got {columns}.")

    ax = axes_or_new(ax)
    _scatter(ax, rows[_drawable(rows)][:, pair], "0.45")
    centre = pca.mean_[pair]
    for index, (name, color) in enumerate(zip(_component_names(pca), ("C3", "C0"), strict=False)):
        reach = n_std * np.sqrt(pca.explained_variance_[index])
        tip = centre + reach * pca.components_[index, pair]
        ax.plot(*np.transpose([centre, tip]), color=color, label=name)
        arrow = {"arrowstyle": "-|>", "color": color, "shrinkB": 0}
        ax.annotate("", tuple(tip), tuple(centre), arrowprops=arrow)
    axis_names = _column_names(X, rows.shape[1])
    ax.set(xlabel=axis_names[pair[0]], ylabel=axis_names[pair[1]])
    # Only equal scales show the axes at their true angles.
    ax.set_aspect("equal", adjustable="datalim")
    ax.legend(fontsize="small")
    return ax


def _rows(X: ArrayLike, n_features: int, *models: Any) -> np.ndarray:
    rows = as_rows(X)
    _check_columns(labels_of(X) or [], *models)
    if rows.shape[1] != n_features:
        raise ValueError(f"X has {rows.shape[1]} columns, but the model has {n_features}.")
    return rows


def _check_columns(columns: list[Any], *models: Any) -> None:
    for model in models:
        expected = list(getattr(model, "feature_names_in_", ()))
        if columns and expected and list(map(str, columns)) != expected:
            raise ValueError(f"X has the columns {columns}, but the model has {expected}.")


def _drawable(rows: np.ndarray) -> np.ndarray:
    """Return the indices of the complete rows, or of a fixed sample of them."""
    complete = np.flatnonzero(~np.isnan(rows).any(axis=1))
    if not len(complete):
        raise ValueError("Every row of X has a missing value; draw model.impute(X) instead.")
    if len(complete) <= _MAX_POINTS:
        return complete
    return np.random.default_rng(0).choice(complete, _MAX_POINTS, replace=False)


def _column_names(X: ArrayLike, n_features: int) -> list[str]:
    numbered = [f"Column {column}" for column in range(n_features)]
    return [literal(name) for name in labels_of(X) or numbered]


def _component_names(pca: PCA) -> list[str]:
    shares = pca.explained_variance_ratio_[:2]
    return [f"PC{rank} ({share:.1%} of variance)" for rank, share in enumerate(shares, start=1)]


def _principal_plane(pca: PCA, n_features: int) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Return the origin, basis and names of the first two columns of ``pca.transform``."""
    check_is_fitted(pca)
    if pca.n_features_in_ != n_features:
        raise ValueError(f"X has {n_features} columns, but pca has {pca.n_features_in_}.")
    variances = pca.explained_variance_[:2, None]
    scales = np.sqrt(np.where(pca.whiten & (variances > 0), variances, 1.0))
    return pca.mean_, pca.components_[:2] / scales, _component_names(pca)


def _scatter(ax: Axes, points: np.ndarray, color: Any) -> None:
    size = np.clip(4000 / len(points), 2, 30)
    ax.scatter(points[:, 0], points[:, 1], s=size, color=color, alpha=0.6, linewidths=0)


def _ellipse(mean: np.ndarray, covariance: np.ndarray, n_std: float, color: np.ndarray) -> Any:
    variances, directions = np.linalg.eigh(covariance)
    minor, major = 2 * n_std * np.sqrt(variances.clip(0))
    angle = np.degrees(np.arctan2(directions[1, 1], directions[0, 1]))
    return require("matplotlib.patches", "plot").Ellipse(
        mean, major, minor, angle=angle, facecolor=(*color, 0.1), edgecolor=0.7 * color, lw=1.5
    )
