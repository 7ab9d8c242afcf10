"""Transport modes. Pickles name `ModeClassifier` by this package."""

from fastmix.routes._modes.classifier import ModeClassifier, ModeFollower

__all__ = ["ModeClassifier", "ModeFollower"]
