"""Which of fastmix's classes and functions replaces which of scikit-learn's and hmmlearn's."""

from importlib import import_module
from types import FunctionType
from typing import NamedTuple, TypeVar

from fastmix._patching import PACKAGES

Value = TypeVar("Value")


class Exports(NamedTuple):
    """The module of fastmix that replaces one of theirs, and the names that both have."""

    source: str  # a name, so that a program of mixtures never loads the HMMs
    names: tuple[str, ...]


_MIXTURES = Exports("fastmix.mixture", ("BayesianGaussianMixture", "GaussianMixture"))

MODULES = {
    "sklearn.mixture": _MIXTURES,
    # Pickles from before scikit-learn 0.22 name these two.
    "sklearn.mixture.bayesian_mixture": _MIXTURES,
    "sklearn.mixture.gaussian_mixture": _MIXTURES,
    "hmmlearn": Exports("fastmix.hmm", ()),
    "hmmlearn.base": Exports(
        "fastmix.base", ("BaseHMM", "ConvergenceMonitor", "VariationalBaseHMM")
    ),
    "hmmlearn.hmm": Exports(
        "fastmix.hmm",
        ("BaseHMM", "CategoricalHMM", "GaussianHMM", "GMMHMM", "MultinomialHMM", "PoissonHMM"),
    ),
    "hmmlearn.stats": Exports("fastmix.stats", ("log_multivariate_normal_density",)),
    "hmmlearn.utils": Exports("fastmix.utils", ("fill_covars", "log_normalize", "normalize")),
    "hmmlearn.vhmm": Exports(
        "fastmix.vhmm", ("VariationalCategoricalHMM", "VariationalGaussianHMM")
    ),
}

_SOURCES = {name: source for source, names in MODULES.values() for name in names}


def is_within(module_name: str, package: str) -> bool:
    """Return whether a module is the package, or belongs to it."""
    return f"{module_name}.".startswith(f"{package}.")


def counterpart(value: Value) -> Value:
    """Return fastmix's version of one of their classes or functions. Return anything else as is."""
    if not isinstance(value, type | FunctionType) or value.__name__ not in _SOURCES:
        return value
    if not any(is_within(value.__module__, package) for package in PACKAGES):
        return value
    return getattr(import_module(_SOURCES[value.__name__]), value.__name__)
