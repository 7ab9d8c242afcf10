"""The family of symbols."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
from scipy.special import softmax

from fastmix._core.conjugate import cumulative_shares, normalised
from fastmix._core.dataset import Data, Dataset
from fastmix._core.emissions import CategoricalEmission
from fastmix._core.independent import Assignment, labelled_rows
from fastmix._core.marginals import Marginal, Symbols
from fastmix._core.parameters import STATES, Layout, Parameters, Sizes
from fastmix._core.parts import Family, Frozen, Regressors, Sampler, Start
from fastmix._core.sampling import Transform
from fastmix._core.statistics import Summary
from fastmix._core.support import CODES, ranges_of
from fastmix._core.tables import Table
from fastmix._core.validation import Array, broadcast, check_integer, log
from fastmix._kernels import kernels
from fastmix._public import public
from fastmix.families._coefficients import Regressible
from fastmix.families._linked import LinkedRegression

SYMBOLS, CONTRASTS = "n_symbols", "n_contrasts"  # axes: of all the categories, or all but the first
# Entries of the emission table. Past this, the symbols are surely identifiers, not numbered.
MOST_ENTRIES = 200_000_000
MOST_COEFFICIENTS = 1000  # of one state's regression, whose M-step takes the cube of this
_MOST_FEATURES = 32
_SHARED = 0.1


@dataclasses.dataclass
class SymbolTable(Table):
    """Each state's probability of each symbol."""

    def update(self, parameters: Parameters, counts: Array) -> Parameters:
        table = self
        if self.without_sparse_prior() is not self:
            # A prior below one must not rule out, in every state, a symbol that was seen.
            prior = broadcast(self.prior_name, self.prior, counts.shape)
            prior[:, (counts + prior <= 1).all(axis=0)] = 1
            table = dataclasses.replace(self, prior=prior)
        return {self.name: table.rule(counts.shape).apply(counts, parameters[self.name])}

    def rule(self, shape: tuple[int, ...]) -> kernels.TableUpdate:
        return kernels.TableUpdate(shape, self.concentrations(shape), keep_zeros=False)


@public("fastmix.families")
@dataclasses.dataclass(kw_only=True)
class Categorical(Regressible):
    """Integers, strings or a categorical type, with "probabilities" for each category.

    Parameters
    ----------
    columns : str, int or list of those, optional
        The columns to model, each with probabilities of its own. By default, all that nothing else
        uses.
    categories : list, optional
        All the values that can occur, in the order of the probabilities. By default, those of the
        training data: in the order of the column's categorical type, or else sorted.
    inputs : str, int or list of those, optional
        With them, each column has a multinomial logistic regression in each state. Its
        "intercepts" and "coefficients" give each later category's log-odds against the first.
    offset : str or int, optional
        A column that is added to each of those log-odds.
    shared : str, int or list of those, optional
        Those of the inputs that have one coefficient for all the states.

    Examples
    --------
    >>> import pandas as pd
    >>> from fastmix import Mixture
    >>> from fastmix.families import Categorical
    >>> X = pd.DataFrame({"answer": ["yes", "no", "yes", "yes"]})
    >>> model = Mixture(1, Categorical("answer")).fit(X)
    >>> model.categories_["answer"].tolist(), model.parameters_["probabilities"].round(2)
    (['no', 'yes'], array([[0.25, 0.75]]))
    """

    categories: Sequence[object] | None = None
    # The engine sees one column of symbols, numbered from 0, by default up to the largest.
    table: Table = dataclasses.field(
        default_factory=lambda: SymbolTable("probabilities", (STATES, SYMBOLS)), repr=False
    )
    n_symbols: int | None = dataclasses.field(default=None, repr=False)

    support = CODES
    has_mean = False

    def resolved(self, *, n_columns: int, regressors: Regressors, n_categories: int) -> Family:
        if regressors.is_empty:
            return dataclasses.replace(self, n_symbols=n_categories)
        if n_categories < 2:
            raise ValueError(
                "A regression of a Categorical column needs two categories or more, but it has one."
            )
        if (n_categories - 1) * (1 + regressors.n_inputs) > MOST_COEFFICIENTS:
            raise ValueError(
                f"A regression of {n_categories} categories on {regressors.n_inputs} inputs has "
                f"more than the limit of {MOST_COEFFICIENTS:,} coefficients. Join rare categories."
            )
        return CategoricalRegression(regressors=regressors, n_symbols=n_categories)

    def layout(self) -> Layout:
        return self.table.layout(evidence="totals")

    def fixed_sizes(self) -> Sizes:
        if self.n_symbols is None:
            return {}
        check_integer("n_features", self.n_symbols, 1)
        return {SYMBOLS: self.n_symbols}

    def defaults(self, data: Data, n_states: int) -> Parameters:
        return self.table.defaults((n_states, self._count_symbols(data, n_states)))

    def _count_symbols(self, data: Data, n_states: int) -> int:
        if data.n_features != 1:
            raise ValueError(f"X must be one column of symbols, but has {data.n_features} columns.")
        ranges = ranges_of(data)
        lowest, highest = ranges.lowest[0], ranges.highest[0]
        if not 0 <= lowest <= highest < np.inf or highest % 1:
            raise ValueError(
                f"Symbols should be nonnegative integers, but X holds {lowest:g} to {highest:g}."
            )
        if self.n_symbols is not None and highest >= self.n_symbols:
            raise ValueError(
                f"Largest symbol is {highest:.0f} but the model only emits symbols up to "
                f"{self.n_symbols - 1}"
            )
        n_symbols = int(self.n_symbols or highest + 1)
        if n_symbols * n_states > MOST_ENTRIES:
            raise ValueError(
                f"{n_states} states and {n_symbols} symbols exceed the limit of {MOST_ENTRIES} "
                "emission probabilities. Number the symbols from 0, for example with "
                "numpy.unique(X, return_inverse=True)."
            )
        return n_symbols

    def start(self, given: Parameters, start: Start) -> Parameters:
        """Start at random, moved toward any labelled rows."""

        def shares() -> Array:
            shape = (start.n_states, self._count_symbols(start.data, start.n_states))
            drawn = normalised(self.table.random_weights(given, shape, start.random_state))
            labelled = labelled_rows(start.data, start.n_states, start.random_state)
            if labelled is None:
                return drawn
            return normalised(drawn + labelled.summary(CategoricalEmission(log(drawn)))["totals"])

        return self.table.start(given, shares, start.data.total_weight / start.n_states)

    def pack(self, parameters: Parameters, *, missing: bool) -> CategoricalEmission:
        return CategoricalEmission(self.table.logs(parameters))

    def pack_expected(self, parameters: Parameters, *, missing: bool) -> CategoricalEmission:
        return CategoricalEmission(self.table.expected_logs(parameters))

    def update(self, parameters: Parameters, summary: Summary, frozen: Frozen) -> Parameters:
        if "probabilities" in frozen:
            return {}
        return self.table.update(parameters, summary["totals"])

    def compiled(
        self, parameters: Parameters, frozen: Frozen, *, missing: bool
    ) -> kernels.CompiledCategorical | None:
        if type(self) is not Categorical:
            return None
        table = self.table.compiled(parameters[self.table.name].shape, "totals", frozen)
        return None if table is None else kernels.CompiledCategorical(table)

    def log_prior(self, parameters: Parameters) -> float:
        return self.table.log_prior(parameters)

    def without_sparse_priors(self) -> Self:
        table = self.table.without_sparse_prior()
        return self if table is self.table else dataclasses.replace(self, table=table)

    def symbols(self, rows: Dataset) -> Array:
        return np.nan_to_num(rows.X[:, 0], nan=-1).astype(np.int64)

    def features(self, X: Array) -> Array:
        """Return a column for each of the first symbols, for use beside other families."""
        return _indicators(X, self.n_symbols or 1)

    def summarise(self, parameters: Parameters, assignment: Assignment) -> Summary:
        return {"totals": softened(super().summarise(parameters, assignment)["totals"])}

    def gradient(self, parameters: Parameters, summary: Summary) -> Parameters:
        return self.table.gradient(parameters, summary["totals"])

    def marginal(self, parameters: Parameters, column: int, X: Array) -> Marginal:
        return Symbols(parameters["probabilities"])

    def implied_summary(self, parameters: Parameters, counts: Array) -> Summary:
        return {"totals": counts[:, None] * parameters["probabilities"]}

    def sampler(self, parameters: Parameters) -> Sampler:
        choose = category_chooser(parameters["probabilities"])

        def rows(states: int | Array, uniforms: Array, normals: Array) -> Array:
            return np.asarray(choose(states, uniforms[..., 0]))[..., None]

        return Transform(rows=rows, n_uniforms=1)


@dataclasses.dataclass(kw_only=True)
class CategoricalRegression(LinkedRegression):
    """Symbols whose log-odds against the first are linear."""

    n_symbols: int

    predictor_axes = (CONTRASTS,)

    def fixed_sizes(self) -> Sizes:
        return super().fixed_sizes() | {CONTRASTS: self.n_symbols - 1}

    def link(self, parameters: Parameters) -> kernels.Link:
        return kernels.CategoricalLink(self.n_symbols)

    def distribution(self, predictors: Array, dispersions: Array, X: Array) -> Marginal:
        return Symbols(_probabilities(predictors))

    def responses(
        self, predictors: Array, dispersions: Array, X: Array, random_state: np.random.RandomState
    ) -> Array:
        thresholds = cumulative_shares(_probabilities(predictors[:, 0]))
        uniforms = random_state.random_sample((len(thresholds), 1))
        return (thresholds <= uniforms).sum(axis=1, keepdims=True)

    def levelled(self, X: Array) -> Array:
        return _indicators(X[:, :1], self.n_symbols)

    def level(self, data: Data) -> float:
        return 0.0


def _probabilities(log_odds: Array) -> Array:
    return softmax(np.insert(log_odds, 0, 0.0, axis=-1), axis=-1)


def _indicators(X: Array, n_symbols: int) -> Array:
    symbols = np.round(X)  # and any dither stays, so that no column is flat within a state
    return np.equal(symbols, np.arange(min(n_symbols, _MOST_FEATURES))) + (X - symbols)


def softened(counts: Array) -> Array:
    """Spread a little of each symbol's count over all the states, so that EM can move it."""
    return (1 - _SHARED) * counts + _SHARED * counts.mean(axis=-2, keepdims=True)


def category_chooser(probabilities: Array) -> Callable[[int | Array, Array], int | Array]:
    """Return a function that turns uniform numbers into categories, each by a row of the table."""
    thresholds = cumulative_shares(probabilities)

    def choose(rows: int | Array, uniforms: Array) -> int | Array:
        if not isinstance(rows, np.ndarray):
            return int(thresholds[rows].searchsorted(uniforms, side="right"))
        chosen = np.empty(len(rows), np.int64)
        for row in np.unique(rows):
            members = rows == row
            chosen[members] = thresholds[row].searchsorted(uniforms[members], side="right")
        return chosen

    return choose
