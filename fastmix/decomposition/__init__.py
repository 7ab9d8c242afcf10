"""Principal component analysis."""

from fastmix.decomposition._pca import PCA

__all__ = ["PCA"]
