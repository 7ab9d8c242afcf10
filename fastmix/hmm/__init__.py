"""Hidden Markov models, with the interface of ``hmmlearn.hmm``."""

from fastmix._multiswitch.estimator import MultiswitchHMM
from fastmix._multiswitch.stream import SwitchedStream
from fastmix.base import BaseHMM as BaseHMM  # programs import it from hmmlearn.hmm too
from fastmix.hmm._categorical import CategoricalHMM
from fastmix.hmm._counts import MultinomialHMM, PoissonHMM
from fastmix.hmm._gaussian import GaussianHMM
from fastmix.hmm._gmm import GMMHMM
from fastmix.hmm._student import StudentHMM

__all__ = [
    "GMMHMM",
    "CategoricalHMM",
    "GaussianHMM",
    "MultinomialHMM",
    "MultiswitchHMM",
    "PoissonHMM",
    "StudentHMM",
    "SwitchedStream",
]
