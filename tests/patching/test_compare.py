"""``fastmix run --compare`` reports what each library gives, and leaves the program alone."""

import inspect
import os
import re
import signal
import subprocess
import sys
import tempfile
from importlib import import_module

import hmmlearn.hmm
import numpy as np
import pytest
import sklearn.mixture

import fastmix
from fastmix._patching.comparison.replay import count_agreeing
from fastmix._patching.counterparts import MODULES

DATA = """
import numpy as np
X = np.random.default_rng(0).normal(np.repeat([0, 2, 5, 2, 0, 5], 50)[:, None], size=(300, 2))
"""
PROGRAM = f"""{DATA}
import contextlib
import joblib
from hmmlearn import hmm, vhmm
from sklearn.base import clone
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline

np.random.seed(1)
GaussianMixture(4, init_params="random", max_iter=2, verbose=1).fit(X)  # unseeded
for k in (2, 3):
    GaussianMixture(k, random_state=0).fit_predict(X[: 100 * k])  # loop
make_pipeline(GaussianMixture(2, random_state=0)).fit(X)  # pipeline
hmm.GaussianHMM(4, random_state=1).fit(X, [100, 200])  # default
hmm.GaussianHMM(4, random_state=1, n_iter=1000).fit(X, [100, 200])  # given
clone(hmm.GaussianHMM(4, random_state=1)).fit(X, [100, 200])  # clone
started = hmm.GaussianHMM(2, "full", init_params="st", n_iter=1, random_state=0)
started.means_, started.covars_ = np.array([[0, 0], [4, 4]]), np.array([np.eye(2)] * 2)
started.fit(X)  # started
vhmm.VariationalGaussianHMM(2, n_iter=5, random_state=0).fit(X)  # variational
hmm.GaussianHMM(2, missing="marginalize").fit(np.where(X > 6, np.nan, X))  # gaps
with contextlib.suppress(ValueError):
    hmm.MultinomialHMM(2).fit((X[:, :1] > 2).astype(int))  # refused

class Tempered(hmm.GaussianHMM):
    def _compute_log_likelihood(self, X):
        return super()._compute_log_likelihood(X) / 2

Tempered(2, n_iter=2).fit(X)  # subclass

def work(seed):
    return GaussianMixture(2, random_state=seed).fit(X).n_iter_  # worker

print(joblib.Parallel(2)(map(joblib.delayed(work), range(3))), np.random.random())
GaussianMixture(400).fit(X)  # failing
"""
exec(DATA, namespace := {})
X = namespace["X"]


def run(*words, **options):
    command = [sys.executable, "-m", "fastmix", "run", *words]
    return subprocess.run(command, capture_output=True, text=True, **options)


@pytest.fixture(scope="module")
def script(tmp_path_factory):
    path = tmp_path_factory.mktemp("program") / "script.py"
    path.write_text(PROGRAM)
    return path


@pytest.fixture(scope="module")
def compared(script, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("scratch")
    # joblib fails if its own folder has letters outside ASCII, as the scratch folder may.
    folders = {"TMPDIR": str(scratch), "JOBLIB_TEMP_FOLDER": tempfile.gettempdir()}
    done = run("--compare", str(script), env=os.environ | folders)
    assert not list(scratch.iterdir())
    return done


def row(done, comment):
    lines = enumerate(PROGRAM.splitlines(), 1)
    (number,) = (number for number, line in lines if line.endswith(f"# {comment}"))
    (found,) = re.findall(rf"^script\.py:{number} +(.*)", done.stderr, re.MULTILINE)
    names = [
        "model",
        "fits",
        "shape",
        "K",
        "our_time",
        "their_time",
        "ratio",
        "ours",
        "theirs",
        "labels",
        "note",
    ]
    return dict(zip(names, re.split(" {2,}", found), strict=False))


def test_output_warnings_traceback_random_numbers_and_status_are_unchanged(script, compared):
    plain = run(str(script))
    assert "ConvergenceWarning" in plain.stderr
    assert (compared.returncode, compared.stdout) == (1, plain.stdout)
    assert compared.stderr.startswith(f"{plain.stderr}fastmix: repeating")


def test_a_call_site_totals_its_fits(compared):
    found = row(compared, "loop")
    assert (found["fits"], found["shape"], found["K"]) == ("2", "200-300 x 2", "2-3")
    for column, library in (("ours", fastmix), ("theirs", sklearn.mixture)):
        samples = {k: X[: 100 * k] for k in (2, 3)}
        fits = {k: library.GaussianMixture(k, random_state=0).fit(x) for k, x in samples.items()}
        total = sum(fits[k].score_samples(x).sum() for k, x in samples.items())
        assert float(found[column]) == pytest.approx(total / 500, abs=6e-5)


@pytest.mark.parametrize(
    ("comment", "n_fits"), [("pipeline", 1), ("worker", 3), ("variational", 1)]
)
def test_fits_count_at_the_programs_own_line(compared, comment, n_fits):
    found = row(compared, comment)
    assert int(found["fits"]) == n_fits
    assert "note" not in found


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_peer_draws_the_random_numbers_that_it_would_have(compared):
    seeded = np.random.RandomState(1)
    model = sklearn.mixture.GaussianMixture(
        4, init_params="random", max_iter=2, random_state=seeded
    )
    found = row(compared, "unseeded")
    assert float(found["theirs"]) == pytest.approx(model.fit(X).score(X), abs=6e-5)
    assert found["labels"] == "100.0%"


def test_the_peer_keeps_its_own_defaults(compared):
    for comment, settings in (("default", {}), ("clone", {}), ("given", {"n_iter": 1000})):
        model = hmmlearn.hmm.GaussianHMM(4, random_state=1, **settings).fit(X, [100, 200])
        expected = model.score(X, [100, 200]) / len(X)
        assert float(row(compared, comment)["theirs"]) == pytest.approx(expected, abs=6e-5)
    assert row(compared, "default")["theirs"] != row(compared, "given")["theirs"]


def test_the_peer_starts_from_the_assigned_parameters(compared):
    model = hmmlearn.hmm.GaussianHMM(2, "full", init_params="st", n_iter=1, random_state=0)
    model.means_, model.covars_ = np.array([[0, 0], [4, 4]]), np.array([np.eye(2)] * 2)
    expected = model.fit(X).score(X) / len(X)
    assert float(row(compared, "started")["theirs"]) == pytest.approx(expected, abs=6e-5)


@pytest.mark.parametrize(
    ("comment", "reason", "has_own_figures"),
    [
        ("gaps", "hmmlearn failed: ValueError: Input contains NaN", True),
        ("subclass", "a subclass overrides _compute_log_likelihood", False),
        ("failing", "fastmix failed: ValueError", False),
    ],
)
def test_a_row_says_why_a_fit_was_not_compared(compared, comment, reason, has_own_figures):
    found = row(compared, comment)
    assert found["note"].startswith(f"1 not compared ({reason}")
    assert (found["ours"] != "-", found["theirs"]) == (has_own_figures, "-")


def test_a_fit_that_fastmix_refuses_is_still_tried_with_the_peer(compared):
    assert row(compared, "refused")["shape"] == "300 x 1"
    assert row(compared, "refused")["note"].endswith("; hmmlearn did not fail)")
    assert "; scikit-learn failed: ValueError" in row(compared, "failing")["note"]


def test_an_absent_peer_is_reported_for_a_program_that_imports_fastmix(tmp_path):
    (tmp_path / "hmmlearn.py").write_text("raise ModuleNotFoundError(name='hmmlearn')")
    code = f"{DATA}import fastmix; fastmix.GaussianHMM(2).fit(X); raise SystemExit(7)"
    done = run("--compare", "-c", code, env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert done.returncode == 7
    assert re.search(r"<string>:4 +GaussianHMM .*\(hmmlearn is not installed\)", done.stderr)


@pytest.mark.skipif(os.name != "posix", reason="Windows has no such signals")
def test_a_signal_reaches_the_program_and_becomes_the_status():
    code = "import os, signal, time; os.kill(os.getppid(), signal.SIGTERM); time.sleep(30)"
    done = run("--compare", "-c", f"import time; time.sleep(0.5); {code}")
    assert (done.returncode, done.stderr) == (-signal.SIGTERM, "")


def test_a_program_without_fits_says_so():
    done = run("--compare", "--no-search", "-c", "print(1)")
    assert (done.returncode, done.stdout) == (0, "1\n")
    assert "nothing to compare" in done.stderr


@pytest.mark.parametrize("name", ["sklearn.mixture", "hmmlearn.hmm", "hmmlearn.vhmm"])
def test_only_n_iter_has_a_default_that_could_be_mistaken_for_a_choice(name):
    for model in MODULES[name].names:
        ours, theirs = (
            inspect.signature(getattr(import_module(module), model)).parameters
            for module in (MODULES[name].source, name)
        )
        differing = {key for key in theirs if ours[key].default not in (None, theirs[key].default)}
        assert differing <= {"n_iter"}


def test_labels_are_matched_one_to_one():
    assert count_agreeing(np.array([0, 0, 1, 1, 2]), np.array([2, 2, 0, 0, 1])) == 5
    assert count_agreeing(np.array([0, 0, 1, 1, 1]), np.zeros(5, int)) == 3
