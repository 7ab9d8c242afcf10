"""The whole analysis as one estimator, which can be saved."""

from collections.abc import Sequence
from typing import Any, Self

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from fastmix.sensors._analysis import Analysis
from fastmix.sensors._features import FeatureScaler, WindowFeatures
from fastmix.sensors._model import ActivityModel
from fastmix.sensors._recording import Recording
from fastmix.sensors._windows import Windower


class ActivitySegmenter(BaseEstimator):
    """Go from recordings to activities: window, describe, scale and model.

    The four steps also fit in a scikit-learn ``Pipeline``. This class adds the `Analysis`, with
    its tables and report, and is what `fastmix.save` keeps.

    Parameters
    ----------
    n_states : int, optional
        The number of activities. By default it is chosen.
    window : float, default=2.56
        A window's length in seconds.
    smoothness : float, default=3.0
        The shortest segment, in seconds.
    learn_labels : bool, default=False
        Whether to learn from the recordings' labels, which otherwise only name the states.
    random_state : int, RandomState or None, default=0
        The seed of the models' starts.

    Attributes
    ----------
    windower_ : Windower
    features_ : WindowFeatures
    scaler_ : FeatureScaler
    model_ : ActivityModel
        The fitted steps.
    """

    def __init__(
        self,
        n_states: int | None = None,
        *,
        window: float = 2.56,
        smoothness: float = 3.0,
        learn_labels: bool = False,
        random_state: Any = 0,
    ) -> None:
        self.n_states = n_states
        self.window = window
        self.smoothness = smoothness
        self.learn_labels = learn_labels
        self.random_state = random_state

    def fit(self, X: Sequence[Recording], y: None = None, *, progress: bool = False) -> Self:
        """Fit every step to a list of recordings."""
        self._fit(X, progress)
        return self

    def fit_analyse(self, X: Sequence[Recording], *, progress: bool = False) -> Analysis:
        """Fit every step to a list of recordings, and return their `Analysis`."""
        return Analysis(self, X, self._fit(X, progress), fitted_here=True)

    def analyse(self, X: Sequence[Recording]) -> Analysis:
        """Return the `Analysis` of new recordings, with the fitted states and names."""
        check_is_fitted(self)
        features = self.features_.transform(self.windower_.transform(X))
        return Analysis(self, X, features, fitted_here=False)

    def _fit(self, X: Sequence[Recording], progress: bool) -> Any:
        windower, describer, scaler = Windower(self.window), WindowFeatures(), FeatureScaler()
        features = describer.fit_transform(windower.transform(X))
        model = ActivityModel(
            self.n_states,
            smoothness=self.smoothness,
            learn_labels=self.learn_labels,
            random_state=self.random_state,
        ).fit(scaler.fit_transform(features), progress=progress)
        self.windower_, self.features_, self.scaler_ = windower, describer, scaler
        self.model_ = model
        return features
