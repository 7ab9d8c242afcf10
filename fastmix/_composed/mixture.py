"""The mixture of any families."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastmix._composed.composition import Alias, Composed, ComposedBinding, note_further_inputs
from fastmix._composed.design import Design
from fastmix._composed.groups import Groups
from fastmix._composed.hmm import ChainBinding
from fastmix._composed.imputation import with_gaps_filled
from fastmix._composed.learning import ComposedFitter
from fastmix._composed.results import draw_table, read_inputs, reader_of_inputs
from fastmix._composed.table import as_table
from fastmix._core.conjugate import drawn_states
from fastmix._core.parts import Columns, Family
from fastmix._core.validation import Array, Seed, as_random_state, check_integer
from fastmix._estimator import fitting
from fastmix._estimator import rows as _rows
from fastmix._estimator.binding import require
from fastmix._estimator.frames import Label
from fastmix._estimator.protocol import store_arguments
from fastmix._estimator.rows import MixtureModel
from fastmix._public import public
from fastmix.structures import mixture_structure
from fastmix.structures._shares import LogitShares


@public("fastmix")
class Mixture(Composed, MixtureModel):
    """A mixture whose components have a family of distributions for each group of columns.

    `X` is a data frame of any library, an array, a memory map or a Dask array. Columns that no
    family names are ignored.

    Parameters
    ----------
    n_components : int, default=1
        The number of components.
    emission : Family or list of Family, optional
        What each component emits, from `fastmix.families`. Several families are independent given
        the component. By default, ``Gaussian()``.
    weight_inputs : str, int or list of those, optional
        Columns z on which the weights depend. Component k has the softmax weight exp(a + b · z),
        and component 0 the weight one. The parameter "weight_coefficients" holds a and then b in
        row k. ``weights_`` then only reports the components' shares of the training data.
    group : str or int, optional
        The column that says which group a row belongs to. A group's rows share one component,
        wherever they lie in `X`, and in `score_samples` they share its log-likelihood equally.
        The weights are shares of the groups, and `bic` counts groups.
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
    weights_ : ndarray
        Another name for the parameter "weights".
    means_, covariances_ : ndarray
        The same for "means" and "covariances", where the model has those names.
    categories_ : dict of ndarray
        The categories of each ``Categorical`` column, in the order of its probabilities.
    levels_ : dict of ndarray
        Those of each input that is text, boolean or categorical. The first has no coefficient.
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
    Components come in ascending order of the first family's first parameter, such as the mean of
    its first column. Later values break ties. If `labels`, `init` or a setting tells the components
    apart, they keep those numbers instead.

    Examples
    --------
    Two kinds of customer, described by a positive amount and a count:

    >>> import numpy as np
    >>> import pandas as pd
    >>> from fastmix import Mixture
    >>> from fastmix.families import Gamma, Poisson
    >>> random = np.random.default_rng(0)
    >>> is_regular = np.arange(1000) < 300
    >>> customers = pd.DataFrame({
    ...     "spend": random.gamma(5, np.where(is_regular, 12, 2)),
    ...     "visits": random.poisson(np.where(is_regular, 8, 1)),
    ... })
    >>> model = Mixture(2, [Gamma("spend"), Poisson("visits")], random_state=0).fit(customers)
    >>> model.weights_.round(1)
    array([0.7, 0.3])
    >>> model.parameters_["visits.rates"].ravel().round()
    array([1., 8.])
    """

    weights_ = Alias("weights")

    def __init__(
        self,
        n_components: int = 1,
        emission: Family | Sequence[Family] | None = None,
        *,
        weight_inputs: Columns = None,
        group: Label | None = None,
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

    def __fastmix__(self) -> ComposedBinding[Any]:
        design = self.__fastmix_design__()
        n_inputs, is_grouped = design.width(design.start_inputs), design.group is not None
        structure = mixture_structure(self.n_components, n_inputs=n_inputs, is_grouped=is_grouped)
        return (ChainBinding if is_grouped else ComposedBinding)(self, structure)

    def __fastmix_roles__(self) -> dict[str, Any]:
        return {"group": self.group, "start_inputs": self.weight_inputs, "start_name": "weight"}

    def __fastmix_design__(self) -> Design:
        design = super().__fastmix_design__()
        if design.n_conditioned:
            raise ValueError(
                "A mixture's rows have no order, so its families cannot have lags. Use HMM, or "
                "add the earlier values to X and name them as inputs."
            )
        return design

    def fit(
        self,
        X: ArrayLike,
        y: object = None,
        *,
        sample_weight: ArrayLike | None = None,
        labels: ArrayLike | None = None,
        progress: bool = False,
    ) -> Self:
        """Find the parameters of greatest likelihood. A fit that fails leaves the model as it was.

        Parameters
        ----------
        X : frame or array-like of shape (n_samples, n_features)
        y : ignored
        sample_weight : array-like of shape (n_samples,), optional
            An integer weight has the effect of repeating the row.
        labels : array-like of shape (n_samples,), optional
            Each row's known component, or -1 where it is unknown.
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
            sequential=False,
            sample_weight=sample_weight,
            labels=labels,
        )
        return self

    def partial_fit(
        self,
        X: ArrayLike,
        y: object = None,
        *,
        sample_weight: ArrayLike | None = None,
        labels: ArrayLike | None = None,
    ) -> Self:
        """Learn from one more batch of rows, by stepwise EM.

        An unfitted model is fitted to the batch, so the first should hold every component.

        Parameters
        ----------
        X, y, sample_weight, labels
            As in `fit`. Batches should come in random order.

        Returns
        -------
        self
        """
        fitting.partial_fit(
            ComposedFitter(self), X, sequential=False, sample_weight=sample_weight, labels=labels
        )
        note_further_inputs(self, X, sequential=False, sample_weight=sample_weight)
        return self

    aic = _rows.aic
    bic = _rows.bic

    def impute(self, X: ArrayLike) -> Any:
        """Replace each missing value of the modelled columns by its mean given the rest of its row.

        Parameters
        ----------
        X : frame or array-like of shape (n_samples, n_features)

        Returns
        -------
        frame or ndarray
            A copy of `X`.
        """
        return with_gaps_filled(self, as_table(X), super().impute(X))

    def sample(
        self, n_samples: int = 1, random_state: Seed = None, *, inputs: ArrayLike | None = None
    ) -> tuple[Any, Array]:
        """Draw rows from the mixture.

        Parameters
        ----------
        n_samples : int, default=1
        random_state : int or RandomState, optional
            By default the model's.
        inputs : frame or array-like of shape (n_samples, n_features), optional
            A table like `X`, from which a model with inputs reads them, and one with groups their
            ids. Without those, each row is a group of its own.

        Returns
        -------
        X : frame or ndarray
            Like the training table. A frame lacks the unused columns, and an array has NaN there.
        y : ndarray of shape (n_samples,)
            Each row's component.
        """
        require(self, "parameters_")
        check_integer("n_samples", n_samples, 1)
        binding = self.__fastmix__()
        generator = as_random_state(self.random_state if random_state is None else random_state)
        design, given = binding.design, read_inputs(binding, inputs, n_samples, begins=True)
        weights = binding["weights"][None]
        if isinstance(structure := binding.model.structure, LogitShares):
            regressors = design.regressors(design.start_inputs, given, n_samples)
            weights = structure.shares_at(binding, regressors)
        states = drawn_states(weights, generator.random_sample(n_samples))
        kept = {}
        if design.group is not None:
            kept[design.group] = np.arange(n_samples)
            reader = None if inputs is None else reader_of_inputs(binding, inputs, [], n_samples)
            if reader is not None and reader.has(design.group):
                groups = Groups(reader)
                groups.check_weight_inputs()
                states = states[groups.firsts][groups.numbers]
                kept[design.group] = reader.column(design.group).present
        return draw_table(binding, states, given, generator, kept), states
