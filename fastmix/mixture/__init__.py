"""Mixture models, with the interface of ``sklearn.mixture``."""

from fastmix.mixture._bayesian import BayesianGaussianMixture
from fastmix.mixture._gaussian import GaussianMixture
from fastmix.mixture._student import StudentMixture

__all__ = ["BayesianGaussianMixture", "GaussianMixture", "StudentMixture"]
