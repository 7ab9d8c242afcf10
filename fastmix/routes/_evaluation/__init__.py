"""Scoring methods on held-out trips. Pickles name `Evaluation` by this package."""

from fastmix.routes._evaluation.scoring import Evaluation, evaluate

__all__ = ["Evaluation", "evaluate"]
