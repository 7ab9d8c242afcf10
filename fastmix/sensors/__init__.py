"""States in any sensor log, and activities in an accelerometer's. Needs the ``sensors`` extra."""

from fastmix.sensors._analysis import Analysis
from fastmix.sensors._features import FeatureScaler, WindowFeatures
from fastmix.sensors._logs.analysis import analyse_log
from fastmix.sensors._model import ActivityModel
from fastmix.sensors._reading import read_recordings
from fastmix.sensors._recording import Recording, Source
from fastmix.sensors._segmenter import ActivitySegmenter
from fastmix.sensors._simulate import simulate_recording, write_recording
from fastmix.sensors._states.detector import StateDetector
from fastmix.sensors._states.stream import StateStream
from fastmix.sensors._windows import Windower, Windows

__all__ = [
    "ActivityModel",
    "ActivitySegmenter",
    "Analysis",
    "FeatureScaler",
    "Recording",
    "Source",
    "StateDetector",
    "StateStream",
    "WindowFeatures",
    "Windower",
    "Windows",
    "analyse_log",
    "read_recordings",
    "simulate_recording",
    "write_recording",
]
