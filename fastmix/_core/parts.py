"""The two parts of every model: a family, for what a state emits, and a structure, for its order.

Parts hold only settings and priors. Parameters and statistics are passed in and returned.
"""

import copy
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import numpy as np

from fastmix._core import sampling, starts
from fastmix._core.dataset import Data, Dataset
from fastmix._core.emissions import Emission, PythonEmission
from fastmix._core.independent import Assignment, nearest_states
from fastmix._core.marginals import Marginal
from fastmix._core.parameters import COLUMNS, STATES, Layout, Parameters, Role, Sizes, sizes_of
from fastmix._core.statistics import Statistics, Summary, of_states
from fastmix._core.support import REALS, Support
from fastmix._core.validation import Array, arguments_of
from fastmix._kernels import kernels

Sampler = sampling.Sampler
Frozen = frozenset[str]
# A column of the user's table by name or position, or several.
Column = str | int
Columns = Column | Sequence[Column] | None
Packed = TypeVar("Packed")

INPUTS = "n_inputs"  # the axis of a regression's inputs, with a place for each level but the first
ROW_WEIGHT = "row weight"  # the sample weight that counts as one row, which a search provides


class Start(NamedTuple):
    """What a part may use to choose its first parameters."""

    data: Data
    n_states: int
    random_state: np.random.RandomState
    restart: int = 0  # the first start is the most careful, and later ones vary more


class Batch(NamedTuple):
    """Further rows for online EM."""

    data: Data
    share: float  # of the weight of all the rows so far, these included

    def of_columns(self, columns: slice) -> "Batch":
        """Return the same rows with only some of the columns."""
        return self._replace(data=self.data.of_columns(columns))

    def means_after(self, earlier: Array) -> Array:
        """Return the columns' means over all the rows, given those of the `earlier` ones."""
        return earlier + self.share * (self.data.means - earlier)


class Regressors(NamedTuple):
    """What follows a family's own columns in the engine's table."""

    n_inputs: int = 0
    shared: tuple[int, ...] = ()  # the inputs that have one coefficient for all the states
    has_offset: bool = False

    @property
    def is_empty(self) -> bool:
        """Whether there is no regression."""
        return not self.n_inputs and not self.has_offset


class Part:
    """What families and structures have in common."""

    def layout(self) -> Layout:
        """Return the constraint on each of the part's parameters, by name."""
        raise NotImplementedError

    def defaults(self, data: Data, n_states: int) -> Parameters:
        """Check the settings and the training data, and return the priors that depend on them."""
        return {}

    def start(self, given: Parameters, start: Start) -> Parameters:
        """Return first values for the parameters that are not `given`."""
        raise NotImplementedError

    def update(self, parameters: Parameters, summary: Summary, frozen: Frozen) -> Parameters:
        """Do the M-step. Return new values for the parameters that are not `frozen`."""
        raise NotImplementedError

    def log_prior(self, parameters: Parameters) -> float:
        """Return the log prior up to a constant or, if variational, minus the divergence."""
        return 0.0

    def gradient(self, parameters: Parameters, summary: Summary) -> Parameters:
        """Return the derivative of what the M-step maximises, without priors, by each entry.

        If `summary` is from an E-step at `parameters`, this is the score (Fisher's identity), which
        makes standard errors quicker. Freezing single entries needs it at other parameters too.
        Entries count as unconstrained, and any parameter may be left out.
        """
        return {}

    def resumed(
        self, parameters: Parameters, past: Summary, batch: Batch
    ) -> tuple[Parameters, Summary]:
        """Return the fixed parameters that a `batch` revises, and the `past` to add to its summary.

        `past` is the summary of earlier batches, scaled to stand beside this one, or is empty.
        """
        return {}, past

    def without_sparse_priors(self) -> Self:
        """Return the part with flat priors for those that favour zeros, or itself if none does."""
        return self

    def numbers_states(self) -> bool:
        """Return whether the settings tell states apart, so that they cannot be renumbered."""
        return False


class Collapse(NamedTuple):
    """How far a fit's states have shrunk onto a few rows, or onto repeated values."""

    n_small: int = 0  # components with too few rows to be trusted
    penalty: float = 0.0  # the log-likelihood that they owe to a floor, and not to their rows


class Guard:
    """What the search must know of a family to keep it from collapsing. This one does nothing."""

    def floors(self, data: Data) -> Parameters:
        """Return the fixed parameters that keep the likelihood bounded."""
        return {}

    def fewest_rows(self, parameters: Parameters) -> int:
        """Return how many rows a state needs for its fit to be trusted."""
        return 1

    def collapse(self, parameters: Parameters, summary: Summary) -> Collapse:
        """Judge parameters by the summary of their E-step."""
        return Collapse()

    def may_be_swamped(self, parameters: Parameters) -> bool:
        """Return False if `eased` would surely change nothing."""
        return False

    def eased(self, parameters: Parameters, summary: Summary, rows: Assignment) -> Parameters:
        """Return weaker values for defaults that swamp a state, given its summary and its rows."""
        return {}

    def widened(self, parameters: Parameters, data: Data) -> Parameters:
        """Return fixed parameters that free the states, if a 0/1 column has captured them all."""
        return {}


UNGUARDED = Guard()


@dataclasses.dataclass(eq=False)
class Family(Part):
    """The distribution of a row, given its state, and the base of a family of your own.

    A family in NumPy defines `layout`, `log_density`, `statistics` and `update`. One with a
    kernel of its own overrides `pack` instead of `log_density` and `statistics`. A family whose
    layout has no axis of columns reads one column, and is repeated if it is given several.

    Parameters
    ----------
    columns : str, int or list of those, optional
        The columns to model, by name or position. By default, all that nothing else uses.
    inputs : str, int or list of those, optional
        Columns on which the distribution depends. The methods find them in `X`, after the
        family's own columns.

    Examples
    --------
    >>> import numpy as np
    >>> from fastmix import Mixture
    >>> from fastmix.families import STATES, Family, Positive
    >>> class Exponential(Family):
    ...     def layout(self):
    ...         return {"scales": Positive((STATES,))}
    ...     def log_density(self, parameters, X):
    ...         return -X / parameters["scales"] - np.log(parameters["scales"])
    ...     def statistics(self, parameters, X, weights):
    ...         return {"counts": weights.sum(axis=0), "totals": X[:, 0] @ weights}
    ...     def update(self, parameters, summary, frozen):
    ...         return {"scales": summary["totals"] / summary["counts"]}
    >>> Mixture(1, Exponential()).fit([[1.0], [2.0], [6.0]]).parameters_["scales"]
    array([3.])
    """

    columns: Columns = None
    inputs: Columns = dataclasses.field(default=None, kw_only=True)

    lags = 0  # which autoregressions have among their settings
    _n_columns = _n_inputs = 0  # of a family in NumPy that has inputs, once it is resolved
    has_mean: ClassVar[bool] = True  # with which to impute

    @property
    def support(self) -> Support:
        """The values that the family can model."""
        return REALS

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the settings by name, as a scikit-learn estimator does."""
        # Fields that are left out of the repr are for the drop-in classes to set.
        hidden = {field.name for field in dataclasses.fields(self) if not field.repr}
        names = arguments_of(self)
        return {name: getattr(self, name) for name in names if name not in hidden}

    def set_params(self, **settings: Any) -> Self:
        """Change some settings, and return the family."""
        known = self.get_params()
        for name, value in settings.items():
            if name not in known:
                raise ValueError(f"{type(self).__name__} has no setting {name!r}: {list(known)}.")
            setattr(self, name, value)
        return self

    def __sklearn_clone__(self) -> Self:
        return copy.deepcopy(self)  # it holds nothing but settings

    def has_inputs(self) -> bool:
        """Return whether the settings name any inputs."""
        return self.inputs is not None and np.size(self.inputs) > 0

    def known_columns(self) -> dict[str, Column]:
        """Return the columns that follow the inputs and have no coefficient, by their settings."""
        return {}

    def shared_inputs(self) -> Columns:
        """Return the inputs that have one coefficient for all the states."""
        return None

    def reads_one_column(self) -> bool:
        """Return whether each of several columns needs a copy of the family."""
        return not any(COLUMNS in constraint.shape for constraint in self.layout().values())

    def resolved(self, *, n_columns: int, regressors: Regressors, n_categories: int) -> "Family":
        """Check the settings, and return the family to fit to columns, then inputs, then lags."""
        if not regressors.n_inputs:
            return self
        resolved = copy.copy(self)
        resolved._n_columns, resolved._n_inputs = n_columns, regressors.n_inputs
        return resolved

    n_mix = 1  # components in each state
    is_variational: ClassVar[bool] = False

    @property
    def is_heavy_tailed(self) -> bool:
        """Whether the family is meant to leave outliers alone."""
        return False

    @property
    def has_lines(self) -> bool:
        """Whether the states are regressions, which clusters of the rows seldom find."""
        return False

    @property
    def is_correlated(self) -> bool:
        """Whether a state can make its columns depend on each other."""
        return False

    def fixed_sizes(self) -> Sizes:
        """Return the lengths of the layout's axes that the settings fix."""
        return {COLUMNS: self._n_columns, INPUTS: self._n_inputs} if self._n_inputs else {}

    def log_density(self, parameters: Parameters, X: Array) -> Array:
        """Return each row's log-density in each state.

        Parameters
        ----------
        parameters : dict of ndarray
            The current values, under the names in `layout`.
        X : ndarray of shape (n_rows, n_columns + n_inputs)
            Some rows of the family's columns, and then of its inputs.

        Returns
        -------
        ndarray of shape (n_rows, n_states)
        """
        raise NotImplementedError

    def statistics(self, parameters: Parameters, X: Array, weights: Array) -> Summary:
        """Return the sufficient statistics of some rows, which fastmix adds up for `update`.

        Parameters
        ----------
        parameters : dict of ndarray
            The current values, under the names in `layout`.
        X : ndarray of shape (n_rows, n_columns + n_inputs)
            Some rows of the family's columns, and then of its inputs.
        weights : ndarray of shape (n_rows, n_states)
            Each row's probability of each state, times its sample weight.

        Returns
        -------
        dict of ndarray
            Weighted sums over the rows. The first axis of each is the state.
        """
        raise NotImplementedError

    def pack(self, parameters: Parameters, *, missing: bool) -> Emission:
        """Return the densities with which to score, for rows that may have `missing` cells."""
        sizes = sizes_of(self.layout(), parameters)
        n_columns = sizes.get(COLUMNS, 1) + self._n_inputs
        return self._in_python(dict(parameters), sizes[STATES], n_columns)

    def pack_expected(self, parameters: Parameters, *, missing: bool) -> Emission:
        """Return the densities of the E-step, which in variational families are expectations."""
        return self.pack(parameters, missing=missing)

    def compiled(
        self, parameters: Parameters, frozen: Frozen, *, missing: bool
    ) -> kernels.CompiledFamily | None:
        """Return the family as a part of the compiled loop, if it has that form.

        A subclass must not inherit it, since the loop would pass over the subclass's methods.
        """
        return None

    def derived(self, parameters: Parameters) -> Parameters:
        """Return the derived parameters that the compiled loop needs, which a start may lack."""
        return {}

    def start(self, given: Parameters, start: Start) -> Parameters:
        """Return initial values for the parameters not `given`: by default, those of k-means."""
        if all(name in given for name, kind in self.layout().items() if kind.role is Role.LEARNED):
            return {}
        clusters = starts.clusters(start.data, start.n_states, start.random_state, start.restart)
        assignment = Assignment(clusters.data, start.n_states, states=clusters.clusters)
        emission = self._in_python(given, start.n_states, start.data.n_features)
        found = self.update(given, assignment.summary(emission), frozenset(given))
        return {name: value for name, value in found.items() if name not in given}

    def summarise(self, parameters: Parameters, assignment: Assignment) -> Summary:
        """Return the summary of rows whose states are known."""
        missing = assignment.rows.accept == "missing"
        return assignment.summary(self.pack_expected(parameters, missing=missing))

    def implied_summary(self, parameters: Parameters, counts: Array) -> Summary:
        """Return the summary that `counts` rows of each state would have on average.

        Online EM continues from it after a user has edited the parameters. Without it, the
        family learns afresh from the next batch.
        """
        return {}

    def edited_summary(
        self, parameters: Parameters, past: Summary, counts: Array, edited: frozenset[str]
    ) -> Summary:
        """Return what replaces the `past` summary, after a user has `edited` some parameters."""
        return self.implied_summary(parameters, counts)

    def sampler(self, parameters: Parameters) -> Sampler:
        """Return a function of states and a ``RandomState``, which draws a row from each state."""
        raise NotImplementedError(f"To sample, {type(self).__name__} must define sampler.")

    def draw(
        self,
        parameters: Parameters,
        states: Array,
        inputs: Array,
        random_state: np.random.RandomState,
    ) -> Array:
        """Return a row from each of the `states` of one sequence, given a row of `inputs` each."""
        return self.sampler(parameters)(states, random_state)

    # What the search asks of a family.

    def features(self, X: Array) -> Array:
        """Return real columns in which the states of complete rows look roughly Gaussian."""
        return X

    def symbols(self, rows: Dataset) -> Array | None:
        """Return each row's symbol, or -1, if rows are symbols and so have no `features`."""
        return None

    def nearest_states(self, parameters: Parameters, rows: Dataset) -> Array:
        """Return the state in which each row is likeliest, or -1 if it is impossible in all."""
        return nearest_states(self.pack(parameters, missing=rows.accept == "missing"), rows)

    @property
    def guard(self) -> Guard:
        """What keeps the states from collapsing, where the likelihood has no bound."""
        return UNGUARDED

    def marginal(self, parameters: Parameters, column: int, X: Array) -> Marginal:
        """Return the distribution of one of the family's columns in each state.

        Residuals, forecasts and plots need it. A frozen distribution of `scipy.stats` will do,
        with parameters of shape (n_states,) or, if they depend on `X`, (n_rows, n_states). `X`
        is as in `log_density`. In a forecast, its modelled columns are NaN.
        """
        raise NotImplementedError(
            f"For residuals, forecasts and their plots, {type(self).__name__} must define marginal."
        )

    def _in_python(self, parameters: Parameters, n_states: int, n_columns: int) -> Emission:
        return PythonEmission(
            n_states,
            n_columns,
            n_inputs=self._n_inputs,
            log_density=functools.partial(self.log_density, parameters),
            statistics=functools.partial(self.statistics, parameters),
        )


class Structure(Part, Generic[Packed]):
    """The distribution of the rows' states."""

    sequential: ClassVar[bool]  # whether the order of the rows matters
    can_be_sampled: ClassVar[bool] = True  # whether the search may use only some of the rows

    def pack(self, parameters: Parameters) -> Packed:
        """Return what the structure's passes need in order to score and decode."""
        raise NotImplementedError

    def expect(self, parameters: Parameters, family: Family, data: Data) -> Statistics:
        """Do the E-step."""
        raise NotImplementedError

    def log_likelihood(self, parameters: Parameters, family: Family, data: Data) -> float:
        """Return that of the E-step, which may be found without its statistics."""
        return self.expect(parameters, family, data).log_likelihood

    def compiled(
        self, parameters: Parameters, family: kernels.CompiledFamily, rows: Dataset, frozen: Frozen
    ) -> kernels.CompiledModel | None:
        """Return the structure and a family as the loop takes them, if it has that form."""
        return None

    def posteriors(self, parameters: Parameters, family: Family, rows: Dataset) -> Array:
        """Return each row's state probabilities."""
        raise NotImplementedError

    def possible_states(self, states: Array, rows: Dataset, n_states: int) -> Array:
        """Return a start's `states`, where -1 is none, made to agree where rows must share one."""
        return states

    def summarise(self, assignment: Assignment) -> Summary:
        """Return a summary from which to start, for rows whose states are known."""
        raise NotImplementedError

    def agreement(self, parameters: Parameters, summary: Summary) -> float:
        """Return how well the summary's numbering of the states suits the parameters."""
        return 0.0

    def check_fit(self, parameters: Parameters, family: Family, data: Data, given: Frozen) -> None:
        """Raise if a finished fit shows that the settings cannot describe the data."""

    def bolder(self, parameters: Parameters, summary: Summary, frozen: Frozen) -> list[Parameters]:
        """Return longer steps than `update`'s, if that was cut very short to be sure of a gain."""
        return []

    def relaxed(self) -> "Structure | None":
        """Return a structure that is far quicker to search, and whose states are a good start."""
        return None

    def hedged(self, summary: Summary) -> Summary:
        """Return the summary for a search's last M-step, which should allow for unseen data."""
        return summary

    def implied_summary(self, parameters: Parameters, like: Summary | None = None) -> Summary:
        """Return the summary that the parameters imply, for as many rows as are behind `like`."""
        raise NotImplementedError

    def shares(self, summary: Summary) -> Array:
        """Return the share of the rows that each state has."""
        raise NotImplementedError

    def reordered(self, summary: Summary, order: Array) -> Summary:
        """Return the summary with state ``order[k]`` as state k."""
        return of_states(summary, order)
