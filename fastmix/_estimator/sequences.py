"""Scoring, decoding, forecasting and sampling, for every HMM."""

import copy
import functools
from collections.abc import Callable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import Tags

from fastmix._core.dataset import Data, Dataset, as_readable
from fastmix._core.emissions import Emission
from fastmix._core.parts import Sampler
from fastmix._core.validation import Array, Seed, as_random_state, check_integer, check_option
from fastmix._estimator.binding import Binding, cached, require
from fastmix._estimator.input import lengths_by_name, marginalizes, read_data, read_table
from fastmix._estimator.memory import migrated
from fastmix._estimator.protocol import State, parameter_names, refuse_ignored_overrides
from fastmix._estimator.stream import Stream
from fastmix._io.model_files import with_new_parameters
from fastmix._reports import forecasts, methods, renumbering
from fastmix._reports import states as _states
from fastmix.structures import Markov
from fastmix.structures._passes.chain import Chain

ALGORITHMS = ("viterbi", "map")


class PackedHMM(NamedTuple):
    """An HMM's parameters, ready for the kernels."""

    chain: Chain
    emission: Emission
    # If densities come from a subclass's hooks: turns rows into the log-densities to read.
    evidence: Callable[[Data], Dataset] | None = None


class SequenceBinding(Binding[Chain]):
    """The binding of an HMM."""

    @property
    def markov(self) -> Markov:
        """The model's structure."""
        assert isinstance(self.model.structure, Markov)
        return self.model.structure

    def pack(self, missing: bool) -> PackedHMM:
        """Check and pack the parameters."""
        return PackedHMM(self.markov.pack(self), self.model.family.pack(self, missing=missing))

    def sampler(self) -> Sampler:
        """Return a function that draws a row from a state."""
        return self.model.family.sampler(self)


class SequenceModel(BaseEstimator):
    """What an HMM with parameters can say of sequences.

    `X` holds the sequences one after another, and `lengths` their numbers of rows.
    """

    _get_param_names: Any = classmethod(parameter_names)

    n_components: int
    algorithm: str
    random_state: Seed
    startprob_: Array
    transmat_: Array

    def __fastmix__(self) -> SequenceBinding:
        """Return the model that the settings describe, with the attributes as its parameters."""
        raise NotImplementedError

    def __init_subclass__(cls, **options: object) -> None:
        super().__init_subclass__(**options)
        refuse_ignored_overrides(cls)

    def __setstate__(self, state: State) -> None:
        super().__setstate__(migrated(with_new_parameters(type(self), state)))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = getattr(self, "missing", None) == "marginalize"
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "startprob_")

    summary = methods.summary_of_sequences
    residuals = methods.residuals_of_sequences
    score_components = methods.score_components_of_sequences
    relative_entropy = methods.relative_entropy_of_sequences
    transition_probabilities = methods.transition_probabilities
    stationary_probabilities = methods.stationary_probabilities
    start_probabilities = methods.start_probabilities
    forecast_observations = forecasts.forecast_observations
    sample_paths = _states.sample_paths
    expected_durations = _states.expected_durations
    reorder = renumbering.reorder
    align_to = renumbering.align_to

    @lengths_by_name
    def score(
        self,
        X: ArrayLike,
        lengths: ArrayLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
    ) -> float:
        """Return the total log-likelihood.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The sequences, one after another.
        lengths : array-like of shape (n_sequences,), optional
            The number of rows in each. By default `X` is one sequence.
        sample_weight : array-like of shape (n_samples,), optional
            As in `fit`.

        Returns
        -------
        float
        """
        scores = self.score_sequences(X, lengths, sample_weight=sample_weight)
        return float(scores[0] if len(scores) == 1 else scores.sum())

    def score_sequences(
        self,
        X: ArrayLike,
        lengths: ArrayLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
    ) -> Array:
        """Return each sequence's log-likelihood.

        Parameters
        ----------
        X, lengths, sample_weight
            As in `score`.

        Returns
        -------
        ndarray of shape (n_sequences,)
        """
        chain, emission, data = _ready(self, X, lengths, sample_weight=sample_weight)
        scores = np.concatenate(data.map(functools.partial(chain.scores, emission)))
        if not data.n_conditioned:
            return scores
        is_modelled = data.table_lengths() > data.n_conditioned
        return np.where(is_modelled, scores[is_modelled.cumsum() - 1], 0.0)

    def score_samples(self, X: ArrayLike, lengths: ArrayLike | None = None) -> tuple[float, Array]:
        """Return the total log-likelihood and the posteriors.

        Parameters
        ----------
        X, lengths
            As in `score`.

        Returns
        -------
        log_likelihood : float
        posteriors : ndarray of shape (n_samples, n_components)
        """
        score, posteriors = _posteriors(self, X, lengths)
        return float(score), posteriors

    def predict_proba(self, X: ArrayLike, lengths: ArrayLike | None = None) -> Array:
        """Return each row's state probabilities, given its whole sequence.

        Parameters
        ----------
        X, lengths
            As in `score`.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
        """
        return _posteriors(self, X, lengths)[1]

    def decode(
        self, X: ArrayLike, lengths: ArrayLike | None = None, algorithm: str | None = None
    ) -> tuple[float, Array]:
        """Return a path of states and its joint log-probability with `X`.

        Parameters
        ----------
        X, lengths
            As in `score`.
        algorithm : {"viterbi", "map"}, optional
            The likeliest path, or each row's likeliest state. By default the model's.

        Returns
        -------
        log_probability : float
            Minus infinity if the path is impossible.
        states : ndarray of shape (n_samples,)
        """
        score, path = _decode(self, X, lengths, algorithm or self.algorithm)
        return float(score), path

    def predict(self, X: ArrayLike, lengths: ArrayLike | None = None) -> Array:
        """Return the states that `decode` finds.

        Parameters
        ----------
        X, lengths
            As in `score`.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        if type(self).decode is not SequenceModel.decode:
            return self.decode(X, lengths)[1]
        return _decode(self, X, lengths, self.algorithm)[1]

    def filter(self, X: ArrayLike, lengths: ArrayLike | None = None) -> Array:
        """Return each row's state probabilities, given only the rows up to it.

        Parameters
        ----------
        X, lengths
            As in `score`.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
        """
        chain, emission, data = _ready(self, X, lengths)
        method = functools.partial(chain.filtered, emission)
        filtered = data.map_rows(method, np.float64, emission.n_states)[1]
        if not data.n_conditioned:
            return filtered
        return np.where(data.is_modelled()[:, None], data.for_every_row(filtered), self.startprob_)

    def forecast(
        self, X: ArrayLike, lengths: ArrayLike | None = None, *, n_steps: int = 1
    ) -> Array:
        """Return the state probabilities of the steps after the last row.

        Parameters
        ----------
        X, lengths
            As in `score`.
        n_steps : int, default=1

        Returns
        -------
        ndarray of shape (n_steps, n_components)
            With `lengths` or a column of sequence ids, one such table for each sequence.
        """
        return forecast_states(self, X, lengths, n_steps, lambda n_rows: np.empty((n_rows, 0)))

    def stream(self, lag: int = 0) -> Stream:
        """Begin a sequence whose rows arrive one at a time, or in chunks.

        Parameters
        ----------
        lag : int, default=0
            How many later rows each answer waits for. Zero gives the results of `filter`.

        Returns
        -------
        Stream
        """
        frozen, missing = copy.deepcopy(self), marginalizes(self)
        require(frozen, "startprob_")
        chain, emission, evidence = frozen.__fastmix__().pack(missing)
        accept = "missing" if missing else "finite"
        if evidence is None:
            read = functools.partial(_arriving_rows, frozen)
            return Stream(chain, emission, lag, accept=accept, read=read)

        def read_evidence(X: ArrayLike) -> Array:
            rows = _arriving_rows(frozen, X)
            if not len(rows):
                return np.empty((0, emission.n_states))
            return evidence(Dataset(rows, accept=accept)).X

        return Stream(chain, emission, lag, accept="any", read=read_evidence)

    def sample(
        self, n_samples: int = 1, random_state: Seed = None, currstate: int | None = None
    ) -> tuple[Array, Array]:
        """Draw one sequence.

        Parameters
        ----------
        n_samples : int, default=1
        random_state : int or RandomState, optional
            By default the model's. As in hmmlearn, an integer there repeats the sample, except
            that a fitted model of symbols or counts goes on to a new one with each call.
        currstate : int, optional
            The first state. By default it is drawn from ``startprob_``.

        Returns
        -------
        X : ndarray of shape (n_samples, n_features)
        states : ndarray of shape (n_samples,)
        """
        require(self, "startprob_")
        binding = self.__fastmix__()
        draw, first = binding.sampler(), checked_first_state(binding, n_samples, currstate)
        generator = as_random_state(_next_seed(self) if random_state is None else random_state)
        return binding.markov.sample(binding, n_samples, draw, generator, first_state=first)

    def get_stationary_distribution(self) -> Array:
        """Return the share of time that the chain spends in each state in the long run.

        If that depends on where the chain begins, it begins as ``startprob_`` says.

        Returns
        -------
        ndarray of shape (n_components,)
        """
        binding = self.__fastmix__()
        return binding.markov.long_run(binding)


def _next_seed(estimator: SequenceModel) -> Seed:
    """Return the model's seed or, if it counts its samples, one that differs with the count."""
    seed, n_drawn = estimator.random_state, vars(estimator).get("n_draws_")
    if n_drawn is None or not isinstance(seed, Integral):
        return seed
    estimator.n_draws_ = n_drawn + 1
    return np.random.RandomState([int(seed), n_drawn]) if n_drawn else seed


def forecast_states(
    estimator: SequenceModel,
    X: ArrayLike,
    lengths: ArrayLike | None,
    n_steps: int,
    read_inputs: Callable[[int], Array],
) -> Array:
    """Do the work of `forecast`. ``read_inputs(n_rows)`` gives the chain's future inputs."""
    check_integer("n_steps", n_steps, 1)
    chain, emission, data = _ready(estimator, X, lengths)
    n_sequences = forecasts.checked_forecast(data, n_steps)
    inputs = read_inputs(n_sequences * n_steps)
    ahead = chain.forecast(emission, data, inputs.reshape(n_sequences, n_steps, inputs.shape[1]))
    return ahead[0] if lengths is None and not _has_sequence_ids(estimator) else ahead


def total_score(
    estimator: SequenceModel, X: ArrayLike, lengths: ArrayLike | None
) -> tuple[float, int]:
    """Return the total log-likelihood, and the number of modelled rows."""
    chain, emission, data = _ready(estimator, X, lengths)
    scores = data.map(functools.partial(chain.scores, emission))
    return float(np.concatenate(scores).sum()), data.n_rows


def checked_first_state(binding: Binding, n_samples: int, currstate: int | None) -> int | None:
    """Check the arguments of `sample`, and return the first state if they give one."""
    check_integer("n_samples", n_samples, 1)
    n_states = binding.model.n_states
    if currstate is not None and currstate not in range(n_states):
        raise ValueError(f"currstate must be from 0 to {n_states - 1}, got {currstate}.")
    return None if currstate is None else int(currstate)


def impute(self: SequenceModel, X: ArrayLike, lengths: ArrayLike | None = None) -> Array:
    """Replace each NaN by its mean given the rest of its sequence.

    Parameters
    ----------
    X, lengths
        As in `score`.

    Returns
    -------
    ndarray of shape (n_samples, n_features)
        A float64 copy.
    """
    require(self, "startprob_")
    if _packed(self, True).evidence is not None:
        raise ValueError("impute cannot know the means of a subclass's own densities.")
    chain, emission, data = _ready(self, X, lengths, missing=True)
    return data.map_rows(functools.partial(chain.imputed, emission), np.float64, data.n_features)[1]


def _has_sequence_ids(estimator: SequenceModel) -> bool:
    is_composed = hasattr(estimator, "__fastmix_design__")
    return is_composed and estimator.__fastmix_design__().sequence is not None


@cached
def _packed(estimator: SequenceModel, missing: bool) -> PackedHMM:
    return estimator.__fastmix__().pack(missing)


def _ready(
    estimator: SequenceModel,
    X: ArrayLike,
    lengths: ArrayLike | None,
    *,
    sample_weight: ArrayLike | None = None,
    missing: bool = False,
) -> tuple[Chain, Emission, Data]:
    require(estimator, "startprob_")
    data = read_data(
        estimator, X, sequential=True, lengths=lengths, sample_weight=sample_weight, missing=missing
    )
    chain, emission, evidence = _packed(estimator, data.accept == "missing")
    if evidence is not None:
        data = evidence(data)
    emission.check_columns(data.n_features)
    return chain, emission, data


def _posteriors(
    estimator: SequenceModel, X: ArrayLike, lengths: ArrayLike | None
) -> tuple[float, Array]:
    chain, emission, data = _ready(estimator, X, lengths)
    run = functools.partial(chain.posteriors, emission)
    score, probabilities = data.map_rows(run, np.float64, emission.n_states)
    return score, data.for_every_row(probabilities, estimator.startprob_)


def _decode(
    estimator: SequenceModel, X: ArrayLike, lengths: ArrayLike | None, algorithm: str
) -> tuple[float, Array]:
    check_option("algorithm", algorithm, ALGORITHMS)
    chain, emission, data = _ready(estimator, X, lengths)
    method = chain.viterbi if algorithm == "viterbi" else chain.modes
    score, path = data.map_rows(functools.partial(method, emission), np.int64)
    if not data.n_conditioned:
        return score, path
    return score, data.for_every_row(path, np.argmax(estimator.startprob_))


def _arriving_rows(estimator: SequenceModel, X: Any) -> Array:
    """Return one row or a chunk of a stream as a table."""
    if type(X) is not np.ndarray:
        is_named_row = hasattr(X, "to_frame") and len(X) and isinstance(X.index[0], str)
        if is_named_row and list(X.index) != list(getattr(estimator, "feature_names_in_", X.index)):
            X = X.to_frame().T  # so that its values are refused for being out of order
        if hasattr(X, "columns") and len(X):
            X = read_table(estimator, X, reset=False, any_names=True)
        X = np.asanyarray(X)
    if X.ndim > 2:
        raise ValueError(f"X must be one row or a table of rows, but has shape {X.shape}.")
    return as_readable(X if X.ndim == 2 else X.reshape(1, -1))
