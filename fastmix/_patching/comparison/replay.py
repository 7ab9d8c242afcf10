"""Repeating a recorded fit with the peer, and scoring both results."""

import inspect
import time
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from fastmix._patching.comparison import records
from fastmix._patching.counterparts import MODULES


class Result(NamedTuple):
    """One library's fit: how long it took, and the total log-likelihood of its rows."""

    seconds: float
    log_likelihood: float


@dataclass
class Comparison:
    """As much as could be found of one fit by both libraries."""

    fit: records.Fit
    shape: tuple[int, ...] | None = None
    ours: Result | None = None
    theirs: Result | None = None
    n_agreeing: int = 0  # rows with the same label
    obstacle: str = ""


def compare(fit: records.Fit, folder: Path) -> Comparison:
    """Repeat one fit. A failure becomes the comparison's `obstacle`."""
    comparison = Comparison(fit, obstacle=fit.obstacle)
    if fit.obstacle:
        return comparison
    peer_module = next(name for name, exports in MODULES.items() if fit.model in exports.names)
    peer = "hmmlearn" if peer_module.startswith("hmmlearn") else "scikit-learn"
    obstacles = [f"fastmix failed: {fit.error}"] if fit.error else []
    library = "fastmix"
    try:
        arguments = records.load(folder, fit.arguments)
        comparison.shape = np.shape(arguments["X"])
        if not fit.error:
            ours = getattr(import_module(MODULES[peer_module].source), fit.model)()
            vars(ours).update(records.load(folder, fit.result))
            log_likelihood, our_labels = _evaluate(ours, arguments)
            comparison.ours = Result(fit.seconds, log_likelihood)

        library = peer
        theirs = _started(getattr(import_module(peer_module), fit.model), fit, folder)
        began = time.perf_counter()
        theirs.fit(**arguments)
        seconds = time.perf_counter() - began
        if fit.error:
            obstacles.append(f"{peer} did not fail")
        else:
            log_likelihood, their_labels = _evaluate(theirs, arguments)
            comparison.theirs = Result(seconds, log_likelihood)
            comparison.n_agreeing = count_agreeing(our_labels, their_labels)
    except Exception as error:
        is_absent = isinstance(error, ModuleNotFoundError) and error.name == library
        reason = "is not installed" if is_absent else f"failed: {records.describe(error)}"
        obstacles.append(f"{library} {reason}")
    comparison.obstacle = "; ".join(obstacles)
    return comparison


def count_agreeing(first: np.ndarray, second: np.ndarray) -> int:
    """Return how many rows have the same label, once the labels are matched one to one."""
    counts = np.zeros((first.max() + 1, second.max() + 1), dtype=np.int64)
    np.add.at(counts, (first, second), 1)
    return int(counts[linear_sum_assignment(counts, maximize=True)].sum())


def _started(cls: type, fit: records.Fit, folder: Path) -> Any:
    """Return the peer's model, and set NumPy's generator, as the program would have had them."""
    settings, assigned, random_state = records.load(folder, fit.start)
    known = inspect.signature(cls).parameters
    model = cls(**{name: value for name, value in settings.items() if name in known})
    for name, value in assigned.items():
        setattr(model, name, value)
    np.random.set_state(random_state)
    return model


def _evaluate(model: Any, arguments: dict[str, Any]) -> tuple[float, np.ndarray]:
    """Return the total log-likelihood of the fitted rows, and their labels."""
    X = arguments["X"]
    if hasattr(model, "transmat_"):
        lengths = arguments.get("lengths")
        return float(model.score(X, lengths)), np.asarray(model.predict(X, lengths))
    return float(np.sum(model.score_samples(X), dtype=float)), np.asarray(model.predict(X))
