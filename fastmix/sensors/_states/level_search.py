"""Finding states that differ in their level.

HMMs are fitted to the means of ever longer blocks of rows. The likelihood cannot choose among
them, since it always gains by cutting a drift into steps. Two other rules do.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.spatial.distance import cdist
from scipy.special import xlogy

from fastmix.hmm import GaussianHMM
from fastmix.sensors._discovery.search import cheapest_merge, merged_means, quiet_fits, whitened
from fastmix.sensors._recording import Floats, Integers
from fastmix.sensors._states.decoding import best_path, nearest_path
from fastmix.sensors._states.levels import Levels
from fastmix.sensors._states.noise import flickering_step, oscillates, rests, wanders
from fastmix.sensors._states.paths import Groups, grouped, mean_stay, mean_stays, separation
from fastmix.sensors._states.signal import Signal, block_means, complete, range_without_spikes

_BLOCKS = (4, 16, 64)  # rows
_SAMPLE_BLOCKS, _SAMPLE_STRETCH, _FEWEST_BLOCKS = 1 << 15, 256, 64
_BLOCKS_FOR_A_STATE = 8
_RIDGE, _LEAST_VARIANCE = 0.003, 1e-6
_ITERATIONS = 10
# A staircase
_SPARE_LEVELS = 16
_LEAST_STAY, _FLEETING_STAY = 4, 1.5  # blocks
_LEAST_STEP, _MOST_DRIFT = 6.0, 2.0
# Clear levels
_MOST_CLEAR_LEVELS = 6
_CLEAR, _SHARP = 0.3, 1.0  # nats for each block
_LEAST_MEMORY, _LEAST_SEPARATION = 0.5, 3.0
_LEAST_SHARE = 0.05
_PATIENCE, _HOPELESS = 1, -0.2  # More states are not tried so far past the best, or below this.
# A square wave
_MOST_SQUARE_LEVELS, _OPENING_ROWS = 3, 2048


class Verdict(NamedTuple):
    """The best levels, and how well they describe the log."""

    model: Levels
    is_whole: bool  # whether they leave no oscillation, in which patterns might differ
    is_sharp: bool  # whether they explain so much that they are states, if no patterns are


class _Sample(NamedTuple):
    block: int
    points: Floats  # the means of blocks
    rows: Floats  # one from each block


class _Fit(NamedTuple):
    sample: _Sample
    states: Groups
    clarity: float
    is_staircase: bool = False


class _Sampler:
    """Samples of a signal without its spikes, and with a coarse sensor's flicker made noise."""

    def __init__(self, signal: Signal) -> None:
        self._signal, self._random = signal, np.random.default_rng(0)
        parts = signal.sample(_SAMPLE_BLOCKS, _SAMPLE_STRETCH)
        rows = complete(np.vstack([signal.standardised(*part) for part in parts]))
        self._range = np.transpose([range_without_spikes(channel) for channel in rows.T])
        self._dither = np.array([flickering_step(channel) for channel in rows.T]) / 2
        self.rows = self._dithered(rows.clip(*self._range), 1)

    def samples(self) -> Iterator[_Sample]:
        """Yield single rows, and then blocks of each size of which there are enough."""
        yield _Sample(1, self.rows, self.rows)
        for block in _BLOCKS:
            if self._signal.bounds[-1] >= _FEWEST_BLOCKS * block:
                yield self._blocks(block)

    def _blocks(self, block: int) -> _Sample:
        pairs = []
        for part in self._signal.sample(_SAMPLE_BLOCKS * block, _SAMPLE_STRETCH * block):
            rows = self._signal.standardised(*part).clip(*self._range)
            means = block_means(rows, block)
            pairs.append(np.hstack([means, rows[block // 2 :: block][: len(means)]]))
        means, rows = map(np.ascontiguousarray, np.hsplit(complete(np.vstack(pairs)), 2))
        return _Sample(block, self._dithered(means, block), self._dithered(rows, 1))

    def _dithered(self, means: Floats, block: int) -> Floats:
        if not self._dither.any():
            return means
        return self._random.normal(means, self._dither / block**0.5)


def find_levels(signal: Signal, n_states: int | None, seed: int, *, insist: bool) -> Verdict | None:
    """Return a signal's levels, or None if it has no clear ones and the caller does not insist."""
    sampler = _Sampler(signal)
    rows = sampler.rows
    if not insist and oscillates(rows) and not _is_square_wave(rows[:_OPENING_ROWS], seed):
        return None
    samples = list(sampler.samples())
    best = _best_fit(samples, seed)
    if best is None and not insist:
        return None
    sample = best.sample if best else samples[0]
    path = best.states.path if best else np.zeros(len(rows), np.intp)
    model = _model(sample, path, _RIDGE)
    is_whole = not oscillates(
        rows - model.means[best_path(model.distances(rows)[1].T / model.switch)]
    )
    # A shared covariance would take an appliance's quiet phases for its being off.
    are_meters, is_staircase = rests(rows), bool(best and best.is_staircase)
    if (count := n_states or model.n_states) != model.n_states or (are_meters and not is_staircase):
        ridge = _LEAST_VARIANCE if are_meters else _RIDGE
        model = _model(sample, _given_levels(sample.points, count, ridge, seed), ridge)
    return Verdict(model, is_whole, bool(best and best.clarity > _SHARP))


def _is_square_wave(rows: Floats, seed: int) -> bool:
    """Return whether levels may explain an oscillation, as when a thermostat switches."""
    for states in _lasting_levels(rows, _MOST_SQUARE_LEVELS, seed):
        if not wanders(rows):
            return True
        clarity = _clarity(rows, states)
        if clarity > (_SHARP if oscillates(rows - states.means[states.path]) else _CLEAR):
            return True
    return False


def _best_fit(samples: list[_Sample], seed: int) -> _Fit | None:
    """Return the staircase with the most steps, or else the most clarity for each state."""
    if staircases := [fit for sample in samples if (fit := _staircase(sample, seed))]:
        return max(staircases, key=lambda fit: len(fit.states.sizes))
    fits = (fit for sample in samples for fit in _clear_fits(sample, seed))
    return max(fits, key=lambda fit: fit.clarity / len(fit.states.sizes), default=None)


def _staircase(sample: _Sample, seed: int) -> _Fit | None:
    """Fit spare states, and merge them pair by pair until they are steps in white noise."""
    points = sample.points
    if len(points) < _FEWEST_BLOCKS or wanders(points):
        return None
    states = _tied_levels(points, min(_SPARE_LEVELS, len(points) // _BLOCKS_FOR_A_STATE), seed)
    while len(states.sizes) > 1:
        white, in_white = _whitened(points, states, _LEAST_VARIANCE)
        stays, means = mean_stays(states), in_white.means
        if stays.min() >= _LEAST_STAY and _is_staircase(white, in_white, stays):
            return _Fit(sample, states, _clarity(points, states), is_staircase=True)
        if stays.min() < _FLEETING_STAY and mean_stay(states.path) >= _LEAST_STAY:
            means = np.delete(means, stays.argmin(), axis=0)  # such as blocks that span a step
        else:
            means = merged_means(means, states.sizes, cheapest_merge(means, states.sizes)[0])
        states = grouped(points, nearest_path(white, means, 2 * _switch(states, 1)))
    return None


def _is_staircase(points: Floats, states: Groups, stays: Floats) -> bool:
    """Return whether whitened points are only steps and white noise.

    Over a quarter of a stay, the residuals must average out as white noise does, and the steps
    must stand clear of what is left. Steps cut from a drift cannot do both.
    """
    steps = cdist(states.means, states.means) * np.sqrt(np.minimum.outer(stays, stays) / 4)
    if steps[np.triu_indices(len(steps), 1)].min() < _LEAST_STEP:
        return False
    longest = len(points) // (16 * points.shape[1] + 16)  # which leaves enough for a covariance
    size = max(min(int(mean_stay(states.path) / 4), longest), 2)
    slow = block_means(points - states.means[states.path], size)
    return size * np.linalg.eigvalsh(_scatter(slow, 0))[-1] < _MOST_DRIFT


def _clear_fits(sample: _Sample, seed: int) -> Iterator[_Fit]:
    """Yield the fits whose states last, explain much and stand apart."""
    points = sample.points
    most = min(_MOST_CLEAR_LEVELS, len(points) // _BLOCKS_FOR_A_STATE)
    best_count, best_merit = most, 0.0
    for states in _lasting_levels(points, most, seed):
        count, clarity = len(states.sizes), _clarity(points, states)
        if clarity > _CLEAR:
            white, in_white = _whitened(points, states, _RIDGE)
            pair, _ = cheapest_merge(in_white.means, states.sizes)
            if separation(white, in_white, pair) > _LEAST_SEPARATION:
                yield _Fit(sample, states, clarity)
                if clarity / count > best_merit:
                    best_count, best_merit = count, clarity / count
        if count >= best_count + _PATIENCE or (count > 2 and clarity < _HOPELESS):
            return


def _lasting_levels(points: Floats, most: int, seed: int) -> Iterator[Groups]:
    """Yield fits of ever more states, until they flicker."""
    if most > 1 and points.shape[1] > 1 and _lasts(states := _split_of_one_channel(points)):
        yield states
    for count in range(2, most + 1):
        if not _lasts(states := _tied_levels(points, count, seed)):
            return
        yield states


def _tied_levels(points: Floats, count: int, seed: int) -> Groups:
    model = GaussianHMM(
        count,
        "tied",
        _RIDGE,
        random_state=seed,
        n_iter=_ITERATIONS,
        tol=1e-3 * len(points),
        search=False,
    )
    with quiet_fits():
        return grouped(points, model.fit(points).predict(points))


def _split_of_one_channel(points: Floats) -> Groups:
    """Start from the clearest threshold on any one channel. k-means would follow the others."""
    centred, n_points = points - points.mean(axis=0), len(points)
    ordered = np.sort(centred, axis=0)
    fewest = max(int(_LEAST_SHARE * n_points), 1)
    counts = np.arange(fewest, n_points - fewest + 1)
    below, above = counts[:, None] / n_points, 1 - counts[:, None] / n_points
    between = np.square(ordered.cumsum(axis=0)[counts - 1] / n_points) / (below * above)
    explained = between / (ordered.var(axis=0) + _RIDGE)
    clarity = -np.log1p(-explained) / 2 + xlogy(below, below) + xlogy(above, above)
    cut, channel = np.unravel_index(clarity.argmax(), clarity.shape)
    is_above = centred[:, channel] > ordered[counts[cut] - 1, channel]
    white, states = _whitened(points, grouped(points, is_above.astype(np.intp)), _RIDGE)
    return grouped(points, nearest_path(white, states.means, 2 * _switch(states, 1)))


def _given_levels(points: Floats, count: int, ridge: float, seed: int) -> Integers:
    """Return the path through so many states, each with its own covariance."""
    if count == 1 or len(points) < 2 * count:
        return np.zeros(len(points), np.intp)
    models = [GaussianHMM(count, "full", ridge, random_state=seed)]
    # Meters also start from the commonest sets of channels that are away from rest.
    sets = np.unique(points != np.median(points, axis=0), axis=0, return_inverse=True)[1].ravel()
    if rests(points) and sets.max() >= count - 1:
        members = [points[sets == common] for common in np.argsort(-np.bincount(sets))[:count]]
        model = GaussianHMM(count, "full", ridge, random_state=seed, init_params="st", search=False)
        model.means_ = np.array([own.mean(axis=0) for own in members])
        model.covars_ = np.array([_scatter(own - own.mean(axis=0), ridge) for own in members])
        models.append(model)
    with quiet_fits():
        return max((m.fit(points) for m in models), key=lambda m: m.score(points)).predict(points)


def _model(sample: _Sample, path: Integers, ridge: float) -> Levels:
    """Describe single rows by the states of their blocks."""
    states = grouped(sample.points, path)
    n_states, path = len(states.sizes), states.path
    residuals = sample.rows - states.means[path]
    tied = _scatter(residuals, ridge)
    # Rows that resemble their neighbours tell less than independent ones would. So each state is
    # widened in the directions where blocks vary more than independent rows would make them.
    of_blocks = sample.block * _scatter(sample.points - states.means[path], 0)
    ratios, axes = linalg.eigh(of_blocks, tied)
    excess = (tied @ axes * (ratios - 1).clip(0)) @ axes.T @ tied
    own = np.array([_scatter(residuals[path == state], ridge) for state in range(n_states)])
    model = Levels(states.means, own + excess, _switch(states, sample.block), np.ones(n_states))
    return model.calibrated(sample.rows, path)


def _switch(states: Groups, block: int) -> float:
    """Return the nats of a change to one particular state, at one particular row."""
    return float(np.log1p(block * mean_stay(states.path) * len(states.sizes)))


def _whitened(points: Floats, states: Groups, ridge: float) -> tuple[Floats, Groups]:
    """Return points and states in coordinates where the residuals' covariance is the identity."""
    noise = _scatter(points - states.means[states.path], ridge)
    return whitened(points, noise), states._replace(means=whitened(states.means, noise))


def _scatter(points: Floats, ridge: float) -> Floats:
    return points.T @ points / len(points) + ridge * np.eye(points.shape[1])


def _entropy(counts: Integers) -> float:
    shares = counts / counts.sum()
    return -float(xlogy(shares, shares).sum())


def _lasts(states: Groups) -> bool:
    """Return whether there are several states, of whose entropy the one before explains enough."""
    pairs = np.bincount(states.path[1:] * len(states.sizes) + states.path[:-1])
    return len(states.sizes) > 1 and 2 - _entropy(pairs) / _entropy(states.sizes) > _LEAST_MEMORY


def _clarity(points: Floats, states: Groups) -> float:
    """Return the nats that knowing its state saves on a point, less those of naming the state.

    Steps cut from an even drift score zero, and a longer log scores no more.
    """
    residuals = points - points.mean(axis=0), points - states.means[states.path]
    total, within = np.linalg.slogdet([_scatter(x, _RIDGE) for x in residuals])[1]
    return (total - within) / 2 - _entropy(states.sizes)
