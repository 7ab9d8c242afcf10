"""Which of fastmix's classes and functions replaces which of scikit-learn's and hmmlearn's."""

from types import FunctionType, ModuleType
from typing import NamedTuple, TypeVar

from fastmix import base, hmm, mixture, stats, utils, vhmm

Value = TypeVar("Value")

PACKAGES = ("sklearn.mixture", "hmmlearn")


class Exports(NamedTuple):
    """The module of fastmix that replaces one of theirs, and the names that both have."""

    source: ModuleType
    names: tuple[str, ...]


_MIXTURES = Exports(mixture, ("BayesianGaussianMixture", "GaussianMixture"))

MODULES = {
    "sklearn.mixture": _MIXTURES,
    # Pickles from before scikit-learn 0.22 name these two.
    "sklearn.mixture.bayesian_mixture": _MIXTURES,
    "sklearn.mixture.gaussian_mixture": _MIXTURES,
    "hmmlearn": Exports(hmm, ()),
    "hmmlearn.base": Exports(base, ("BaseHMM", "ConvergenceMonitor", "VariationalBaseHMM")),
    "hmmlearn.hmm": Exports(
        hmm, ("BaseHMM", "CategoricalHMM", "GaussianHMM", "GMMHMM", "MultinomialHMM", "PoissonHMM")
    ),
    "hmmlearn.stats": Exports(stats, ("log_multivariate_normal_density",)),
    "hmmlearn.utils": Exports(utils, ("fill_covars", "log_normalize", "normalize")),
    "hmmlearn.vhmm": Exports(vhmm, ("VariationalCategoricalHMM", "VariationalGaussianHMM")),
}

_BY_NAME = {name: getattr(source, name) for source, names in MODULES.values() for name in names}


def is_replaced(module_name: str) -> bool:
    """Return whether a module belongs to ``sklearn.mixture`` or to hmmlearn."""
    return any(f"{module_name}.".startswith(f"{package}.") for package in PACKAGES)


def counterpart(value: Value) -> Value:
    """Return fastmix's version of one of their classes or functions. Return anything else as is."""
    if isinstance(value, type | FunctionType) and is_replaced(value.__module__):
        return _BY_NAME.get(value.__name__, value)
    return value
