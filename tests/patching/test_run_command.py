"""``fastmix run`` behaves as ``python`` does, and the patch reaches worker processes."""

import json
import os
import subprocess
import sys

import joblib
import pytest

import fastmix
from fastmix._patching.workers import patched_environment
from fastmix.cli import main

DESCRIBE = """
import json, sys
spec = __spec__ and __spec__.name
print(json.dumps([sys.argv, sys.path, __name__, __file__, spec, "numpy" in sys.modules]))
if "fail" in sys.argv:
    raise ValueError("on purpose")
sys.exit(7)
"""

WORKERS = """
import json, multiprocessing, joblib

def library():
    from hmmlearn.hmm import GaussianHMM
    return GaussianHMM.__module__.partition(".")[0]

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        found = [pool.apply(library)]
    found += joblib.Parallel(2)([joblib.delayed(library)()])
    from sklearn.mixture._gaussian_mixture import GaussianMixture
    found.append(GaussianMixture.__module__.partition(".")[0])
    import fastmix
    fastmix.unpatch()
    print(json.dumps([*found, library()]))
"""


def python(*arguments, **environment):
    environment = os.environ | environment | {"PYTHONIOENCODING": "utf-8"}
    done = subprocess.run(
        [sys.executable, *arguments], capture_output=True, encoding="utf-8", env=environment
    )
    return done.returncode, done.stdout.splitlines(), done.stderr.splitlines()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONIOENCODING", "utf-8")  # which is how capfd reads
    (tmp_path / "my tools").mkdir()
    for path in ("describe.py", "my tools/describe.py"):
        (tmp_path / path).write_text(DESCRIBE)
    return tmp_path


@pytest.mark.parametrize(
    "words",
    [
        ["my tools/describe.py", "--", "-h", "", 'a "b"', "-m", "x"],
        ["my tools/describe.py", "fail"],
        ["-m", "describe", "--help"],
        ["-c", "raise SystemExit('a message')"],
        ["absent.py"],
        ["-m", "absent"],
    ],
)
def test_program_cannot_tell_it_from_python(words, folder, capfd):
    status = main(["run", *words])
    out, error = capfd.readouterr()
    assert status != 0
    assert (status, out.splitlines(), error.splitlines()) == python(*words)


def test_the_command_patches_the_program_and_its_workers(folder):
    (folder / "workers.py").write_text(WORKERS)
    status, out, error = python("-m", "fastmix", "run", "workers.py")
    assert status == 0, error
    assert json.loads(out[0]) == ["fastmix", "fastmix", "fastmix", "hmmlearn"]


@pytest.mark.parametrize("words", [[], ["-I", "describe.py"]])
def test_command_needs_a_program_and_takes_no_other_options(words, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["run", *words])
    assert "error:" in capsys.readouterr().err


def test_users_own_sitecustomize_still_runs(folder, monkeypatch):
    (folder / "sitecustomize.py").write_text("print('mine')")
    monkeypatch.setenv("PYTHONPATH", str(folder))
    assert python("-c", "pass", **patched_environment()) == (0, ["mine"], [])


def test_dependency_checks_pass_before_the_first_import():
    code = """
import importlib.metadata, importlib.util, sys
sys.path[:] = [path for path in sys.path if not path.endswith("-packages")]
print(importlib.util.find_spec("hmmlearn").name, importlib.metadata.version("hmmlearn"))
"""
    assert python("-c", code, **patched_environment()) == (0, ["hmmlearn 0.3.3"], [])
    # The same fails in another environment's Python, which the patch leaves alone.
    assert python("-c", code, **patched_environment() | {"FASTMIX_PATCH": "elsewhere"})[0] == 1


def test_joblib_does_not_reuse_workers_from_before_a_change():
    def is_patched():
        return "FASTMIX_PATCH" in os.environ

    def in_worker():
        return joblib.Parallel(2)([joblib.delayed(is_patched)()])[0]

    assert not in_worker()
    fastmix.patch()
    assert in_worker()
    fastmix.unpatch()
    assert not in_worker()


def loaded_by(code, **environment):
    status, out, error = python("-c", f"{code}\nimport sys; print(*sys.modules)", **environment)
    assert status == 0, error
    return set(out[-1].split())


def test_the_help_and_the_launcher_load_no_numerical_library():
    code = """
from contextlib import suppress
from fastmix.cli import main
main(["run", "-c", "pass"])
with suppress(SystemExit):
    main(["--help"])
"""
    assert not loaded_by(code) & {"numpy", "joblib"}


@pytest.mark.parametrize(
    ("code", "needed", "unneeded"),
    [
        ("import fastmix", "fastmix._patching.patch", {"numpy", "joblib"}),
        ("import sklearn.mixture", "fastmix.mixture", {"fastmix.hmm", "fastmix.base", "hmmlearn"}),
        ("import hmmlearn.hmm", "fastmix.hmm", {"fastmix.mixture", "sklearn.mixture"}),
    ],
)
def test_a_patched_program_loads_only_what_it_imports(code, needed, unneeded):
    loaded = loaded_by(code, **patched_environment())
    assert needed in loaded
    assert not loaded & unneeded


def test_specs_locate_the_packages_files_and_leave_the_patch_waiting():
    code = """
import importlib.util, pkgutil
for name in ("hmmlearn", "sklearn.mixture", "fastmix"):
    spec = importlib.util.find_spec(name)
    print(spec.origin, spec.submodule_search_locations, len(spec.loader.get_source(name)))
print(len(pkgutil.get_data("hmmlearn", "hmm.py")))
from sklearn.mixture import GaussianMixture
print(GaussianMixture.__module__.partition(".")[0])
"""
    (_, plain, _), (_, patched, error) = (
        python("-c", code),
        python("-m", "fastmix", "run", "-c", code),
    )
    assert patched == [*plain[:4], "fastmix"], error


def test_a_missing_hmmlearn_is_provided_when_it_is_imported():
    code = """
import sys
from importlib.machinery import PathFinder
find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *rest: None if name == "hmmlearn" else find(name, *rest)
from hmmlearn.hmm import GaussianHMM
print(GaussianHMM.__module__.partition(".")[0], "hmmlearn._hmmc" in sys.modules)
"""
    assert python("-c", code, **patched_environment()) == (0, ["fastmix False"], [])


SEARCHES = """
import multiprocessing, fastmix

def allows_search():
    from fastmix import _unedited
    return _unedited.allows_search

if __name__ == "__main__":
    fastmix.patch()
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(allows_search(), pool.apply(allows_search))
"""


@pytest.mark.parametrize(
    ("options", "expected"), [([], "True True"), (["--no-search"], "False False")]
)
def test_no_search_reaches_the_program_and_its_workers(options, expected, folder):
    (folder / "searches.py").write_text(SEARCHES)
    status = python("-m", "fastmix", "run", *options, "searches.py", "--no-search")
    assert status == (0, [expected], [])


def test_joblib_workers_follow_a_change_of_the_search():
    def allows_search():
        from fastmix import _unedited

        return _unedited.allows_search

    for search in (True, False):
        fastmix.patch(search=search)
        assert joblib.Parallel(2)([joblib.delayed(allows_search)()]) == [search]
