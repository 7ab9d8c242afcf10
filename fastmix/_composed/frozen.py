"""The M-step of a model with frozen parameters, or with frozen entries of parameters.

Parts know only how to leave out whole parameters. For single entries, the parts' own M-step comes
first, and the entries are put back. That is the constrained maximum if it leaves the gradient of
everything else as it was, as with a rate or a row of probabilities. Otherwise Newton's method
moves whatever it disturbed. The parts then fit the other parameters to the result.
"""

import copy
import dataclasses
import functools
import math
from collections.abc import Collection

import numpy as np

from fastmix._core import newton
from fastmix._core.charts import Chart
from fastmix._core.dataset import Data, Dataset
from fastmix._core.expectation import ImpossibleDataError
from fastmix._core.model import Model
from fastmix._core.parameters import Covariance, Parameters, PrecisionFactor, Role
from fastmix._core.parts import Packed, Part
from fastmix._core.statistics import Statistics
from fastmix._core.validation import Array
from fastmix.families._product import Product

MOST_COUPLED = 500  # values for Newton's method, whose step takes a gradient for each
_ROUNDING = 1e-10  # as a share of a gradient or of a log-likelihood
_SHARES = 0.25 ** np.arange(1, 10)  # of a step, which are tried if the whole of it overshoots
_ENOUGH = 0.1  # of the gain that its first slope promises, for a step not to have overshot


class FrozenModel(Model[Packed]):
    """A model that keeps frozen parameters, even if a user's family takes no notice of them."""

    def update(self, parameters: Parameters, statistics: Statistics) -> Parameters:
        kept = {name: parameters[name] for name in self.frozen}
        return {**super().update(parameters, statistics), **kept}


class PinnedModel(FrozenModel[Packed]):
    """A model that also keeps the single entries in `pinned`."""

    def compiled(self, parameters: Parameters, rows: Dataset) -> None:
        return None

    def n_free(self, parameters: Parameters) -> dict[str, int]:
        counts = super().n_free(parameters)
        for name in self.pinned.keys() & counts.keys():
            counts[name] -= self.pinned[name].count
        return counts

    def _names(self) -> list[str]:
        """Return the parameters with pinned entries. A search may freeze or replace some."""
        return [name for name in self.pinned if name in self.layout() and name not in self.frozen]

    def update(self, parameters: Parameters, statistics: Statistics) -> Parameters:
        names, layout = self._names(), self.layout()
        if not names:
            return super().update(parameters, statistics)
        # Covariances come last, by their own rule, which keeps their floors and their structure.
        later = [n for n in self._learned() if isinstance(layout[n], Covariance) and n not in names]
        best = self.without_factors(self._given(parameters, statistics, later))
        point, gradient = self._restored(best), functools.partial(self.near_pins, statistics)
        before = gradient(best)
        coupled = [name for name in self._learned() if name in before and name not in later]
        if all(layout[name].allows(point[name]) for name in names):
            after = gradient(point)
            coupled = [n for n in coupled if self._is_disturbed(n, point[n], before[n], after[n])]
        moving = list(dict.fromkeys(names + coupled))
        if not set(names).isdisjoint(coupled):  # the last values are then nearer, as EM converges
            point = self._restored({**point, **{name: parameters[name] for name in moving}})
        if coupled:
            charts = functools.partial(self._charts, moving)
            with np.errstate(under="ignore", over="ignore"):
                point = newton.maximised(gradient, point, layout, charts, statistics.weight)
        return self._completed(parameters, {name: point[name] for name in moving}, statistics)

    def _charts(self, names: list[str], parameters: Parameters) -> dict[str, Chart]:
        charts = {name: self.chart(name, parameters[name]) for name in names}
        if (n_coupled := sum(len(chart.room) for chart in charts.values())) > MOST_COUPLED:
            raise ValueError(
                f"The frozen entries affect {n_coupled} other values in {names}, but the limit is "
                f"{MOST_COUPLED}. Freeze whole parameters, or use a smaller model."
            )
        return charts

    def maximise(self, parameters: Parameters, statistics: Statistics, data: Data) -> Parameters:
        """Shorten a step that overshoots, since a logistic part's summary is only a parabola."""
        updated, names = self.update(parameters, statistics), self._names()
        if not names:
            return updated
        previous = self._restored(self.without_factors(parameters))
        slopes = self.near_pins(statistics, previous)
        promised = sum(np.vdot(slopes[name], updated[name] - previous[name]) for name in names)
        least = statistics.log_likelihood + self.log_prior(parameters)
        least += _ENOUGH * max(promised, 0) - _ROUNDING * abs(least)
        if self._objective(updated, data) >= least:
            return updated
        steps = [updated]
        for share in _SHARES:
            values = {n: previous[n] + share * (updated[n] - previous[n]) for n in names}
            steps.append(self._completed(parameters, values, statistics))
        return max(steps, key=lambda step: self._objective(step, data))

    def _objective(self, parameters: Parameters, data: Data) -> float:
        try:
            return self.expect(parameters, data).log_likelihood + self.log_prior(parameters)
        except ImpossibleDataError:
            return -math.inf

    def part_of(self, name: str) -> Part:
        """Return the structure, or else the family or the one factor of it, with a parameter."""
        family = self.family
        if name in self.structure.layout():
            return self.structure
        if isinstance(family, Product):
            factors = [factor for factor in family.factors if factor.own({name: None})]
            return dataclasses.replace(family, factors=factors)
        return family

    @functools.cached_property
    def _pinned_parts(self) -> list[Part]:
        # A name's prefix says which factor it belongs to.
        names = {(n in self.structure.layout(), n.rpartition(".")[0]): n for n in self._names()}
        return [self.part_of(name) for name in names.values()]

    def near_pins(self, statistics: Statistics, parameters: Parameters) -> Parameters:
        """Return the gradient of what the M-step maximises, in the parts with pinned entries."""
        found: dict[str, Array] = {}
        for part in self._pinned_parts:
            summary = statistics.structure if part is self.structure else statistics.family
            found |= part.gradient(parameters, summary)
        return found

    def _is_disturbed(self, name: str, value: Array, before: Array, after: Array) -> bool:
        """Return whether the gradient has changed in any direction in which a parameter can go."""
        change, size = np.ravel(after - before), np.ravel(np.abs(after) + np.abs(before))
        if name in self.pinned:
            directions = self.chart(name, value).directions
            change, size = change @ directions, size @ abs(directions)
        return bool((np.abs(change) > _ROUNDING * size).any())

    def _learned(self) -> list[str]:
        layout = self.layout()
        return [n for n in layout if layout[n].role is Role.LEARNED and n not in self.frozen]

    def _restored(self, parameters: Parameters) -> Parameters:
        restored = {name: self.pinned[name].restored(parameters[name]) for name in self._names()}
        return {**parameters, **restored}

    def without_factors(self, parameters: Parameters) -> Parameters:
        """Leave out the factors of precisions, which would hide a change in the covariances."""
        layout = self.layout()
        return {
            n: v for n, v in parameters.items() if not isinstance(layout.get(n), PrecisionFactor)
        }

    def _given(
        self, parameters: Parameters, statistics: Statistics, kept: Collection[str]
    ) -> Parameters:
        """Do the parts' own M-step, with further parameters frozen."""
        model = copy.copy(self)
        model.frozen = self.frozen.union(kept)
        return FrozenModel.update(model, parameters, statistics)

    def _completed(
        self, parameters: Parameters, values: Parameters, statistics: Statistics
    ) -> Parameters:
        """Fit everything but the parameters with pinned entries, from these `values`."""
        moved = self._restored({**self.without_factors(parameters), **values})
        return self._given(moved, statistics, self._names())
