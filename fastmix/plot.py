"""Pictures of models, drawn on matplotlib axes. They need the ``plot`` extra.

Every function draws on `ax`, or on a new figure, and returns the axes. A state has the same
colour in every picture.
"""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_array, check_is_fitted

from fastmix._components import gaussian_components
from fastmix._extras import require
from fastmix.decomposition import PCA

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = [
    "criterion",
    "ellipses",
    "literal",
    "principal_axes",
    "state_colors",
    "states",
    "transition_matrix",
]

# More points than this only hide each other and slow the drawing.
_MAX_POINTS = 20_000
_MAX_NAMED_STATES = 20
_MAX_NUMBERED_STATES = 12
_CRITERION_LABELS = {"heldout": "−2 × held-out log-likelihood"}


def state_colors(n_states: int) -> np.ndarray:
    """Return the colours that the pictures give to states.

    Parameters
    ----------
    n_states : int
        The number of states. A state's colour does not depend on it.

    Returns
    -------
    ndarray of shape (n_states, 3)
        Red, green and blue, from 0 to 1. The colours repeat after 40 states.
    """
    maps = require("matplotlib", "plot").colormaps
    paired = maps["tab20"].colors
    palette = np.array([*paired[::2], *paired[1::2], *maps["tab20b"].colors])
    return palette[np.arange(n_states) % len(palette)]


def literal(text: object) -> str:
    """Escape text so that matplotlib shows it as written, not as a formula.

    Parameters
    ----------
    text : object
        A title, name or label.

    Returns
    -------
    str
        The text to hand to matplotlib.
    """
    return str(text).replace("$", r"\$")


def ellipses(
    model: Any,
    X: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    names: Sequence[object] | None = None,
    n_std: float = 2.0,
    pca: PCA | None = None,
    legend: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw a model's components over its data, coloured by state.

    Above two dimensions the picture is in the plane of the first two principal components. In
    one, it shows each state's density over a histogram. States that hold no row are left out.

    Parameters
    ----------
    model : estimator
        A fitted Gaussian or Student mixture or HMM. A Student component shows the Gaussian of
        its scale matrix.
    X : array-like of shape (n_samples, n_features)
        The data. At most 20,000 rows are drawn, and none with a missing value.
    labels : array-like of shape (n_samples,), optional
        The state of each row. By default, ``model.predict(X)``.
    names : sequence, optional
        A name for each state.
    n_std : float, default=2.0
        The ellipses' radius, in standard deviations.
    pca : PCA, optional
        A fitted projection, to share one plane among several pictures.
    legend : bool, default=True
        Whether to name the states, if at most 20 are drawn.
    ax : matplotlib.axes.Axes, optional
        Where to draw.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.
    """
    if not hasattr(model, "means_"):
        raise ValueError(f"This {type(model).__name__} is not fitted or has no means to draw.")
    weights, means, covariances = gaussian_components(model)
    rows = _rows(X, means.shape[-1])
    assigned = _state_numbers(model.predict(X) if labels is None else labels)
    if len(assigned) != len(rows) or assigned.max() >= len(means):
        raise ValueError(f"labels must give each of {len(rows)} rows a state below {len(means)}.")
    titles, colors = _state_names(names, len(means)), state_colors(len(means))
    used, counts = np.unique(assigned, return_counts=True)
    drawn = _drawable(rows)
    points, axis_names = rows[drawn], _column_names(X, rows.shape[1])

    if pca is None and rows.shape[1] > 2:
        pca = PCA(2).fit(points)
    if pca is not None:
        origin, basis, axis_names = _principal_plane(pca, rows.shape[1])
        points, means = (points - origin) @ basis.T, (means - origin) @ basis.T
        covariances = basis @ covariances @ basis.T

    ax = _axes(ax)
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
    if legend and len(used) <= _MAX_NAMED_STATES:
        patch = require("matplotlib.patches", "plot").Patch
        swatches = [patch(color=colors[state]) for state in used]
        ax.legend(swatches, [titles[state] for state in used], fontsize="small")
    return ax


def states(
    labels: ArrayLike,
    times: ArrayLike | None = None,
    *,
    ends: ArrayLike | None = None,
    names: Sequence[object] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw states against time, with a lane for each state and a bar for each run.

    Parameters
    ----------
    labels : array-like of shape (n_samples,)
        The state of each row.
    times : array-like of shape (n_samples,), optional
        When each row starts, as rising numbers or datetimes. By default, the row's number.
    ends : array-like of shape (n_samples,), optional
        When each row ends; time that no row covers stays blank. By default a row lasts until
        the next one.
    names : sequence, optional
        A name for each state.
    ax : matplotlib.axes.Axes, optional
        Where to draw.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.
    """
    path = _state_numbers(labels)
    titles = _state_names(names, max(path.max() + 1, 0 if names is None else len(names)))
    starts, stops = _intervals(times, ends, len(path))
    breaks = np.flatnonzero((path[1:] != path[:-1]) | (stops[:-1] < starts[1:])) + 1
    first, last = np.r_[0, breaks], np.r_[breaks, len(path)] - 1

    ax = _axes(ax)
    with require("matplotlib", "plot").rc_context({"date.converter": "concise"}):
        ax.xaxis.update_units(starts)
    left, right = ax.convert_xunits(starts[first]), ax.convert_xunits(stops[last])
    lane = path[first]
    corners = [[left, lane - 0.4], [right, lane - 0.4], [right, lane + 0.4], [left, lane + 0.4]]
    bars = require("matplotlib.collections", "plot").PolyCollection(
        np.transpose(corners, (2, 0, 1)), color=state_colors(len(titles))[lane], linewidth=0.3
    )
    ax.add_collection(bars)
    ax.set(xlabel="Row" if times is None else "Time", ylim=(len(titles) - 0.5, -0.5))
    ax.set_xlim(left.min(), right.max())
    if len(titles) <= _MAX_NAMED_STATES:
        ax.set_yticks(range(len(titles)), titles)
    return ax


def transition_matrix(
    model: Any, *, names: Sequence[object] | None = None, ax: Axes | None = None
) -> Axes:
    """Draw transition probabilities as a heat map.

    Parameters
    ----------
    model : estimator or array-like of shape (n_states, n_states)
        A fitted HMM, or its matrix.
    names : sequence, optional
        A name for each state.
    ax : matplotlib.axes.Axes, optional
        Where to draw.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.
    """
    if hasattr(model, "fit") and not hasattr(model, "transmat_"):
        raise ValueError(f"This {type(model).__name__} is not fitted or has no transitions.")
    matrix = check_array(getattr(model, "transmat_", model), input_name="transmat_")
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"A transition matrix must be square, got shape {matrix.shape}.")
    titles = _state_names(names, len(matrix))

    ax = _axes(ax)
    # A square-root scale keeps rare moves visible beside a diagonal near one.
    scale = require("matplotlib.colors", "plot").PowerNorm(0.5, vmin=0, vmax=1)
    image = ax.imshow(matrix, cmap="Blues", norm=scale)
    ax.set(xlabel="To", ylabel="From")
    if len(matrix) <= _MAX_NAMED_STATES:
        ax.set_xticks(range(len(matrix)), titles, rotation=45, ha="right", rotation_mode="anchor")
        ax.set_yticks(range(len(matrix)), titles)
    if len(matrix) > _MAX_NUMBERED_STATES:
        ax.figure.colorbar(image, ax=ax, label="Probability")
        return ax
    for (row, column), value in np.ndenumerate(matrix):
        text = "0" if value == 0 else "<.01" if value < 0.005 else f"{value:.2f}"
        color = "white" if value > 0.4 else "black"
        ax.text(column, row, text, ha="center", va="center", color=color, fontsize="small")
    return ax


def criterion(selector: Any, *, parameter: str = "n_components", ax: Axes | None = None) -> Axes:
    """Draw a selection's criterion against one parameter, and ring the chosen candidate.

    Each setting of the other parameters has a line. Rejected candidates leave gaps.

    Parameters
    ----------
    selector : ModelSelector
        A fitted selector.
    parameter : str, default="n_components"
        The parameter of the grid to put on the horizontal axis.
    ax : matplotlib.axes.Axes, optional
        Where to draw.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.
    """
    check_is_fitted(selector)
    if not all(parameter in row["params"] for row in selector.table_):
        raise ValueError(f"Not every candidate sets {parameter!r}; pass parameter= one that does.")
    numeric = all(isinstance(row["params"][parameter], Real) for row in selector.table_)
    position = float if numeric else literal
    lines: dict[str, list[tuple[Any, float]]] = {}
    for row in selector.table_:
        others = (f"{name}={value}" for name, value in row["params"].items() if name != parameter)
        value = row[selector.criterion] if row["status"] == "ok" else np.nan
        lines.setdefault(", ".join(others), []).append((position(row["params"][parameter]), value))

    ax = _axes(ax)
    for label, points in lines.items():
        x, y = zip(*(sorted(points) if numeric else points), strict=True)
        ax.plot(x, y, marker="o", markersize=4, label=literal(label))
    chosen = position(selector.best_params_[parameter])
    ax.plot(chosen, selector.best_score_, "ko", markersize=13, fillstyle="none", label="chosen")
    if numeric:
        ax.locator_params(axis="x", integer=True)
    title = _CRITERION_LABELS.get(selector.criterion, selector.criterion.upper())
    ax.set(xlabel=literal(parameter), ylabel=f"{title} (lower is better)")
    ax.legend(fontsize="small")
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
    rows, pair = _rows(X, pca.n_features_in_), list(columns)
    if len(pair) != 2 or not all(column in range(rows.shape[1]) for column in pair):
        raise ValueError(f"columns must be two numbers below {rows.shape[1]}, got {columns}.")

    ax = _axes(ax)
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


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    return require("matplotlib.pyplot", "plot").subplots(layout="constrained")[1]


def _rows(X: ArrayLike, n_features: int) -> np.ndarray:
    rows = check_array(X, ensure_all_finite="allow-nan", input_name="X")
    if rows.shape[1] != n_features:
        raise ValueError(f"X has {rows.shape[1]} columns, but the model has {n_features}.")
    return rows


def _drawable(rows: np.ndarray) -> np.ndarray:
    """Return the indices of the complete rows, or of a fixed sample of them."""
    complete = np.flatnonzero(~np.isnan(rows).any(axis=1))
    if not len(complete):
        raise ValueError("Every row of X has a missing value; draw model.impute(X) instead.")
    if len(complete) <= _MAX_POINTS:
        return complete
    return np.random.default_rng(0).choice(complete, _MAX_POINTS, replace=False)


def _state_numbers(labels: ArrayLike) -> np.ndarray:
    numbers = np.asarray(labels)
    if numbers.ndim != 1 or not numbers.size or numbers.dtype.kind not in "iu" or numbers.min() < 0:
        raise ValueError("labels must be a flat, non-empty list of whole numbers, 0 or more.")
    return numbers.astype(np.intp)


def _state_names(names: Sequence[object] | None, n_states: int) -> list[str]:
    if names is None:
        return [f"State {state}" for state in range(n_states)]
    if len(names) != n_states:
        raise ValueError(f"There are {n_states} states but {len(names)} names.")
    return [literal(name) for name in names]


def _column_names(X: ArrayLike, n_features: int) -> list[str]:
    numbered = [f"Column {column}" for column in range(n_features)]
    return [literal(name) for name in getattr(X, "columns", numbered)]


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


def _intervals(
    times: ArrayLike | None, ends: ArrayLike | None, n_rows: int
) -> tuple[np.ndarray, np.ndarray]:
    starts = np.arange(n_rows) if times is None else np.asarray(times)
    if starts.shape != (n_rows,) or not (starts[1:] >= starts[:-1]).all():
        raise ValueError(f"times must hold {n_rows} rising values, one for each label.")
    if ends is None:
        last_step = starts[-1] - starts[-2] if n_rows > 1 else 1
        return starts, np.append(starts[1:], starts[-1] + last_step)
    stops = np.asarray(ends)
    if stops.shape != (n_rows,) or not (stops >= starts).all():
        raise ValueError(f"ends must hold {n_rows} values, none before its row's start.")
    return starts, stops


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
