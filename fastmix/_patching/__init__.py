"""Standing in for ``sklearn.mixture`` and hmmlearn, in programs that cannot be edited."""

PACKAGES = ("sklearn.mixture", "hmmlearn")
