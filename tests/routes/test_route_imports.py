import graphlib

from test_imports import IMPORTS


def test_modules_do_not_import_each_other_in_a_circle():
    graph = graphlib.TopologicalSorter()
    for module, names in IMPORTS.items():
        if module.startswith("fastmix.routes"):
            graph.add(module, *(name.rpartition(".")[0] for name in names))
    order = list(graph.static_order())  # raises CycleError
    assert order.index("fastmix.routes._destinations.tracker") < order.index(
        "fastmix.routes._model"
    )
