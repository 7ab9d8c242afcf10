"""Composed models, beside the packages that specialise in each."""

import functools
import time
from collections.abc import Callable
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np

from bench import report
from bench.contenders import mclust
from bench.contenders.estimators import quiet
from bench.timing import AT_LEAST, Run, measure
from fastmix import HMM, GaussianHMM, Mixture
from fastmix.families import Bernoulli, Gaussian
from fastmix.selection import ModelSelector

ITERATIONS = 20
NEAR = 0.02  # nats by which a whole fit may fall short of the peer's


class Comparison(NamedTuple):
    title: str
    peer: str
    target: float  # how many times sooner fastmix should be
    # Maps a share of the rows to fastmix's job and the peer's, which is None if it is absent.
    jobs: Callable


def whole_fit(fit):
    """Return a job that times `fit`, which returns its total log-likelihood."""

    def job():
        start = time.process_time()
        with quiet():
            total = fit()
        return Run([time.process_time() - start], {AT_LEAST: total}, tolerance=NEAR / abs(total))

    return job


def _latent_classes(scale):
    random = np.random.default_rng(0)
    classes = random.choice(4, int(100_000 * scale), p=[0.4, 0.3, 0.2, 0.1])
    X = random.binomial(1, random.uniform(0.1, 0.9, (4, 10))[classes])

    def stepmix():
        from stepmix import StepMix

        model = StepMix(4, measurement="bernoulli", random_state=0, progress_bar=0).fit(X)
        return model.lower_bound_ * len(X)

    ours = whole_fit(lambda: Mixture(4, Bernoulli(), random_state=0).fit(X).log_likelihood_)
    return ours, whole_fit(stepmix) if find_spec("stepmix") else None


def _switching_autoregression(scale):
    truth = {"transitions": [[0.95, 0.05], [0.1, 0.9]], "intercepts": [[0], [1.5]]}
    truth |= {"coefficients": [[[0.8]], [[0.2]]], "covariances": [[[0.3]], [[1]]]}
    true = HMM(2, Gaussian(lags=1), start="stationary", init=truth, max_iter=0)
    X = true.fit(np.arange(5.0)[:, None]).sample(int(100_000 * scale), random_state=0)[0]

    def fastmix():
        model = HMM(2, Gaussian(lags=1), start="stationary", random_state=0).fit(X)
        assert np.isfinite(model.summary(X)["std_error"]).all()
        return model.log_likelihood_

    def statsmodels():
        from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression

        result = MarkovRegression(X[1:, 0], 2, exog=X[:-1], switching_variance=True).fit()
        assert np.isfinite(result.bse).all()
        return result.llf

    return whole_fit(fastmix), whole_fit(statsmodels) if find_spec("statsmodels") else None


def _covariance_models(scale, *, stretch):
    """Four clusters, which a `stretch` of zero leaves round. Both sides report -BIC / 2."""
    random, n_rows = np.random.default_rng(0), int(10_000 * scale)
    means, states = random.normal(0, 2, (4, 5)), random.integers(4, size=n_rows)
    noise, shears = random.normal(size=(n_rows, 5)), stretch * random.normal(size=(4, 5, 5))
    X = means[states] + noise + np.einsum("ni,nij->nj", noise, shears[states])
    codes = "EII VII EEI VEI EVI VVI EEE VEE EVE VVE EEV VEV EVV VVV"
    grid = {"n_components": range(1, 10), "emission__covariance": codes.split()}
    selector = ModelSelector(Mixture(emission=Gaussian(), random_state=0), grid)

    def theirs():
        seconds, bic = mclust.choose(X, max(grid["n_components"]))
        return Run([seconds], {AT_LEAST: -bic / 2}, tolerance=2 * NEAR / abs(bic))

    ours = whole_fit(lambda: -selector.fit(X).best_score_ / 2)
    return ours, theirs if mclust.is_installed() else None


def _gaussian_iteration(scale):
    random = np.random.default_rng(0)
    states = np.cumsum(random.random(int(1_000_000 * scale)) < 0.05) % 6
    means = random.normal(0, 0.7, (6, 3))
    X = random.normal(means[states])
    init = {"initial": np.full(6, 1 / 6), "transitions": 0.4 * np.eye(6) + 0.1}
    init |= {"means": means + 0.5, "covariances": np.tile(np.eye(3), (6, 1, 1))}

    def composed(n_iter):
        return HMM(6, Gaussian(), init=init, max_iter=n_iter, tol=0).fit(X)

    def drop_in(n_iter):
        model = GaussianHMM(6, "full", covars_prior=0, n_iter=n_iter, tol=0, init_params="")
        model.startprob_, model.transmat_, model.means_, model.covars_ = init.values()
        return model.fit(X)

    def iteration(fit):
        """Time a long fit less a short one, which leaves out what a fit does only once."""
        with quiet():
            start = time.process_time()
            fit(1)
            middle = time.process_time()
            model = fit(1 + ITERATIONS)
        seconds = (time.process_time() - middle) - (middle - start)
        return Run([seconds / ITERATIONS], {"means": model.means_})

    return lambda: iteration(composed), lambda: iteration(drop_in)


COMPARISONS = {
    "latent-classes": Comparison(
        "Latent classes, 1e5 × 10, K=4: a default fit", "StepMix", 30, _latent_classes
    ),
    "switching-autoregression": Comparison(
        "Switching AR(1), 1e5 rows, K=2: a default fit with standard errors",
        "statsmodels",
        50,
        _switching_autoregression,
    ),
    "covariances-round": Comparison(
        "14 covariance models × 9 sizes, 1e4 × 5, round clusters",
        "mclust",
        3,
        functools.partial(_covariance_models, stretch=0),
    ),
    "covariances-stretched": Comparison(
        "14 covariance models × 9 sizes, 1e4 × 5, stretched clusters",
        "mclust",
        3,
        functools.partial(_covariance_models, stretch=1 / 3),
    ),
    "gaussian-iteration": Comparison(
        "`HMM(6, Gaussian())`, 1e6 × 3: an iteration", "`GaussianHMM`", 1, _gaussian_iteration
    ),
}


def rows(options):
    return COMPARISONS


def run(chosen, options):
    table = report.Table("Work", "fastmix", "Beside", "Its time", "Sooner by", "Target")
    for title, peer, target, jobs in chosen:
        ours, theirs = jobs(options.scale)
        timings = measure({"fastmix": ours} | ({peer: theirs} if theirs else {}), budget=10)
        own, other = timings["fastmix"], timings.get(peer)
        if other is None or other.failure:
            cells = ["not installed" if other is None else other.failure, ""]
        else:
            cells = [report.with_spread(other), report.times(other.median / own.median)]
        table.add(title, report.with_spread(own), peer, *cells, report.times(target))
    conditions = report.conditions("statsmodels", "stepmix")
    print(conditions)
    report.publish(options, "specialists", f"{table}\n\n{conditions}")
