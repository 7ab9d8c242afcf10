"""The base of hidden Markov models, with the interface of ``hmmlearn.base``."""

from fastmix.base._maximum_likelihood import BaseHMM
from fastmix.base._monitor import ConvergenceMonitor
from fastmix.base._variational import VariationalBaseHMM
from fastmix.model._stream import Stream

__all__ = ["BaseHMM", "ConvergenceMonitor", "Stream", "VariationalBaseHMM"]
