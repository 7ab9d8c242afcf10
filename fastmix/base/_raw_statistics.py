"""A family's summary under hmmlearn's keys, for subclasses' hooks to read and change."""

from typing import Any

import numpy as np

from fastmix._core.statistics import NO_DATA, Moments, Summary, outer


def to_raw(summary: Summary) -> dict[str, Any]:
    """Return a summary as sums about zero."""
    if "moments" in summary:
        return _raw_moments(summary["moments"])
    raw = {}
    if "totals" in summary:
        raw["obs"] = summary["totals"].copy()
    if "exposures" in summary:
        raw["post"] = summary["exposures"][:, 0].copy()
    return raw


def _raw_moments(moments: Moments) -> dict[str, Any]:
    second = moments.about(0.0)
    raw = {"post": moments.weights.copy(), "obs": moments.weights[..., None] * moments.means}
    if moments.cross:
        raw |= {"obs**2": second.diagonal(0, -2, -1).copy(), "obs*obs.T": second}
    else:
        raw["obs**2"] = second
    if moments.weights.ndim == 2:
        raw |= {"post_mix_sum": moments.weights.copy(), "post_sum": moments.weights.sum(axis=1)}
    return raw


def from_raw(stats: dict[str, Any], exact: Summary) -> Summary:
    """Invert `to_raw`, taking what it leaves out from `exact`."""
    if "moments" not in exact:
        changed = {"totals": stats["obs"]}
        if "exposures" in exact:
            exposures = exact["exposures"]
            changed["exposures"] = exposures + (stats["post"] - exposures[:, 0])[:, None]
        return exact | changed
    weights, moments = stats["post"], exact["moments"]
    divisor = np.maximum(weights, NO_DATA)[..., None]
    second = stats["obs*obs.T" if moments.cross else "obs**2"]
    scatter = second - outer(stats["obs"] / np.sqrt(divisor), moments.cross)
    return exact | {
        "counts": exact["counts"] + (weights - moments.weights),
        "moments": Moments(weights, stats["obs"] / divisor, scatter),
    }
