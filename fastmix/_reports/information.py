"""Standard errors from the observed information, for any family under any structure.

The information is found by central differences, in the coordinates of each parameter's chart.
Where a part has a `gradient`, an E-step gives the score by Fisher's identity, and two of them give
a whole column. The other parameters need two E-steps for each pair of coordinates.

Steps are sized by how much the log-likelihood bends over them, so units do not matter. If the
coordinates are strongly correlated, the differences are taken again along the principal axes.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastmix._core.charts import Chart
from fastmix._core.dataset import Data
from fastmix._core.expectation import ImpossibleDataError
from fastmix._core.model import Model
from fastmix._core.parameters import NotNegative, Parameters, PrecisionFactor, Role
from fastmix._core.validation import Array
from fastmix._kernels.interrupt import check_interrupt

# The first costs about 5 E-steps for each parameter, and the second the square of its number.
MOST_PARAMETERS, MOST_WITHOUT_GRADIENT = 2000, 200

# The second difference that steps aim for: 0.03 standard errors. Truncation then costs about
# 1e-4 of a result, and so does rounding at 1e8 rows.
_BEND = 1e-3
_BEND_TOLERANCE = 4.0  # as a factor
_QUADRATIC = 0.2  # the share by which the curvatures from two steps may differ
_CHECKING_RATIO = 1.5  # of two such steps, at the least
_MOST_RESCALING = 1e3  # of a step from one trial to the next, since a bend may be only rounding
_MOST_TRIALS = 16
_ROOM_USED = 1 / 4  # so that the sum of two steps is still well inside the bounds
# Nearer to its bound than this many standard errors, a value is on it. EM approaches a bound
# only geometrically, and stopping 0.01 below the maximum leaves it up to 0.14 away.
_ON_BOUND = 0.2
_WELL_CONDITIONED = 1e-2  # the least eigenvalue that needs no second look, in units of _BEND
_SINGULAR = 1e-4  # an eigenvalue that cannot be told from zero, in the same units
_NOTICEABLE = _BEND * _SINGULAR / 2  # a bend that could lift an eigenvalue above that
# Each resolves four more digits. An input that lies 1e10 deviations from zero, as a few seconds of
# timestamps do, is correlated with its intercept to twenty.
_MOST_REFINEMENTS = 5
# An entry is undetermined if a step along flat directions has this share of its variance.
_UNDETERMINED = 1e-2
_DELTA = 1e-3  # standard errors, over which a function of the parameters is differenced


class _Point(NamedTuple):
    """The result of an E-step at some coordinates."""

    coordinates: Array
    log_likelihood: float
    gradient: Parameters


class _Difference(NamedTuple):
    """What a step to either side of the estimate shows."""

    step: Array
    bend: float  # minus the second difference of the log-likelihood
    slope: float  # its first difference
    score_change: Array  # half the fall in the score, from one side to the other
    is_flat: bool = False  # whether no step shows a parabola. A bend can also merely round to zero.


class _Surface:
    """The log-likelihood as a function of the coordinates of all the free parameters."""

    def __init__(self, model: Model, parameters: Parameters, data: Data) -> None:
        self.model, self.data, self.layout = model, data, model.layout()
        # Factors of precisions would hide a change in the covariances.
        self.parameters = {
            name: value
            for name, value in parameters.items()
            if not isinstance(self.layout[name], PrecisionFactor)
        }
        free = {
            name: constraint
            for name, constraint in self.layout.items()
            if constraint.role is Role.LEARNED and name not in model.frozen
        }
        # A large chart is slow to make, and only zeros can leave it smaller than its count.
        counts = model.n_free(parameters)
        at_least = sum(counts[name] for name in free if not isinstance(free[name], NotNegative))
        _check_size(at_least, MOST_PARAMETERS, "free parameters")
        self.charts = {name: model.chart(name, parameters[name]) for name in free}
        # A curved chart's origin can differ from the estimate, which would look like a bend.
        self.parameters |= {name: chart.value for name, chart in self.charts.items()}
        edges = np.cumsum([0, *(len(chart.room) for chart in self.charts.values())]).tolist()
        spans = itertools.starmap(slice, itertools.pairwise(edges))
        self.spans, self.size = dict(zip(self.charts, spans, strict=True)), edges[-1]
        _check_size(self.size, MOST_PARAMETERS, "free parameters")
        self.centre = self.at(np.zeros(self.size))
        self.has_score = np.zeros(self.size, bool)
        for name, span in self.spans.items():
            self.has_score[span] = name in self.centre.gradient
        n_without = int(np.count_nonzero(~self.has_score))
        _check_size(n_without, MOST_WITHOUT_GRADIENT, "free parameters without a gradient")

    def moved(self, coordinates: Array) -> dict[str, Array]:
        """Return the parameters that some coordinates change."""
        return {
            name: self.charts[name].at(coordinates[span])
            for name, span in self.spans.items()
            if coordinates[span].any()
        }

    def allows(self, coordinates: Array) -> bool:
        """Return whether the constraints hold at some coordinates."""
        moved = self.moved(coordinates)
        return all(self.layout[name].allows(value) for name, value in moved.items())

    def at(self, coordinates: Array) -> _Point:
        """Do an E-step."""
        check_interrupt()
        parameters = self.parameters | self.moved(coordinates)
        statistics = self.model.expect(parameters, self.data)
        gradient = self.model.gradient(parameters, statistics)
        return _Point(coordinates, statistics.log_likelihood, gradient)

    def score(self, point: _Point) -> Array:
        """Return the derivative by each coordinate, or zero where there is no gradient."""
        score = np.zeros(self.size)
        for name, span in self.spans.items():
            if name in point.gradient:
                chart = self.charts[name]
                score[span] = chart.slopes(point.gradient[name], point.coordinates[span])
        return score

    def either_side(self, step: Array) -> tuple[float, list[_Point]]:
        """Return the bend over a step, and the points at its ends."""
        try:
            points = [self.at(step), self.at(-step)]
        except ImpossibleDataError:
            return math.inf, []
        return sum(self.centre.log_likelihood - point.log_likelihood for point in points), points

    def difference(self, direction: Array, size: float, largest: float) -> _Difference:
        """Find a step along `direction` over which the surface is a parabola of the right bend."""
        last_size = last_bend = math.nan
        for _ in range(_MOST_TRIALS):
            size = min(size, largest)
            bend, points = self.either_side(size * direction)
            excess = abs(bend) / _BEND if math.isfinite(bend) else math.inf
            if size == largest and excess < 1 / _BEND_TOLERANCE:
                return self._measured(bend, points)
            rescaling = 1 / math.sqrt(min(max(excess, _MOST_RESCALING**-2), _MOST_RESCALING**2))
            if _is_near_target(bend):
                if abs(last_bend * (size / last_size) ** 2 / bend - 1) < _QUADRATIC:
                    return self._measured(bend, points)
                if _is_near_target(last_bend):
                    break
                can_grow = excess < 1 and size * _CHECKING_RATIO <= largest
                rescaling = _CHECKING_RATIO if can_grow else 1 / _CHECKING_RATIO
            last_size, last_bend, size = size, bend, size * rescaling
        return _Difference(size * direction, 0.0, 0.0, np.zeros(self.size), is_flat=True)

    def _measured(self, bend: float, points: list[_Point]) -> _Difference:
        ahead, behind = points
        step, score_change = ahead.coordinates, (self.score(behind) - self.score(ahead)) / 2
        # Along a flat direction, steps grow until rounding alone bends the surface. The score and
        # the likelihood then tell of different bends.
        error = abs(score_change @ step - bend) if self.has_score[step != 0].all() else 0
        is_rounding = error > max(_QUADRATIC * abs(bend), _NOTICEABLE)
        slope = (ahead.log_likelihood - behind.log_likelihood) / 2
        return _Difference(step, bend, slope, score_change, is_flat=is_rounding)


@dataclasses.dataclass
class Uncertainty:
    """That of the free parameters. Errors are NaN for values on a bound or that data leave open."""

    surface: _Surface
    axes: Array  # in coordinates: independent directions, each one standard error long
    is_flat: Array  # for each axis: whether the data say nothing along it
    shortfall: float  # how much a Newton step would add to the log-likelihood

    @property
    def estimate(self) -> Parameters:
        """All the parameters."""
        return self.surface.parameters

    def of_parameters(self) -> dict[str, Array]:
        """Return the standard error of each entry of the free parameters."""
        with np.errstate(under="ignore", over="ignore"):
            return {
                name: self._of_entries(chart, self.axes[self.surface.spans[name]])
                for name, chart in self.surface.charts.items()
            }

    def _of_entries(self, chart: Chart, axes: Array) -> Array:
        errors = np.full(chart.value.size, np.nan)
        moving = np.flatnonzero(np.diff(chart.directions.indptr))
        changes = chart.directions[moving] @ axes
        # hypot, since the squares of errors in very small or large units are out of range.
        sides = changes[:, ~self.is_flat], changes[:, self.is_flat]
        errors[moving] = _if_known(*(np.hypot.reduce(own, axis=1, initial=0.0) for own in sides))
        return errors.reshape(chart.value.shape)

    def of_function(self, function: Callable[[Parameters], Array]) -> Array:
        """Return the standard error of each value of a smooth function, by the delta method."""
        spreads = np.zeros((2, *function(self.estimate).shape))
        for axis, side in zip(_DELTA * self.axes.T, self.is_flat.astype(int), strict=True):
            check_interrupt()
            ahead, behind = ({**self.estimate, **self.surface.moved(own)} for own in (axis, -axis))
            change = (function(ahead) - function(behind)) / (2 * _DELTA)
            spreads[side] = np.hypot(spreads[side], change)
        return _if_known(*spreads)


def _if_known(determined: Array, open_: Array) -> Array:
    return np.where(open_ < math.sqrt(_UNDETERMINED) * determined, determined, np.nan)


def uncertainty(model: Model, parameters: Parameters, data: Data) -> Uncertainty:
    """Measure the information in `data` on the parameters that are learned and not frozen."""
    with np.errstate(under="ignore", over="ignore"):
        surface = _Surface(model, parameters, data)
        differences, loose, held_back = _along_coordinates(surface)
        information = _information(surface, differences)
        for _ in range(_MOST_REFINEMENTS):
            refined = _along_principal_axes(surface, differences, information)
            if refined is None:
                break
            differences, information = refined, _information(surface, refined)
        values, vectors = np.linalg.eigh(information)
        is_flat = values < _SINGULAR
        vectors = vectors / np.sqrt(_BEND * np.where(is_flat, 1.0, values))
        axes = _steps(surface, differences) @ vectors
    slopes = np.array([difference.slope for difference in differences]) @ vectors[:, ~is_flat]
    return Uncertainty(
        surface,
        axes=np.hstack((axes, _steps(surface, loose) / math.sqrt(_BEND))),
        is_flat=np.append(is_flat, np.ones(len(loose), bool)),
        shortfall=max(float(slopes @ slopes / 2), held_back),
    )


def _check_size(count: int, most: int, what: str) -> None:
    if count > most:
        raise ValueError(
            f"The model has at least {count} {what}, but standard errors are limited to {most}. "
            "Freeze some, or use a smaller model."
        )


def _is_near_target(bend: float) -> bool:
    return _BEND / _BEND_TOLERANCE <= abs(bend) <= _BEND * _BEND_TOLERANCE


def _steps(surface: _Surface, differences: list[_Difference]) -> Array:
    return np.reshape([found.step for found in differences], (len(differences), surface.size)).T


def _along_coordinates(surface: _Surface) -> tuple[list[_Difference], list[_Difference], float]:
    """Return the differences of the free coordinates, and those of the flat ones without a bound.

    The number is about the most that one of the others would gain by going halfway to its bound.
    """
    differences, loose, held_back = [], [], 0.0
    share = math.sqrt(_BEND / max(surface.data.total_weight, 1.0))
    for name, chart in surface.charts.items():
        for j, room in enumerate(chart.room.tolist(), surface.spans[name].start):
            direction = np.zeros(surface.size)
            direction[j] = 1.0
            largest = room * _ROOM_USED
            size = share * (room if room < math.inf else 1.0)
            found = surface.difference(direction, size, largest)
            if room == math.inf:
                is_free = abs(found.bend) >= _BEND / _BEND_TOLERANCE
            else:
                n_steps = room / found.step[j]
                is_near = found.bend * n_steps**2 < _ON_BOUND**2
                is_free = not is_near and abs(found.slope) < found.bend * n_steps  # Newton's step
                if not is_free:
                    held_back = max(held_back, abs(found.slope) * n_steps / 2)
            if is_free:
                differences.append(found)
            elif room == math.inf:
                loose.append(found)
    return differences, loose, held_back


def _has_score(surface: _Surface, differences: list[_Difference]) -> Array:
    return np.array([not found.step[~surface.has_score].any() for found in differences], bool)


def _information(surface: _Surface, differences: list[_Difference]) -> Array:
    """Return the information matrix, with the steps as coordinates, in units of `_BEND`."""
    has_score, n = _has_score(surface, differences), len(differences)
    changes = np.reshape([found.score_change for found in differences], (n, surface.size))
    matrix = changes @ _steps(surface, differences)  # only columns with a score are filled
    matrix = (matrix + matrix.T) / np.where(has_score & has_score[:, None], 2, 1)
    is_flat = np.array([found.is_flat for found in differences], bool)
    without = np.flatnonzero(~has_score & ~is_flat)
    for i, j in itertools.combinations_with_replacement(without.tolist(), 2):
        first, second = differences[i], differences[j]
        if i == j:
            matrix[i, i] = first.bend
        else:
            together = surface.either_side(first.step + second.step)[0]
            matrix[i, j] = matrix[j, i] = (together - first.bend - second.bend) / 2
    matrix[is_flat], matrix[:, is_flat] = 0.0, 0.0
    return matrix / _BEND


def _along_principal_axes(
    surface: _Surface, differences: list[_Difference], information: Array
) -> list[_Difference] | None:
    """Return differences that are less correlated, or None if there is no need.

    Steps with a score are never mixed with steps without one.
    """
    has_score, steps = _has_score(surface, differences), _steps(surface, differences)
    is_curved = np.array([not found.is_flat for found in differences], bool)
    refined, is_needed = list(differences), False
    for members in (has_score & is_curved, ~has_score & is_curved):
        values, vectors = np.linalg.eigh(information[np.ix_(members, members)])
        if (np.abs(values) > _WELL_CONDITIONED).all():
            continue
        is_needed = True
        directions = (steps[:, members] @ vectors).T
        for i, value, direction in zip(np.flatnonzero(members), values, directions, strict=True):
            largest = 1 / math.sqrt(_SINGULAR)
            while not all(surface.allows(side * largest * direction) for side in (2, -2)):
                largest /= 2
            size = 1 / math.sqrt(max(abs(value), _SINGULAR))
            refined[i] = surface.difference(direction, size, largest)
    return refined if is_needed else None
