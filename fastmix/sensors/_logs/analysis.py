"""From a log's file to its results."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil, isfinite
from pathlib import Path
from typing import Any

from fastmix._io.model_files import load
from fastmix.sensors._clock import iso_times
from fastmix.sensors._logs.findings import LogFindings, as_frame
from fastmix.sensors._logs.grid import Log
from fastmix.sensors._logs.reading import LogOptions, read_log
from fastmix.sensors._report.log_page import render_log_report
from fastmix.sensors._results import StrPath, result_paths, write_results
from fastmix.sensors._states.detector import StateDetector, check_settings

_RATE_TOLERANCE = 0.02


def analyse_log(
    path: StrPath,
    folder: StrPath,
    *,
    columns: Sequence[str] | None = None,
    n_states: int | None = None,
    kind: str = "auto",
    min_stay: float | None = None,
    model: StrPath | None = None,
    time_column: str | None = None,
    time_unit: str | None = None,
    timezone: str | None = None,
    rate: float | None = None,
    sheet: str | None = None,
    progress: bool = False,
) -> LogFindings:
    """Find the states in a log's file and write the results, as ``fastmix states`` does.

    No earlier result is replaced until all the new ones are ready.

    Parameters
    ----------
    path : path
        A CSV, Excel or Parquet file.
    folder : path
        Where to write segments.csv, hours.csv, days.csv, report.html and model.npz.
    columns : sequence of str, optional
        The channels. By default, those of `model`, or else every column of readings.
    n_states, kind
        As for `StateDetector`.
    min_stay : float, optional
        The seconds of the shortest segment, or its rows if the log has no times.
    model : path, optional
        A saved `StateDetector` to apply, in place of fitting one.
    time_column : str, optional
        The column of times, if the wrong one is found.
    time_unit : {"s", "ms", "us", "ns", "min", "h", "days"}, optional
        The unit of times that are numbers.
    timezone : str, optional
        The zone of dates that state none, and the one in which times are shown.
    rate : float, optional
        The rows per second of a table without times.
    sheet : str, optional
        The sheet to read, in a workbook with several.
    progress : bool, default=False
        Whether to show progress bars.

    Returns
    -------
    findings
        It has the data frames ``segments``, ``states`` and ``unusual``, the fitted ``detector``,
        the ``notes`` on what was left out or assumed, and the printed lines from ``summary()``.
    """
    options = LogOptions(columns, time_column, time_unit, timezone, rate, sheet, progress)
    if min_stay is not None and not (isfinite(min_stay) and min_stay >= 0):
        raise ValueError(f"The shortest stay must be a number of seconds, not {min_stay}.")
    targets = result_paths(folder, [path])
    if model and (n_states is not None or kind != "auto"):
        raise ValueError("With --model, --states and --kind are fixed by the saved model.")
    detector = _saved(model) if model else StateDetector(n_states, kind)
    check_settings(detector)
    if model:
        step = getattr(detector, "step_", None) if detector.kind_ == "patterns" else None
        names = getattr(detector, "feature_names_in_", None)
        columns = columns or (None if names is None else list(names))
        options = replace(options, columns=columns, step=step)
    log = read_log(Path(path), options)
    if model:
        _match(detector, log, model)
    if min_stay is not None:
        detector.set_params(min_stay=max(ceil(min(min_stay / log.step, len(log.values)) - 1e-6), 1))
    if not model:
        detector.fit(as_frame(log), log.lengths)
        detector.step_ = log.step if log.is_timed else None

    findings = LogFindings(log, detector, fitted_here=not model, progress=progress)
    page = render_log_report(findings, progress)
    write_results(targets, _tables(findings), page, detector, model)
    return findings


def _saved(path: StrPath) -> StateDetector:
    detector = load(path)
    if not (isinstance(detector, StateDetector) and hasattr(detector, "n_states_")):
        raise ValueError(f"{path} is not a fitted StateDetector, such as fastmix states saves.")
    return detector


def _match(detector: StateDetector, log: Log, path: StrPath) -> None:
    """Refuse a log that is not like the model's. Columns that were named stand for its own."""
    channels, step = log.columns.channels, getattr(detector, "step_", None)
    if len(channels) != detector.n_features_in_:
        raise ValueError(
            f"{path} takes {detector.n_features_in_} channels, but {log.name} gives "
            f"{len(channels)}. Name them with --columns."
        )
    names = list(getattr(detector, "feature_names_in_", channels))
    if names != channels and sorted(names) == sorted(channels):
        raise ValueError(f"{path} takes these columns in the order {', '.join(names)}.")
    detector.feature_names_in_ = as_frame(log).columns.to_numpy(object)
    if not (step and log.is_timed) or abs(log.step / step - 1) <= _RATE_TOLERANCE:
        return
    if detector.kind_ == "patterns":
        raise ValueError(
            f"{path} knows waveforms with a row every {log.length_text(step)}, but {log.name} "
            f"has one every {log.length_text(log.step)}. Fit a model to this log."
        )
    detector.set_params(min_stay=max(round(detector.min_stay * step / log.step), 1))
    detector.step_ = log.step


def _tables(findings: LogFindings) -> dict[str, Any]:
    log, segments = findings.log, findings.segments
    if log.epoch is not None:
        segments = segments.assign(clock=iso_times(log, segments["start"]))
    if not log.is_timed:
        segments = segments.astype(dict.fromkeys(["start", "end", "duration"], int))
    tables = {"segments.csv": segments}
    numbers = {name: state for state, name in enumerate(findings.state_names)}
    for name, totals in [("hours.csv", findings.hours), ("days.csv", findings.days)]:
        totals = totals.assign(activity=totals["activity"].map(numbers))
        totals = totals.drop(columns="recording").rename(columns={"activity": "state"})
        tables[name] = totals if log.is_timed else totals.head(0)
    return tables
