"""Drawing rows whose states form a Markov chain, in the order that gives hmmlearn's numbers."""

import bisect
import dataclasses
from collections.abc import Callable

import numpy as np

from fastmix._core.validation import Array
from fastmix._kernels import kernels

# Draws one row from a state, or a row from each of an array of states.
Sampler = Callable[[int | Array, np.random.RandomState], Array]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Transform:
    """A sampler that makes each row from a fixed count of uniform and then normal numbers.

    So a chain can draw all the numbers in one compiled loop, and the rows afterwards.
    """

    rows: Callable[[int | Array, Array, Array], Array]  # of states, uniforms and normals
    n_uniforms: int = 0
    n_normals: int = 0

    def __call__(self, states: int | Array, random_state: np.random.RandomState) -> Array:
        shape = states.shape if isinstance(states, np.ndarray) else ()
        uniforms = random_state.random_sample((*shape, self.n_uniforms))
        return self.rows(states, uniforms, random_state.standard_normal((*shape, self.n_normals)))


NO_COLUMNS = Transform(rows=lambda states, uniforms, normals: uniforms)


def sample_chain(
    thresholds: Array, state: int, n_rows: int, draw: Sampler, random_state: np.random.RandomState
) -> tuple[Array, Array]:
    """Return the rows and states of a sequence that begins in `state`.

    `thresholds` holds the running sums of each state's transition probabilities.
    """
    if isinstance(draw, Transform):
        return _sample_compiled(thresholds, state, n_rows, draw, random_state)
    table, states, rows = thresholds.tolist(), [state], [draw(state, random_state)]
    for _ in range(n_rows - 1):
        state = bisect.bisect(table[state], random_state.random_sample())
        states.append(state)
        rows.append(draw(state, random_state))
    return np.reshape(rows, (n_rows, -1)), np.array(states)


def _sample_compiled(
    thresholds: Array, state: int, n_rows: int, draw: Transform, random_state: np.random.RandomState
) -> tuple[Array, Array]:
    states = np.empty(n_rows, np.int64)
    uniforms, normals = np.empty((n_rows, draw.n_uniforms)), np.empty((n_rows, draw.n_normals))
    source, before = random_state._bit_generator, random_state.get_state(legacy=False)
    variates = kernels.Variates(source.capsule, bool(before["has_gauss"]), before["gauss"])
    with source.lock:
        kernels.walk(variates, np.ascontiguousarray(thresholds), state, states, uniforms, normals)
    if draw.n_normals:  # the generator keeps the unused number of a pair for its next caller
        after = random_state.get_state(legacy=False)
        after["has_gauss"], after["gauss"] = int(variates.has_spare), variates.spare
        random_state.set_state(after)
    return draw.rows(states, uniforms, normals), states
