"""The estimator that learns someone's trips."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from fastmix._io.expected import ArrayOf, check_holds
from fastmix._progress import progress_bar
from fastmix._tables.zones import find_zone
from fastmix.routes._cleaning import goes_somewhere, without_spikes
from fastmix.routes._destinations.history import History, Trace, history_of, trace
from fastmix.routes._destinations.learned import Learned
from fastmix.routes._destinations.legs import Legs
from fastmix.routes._destinations.tracker import Prediction, Tracker
from fastmix.routes._geo import to_degrees, to_points
from fastmix.routes._modes import ModeClassifier
from fastmix.routes._modes.classifier import mode_names
from fastmix.routes._places import find_places
from fastmix.routes._road_map import RoadMap
from fastmix.routes._trip import Trip, sources_of

_MOST_TRIPS = 100_000


class RouteModel(BaseEstimator):
    """Predicts where a trip is going, and by which way, from someone's past trips.

    Parameters
    ----------
    timezone : str, default="UTC"
        Where the trips are made, such as "Europe/Paris". It gives their local time and weekday.
    road_map : RoadMap, optional
        Roads to match fixes to. Without it, and off it, roads are crossings between cells.
    place_radius : float, default=400.0
        The mean distance, in metres, up to which groups of trip ends are one place.
    min_visits : int, default=5
        The trips that must end at a place for it to be a destination.
    round_trips : bool, default=True
        Whether a trip may end at the place where it began.

    Attributes
    ----------
    places_ : ndarray of shape (n_places, 2)
        The latitude and longitude of each destination, the most visited first.
    destinations_ : ndarray of shape (n_trips,)
        The place of each trip that was learned, or ``n_places`` if it ended elsewhere.
    mode_classifier_ : ModeClassifier
        The transport modes, if the trips had any.
    history_ : dict of ndarray
        Each trip's departure time, start, end and roads.

    Examples
    --------
    >>> import numpy as np
    >>> from fastmix.routes import RouteModel, Trip
    >>> way = np.linspace((60.17, 24.90), (60.19, 24.96), 80)  # latitudes and longitudes
    >>> seconds = 1_704_096_000 + 5 * np.arange(80)
    >>> trips = [Trip(seconds + 86400 * day, *way.T) for day in range(10)]
    >>> RouteModel("Europe/Helsinki").fit(trips).places_.round(2)
    array([[60.19, 24.96]])
    """

    def __init__(
        self,
        timezone: str = "UTC",
        *,
        road_map: RoadMap | None = None,
        place_radius: float = 400.0,
        min_visits: int = 5,
        round_trips: bool = True,
    ) -> None:
        self.timezone = timezone
        self.road_map = road_map
        self.place_radius = place_radius
        self.min_visits = min_visits
        self.round_trips = round_trips

    def fit(self, trips: Iterable[Trip], *, progress: bool = False) -> "RouteModel":
        """Learn the places, and the ways to them.

        Parameters
        ----------
        trips : iterable of Trip
            Whole trips. Those that never get 200 m from their start are left out.
        progress : bool, default=False
            Whether to show a progress bar.

        Returns
        -------
        RouteModel
            This model.
        """
        return learn(self, trace_all(self, list(trips), progress))

    def track(self) -> Tracker:
        """Return a tracker, which takes the fixes of a new trip one at a time."""
        return Tracker(self._learned)

    def predict(self, trip: Trip) -> Prediction:
        """Return the prediction as of the last fix of `trip`, which may be its only one."""
        if not isinstance(trip, Trip):
            raise TypeError(f"predict takes one Trip, got {type(trip).__name__}.")
        tracker = self.track()
        for fix in trip:
            prediction = tracker.update(*fix)
        return prediction

    @property
    def visits_(self) -> np.ndarray:
        """The number of trips that ended at each place."""
        return np.bincount(self.destinations_, minlength=len(self.places_) + 1)[:-1]

    def set_params(self, **params: Any) -> "RouteModel":
        """Set parameters. The history depends on the map, so another map needs another fit."""
        stale = ["_learned"]
        if params.get("road_map", self.road_map) is not self.road_map:
            stale += ["places_", "destinations_", "mode_classifier_", "history_"]
        for name in stale:
            self.__dict__.pop(name, None)
        return super().set_params(**params)

    @cached_property
    def _learned(self) -> Learned:
        check_is_fitted(self, "history_")
        check_inputs(self, [])
        legs = Legs(
            History(**self.history_),
            places=to_points(*self.places_.T),
            place_of=self.destinations_,
            radius=self.place_radius,
            round_trips=self.round_trips,
            timezone=self.timezone,
            road_map=self.road_map,
        )
        return Learned(legs, self.mode_classifier_, self.road_map)

    def _check_loaded(self) -> None:
        check_holds(
            self,
            road_map=RoadMap | None,
            places_=ArrayOf(("places", 2)),
            destinations_=ArrayOf(("trips",), "iu", least=0, most=len(self.places_)),
            mode_classifier_=ModeClassifier,
        )
        History(**self.history_).check(
            n_trips=len(self.destinations_),
            n_modes=len(self.mode_classifier_.modes_),
        )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_learned"}


def check_inputs(model: RouteModel, trips: Sequence[Trip]) -> None:
    """Refuse bad settings, and anything but trips within the limit."""
    find_zone(model.timezone)
    if not (isinstance(model.place_radius, Real) and 0 < float(model.place_radius) < np.inf):
        raise ValueError(f"place_radius must be above 0 metres, got {model.place_radius!r}.")
    if not (isinstance(model.min_visits, Integral) and model.min_visits >= 1):
        raise ValueError(f"min_visits must be a whole number from 1, got {model.min_visits!r}.")
    if not isinstance(model.road_map, RoadMap | None):
        raise TypeError("road_map must be None or what read_map returns.")
    if not all(isinstance(trip, Trip) for trip in trips):
        raise TypeError("The trips must be Trip objects, as read_trips returns.")
    if len(trips) > _MOST_TRIPS:
        raise ValueError(
            f"{sources_of(trips)}{len(trips)} trips are over the limit, {_MOST_TRIPS}."
        )


def trace_all(model: RouteModel, trips: Sequence[Trip], progress: bool) -> list[Trace]:
    """Check `model` and `trips`, and follow each trip that goes somewhere."""
    check_inputs(model, trips)
    # Too many modes are refused here, before the slow part.
    mode_names([trip for trip in trips if trip.modes is not None and goes_somewhere(trip)])
    clean = map(without_spikes, progress_bar(trips, "Following trips", show=progress))
    traces = [trace(trip, model.road_map) for trip in clean if goes_somewhere(trip)]
    if len(traces) < model.min_visits:
        raise ValueError(
            f"{sources_of(trips)}too few trips: found {len(traces)} of 200 m or more, and a "
            f"destination needs {model.min_visits} arrivals."
        )
    return traces


def learn(model: RouteModel, traces: Sequence[Trace]) -> RouteModel:
    """Fit `model` to trips that have been followed."""
    trips = [trace.trip for trace in traces]
    ends = to_points([trip.lat[-1] for trip in trips], [trip.lon[-1] for trip in trips])
    places, destinations = find_places(ends, model.place_radius, model.min_visits)
    if not len(places):
        raise ValueError(
            f"{sources_of(trips)}too few trips: no {model.min_visits} of these {len(trips)} end "
            "at the same place. Record more, or lower the visits that a place needs."
        )
    classifier = ModeClassifier().fit(trips)
    history = history_of(traces, [classifier.predict(trip) for trip in trips])
    model.places_, model.destinations_ = to_degrees(places), destinations
    model.mode_classifier_, model.history_ = classifier, history._asdict()
    model.__dict__.pop("_learned", None)
    return model
