"""Threads, fork, Ctrl-C and instruction sets."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from model_cases import MODELS, STRICT, assert_parameters, each, levels, random_case, unfitted
from numpy.testing import assert_equal

import fastmix
from fastmix._kernels import AVAILABLE, INSTRUCTION_SET

pytestmark = STRICT
posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and POSIX signals")


def python(*arguments, **environment):
    command, environment = [sys.executable, *arguments], os.environ | environment
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)


def config(capsys):
    fastmix.show_config()
    return capsys.readouterr().out


@each(MODELS)
def test_results_are_identical_for_any_number_of_threads(cls):
    X = levels(cls, n=70_000, d=4, gap=2.0)[0]
    results = []
    for n_threads in (1, 2, 5):
        with fastmix.threads(n_threads):
            model = unfitted(cls, 7, n_iter=2).fit(X, [40_000, *[30] * 1000])
            results.append((model.score(X), model.predict_proba(X), model.predict(X)))
    assert_equal(results[1:], results[:1] * 2)


def test_the_number_of_threads(monkeypatch, capsys):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    with fastmix.threads(7):
        assert "threads: 7" in config(capsys)
    assert "threads: 3" in config(capsys)
    monkeypatch.setenv("OMP_NUM_THREADS", "")
    assert 1 <= int(config(capsys).split("threads: ")[1].split()[0]) <= os.cpu_count()
    with pytest.raises(ValueError, match="n_threads"), fastmix.threads(0):
        pass


def test_small_inputs_start_no_threads():
    before = threading.active_count()
    with fastmix.threads(before + 5):
        for cls in MODELS:
            unfitted(cls, n_iter=2).fit(levels(cls)[0]).predict(levels(cls)[0])
    assert threading.active_count() == before


@each([fastmix.GaussianMixture, fastmix.GaussianHMM])
def test_calls_from_python_threads(cls):
    X = levels(n=60_000, d=6, gap=2.0)[0]
    shared = unfitted(cls, 6, n_iter=2).fit(X)
    with ThreadPoolExecutor(4) as pool:
        fits = pool.map(lambda _: unfitted(cls, 6, n_iter=2).fit(X), range(4))
        assert set(pool.map(shared.score, [X] * 8)) == {shared.score(X)}
        for model in fits:
            assert_parameters(model, shared, 0)


def test_an_error_in_one_task_reaches_the_caller_and_spares_the_pool():
    model, X = random_case(fastmix.GaussianHMM, n=300_000)
    with fastmix.threads(3):
        score = model.score(X)
        with pytest.raises(ValueError, match="NaN at row 300000"):
            model.score(np.vstack([X, [[np.nan] * 3]]))
        assert model.score(X) == score


def test_calls_leave_denormal_numbers_working():
    model, X = random_case(fastmix.GaussianHMM)
    model.fit(X).stream().update(X)
    with pytest.raises(ValueError, match="NaN"):
        model.score(X * np.nan)
    assert np.float64(1e-300) * 1e-15 * 1e15 > 0


@posix
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_gets_threads_of_its_own():
    model, X = random_case(fastmix.GaussianHMM, n=300_000)
    with fastmix.threads(2):
        score = model.score(X)
        if (child := os.fork()) == 0:
            try:
                signal.alarm(60)
                os._exit(0 if model.score(X) == score and threading.active_count() == 2 else 1)
            finally:
                os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


INTERRUPTED = """
import os, signal, threading, time
import numpy as np
import fastmix

signal.signal(signal.SIGINT, signal.default_int_handler)
endless = np.lib.stride_tricks.sliding_window_view(np.sin(np.arange(3_900_000)), 30)
small = np.random.default_rng(0).normal(size=(900, 30))
for n_threads, model in [
    (1, fastmix.GaussianMixture(100, max_iter=1, warm_start=True)),
    (2, fastmix.GaussianMixture(100, max_iter=1, warm_start=True)),
    (2, fastmix.GaussianHMM(300, n_iter=1, init_params="")),
]:
    score = model.fit(small).score(small)
    began = time.process_time()
    threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        with fastmix.threads(n_threads):
            model.fit(endless)
    except KeyboardInterrupt:
        time.sleep(0.5)
        spent = time.process_time()
        time.sleep(0.2)
        print(spent - began < 3, time.process_time() - spent < 0.05, model.score(small) == score)
"""


@posix
def test_ctrl_c_stops_every_thread_and_leaves_the_model():
    """Left alone, each fit would use far more than three seconds of processor time."""
    result = python("-c", INTERRUPTED)
    assert result.stdout.split() == ["True"] * 9, result.stderr


@pytest.mark.parametrize("name", [name for name in AVAILABLE if name != INSTRUCTION_SET])
def test_the_kernels_of_each_other_instruction_set(name):
    code = "import fastmix, pytest, sys; fastmix.show_config(); sys.exit(pytest.main(sys.argv[1:]))"
    kernels = Path(__file__).parents[1] / "kernels"
    result = python("-c", code, "-qx", "-p", "no:cacheprovider", str(kernels), FASTMIX_ISA=name)
    assert result.returncode == 0, result.stdout
    assert f"instruction set: {name} " in result.stdout


def test_an_unknown_instruction_set():
    assert (
        "'mmx', which fastmix does not know"
        in python("-c", "import fastmix.mixture", FASTMIX_ISA="mmx").stderr
    )


def test_an_instruction_set_that_the_processor_lacks():
    code = """
import importlib.machinery, sys, types
cpu = sys.modules["fastmix._kernels.cpu"] = types.ModuleType("cpu")
cpu.__spec__ = importlib.machinery.ModuleSpec("cpu", None)
cpu.instruction_sets = lambda: ["baseline"]
import fastmix.mixture
"""
    error = python("-c", code, FASTMIX_ISA="avx512").stderr
    assert "'avx512', which this processor or build lacks" in error
    assert "choose one of: baseline." in error


@posix
def test_signal_handlers_run_with_ordinary_arithmetic():
    X = np.random.default_rng(0).normal(size=(200_000, 30))
    model = fastmix.GaussianMixture(20, init_params="random_from_data", max_iter=0).fit(X[:2000])
    smallest, halves = sys.float_info.min, []
    before = signal.signal(signal.SIGPROF, lambda *_: halves.append(smallest / 2))
    signal.setitimer(signal.ITIMER_PROF, 0.001, 0.001)
    try:
        with fastmix.threads(1):
            model.score(X)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)
    assert min(halves) > 0
