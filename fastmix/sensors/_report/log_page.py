"""The report on the states of a log."""

from functools import partial
from typing import Any

import numpy as np

from fastmix.plot._signals import MOST_LINE_ROWS, Span
from fastmix.sensors._clock import time_text, zone_text
from fastmix.sensors._logs.findings import LogFindings
from fastmix.sensors._logs.marks import number_text
from fastmix.sensors._recording import Integers
from fastmix.sensors._report import days
from fastmix.sensors._report.canvas import NARROW, WIDE, Plan, draw_all
from fastmix.sensors._report.html import render
from fastmix.sensors._report.timeline import Timeline, Trace

_MOST_CHANNELS, _MOST_GLIMPSES = 6, 12
_STAYS_IN_CLOSE_UP = 12
_HOPS_IN_GLIMPSE, _CYCLES_IN_GLIMPSE, _FEWEST_ROWS = 8, 12, 120


def render_log_report(findings: LogFindings, progress: bool) -> str:
    """Return the report of a log as HTML."""
    log = findings.log
    used = [c for c in findings.marks.telling_channels() if c in findings.detector.channels_]
    drawn = used[:_MOST_CHANNELS]
    return render(
        "log.html",
        findings,
        log=log,
        detector=findings.detector,
        marks=findings.marks,
        pictures=draw_all(_plan_pictures(findings, drawn), progress),
        n_drawn=len(drawn),
        when=partial(time_text, log) if log.is_timed else "row {:,.0f}".format,
        length=log.length_text,
        number=number_text,
        clock=None if log.epoch is None else zone_text(log),
    )


def _plan_pictures(findings: LogFindings, channels: list[int]) -> Plan:
    log = findings.log
    trace = Trace(log, log.values, log.rows_at, log.times_of, log.starts, log.ends)
    titles = {channel: log.columns.channels[channel] for channel in sorted(channels)}
    timeline = Timeline([trace], titles, findings.state_names, is_timed=log.is_timed)
    runs = timeline.placed(findings.segments)

    def place(rows: Any) -> Any:
        return timeline.shifted(log.times_of(rows), log.stretch_of(rows))

    def around(row: int, n_rows: float) -> Span:
        centre, half = float(place(np.array([row]))[0]), n_rows * log.step / 2
        return max(centre - half, timeline.span[0]), min(centre + half, timeline.span[1])

    plan: Plan = {}
    usual_stay = np.quantile(findings.lengths, 0.6)
    close_up = timeline.busiest(runs, log.step * max(_STAYS_IN_CLOSE_UP * usual_stay, _FEWEST_ROWS))
    rows, anomalies = findings.anomaly_trace
    for suffix, width in [("", WIDE), (" narrow", NARROW)]:
        plan["timeline" + suffix] = partial(timeline.over_signal, width, runs)
        plan["anomaly" + suffix] = partial(
            timeline.scores, width, place(rows), anomalies, "Anomaly"
        )
        if close_up:
            plan["close-up" + suffix] = partial(timeline.over_signal, width, runs, close_up)

    states = findings.segments["state"].to_numpy()
    for state in np.unique(states)[:_MOST_GLIMPSES]:
        stays = np.flatnonzero(states == state)
        stay = stays[_typical(findings.lengths[stays])]
        middle = findings.firsts[stay] + findings.lengths[stay] // 2
        span = around(middle, _glimpse_rows(findings, channels[0], findings.lengths[stay]))
        channel = _marking_channel(findings, state, channels)
        plan[f"state {state}"] = partial(timeline.glimpse, NARROW, runs, span, channel)
    for moment in findings.unusual.itertuples():
        span = around(moment.row, 2 * _glimpse_rows(findings, channels[0], 0))
        channel = _odd_channel(findings, moment.row, moment.state, channels)
        mark = float(place(np.array([moment.row]))[0])
        plan[f"unusual {moment.Index}"] = partial(
            timeline.glimpse, NARROW, runs, span, channel, mark
        )
    return plan | days.plan(findings)


def _typical(lengths: Integers) -> int:
    """Return the stay that has as many rows in shorter stays as in longer ones."""
    order = np.argsort(lengths, kind="stable")
    return order[np.searchsorted(lengths[order].cumsum(), lengths.sum() / 2)]


def _glimpse_rows(findings: LogFindings, channel: int, stay: int) -> float:
    """Return how many rows show a level's whole stay, or a few cycles of every waveform."""
    if findings.detector.kind_ == "levels":
        return max(2 * stay, _FEWEST_ROWS)
    slowest = np.nan_to_num(findings.marks.periods[:, channel]).max()
    n_rows = _CYCLES_IN_GLIMPSE * slowest or _HOPS_IN_GLIMPSE * findings.detector.hop_
    return float(np.clip(n_rows, _FEWEST_ROWS, MOST_LINE_ROWS // 2))


def _marking_channel(findings: LogFindings, state: int, channels: list[int]) -> int:
    """Waveforms are compared in one channel, and a level is shown where it stands out most."""
    if findings.detector.kind_ == "patterns":
        return channels[0]
    return channels[np.abs(findings.marks.contrasts()[0][state, channels]).argmax()]


def _odd_channel(findings: LogFindings, row: int, state: int, channels: list[int]) -> int:
    """Return the channel that lies farthest from its state's mean around a row."""
    marks, reach = findings.marks, max(2 * findings.detector.hop_, 8)
    rows = findings.log.values[max(row - reach, 0) : row + reach][:, channels]
    spreads = marks.deviations[state, channels] + 0.05 * np.fmax.reduce(
        marks.deviations[:, channels]
    )
    distances = np.abs(rows - marks.means[state, channels]) / np.where(spreads > 0, spreads, np.nan)
    return channels[np.nan_to_num(distances).max(axis=0).argmax()]
