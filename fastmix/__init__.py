"""Fast, exact Gaussian mixtures, Bayesian mixtures and hidden Markov models."""

from fastmix._config import __version__, show_config
from fastmix._core.threads import threads
from fastmix._io.model_files import load, save
from fastmix.hmm import GaussianHMM
from fastmix.mixture import BayesianGaussianMixture, GaussianMixture

__all__ = [
    "BayesianGaussianMixture",
    "GaussianHMM",
    "GaussianMixture",
    "__version__",
    "load",
    "save",
    "show_config",
    "threads",
]
