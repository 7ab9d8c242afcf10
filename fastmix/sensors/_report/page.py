"""The report's page."""

from collections.abc import Callable
from functools import partial
from importlib import resources
from typing import Any

import numpy as np

from fastmix._extras import require
from fastmix._io.long_arrays import pieces
from fastmix._progress import progress_bar
from fastmix.sensors._clock import duration_text, hours_text, time_text, zone_text
from fastmix.sensors._findings import Findings
from fastmix.sensors._recording import Recording
from fastmix.sensors._report import days, figures
from fastmix.sensors._report.canvas import NARROW, WIDE, data_uri, drawing
from fastmix.sensors._report.timeline import Timeline
from fastmix.sensors._windows import Windower

_MODEL_TITLES = {
    "hmm": "Hidden Markov model",
    "gmm": "Gaussian mixture",
    "bayesian_gmm": "Bayesian mixture",
}
_MOST_LISTED = 200
_MOST_LABELS = 40


def render_report(analysis: Findings, progress: bool) -> str:
    """Return the report of an analysis as HTML."""
    jinja = require("jinja2", "sensors")
    environment = jinja.Environment(
        autoescape=True, undefined=jinja.StrictUndefined, trim_blocks=True
    )
    environment.filters |= {
        "duration": duration_text,
        "hours": hours_text,
        "percent": _percent,
        "count": "{:,}".format,
    }
    template = resources.files(__package__).joinpath("template.html").read_text(encoding="utf-8")
    model, windows = analysis.segmenter.model_, analysis.windows
    axes = figures.axis_summaries(analysis)
    with drawing():
        planned = _plan_pictures(analysis, axes).items()
        pictures = {
            name: data_uri(draw()) for name, draw in progress_bar(planned, "Drawing", show=progress)
        }
    colors = {n: (255 * rgb).round().astype(int) for n, rgb in days.colors(analysis).items()}
    by_name = {recording.name: recording for recording in analysis.recordings}
    scored = "ari" in analysis.comparison
    return environment.from_string(template).render(
        analysis=analysis,
        model=model,
        titles=_MODEL_TITLES,
        pictures=pictures,
        names=analysis.activity_names,
        colors={number: "#{:02x}{:02x}{:02x}".format(*rgb) for number, rgb in colors.items()},
        when=lambda name, seconds: time_text(by_name[name], seconds),
        clocks=sorted({zone_text(r) for r in analysis.recordings if r.epoch is not None}),
        by_day=analysis.seconds_by("recording", "day"),
        by_hour=analysis.seconds_by("recording", "day", "hour"),
        most_drawn_days=days.MOST_DAYS,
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


def _plan_pictures(analysis: Findings, axes: list[dict[str, Any]]) -> dict[str, Callable[[], Any]]:
    timeline = Timeline(analysis)
    unscaled = analysis.features.filter(analysis.scaled.columns)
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
        if analysis.is_long:
            plan["days" + suffix] = partial(days.day_rows, analysis, width)
            plan["hours" + suffix] = partial(days.hours_of_day, analysis, width)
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
        "repeats": sum(np.sum(np.diff(time[rows]) == 0) for rows in pieces(time, overlap=1)),
        "gaps": len(gaps),
        "gap_seconds": gaps.sum(),
        "pauses": np.count_nonzero(paused),
    }


def _percent(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else ">99%" if 0.995 <= share < 1 else f"{share:.0%}"
