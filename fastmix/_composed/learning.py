"""A composed model's fit."""

import numpy as np

from fastmix._composed.composition import ComposedBinding
from fastmix._composed.entries import check_pins
from fastmix._composed.frozen import PinnedModel
from fastmix._core import online
from fastmix._core.dataset import Data
from fastmix._core.em import Fit
from fastmix._core.model import Model
from fastmix._core.parameters import STATES, Parameters
from fastmix._core.validation import Array, as_random_state, check_flag, check_integer, check_number
from fastmix._estimator.fitting import Fitter
from fastmix._estimator.memory import write_memory
from fastmix._fit import row_weight
from fastmix._search import THOROUGH, Task

_SAFETY = 0.1  # of `tol`, since what EM has still to gain is only estimated
# Values closer than this share of their range count as equal when states are ordered, since
# fits from different seeds differ by that much.
_TIE = 1e-4


class ComposedFitter(Fitter):
    """Fits `Mixture` and `HMM`."""

    def check_settings(self) -> None:
        estimator = self.estimator
        for name, least in (("n_components", 1), ("max_iter", 0), ("n_init", 1)):
            check_integer(name, getattr(estimator, name), least)
        check_number("tol", estimator.tol)
        check_flag("search", estimator.search)

    def has_parameters(self) -> bool:
        return hasattr(self.estimator, "parameters_")

    def task(self, binding: ComposedBinding, data: Data, *, is_first_batch: bool) -> Task:
        estimator, model, init = self.estimator, binding.pinned_model(), binding.given()
        self.init = init
        if data.n_rows < model.n_states and not init:
            raise ValueError(
                f"X has too few rows to fit: n_samples = {data.n_rows}, but n_components = "
                f"{model.n_states}."
            )
        if is_first_batch:
            _refuse_entries(binding)
        if isinstance(model, PinnedModel) and estimator.max_iter:
            check_pins(model, init, data, binding.design, estimator.collinear_inputs_)
        unit = row_weight(data)
        tol = estimator.tol * min(unit, 1)
        return Task(
            model,
            data,
            model.defaults(data),
            init,
            as_random_state(estimator.random_state),
            n_iter=estimator.max_iter,
            tol=_SAFETY * tol,
            rounding=np.inf,
            projects=True,
            n_init=estimator.n_init,
            effort=THOROUGH if estimator.search else None,
            row_weight=unit,
            most_hedging=tol / 2,
        )

    def publish(self, binding: ComposedBinding, fit: Fit, data: Data) -> None:
        estimator, model = self.estimator, binding.model
        parameters, memory = fit.parameters, fit.memory(model)
        if fit.history:
            model.structure.check_fit(parameters, model.family, data, frozenset(self.init))
        estimator.log_likelihood_ = model.structure.log_likelihood(
            parameters, model.family, model.essential(data)
        )
        estimator.converged_, estimator.n_iter_ = fit.converged, len(fit.history)
        is_numbered = model.structure.numbers_states() or model.family.numbers_states()
        is_numbered |= any(STATES in binding.layout[name].shape for name in self.init)
        if not is_numbered and data.labels is None:
            order = _standard_order(model, parameters)
            parameters = model.reordered(parameters, order)
            memory = None if memory is None else online.reordered(model, memory, order)
        binding.replace(parameters)
        write_memory(binding, memory)

    def complaint(self) -> str | None:
        estimator = self.estimator
        if estimator.converged_ or not estimator.max_iter:
            return None
        return (
            f"{type(estimator).__name__} did not converge in {estimator.max_iter} iterations. "
            "Increase max_iter or tol."
        )

    def resumed(self, data: Data) -> tuple[ComposedBinding, Parameters]:
        binding = self.estimator.__fastmix__()
        binding.check_learned(binding.model.frozen)
        _refuse_entries(binding)
        return binding, dict(binding)


def _refuse_entries(binding: ComposedBinding) -> None:
    if binding.frozen_entries:
        raise ValueError(
            "partial_fit cannot keep single entries frozen, since each step with them is checked "
            "against the likelihood of all the rows. Use fit, or freeze whole parameters."
        )


def _standard_order(model: Model, parameters: Parameters) -> Array:
    """Return the states in ascending order of the families' parameters, the first deciding."""
    n = model.n_states
    tables = [parameters[name].reshape(n, -1) for name in online.telling_parameters(model)]
    ranks = np.zeros(n, np.int64)
    for values in (column for table in tables for column in table.T):
        ascending = np.sort(values)
        is_apart = ascending[1:] - ascending[:-1] > _TIE * (ascending[-1] - ascending[0])
        if not ranks.any() and is_apart.all():  # as is usual
            return values.argsort()
        own = np.searchsorted(ascending[1:][is_apart], values, side="right")
        ranks = np.unique(ranks * n + own, return_inverse=True)[1]
        if ranks.max() == n - 1:
            break
    return np.argsort(ranks, kind="stable")
