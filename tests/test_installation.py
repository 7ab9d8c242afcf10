"""What a user meets without a build, or without the extras."""

import shutil
import subprocess
import sys
from pathlib import Path

import fastmix

WITHOUT_EXTRAS = """
import sys
from importlib.machinery import PathFinder

EXTRAS = "dask distributed h3 jinja2 matplotlib osmium pandas python_calamine tqdm".split()
EXTRAS += ["fitdecode", "pynmea2"]

class Finder(PathFinder):
    @classmethod
    def find_spec(cls, name, *arguments):
        return None if name in EXTRAS else super().find_spec(name, *arguments)

sys.meta_path[sys.meta_path.index(PathFinder)] = Finder

import importlib, pkgutil
import numpy as np
import fastmix, fastmix.cli

for module in pkgutil.iter_modules(fastmix.__path__):
    if not module.name.startswith("_"):
        importlib.import_module(f"fastmix.{module.name}")
X = np.random.default_rng(0).normal(size=(200, 2)) + np.repeat([0, 9], 100)[:, None]
for model in fastmix.GaussianMixture(2, random_state=0), fastmix.GaussianHMM(2, random_state=0):
    print(np.bincount(model.fit(X).predict(X)))
try:
    fastmix.plot.transition_matrix(model.transmat_)
except ImportError as error:
    print(error)
sys.exit(fastmix.cli.main(["demo"]))
"""


def python(code, folder):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)


def test_an_unbuilt_checkout_says_how_to_build_it(tmp_path):
    binaries = shutil.ignore_patterns("*.so", "*.pyd")
    shutil.copytree(Path(fastmix.__file__).parent, tmp_path / "fastmix", ignore=binaries)
    result = python("import sys; sys.path.insert(0, '.'); import fastmix.hmm", tmp_path)
    assert "kernels are not built" in result.stderr
    assert "pip install -e ." in result.stderr


def test_without_extras_models_fit_and_other_features_name_their_extra(tmp_path):
    result = python(WITHOUT_EXTRAS, tmp_path)
    assert result.stdout.splitlines()[:2] == ["[100 100]"] * 2, result.stderr
    assert 'pip install ".[plot]"' in result.stdout
    assert 'pip install ".[sensors]"' in result.stderr
    assert "Traceback" not in result.stderr
    assert result.returncode == 1
