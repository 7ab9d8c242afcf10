"""Fast, exact Gaussian mixtures, Bayesian mixtures and hidden Markov models."""

from fastmix import families
from fastmix._composed.hmm import HMM
from fastmix._composed.mixture import Mixture
from fastmix._config import __version__, show_config
from fastmix._core.threads import threads
from fastmix._io.model_files import load, save
from fastmix._many import fit_many
from fastmix._patching.convert import convert
from fastmix._patching.patch import patch, unpatch
from fastmix.hmm import GaussianHMM
from fastmix.mixture import BayesianGaussianMixture, GaussianMixture

__all__ = [
    "HMM",
    "BayesianGaussianMixture",
    "GaussianHMM",
    "GaussianMixture",
    "Mixture",
    "__version__",
    "convert",
    "families",
    "fit_many",
    "load",
    "patch",
    "save",
    "show_config",
    "threads",
    "unpatch",
]
