"""The calls that public programs make to ``sklearn.mixture`` and hmmlearn, for the census.

Each program has the arguments and the shapes that are usual for its kind. Its data ship with
scikit-learn or statsmodels, or are simulated to be as unlike the model as real data are.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d
from sklearn import datasets
from sklearn.decomposition import PCA
from sklearn.preprocessing import scale


class Sample(NamedTuple):
    X: np.ndarray
    lengths: list[int] | None = None

    @property
    def arguments(self):
        return (self.X,) if self.lengths is None else self

    def scaled(self, share, fewest_rows):
        """Return about this share of the rows, in whole sequences."""
        n_rows = max(int(share * len(self.X)), fewest_rows)
        if self.lengths is None:
            return Sample(self.X[:n_rows])
        lengths = self.lengths[: np.searchsorted(np.cumsum(self.lengths), n_rows) + 1]
        return Sample(self.X[: sum(lengths)], lengths)


def calling(method):
    """Return what most programs do after a fit: call one method on the same rows."""
    return lambda model, sample: getattr(model, method)(*sample.arguments)


_PREDICT = calling("predict")


@dataclass(frozen=True)
class Program:
    """Fits a model with each of `settings` to each sample, and then does `use` with it."""

    title: str
    model: str
    samples: Callable[[np.random.Generator], list[Sample]]
    settings: list[dict]
    use: Callable = _PREDICT
    assigned: dict = field(default_factory=dict)  # attributes that are set before the fit

    @property
    def is_mixture(self):
        return self.model.endswith("Mixture")


def sizes(counts, **shared):
    return [{"n_components": count, "random_state": 0, **shared} for count in counts]


def clusters(random, n_rows, n_columns, n_clusters):
    """Return lopsided, heavy-tailed clusters of unequal sizes, which touch."""
    shares = random.uniform(0.2, 1, n_clusters)
    parts = []
    for size in random.multinomial(n_rows, shares / shares.sum()):
        lopsided = np.sinh(np.arcsinh(random.standard_t(12, (size, n_columns))) + 0.3)
        axes, _ = np.linalg.qr(random.normal(size=(n_columns, n_columns)))
        widths = random.uniform(0.4, 1.5, n_columns)
        parts.append(random.uniform(-4.5, 4.5, n_columns) + lopsided * widths @ axes)
    return Sample(random.permutation(np.vstack(parts)))


def stock(random, n_days):
    """Return daily returns in per cent under stochastic volatility, and three more indicators."""
    log_volatility = np.zeros(n_days)
    for day, shock in enumerate(random.normal(0, 0.12, n_days - 1)):
        log_volatility[day + 1] = 0.97 * log_volatility[day] + shock
    volatility = np.exp(log_volatility)
    returns = 0.03 + volatility * random.standard_t(8, n_days)
    recent = np.sqrt(np.convolve(returns**2, np.full(15, 1 / 15), "same"))
    high_minus_low = np.abs(returns) + volatility * random.gamma(4, 0.2, n_days)
    volume_change = np.diff(log_volatility + random.normal(0, 0.2, n_days), prepend=0)
    return np.c_[returns, recent, high_minus_low, volume_change]


def word(random, n_takes, n_frames, n_columns):
    """Return takes of a word: six sounds of varying lengths, slurred, each take with its offset."""
    sounds = random.normal(0, 8, (6, n_columns))
    takes = []
    for _ in range(n_takes):
        held = np.repeat(sounds, 1 + random.poisson(n_frames / 6 - 1, 6), axis=0)
        slurred = gaussian_filter1d(held + random.normal(0, 6, held.shape), 1.2, axis=0)
        takes.append(slurred + random.normal(0, 2, held.shape) + random.normal(0, 2.5, n_columns))
    return Sample(np.vstack(takes), [len(take) for take in takes])


def alternating(random, n_rows, mean_stays):
    """Return zeros and ones, in stays that vary less than a Markov chain's do."""
    stays = 1 + random.gamma(3, np.array(mean_stays) / 3, (n_rows // min(mean_stays), 2))
    return np.repeat(np.arange(stays.size) % 2, stays.astype(int).ravel())[:n_rows]


def _digits(n_columns):
    return PCA(n_columns, svd_solver="full").fit_transform(datasets.load_digits().data)


def _embeddings(_):
    return [Sample((_digits(10)[-300:] / 12).astype(np.float32))]


def _losses(random):
    is_mislabelled = random.random(50_000) < 0.35
    losses = random.gamma(np.where(is_mislabelled, 11, 1.2))
    return [Sample((losses / losses.max()).astype(np.float32)[:, None])]


def _pixels(_):
    return [Sample(datasets.load_sample_image("flower.jpg").reshape(-1, 3))]


def _voice(random):
    return [Sample(scale(np.vstack([word(random, 10, 40, 40).X for _ in range(20)])))]


def _benign_tumours(_):
    tumours = datasets.load_breast_cancer()
    return [Sample(scale(tumours.data[tumours.target == 1]))]


def _survey_columns(_):
    from statsmodels.datasets import randhie

    survey = randhie.load_pandas().data
    return [Sample(survey[[name]].to_numpy(float)) for name in ("fmde", "disea")]


def _windows(random):
    days = stock(random, 904)[:, :2]
    return [Sample(scale(days[first : first + 504])) for first in range(0, 400, 20)]


def _gestures(random):
    return [Sample(X.round(), lengths) for X, lengths in (word(random, 6, 12, 4) for _ in range(5))]


def _score_clips(model, sample):
    for first in np.linspace(0, len(sample.X) - 40, 400, dtype=int):
        model.score(sample.X[first : first + 40])


def _fridge(random):
    is_on = alternating(random, 100_000, [400, 180])
    watts = np.where(is_on, random.normal(120, 7, len(is_on)), random.gamma(4, 1, len(is_on)))
    return [Sample(watts.round()[:, None])]


def _noisy_labels(random):
    truths = [alternating(random, 8640, [90, 15]) for _ in range(10)]
    return [Sample((truth != (random.random(8640) < 0.1)).astype(int)[:, None]) for truth in truths]


PROGRAMS = {
    "small-table": Program(
        "Clusters of wines, 178 × 13, K=3",
        "GaussianMixture",
        lambda _: [Sample(scale(datasets.load_wine().data))],
        sizes([3]),
    ),
    "bic-small": Program(
        "Choice by BIC, 300 × 2, K=1 to 10",
        "GaussianMixture",
        lambda random: [clusters(random, 300, 2, 3)],
        sizes(range(1, 11)),
        calling("bic"),
    ),
    "bic-restarts": Program(
        "Choice by BIC, 1,250 × 4, K=1 to 8, five starts",
        "GaussianMixture",
        lambda random: [clusters(random, 1250, 4, 4)],
        sizes(range(1, 9), n_init=5),
        calling("bic"),
    ),
    "bic-catalogue": Program(
        "Choice by BIC, 6,000 × 7, seven K from 2 to 20",
        "GaussianMixture",
        lambda random: [clusters(random, 6000, 7, 6)],
        sizes(range(2, 21, 3), max_iter=500),
        calling("bic"),
    ),
    "bic-embeddings": Program(
        "Choice by BIC, 300 × 10, float32, odd K up to 49",
        "GaussianMixture",
        _embeddings,
        sizes(range(1, 50, 2)),
        calling("bic"),
    ),
    "thresholds": Program(
        "A threshold for each of 30 groups, 500 × 1, K=2",
        "GaussianMixture",
        lambda random: [clusters(random, 500, 1, 2) for _ in range(30)],
        sizes([2]),
        calling("predict_proba"),
    ),
    "losses": Program(
        "Mislabelled examples by their losses, 50,000 × 1, float32, K=2",
        "GaussianMixture",
        _losses,
        sizes([2], max_iter=10, tol=1e-2, reg_covar=5e-4),
        calling("predict_proba"),
    ),
    "colours": Program(
        "A photograph's colours, 273,280 × 3, uint8, K=4, tied",
        "GaussianMixture",
        _pixels,
        sizes([4], covariance_type="tied"),
    ),
    "speaker": Program(
        "A speaker's voice, about 8,000 × 40, K=16, diag, three starts",
        "GaussianMixture",
        _voice,
        sizes([16], covariance_type="diag", n_init=3, max_iter=200),
        calling("score"),
    ),
    "density": Program(
        "The density of digits, 1,797 × 41, K=50 and 110",
        "GaussianMixture",
        lambda _: [Sample(_digits(41))],
        sizes([50, 110]),
        calling("aic"),
    ),
    "anomalies": Program(
        "Anomaly scores, 357 × 30, K=4",
        "GaussianMixture",
        _benign_tumours,
        sizes([4]),
        calling("score_samples"),
    ),
    "column-modes": Program(
        "The modes of two columns, 20,190 × 1, Bayesian, K=10",
        "BayesianGaussianMixture",
        _survey_columns,
        sizes([10], weight_concentration_prior=1e-3),
        calling("predict_proba"),
    ),
    "hmm-regimes": Program(
        "Market regimes, HMM 2,500 × 1, K=3",
        "GaussianHMM",
        lambda random: [Sample(stock(random, 2500)[:, :1])],
        sizes([3], covariance_type="full", n_iter=1000),
    ),
    "hmm-rolling": Program(
        "Regimes in 20 rolling windows, HMM 504 × 2, K=3",
        "GaussianHMM",
        _windows,
        sizes([3], covariance_type="full", n_iter=100),
    ),
    "hmm-seeds": Program(
        "Regimes from three seeds, HMM 2,000 × 4, K=2 to 4",
        "GaussianHMM",
        lambda random: [Sample(scale(stock(random, 2000)))],
        [
            settings
            for seed in range(3)
            for settings in sizes(
                [2, 3, 4], covariance_type="full", n_iter=300, tol=1e-4, random_state=seed
            )
        ],
        calling("score"),
    ),
    "hmm-gestures": Program(
        "Five gestures, HMM about 70 × 4, K=2 to 8, diag",
        "GaussianHMM",
        _gestures,
        sizes(range(2, 9), n_iter=1000),
        calling("score"),
    ),
    "hmm-word-mixtures": Program(
        "Three words, GMMHMM about 1,500 × 13, K=5 of three Gaussians, diag",
        "GMMHMM",
        lambda random: [word(random, 35, 43, 13) for _ in range(3)],
        sizes([5], n_mix=3, n_iter=10),
        calling("score"),
    ),
    "hmm-recognition": Program(
        "Five words and 2,000 short scores, HMM about 800 × 13, K=4, diag",
        "GaussianHMM",
        lambda random: [Sample(word(random, 20, 40, 13).X) for _ in range(5)],
        sizes([4], n_iter=1000),
        _score_clips,
    ),
    "hmm-appliance": Program(
        "An appliance's power, HMM 100,000 × 1, K=2",
        "GaussianHMM",
        _fridge,
        sizes([2], covariance_type="full"),
    ),
    "hmm-smoothing": Program(
        "Ten days' labels smoothed from a given start, categorical HMM 8,640 × 1, K=2",
        "CategoricalHMM",
        _noisy_labels,
        sizes([2], n_iter=100, params="st", init_params=""),
        assigned={
            "startprob_": [0.5, 0.5],
            "transmat_": [[0.7, 0.3], [0.3, 0.7]],
            "emissionprob_": [[0.9, 0.1], [0.1, 0.9]],
        },
    ),
}
