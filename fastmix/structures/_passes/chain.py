"""Passes over sequences whose states form a Markov chain."""

import functools
from typing import Any

import numpy as np

from fastmix._core.conjugate import normalised
from fastmix._core.dataset import Data, Dataset
from fastmix._core.emissions import Emission
from fastmix._core.expectation import Sums, check_possible, total
from fastmix._core.independent import gaps_as_zeros
from fastmix._core.threads import parallel_map
from fastmix._core.validation import Array, aligned
from fastmix._kernels import kernels
from fastmix.structures._passes.blocks import BACKWARD, FORWARD, Blocks


class Chain:
    """Log-probabilities of the first state, (K,), and of transitions, (K, K)."""

    start_has_inputs = False  # whether a sequence's first row decides its start probabilities

    def __init__(self, log_start: Array, log_transitions: Array) -> None:
        self.log_start = aligned(np.ascontiguousarray(log_start))
        self.log_transitions = aligned(log_transitions)
        self._kernels: dict[bool, kernels.PackedChain] = {}

    def __reduce__(self) -> tuple[type["Chain"], tuple[Array, Array]]:
        return Chain, (self.log_start, self.log_transitions)

    def kernel(self, *, best: bool = False) -> kernels.PackedChain:
        """Return the chain packed for the kernels, for Viterbi if `best`."""
        if best not in self._kernels:
            self._kernels[best] = kernels.PackedChain(
                self.log_start, self.log_transitions, best=best
            )
        return self._kernels[best]

    def log_matrices(self, inputs: Array) -> Array:
        """Return the transitions into rows with these `inputs`: one matrix, or one for each."""
        return self.log_transitions

    def next_states(self, before: Array | None, rows: Array) -> Array:
        """Return the states' probabilities at `rows`, from those at the row `before` each.

        None stands before a sequence's first row.
        """
        return (
            np.exp(self.log_start)[None]
            if before is None
            else before @ np.exp(self.log_transitions)
        )

    def streamer(
        self, emission: Emission, lag: int, rows: Array
    ) -> kernels.Streamer | kernels.SweepStreamer:
        """Return the kernel of a stream that begins with these `rows`."""
        return kernels.Streamer(emission.kernel(), kernels.Rows(rows), self.kernel(), lag)

    def collect(self, emission: Emission, data: Dataset, out: Array | None = None) -> Sums:
        """Return the sums of an E-step, and write posteriors to `out` if it is given."""
        score, parts = self._smooth(emission, data, with_sums=True, out=out)
        return Sums(score, *total([Sums(0.0, 0.0, *part) for part in parts])[1:])

    def scores(self, emission: Emission, data: Dataset) -> Array:
        """Return each sequence's log-likelihood."""
        return self._filter(emission, data).scores()

    def filtered(self, emission: Emission, data: Dataset) -> tuple[float, Array]:
        """Return the log-likelihood, and each row's state probabilities given the rows so far."""
        out = np.empty((data.n_rows, emission.n_states))
        return _possible_score(self._filter(emission, data, out=out)), out

    def predicted(self, emission: Emission, data: Dataset) -> tuple[float, Array]:
        """Return the log-likelihood, and each row's state probabilities given the earlier rows."""
        score, out = self.filtered(emission, data)
        with np.errstate(under="ignore"):
            out[1:] = out[:-1] @ np.exp(self.log_transitions)
            out[data.bounds[:-1]] = np.exp(self.log_start)
        return score, out

    def final(self, emission: Emission, data: Dataset) -> Array:
        """Return the state probabilities at each sequence's last row."""
        finals = np.empty((len(data.bounds) - 1, emission.n_states))
        _possible_score(self._filter(emission, data, finals=finals))
        return finals

    def forecast(self, emission: Emission, data: Data, inputs: Array) -> Array:
        """Return the state probabilities of later steps, shape (n_sequences, n_steps, K).

        `inputs` are the chain's at those steps, shape (n_sequences, n_steps, n_inputs).
        """
        now = np.concatenate(data.map(functools.partial(self.final, emission)))
        ahead = np.empty((*inputs.shape[:2], emission.n_states))
        with np.errstate(under="ignore"):
            for step in range(inputs.shape[1]):
                matrices = np.exp(self.log_matrices(inputs[:, step]))
                ahead[:, step] = now = normalised((now[:, None] @ matrices)[:, 0])
        return ahead

    def posteriors(self, emission: Emission, data: Dataset) -> tuple[float, Array]:
        """Return the log-likelihood, and each row's state probabilities given its sequence."""
        out = np.empty((data.n_rows, emission.n_states))
        return self._smooth(emission, data, out=out)[0], out

    def imputed(self, emission: Emission, data: Dataset) -> tuple[float, Array]:
        """Return the log-likelihood, and the rows with missing cells replaced by their means."""
        out = np.empty((data.n_rows, data.n_features))

        def visit(
            trellis: kernels.Trellis, first: int, stop: int, warm_up: int, descending: bool = False
        ) -> None:
            rows = slice(blocks.edges[first], blocks.edges[stop])
            out[rows] = gaps_as_zeros(data.take(rows))  # a range may be visited twice
            trellis.smooth(first, stop, warm_up, descending, imputed=out)

        blocks = Blocks(self.kernel(), emission, data)
        blocks.run(visit, FORWARD, BACKWARD)
        return _possible_score(blocks), out

    def modes(self, emission: Emission, data: Dataset) -> tuple[float, Array]:
        """Return each row's likeliest state, after the joint log-probability of that path."""
        path = np.empty(data.n_rows, np.int64)
        self._smooth(emission, data, modes=path)
        return float(self.scores(emission, data.replace(labels=path)).sum()), path

    def viterbi(self, emission: Emission, data: Dataset) -> tuple[float, Array]:
        """Return the likeliest path, after its joint log-probability."""
        path = np.empty(data.n_rows, np.int64)
        blocks = Blocks(self.kernel(best=True), emission, data)
        blocks.run(lambda trellis, *task: trellis.decode(*task, path), FORWARD)
        if blocks.split:
            parallel_map(lambda span: blocks.trellis().mend_path(*span, path), blocks.stretches())
        return blocks.score(), path

    def _filter(
        self,
        emission: Emission,
        data: Dataset,
        out: Array | None = None,
        finals: Array | None = None,
    ) -> Blocks:
        blocks = Blocks(self.kernel(), emission, data, finals)
        blocks.run(lambda trellis, *task: trellis.filter(*task, out), FORWARD)
        return blocks

    def _smooth(self, emission: Emission, data: Dataset, **uses: Any) -> tuple[float, list[Any]]:
        blocks = Blocks(self.kernel(), emission, data)
        parts = blocks.run(lambda trellis, *task: trellis.smooth(*task, **uses), FORWARD, BACKWARD)
        return _possible_score(blocks), parts


def _possible_score(blocks: Blocks) -> float:
    score = blocks.score()
    check_possible(score)
    return score
