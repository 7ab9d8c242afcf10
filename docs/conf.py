"""The manual as a site. From the project's root: ``sphinx-build -W -c docs . build/manual``.

The root is the source folder, so that the same relative links work here and on GitHub.
"""

import sys
from pathlib import Path

import fastmix

sys.path.insert(0, str(Path(__file__).parent / "_sphinx"))

project = "fastmix"
release = fastmix.__version__

extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "numpydoc",
    "navigation",
    "reference",
]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/**", "examples/*.md"]
exclude_patterns = [".*", "build"]

myst_heading_anchors = 4
smartquotes = False  # most quotes in the docstrings are Python strings

default_role = "py:obj"
autodoc_typehints = "none"  # the docstrings give the types, with their shapes
autosummary_generate = False  # reference.py writes the pages
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"fastmix {release}"
html_copy_source = False
html_show_copyright = False
html_static_path = ["_sphinx/manual.css"]
html_css_files = ["manual.css"]
