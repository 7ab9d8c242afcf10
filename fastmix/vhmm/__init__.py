"""Hidden Markov models fitted by variational inference, as in ``hmmlearn.vhmm``."""

from fastmix.vhmm._categorical import VariationalCategoricalHMM
from fastmix.vhmm._gaussian import VariationalGaussianHMM

__all__ = ["VariationalCategoricalHMM", "VariationalGaussianHMM"]
