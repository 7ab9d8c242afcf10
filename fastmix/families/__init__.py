"""Families: the distribution of a row, given its state."""

from fastmix.families._bayesian_gaussian import BayesianGaussian
from fastmix.families._categorical import Categorical
from fastmix.families._gaussian import Gaussian
from fastmix.families._gaussian_groups import GaussianGroups
from fastmix.families._multinomial import Multinomial
from fastmix.families._poisson import Poisson
from fastmix.families._student import Student
from fastmix.families._switched import SwitchedStreams

__all__ = [
    "BayesianGaussian",
    "Categorical",
    "Gaussian",
    "GaussianGroups",
    "Multinomial",
    "Poisson",
    "Student",
    "SwitchedStreams",
]
