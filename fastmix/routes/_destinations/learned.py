"""The tables that follow from a fitted model."""

from functools import cached_property

from fastmix.routes._destinations.atlas import Atlas
from fastmix.routes._destinations.chain import LegChain
from fastmix.routes._destinations.legs import Legs
from fastmix.routes._modes import ModeClassifier
from fastmix.routes._road_map import RoadMap


class Learned:
    """All that following a trip needs. It is rebuilt on loading, not saved."""

    def __init__(self, legs: Legs, classifier: ModeClassifier, road_map: RoadMap | None) -> None:
        self.legs, self.classifier, self.road_map = legs, classifier, road_map
        self.chain = LegChain(legs, n_modes=len(classifier.modes_))

    @cached_property
    def atlas(self) -> Atlas:
        """The roads as a graph, which many uses never need."""
        return Atlas(self.legs, smooth=self.road_map is None)
