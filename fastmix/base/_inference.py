"""Scoring, decoding, forecasting and sampling, for every HMM."""

import bisect
import copy
import functools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastmix._core.chain import Chain
from fastmix._core.conjugate import normalised
from fastmix._core.dataset import Data, Dataset, as_readable
from fastmix._core.emissions import Emission
from fastmix._core.validation import Array, as_random_state, check_integer, check_option
from fastmix.base._hooks import DENSITY_HOOKS, Hooks
from fastmix.base._stream import Stream


class Inference(Hooks):
    """What a model with parameters can say of sequences.

    `X` holds the sequences one after another, and `lengths` their numbers of rows.
    """

    def _ready_chain(self) -> Chain:
        if self._overrides("_check"):
            self._fitted("startprob_")
            self._check()
        return self._chain()

    def _ready(self, X: Any, lengths: Any, **options: Any) -> tuple[Chain, Emission, Data]:
        self._fitted("startprob_")
        data = self._data(X, lengths, **options)
        missing = data.accept == "missing"
        chain, emission = self._cached(missing, functools.partial(self._packed, missing))
        if emission is None:
            return chain, *self._hooked_evidence(data)
        self._check_columns(data, emission.n_columns)
        return chain, emission, data

    def _packed(self, missing: bool) -> tuple[Chain, Emission | None]:
        chain = self._ready_chain()
        return chain, None if self._overrides(*DENSITY_HOOKS) else self._emission(missing)

    def _each_row(self, method: Any, X: Any, lengths: Any, states: bool = False) -> Any:
        chain, emission, data = self._ready(X, lengths)
        function = functools.partial(method, chain, emission)
        if states:
            return data.map_rows(function, np.int64)
        return data.map_rows(function, np.float64, self.n_components)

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
        return float(self.score_sequences(X, lengths, sample_weight=sample_weight).sum())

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
        chain, emission, data = self._ready(X, lengths, sample_weight=sample_weight)
        return np.concatenate(data.map(functools.partial(chain.scores, emission)))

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
        score, posteriors = self._each_row(Chain.posteriors, X, lengths)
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
        return self._each_row(Chain.posteriors, X, lengths)[1]

    def _decode(self, X: Any, lengths: Any, algorithm: str) -> tuple[Any, Array]:
        check_option("algorithm", algorithm, ("viterbi", "map"))
        method = Chain.viterbi if algorithm == "viterbi" else Chain.modes
        return self._each_row(method, X, lengths, states=True)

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
        score, path = self._decode(X, lengths, algorithm or self.algorithm)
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
        if type(self).decode is not Inference.decode:
            return self.decode(X, lengths)[1]
        return self._decode(X, lengths, self.algorithm)[1]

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
        return self._each_row(Chain.filtered, X, lengths)[1]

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
            With `lengths`, one such table for each sequence.
        """
        check_integer("n_steps", n_steps, 1)
        chain, emission, data = self._ready(X, lengths)
        now = np.concatenate(data.map(functools.partial(chain.final, emission)))
        ahead = np.empty((len(now), n_steps, self.n_components))
        transitions = np.asarray(self.transmat_, float)
        with np.errstate(under="ignore"):
            for step in range(n_steps):
                ahead[:, step] = now = normalised(now @ transitions)
        return ahead[0] if lengths is None else ahead

    def _impute(self, X: Any, lengths: Any) -> Array:
        if self._overrides(*DENSITY_HOOKS):
            raise ValueError("impute cannot know the means of a subclass's own densities.")
        chain, emission, data = self._ready(X, lengths, missing=True)
        function = functools.partial(chain.imputed, emission)
        return data.map_rows(function, np.float64, data.n_features)[1]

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
        model = copy.deepcopy(self)
        missing = self.missing == "marginalize"
        chain, emission = model._packed(missing)
        if emission is None:
            given = Emission(self.n_components, self.n_components)
            return Stream(chain, given, lag, "any", None, model._arriving_evidence)
        accept = "missing" if missing else "finite"
        return Stream(chain, emission, lag, accept, emission.n_columns, model._arriving_rows)

    def _arriving_rows(self, X: Any) -> Array:
        if type(X) is not np.ndarray:
            X = np.ma.filled(X.astype(float), np.nan) if np.ma.isMaskedArray(X) else X
            if hasattr(X, "to_frame") and hasattr(self, "feature_names_in_"):
                # A frame's row, whose values must come in the columns' order.
                named = isinstance(X.index[0], str) and list(X.index) != [*self.feature_names_in_]
                X = X.to_frame().T if named else X
            table = hasattr(X, "columns")
            X = np.asarray(self._table(X, reset=False) if table and len(X) else X)
        if X.ndim > 2:
            raise ValueError(f"X must be one row or a table of rows, but has shape {X.shape}.")
        return as_readable(X if X.ndim == 2 else X.reshape(1, -1))

    def _arriving_evidence(self, X: Any) -> Array:
        rows = self._arriving_rows(X)
        if not len(rows):
            return np.empty((0, self.n_components))
        accept = "missing" if self.missing == "marginalize" else "finite"
        return self._hooked_evidence(Dataset(rows, accept=accept))[1].X

    def sample(
        self, n_samples: int = 1, random_state: Any = None, currstate: int | None = None
    ) -> tuple[Array, Array]:
        """Draw one sequence.

        Parameters
        ----------
        n_samples : int, default=1
        random_state : int or RandomState, optional
            By default the model's.
        currstate : int, optional
            The first state. By default it is drawn from ``startprob_``.

        Returns
        -------
        X : ndarray of shape (n_samples, n_features)
        states : ndarray of shape (n_samples,)
        """
        check_integer("n_samples", n_samples, 1)
        self._ready_chain()
        if currstate is not None and currstate not in range(self.n_components):
            raise ValueError(
                f"currstate must be from 0 to {self.n_components - 1}, got {currstate}."
            )
        random_state = as_random_state(self.random_state if random_state is None else random_state)
        hooked = self._overrides("_generate_sample_from_state")
        draw: Any = self._generate_sample_from_state if hooked else self._emission_sampler()
        cumulative = cumulative_shares(np.vstack([self.transmat_, self.startprob_]))
        states, rows, state = [], [], -1  # the last row of `cumulative` is the start
        for step in range(n_samples):
            if step == 0 and currstate is not None:
                state = int(currstate)
            else:
                state = bisect.bisect(cumulative[state], random_state.random_sample())
            states.append(state)
            rows.append(draw(state, random_state))
        return np.reshape(rows, (n_samples, -1)), np.array(states)

    def get_stationary_distribution(self) -> Array:
        """Return the share of time that the chain spends in each state in the long run.

        If that depends on where the chain begins, it begins as ``startprob_`` says.

        Returns
        -------
        ndarray of shape (n_components,)
        """
        n = self.n_components
        chain = copy.copy(self)
        chain.startprob_ = getattr(self, "startprob_", np.full(n, 1 / n))
        chain._chain()
        # Staying put half the time removes periods. Squaring never subtracts, so even the
        # smallest transitions keep their precision.
        power = (np.asarray(self.transmat_, float) + np.eye(n)) / 2
        with np.errstate(under="ignore"):
            for _ in range(1100):
                previous, power = power, normalised(power @ power)
                if np.allclose(power, previous, rtol=1e-13, atol=0):
                    break
            return normalised(chain.startprob_ @ power)


def cumulative_shares(probabilities: Array) -> list[Any]:
    """Return running sums along the last axis that end at exactly one, for `bisect`."""
    running = np.cumsum(probabilities, axis=-1, dtype=float)
    return (running / running[..., -1:]).tolist()
