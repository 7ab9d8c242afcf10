"""What was found in some recordings, with its report and files."""

from functools import cached_property
from typing import Any

import numpy as np

from fastmix.sensors._clock import duration_text, iso_times
from fastmix.sensors._findings import Findings
from fastmix.sensors._novelty import UNKNOWN
from fastmix.sensors._report.page import render_report
from fastmix.sensors._results import StrPath, result_paths, write_results
from fastmix.sensors._summary import summary_lines
from fastmix.sensors._windows import window_step


class Analysis(Findings):
    """The activities in some recordings. `ActivitySegmenter` makes it.

    Attributes
    ----------
    segmenter : ActivitySegmenter
        The fitted steps.
    recordings : list of Recording
        The input.
    fitted_here : bool
        Whether the steps were fitted to these recordings.
    features, scaled : DataFrame
        Each window's features, before and after scaling.
    windows : DataFrame
        ``recording, start, end, gmm, bayesian_gmm, hmm, activity, confidence, anomaly, label``.
    segments : DataFrame
        The HMM's runs: ``recording, start, end, state, activity, duration, confidence``.
    hours, days : DataFrame
        The seconds of each activity, and of the time set apart, in each hour and each day.
    unworn : dict of ndarray
        For each recording's name, the start and end of each time that it was not worn.

    Examples
    --------
    >>> from fastmix.sensors import ActivitySegmenter, simulate_recording
    >>> analysis = ActivitySegmenter(n_states=5).fit_analyse([simulate_recording(200)])
    >>> sorted(analysis.states["activity"])
    ['running', 'sitting', 'stairs', 'standing', 'walking']
    """

    @cached_property
    def notes(self) -> list[str]:
        """Everything that was left out, assumed or not recognised, with its recording's name."""
        windows, step = self.windows, window_step(self.features.index)
        unknown = windows[(windows["activity"] == UNKNOWN) & (windows["confidence"] == 0)]
        return super().notes + [
            f"{name}: Unknown activity, unlike every state of the model: "
            f"{duration_text(count * step)}. To give it a state, fit again with this recording."
            for name, count in unknown.groupby("recording", sort=False).size().items()
        ]

    def summary(self) -> list[str]:
        """Return the lines that the command prints: segments or totals by day, and the states."""
        return list(summary_lines(self))

    def report(self, *, progress: bool = False) -> str:
        """Return the report, as one self-contained page of HTML."""
        return render_report(self, progress)

    def write(
        self, folder: StrPath, *, loaded_from: StrPath | None = None, progress: bool = False
    ) -> None:
        """Write the tables, report.html and model.npz into `folder`.

        The tables are windows.csv, segments.csv, hours.csv and days.csv. No earlier file is
        replaced until all are ready, and no input ever is.

        Parameters
        ----------
        folder : path
            Where to write. It is made if need be.
        loaded_from : path, optional
            The file that the segmenter came from. If that is this model.npz, it is left alone.
        progress : bool, default=False
            Whether to show a progress bar.
        """
        targets = result_paths(folder, [file for r in self.recordings for file in r.source.files])
        page = self.report(progress=progress)
        tables = {
            "windows.csv": self.windows,
            "segments.csv": self._segments_with_clock(),
            "hours.csv": self.hours,
            "days.csv": self.days,
        }
        write_results(targets, tables, page, self.segmenter, loaded_from)

    def _segments_with_clock(self) -> Any:
        """Add each segment's start as a date and time, if any recording has them."""
        dated = {r.name: r for r in self.recordings if r.epoch is not None}
        if not dated:
            return self.segments
        clock = np.full(len(self.segments), "", object)
        for name, rows in self.segments.groupby("recording").indices.items():
            if name in dated:
                clock[rows] = iso_times(dated[name], self.segments["start"].iloc[rows])
        return self.segments.assign(clock=clock)
