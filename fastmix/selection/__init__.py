"""Choosing the number of components, the covariance type or any other parameter."""

from fastmix.selection._bootstrap import LikelihoodRatio, likelihood_ratio_test
from fastmix.selection._selector import ModelSelector

__all__ = ["LikelihoodRatio", "ModelSelector", "likelihood_ratio_test"]
