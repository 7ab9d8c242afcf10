"""Values that change whenever a composed model does, by which its design and packing are reused.

Each is None if the model holds something whose changes could not be seen.
"""

import dataclasses
import functools
from typing import Any

from fastmix._kernels import kernels

# Any attribute that is not named here counts, so that a new setting cannot be overlooked.
_OF_FITS_ONLY = frozenset(
    ("init", "frozen", "random_state", "statistics_", "learned_zeros_", "collinear_inputs_")
)
_NOT_PLAIN = _OF_FITS_ONLY | {"emission", "parameters_", "categories_", "levels_"}
_NOTHING: frozenset[str] = frozenset()


def of_design(estimator: Any) -> list[object] | None:
    """Describe the settings, and what the model knows of its columns."""
    attributes, emission = vars(estimator), estimator.emission
    parts = [
        _of(attributes, _NOT_PLAIN),
        _of(attributes.get("categories_", {})),
        _of(attributes.get("levels_", {})),
    ]
    for family in emission if type(emission) in (list, tuple) else [emission]:
        if family is None:
            parts.append(())
        elif type(family).__module__.startswith("fastmix.families."):
            parts += [id(family), type(family), _of(vars(family), _hidden(family.__class__))]
        else:  # a user's family may keep its settings anywhere
            return None
    return None if None in parts else parts


def of_model(estimator: Any) -> list[object] | None:
    """Describe the parameters too."""
    parts = [of_design(estimator), _of(vars(estimator).get("parameters_", {}))]
    return None if None in parts else parts


@functools.cache
def _hidden(family: Any) -> frozenset[str]:
    """Return the fields that are not settings, since only the drop-in classes set them."""
    return frozenset(field.name for field in dataclasses.fields(family) if not field.repr)


def _of(named: dict[Any, Any], ignored: frozenset[str] = _NOTHING) -> object:
    found = kernels.fingerprint(named, ignored)
    if found is None:  # the kernel takes only short lists, and those of columns may be long
        shown = {name: repr(v) if _is_list_of_names(v) else v for name, v in named.items()}
        return kernels.fingerprint(shown, ignored)
    return found


def _is_list_of_names(value: Any) -> bool:
    return type(value) is range or (type(value) is list and set(map(type, value)) <= {str, int})
