"""The multiswitch HMM of Lee, Heo and Zhang (2013)."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from fastmix._core.dataset import Data, as_bounds, as_labels
from fastmix._core.em import Fit
from fastmix._core.model import Model
from fastmix._core.parameters import STATES, Parameters
from fastmix._core.threads import parallel_map
from fastmix._core.validation import (
    Array,
    Seed,
    as_distributions,
    as_random_state,
    check_flag,
    check_integer,
    check_number,
)
from fastmix._estimator import fitting
from fastmix._estimator.binding import Attribute, Binding, require
from fastmix._estimator.input import lengths_by_name
from fastmix._estimator.protocol import State, store_arguments
from fastmix._io.model_files import with_new_parameters
from fastmix._multiswitch.family import SwitchedStreams
from fastmix._multiswitch.passes import MultiswitchFilter, Sequences, SwitchingChain, check_symbols
from fastmix._multiswitch.stream import SwitchedStream, check_ties
from fastmix._multiswitch.structure import Switching
from fastmix._public import public
from fastmix._search import LIKELIHOOD, Task
from fastmix.base import ConvergenceMonitor
from fastmix.base._attributes import frozen_by
from fastmix.base._monitor import record, rules_of

Result = TypeVar("Result")

_LETTERS = "stew"
_PRIORS = ("startprob_prior", "transmat_prior", "emissionprob_prior", "switchprob_prior")
_MOST_SWITCHES = 1 << 24


@public("fastmix.hmm")
class MultiswitchHMM(BaseEstimator):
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
    n_iter : int, default=1000
        The most EM iterations.
    tol : float, default=0.01
        EM stops when its objective gains less than this.
    verbose : bool, default=False
        Whether to print each iteration.
    params, init_params : str, default="stew"
        What `fit` updates, and what it initialises even if it is set: s for start, t for
        transition, e for emission and w for switch probabilities.
    n_init : int, default=1
        The number of random starts, of which the best is kept.
    search : bool, default=True
        Whether to look for the best optimum with further starts, unless a complete one is given.

    Attributes
    ----------
    startprob_ : ndarray of shape (n_components,)
        The probability of each first state.
    transmat_ : ndarray of shape (n_matrices, n_components, n_components)
        The transition matrices.
    emissionprob_ : list of ndarray of shape (n_tables, n_components, n_symbols)
        One for each stream, or None for a stream without symbols.
    switchprob_ : list of ndarray of shape (n_switches,)
        The prior of each stream's switch.
    monitor_ : ConvergenceMonitor
        Its history holds EM's objective: the score plus the log prior.

    Examples
    --------
    The state can change only when the symbol does, because a repeat picks the identity matrix.

    >>> from fastmix.hmm import MultiswitchHMM, SwitchedStream
    >>> def has_changed(states, current, previous):
    ...     return (current != previous).astype(int)
    >>> stream = SwitchedStream(4, has_changed, n_switches=2, first=1, tables=[-1, 0])
    >>> model = MultiswitchHMM(2, [stream], transitions=[-1, 0])
    >>> model = model.fit_counts([0, 1, 1, 0, 2, 3, 3, 2, 0], labels=[0, 0, 0, 0, 1, 1, 1, 1, 0])
    >>> model.predict([1, 1, 3, 3, 2])
    array([0, 0, 1, 1, 1])
    """

    n_components: int
    streams: Sequence[SwitchedStream]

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
        random_state: Seed = None,
        n_iter: int = 1000,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = "stew",
        init_params: str = "stew",
        n_init: int = 1,
        search: bool = True,
    ) -> None:
        store_arguments(self, locals())

    def __setstate__(self, state: State) -> None:
        super().__setstate__(with_new_parameters(type(self), state))

    @lengths_by_name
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
        reading = {"lengths": lengths, "startprob": startprob, "labels": labels}
        fitting.fit(_SwitchFitter(self), X, progress, stacklevel=4, **reading)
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
        _check_settings(self)
        binding = SwitchBinding(self)
        data, uniform = _sequences(self, X, lengths, None, labels), binding.family
        model = dataclasses.replace(
            binding.model, family=dataclasses.replace(uniform, random_start=False)
        )
        start = model.start(binding.kept(self.params), data, as_random_state(0))
        with np.errstate(under="ignore"):
            binding.write(model.step(start, data).after)
        return self

    @lengths_by_name
    def score(
        self, X: ArrayLike, lengths: ArrayLike | None = None, *, startprob: ArrayLike | None = None
    ) -> float:
        """Return the log score of `X`: the published one, or with `normalize` the likelihood."""
        return float(self.score_sequences(X, lengths, startprob=startprob).sum())

    def score_sequences(
        self, X: ArrayLike, lengths: ArrayLike | None = None, *, startprob: ArrayLike | None = None
    ) -> Array:
        """Return the log score of each sequence, which is -inf for an impossible one."""
        return np.concatenate(_map(self, SwitchingChain.scores, X, lengths, startprob))

    def filter(
        self, X: ArrayLike, lengths: ArrayLike | None = None, *, startprob: ArrayLike | None = None
    ) -> Array:
        """Return each step's state probabilities given its sequence so far, as (n_steps, K)."""
        return np.concatenate(_map(self, SwitchingChain.filter, X, lengths, startprob))

    def score_samples(
        self, X: ArrayLike, lengths: ArrayLike | None = None, *, startprob: ArrayLike | None = None
    ) -> tuple[float, Array]:
        """Return what `score` and `predict_proba` do, in one pass."""
        return _joined(
            _map(self, lambda *task: SwitchingChain.smooth(*task)[:2], X, lengths, startprob)
        )

    def predict_proba(
        self, X: ArrayLike, lengths: ArrayLike | None = None, *, startprob: ArrayLike | None = None
    ) -> Array:
        """Return each step's state probabilities given its whole sequence, as (n_steps, K)."""
        return self.score_samples(X, lengths, startprob=startprob)[1]

    def decode(
        self, X: ArrayLike, lengths: ArrayLike | None = None, *, startprob: ArrayLike | None = None
    ) -> tuple[float, Array]:
        """Return the log score of the best path of states, and the path, as (n_steps,)."""
        return _joined(_map(self, SwitchingChain.viterbi, X, lengths, startprob))

    def predict(
        self, X: ArrayLike, lengths: ArrayLike | None = None, *, startprob: ArrayLike | None = None
    ) -> Array:
        """Return the best path of states, as (n_steps,)."""
        return self.decode(X, lengths, startprob=startprob)[1]

    def stream(self, *, startprob: ArrayLike | None = None) -> MultiswitchFilter:
        """Return a filter whose ``update`` takes one sequence's rows as they arrive.

        Emission tables can be large, so it shares them: do not edit them in place meanwhile.
        """
        chain = SwitchBinding(self).chain()
        return MultiswitchFilter(chain, _first_start(chain, startprob))

    def sample(
        self, n_samples: int = 1, random_state: Seed = None, *, startprob: ArrayLike | None = None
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
        chain = SwitchBinding(self).chain()
        if any(stream.n_symbols is None for stream in self.streams):
            raise ValueError("A stream without n_symbols has no distribution to sample.")
        random = as_random_state(self.random_state if random_state is None else random_state)
        return chain.sample(n_samples, _first_start(chain, startprob), random)


class SwitchBinding(Binding[SwitchingChain]):
    """The binding of a multiswitch HMM, whose attributes hold lists of tables."""

    def __init__(self, estimator: MultiswitchHMM, *, learn_initial: bool = True) -> None:
        check_integer("n_components", estimator.n_components, 1)
        streams = estimator.streams if isinstance(estimator.streams, list | tuple) else ()
        if not streams or not all(isinstance(stream, SwitchedStream) for stream in streams):
            raise ValueError("streams must be a list of one or more SwitchedStream.")
        self.family = SwitchedStreams(
            streams=streams,
            normalize=estimator.normalize,
            emissions_prior=estimator.emissionprob_prior,
            switches_prior=estimator.switchprob_prior,
        )
        shape = tuple(map(len, self.family.tables_of))
        if math.prod(shape) > _MOST_SWITCHES:
            raise ValueError(f"The switches {shape} make over {_MOST_SWITCHES} combinations.")
        self.structure = Switching(
            check_ties(estimator.transitions, shape, "transitions"),
            initial_prior=estimator.startprob_prior,
            transitions_prior=estimator.transmat_prior,
        )
        attributes = {
            "initial": Attribute("startprob_", "s"),
            "transitions": Attribute("transmat_", "t", read=self._matrices),
        }
        for m in range(len(streams)):
            attributes[f"emissions {m}"] = _entry("emissionprob_", "e", m, stacked=True)
            attributes[f"switches {m}"] = _entry("switchprob_", "w", m, stacked=False)
        frozen = frozen_by(estimator.params, attributes) | (set() if learn_initial else {"initial"})
        model = Model(estimator.n_components, self.structure, self.family, frozen)
        super().__init__(estimator, model, attributes, sizes={STATES: estimator.n_components})

    def _matrices(self, estimator: MultiswitchHMM) -> ArrayLike | None:
        if not self.structure.n_matrices:  # every switch picks the identity
            return np.empty((0, estimator.n_components, estimator.n_components))
        return _as_stack(getattr(estimator, "transmat_", None))

    def kept(self, overwritten: str) -> Parameters:
        """Return the attributes that are set, and whose letters are not `overwritten`."""
        kept = (
            name
            for name, attribute in self.attributes.items()
            if attribute.letter not in overwritten
        )
        return {name: self[name] for name in kept if name in self}

    def write(self, parameters: Parameters) -> None:
        numbers, estimator = range(len(self.family.streams)), self.estimator
        estimator.startprob_, estimator.transmat_ = parameters["initial"], parameters["transitions"]
        estimator.emissionprob_ = [parameters.get(f"emissions {m}") for m in numbers]
        estimator.switchprob_ = [parameters[f"switches {m}"] for m in numbers]

    def chain(self) -> SwitchingChain:
        """Check and pack the parameters."""
        require(self.estimator, "startprob_")
        return self.structure.chain(self, self.family)


def _entry(name: str, letter: str, m: int, *, stacked: bool) -> Attribute:
    """Return stream m's entry in a list attribute."""

    def read(estimator: MultiswitchHMM) -> ArrayLike | None:
        entries = getattr(estimator, name, None)
        if entries is None:
            return None
        if not hasattr(entries, "__len__") or len(entries) != len(estimator.streams):
            raise ValueError(f"{name} must have one entry for each stream.")
        return _as_stack(entries[m]) if stacked else entries[m]

    return Attribute(f"{name}[{m}]", letter, read=read)


def _as_stack(tables: Any) -> ArrayLike | None:
    """Wrap a single table in a stack."""
    return np.asarray(tables)[None] if np.ndim(tables) == 2 else tables


class _SwitchFitter(fitting.Fitter):
    def check_settings(self) -> None:
        _check_settings(self.estimator)
        check_flag("search", self.estimator.search)

    def read(self, X: ArrayLike, *, reset: bool, **reading: Any) -> Sequences:
        self.binding = SwitchBinding(self.estimator, learn_initial=reading["startprob"] is None)
        return _sequences(self.estimator, X, **reading)

    def bind(self) -> SwitchBinding:
        return self.binding

    def task(self, binding: SwitchBinding, data: Data, *, is_first_batch: bool) -> Task:
        estimator = self.estimator
        estimator.monitor_ = ConvergenceMonitor(estimator.tol, estimator.n_iter, estimator.verbose)
        return Task(
            binding.model,
            data,
            {},
            binding.kept(estimator.init_params),
            as_random_state(estimator.random_state),
            n_iter=estimator.n_iter,
            n_init=estimator.n_init,
            measure=binding.model.objective,
            effort=LIKELIHOOD if estimator.search else None,
            **rules_of(estimator.monitor_),
        )

    def publish(self, binding: SwitchBinding, fit: Fit, data: Data) -> None:
        binding.write(fit.parameters)
        record(self.estimator.monitor_, fit.history)

    def complaint(self) -> str | None:
        n_iter = self.estimator.n_iter
        if not n_iter or self.estimator.monitor_.converged:
            return None
        return f"EM did not converge in {n_iter} iterations. Increase n_iter or tol."


def _check_settings(estimator: MultiswitchHMM) -> None:
    check_integer("n_iter", estimator.n_iter, 0)
    check_integer("n_init", estimator.n_init, 1)
    if estimator.tol != -np.inf:  # which runs every iteration
        check_number("tol", estimator.tol)
    for name in _PRIORS:
        prior = getattr(estimator, name)
        check_number(name, prior)
        if prior < 1:
            raise ValueError(f"{name} must be at least 1, got {prior!r}.")
    for name in ("params", "init_params"):
        letters = getattr(estimator, name)
        if not isinstance(letters, str) or set(letters) - set(_LETTERS):
            raise ValueError(f"{name} must be made of the letters {_LETTERS!r}, got {letters!r}.")


def _sequences(
    estimator: MultiswitchHMM,
    X: Any,
    lengths: ArrayLike | None,
    startprob: ArrayLike | None,
    labels: ArrayLike | None = None,
) -> Sequences:
    if np.ma.isMaskedArray(X):
        X = np.where(X.mask, np.intp(-1), X.data)
    X, n_states = np.asarray(X), estimator.n_components
    n_symbols = [stream.n_symbols for stream in estimator.streams]
    X = check_symbols(X[:, None] if X.ndim == 1 else X, n_symbols)
    if not len(X):
        raise ValueError("X has no rows.")
    bounds = as_bounds(lengths, len(X))
    bounds = np.array([0, len(X)] if bounds is None else bounds, np.intp)
    starts = None if startprob is None else _starts(startprob, len(bounds) - 1, n_states)
    allowed = states = None
    if labels is not None and np.ndim(labels) == 2:
        allowed = np.asarray(labels)
        if allowed.shape != (len(X), n_states) or allowed.dtype != bool:
            raise ValueError(f"A table of labels must be booleans of shape {len(X), n_states}.")
    elif (states := as_labels(labels, len(X), n_states)) is not None:
        allowed = (states[:, None] == np.arange(n_states)) | (states[:, None] < 0)
    return Sequences(X, bounds, starts, allowed, labels=states)


def _starts(startprob: ArrayLike, n_sequences: int, n_states: int) -> Array:
    """Check one start distribution, or one for each sequence, and return one for each."""
    shape = (n_sequences, n_states)
    starts = as_distributions(
        "startprob", startprob, shape if np.ndim(startprob) > 1 else shape[1:]
    )
    return np.broadcast_to(starts, shape)


def _first_start(chain: SwitchingChain, startprob: ArrayLike | None) -> Array:
    return chain.start if startprob is None else _starts(startprob, 1, chain.n_states)[0]


def _map(
    estimator: MultiswitchHMM,
    method: Callable[[SwitchingChain, Sequences], Result],
    X: ArrayLike,
    lengths: ArrayLike | None,
    startprob: ArrayLike | None,
) -> list[Result]:
    chain = SwitchBinding(estimator).chain()
    data = _sequences(estimator, X, lengths, startprob)
    return parallel_map(partial(method, chain), data.blocks(chain.n_states))


def _joined(parts: list[tuple[Array, Array]]) -> tuple[float, Array]:
    scores, rows = zip(*parts, strict=True)
    return float(np.concatenate(scores).sum()), np.concatenate(rows)
