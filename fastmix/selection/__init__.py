"""Choosing the number of components, the covariance type or any other parameter."""

from fastmix.selection._selector import ModelSelector

__all__ = ["ModelSelector"]

ModelSelector.__module__ = __name__  # so that pickles outlive the file it is written in
