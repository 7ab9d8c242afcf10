"""The report's page."""

from collections.abc import Callable
from functools import partial
from importlib import resources
from typing import TYPE_CHECKING, Any

import numpy as np

from fastmix import plot
from fastmix._extras import require
from fastmix._progress import progress_bar
from fastmix.sensors._recording import Recording
from fastmix.sensors._report import figures
from fastmix.sensors._report.canvas import NARROW, WIDE, data_uri, drawing
from fastmix.sensors._report.timeline import Timeline
from fastmix.sensors._windows import Windower

if TYPE_CHECKING:
    from fastmix.sensors._analysis import Analysis

_MODEL_TITLES = {
    "hmm": "Hidden Markov model",
    "gmm": "Gaussian mixture",
    "bayesian_gmm": "Bayesian mixture",
}
_MOST_LISTED = 200
_MOST_LABELS = 40


def render_report(analysis: "Analysis", progress: bool) -> str:
    """Return the report of an analysis as HTML."""
    jinja = require("jinja2", "sensors")
    environment = jinja.Environment(
        autoescape=True, undefined=jinja.StrictUndefined, trim_blocks=True
    )
    environment.filters |= {"duration": _duration, "percent": _percent, "count": "{:,}".format}
    template = resources.files(__package__).joinpath("template.html").read_text(encoding="utf-8")
    model, windows = analysis.segmenter.model_, analysis.windows
    axes = figures.axis_summaries(analysis)
    with drawing():
        planned = _plan_pictures(analysis, axes).items()
        pictures = {
            name: data_uri(draw()) for name, draw in progress_bar(planned, "Drawing", show=progress)
        }
    colors = (255 * plot.state_colors(model.n_states_)).round().astype(int)
    scored = "ari" in analysis.comparison
    return environment.from_string(template).render(
        analysis=analysis,
        model=model,
        titles=_MODEL_TITLES,
        pictures=pictures,
        colors=["#{:02x}{:02x}{:02x}".format(*color) for color in colors],
        axes=axes,
        quality=[
            _quality(r, analysis.segmenter.windower_) for r in analysis.recordings[:_MOST_LISTED]
        ],
        unusual=windows.loc[windows.groupby(windows.index // 8)["anomaly"].idxmax()].nlargest(
            5, "anomaly"
        ),
        confusions={
            name: analysis.confusion(name).head(_MOST_LABELS) for name in _MODEL_TITLES if scored
        },
        most_listed=_MOST_LISTED,
        most_labels=_MOST_LABELS,
    )


def _plan_pictures(
    analysis: "Analysis", axes: list[dict[str, Any]]
) -> dict[str, Callable[[], Any]]:
    timeline = Timeline(analysis)
    unscaled = analysis.features[analysis.scaled.columns]
    plan: dict[str, Callable[[], Any]] = {
        "distributions": partial(figures.distributions, axes),
        "boxes": partial(figures.axis_boxes, axes),
        "unscaled": partial(figures.feature_boxes, unscaled, "Before scaling"),
        "scaled": partial(figures.feature_boxes, analysis.scaled, "After scaling"),
        "correlations": partial(figures.correlations, analysis.scaled),
        "transitions": partial(figures.transitions, analysis),
    }
    close_up = timeline.close_up()
    for suffix, width in [("", WIDE), (" narrow", NARROW)]:
        plan["timeline" + suffix] = partial(timeline.over_signal, width)
        if close_up:
            plan["close-up" + suffix] = partial(timeline.over_signal, width, close_up)
    for name in _MODEL_TITLES:
        plan[f"{name} lanes"] = partial(timeline.lanes, NARROW + 0.6, name)
    if np.ptp(analysis.scaled.to_numpy(), axis=0).any():  # PCA needs windows that differ.
        plan["variance"] = partial(figures.explained_variance, analysis)
        plan |= {
            f"{name} pca": partial(figures.states_in_pca, analysis, name) for name in _MODEL_TITLES
        }
    if len(analysis.segmenter.model_.gains_):
        plan["evidence"] = partial(figures.evidence, analysis)
    return plan


def _quality(recording: Recording, windower: Windower) -> dict[str, Any]:
    time = recording.time
    breaks = np.array([rows.start for rows in windower.stretches(recording)[1:]], np.intp)
    paused = np.isin(breaks, np.searchsorted(time, recording.pauses, side="right"))
    gaps = (time[breaks] - time[breaks - 1])[~paused]
    return {
        "name": recording.name,
        "rows": recording.source.n_rows or len(time),
        "columns": recording.source.columns,
        "seconds": time[-1] - time[0],
        "rate": recording.rate,
        "repeats": np.count_nonzero(time[1:] == time[:-1]),
        "gaps": len(gaps),
        "gap_seconds": gaps.sum(),
        "pauses": np.count_nonzero(paused),
    }


def _duration(seconds: float) -> str:
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    if seconds < 3599.5:
        return "{} min {} s".format(*divmod(round(seconds), 60))
    return "{} h {} min".format(*divmod(round(seconds / 60), 60))


def _percent(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else ">99%" if 0.995 <= share < 1 else f"{share:.0%}"
