"""What was found in some recordings, as tables."""

from collections.abc import Sequence
from copy import copy
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import adjusted_rand_score

from fastmix._extras import require
from fastmix.decomposition import PCA
from fastmix.sensors._clock import duration_text
from fastmix.sensors._descriptors import DESCRIPTIVE, TILT
from fastmix.sensors._discovery.search import runs
from fastmix.sensors._features import FeatureScaler, own_uprights
from fastmix.sensors._model import ActivityModel
from fastmix.sensors._naming import describe
from fastmix.sensors._novelty import UNKNOWN
from fastmix.sensors._recording import Floats, Recording
from fastmix.sensors._totals import Totals, periods_by_hour, with_time_set_apart
from fastmix.sensors._windows import Windower, stretch_lengths

_MODELS = ("gmm", "bayesian_gmm", "hmm")


class FittedSteps(Protocol):
    """What the tables need of an `ActivitySegmenter`."""

    windower_: Windower
    scaler_: FeatureScaler
    model_: ActivityModel

    def analyse(self, X: Sequence[Recording]) -> Any:
        """Return the analysis of other recordings."""


class Findings(Totals):
    """The tables of an `Analysis`, which documents the attributes."""

    recordings: list[Recording]

    def __init__(
        self,
        segmenter: FittedSteps,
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
        # Time that is unlike every state is shown as one more state, after the model's own.
        names, nearest = segmenter.model_.state_names_, found["hmm"].to_numpy()
        is_unknown = found["activity"].to_numpy() != np.array(names, object)[nearest]
        self._names = [*names, UNKNOWN] if is_unknown.any() else names
        self._path = np.where(is_unknown, len(names), nearest)
        self.segments = self.segments_of("hmm").reset_index(drop=True)

    def segments_of(self, model: str) -> Any:
        """Return the runs of "gmm", "bayesian_gmm" or "hmm", indexed by their stretch."""
        windows, lengths = self.windows, stretch_lengths(self.features.index)
        path = self._path if model == "hmm" else windows[model].to_numpy()
        start, end = windows["start"].to_numpy(), windows["end"].to_numpy()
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
            "activity": np.array(self._names, object)[path[firsts]],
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
        names = self._names
        state, upright = self.segments["state"], self.segmenter.scaler_.upright_
        seconds = np.bincount(state, self.segments["duration"], len(names))
        described = self.features[[name for name in self.features if name in DESCRIPTIVE + TILT]]
        if upright is not None and self.segmenter.scaler_.orientation_free:
            upright = own_uprights(described, upright)
        elif upright is not None:
            upright = np.broadcast_to(upright, (len(described), 3))
        members = [self._path == number for number in range(len(names))]
        columns = {
            "activity": names,
            "seconds": seconds,
            "share": seconds / seconds.sum(),
            "segments": np.bincount(state, minlength=len(names)),
            "description": [
                describe(described[own], None if upright is None else upright[own])
                for own in members
            ],
        }
        return require("pandas", "sensors").DataFrame(columns).rename_axis("state")

    @cached_property
    def unworn(self) -> dict[str, Floats]:
        """For each recording's name, the start and end of each time that it was not worn."""
        return {r.name: self.segmenter.windower_.unworn_periods(r) for r in self.recordings}

    @cached_property
    def periods(self) -> Any:
        """A data frame of the segments and the times set apart, cut where each hour starts.

        It has ``recording, day, hour, state, seconds, time_of_day``. The state is -1 when the
        sensor was not worn, and -2 when the device was idle.
        """
        rows = self.segments.groupby("recording", sort=False).indices
        parts = []
        for r in self.recordings:
            own = self.segments.iloc[rows.get(r.name, [])]
            parts.append(periods_by_hour(r, *with_time_set_apart(r, own, self.unworn[r.name])))
        return require("pandas", "sensors").concat(parts, ignore_index=True)

    @property
    def state_names(self) -> list[str]:
        """The name of each state."""
        return self._names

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
        notes, windower = [], self.segmenter.windower_
        for recording in self.recordings:
            own = list(recording.source.notes)
            if short := windower.short_stretches(recording):
                own.append(
                    "Stretches left out as shorter than a window, between gaps or pauses: "
                    f"{len(short)} of {len(windower.stretches(recording))}."
                )
            if len(unworn := self.unworn[recording.name]):
                own.append(
                    f"Periods set apart as not worn, since nothing moved: {len(unworn)} "
                    f"({duration_text(np.diff(unworn).sum())} in all)."
                )
            notes += [f"{recording.name}: {note}" for note in own]
        return notes

    def confusion(self, model: str = "hmm") -> Any:
        """Return the number of windows with each label (rows) in each state (columns)."""
        labelled = self.windows[self.windows["label"] != ""]
        counts = labelled.groupby(["label", model], sort=False).size().unstack(fill_value=0)
        return counts.reindex(columns=range(self.segmenter.model_.n_states_), fill_value=0)
