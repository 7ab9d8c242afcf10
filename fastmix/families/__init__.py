"""Families: the distribution of some columns, given a row's state."""

from fastmix._core.parameters import COLUMNS, STATES, NotNegative, Positive, Real, Simplex
from fastmix._core.parts import Family
from fastmix._core.support import Support
from fastmix.families._categorical import Categorical
from fastmix.families._gaussian import Gaussian
from fastmix.families._multinomial import Multinomial
from fastmix.families._poisson import Poisson
from fastmix.families._student import Student

__all__ = [
    "COLUMNS",
    "STATES",
    "Categorical",
    "Family",
    "Gaussian",
    "Multinomial",
    "NotNegative",
    "Poisson",
    "Positive",
    "Real",
    "Simplex",
    "Student",
    "Support",
]
