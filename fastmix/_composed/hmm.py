"""The hidden Markov model of any families."""

import copy
import functools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastmix._composed.composition import Alias, Composed, ComposedBinding, note_further_inputs
from fastmix._composed.imputation import with_gaps_filled
from fastmix._composed.learning import ComposedFitter
from fastmix._composed.results import (
    chain_inputs,
    draw_table,
    future_steps,
    read_inputs,
    reader_of_inputs,
)
from fastmix._composed.table import as_table
from fastmix._composed.table_stream import TableStream
from fastmix._core.parts import Columns, Family
from fastmix._core.validation import Array, Seed, as_random_state, check_integer
from fastmix._estimator import fitting
from fastmix._estimator.binding import require
from fastmix._estimator.frames import Label
from fastmix._estimator.input import lengths_by_name
from fastmix._estimator.protocol import store_arguments
from fastmix._estimator.sequences import (
    SequenceBinding,
    SequenceModel,
    checked_first_state,
    forecast_states,
    impute,
    total_score,
)
from fastmix._estimator.stream import Stream
from fastmix._public import public
from fastmix.structures import chain_structure
from fastmix.structures._passes.chain import Chain

MOST_STATES = 50_000  # whose transition matrix takes 20 GB


class ChainBinding(ComposedBinding[Chain], SequenceBinding):
    """The binding of a composed HMM, or of a mixture with groups."""


@public("fastmix")
class HMM(Composed, SequenceModel):
    """A hidden Markov model whose states have a family of distributions for each group of columns.

    `X` is a data frame of any library, an array, a memory map or a Dask array. Columns that nothing
    names are ignored. With lags, the first rows of each sequence are conditioned on and not
    modelled. In results, they stand for the state of the first row that is.

    Parameters
    ----------
    n_components : int, default=1
        The number of states.
    emission : Family or list of Family, optional
        What each state emits, from `fastmix.families`. Several families are independent given
        the state. By default, ``Gaussian()``.
    sequence : str or int, optional
        The column that says which sequence a row belongs to. A sequence's rows must be together.
        With `lengths`, a frame may lack the column. If it has both, each can end a sequence.
    start : {"free", "stationary"}, default="free"
        Whether the first state has probabilities of its own, or those of the chain's stationary
        distribution. Then ``startprob_`` only reports them, and editing it has no effect.
    start_inputs : str, int or list of those, optional
        Columns z of a sequence's first modelled row, on which its first state depends. State k has
        the softmax weight exp(a + b · z), and state 0 the weight one. The parameter
        "start_coefficients" holds a and then b in row k. ``startprob_`` then only reports the
        shares of the training data's first states.
    transition_inputs : str, int or list of those, optional
        Columns z on which the transitions into their row depend. Going from i to j has the
        softmax weight exp(a + b · z) and staying has the weight one. The parameter
        "transition_coefficients" holds a and then b at ``[i, j]``, and there is no ``transmat_``.
    time : str or int, optional
        The column of each row's time, which puts the chain in continuous time. The matrix into a
        row is exp(Q Δt), where the parameter "intensities" is Q, and there is no ``transmat_``.
        Times are numbers, or else dates or durations, for which Q is in jumps per second.
    durations : {"poisson", "negative_binomial", "table"}, optional
        Makes the chain semi-Markov: a stay lasts one row plus a count of this distribution, and
        ``transmat_`` says which other state follows. A sequence's first stay begins at its first
        row, and its last may go on beyond the end. The parameters are "duration_rates", with
        "duration_dispersions" for the negative binomial, or "duration_probabilities".
    max_duration : int, optional
        The most rows in a stay, for ``durations="table"``. The others have no limit.
    allowed : array-like or sparse matrix of shape (n_components, n_components), optional
        Which transitions exist: those from row to column where it is not zero. By default, all.
        With `time` or `durations`, the diagonal is ignored.
    stickiness : float, default=0
        A prior that makes states last: each state is fitted as if it had stayed this many more
        times than the data show. It matters once it nears the number of rows in a state.
    algorithm : {"viterbi", "map"}, default="viterbi"
        Whether `predict` finds the likeliest path, or each row's likeliest state.
    init : dict, optional
        Starting values, under the names that they have in ``parameters_``.
    frozen : list of str, default=()
        The parameters that keep their values from `init`. Single entries have the names that
        `summary` gives them.
    search : bool, default=True
        Whether to look for the best optimum. Otherwise EM runs from `n_init` starts.
    n_init : int, default=1
        How many of the model's own starts to try, at the least.
    max_iter : int, default=1000
        The most iterations in one run of EM. Zero keeps the start.
    tol : float, default=0.01
        EM stops when the total log-likelihood is within this of its limit.
    missing : {"error", "marginalize"}, default="error"
        What to do about missing values in the modelled columns. An input may be missing only in a
        row that does not use it.
    random_state : int or RandomState, optional
        The seed for initialisation and sampling. An integer makes results repeatable.

    Attributes
    ----------
    parameters_ : dict of ndarray
        Every parameter by name, which you may edit. With several families, a family's names
        begin with its first column and a dot, as in ``"count.rates"``.
    startprob_, transmat_ : ndarray
        Other names for the parameters "initial" and "transitions".
    means_, covariances_ : ndarray
        The same for "means" and "covariances", where the model has those names.
    categories_ : dict of ndarray
        The categories of each ``Categorical`` column, in the order of its probabilities.
    levels_ : dict of ndarray
        Those of each input that is text, boolean or categorical. The first has no coefficient.
    time_unit_ : str or None
        With `time`: "seconds" if it held dates or durations, and None if it held numbers.
    log_likelihood_ : float
        The total on the data of `fit`.
    converged_ : bool
        Whether the fit converged within `max_iter`.
    n_iter_ : int
        The number of iterations of the fit that was kept.
    n_features_in_ : int
        The number of columns in the training data.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, after fitting a data frame.

    Notes
    -----
    States come in ascending order of the first family's first parameter, such as the mean of
    its first column. Later values break ties. If `labels`, `init` or a setting tells the states
    apart, they keep those numbers instead.

    Examples
    --------
    A machine that is idle or busy, seen through its temperature and its number of jobs:

    >>> import numpy as np
    >>> import pandas as pd
    >>> from fastmix import HMM
    >>> from fastmix.families import Gaussian, Poisson
    >>> random = np.random.default_rng(0)
    >>> busy = np.repeat([0, 1] * 10, 50)
    >>> log = pd.DataFrame(
    ...     {"heat": random.normal(40 + 6 * busy), "jobs": random.poisson(1 + 5 * busy)}
    ... )
    >>> model = HMM(2, [Gaussian("heat"), Poisson("jobs")], random_state=0).fit(log)
    >>> model.parameters_["heat.means"].ravel().round()
    array([40., 46.])
    >>> model.predict(log)[48:52]
    array([0, 0, 1, 1])
    """

    startprob_ = Alias("initial")
    transmat_ = Alias("transitions")

    def __init__(
        self,
        n_components: int = 1,
        emission: Family | Sequence[Family] | None = None,
        *,
        sequence: Label | None = None,
        start: str = "free",
        start_inputs: Columns = None,
        transition_inputs: Columns = None,
        time: Label | None = None,
        durations: str | None = None,
        max_duration: int | None = None,
        allowed: ArrayLike | None = None,
        stickiness: float = 0,
        algorithm: str = "viterbi",
        init: Mapping[str, ArrayLike] | None = None,
        frozen: Collection[str] = (),
        search: bool = True,
        n_init: int = 1,
        max_iter: int = 1000,
        tol: float = 0.01,
        missing: str = "error",
        random_state: Seed = None,
    ) -> None:
        store_arguments(self, locals())

    def __fastmix__(self) -> ChainBinding:
        check_integer("n_components", self.n_components, 1)
        if self.n_components > MOST_STATES:
            raise ValueError(
                f"n_components must be at most {MOST_STATES:,}, got {self.n_components}."
            )
        design = self.__fastmix_design__()
        structure = chain_structure(
            self.n_components,
            start=self.start,
            n_start_inputs=design.width(design.start_inputs),
            n_inputs=design.width(design.structure_inputs),
            has_time=design.time is not None,
            durations=self.durations,
            max_duration=self.max_duration,
            allowed=self.allowed,
            stickiness=self.stickiness,
        )
        return ChainBinding(self, structure)

    def __fastmix_roles__(self) -> dict[str, Any]:
        return {
            "sequence": self.sequence,
            "time": self.time,
            "start_inputs": self.start_inputs,
            "structure_inputs": self.transition_inputs,
            "start_has_inputs": self.start == "stationary",
        }

    @lengths_by_name
    def fit(
        self,
        X: ArrayLike,
        lengths: ArrayLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
        labels: ArrayLike | None = None,
        progress: bool = False,
    ) -> Self:
        """Find the parameters of greatest likelihood. A fit that fails leaves the model as it was.

        Parameters
        ----------
        X : frame or array-like of shape (n_samples, n_features)
            The sequences, one after another.
        lengths : array-like of shape (n_sequences,), optional
            The number of rows in each. By default the `sequence` column says, or `X` is one.
        sample_weight : array-like of shape (n_samples,), optional
            A row's density is raised to this power. A step of weight zero passes unobserved.
        labels : array-like of shape (n_samples,), optional
            Each row's known state, or -1 where it is unknown.
        progress : bool, default=False
            Whether to show a progress bar. It needs the ``progress`` extra.

        Returns
        -------
        self
        """
        fitting.fit(
            ComposedFitter(self),
            X,
            progress,
            stacklevel=4,
            sequential=True,
            lengths=lengths,
            sample_weight=sample_weight,
            labels=labels,
        )
        return self

    @lengths_by_name
    def partial_fit(
        self,
        X: ArrayLike,
        lengths: ArrayLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
        labels: ArrayLike | None = None,
    ) -> Self:
        """Learn from one more batch of sequences, by stepwise EM.

        An unfitted model is fitted to the batch, so the first should visit every state.

        Parameters
        ----------
        X, lengths, sample_weight, labels
            As in `fit`. Each batch begins new sequences.

        Returns
        -------
        self
        """
        fitting.partial_fit(
            ComposedFitter(self),
            X,
            sequential=True,
            lengths=lengths,
            sample_weight=sample_weight,
            labels=labels,
        )
        note_further_inputs(self, X, sequential=True, lengths=lengths, sample_weight=sample_weight)
        return self

    def aic(self, X: ArrayLike, lengths: ArrayLike | None = None) -> float:
        """Return Akaike's information criterion. Lower is better.

        Parameters
        ----------
        X, lengths
            As in `score`.

        Returns
        -------
        float
        """
        return 2 * (self.n_parameters() - self.score(X, lengths))

    def bic(self, X: ArrayLike, lengths: ArrayLike | None = None) -> float:
        """Return the Bayesian information criterion, by the number of modelled rows.

        Parameters
        ----------
        X, lengths
            As in `score`.

        Returns
        -------
        float
        """
        log_likelihood, n_rows = total_score(self, X, lengths)
        return self.n_parameters() * math.log(n_rows) - 2 * log_likelihood

    def impute(self, X: ArrayLike, lengths: ArrayLike | None = None) -> Any:
        """Replace each missing value of the modelled columns by its mean given its sequence.

        Parameters
        ----------
        X, lengths
            As in `score`.

        Returns
        -------
        frame or ndarray
            A copy of `X`.
        """
        imputed = impute(self, X, lengths)
        return with_gaps_filled(self, as_table(X), imputed, lengths)

    def forecast(
        self,
        X: ArrayLike,
        lengths: ArrayLike | None = None,
        *,
        n_steps: int = 1,
        inputs: ArrayLike | None = None,
    ) -> Array:
        """Return the state probabilities of the steps after the last row.

        Parameters
        ----------
        X, lengths
            As in `score`.
        n_steps : int, default=1
        inputs : frame or array-like, optional
            A table like `X` with the future values of `transition_inputs` or `time`: `n_steps`
            rows for each sequence in turn.

        Returns
        -------
        ndarray of shape (n_steps, n_components)
            With `lengths` or a column of sequence ids, one such table for each sequence.
        """
        require(self, "parameters_")
        binding = self.__fastmix__()
        if binding.design.time is None:
            read = functools.partial(chain_inputs, binding, inputs)
        else:
            read = functools.partial(future_steps, binding, X, lengths, inputs)
        return forecast_states(self, X, lengths, n_steps, read)

    def stream(self, lag: int = 0) -> Stream:
        """Begin a sequence whose rows arrive one at a time, or in chunks.

        Parameters
        ----------
        lag : int, default=0
            How many later rows each answer waits for. Zero gives the results of `filter`.

        Returns
        -------
        Stream
            It takes frames and arrays, and one row as a dict, a series or an array.
        """
        require(self, "parameters_")
        return TableStream(copy.deepcopy(self), lag)

    def sample(
        self,
        n_samples: int = 1,
        random_state: Seed = None,
        currstate: int | None = None,
        *,
        inputs: ArrayLike | None = None,
    ) -> tuple[Any, Array]:
        """Draw one sequence. Lags begin at the means of the training data.

        Parameters
        ----------
        n_samples : int, default=1
        random_state : int or RandomState, optional
            By default the model's.
        currstate : int, optional
            The first state. By default it is drawn from ``startprob_``.
        inputs : frame or array-like of shape (n_samples, n_features), optional
            A table like `X`, from which a model with inputs or times reads them.

        Returns
        -------
        X : frame or ndarray
            Like the training table. A frame lacks the unused columns, and an array has NaN there.
        states : ndarray of shape (n_samples,)
        """
        require(self, "parameters_")
        binding = self.__fastmix__()
        generator = as_random_state(self.random_state if random_state is None else random_state)
        first = checked_first_state(binding, n_samples, currstate)
        design = binding.design
        given, kept = read_inputs(binding, inputs, n_samples, begins=True), {}
        own = design.regressors(design.start_inputs + design.structure_inputs, given, n_samples)
        if design.time is not None:
            reader = reader_of_inputs(binding, inputs, [design.time], n_samples)
            own = np.column_stack((own, np.asarray(reader.steps(np.array((0, n_samples))))))
            kept[design.time] = reader.times
        own = np.nan_to_num(own)
        states = binding.markov.sample_states(binding, own, generator, first_state=first)
        return draw_table(binding, states, given, generator, kept), states
