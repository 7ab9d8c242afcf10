"""What the estimators must know of the patch, which lies in a later layer."""

allows_search = True  # if not, every drop-in estimator fits as it would with search=False


def is_hmmlearns_default(min_covar: object) -> bool:
    """Return whether this is the value that hmmlearn's wrappers pass on, not meaning a floor."""
    return isinstance(min_covar, float) and min_covar == 1e-3
