"""Families: the distribution of some columns, given a row's state."""

from fastmix._core.parameters import (
    COLUMNS,
    STATES,
    NotNegative,
    Positive,
    Probability,
    Real,
    Simplex,
)
from fastmix._core.parts import INPUTS, Family
from fastmix._core.support import Support
from fastmix.families._bernoulli import Bernoulli
from fastmix.families._binomial import Binomial
from fastmix.families._categorical import Categorical
from fastmix.families._gamma import Gamma
from fastmix.families._gaussian.family import Gaussian
from fastmix.families._gaussian.student import Student
from fastmix.families._multinomial import Multinomial
from fastmix.families._negative_binomial import NegativeBinomial
from fastmix.families._poisson import Poisson
from fastmix.families._von_mises import VonMises

__all__ = [
    "COLUMNS",
    "INPUTS",
    "STATES",
    "Bernoulli",
    "Binomial",
    "Categorical",
    "Family",
    "Gamma",
    "Gaussian",
    "Multinomial",
    "NegativeBinomial",
    "NotNegative",
    "Poisson",
    "Positive",
    "Probability",
    "Real",
    "Simplex",
    "Student",
    "Support",
    "VonMises",
]
