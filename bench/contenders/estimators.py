"""fastmix, scikit-learn and hmmlearn, which share one interface and so one adapter."""

import io
import logging
import re
import time
import warnings
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from functools import partial
from importlib import import_module

import numpy as np

import fastmix
from bench.timing import AT_LEAST, ITERATIONS, Run, timed
from bench.workloads import probabilities, rates

_COMPARED = ("weights_", "means_", "transmat_", "emissionprob_", "lambdas_")
_CALLS_OF_ONE_ROW = 100


class _IterationClock(io.TextIOBase):
    """Notes when a verbose fit reports each iteration, so that set-up is left out of the times."""

    def __init__(self):
        self.times = []

    def write(self, text):
        if re.match(r" +(Iteration )?\d+\b", text):
            self.times.append(time.perf_counter())
        return len(text)


def prepare(problem, package, **options):
    workload = problem.workload
    cls = model_class(package, workload)
    options["n_components"] = workload.n_components
    if workload.covariance_type:
        options["covariance_type"] = workload.covariance_type
    if workload.task == "plain" and package == "fastmix":  # the peer's own default, then
        options |= {"search": False} if workload.is_mixture else {"search": False, "n_iter": 10}
    if workload.task == "seeded":
        options |= {"max_iter": workload.n_iter, "tol": 0}
        options |= {"search": False} if package == "fastmix" else {}
    if workload.task in ("fit", "plain", "seeded"):
        return partial(_whole_fit, partial(cls, random_state=0, **options), problem)
    if workload.is_mixture:  # found once, since BLAS threads would spin on into the timed fit
        options["precisions_init"] = _precisions(problem)
    started = partial(_started_mixture if workload.is_mixture else _started_hmm, cls, problem)
    if workload.task == "em":
        return partial(_iterate, partial(started, verbose=2, **options), problem)
    if workload.task == "started":
        return partial(_whole_fit, partial(started, **options), problem)
    if workload.task == "many":
        return partial(_fit_many, package, partial(started, **options), problem)
    model = started(**options)
    if workload.is_mixture:
        with quiet():
            model.set_params(max_iter=1).fit(problem.X[:10_000])
    return partial(_infer, model, problem)


def model_class(package, workload):
    variational = workload.model.startswith("Variational")
    module = "mixture" if workload.is_mixture else "vhmm" if variational else "hmm"
    return getattr(import_module(f"{package}.{module}"), workload.model)


@contextmanager
def quiet():
    """Hide the warnings about stopping early, which these fits do on purpose."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)


def _iterate(build, problem):
    clock = _IterationClock()
    with quiet(), redirect_stdout(clock), redirect_stderr(clock):
        model = build().fit(problem.X, problem.lengths)
    if len(clock.times) != ITERATIONS:
        raise RuntimeError(f"reported {len(clock.times)} iterations, not {ITERATIONS}")
    return Run(list(np.diff(clock.times)), _parameters(model), _tolerance(problem))


def _whole_fit(build, problem):
    with quiet():
        seconds, model = timed(partial(build().fit, problem.X))
    if problem.workload.task == "fit":  # a search may find a better fit, but never a worse one
        return Run([seconds], {AT_LEAST: model.score(problem.X)})
    if problem.workload.task == "plain" and not problem.workload.is_mixture:
        return Run([seconds], {})  # the HMM libraries start differently by design
    _check_iterations(model, problem.workload)
    return Run([seconds], _parameters(model), _tolerance(problem))


def _fit_many(package, build, problem):
    datasets = np.split(problem.X, len(problem.lengths))
    with quiet():
        if package == "fastmix":
            seconds, models = timed(lambda: fastmix.fit_many(build(), datasets))
        else:
            seconds, models = timed(lambda: [build().fit(X) for X in datasets])
    for model in models:
        _check_iterations(model, problem.workload)
    fits = [_parameters(model) for model in models]
    return Run([seconds], {name: np.array([fit[name] for fit in fits]) for name in fits[0]})


def _check_iterations(model, workload):
    done = model.n_iter_ if workload.is_mixture else model.monitor_.iter
    if workload.n_iter and done != workload.n_iter:
        raise RuntimeError(f"ran {done} iterations, not {workload.n_iter}")


def _tolerance(problem):
    # hmmlearn centres a GMMHMM's covariances on the old means, so its iterates differ a little.
    # scikit-learn does all its arithmetic on float32 rows in float32.
    is_rough = problem.workload.model == "GMMHMM" or problem.X.dtype == np.float32
    return 1e-2 if is_rough else 1e-6


def _infer(model, problem):
    task, X = problem.workload.task, problem.X
    if task == "score":
        seconds, score = timed(lambda: model.score(X))
        return Run([seconds], {"score": score}, 1e-9)
    if task == "viterbi":
        seconds, (score, path) = timed(lambda: model.decode(X))
        return Run([seconds], {"score": score, "path": path}, 1e-9)
    if task == "sample":
        seconds, (rows, path) = timed(lambda: model.sample(len(X), random_state=0))
        return Run([seconds], {"rows": rows, "path": path}, 1e-9)
    rows = list(X[:: len(X) // _CALLS_OF_ONE_ROW, None])
    seconds, labels = timed(lambda: [model.predict(row) for row in rows])
    return Run([seconds / len(rows)], {"labels": np.concatenate(labels)})


def _parameters(model):
    return {name: np.asarray(getattr(model, name)) for name in _COMPARED if hasattr(model, name)}


def _precisions(problem):
    covariances = problem.covariances()
    is_matrix = problem.workload.covariance_type in ("full", "tied")
    return np.linalg.inv(covariances) if is_matrix else 1 / covariances


def _started_mixture(cls, problem, precisions_init, **options):
    # A float64 start would turn scikit-learn's work on float32 rows into float64.
    dtype = problem.X.dtype
    return cls(
        weights_init=problem.startprob.astype(dtype),
        means_init=problem.means.astype(dtype),
        precisions_init=precisions_init.astype(dtype),
        reg_covar=1e-6,
        max_iter=problem.workload.n_iter or ITERATIONS,
        tol=0,
        verbose_interval=1,
        **options,
    )


def _started_hmm(cls, problem, verbose=0, **options):
    if problem.workload.model == "GMMHMM":
        options["n_mix"] = 2
    elif problem.workload.model == "GaussianHMM":
        options["covars_prior"] = 1e-2
    model = cls(
        init_params="",
        n_iter=problem.workload.n_iter or ITERATIONS,
        tol=-np.inf,
        random_state=0,
        verbose=bool(verbose),
        **options,
    )
    for name, value in _hmm_start(problem).items():
        setattr(model, name, value.copy())
    return model


def _hmm_start(problem):
    model, means = problem.workload.model, problem.means
    chain = {"startprob_": problem.startprob, "transmat_": problem.transmat}
    if model.startswith("Variational"):
        return _variational_start(problem, chain)
    if model == "GaussianHMM":
        return chain | {"means_": means, "covars_": problem.covariances()}
    if model == "GMMHMM":
        return chain | {
            "weights_": np.full((len(means), 2), 0.5),
            "means_": np.stack([means - 0.2, means + 0.2], axis=1),
            "covars_": np.stack([problem.covariances()] * 2, axis=1),
        }
    if model == "PoissonHMM":
        return chain | {"lambdas_": rates(means)}
    return chain | {"emissionprob_": probabilities(means)}


def _variational_start(problem, tables):
    """Return weak priors, and posteriors as if each state had seen its share of the rows."""
    n_components, n_features = problem.means.shape
    count, ones = len(problem.X) / n_components, np.ones(n_components)
    if problem.workload.is_categorical:
        tables, start = tables | {"emissionprob_": probabilities(problem.means)}, {}
    else:
        start = {
            "means_prior_": np.zeros_like(problem.means),
            "means_posterior_": problem.means,
            "beta_prior_": ones,
            "beta_posterior_": count * ones,
            "dof_prior_": n_features * ones,
            "dof_posterior_": count * ones,
            "scale_prior_": 1e-3 * problem.covariances(),
            "scale_posterior_": count * problem.covariances(),
        }
    for name, table in tables.items():
        start[f"{name}prior_"] = np.full_like(table, 1 / table.shape[-1])
        start[f"{name}posterior_"] = count * table
    return start
