"""The report on activities."""

from functools import partial
from typing import Any

import numpy as np

from fastmix._io.long_arrays import pieces
from fastmix.sensors._clock import time_text, zone_text
from fastmix.sensors._findings import Findings
from fastmix.sensors._recording import Recording
from fastmix.sensors._report import days, figures
from fastmix.sensors._report.canvas import NARROW, WIDE, Plan, draw_all
from fastmix.sensors._report.html import MOST_LISTED, render
from fastmix.sensors._report.timeline import Timeline, Trace
from fastmix.sensors._windows import Windower

_MODEL_TITLES = {
    "hmm": "Hidden Markov model",
    "gmm": "Gaussian mixture",
    "bayesian_gmm": "Bayesian mixture",
}
_CLOSE_UP_SECONDS = 600.0
_MOST_LABELS = 40


def render_report(analysis: Findings, progress: bool) -> str:
    """Return the report of an analysis as HTML."""
    model, windows = analysis.segmenter.model_, analysis.windows
    axes = figures.axis_summaries(analysis)
    by_name = {recording.name: recording for recording in analysis.recordings}
    scored = "ari" in analysis.comparison
    return render(
        "activities.html",
        analysis,
        model=model,
        titles=_MODEL_TITLES,
        pictures=draw_all(_plan_pictures(analysis, axes), progress),
        when=lambda name, seconds: time_text(by_name[name], seconds),
        clocks=sorted({zone_text(r) for r in analysis.recordings if r.epoch is not None}),
        axes=axes,
        quality=[
            _quality(r, analysis.segmenter.windower_) for r in analysis.recordings[:MOST_LISTED]
        ],
        unusual=windows.loc[windows.groupby(windows.index // 8)["anomaly"].idxmax()].nlargest(
            5, "anomaly"
        ),
        confusions={
            name: analysis.confusion(name).head(_MOST_LABELS) for name in _MODEL_TITLES if scored
        },
        most_labels=_MOST_LABELS,
    )


def _plan_pictures(analysis: Findings, axes: list[dict[str, Any]]) -> Plan:
    axes_titles = {axis: f"{name} (m/s²)" for axis, name in enumerate("xyz")}
    timeline = Timeline(_traces(analysis), axes_titles, analysis.state_names)
    runs = {name: timeline.placed(analysis.segments_of(name)) for name in _MODEL_TITLES}
    unscaled = analysis.features.filter(analysis.scaled.columns)
    plan: Plan = {
        "distributions": partial(figures.distributions, axes),
        "boxes": partial(figures.axis_boxes, axes),
        "unscaled": partial(figures.feature_boxes, unscaled, "Before scaling"),
        "scaled": partial(figures.feature_boxes, analysis.scaled, "After scaling"),
        "correlations": partial(figures.correlations, analysis.scaled),
        "transitions": partial(figures.transitions, analysis),
    }
    close_up = timeline.busiest(runs["hmm"], _CLOSE_UP_SECONDS)
    for suffix, width in [("", WIDE), (" narrow", NARROW)]:
        plan["timeline" + suffix] = partial(timeline.over_signal, width, runs["hmm"])
        if close_up:
            plan["close-up" + suffix] = partial(timeline.over_signal, width, runs["hmm"], close_up)
    for name in _MODEL_TITLES:
        plan[f"{name} lanes"] = partial(timeline.lanes, NARROW + 0.6, runs[name])
    if np.ptp(analysis.scaled.to_numpy(), axis=0).any():  # PCA needs windows that differ.
        plan["variance"] = partial(figures.explained_variance, analysis)
        plan |= {
            f"{name} pca": partial(figures.states_in_pca, analysis, name) for name in _MODEL_TITLES
        }
    if len(analysis.segmenter.model_.gains_):
        plan["evidence"] = partial(figures.evidence, analysis)
    return plan | days.plan(analysis)


def _traces(analysis: Findings) -> list[Trace]:
    stretch = analysis.features.index.get_level_values("stretch").to_numpy()
    stretches = analysis.windows.groupby(stretch).agg(
        recording=("recording", "first"), start=("start", "min"), end=("end", "max")
    )
    by_name = {recording.name: recording for recording in analysis.recordings}
    traces = []
    for name, own in stretches.groupby("recording", sort=False):
        r, (start, end) = by_name[name], own[["start", "end"]].to_numpy().T
        traces.append(Trace(r, r.acceleration, r.time.searchsorted, r.time.take, start, end))
    return traces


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
