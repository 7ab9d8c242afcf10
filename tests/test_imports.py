"""Imports point one way, and every public name is documented."""

import ast
import graphlib
import importlib
import inspect
import re
from pathlib import Path

import pytest

import fastmix

ROOT = Path(fastmix.__file__).parents[1]  # the checkout, or where the wheel was installed

# The table of docs/architecture.md. A part may import from its own layer and from earlier ones.
LAYERS = {
    "plumbing": {"_extras", "_io", "_progress", "_public", "_tables", "_unedited"},
    "kernels": {"_kernels"},
    "core": {"_core", "_config"},
    "parts": {"families", "structures"},
    "search": {"_search", "_fit"},
    "estimators": {
        "_estimator",
        "_composed",
        "_reports",
        "_multiswitch",
        "mixture",
        "base",
        "hmm",
        "vhmm",
        "stats",
        "utils",
        "decomposition",
        "_many",
    },
    "tools": {"selection", "plot", "_components", "_patching"},
    "applications": {"sensors", "routes"},
    "command line": {"cli", "__main__"},
}
RANK = {part: rank for rank, parts in enumerate(LAYERS.values()) for part in parts}
# What the layers after the estimators may take from the core: none of it is a model's arithmetic.
SHARED_CORE = (
    "fastmix._core.threads",
    "fastmix._core.validation",
    "fastmix._core.dataset.as_",
    "fastmix._estimator.frames",
    "fastmix._estimator.input.as_readings",
    "fastmix._many.fit_many",
    "fastmix._reports.comparison",
    "fastmix._reports.curves",
    "fastmix._reports.replicates",
    "fastmix._reports.spreads",
    "fastmix._kernels.kernels",  # for the filters of StateDetector
)


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


IMPORTS = {module_name(path): set(imported_names(path)) for path in ROOT.glob("fastmix/**/*.py")}
OWN_IMPORTS = [
    (module, name)
    for module, names in IMPORTS.items()
    for name in names
    if module != "fastmix" and name.startswith("fastmix.")
]
INTERNAL = r"\._|^fastmix\.(cli|structures)\b"
PUBLIC_MODULES = sorted(name for name in IMPORTS if not re.search(INTERNAL, name))


def part_of(name):
    return name.split(".")[1]


def test_every_part_has_a_layer():
    assert {part_of(module) for module in IMPORTS if module != "fastmix"} == set(RANK)


def test_no_part_imports_from_a_later_layer():
    assert [pair for pair in OWN_IMPORTS if RANK[part_of(pair[1])] > RANK[part_of(pair[0])]] == []


def test_parts_do_not_import_each_other_in_a_circle():
    graph = graphlib.TopologicalSorter()
    # Reports read an estimator's tables, and are its methods too.
    together = {"_composed": "_estimator", "_reports": "_estimator"}
    for pair in OWN_IMPORTS:
        importer, imported = (together.get(part_of(name), part_of(name)) for name in pair)
        if importer != imported:
            graph.add(importer, imported)
    order = list(graph.static_order())  # raises CycleError
    assert order.index("_estimator") < order.index("base") < order.index("hmm")


def test_tools_and_applications_use_only_public_names_and_plumbing():
    open_to_all = LAYERS["plumbing"] | LAYERS["tools"]
    private = [
        (module, name)
        for module, name in OWN_IMPORTS
        if RANK[part_of(module)] > RANK["hmm"]
        and part_of(name) not in {part_of(module), *open_to_all}
        and "._" in name
        and not name.startswith(SHARED_CORE)
    ]
    assert private == []


def test_the_peers_models_are_never_imported():
    names = set().union(*IMPORTS.values())
    assert [name for name in names if name.startswith(("hmmlearn", "sklearn.mixture"))] == []


def public_members(module):
    """Yield the module's public classes and functions, and the methods that fastmix gives them."""
    for name in module.__all__:
        if callable(value := getattr(module, name)):
            yield name, value.__doc__
        for attribute, member in inspect.getmembers(value) if inspect.isclass(value) else ():
            function = member.fget if isinstance(member, property) else member
            ours = inspect.isfunction(function) and function.__module__.startswith("fastmix")
            if ours and not attribute.startswith("_"):
                yield f"{name}.{attribute}", inspect.getdoc(member)


@pytest.mark.parametrize("module", PUBLIC_MODULES)
def test_public_names_have_docstrings(module):
    docstrings = dict(public_members(importlib.import_module(module)))
    assert docstrings
    assert [name for name, docstring in docstrings.items() if not docstring] == []


def test_the_packages_lazy_names_are_those_that_type_checkers_see():
    typed = {name for name in IMPORTS["fastmix"] if name.startswith("fastmix.")}
    lazy = {f"fastmix.{source}.{name}" for name, source in fastmix._SOURCES.items()}
    assert typed == lazy | {f"fastmix.{name}" for name in fastmix._MODULES}
    assert set(fastmix.__all__) <= set(dir(fastmix))
    assert fastmix.__getattr__("hmm").GaussianHMM is fastmix.GaussianHMM
    assert not hasattr(fastmix, "absent")
