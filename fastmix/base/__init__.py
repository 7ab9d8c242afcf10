"""The base of hidden Markov models, with the interface of ``hmmlearn.base``."""

from fastmix._estimator.stream import Stream
from fastmix.base._maximum_likelihood import BaseHMM
from fastmix.base._monitor import ConvergenceMonitor
from fastmix.base._variational import VariationalBaseHMM

__all__ = ["BaseHMM", "ConvergenceMonitor", "Stream", "VariationalBaseHMM"]
