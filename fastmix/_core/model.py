"""A structure and a family, joined into a model with one EM step."""

import dataclasses
from collections.abc import Mapping
from typing import Generic

import numpy as np

from fastmix._core.charts import Chart
from fastmix._core.dataset import Data, Dataset
from fastmix._core.emissions import EXP_WORK
from fastmix._core.expectation import ImpossibleDataError
from fastmix._core.independent import Assignment
from fastmix._core.parameters import Layout, Parameters, Role, sizes_of
from fastmix._core.parts import Family, Frozen, Packed, Start, Structure
from fastmix._core.pins import Pins
from fastmix._core.statistics import Statistics
from fastmix._core.validation import Array
from fastmix._kernels import kernels

_WORK_PER_ROW = 100  # in multiplications, for what costs the same in any model


@dataclasses.dataclass(eq=False)
class Step:
    """One iteration of EM."""

    before: Parameters
    statistics: Statistics
    after: Parameters

    @property
    def log_likelihood(self) -> float:
        """That of the parameters before the step."""
        return self.statistics.log_likelihood


@dataclasses.dataclass
class Model(Generic[Packed]):
    """Any family under any structure. Its methods are pure functions of their arguments."""

    n_states: int
    structure: Structure[Packed]
    family: Family
    frozen: Frozen = frozenset()  # the names of the parameters that the M-step leaves alone
    # Single entries that stay too, by parameter. Only the composed models' M-step keeps them.
    pinned: Mapping[str, Pins] = dataclasses.field(default_factory=dict)
    _layout: Layout | None = dataclasses.field(default=None, init=False, repr=False)

    def layout(self) -> Layout:
        """Return the constraint on each parameter."""
        if self._layout is None:  # building it takes a twentieth of a small fit
            self._layout = self.structure.layout() | self.family.layout()
        return self._layout

    def defaults(self, data: Data) -> Parameters:
        """Check the settings and the training data, and return the priors that depend on them."""
        n = self.n_states
        return {**self.structure.defaults(data, n), **self.family.defaults(data, n)}

    def start(
        self, given: Parameters, data: Data, random_state: np.random.RandomState, restart: int = 0
    ) -> Parameters:
        """Complete the parameters that are `given`, which include the `defaults`."""
        start = Start(data, self.n_states, random_state, restart)
        return {**given, **self.structure.start(given, start), **self.family.start(given, start)}

    def is_started(self, given: Parameters) -> bool:
        """Return whether `given` is a complete start. Degrees of freedom start from a setting."""
        for name, constraint in self.layout().items():
            if name not in given and constraint.role is Role.LEARNED and name != "dof":
                return False
        return True

    def work_per_row(self, parameters: Parameters) -> int:
        """Return about how many multiplications a row costs in a pass: two for each value."""
        n_values = sum([array.size for array in parameters.values()])
        return 2 * n_values + EXP_WORK * self.n_states + _WORK_PER_ROW

    def essential(self, data: Data) -> Data:
        """Return the fewest rows that have the same E-step: in a mixture, repeats are weights."""
        return data if self.structure.sequential else data.without_repeats()

    def compiled(self, parameters: Parameters, rows: Dataset) -> kernels.CompiledModel | None:
        """Return the model as the loop takes it without the GIL, if both its parts allow."""
        family = self.family.compiled(parameters, self.frozen, missing=rows.accept == "missing")
        if family is None or family.n_columns != rows.n_features:
            return None
        return self.structure.compiled(parameters, family, rows, self.frozen)

    def expect(self, parameters: Parameters, data: Data) -> Statistics:
        """Do the E-step."""
        return self.structure.expect(parameters, self.family, data)

    def summarise(self, parameters: Parameters, assignment: Assignment) -> Statistics:
        """Return the statistics of rows whose states are known."""
        return Statistics(
            structure=self.structure.summarise(assignment),
            family=self.family.summarise(parameters, assignment),
            weight=assignment.rows.total_weight,
        )

    def update(self, parameters: Parameters, statistics: Statistics) -> Parameters:
        """Do the M-step."""
        return {
            **parameters,
            **self.structure.update(parameters, statistics.structure, self.frozen),
            **self.family.update(parameters, statistics.family, self.frozen),
        }

    def maximise(self, parameters: Parameters, statistics: Statistics, data: Data) -> Parameters:
        """Do the M-step, with the choices that only the `data` can settle.

        Those are how long a step to take, and whether a sparse prior's zeros would rule them out.
        """
        updated = self.update(parameters, statistics)
        if bolder := self.structure.bolder(parameters, statistics.structure, self.frozen):
            trials = [updated, *({**updated, **own} for own in bolder)]
            updated = max(trials, key=lambda trial: self.expect(trial, data).log_likelihood)
        structure, family = (
            self.structure.without_sparse_priors(),
            self.family.without_sparse_priors(),
        )
        if structure is self.structure and family is self.family:
            return updated
        try:
            self.expect(updated, data)
        except ImpossibleDataError:
            flat = dataclasses.replace(self, structure=structure, family=family)
            return flat.update(parameters, statistics)
        return updated

    def step(self, parameters: Parameters, data: Data) -> Step:
        """Do one iteration of EM."""
        statistics = self.expect(parameters, data)
        return Step(parameters, statistics, self.maximise(parameters, statistics, data))

    def log_prior(self, parameters: Parameters) -> float:
        """Return the log prior up to a constant or, if variational, minus the divergence."""
        return self.structure.log_prior(parameters) + self.family.log_prior(parameters)

    def objective(self, step: Step) -> float:
        """Return what EM raises, as it stood before `step`: the log-likelihood and log prior."""
        return step.log_likelihood + self.log_prior(step.before)

    def gradient(self, parameters: Parameters, statistics: Statistics) -> Parameters:
        """Return the score of the parameters whose part can find it from their E-step."""
        return {
            **self.structure.gradient(parameters, statistics.structure),
            **self.family.gradient(parameters, statistics.family),
        }

    def n_free(self, parameters: Parameters) -> dict[str, int]:
        """Return the number of free values in each parameter that can be learned."""
        layout = self.layout()
        sizes = sizes_of(layout, parameters)
        return {
            name: constraint.n_free(constraint.resolved(sizes))
            for name, constraint in layout.items()
            if constraint.role is Role.LEARNED
        }

    def chart(self, name: str, value: Array) -> Chart:
        """Return free coordinates around a parameter's value, which keep any pinned entries."""
        return (self.pinned.get(name) or self.layout()[name]).chart(value)

    def reordered(self, parameters: Parameters, order: Array) -> Parameters:
        """Return the parameters with state ``order[k]`` as state k."""
        layout = self.layout()
        return {name: layout[name].reordered(value, order) for name, value in parameters.items()}
