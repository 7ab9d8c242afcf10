"""The manual's code runs, its tutorials show true results, and its links lead somewhere."""

import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import fastmix
from fastmix import families

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.md")])
TUTORIALS = sorted(ROOT.glob("docs/tutorials/*.md"))
EXAMPLES = sorted(ROOT.glob("examples/*.py"))

FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
DECIMAL = re.compile(r"-?\d+\.\d+")


def python_of(page):
    """Return the page's Python blocks as one program, with the page's line numbers."""
    text, program = page.read_text("utf-8"), ""
    for block in FENCE.finditer(text):
        if block[1] == "python":
            program += "\n" * (text.count("\n", 0, block.start(2)) - program.count("\n")) + block[2]
    return program


def prose_of(page):
    return FENCE.sub("", page.read_text("utf-8"))


def links_of(page):
    """Return each relative link's file and anchor."""
    targets = re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", prose_of(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in targets]


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def name_of(path):
    return path.name


@pytest.fixture
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    yield tmp_path
    plt.close("all")


@pytest.mark.parametrize("page", [page for page in PAGES if python_of(page)], ids=name_of)
def test_code_of_page_runs(page, empty_folder):
    exec(compile(python_of(page), page, "exec"), {"__name__": "__main__"})


def test_models_that_replace_other_packages_calls_can_be_fitted():
    random = np.random.default_rng(0)
    person, t = np.divmod(np.arange(120), 4)
    table = pd.DataFrame({"id": person, "t": t, "age": person % 7, "n": 6})
    table[["x", "y", "z", "angle"]] = random.normal(size=(120, 4))
    table[["a", "b", "count"]] = random.integers(3, size=(120, 3))
    table[["yes", "no"]] = random.integers(2, size=(120, 2))
    table["step"] = random.exponential(size=120)
    names = vars(families) | {"Mixture": fastmix.Mixture, "HMM": fastmix.HMM, "Q": 1 - np.eye(2)}

    calls = re.findall(r"`((?:Mixture|HMM)\(.*)` \|", prose_of(ROOT / "docs/specialists.md"))
    assert len(calls) > 20
    for call in calls:
        model = eval(call, names).set_params(search=False, tol=1, random_state=0)
        assert np.isfinite(model.fit(table).log_likelihood_), call


@pytest.mark.parametrize("page", TUTORIALS, ids=name_of)
def test_tutorial_shows_what_its_code_prints_and_draws(page, empty_folder):
    with_results = runpy.run_path(str(page.with_name("refresh.py")))["with_results"]
    shown, fresh = page.read_text("utf-8"), with_results(page)

    assert DECIMAL.sub("#", fresh).split() == DECIMAL.sub("#", shown).split()
    for new, old in zip(DECIMAL.findall(fresh), DECIMAL.findall(shown), strict=True):
        # Another instruction set can round the last digit the other way.
        last_digit = 10.0 ** -len(old.partition(".")[2])
        assert float(new) == pytest.approx(float(old), abs=1.5 * last_digit)

    drawn = {image.name for image in empty_folder.glob("*.png")}
    assert drawn == {path.name for path, _ in links_of(page) if path.suffix == ".png"}


@pytest.mark.parametrize("example", EXAMPLES, ids=name_of)
def test_example_runs_and_writes_the_files_it_promises(example, empty_folder, capsys):
    description = runpy.run_path(str(example), run_name="__main__")["__doc__"]
    assert capsys.readouterr().out
    for name in re.findall(r"\w+\.(?:png|npz|html)", description):
        assert any(empty_folder.rglob(name)), name


@pytest.mark.parametrize("page", PAGES + TUTORIALS, ids=name_of)
def test_links_of_page_lead_somewhere(page):
    broken = [
        (path, anchor)
        for path, anchor in links_of(page)
        if not path.exists() or (anchor and anchor not in anchors_of(path))
    ]
    assert not broken
