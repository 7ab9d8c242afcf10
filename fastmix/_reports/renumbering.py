"""Copies of a model whose states have other numbers."""

import copy
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator

from fastmix._composed.composition import ComposedBinding
from fastmix._composed.names import entry_names
from fastmix._core import online
from fastmix._core.parameters import STATES, Parameters, Real, Shape
from fastmix._core.validation import Array
from fastmix._estimator.binding import Binding
from fastmix._estimator.memory import read_memory, write_memory
from fastmix._reports.columns import axis_labels, check_known_densities, fitted_binding
from fastmix.structures._logit import CoefficientsAgainstFirst
from fastmix.structures._weights import StickBreakingWeights

Estimator = TypeVar("Estimator", bound=BaseEstimator)


def reorder(self: Estimator, order: ArrayLike) -> Estimator:
    """Return a copy of the model with its states renumbered.

    Priors and starting values that are given for each state follow it, and so does what
    `partial_fit` remembers.

    Parameters
    ----------
    order : array-like of shape (n_components,)
        State ``order[k]`` becomes state k. ``np.argsort(values)`` sorts the states by `values`.

    Returns
    -------
    estimator
    """
    binding = fitted_binding(self)
    check_known_densities(binding, "reorder")
    if isinstance(getattr(binding.model.structure, "weights", None), StickBreakingWeights):
        raise ValueError(
            "A Dirichlet process favours its first components, so renumbering them would change "
            "the model. Use weight_concentration_prior_type='dirichlet_distribution'."
        )
    order, model = _checked_order(order, binding.model.n_states), binding.model
    parameters = dict(binding)
    memory = read_memory(binding, parameters)
    renumbered = copy.deepcopy(self)
    _reorder_settings(binding, renumbered, order)
    new = renumbered.__fastmix__()
    new.write(_as_stored(binding, model.reordered(parameters, order)))
    write_memory(new, None if memory is None else online.reordered(model, memory, order))
    return renumbered


def align_to(self: Estimator, other: BaseEstimator) -> Estimator:
    """Return a copy of the model with its states numbered like the most similar ones of `other`.

    The states are matched one to one, by the emission parameters that both models have.

    Parameters
    ----------
    other : estimator
        A fitted mixture or HMM of the same columns, with as many states.

    Returns
    -------
    estimator
    """
    if not hasattr(other, "align_to"):
        raise ValueError(f"other must be a mixture or an HMM of fastmix, not {other!r}.")
    ours, theirs = fitted_binding(self), fitted_binding(other)
    if ours.model.n_states != theirs.model.n_states:
        raise ValueError(
            f"The model has {ours.model.n_states} states, but other has {theirs.model.n_states}."
        )
    for binding in (ours, theirs):
        check_known_densities(binding, "align_to")
    _check_same_axes(ours, theirs)
    shared = {
        name: theirs[name]
        for name in online.telling_parameters(ours.model)
        if name in ours and name in theirs and ours[name].shape == theirs[name].shape
    }
    if not shared:
        raise ValueError("The two models have no emission parameter of the same name and shape.")
    return reorder(self, online.matching_states(ours.model, shared, ours))


def _checked_order(order: ArrayLike, n_states: int) -> Array:
    states = np.asarray(order)
    if states.dtype.kind not in "iu" or states.ndim != 1 or sorted(states) != [*range(n_states)]:
        raise ValueError(
            f"order must hold each state from 0 to {n_states - 1} once, but is {order!r}."
        )
    return states


def _reorder_settings(binding: Binding, renumbered: BaseEstimator, order: Array) -> None:
    """Renumber the settings, and any other attributes, that hold a value for each state."""
    owners = [renumbered]
    if isinstance(binding, ComposedBinding):
        terms = renumbered.__fastmix__().design.terms  # several may share one family
        owners += {id(term.family): term.family for term in terms}.values()
        if renumbered.init:
            renumbered.init = binding.model.reordered(binding.given(), order)
        if binding.frozen_entries:
            renumbered.frozen = _reordered_frozen(binding, order)
    for name, shape in _setting_shapes(binding).items():
        for owner in owners:
            value = vars(owner).get(name)
            if value is None or not np.ndim(value):
                continue
            if sparse.issparse(value):
                setattr(owner, name, sparse.csr_array(value)[order][:, order])
                continue
            # Settings broadcast, so they may lack the first axes, or have a length of one there.
            lengths = np.shape(value)
            axes = ((1,) * len(lengths) + shape)[-len(lengths) :]
            own = tuple(a if n == len(order) else n for a, n in zip(axes, lengths, strict=True))
            if STATES in own:
                setattr(owner, name, Real(own).reordered(np.asarray(value), order))


def _reordered_frozen(binding: ComposedBinding, order: Array) -> list[str]:
    """Return the frozen names, with those of single entries under their states' new numbers."""
    names, labels = sorted(binding.model.frozen), axis_labels(binding)
    for name, pins in binding.pinned_model().pinned.items():
        mask = pins.mask
        if isinstance(pins.constraint, CoefficientsAgainstFirst) and order[0]:
            if (mask[1:] != mask[1]).any():
                raise ValueError(
                    f"The frozen entries of {name!r} are measured against state 0, so that state "
                    "must stay first."
                )
        else:
            mask = Real(pins.constraint.shape).reordered(mask, order)
        names += entry_names(name, pins.constraint.shape, mask, labels)
    return names


def _setting_shapes(binding: Binding) -> dict[str, Shape]:
    """Return the shape that each of those attributes broadcasts to."""
    means, covariances = (
        binding.layout[name].shape if name in binding.layout else ()
        for name in ("means", "covariances")
    )
    vector, table, square = (STATES,), (STATES, 1), (STATES, STATES)
    groups = [
        (vector, ("startprob_prior", "weights_init", "dof", "beta_prior", "dof_prior")),
        (table, ("emissionprob_prior", "lambdas_prior", "lambdas_weight")),
        (square, ("transmat_prior", "allowed")),
        (means, ("means_prior", "means_weight", "means_init")),
        (covariances, ("covars_prior", "scale_prior", "precisions_init", "precisions_")),
    ]
    shapes: dict[str, Shape] = {name: shape for shape, names in groups for name in names}
    form = getattr(binding.model.family, "form", None)
    if form is not None and "mixing" in binding.layout:
        weights = covariances[:-2] if form.cross else covariances
        shapes |= {"weights_prior": table, "means_weight": table, "covars_weight": weights}
    elif form is not None and not form.cross:
        shapes["covars_prior"] = means
    return shapes


def _as_stored(binding: Binding, parameters: Parameters) -> Parameters:
    """Return the parameters in float32 where their attributes are."""
    stored = vars(binding.estimator)
    return {
        name: value.astype(np.float32)
        if getattr(stored.get(binding.attributes[name].name), "dtype", None) == np.float32
        else value
        for name, value in parameters.items()
    }


def _check_same_axes(ours: Binding, theirs: Binding) -> None:
    """Raise if the parameters are for other columns or categories, or another order of them."""
    own, others = axis_labels(ours), axis_labels(theirs)
    for axis in own.keys() & others.keys():
        first, second = list(own[axis]), list(others[axis])
        comparable = _has_names(ours) == _has_names(theirs)
        if len(first) != len(second) or (comparable and first != second):
            raise ValueError(f"The model describes {first}, but other describes {second}.")


def _has_names(binding: Binding) -> bool:
    if isinstance(binding, ComposedBinding):
        return binding.design.has_names
    return hasattr(binding.estimator, "feature_names_in_")
