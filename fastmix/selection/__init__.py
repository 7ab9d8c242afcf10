"""Choosing the number of components, the covariance type or any other parameter."""

from fastmix.selection._selector import ModelSelector

__all__ = ["ModelSelector"]
