"""The whole analysis as one estimator, which can be saved."""

from collections.abc import Sequence
from typing import Any, Self

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, check_random_state

from fastmix._io.expected import check_holds
from fastmix.sensors._analysis import Analysis
from fastmix.sensors._descriptors import TILT
from fastmix.sensors._discovery import cohort, free_living, search
from fastmix.sensors._features import FeatureScaler, WindowFeatures
from fastmix.sensors._model import ActivityModel, check_settings
from fastmix.sensors._recording import Recording
from fastmix.sensors._windows import Windower, check_not_worn_after, check_window


class ActivitySegmenter(BaseEstimator):
    """Go from recordings to activities: window, describe, scale and model.

    The four steps also fit in a scikit-learn ``Pipeline``. This class adds the `Analysis`, with
    its tables and report, and is what `fastmix.save` keeps. It also recognises recordings of
    several people, or of whole days, and finds their states in ways that suit them.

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
    not_worn_after : float or None, default=3600.0
        The seconds without any movement that show a sensor to be lying unworn. Such time is set
        apart. None or 0 sets none apart.
    random_state : int, RandomState or None, default=0
        The seed of the models' starts.

    Attributes
    ----------
    windower_ : Windower
        The first step, which cuts recordings into windows.
    features_ : WindowFeatures
        The second, which describes each window.
    scaler_ : FeatureScaler
        The third, which scales the features.
    model_ : ActivityModel
        The last, which finds the states.

    Examples
    --------
    >>> from fastmix.sensors import ActivitySegmenter, simulate_recording
    >>> segmenter = ActivitySegmenter(n_states=5).fit([simulate_recording(200)])
    >>> later = segmenter.analyse([simulate_recording(60, random_state=1)])
    >>> later.segments["activity"].tolist()
    ['standing', 'walking']
    """

    not_worn_after: float | None = None  # A pickle may be older than this parameter.

    def __init__(
        self,
        n_states: int | None = None,
        *,
        window: float = 2.56,
        smoothness: float = 3.0,
        learn_labels: bool = False,
        not_worn_after: float | None = 3600.0,
        random_state: Any = 0,
    ) -> None:
        self.n_states = n_states
        self.window = window
        self.smoothness = smoothness
        self.learn_labels = learn_labels
        self.not_worn_after = not_worn_after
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

    def check_settings(self) -> None:
        """Refuse bad settings, as a fit would. Call it before reading long recordings."""
        check_settings(self.n_states, self.smoothness)
        check_window(self.window)
        check_not_worn_after(self.not_worn_after)

    def _check_loaded(self) -> None:
        check_holds(
            self,
            windower_=Windower,
            features_=WindowFeatures,
            scaler_=FeatureScaler,
            model_=ActivityModel,
        )

    def _fit(self, X: Sequence[Recording], progress: bool) -> Any:
        self.check_settings()
        windower = Windower(self.window, not_worn_after=self.not_worn_after)
        describer = WindowFeatures()
        features = describer.fit_transform(windower.transform(X))
        model = ActivityModel(
            self.n_states,
            smoothness=self.smoothness,
            learn_labels=self.learn_labels,
            random_state=self.random_state,
        )
        model._check_settings(features)
        scaler, states = self._scale_and_search(features, model.n_init, progress)
        model._fit(scaler.transform(features), states, progress)
        self.windower_, self.features_, self.scaler_ = windower, describer, scaler
        self.model_ = model
        return features

    def _scale_and_search(
        self, features: Any, n_init: int, progress: bool
    ) -> tuple[FeatureScaler, search.States | None]:
        """Return the scaler that suits the recordings, and states if the model's search won't."""
        if self.learn_labels:
            return FeatureScaler().fit(features), None
        random = check_random_state(self.random_state)
        whole_days = free_living.is_free_living(features)
        most, sample = free_living.MOST_SEARCHED_WINDOWS, features
        if whole_days or len(features) > most:
            sample = free_living.balanced_sample(features, most, favour_movement=whole_days)
        if cohort.is_cohort(sample):
            scaler = FeatureScaler(orientation_free=True).fit(sample)
            states = cohort.shared_states(
                sample if whole_days else features,
                scaler,
                n_states=self.n_states,
                free_living=whole_days,
                random=random,
                progress=progress,
            )
            if states:
                return scaler, states
        scaler = FeatureScaler(orientation_free=whole_days and TILT[0] in features).fit(sample)
        if sample is features:
            return scaler, None
        scaled = scaler.transform(sample)
        return scaler, search.find_states(scaled, self.n_states, n_init, random, progress)
