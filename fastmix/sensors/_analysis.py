"""What was found in some recordings, as tables and files."""

from collections.abc import Sequence
from contextlib import ExitStack
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import adjusted_rand_score

from fastmix._extras import require
from fastmix._io.atomic import replacing
from fastmix._io.model_files import save
from fastmix._io.tables import write_csv
from fastmix.decomposition import PCA
from fastmix.sensors._naming import describe
from fastmix.sensors._recording import Recording
from fastmix.sensors._report import render_report
from fastmix.sensors._results import StrPath, is_among, result_paths
from fastmix.sensors._states import runs
from fastmix.sensors._windows import stretch_lengths

if TYPE_CHECKING:
    from fastmix.sensors._segmenter import ActivitySegmenter

_MODELS = ("gmm", "bayesian_gmm", "hmm")


class Analysis:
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
    """

    def __init__(
        self,
        segmenter: "ActivitySegmenter",
        recordings: Sequence[Recording],
        features: Any,
        *,
        fitted_here: bool,
    ) -> None:
        self.segmenter = copy(segmenter)  # A later fit replaces its steps.
        self.recordings, self.fitted_here = list(recordings), fitted_here
        self.features, self.scaled = features, segmenter.scaler_.transform(features)
        found = segmenter.model_.transform(self.scaled)
        self.windows = found.reset_index()[["recording", "start", "end", *found, "label"]]
        self.segments = self.segments_of("hmm").reset_index(drop=True)

    def segments_of(self, model: str) -> Any:
        """Return the runs of "gmm", "bayesian_gmm" or "hmm", indexed by their stretch."""
        windows, lengths = self.windows, stretch_lengths(self.features.index)
        path, start, end = (windows[name].to_numpy() for name in (model, "start", "end"))
        # Neighbours share their overlap equally.
        margin = (end - start) / 4
        inner_start, inner_end = start + margin, end - margin
        opening, closing = np.cumsum(lengths) - lengths, np.cumsum(lengths) - 1
        inner_start[opening], inner_end[closing] = start[opening], end[closing]
        firsts, sizes = runs(path, lengths)
        columns = {
            "recording": windows["recording"].to_numpy()[firsts],
            "start": inner_start[firsts],
            "end": inner_end[firsts + sizes - 1],
            "state": path[firsts],
            "activity": np.array(self.segmenter.model_.state_names_, object)[path[firsts]],
        }
        columns["duration"] = columns["end"] - columns["start"]
        if model == "hmm":
            columns["confidence"] = (
                np.add.reduceat(windows["confidence"].to_numpy(), firsts) / sizes
            )
        stretch = self.features.index.get_level_values("stretch")[firsts]
        return require("pandas", "sensors").DataFrame(columns, index=stretch)

    @cached_property
    def states(self) -> Any:
        """A data frame of each state's ``activity, seconds, share, segments, description``."""
        names = self.segmenter.model_.state_names_
        state, upright = self.segments["state"], self.segmenter.scaler_.upright_
        seconds = np.bincount(state, self.segments["duration"], len(names))
        columns = {
            "activity": names,
            "seconds": seconds,
            "share": seconds / seconds.sum(),
            "segments": np.bincount(state, minlength=len(names)),
            "description": [
                describe(self.features[self.windows["hmm"].to_numpy() == number], upright)
                for number in range(len(names))
            ],
        }
        return require("pandas", "sensors").DataFrame(columns).rename_axis("state")

    @cached_property
    def comparison(self) -> Any:
        """A data frame of each model's switches and segment lengths.

        Given two or more labels it also has ``ari``, the adjusted Rand index, and ``accuracy``,
        with each state matched to a different label.
        """
        rows = {}
        for model in _MODELS:
            durations = self.segments_of(model)["duration"]
            rows[model] = {
                "states": self.windows[model].nunique(),
                "switches": len(durations) - len(stretch_lengths(self.features.index)),
                "median_seconds": durations.median(),
                "mean_seconds": durations.mean(),
            }
            labelled = self.windows[self.windows["label"] != ""]
            if labelled["label"].nunique() > 1:
                counts = self.confusion(model).to_numpy()
                matched = counts[linear_sum_assignment(counts, maximize=True)].sum()
                rows[model]["ari"] = adjusted_rand_score(labelled["label"], labelled[model])
                rows[model]["accuracy"] = matched / counts.sum()
        return require("pandas", "sensors").DataFrame.from_dict(rows, orient="index")

    @cached_property
    def pca(self) -> PCA:
        """The principal components of the scaled features."""
        return PCA().fit(self.scaled.to_numpy())

    @cached_property
    def notes(self) -> list[str]:
        """Everything that was left out, assumed or changed, with its recording's name."""
        notes = []
        used = self.windows.groupby(self.features.index.get_level_values("stretch").to_numpy())
        n_used = used["recording"].first().value_counts()
        for recording in self.recordings:
            notes += [f"{recording.name}: {note}" for note in recording.source.notes]
            n_stretches = len(self.segmenter.windower_.stretches(recording))
            if n_stretches > n_used[recording.name]:
                notes.append(
                    f"{recording.name}: Stretches left out as shorter than a window, between gaps "
                    f"or pauses: {n_stretches - n_used[recording.name]} of {n_stretches}."
                )
        return notes

    def confusion(self, model: str = "hmm") -> Any:
        """Return the number of windows with each label (rows) in each state (columns)."""
        labelled = self.windows[self.windows["label"] != ""]
        counts = labelled.groupby(["label", model], sort=False).size().unstack(fill_value=0)
        return counts.reindex(columns=range(self.segmenter.model_.n_states_), fill_value=0)

    def report(self, *, progress: bool = False) -> str:
        """Return the report, as one self-contained page of HTML."""
        return render_report(self, progress)

    def write(
        self, folder: StrPath, *, loaded_from: StrPath | None = None, progress: bool = False
    ) -> None:
        """Write windows.csv, segments.csv, report.html and model.npz into `folder`.

        No earlier file is replaced until all four are ready, and no input ever is.

        Parameters
        ----------
        folder : path
            Where to write. It is made if need be.
        loaded_from : path, optional
            The file that the segmenter came from. If that is this model.npz, it is left alone.
        progress : bool, default=False
            Whether to show a progress bar.
        """
        targets = result_paths(folder, self.recordings)
        page = self.report(progress=progress)
        Path(folder).mkdir(parents=True, exist_ok=True)
        rounding = {"start": 6, "end": 6, "duration": 4, "confidence": 4, "anomaly": 3}
        with ExitStack() as stack:
            windows, segments, report = (stack.enter_context(replacing(t)) for t in targets[:3])
            write_csv(self.windows.round(rounding), windows)
            write_csv(self.segments.round(rounding), segments)
            report.write_text(page, encoding="utf-8", errors="replace")
            if not (loaded_from and is_among(targets[3], [loaded_from])):
                save(self.segmenter, stack.enter_context(replacing(targets[3])))
