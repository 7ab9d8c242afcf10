"""What is measured: the workloads, their data and starting points, and the targets."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

RUN_LENGTH = 50
SCATTERED_MOVES = 3  # the transitions out of each state of a scattered chain
# The settings of composed HMMs. Column 1 is an input, which their adapter adds.
CHAINS = {
    "Poisson durations": {"durations": "poisson"},
    "negative binomial durations": {"durations": "negative_binomial"},
    "table of durations": {"durations": "table", "max_duration": 100},
    "transition input": {"transition_inputs": [1]},
}
MIXTURE, HMM = "GaussianMixture", "GaussianHMM"

_MODEL_NAMES = {MIXTURE: "mixture", HMM: "HMM"}
_TASK_NAMES = {
    "fit": "Default fit",
    "plain": "Fit without the search",
    "seeded": "Fit from k-means",
    "started": "Fit from a given start",
    "many": "Fits from given starts",
    "em": "EM iteration",
    "viterbi": "Viterbi",
    "score": "Score",
    "predict": "Predict one row",
    "sample": "Sample",
}


@dataclass(frozen=True)
class Workload:
    task: str  # a key of _TASK_NAMES
    model: str  # the class, whose name fastmix shares with its peer
    n_rows: int
    n_features: int  # the alphabet's size, for categorical models
    n_components: int
    covariance_type: str | None = "full"
    layout: str = "runs"  # or overlapping, shuffled, left-to-right, tiny-transitions, scattered
    sequence_length: int | None = None  # the task "many" fits a model to each sequence
    dtype: str = "float64"
    n_iter: int | None = None  # of the tasks "started", "seeded" and "many"
    chain: str | None = None  # a key of CHAINS, which only fastmix heeds

    @property
    def is_mixture(self):
        return self.model.endswith("Mixture")

    @property
    def task_rank(self):
        return list(_TASK_NAMES).index(self.task)

    @property
    def title(self):
        rows = short_count(self.n_rows)
        if self.sequence_length:
            rows = f"{self.n_rows // self.sequence_length:,} sequences of {self.sequence_length}"
        columns = f"of {self.n_features} symbols" if self.is_categorical else f"× {self.n_features}"
        parts = [
            _TASK_NAMES[self.task],
            f"{_MODEL_NAMES.get(self.model, self.model)} {rows} {columns}",
            None if self.dtype == "float64" else self.dtype,
            f"K={self.n_components}",
            self.covariance_type,
            None if self.layout == "runs" else self.layout,
            f"{self.n_iter} iterations" if self.n_iter else None,
            self.chain,
        ]
        return ", ".join(filter(None, parts))

    @property
    def name(self):
        """The identifier that filters match, such as ``em-mixture-1e6x3-k6-full``."""
        parts = [
            self.task,
            _MODEL_NAMES.get(self.model, self.model).lower(),
            f"{short_count(self.n_rows)}x{self.n_features}",
            f"k{self.n_components}",
            self.covariance_type,
            None if self.layout == "runs" else self.layout,
            "sequences" if self.sequence_length else None,
            None if self.dtype == "float64" else self.dtype,
            self.chain and self.chain.lower().replace(" ", "-"),
        ]
        return "-".join(filter(None, parts))

    @property
    def is_categorical(self):
        return self.model.endswith("CategoricalHMM")

    @property
    def operations(self):
        """The additions and multiplications that a Gaussian model needs, without exp and log."""
        d, k = self.n_features, self.n_components
        # For a row: centring, a triangular product and squaring; then weighting and two moments.
        densities, moments = {
            "full": (k * (d * (d + 1) + 3 * d), k * (d * (d + 1) + 2 * d)),
            "tied": (d * (d + 1) + 3 * k * d, d * (d + 1) + 2 * k * d),
            "diag": (4 * k * d, 4 * k * d),
            "spherical": (3 * k * d, 2 * k * d),
        }[self.covariance_type]
        recursion = 0 if self.is_mixture else 2 * k * k
        if self.task == "em":
            # Forward, backward and the transition counts each cost one recursion.
            return self.n_rows * (densities + moments + 3 * recursion)
        return self.n_rows * (densities + recursion)

    def scaled(self, share):
        """Return the same work on a share of the rows, but enough to fit every component."""
        fewest = min(self.n_rows, 4 * RUN_LENGTH * self.n_components)
        unit = self.sequence_length or RUN_LENGTH
        wanted = int(self.n_rows * share) // unit * unit
        fewest = -(-fewest // unit) * unit if self.sequence_length else fewest
        return self if share == 1 else replace(self, n_rows=max(wanted, fewest))


class Problem(NamedTuple):
    """A workload's data, and the parameters from which every contender starts."""

    workload: Workload
    X: np.ndarray
    lengths: np.ndarray | None
    means: np.ndarray  # (K, D). Discrete models derive their emissions from these.
    variances: np.ndarray  # (D,), shared by all components
    startprob: np.ndarray  # also a mixture's weights
    transmat: np.ndarray

    def covariances(self):
        """Return the starting covariances in the compact form of the covariance type."""
        kind, n_components = self.workload.covariance_type, len(self.means)
        if kind == "spherical":
            return np.full(n_components, self.variances.mean())
        one = self.variances if kind == "diag" else np.diag(self.variances)
        return one if kind == "tied" else np.repeat(one[None], n_components, axis=0)


class Target(NamedTuple):
    workload: Workload
    peers: tuple[str, ...]  # the fastest of these is the one to beat
    floor: float | None  # the ratio that must hold
    goal: int | None  # the ratio that tuning aims at


def short_count(count):
    return (
        f"{count:.0e}".replace("e+0", "e") if float(f"{count:.0e}") == count > 999 else str(count)
    )


def simulate(workload):
    """Draw means from 2·N(0, 1) and rows around them with unit noise, in runs of 50."""
    rng = np.random.default_rng(0)
    n_features = workload.n_features
    # Overlapping means stay about 1.4 deviations apart in any dimension.
    spread = 1 / np.sqrt(n_features) if workload.layout == "overlapping" else 2
    means = spread * rng.standard_normal((workload.n_components, n_features))
    if workload.chain:
        means = 2.0 * np.arange(workload.n_components)[:, None]
    start = means + 0.1 * rng.standard_normal(means.shape)
    states = _states(workload, rng)
    if workload.is_categorical:
        thresholds = probabilities(means).cumsum(axis=1)[states, :-1]
        X = (rng.random((len(states), 1)) > thresholds).sum(axis=1, keepdims=True)
    elif workload.model == "MultinomialHMM":
        X = rng.multinomial(20, probabilities(means)[states])
    elif workload.model == "PoissonHMM":
        X = rng.poisson(rates(means)[states])
    else:
        X = rng.standard_normal((len(states), n_features))
        X += means[states]
        X = X.astype(workload.dtype, copy=False)
    return _problem(workload, X, start, np.ones(n_features))


def from_data(workload, X):
    """Start from rows spread over the user's data, with the variance of its columns."""
    from sklearn.cluster import kmeans_plusplus

    means, _ = kmeans_plusplus(X, workload.n_components, random_state=0)
    variances = X.var(axis=0)
    return _problem(workload, X, means, np.where(variances > 0, variances, 1.0))


def simulate_stays(n_rows, rng):
    """Return a path through three states, whose stays last about 20, 40 and 70 rows, up to 90."""
    visits = np.cumsum(rng.integers(1, 3, n_rows // 10 + 1)) % 3
    stays = np.minimum(1 + rng.poisson(np.array([20, 40, 70])[visits]), 90)
    return np.repeat(visits, stays)[:n_rows]


def probabilities(means):
    weights = np.exp(means / 2)
    return weights / weights.sum(axis=1, keepdims=True)


def rates(means):
    return 5 * np.exp(means / 4)


def _states(workload, rng):
    n_rows, n_components = workload.n_rows, workload.n_components
    if workload.chain:
        return simulate_stays(n_rows, rng)
    if workload.layout == "left-to-right":
        return np.arange(n_rows) * n_components // n_rows
    if workload.layout == "scattered":
        moves, states = _scattered_moves(n_components), [0]
        for choice in rng.integers(SCATTERED_MOVES, size=n_rows - 1):
            states.append(moves[states[-1], choice])
        return np.array(states)
    # Small data get shorter runs, so that every state has at least one.
    run_length = 1 if workload.layout == "shuffled" else min(RUN_LENGTH, n_rows // n_components)
    runs = np.arange(-(-n_rows // run_length)) % n_components
    if workload.layout != "tiny-transitions":
        rng.shuffle(runs)
    return runs.repeat(run_length)[:n_rows]


def _scattered_moves(n_states):
    """Return the states that each state can move to, which lie anywhere in the matrix."""
    rng = np.random.default_rng(1)
    return np.array([rng.choice(n_states, SCATTERED_MOVES, replace=False) for _ in range(n_states)])


def _problem(workload, X, means, variances):
    n_components = workload.n_components
    stay = np.eye(n_components)
    startprob = np.full(n_components, 1 / n_components)
    transmat = 0.9 * stay + 0.1 / n_components
    if workload.layout == "left-to-right":
        startprob, transmat = stay[0], 0.99 * stay + 0.01 * np.eye(n_components, k=1)
        transmat[-1, -1] = 1
    elif workload.layout == "tiny-transitions":
        # The data go round the states in order, so EM leaves the other moves near 1e-200.
        transmat = 0.98 * stay + 0.02 * np.roll(stay, 1, axis=1) + 1e-200
    elif workload.layout == "scattered":
        transmat = np.zeros_like(stay)
        np.put_along_axis(transmat, _scattered_moves(n_components), 1 / SCATTERED_MOVES, axis=1)
    length = workload.sequence_length
    lengths = np.full(len(X) // length, length) if length else None
    return Problem(workload, X, lengths, means, variances, startprob, transmat)


MIXTURE_NARROW = Workload("em", MIXTURE, 10**6, 3, 6)
MIXTURES = (
    MIXTURE_NARROW,
    Workload("em", MIXTURE, 200_000, 16, 16),
    Workload("em", MIXTURE, 50_000, 64, 16),
    Workload("em", MIXTURE, 200_000, 32, 64, "diag"),
)
HMM_NARROW = Workload("em", HMM, 10**6, 3, 6)
HMM_MANY_STATES = Workload("em", HMM, 200_000, 12, 32, "diag")
HMM_SEQUENCES = replace(HMM_NARROW, sequence_length=50)
HMM_CHAINS = tuple(Workload("em", HMM, 10**6, 1, 3, "diag", chain=chain) for chain in CHAINS)

SKLEARN, SCALING, LOG = ("scikit-learn",), ("hmmlearn scaling",), ("hmmlearn log",)

_WIDE = {"layout": "overlapping", "dtype": "float32"}

# The README's table.
MAIN_TARGETS = (
    Target(MIXTURES[0], SKLEARN, 60, 100),
    Target(MIXTURES[1], SKLEARN, 14, 30),
    Target(HMM_NARROW, SCALING, 20, 40),
    Target(replace(HMM_NARROW, task="viterbi"), SCALING, 40, None),
    Target(Workload("started", MIXTURE, 300, 2, 3, n_iter=30), SKLEARN, 20, None),
    Target(Workload("started", HMM, 250, 1, 2, "diag", n_iter=30), SCALING, 10, None),
    Target(replace(MIXTURE_NARROW, task="fit"), SKLEARN, 20, None),
    Target(replace(HMM_NARROW, task="fit"), SCALING, 20, None),
)
TARGETS = (
    *MAIN_TARGETS,
    Target(MIXTURES[2], SKLEARN, 4, 8),
    Target(MIXTURES[3], SKLEARN, 6, 12),
    Target(HMM_MANY_STATES, SCALING, 12, 22),
    Target(replace(MIXTURE_NARROW, task="plain"), SKLEARN, 20, 40),
    Target(Workload("started", HMM, 2500, 1, 3, "diag", n_iter=30), SCALING, 12, None),
    Target(Workload("started", HMM, 10**6, 1, 2, "diag", n_iter=5), SCALING, 40, None),
    Target(replace(HMM_NARROW, task="started", n_iter=5), SCALING, 70, None),
    Target(
        Workload("many", HMM, 2000 * 250, 1, 2, "diag", sequence_length=250, n_iter=30),
        SCALING,
        20,
        None,
    ),
    Target(Workload("score", HMM, 2000, 3, 1000, "diag", "scattered"), SCALING, 60, None),
    Target(Workload("sample", HMM, 50_000, 3, 6), SCALING, 200, None),
    Target(
        Workload("started", MIXTURE, 20_000, 768, 20, "diag", n_iter=5, **_WIDE), SKLEARN, 2.5, None
    ),
    Target(Workload("started", MIXTURE, 5000, 512, 3, n_iter=5, **_WIDE), SKLEARN, 2, None),
    Target(Workload("predict", MIXTURE, 5000, 512, 3, **_WIDE), SKLEARN, 2, None),
    Target(Workload("seeded", MIXTURE, 30_000, 39, 512, "diag", n_iter=5), SKLEARN, 10, None),
    Target(replace(HMM_NARROW, task="score"), SCALING, None, 25),
    Target(replace(HMM_NARROW, layout="left-to-right"), LOG, None, 40),
    Target(replace(HMM_NARROW, layout="tiny-transitions"), LOG, None, 40),
    Target(HMM_SEQUENCES, SCALING, 12, 80),
    *(Target(workload, SCALING, 1, None) for workload in HMM_CHAINS),
    Target(Workload("plain", "BayesianGaussianMixture", 10**5, 3, 6), SKLEARN, None, 40),
    Target(Workload("plain", MIXTURE, 260, 25, 6), SKLEARN, None, 8),
    Target(Workload("plain", HMM, 260, 25, 6, "diag"), SCALING + LOG, None, 8),
    Target(replace(MIXTURES[1], task="fit"), SKLEARN, 6, None),
    Target(Workload("fit", MIXTURE, 3000, 2, 20), SKLEARN, 1, None),
    Target(Workload("fit", HMM, 2500, 1, 3, "diag"), SCALING + LOG, 1, None),
    Target(Workload("predict", MIXTURE, 1000, 3, 6), SKLEARN, None, 5),
    Target(Workload("predict", HMM, 1000, 3, 6), SCALING + LOG, None, 5),
    *(
        Target(Workload("em", model, 10**6, n_features, 6, covariance), SCALING, 12, None)
        for model, n_features, covariance in [
            ("GMMHMM", 3, "diag"),
            ("CategoricalHMM", 20, None),
            ("MultinomialHMM", 5, None),
            ("PoissonHMM", 3, None),
            ("VariationalGaussianHMM", 3, "full"),
            ("VariationalCategoricalHMM", 20, None),
        ]
    ),
)
