"""What a model says of its states: their densities, their paths and how long they last."""

import functools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from fastmix._composed.composition import ComposedBinding
from fastmix._composed.results import regressors_of
from fastmix._core import independent
from fastmix._core.dataset import Dataset
from fastmix._core.emissions import Emission
from fastmix._core.validation import Array, Seed, as_random_state, check_integer
from fastmix._reports.columns import (
    densities_and_rows,
    fitted_binding,
    in_all_rows,
    markov_of,
)
from fastmix.structures._passes.sweep import as_swept

MOST_DRAWN_STATES = 2**30  # rows times paths: 8 GB


def score_components(estimator: BaseEstimator, X: Any, **reading: Any) -> Array:
    """Do the work of ``score_components``. `X` is read with the keywords of `read_data`."""
    emission, data = densities_and_rows(fitted_binding(estimator), X, **reading)
    scores = data.map_rows(functools.partial(_scores, emission), np.float64, emission.n_states)[1]
    return in_all_rows(data, scores, conditioned=0.0)


def _scores(emission: Emission, data: Dataset) -> tuple[float, Array]:
    scores = independent.rows("log_densities", emission, data)
    return 0.0, np.fmax(scores, -np.inf, out=scores)  # NaN means -inf


def sample_paths(
    self: BaseEstimator,
    X: ArrayLike,
    n_paths: int = 1,
    *,
    lengths: ArrayLike | None = None,
    random_state: Seed = None,
) -> Array:
    """Draw paths of states from their posterior, given `X`.

    Parameters
    ----------
    X, lengths
        As in `score`.
    n_paths : int, default=1
    random_state : int or RandomState, optional
        By default the model's.

    Returns
    -------
    ndarray of shape (n_paths, n_samples)
    """
    check_integer("n_paths", n_paths, 1)
    binding = fitted_binding(self)
    emission, data = densities_and_rows(binding, X, lengths=lengths)
    if int(n_paths) * data.n_rows > MOST_DRAWN_STATES:
        raise ValueError(
            f"{n_paths} paths of {data.n_rows} rows exceed the limit of {MOST_DRAWN_STATES} "
            "states. Draw fewer at a time."
        )
    generator = as_random_state(self.random_state if random_state is None else random_state)
    chain = as_swept(binding.model.structure.pack(binding))
    # One part after another, since they share the generator.
    parts = [chain.sample_paths(emission, part, int(n_paths), generator) for part in data.parts()]
    paths = data.for_every_row((parts[0] if len(parts) == 1 else np.hstack(parts)).T)
    sizes = data.table_lengths()
    if (is_short := sizes <= data.n_conditioned).any():  # only the start says anything of these
        drawn = generator.choice(emission.n_states, (is_short.sum(), n_paths), p=self.startprob_)
        paths[is_short.repeat(sizes)] = drawn.repeat(sizes[is_short], axis=0)
    return paths.T


def expected_durations(self: BaseEstimator, *, inputs: ArrayLike | None = None) -> Array:
    """Return the mean number of steps that a stay in each state lasts or, with `time`, how long.

    Parameters
    ----------
    inputs : frame or array-like, optional
        For a model with `transition_inputs`: a table like `X`, each of whose rows holds values
        that are to last. By default, their means in the training data.

    Returns
    -------
    ndarray of shape (n_components,), or with `inputs` (n_rows, n_components)
        Infinite for a state that is never left.
    """
    binding, values = fitted_binding(self), None
    if inputs is not None:
        if not isinstance(binding, ComposedBinding) or not binding.design.structure_inputs:
            raise ValueError("inputs are only for a model with transition_inputs.")
        values = regressors_of(binding, inputs, binding.design.structure_inputs)
    with np.errstate(under="ignore"):
        return markov_of(binding).mean_stays(binding, values)
