"""Make the README the site's front page, and its tables of pages the site's navigation."""

import re
import shutil

from sphinx.application import Sphinx

_TABLE = re.compile(r"^\| (.+?) \|.*\n\|[-| ]+\n((?:\|.*\n)+)", re.MULTILINE)
_PAGE = re.compile(r"^\| \[(.+?)\]\((.+?)\.md\)", re.MULTILINE)


def add_navigation(app: Sphinx, name: str, source: list[str]) -> None:
    """Add a section for each table whose rows begin with links, under its first heading."""
    if name != app.config.root_doc:
        return
    for caption, rows in _TABLE.findall(source[0]):
        entries = "".join(f"{title} <{page}>\n" for title, page in _PAGE.findall(rows))
        if entries:
            source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{entries}```\n"


def copy_front_page(app: Sphinx, error: Exception | None) -> None:
    """Give the front page the name that web servers look for."""
    if error is None and app.builder.name == "html":
        shutil.copy(app.outdir / f"{app.config.root_doc}.html", app.outdir / "index.html")


def setup(app: Sphinx) -> None:
    """Register the extension."""
    app.connect("source-read", add_navigation)
    app.connect("build-finished", copy_front_page)
