"""Default fits to simulated data, beside the packages that specialise in each."""

import tempfile
from functools import partial
from operator import attrgetter
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import decomposition

from bench.contenders.r import RCall
from bench.features import Call, Case, Feature
from fastmix import HMM, GaussianHMM, GaussianMixture, Mixture
from fastmix.decomposition import PCA
from fastmix.families import Bernoulli, Gaussian
from fastmix.selection import ModelSelector

HEADER = ("Work", "Peer", "300 rows", "Large")
_SMALL = 300
_CODES = "EII VII EEI VEI EVI VVI EEE VEE EVE VVE EEV VEV EVV VVV"

_fitted = attrgetter("log_likelihood_")


class _BestOfThree:
    """A job of mlpack's. Its seed does not fix its start, and a bad one takes far longer."""

    def __init__(self, function, score):
        self._make = partial(Call, function, score)

    def __call__(self):
        runs = [(call(), call.log_likelihood) for call in (self._make() for _ in range(3))]
        run, self.log_likelihood = min(runs, key=lambda pair: pair[0].seconds)
        return run


def _clusters(n_rows, distance):
    """Three round clusters in four columns, in runs of 25 rows."""
    means = distance / np.sqrt(2) * np.eye(3, 4)
    return np.random.default_rng(0).normal(means[np.arange(n_rows) // 25 % 3])


def _mixture(cls, distance, n_rows):
    import mlpack

    X = _clusters(n_rows, distance)

    def score(model):
        return np.log(mlpack.gmm_probability(input_=X, input_model=model)["output"]).sum()

    return (
        Call(lambda: cls(3, random_state=0).fit(X), lambda model: n_rows * model.score(X)),
        _BestOfThree(lambda: mlpack.gmm_train(input_=X, gaussians=3)["output_model"], score),
    )


def _hmm(n_rows):
    import mlpack

    X, folder = _clusters(n_rows, 3), tempfile.TemporaryDirectory()
    np.savetxt(Path(folder.name, "rows.csv"), X, delimiter=",")

    def train():  # Its Python interface takes only a file.
        rows = str(Path(folder.name, "rows.csv"))
        return mlpack.hmm_train(rows, states=3, type="gaussian")["output_model"]

    return (
        Call(lambda: GaussianHMM(3, "full", random_state=0).fit(X), lambda model: model.score(X)),
        _BestOfThree(train, lambda model: mlpack.hmm_loglik(X, model)["log_likelihood"]),
    )


def _latent_classes(n_rows):
    from stepmix import StepMix

    random = np.random.default_rng(0)
    classes = random.choice(4, n_rows, p=[0.4, 0.3, 0.2, 0.1])
    X = random.binomial(1, random.uniform(0.1, 0.9, (4, 10))[classes])
    theirs = partial(StepMix, 4, measurement="bernoulli", random_state=0, progress_bar=0)
    return (
        Call(lambda: Mixture(4, Bernoulli(), random_state=0).fit(X), _fitted),
        Call(lambda: theirs().fit(X), lambda model: n_rows * model.lower_bound_),
    )


def _switching_autoregression(n_rows):
    from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression

    truth = {"transitions": [[0.95, 0.05], [0.1, 0.9]], "intercepts": [[0], [1.5]]}
    truth |= {"coefficients": [[[0.8]], [[0.2]]], "covariances": [[[0.3]], [[1]]]}
    unfitted = partial(HMM, 2, Gaussian(lags=1), start="stationary", random_state=0)
    X = unfitted(init=truth, max_iter=0).fit(np.arange(5.0)[:, None]).sample(n_rows, 0)[0]

    def ours():
        model = unfitted().fit(X)
        assert np.isfinite(model.summary(X)["std_error"]).all()
        return model

    def theirs():
        result = MarkovRegression(X[1:, 0], 2, exog=X[:-1], switching_variance=True).fit()
        assert np.isfinite(result.bse).all()
        return result

    return Call(ours, _fitted), Call(theirs, attrgetter("llf"))


def _covariance_models(stretch, n_rows):
    """Four clusters, which a `stretch` of zero leaves round. Both sides report -BIC / 2."""
    random = np.random.default_rng(0)
    means, states = random.normal(0, 2, (4, 5)), random.integers(4, size=n_rows)
    noise, shears = random.normal(size=(n_rows, 5)), stretch * random.normal(size=(4, 5, 5))
    X = means[states] + noise + np.einsum("ni,nij->nj", noise, shears[states])
    grid = {"n_components": range(1, 10), "emission__covariance": _CODES.split()}
    selector = ModelSelector(Mixture(emission=Gaussian(), random_state=0), grid)
    ours = Call(lambda: selector.fit(X), lambda selector: -selector.best_score_ / 2)
    theirs = "max(mclustBIC(rows, G = 1:9, verbose = FALSE), na.rm = TRUE) / 2"
    return ours, RCall("mclust", theirs, pd.DataFrame(X))


def _pca(n_rows):
    random = np.random.default_rng(0)
    X = random.normal(random.normal(size=(n_rows, 10)) @ random.normal(size=(10, 500)))
    return [Call(lambda cls=cls: cls(10).fit_transform(X)) for cls in (PCA, decomposition.PCA)]


def _feature(title, peer, jobs, n_rows, floors=(None, None)):
    return Feature(title, peer, (Case(_SMALL, jobs, floors[0]), Case(n_rows, jobs, floors[1])))


FEATURES = [
    *(
        _feature(f"`{cls.__name__}`, {layout}", "mlpack", partial(_mixture, cls, distance), 30_000)
        for cls in (GaussianMixture, Mixture)
        for layout, distance in {"separated": 10, "overlapping": 3}.items()
    ),
    _feature("`GaussianHMM`, overlapping", "mlpack", _hmm, 30_000),
    _feature("Latent classes, 10 columns, K=4", "StepMix", _latent_classes, 10**5, (3, 30)),
    _feature(
        "Switching AR(1), K=2, with standard errors",
        "statsmodels",
        _switching_autoregression,
        10**5,
        (3, 50),
    ),
    *(
        _feature(
            f"14 covariance models × 9 sizes, 5 columns, {shape}",
            "mclust",
            partial(_covariance_models, stretch),
            10**4,
            (None, 3),
        )
        for shape, stretch in {"round": 0, "stretched": 1 / 3}.items()
    ),
    _feature("`PCA`, 10 axes of 500 columns", "scikit-learn", _pca, 20_000),
]
