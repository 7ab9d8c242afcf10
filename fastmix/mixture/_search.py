"""The search, in the terms of a scikit-learn mixture."""

import copy

import numpy as np

from fastmix import _search
from fastmix._core.dataset import Data
from fastmix._core.model import Step
from fastmix._core.parameters import Parameters
from fastmix._core.validation import as_random_state
from fastmix.mixture._attributes import MixtureBinding

BY_LIKELIHOOD = "likelihood"  # the value of `search` that leaves out scikit-learn's run

# scikit-learn's tolerance stops on plateaus. In its place, the search converges to the larger of
# an amount for each component and one for each row, in nats.
_DEFAULT_TOL = 1e-3
_TOL_PER_COMPONENT, _TOL_PER_ROW = 0.002, 1e-6


def searched(
    binding: MixtureBinding,
    defaults: Parameters,
    given: Parameters,
    data: Data,
    random_state: np.random.RandomState,
    *,
    holder: _search.Found | None,
    progress: bool,
) -> _search.Found:
    """Return a clearly better fit than scikit-learn's run, the `holder`, or else that one."""
    estimator, is_variational = binding.estimator, binding.model.family.is_variational
    # The search counts in totals. Of scikit-learn's bounds, only the variational one is a total.
    scale = 1.0 if is_variational else data.total_weight
    row_weight = 1.0 if is_variational else _search.row_weight(data)
    tol = estimator.tol * scale
    if estimator.tol == _DEFAULT_TOL:
        tol = max(
            _TOL_PER_COMPONENT * binding.model.n_states * row_weight,
            _TOL_PER_ROW * data.total_weight,
        )

    def total(step: Step) -> float:
        return binding.lower_bound(step) if is_variational else step.log_likelihood

    rules = _search.Rules(
        estimator.max_iter,
        tol,
        n_init=estimator.n_init if holder is None else 1,
        measure=total,
        cautious=holder is not None and not is_variational,
        row_weight=row_weight,
        progress=progress,
    )
    held = None
    if holder is not None:
        held = holder._replace(history=[bound * scale for bound in holder.history])
        # The user's generator is left as scikit-learn would leave it.
        random_state = as_random_state(int(copy.deepcopy(random_state).randint(2**31)))
    found = _search.search(binding.model, defaults, given, data, random_state, rules, holder=held)
    if holder is not None and found is held:
        return holder
    history = [value / scale for value in found.history]
    if estimator.verbose:
        print(f"The search found a fit with lower bound {history[-1]:.5f}.")
    return found._replace(history=history)
