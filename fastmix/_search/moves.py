"""Split-and-merge moves (Ueda and others, 2000), proposed from Gaussian fits to the features."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import xlogy

from fastmix._core.dataset import Dataset
from fastmix._core.gaussian_emission import LOG_2PI
from fastmix._core.independent import Assignment
from fastmix._core.model import Model, Step
from fastmix._core.parameters import Parameters
from fastmix._core.starts import typical_rows
from fastmix._core.stepper import Shortcut, stepper_for
from fastmix._core.validation import Array
from fastmix._search.features import Features
from fastmix.families import Gaussian
from fastmix.families._regularisers import Ridge
from fastmix.structures import Independent, Markov

_NEIGHBOURS = 4  # of each state, by distance, with which a merge is considered
_N_MERGES, _N_SPLITS, _N_RESPLITS = 3, 4, 2
_TRIAL_ITERATIONS, _MORE_ITERATIONS = 2, 4  # for each cut, and then for the best
_LEAST_PART = 8  # rows
_MOST_MEMBERS = 2500  # rows of a state from which its split is judged
_WIDEST_FULL = 32  # columns up to which covariances are whole matrices
_POWER_STEPS = 8
_RIDGE = 1e-12  # in standard units
# A move is not tried if it is expected to lose more than this, and this for each merged row.
_LOSS, _LOSS_PER_ROW = 5.0, 0.05
_UNCHANGED = 0.95  # share of the rows that a split puts back where they were
_APART = 2.0  # deviations between the means of two parts that make two modes
_LEAST_TO_TEST = 50  # rows
_BEYOND_CHANCE = 16.0  # for the sum of two tests, which has four degrees of freedom

_EVEN = {"weights": np.ones(2), "initial": np.ones(2), "transitions": np.ones((2, 2))}
_UNWATCHED = Shortcut(least_gain=-math.inf, record=lambda _: None)


class Split(NamedTuple):
    """Some rows cut in two."""

    members: Array
    second: Array  # whether each member is in the second part
    gain: float  # in log-likelihood
    is_clear: bool  # whether that gain is beyond chance, by the BIC
    is_bimodal: bool


class Merge(NamedTuple):
    """Two states joined."""

    kept: int
    freed: int
    loss: float


class Moves:
    """The moves from one assignment of rows to states, which was drawn from `posteriors`."""

    def __init__(
        self,
        features: Features,
        states: Array,
        posteriors: Array,
        *,
        sequential: bool,
        cross: bool,
        heavy_tailed: bool,
    ) -> None:
        self.features, self.states, self.posteriors = features, states, posteriors
        # Here a table has a row for each column, since NumPy sums along a row several times sooner.
        self.columns, self.sequential = np.ascontiguousarray(features.dithered.T), sequential
        self.cross = cross and len(self.columns) <= _WIDEST_FULL
        weights = features.rows.weights
        counted = states if weights is None else np.where(weights > 0, states, -1)
        self.heavy_tailed = heavy_tailed
        if heavy_tailed:  # outliers would decide every Gaussian fit
            counted = np.where(typical_rows(features.dithered, states), counted, -1)
        order = np.argsort(counted, kind="stable")
        edges = np.searchsorted(counted[order], np.arange(posteriors.shape[1] + 1))
        self.members = np.split(order, edges)[1:-1]
        self.weights = None if weights is None else weights / weights[weights > 0].mean()
        family = Gaussian(covariance="full" if self.cross else "diag", regulariser=Ridge(_RIDGE))
        self.local: Model = Model(2, Markov() if sequential else Independent(), family)

    def best(self, *, may_empty: bool) -> list[Array]:
        """Return the assignments after the moves worth trying, the most promising first.

        If a model `may_empty` a state, a merge alone is a move too.
        """
        merges, splits = self.merges(), self._splits
        found: list[tuple[float, Merge, Split | None]] = []
        for rank, merge in enumerate(merges):
            pair = (merge.kept, merge.freed)
            options = [split for state, split in splits.items() if state not in pair]
            if rank < _N_RESPLITS:
                again = self.split(self._union(merge))
                if again is not None and not self._changes_nothing(again, merge):
                    options.append(again)
            allowed = _LOSS + _LOSS_PER_ROW * len(self._union(merge))
            found += [
                (s.gain - merge.loss, merge, s) for s in options if s.gain - merge.loss > -allowed
            ]
            if (
                may_empty
                and merge.loss < allowed
                and all(len(self.members[state]) for state in pair)
            ):
                found.append((math.inf, merge, None))
        found.sort(key=lambda move: -move[0])
        return [self._moved(merge, split) for _, merge, split in found]

    def has_clear_split(self) -> bool:
        """Return whether a state is clearly better as two, or if heavy-tailed as two modes."""
        splits = self._splits.values()
        return any(s.is_clear and (s.is_bimodal or not self.heavy_tailed) for s in splits)

    @functools.cached_property
    def _splits(self) -> dict[int, Split]:
        """The splits of the least Gaussian states."""
        splits = {state: self.split(self.members[state]) for state in self.least_gaussian()}
        return {state: split for state, split in splits.items() if split}

    def _union(self, merge: Merge) -> Array:
        return np.sort(
            np.concatenate([self.members[merge.kept], self.members[merge.freed]]), kind="stable"
        )

    def _changes_nothing(self, split: Split, merge: Merge) -> bool:
        same = np.mean((self.states[split.members] == merge.freed) == split.second)
        return bool(max(same, 1 - same) > _UNCHANGED)

    def _moved(self, merge: Merge, split: Split | None) -> Array:
        states = np.where(self.states == merge.freed, merge.kept, self.states)
        if split is not None:
            states[split.members[split.second]] = merge.freed
        return states

    def _columns(self, members: Array) -> Array:
        return self.columns.take(members, axis=1)

    def _spread(self, columns: Array, weights: Array | None = None) -> tuple[Array, Array, Array]:
        """Return the means, the columns about them, and their covariance."""
        n = columns.shape[1]
        shares = np.full(n, 1 / n) if weights is None else weights / weights.sum()
        means = np.einsum("ij,j->i", columns, shares)
        centred = columns - means[:, None]
        if self.cross:
            return means, centred, (centred * shares) @ centred.T + _RIDGE * np.eye(len(columns))
        return means, centred, np.einsum("ij,ij->i", centred * shares, centred) + _RIDGE

    def _log_det(self, covariances: Array) -> Array:
        return np.linalg.slogdet(covariances)[1] if self.cross else np.log(covariances).sum(axis=-1)

    def merges(self) -> list[Merge]:
        """Return the cheapest merges, judged by matching moments."""
        n, d = len(self.members), len(self.columns)
        counts = np.array([len(rows) for rows in self.members], float)
        means = np.zeros((n, d))
        covariances = np.zeros((n, d, d) if self.cross else (n, d))
        for state, rows in enumerate(self.members):
            if len(rows):
                means[state], _, covariances[state] = self._spread(self._columns(rows))
        # A few rows have no spread of their own to lose, so they borrow the average.
        average = np.tensordot(counts / counts.sum(), covariances, 1)
        covariances[counts < max(_LEAST_PART, d + 1 if self.cross else 0)] += average
        distances = cdist(means, means, "sqeuclidean") + np.diag(np.full(n, np.inf))
        nearest = np.argsort(distances, axis=1, kind="stable")[:, : min(_NEIGHBOURS, n - 1)]
        own = np.arange(n)[:, None]
        first, second = np.divmod(
            np.unique(np.minimum(own, nearest) * n + np.maximum(own, nearest)), n
        )
        totals = counts[first] + counts[second]
        share = (counts[first] / np.maximum(totals, 1)).reshape(-1, *[1] * average.ndim)
        apart = means[first] - means[second]
        between = apart[:, :, None] * apart[:, None, :] if self.cross else apart * apart
        merged = share * covariances[first] + (1 - share) * covariances[second]
        own = counts * self._log_det(covariances)
        widened = totals * self._log_det(merged + share * (1 - share) * between)
        losses = (widened - own[first] - own[second]) / 2
        merges = [
            Merge(*merge) for merge in zip(first.tolist(), second.tolist(), losses, strict=True)
        ]
        least_losses = losses - totals * math.log(2)  # a merge saves at most one bit for each row
        cheapest: list[Merge] = []
        for at in np.argsort(least_losses, kind="stable"):
            if len(cheapest) == _N_MERGES and least_losses[at] > cheapest[-1].loss:
                break
            cheapest.append(merges[at]._replace(loss=losses[at] - self._saved_by(merges[at])))
            cheapest = sorted(cheapest, key=lambda merge: merge.loss)[:_N_MERGES]
        return cheapest

    def _saved_by(self, merge: Merge) -> float:
        """Return the information that a merge saves, by no longer saying which state it is."""
        members = self._union(merge)
        side = self.states[members] == merge.freed
        if self.sequential:
            counts = np.bincount(2 * side[:-1] + side[1:], minlength=4).reshape(2, 2)
        else:
            counts = np.bincount(side, minlength=2)[None]
        totals = np.maximum(counts.sum(axis=1, keepdims=True), 1)
        kept, freed = self.posteriors[members, merge.kept], self.posteriors[members, merge.freed]
        tiny = np.finfo(float).tiny
        unknown = -np.log((np.where(side, freed, kept) + tiny) / (kept + freed + 2 * tiny)).sum()
        return max(float(-xlogy(counts, counts / totals).sum() - unknown), 0.0)

    def least_gaussian(self) -> list[int]:
        """Return the states whose rows have the most skew and kurtosis."""
        large = [state for state, rows in enumerate(self.members) if len(rows) >= 2 * _LEAST_PART]
        if len(large) <= _N_SPLITS:
            return large

        def statistic(state: int) -> float:
            return _jarque_bera(self._projections(self.members[state]))

        return sorted(large, key=statistic, reverse=True)[:_N_SPLITS]

    def fit_is_plausible(self) -> bool:
        """Return whether each state's rows pass for independent draws from one Gaussian."""
        for members in self.members:
            if len(members) < _LEAST_TO_TEST:
                return False
            projections = self._projections(members)
            if _jarque_bera(projections) + _box_pierce(projections) > _BEYOND_CHANCE:
                return False
        return True

    def _projections(self, members: Array) -> Array:
        """Return the rows along each column and extreme principal axis, standardised."""
        _, centred, covariance = self._spread(self._columns(members))
        projections = centred
        if 1 < len(centred) <= _WIDEST_FULL:
            # Parallel ellipses differ only along the narrowest axis.
            axes = np.linalg.eigh(covariance if self.cross else centred @ centred.T)[1][:, [0, -1]]
            projections = np.concatenate([centred, axes.T @ centred])
        elif len(centred) > _WIDEST_FULL:
            axis = centred[:, 0]
            for _ in range(_POWER_STEPS):
                axis = centred @ (axis @ centred)
                axis /= np.linalg.norm(axis) + _RIDGE
            projections = np.vstack([centred, axis @ centred])
        variances = np.einsum("ij,ij->i", projections, projections) / len(members)
        return projections / np.sqrt(variances + _RIDGE)[:, None]

    def _cuts(self, members: Array) -> Iterator[Array]:
        """Yield ways to cut rows in two: at a threshold, and into a core and a shell."""
        projections = self._projections(members)
        yield _best_threshold(projections)
        yield _upper_half(np.einsum("ij,ij->j", projections, projections))
        if self.sequential:
            for view in (self.features.levels[members], self.features.loudness[members]):
                yield _upper_half(view[:, view.var(axis=0).argmax() if view.shape[1] > 1 else 0])

    def split(self, members: Array) -> Split | None:
        """Return the best of the cuts, after a few iterations of EM on these rows alone."""
        if len(members) < 2 * _LEAST_PART:
            return None
        judged = members
        if len(members) > _MOST_MEMBERS:
            stride = len(members) // _MOST_MEMBERS + 1
            judged = members[:_MOST_MEMBERS] if self.sequential else members[::stride]
        rows, local, d = self._rows(judged), self.local, len(self.columns)
        cuts = [cut for cut in self._cuts(judged) if 0 < np.count_nonzero(cut) < len(cut)]
        if not cuts:
            return None
        means, _, covariance = self._spread(rows.X.T, rows.weights)
        template = {**_EVEN, "ridge": np.full(d, _RIDGE), "means": np.array([means, means])}
        starts = [
            local.update(template, local.summarise(template, Assignment(rows, 2, cut)))
            for cut in cuts
        ]
        stepper = stepper_for(local, starts[0], rows)

        def iterated(start: Parameters, n_iter: int) -> Step:
            *_, last = stepper.steps(start, n_iter, _UNWATCHED)
            return last

        trials = [iterated(start, _TRIAL_ITERATIONS) for start in starts]
        best = iterated(max(trials, key=stepper.objective).after, _MORE_ITERATIONS)
        whole = self._log_det(covariance) + d * (LOG_2PI + 1)
        gain = stepper.objective(best) + rows.total_weight * float(whole) / 2
        parameters, everyone = best.after, rows if judged is members else self._rows(members)
        posteriors = local.structure.posteriors(parameters, local.family, everyone)
        # Evenly spread thresholds draw from the posteriors with less noise than random ones.
        second = posteriors[:, 1] > np.arange(len(members)) * (math.sqrt(5) - 1) / 2 % 1
        apart, factors = parameters["means"][0] - parameters["means"][1], parameters["factors"]
        whitened = apart @ factors if self.cross else apart * factors
        n_added = sum(local.n_free(parameters).values()) / 2
        return Split(
            members,
            second,
            gain=gain * len(members) / len(judged),
            is_clear=gain > n_added * math.log(len(judged)) / 2,
            is_bimodal=bool(np.linalg.norm(whitened, axis=1).min() > _APART),
        )

    def _rows(self, members: Array) -> Dataset:
        weights = None if self.weights is None else self.weights[members]
        return Dataset(self._columns(members).T, weights)


def _jarque_bera(projections: Array) -> float:
    """Return the greatest statistic of skew and kurtosis among standardised projections."""
    n, squares = projections.shape[1], np.square(projections)
    skew = np.einsum("ij,ij->i", squares, projections) / n
    kurtosis = np.einsum("ij,ij->i", squares, squares) / n
    return float(n * (skew**2 / 6 + (kurtosis - 3) ** 2 / 24).max())


def _box_pierce(projections: Array) -> float:
    """Return the greatest statistic of how a row's value and its size depend on the last row's."""
    sizes = (np.square(projections) - 1) / math.sqrt(2)
    products = [np.einsum("ij,ij->i", z[:, 1:], z[:, :-1]) for z in (projections, sizes)]
    return float((products[0] ** 2 + products[1] ** 2).max() / projections.shape[1])


def _upper_half(values: Array) -> Array:
    middle = (len(values) - 1) // 2
    return values > np.partition(values, middle)[middle]


def _best_threshold(projections: Array) -> Array:
    """Return the cut of any projection that two Gaussians, one on each side, explain best."""
    ordered, n = np.sort(projections, axis=1), projections.shape[1]
    sizes, places = (
        np.arange(_LEAST_PART, n - _LEAST_PART + 1.0),
        slice(_LEAST_PART - 1, -_LEAST_PART),
    )
    sums, squares = np.cumsum(ordered, axis=1), np.cumsum(ordered * ordered, axis=1)
    below = (sizes, sums[:, places], squares[:, places])
    above = (n - sizes, sums[:, -1:] - below[1], squares[:, -1:] - below[2])
    # Cutting off a tail loses least of a sound Gaussian, so evenness counts for a little.
    scores = np.sqrt(below[0] * above[0]) / 2
    for count, total, square in (below, above):
        variances = np.maximum(square / count - np.square(total / count), _RIDGE)
        scores = scores + count * (np.log(count) - np.log(variances) / 2)
    best, place = divmod(int(scores.argmax()), len(sizes))
    return projections[best] > ordered[best, places][place]
