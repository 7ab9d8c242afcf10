"""Finding states that differ in their waveform.

Windows' features are whitened by how they change from one window to the next, so that what lasts
stands out. Spare states are then merged pair by pair, and the merges' costs say when to stop.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from fastmix.sensors._discovery.search import cheapest_merge, cluster_centres
from fastmix.sensors._recording import Floats
from fastmix.sensors._states.decoding import nearest_path
from fastmix.sensors._states.filters import draw_filters, window_features, window_reach
from fastmix.sensors._states.paths import Groups, grouped, is_cyclic, mean_stay, separation
from fastmix.sensors._states.patterns import (
    LONGEST_BLOCK,
    LONGEST_STEP,
    Patterns,
    shortening,
    square_lengths,
)
from fastmix.sensors._states.signal import Signal, block_means, complete

# Time scales
_FRAMES = 150  # A short log is cut into so many.
_SHORTEST_STEP = 6
_BLOCKS = (4, LONGEST_BLOCK)  # Slow waveforms are sought in the means of so many rows.
_RESOLVED_STAY = 30  # frames
_RESOLVED_GAIN = 3  # what the states explain, as a multiple of what their changes cost
_SAMPLE_FRAMES, _SAMPLE_STRETCH, _FEWEST_FRAMES = 4096, 64, 16
# Whitening
_FEATURE_FLOOR = 0.03
_DRIFT_PARTS, _DRIFT_SHARE, _DRIFT_SCALE = 8, 0.2, 2.0
_RIDGE = 0.3 / 256  # for each feature of a channel
_UNSHORTENED_SHARE = 0.3
_MEAN_SHARE = 0.1
# Merging. Costs are in units of noise: the usual cost of merging two neighbouring stretches.
_STRETCH = 8  # frames
_NOISE_FLOOR = 20.0
_SPARE_STATES = 20
_SWITCH = 1.6
_LEAST_SWITCH = 60.0  # in squared distance, where it is about ten nats
_LEAST_COST, _IDLE_COST = 2.6, 1.8
_LEAST_JUMP, _FAVOUR = 0.7, 0.7  # A jump counts for its excess, times this power of the states.
_LEAST_SEPARATION = 3.2
_LONGEST_PHASE = 16  # frames


class _Fit(NamedTuple):
    model: Patterns
    evidence: float  # what the states explain in each row, less what their changes cost
    is_resolved: bool  # whether its stays are so long and clear that shorter frames are no use


class _Stage(NamedTuple):
    states: Groups
    pair: list[int]  # the next to be merged
    cost: float


def find_patterns(signal: Signal, n_states: int | None, seed: int) -> Patterns | None:
    """Return the states at the time scale that shows them best, or None if rows are too few."""
    n_rows, lengths = int(signal.bounds[-1]), np.diff(signal.bounds)
    longest_hop = int(min(n_rows / _FRAMES, float(lengths / n_rows @ lengths) / _STRETCH))
    step = max(min(longest_hop, LONGEST_STEP), _SHORTEST_STEP)
    best = _fit(signal, 1, step, n_states, seed)
    while step >= 4 * _SHORTEST_STEP and not (best and best.is_resolved):
        step //= 2
        best = _better(best, _fit(signal, 1, step, n_states, seed))
    for block in _BLOCKS:
        if block * LONGEST_STEP <= longest_hop:
            best = _better(best, _fit(signal, block, LONGEST_STEP, n_states, seed))
    return best.model if best else None


def _better(first: _Fit | None, second: _Fit | None) -> _Fit | None:
    return second if not first or (second and second.evidence > first.evidence) else first


def _fit(signal: Signal, block: int, step: int, n_states: int | None, seed: int) -> _Fit | None:
    """Find the states at one time scale."""
    random = np.random.RandomState(seed)
    filters, scaled = _sample_features(signal, block, step, random)
    n_channels, n_frames, _ = scaled.shape
    if n_frames < _FEWEST_FRAMES:
        return None
    centre = scaled.mean(axis=1, keepdims=True)
    scaled -= centre
    scale, whitening = _whitening(scaled, _FEATURE_FLOOR / step)
    scaled /= scale
    whitened = scaled @ whitening
    squares = square_lengths(whitened)
    radius = max(float(np.quantile(squares, _UNSHORTENED_SHARE)) ** 0.5, 1.0)
    points = np.hstack(whitened * shortening(squares, radius))
    offset = points.mean(axis=0)
    points -= offset

    found, switch, noise = _search(points, n_states, random)
    means = (found.means + offset).astype(np.float32).reshape(len(found.sizes), n_channels, -1)
    # Among hundreds of features, an odd mean would go unnoticed as an anomaly. So it is scaled up,
    # and the whitening undoes that.
    weights = _weights_of_means(scaled, found)[:, None]
    scaled[..., -1] *= weights
    scale[..., -1] /= weights
    whitening[:, -1] /= weights
    arrays = (filters, centre, scale, whitening)
    typical, usual = _typical(scaled, found)
    model = Patterns(block, step, *arrays, radius, switch, means.swapaxes(0, 1), typical, usual)
    if model.n_states == 1:
        return _Fit(model, 0.0, False)
    stay = mean_stay(found.path)
    explained = found.sizes @ np.square(found.means).sum(axis=1)
    spent = switch * (n_frames / stay - 1)
    evidence = (explained - spent) / noise / (n_frames * model.hop)
    return _Fit(model, evidence, explained > _RESOLVED_GAIN * spent and stay >= _RESOLVED_STAY)


def _sample_features(
    signal: Signal, block: int, step: int, random: np.random.RandomState
) -> tuple[Any, Any]:
    """Return new filters, and the features of a sample of the frames that have every channel."""
    hop, reach = block * step, block * window_reach(step)
    parts = []
    for sequence, first, stop in signal.sample(_SAMPLE_FRAMES * hop, _SAMPLE_STRETCH * hop):
        rows = signal.standardised(sequence, first - reach, stop + -stop % hop + reach)
        # Time runs backwards in the mirror images at the ends, which could pass for a state.
        rows[: max(reach - first, 0)] = rows[sequence[1] - sequence[0] - first + reach :] = np.nan
        parts.append(block_means(rows, block))
    rows = complete(np.vstack(parts))
    if not len(rows):
        return None, np.empty((0, 0, 0))
    filters = draw_filters(rows, random)
    features = np.hstack([window_features(part, filters, step) for part in parts])
    return filters, features.compress(~np.isnan(features[..., 0]).any(axis=0), axis=1)


def _whitening(features: Any, floor: float) -> tuple[Any, Any]:
    """Return each feature's scale, and each channel's matrix that whitens the scaled changes."""
    changes = features[:, 2:] - features[:, :-2]
    n_squares = 2 * changes.shape[1]  # A difference has twice the variance of a window.
    scale = np.sqrt(np.einsum("ctf,ctf->cf", changes, changes) / n_squares + floor)[:, None]
    # A drifting mean hardly changes between neighbours, and would drown the waveform. So its
    # scale is at least what it nearly always moves over a long time, which few steps do not raise.
    means, lag = features[..., -1], features.shape[1] // _DRIFT_PARTS
    drift = np.quantile(np.abs(means[:, lag:] - means[:, :-lag]), _DRIFT_SHARE, axis=1)
    scale[:, 0, -1] = np.maximum(scale[:, 0, -1], _DRIFT_SCALE * drift)
    changes /= scale
    width, matrices = features.shape[2], []
    for channel in changes:
        covariance = linalg.blas.ssyrk(1 / n_squares, channel.T)
        covariance[np.diag_indices(width)] += _RIDGE * width
        factor = linalg.cholesky(covariance, overwrite_a=True, check_finite=False)
        matrices.append(linalg.lapack.strtri(factor, overwrite_c=True)[0].T)
    return scale, np.array(matrices).swapaxes(1, 2)


def _weights_of_means(scaled: Any, states: Groups) -> Any:
    """Return the factors that give each channel's mean its share of a frame's usual distance."""
    own = (scaled[:, states.path == state, -1] for state in range(len(states.sizes)))
    variances = np.max([means.var(axis=1) for means in own], axis=0)
    return np.sqrt(_MEAN_SHARE * scaled.shape[2] / variances.clip(1))


def _typical(scaled: Any, states: Groups) -> tuple[Any, Floats]:
    """Return each state's mean features, and its frames' usual squared distance from them."""
    means = np.array([grouped(channel, states.path).means for channel in scaled])
    squares = square_lengths(scaled - means[:, states.path])
    usual = np.array([np.median(squares[states.path == state]) for state in range(means.shape[1])])
    return means, usual + 0.01 * scaled[:, 0].size  # so that a flat state's is not zero


def _search(
    points: Any, n_states: int | None, random: np.random.RandomState
) -> tuple[Groups, float, float]:
    """Return the states of centred points, the cost of a change, and the unit of noise."""
    half = _STRETCH // 2
    halves = block_means(points, half).astype(np.float32)
    stretches = (halves[1:] + halves[:-1]) / 2
    steps = stretches[2:] - stretches[:-2]
    noise = half * float(np.median(np.einsum("tf,tf->t", steps, steps))) + _NOISE_FLOOR
    # The more frames, the less noise there is in the means for a path to follow.
    switch = _SWITCH * noise
    switch = min(switch, max(switch * _FRAMES / len(points), _LEAST_SWITCH))

    spare = _spare_means(points, stretches[::2], n_states, random)
    basis = linalg.qr(spare.T, mode="economic", check_finite=False)[0]
    near = (points @ basis).astype(np.float64)  # The spare means span all that tells them apart.
    stages = _stages(near, spare @ basis, switch, n_states or 1)
    if n_states:
        found = next(stage.states for stage in stages if len(stage.states.sizes) <= n_states)
    else:
        found = _before_the_jump(list(stages), near, noise)
    return found._replace(means=found.means @ basis.T), switch, noise


def _spare_means(
    points: Any, stretches: Any, n_states: int | None, random: np.random.RandomState
) -> Any:
    """Return the means of equal parts of the log and, if those are long, of similar stretches."""
    n_parts = max(_SPARE_STATES, 2 * (n_states or 0))
    means = grouped(points, np.arange(len(points)) * n_parts // len(points)).means
    if len(stretches) < 1.5 * n_parts:
        return means
    return np.vstack([means, cluster_centres(stretches, n_parts // 2, random)]).astype(np.float32)


def _stages(points: Floats, means: Floats, switch: float, fewest: int) -> Iterator[_Stage]:
    """Yield ever fewer states. Each round decodes, finds the means again, and merges two."""
    states = None
    while True:
        decoded = grouped(points, nearest_path(points, means, switch))
        if states is None or len(decoded.sizes) >= min(fewest, len(means)):
            states = decoded  # unless that loses states that were asked for
        if len(states.sizes) == 1:
            yield _Stage(states, [], 0.0)
            return
        pair, cost = cheapest_merge(states.means, states.sizes)
        yield _Stage(states, pair, cost)
        states = grouped(points, np.where(states.path == pair[0], pair[1], states.path))
        means = states.means


def _before_the_jump(stages: list[_Stage], points: Floats, noise: float) -> Groups:
    """Return the distinct states before the greatest jump in the cost of a merge, or else one."""
    counts = np.array([len(stage.states.sizes) for stage in stages])
    costs = np.array([stage.cost / noise for stage in stages])
    # If most of the spare states lasted, there may be more, so the first cost is no jump.
    first = costs[0] if counts[0] >= _SPARE_STATES // 2 else 0
    jumps = costs / np.r_[first, costs[:-1]].clip(_IDLE_COST)
    least = _LEAST_COST * max(1, _FRAMES / len(points)) ** 0.5
    for stage in np.argsort((_LEAST_JUMP - jumps) * counts**_FAVOUR):
        if costs[stage] > least and _are_distinct(points, stages[stage:-1]):
            return stages[stage].states
    return stages[-1].states


def _are_distinct(points: Floats, stages: list[_Stage]) -> bool:
    """Return whether the first stage's states are neither cuts of a drift nor phases of a cycle."""
    gaps = [separation(points, stage.states, stage.pair) for stage in stages]
    if min(gaps[0], sum(gaps) / len(gaps)) <= _LEAST_SEPARATION:
        return False
    states = stages[0].states
    return mean_stay(states.path) >= _LONGEST_PHASE or not is_cyclic(states, 4 * _LONGEST_PHASE)
