"""Structures: how the states of a model's rows depend on each other."""

from fastmix.structures._choice import chain_structure, mixture_structure
from fastmix.structures._independent import Independent
from fastmix.structures._markov import Markov

__all__ = ["Independent", "Markov", "chain_structure", "mixture_structure"]
