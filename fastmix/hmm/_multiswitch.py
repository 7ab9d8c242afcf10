"""The multiswitch HMM of Lee, Heo and Zhang (2013)."""

import math
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from fastmix._core.conjugate import dirichlet_mode, normalised
from fastmix._core.dataset import as_bounds, as_labels
from fastmix._core.em import ConvergenceMonitor, iterate, keep_best
from fastmix._core.estimator import Estimator, public
from fastmix._core.threads import parallel_map
from fastmix._core.validation import (
    Array,
    as_distributions,
    as_random_state,
    check_integer,
    check_number,
)
from fastmix.hmm._multiswitch_inference import (
    MultiswitchFilter,
    PackedModel,
    Sequences,
    check_symbols,
)
from fastmix.hmm._multiswitch_streams import (
    PackedStream,
    SwitchedStream,
    check_ties,
    table_of_switches,
)

_ATTRIBUTES = {"s": "startprob_", "t": "transmat_", "e": "emissionprob_", "w": "switchprob_"}
_PRIORS = {letter: f"{name}prior" for letter, name in _ATTRIBUTES.items()}
_MOST_SWITCHES = 1 << 24


@public("fastmix.hmm")
class MultiswitchHMM(Estimator):
    """An HMM of several discrete streams, whose switches pick its tables at each step.

    Each stream's switch is a fixed function of the state and of the stream's current and previous
    observations. It picks the stream's emission table, and the tuple of all switches picks the
    transition matrix. Switches see the state that is being entered, so each column of a step's
    matrix may come from a different table.

    Methods take `X` of shape (n_steps, n_streams), with -1 for a missing observation, and the
    `lengths` of the sequences in it. Their `startprob`, of shape (n_components,) or
    (n_sequences, n_components), stands in for `startprob_`.

    Parameters
    ----------
    n_components : int, default=1
        The number of states.
    streams : sequence of SwitchedStream
        One for each column of `X`.
    transitions : array-like of int, optional
        The matrix that each tuple of switches picks, with an axis for each stream. Equal numbers
        tie matrices, and -1 is the identity. By default each tuple has its own.
    normalize : bool, default=False
        Whether to divide each emission by the mass of the symbols that would trigger the same
        switch value. The score is then a true log-likelihood, if every value can be triggered
        at every step. As published, it is not.
    startprob_prior, transmat_prior, emissionprob_prior, switchprob_prior : float, default=1.0
        Dirichlet concentrations of at least 1. What is above 1 is a pseudo-count for every
        entry that is not zero. Zeros stay zero.
    random_state : int or RandomState, optional
        For the first emission tables, and for `sample`.
    n_iter : int, default=10
        The most EM iterations.
    tol : float, default=0.01
        EM stops when its objective gains less than this.
    verbose : bool, default=False
        Whether to print each iteration.
    params, init_params : str, default="stew"
        What `fit` updates, and what it initialises even if it is set: s for start, t for
        transition, e for emission and w for switch probabilities.
    n_init : int, default=1
        The number of starts, of which the best is kept.

    Attributes
    ----------
    startprob_ : ndarray of shape (n_components,)
    transmat_ : ndarray of shape (n_matrices, n_components, n_components)
    emissionprob_ : list of ndarray of shape (n_tables, n_components, n_symbols)
        One for each stream, or None for a stream without symbols.
    switchprob_ : list of ndarray of shape (n_switches,)
        The prior of each stream's switch.
    monitor_ : ConvergenceMonitor
        Its history holds EM's objective: the score plus the log prior.
    """

    def __init__(
        self,
        n_components: int = 1,
        streams: Sequence[SwitchedStream] = (),
        *,
        transitions: ArrayLike | None = None,
        normalize: bool = False,
        startprob_prior: float = 1.0,
        transmat_prior: float = 1.0,
        emissionprob_prior: float = 1.0,
        switchprob_prior: float = 1.0,
        random_state: Any = None,
        n_iter: int = 10,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = "stew",
        init_params: str = "stew",
        n_init: int = 1,
    ) -> None:
        self.n_components = n_components
        self.streams = streams
        self.transitions = transitions
        self.normalize = normalize
        self.startprob_prior = startprob_prior
        self.transmat_prior = transmat_prior
        self.emissionprob_prior = emissionprob_prior
        self.switchprob_prior = switchprob_prior
        self.random_state = random_state
        self.n_iter = n_iter
        self.tol = tol
        self.verbose = verbose
        self.params = params
        self.init_params = init_params
        self.n_init = n_init

    def fit(
        self,
        X: ArrayLike,
        lengths: ArrayLike | None = None,
        *,
        labels: ArrayLike | None = None,
        startprob: ArrayLike | None = None,
        progress: bool = False,
    ) -> Self:
        """Fit by EM.

        Parameters
        ----------
        X : array-like of shape (n_steps, n_streams)
            The observations.
        lengths : array-like of shape (n_sequences,), optional
            The length of each sequence.
        labels : array-like of shape (n_steps,) or (n_steps, n_components), optional
            Each step's state, or -1 if it is unknown. Or booleans that mark the states allowed.
        startprob : array-like, optional
            Fixed start distributions. With them, `startprob_` is not learned.
        progress : bool, default=False
            Whether to show a progress bar.

        Returns
        -------
        MultiswitchHMM
            This model.
        """
        self._check_settings()
        data = self._sequences(X, lengths, startprob, labels)
        random = as_random_state(self.random_state)

        def run(restart: int) -> float:
            self._initialise(self.init_params, random)
            self.monitor_ = ConvergenceMonitor(self.tol, self.n_iter, self.verbose)
            iterate(partial(self._step, data, self.params), self.monitor_, self.n_iter, progress)
            return self.monitor_.history[-1] if self.n_iter else 0.0

        with self._transaction():
            keep_best(self, self.n_init, run)
        if self.n_iter and not self.monitor_.converged:
            message = f"EM did not converge in {self.n_iter} iterations. Increase n_iter or tol."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def fit_counts(
        self, X: ArrayLike, lengths: ArrayLike | None = None, *, labels: ArrayLike
    ) -> Self:
        """Fit by counting along known states: one M-step, from uniform tables.

        To go on by EM, call `fit` with ``init_params=""``.

        Parameters
        ----------
        X : array-like of shape (n_steps, n_streams)
            The observations.
        lengths : array-like of shape (n_sequences,), optional
            The length of each sequence.
        labels : array-like of shape (n_steps,) or (n_steps, n_components)
            As for `fit`. An unknown step is shared among the paths that it could lie on.

        Returns
        -------
        MultiswitchHMM
            This model.
        """
        self._check_settings()
        data = self._sequences(X, lengths, None, labels)
        with self._transaction():
            self._initialise(self.params, None)
            self._step(data, self.params)
        return self

    def score(self, X: ArrayLike, lengths: Any = None, *, startprob: Any = None) -> float:
        """Return the log score of `X`: the published one, or with `normalize` the likelihood."""
        return float(self.score_sequences(X, lengths, startprob=startprob).sum())

    def score_sequences(self, X: ArrayLike, lengths: Any = None, *, startprob: Any = None) -> Array:
        """Return the log score of each sequence, which is -inf for an impossible one."""
        return np.concatenate(self._map(PackedModel.scores, X, lengths, startprob))

    def filter(self, X: ArrayLike, lengths: Any = None, *, startprob: Any = None) -> Array:
        """Return each step's state probabilities given its sequence so far, as (n_steps, K)."""
        return np.concatenate(self._map(PackedModel.filter, X, lengths, startprob))

    def score_samples(
        self, X: ArrayLike, lengths: Any = None, *, startprob: Any = None
    ) -> tuple[float, Array]:
        """Return what `score` and `predict_proba` do, in one pass."""
        return _joined(
            self._map(lambda *task: PackedModel.smooth(*task)[:2], X, lengths, startprob)
        )

    def predict_proba(self, X: ArrayLike, lengths: Any = None, *, startprob: Any = None) -> Array:
        """Return each step's state probabilities given its whole sequence, as (n_steps, K)."""
        return self.score_samples(X, lengths, startprob=startprob)[1]

    def decode(
        self, X: ArrayLike, lengths: Any = None, *, startprob: Any = None
    ) -> tuple[float, Array]:
        """Return the log score of the best path of states, and the path, as (n_steps,)."""
        return _joined(self._map(PackedModel.viterbi, X, lengths, startprob))

    def predict(self, X: ArrayLike, lengths: Any = None, *, startprob: Any = None) -> Array:
        """Return the best path of states, as (n_steps,)."""
        return self.decode(X, lengths, startprob=startprob)[1]

    def stream(self, *, startprob: ArrayLike | None = None) -> MultiswitchFilter:
        """Return a filter whose ``update`` takes one sequence's rows as they arrive.

        Emission tables can be large, so it shares them: do not edit them in place meanwhile.
        """
        model = self._pack()
        return MultiswitchFilter(model, self._starts(startprob, 1, model.start)[0])

    def sample(
        self, n_samples: int = 1, random_state: Any = None, *, startprob: ArrayLike | None = None
    ) -> tuple[Array, Array]:
        """Draw one sequence.

        Where the model is not a proper distribution, each step's weights are scaled to sum to 1.

        Parameters
        ----------
        n_samples : int, default=1
            Its length.
        random_state : int or RandomState, optional
            By default, the model's.
        startprob : array-like of shape (n_components,), optional
            In place of `startprob_`.

        Returns
        -------
        X : ndarray of shape (n_samples, n_streams)
        states : ndarray of shape (n_samples,)
        """
        check_integer("n_samples", n_samples, 0)
        model = self._pack()
        if any(stream.n_symbols is None for stream in self.streams):
            raise ValueError("A stream without n_symbols has no distribution to sample.")
        random = as_random_state(self.random_state if random_state is None else random_state)
        return model.sample(n_samples, self._starts(startprob, 1, model.start)[0], random)

    def _layout(self) -> tuple[list[Array], Array]:
        """Check the structure. Return each stream's table of each switch, and the matrix ties."""
        check_integer("n_components", self.n_components, 1)
        streams = self.streams if isinstance(self.streams, list | tuple) else ()
        if not streams or not all(isinstance(stream, SwitchedStream) for stream in streams):
            raise ValueError("streams must be a list of one or more SwitchedStream.")
        tables_of = [table_of_switches(stream) for stream in streams]
        shape = tuple(map(len, tables_of))
        if math.prod(shape) > _MOST_SWITCHES:
            raise ValueError(f"The switches {shape} make over {_MOST_SWITCHES} combinations.")
        return tables_of, check_ties(self.transitions, shape, "transitions")

    def _check_settings(self) -> None:
        check_integer("n_iter", self.n_iter, 0)
        check_integer("n_init", self.n_init, 1)
        if self.tol != -np.inf:  # which runs every iteration
            check_number("tol", self.tol)
        for name in _PRIORS.values():
            check_number(name, getattr(self, name))
            if getattr(self, name) < 1:
                raise ValueError(f"{name} must be at least 1, got {getattr(self, name)!r}.")
        for name in ("params", "init_params"):
            letters = getattr(self, name)
            if not isinstance(letters, str) or set(letters) - set(_ATTRIBUTES):
                raise ValueError(f"{name} must be made of the letters 'stew', got {letters!r}.")

    def _sequences(self, X: Any, lengths: Any, startprob: Any, labels: Any = None) -> Sequences:
        self._layout()
        if np.ma.isMaskedArray(X):
            X = np.where(X.mask, np.intp(-1), X.data)
        X, n_states = np.asarray(X), self.n_components
        X = check_symbols(X[:, None] if X.ndim == 1 else X, [s.n_symbols for s in self.streams])
        if not len(X):
            raise ValueError("X has no rows.")
        bounds = as_bounds(lengths, len(X))
        bounds = np.array([0, len(X)] if bounds is None else bounds, np.intp)
        starts = None if startprob is None else self._starts(startprob, len(bounds) - 1, None)
        allowed = None
        if np.ndim(labels) == 2:
            allowed = np.asarray(labels)
            if allowed.shape != (len(X), n_states) or allowed.dtype != bool:
                raise ValueError(f"A table of labels must be booleans of shape {len(X), n_states}.")
        elif (states := as_labels(labels, len(X), n_states)) is not None:
            allowed = (states[:, None] == np.arange(n_states)) | (states[:, None] < 0)
        return Sequences(X, bounds, starts, allowed)

    def _starts(self, startprob: Any, n_sequences: int, default: Any) -> Array:
        starts, shape = (
            default if startprob is None else startprob,
            (n_sequences, self.n_components),
        )
        starts = as_distributions("startprob", starts, shape[-max(np.ndim(starts), 1) :])
        return np.broadcast_to(starts, shape)

    def _pack(self) -> PackedModel:
        tables_of, ties = self._layout()
        n_states = self.n_components
        start, matrices, tables, priors = map(self._fitted, _ATTRIBUTES.values())
        for name, values in (("emissionprob_", tables), ("switchprob_", priors)):
            if not hasattr(values, "__len__") or len(values) != len(self.streams):
                raise ValueError(f"{name} must have one entry for each stream.")
        streams = []
        for m, (stream, table_of) in enumerate(zip(self.streams, tables_of, strict=True)):
            shape = (int(table_of.max()) + 1, n_states, stream.n_symbols or 0)
            table = _tables(f"emissionprob_[{m}]", tables[m], shape)
            prior = as_distributions(f"switchprob_[{m}]", priors[m], table_of.shape)
            streams.append(PackedStream(stream, table_of, table, prior, self.normalize))
        return PackedModel(
            as_distributions("startprob_", start, (n_states,)),
            _tables("transmat_", matrices, (int(ties.max()) + 1, n_states, n_states)),
            ties,
            streams,
        )

    def _map(
        self, method: Callable[[PackedModel, Sequences], Any], X: Any, lengths: Any, startprob: Any
    ) -> list[Any]:
        model, data = self._pack(), self._sequences(X, lengths, startprob)
        return parallel_map(partial(method, model), data.blocks(model.n_states))

    def _initialise(self, letters: str, random: np.random.RandomState | None) -> None:
        """Make tables uniform, but draw emissions from `random` to tell the states apart."""
        tables_of, ties = self._layout()
        n_states, draw = self.n_components, np.ones if random is None else random.random_sample
        makers: dict[str, Callable[[], Any]] = {
            "s": lambda: np.full(n_states, 1 / n_states),
            "t": lambda: np.full((ties.max() + 1, n_states, n_states), 1 / n_states),
            "e": lambda: [
                s.n_symbols and normalised(draw((table_of.max() + 1, n_states, s.n_symbols)))
                for s, table_of in zip(self.streams, tables_of, strict=True)
            ],
            "w": lambda: [np.full(len(table_of), 1 / len(table_of)) for table_of in tables_of],
        }
        for letter, name in _ATTRIBUTES.items():
            if letter in letters or not hasattr(self, name):
                setattr(self, name, makers[letter]())

    def _step(self, data: Sequences, letters: str) -> float:
        """Run one EM iteration, and return the objective before it."""
        model = self._pack()
        parts = parallel_map(model.count, data.blocks(model.n_states))
        objective = sum(part.score for part in parts)
        extra = {letter: getattr(self, name) - 1.0 for letter, name in _PRIORS.items()}

        def updated(letter: str, old: Array, counts: Any) -> Array:
            nonlocal objective
            objective += extra[letter] and extra[letter] * np.log(old[old > 0]).sum()
            # Emissions take their pseudo-counts before the normalised form's correction.
            return dirichlet_mode(counts, 1 if letter == "e" else 1 + extra[letter], old)

        by_stream = list(
            zip(model.streams, zip(*(p.streams for p in parts), strict=True), strict=True)
        )
        if "s" in letters and data.starts is None:
            self.startprob_ = updated("s", model.start, sum(part.starts for part in parts))
        if "t" in letters:
            moves = np.sum([part.incoming for part in parts], axis=0).transpose(0, 2, 1)
            self.transmat_ = updated("t", model.matrices, moves)
        if "e" in letters:
            self.emissionprob_ = [
                updated("e", s.tables, s.emission_weights(counts, extra["e"]))
                if len(s.tables)
                else None
                for s, counts in by_stream
            ]
        if "w" in letters:
            self.switchprob_ = [
                updated("w", s.prior, sum(part.switched.sum(axis=(0, 2)) for part in counts))
                for s, counts in by_stream
            ]
        return float(objective)


def _tables(name: str, value: Any, shape: tuple[int, int, int]) -> Array:
    """Check a stack of tables. A single table need not be wrapped in one."""
    if not shape[0]:
        return np.empty(shape)
    return as_distributions(name, value, shape[np.ndim(value) == 2 and shape[0] == 1 :]).reshape(
        shape
    )


def _joined(parts: list[tuple[Array, Array]]) -> tuple[float, Array]:
    scores, rows = zip(*parts, strict=True)
    return float(np.concatenate(scores).sum()), np.concatenate(rows)
