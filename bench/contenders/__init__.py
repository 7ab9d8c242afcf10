"""One adapter for each library.

An adapter's ``prepare(problem)`` returns a job: a function without arguments that does the work
from the problem's start and returns a `bench.timing.Run`. Importing it raises ImportError if the
library is absent.
"""

from functools import partial
from importlib import import_module

from threadpoolctl import ThreadpoolController

_ADAPTERS = {
    "fastmix": ("estimators", {"package": "fastmix"}),
    "fastmix composed": ("composed", {}),
    "scikit-learn": ("estimators", {"package": "sklearn"}),
    "hmmlearn scaling": ("estimators", {"package": "hmmlearn", "implementation": "scaling"}),
    "hmmlearn log": ("estimators", {"package": "hmmlearn", "implementation": "log"}),
    "pomegranate": ("pomegranate", {}),
    "dynamax": ("dynamax", {}),
    "Armadillo": ("armadillo", {}),
}
_ONE_THREAD = ", 1 BLAS thread"


def adapter(name):
    """Import a contender's adapter, and return its ``prepare``."""
    module, options = _ADAPTERS[name.removesuffix(_ONE_THREAD)]
    return partial(import_module(f"{__name__}.{module}").prepare, **options)


def prepare(name, problem):
    """Return the job with which the contender `name` does `problem`."""
    if name == "fastmix" and problem.workload.chain:
        name = "fastmix composed"
    job = adapter(name)(problem)
    if name.endswith(_ONE_THREAD):
        # On small data, the OpenMP threads of scikit-learn's k-means slow it down too.
        user_api = "blas" if problem.X.size > 100_000 else None
        return ThreadpoolController().wrap(limits=1, user_api=user_api)(job)
    return job


def prepare_all(peers, problem, like=None):
    """Return the jobs of fastmix and the peers, by name.

    Each peer has both settings of BLAS, or only that of the contender named by `like`.
    """
    names = _both_ways(*peers)
    if like:
        names = [name for name in names if name.endswith(_ONE_THREAD) == like.endswith(_ONE_THREAD)]
    return {name: prepare(name, problem) for name in ["fastmix", *names]}


def replaced(workload):
    """Return the contenders that fastmix replaces for a workload's model."""
    if workload.is_mixture:
        return _both_ways("scikit-learn")
    return [*_both_ways("hmmlearn scaling"), "hmmlearn log"]


def others(workload):
    """Return the other contenders that have EM for a Gaussian workload's model."""
    if workload.covariance_type not in ("full", "diag"):
        return []
    return ["Armadillo" if workload.is_mixture else "dynamax", "pomegranate"]


def _both_ways(*names):
    # BLAS threads slow these peers down on some shapes, and a peer is measured at its best.
    return [name + suffix for name in names for suffix in ("", _ONE_THREAD)]
