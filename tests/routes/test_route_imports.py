import graphlib
import pickle

import pytest
from test_imports import IMPORTS

from fastmix import routes


def test_modules_do_not_import_each_other_in_a_circle():
    graph = graphlib.TopologicalSorter()
    for module, names in IMPORTS.items():
        if module.startswith("fastmix.routes"):
            graph.add(module, *(name.rpartition(".")[0] for name in names))
    order = list(graph.static_order())  # raises CycleError
    assert order.index("fastmix.routes._destinations.tracker") < order.index(
        "fastmix.routes._model"
    )


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("_evaluation", "Evaluation"),
        ("_model", "RouteModel"),
        ("_modes", "ModeClassifier"),
        ("_road_map", "RoadMap"),
        ("_trip", "Trip"),
    ],
)
def test_classes_are_found_where_old_pickles_name_them(module, name):
    assert pickle.loads(f"cfastmix.routes.{module}\n{name}\n.".encode()) is getattr(routes, name)
