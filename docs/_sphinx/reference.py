"""Write the reference: a page for each public module, and for each name in its ``__all__``."""

import dataclasses
import importlib
import inspect
import pkgutil
import shutil
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

from sphinx.application import Sphinx
from sphinx.config import Config

import fastmix
from fastmix.families import Family, Real

FOLDER = Path(__file__).parents[1] / "reference"
INTERNAL_MODULES = {"cli", "model", "structures"}
# What the author of a family writes. A family's other methods are for the engine.
FAMILY_MEMBERS = [
    "layout",
    "log_density",
    "statistics",
    "update",
    "support",
    "start",
    "features",
    "sampler",
    "marginal",
    "gradient",
]


def public_modules() -> list[ModuleType]:
    """Return fastmix, and then its public modules."""
    names = [
        module.name
        for module in pkgutil.iter_modules(fastmix.__path__)
        if not module.name.startswith("_") and module.name not in INTERNAL_MODULES
    ]
    return [fastmix, *(importlib.import_module(f"fastmix.{name}") for name in names)]


def exported(module: ModuleType) -> dict[str, object]:
    """Return the module's public classes and functions, by their full names."""
    values = {f"{module.__name__}.{name}": getattr(module, name) for name in sorted(module.__all__)}
    return {name: value for name, value in values.items() if callable(value)}


def members_of(cls: type) -> list[str]:
    """Return the methods and properties that fastmix gives to a class, for its users."""
    if issubclass(cls, (Family, Real)):
        return FAMILY_MEMBERS if cls is Family else []
    members = []
    for name, member in inspect.getmembers(cls):
        function = getattr(member, "fget", None) or getattr(member, "func", member)
        is_ours = inspect.isfunction(function) and function.__module__.startswith("fastmix")
        if is_ours and not name.startswith("_"):
            members.append(name)
    return members


def signature_of(cls: type) -> str:
    """Return a family's signature without the fields that only the drop-in classes set."""
    if not issubclass(cls, Family):
        return ""  # autodoc finds it
    parameters = inspect.signature(cls).parameters
    shown = [
        parameters[field.name].replace(annotation=inspect.Parameter.empty)
        for field in dataclasses.fields(cls)
        if field.repr
    ]
    return str(inspect.Signature(shown))


def directive(head: str, lines: Iterable[str] = (), options: Iterable[str] = ()) -> str:
    """Return a reStructuredText directive."""
    body = "".join(f"   {line}\n" for line in [*options, "", *lines])
    return f".. {head}\n{body}\n"


def table_of(names: Iterable[str]) -> str:
    """Return a table of links to `names`, with the first line of each one's docstring."""
    return directive("autosummary::", names, [":nosignatures:"])


def describe_members(cls: type) -> str:
    """Return a table of a class's methods and properties, followed by their docstrings."""
    members = members_of(cls)
    if not members:
        return ""
    text = directive("rubric:: Methods and properties")
    text += table_of(f"~{cls.__name__}.{member}" for member in members)
    for member in members:
        kind = "method" if callable(getattr(cls, member)) else "property"
        text += directive(f"auto{kind}:: {member}")
    return text


def write_page(module: str, name: str, title: str, body: str) -> None:
    """Write one page of the reference."""
    # A folder for each module, since fastmix.HMM and fastmix.hmm are one file name on macOS.
    path = FOLDER / module / f"{name}.rst"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{title}\n{'=' * len(title)}\n\n{body}", "utf-8")


def write_object(full_name: str, value: object) -> None:
    """Write the page of a class or a function."""
    module, _, name = full_name.rpartition(".")
    body = directive(f"currentmodule:: {module}")
    if inspect.isclass(value):
        members = describe_members(value).splitlines()
        body += directive(f"autoclass:: {name}{signature_of(value)}", members)
    else:
        body += directive(f"autofunction:: {name}")
    write_page(module, name, name, body)


def write_reference(app: Sphinx, config: Config) -> None:
    """Replace the reference's pages."""
    shutil.rmtree(FOLDER, ignore_errors=True)
    modules = public_modules()
    # What fastmix re-exports has its page under the later module.
    homes = {value: name for module in modules for name, value in exported(module).items()}
    for value, name in homes.items():
        write_object(name, value)
    for module in modules:
        inside = f"{module.__name__}."
        names = [homes[value].removeprefix(inside) for value in exported(module).values()]
        own_pages = [name for name in names if "." not in name]
        body = directive(f"automodule:: {module.__name__}")
        body += table_of(f"~{name}" for name in names)
        body += directive("toctree::", own_pages, [":hidden:"])
        write_page(module.__name__, "index", module.__name__, body)


def list_modules(app: Sphinx, name: str, source: list[str]) -> None:
    """Put the table of modules on the API page, where a comment marks its place."""
    if name == "docs/api":
        names = [module.__name__ for module in public_modules()]
        pages = directive("toctree::", [f"reference/{name}/index" for name in names], [":hidden:"])
        listing = f"```{{eval-rst}}\n{table_of(names)}{pages}```"
        source[0] = source[0].replace("<!-- modules -->", listing)


def setup(app: Sphinx) -> None:
    """Register the extension."""
    app.connect("config-inited", write_reference)
    app.connect("source-read", list_modules)
