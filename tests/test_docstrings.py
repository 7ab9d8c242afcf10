"""``help()`` on a public class describes every parameter, and shows an example that works."""

import dataclasses
import doctest
import importlib
import inspect
import re

import pytest
from test_imports import PUBLIC_MODULES

from fastmix.families import Family

EXPORTED = [
    getattr(module, name)
    for module in map(importlib.import_module, PUBLIC_MODULES)
    for name in module.__all__
]
CLASSES = [value for value in dict.fromkeys(EXPORTED) if inspect.isclass(value)]
FUNCTIONS = [value for value in dict.fromkeys(EXPORTED) if inspect.isfunction(value)]
# Users receive these from a method, and never call their constructors.
RESULTS = {"Analysis", "Prediction", "StateStream", "Stream", "Tracker"}

# numpydoc's "first, second : type", above an indented description.
ENTRY = re.compile(r"^(\w+(?:, \w+)*) : (.+)\n    \S", re.MULTILINE)


def name_of(value):
    return value.__name__


def described(cls):
    """Return the type that the class's own docstring gives to each name that it describes."""
    entries = ENTRY.findall(inspect.cleandoc(cls.__doc__))
    return {name: kind for names, kind in entries for name in names.split(", ")}


def parameters_of(cls):
    parameters = dict(inspect.signature(cls).parameters)
    if issubclass(cls, Family):
        # Fields that are left out of the repr are for the drop-in classes to set.
        return {
            field.name: parameters[field.name] for field in dataclasses.fields(cls) if field.repr
        }
    return parameters


@pytest.mark.parametrize("cls", [c for c in CLASSES if c.__name__ not in RESULTS], ids=name_of)
def test_class_describes_every_parameter_with_its_true_default(cls):
    kinds = described(cls)
    for name, parameter in parameters_of(cls).items():
        assert name in kinds
        if stated := re.search(r"default=(.+)", kinds[name]):
            assert eval(stated[1]) == parameter.default, name


@pytest.mark.parametrize(
    "value", CLASSES + [f for f in FUNCTIONS if ">>>" in f.__doc__], ids=name_of
)
def test_example_gives_what_it_shows(value, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(value.__doc__, {}, value.__name__, None, 0)
    results = doctest.DocTestRunner(verbose=False).run(example)
    assert results.attempted
    assert not results.failed
