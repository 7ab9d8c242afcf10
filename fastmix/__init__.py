"""Fast, exact Gaussian mixtures, Bayesian mixtures and hidden Markov models."""

# Names are imported when they are first used. SciPy and scikit-learn take over a second to load,
# which neither the command line nor the start of a patched program should wait for.

from importlib import import_module

TYPE_CHECKING = False  # importing typing would slow the start of every patched process
if TYPE_CHECKING:
    from fastmix import base, families, hmm, mixture, stats, utils, vhmm  # noqa: F401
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

_SOURCES = {
    "HMM": "_composed.hmm",
    "BayesianGaussianMixture": "mixture",
    "GaussianHMM": "hmm",
    "GaussianMixture": "mixture",
    "Mixture": "_composed.mixture",
    "__version__": "_config",
    "convert": "_patching.convert",
    "fit_many": "_many",
    "load": "_io.model_files",
    "patch": "_patching.patch",
    "save": "_io.model_files",
    "show_config": "_config",
    "threads": "_core.threads",
    "unpatch": "_patching.patch",
}
_MODULES = ("base", "families", "hmm", "mixture", "stats", "utils", "vhmm")

if not TYPE_CHECKING:  # or a type checker would accept every misspelt name

    def __getattr__(name: str) -> object:
        if name in _MODULES:
            return import_module(f"fastmix.{name}")
        if name not in _SOURCES:
            raise AttributeError(f"module 'fastmix' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"fastmix.{_SOURCES[name]}"), name)
        return value


def __dir__() -> list[str]:
    return sorted({*globals(), *_SOURCES, *_MODULES})
