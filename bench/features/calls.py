"""The calls around a fit, other kinds of data, and the applications."""

import io
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from functools import cache, partial
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl

import fastmix
from bench import report
from bench.features import Call, Case, Feature
from bench.features.table import GAPPY, N_STATES, READINGS, simulate
from fastmix import cli, plot
from fastmix.selection import likelihood_ratio_test
from fastmix.sensors import StateDetector, simulate_recording, write_recording

HEADER = ("Call", "Beside", "1e3 rows", "2e5 rows")
_SIZES = (10**3, 2 * 10**5)
_RATE = 50  # of the recordings, so that the larger lasts over an hour


def _rows(n_rows, columns=READINGS):
    return np.ascontiguousarray(simulate(n_rows)[columns])


def _unfitted():
    return fastmix.HMM(N_STATES, missing="marginalize", random_state=0)


@cache
def _folder():
    return tempfile.TemporaryDirectory()  # which lasts until the process ends


def _path(name):
    return Path(_folder().name, name)


def _feature(title, beside, jobs):
    return Feature(title, beside, tuple(Case(n_rows, jobs) for n_rows in _SIZES))


def _method(title, call, convert=lambda X: X, beside="`score`"):
    """Time ``call(model, convert(X))`` on a fitted HMM, without the conversion."""

    def jobs(n_rows):
        X = _rows(n_rows)
        model = _unfitted().fit(X)
        plain = Call(partial(model.score, X))
        return Call(partial(call, model, convert(X))), plain if beside else None

    return _feature(title, beside, jobs)


def _fit(title, arguments):
    """Time a default fit to ``arguments(X)``."""

    def jobs(n_rows):
        X = _rows(n_rows)
        given = arguments(X)
        return Call(lambda: _unfitted().fit(**given)), Call(lambda: _unfitted().fit(X))

    return _feature(title, "`fit`", jobs)


def _mapped(X):
    np.save(_path(f"{len(X)}.npy"), X)
    return {"X": np.load(_path(f"{len(X)}.npy"), mmap_mode="r")}


def _labelled(X):
    labels = _unfitted().fit(X).predict(X)
    return {"X": X, "labels": np.where(np.arange(len(X)) % 20, -1, labels)}


def _frozen(n_rows):
    X, init = _rows(n_rows), {"transitions": 0.97 * np.eye(N_STATES) + 0.01}
    model = _unfitted().set_params(init=init, frozen=["transitions[0, 1]"])
    return Call(partial(model.fit, X)), Call(lambda: _unfitted().fit(X))


def _save_and_load(model, _):
    fastmix.save(model, _path("model.npz"))
    return fastmix.load(_path("model.npz"))


def _draw(model, X):
    figure = report.new_figure()
    plot.signal(X[:, 0], model.predict(X), ax=figure.subplots())
    figure.savefig(io.BytesIO())


def _many(n_rows):
    X = _rows(n_rows)
    windows = np.array_split(X, max(n_rows // 250, 1))
    model = fastmix.GaussianHMM(N_STATES, random_state=0).fit(X).set_params(init_params="")
    return Call(partial(fastmix.fit_many, model, windows)), None


def _bootstrap(n_rows):
    X = _rows(n_rows)
    smaller, larger = (fastmix.Mixture(size, random_state=0) for size in (N_STATES - 1, N_STATES))
    test = partial(likelihood_ratio_test, smaller, larger, X, n_replicates=9, random_state=0)
    return Call(test), Call(partial(larger.fit, X))


def _detector(n_rows):
    X = _rows(n_rows)
    return Call(lambda: StateDetector().fit_predict(X)), Call(lambda: _unfitted().fit(X))


def _command(name, n_rows):
    source = _path(f"{n_rows}.csv")
    write_recording(simulate_recording(n_rows / _RATE, rate=_RATE), source)

    def run():
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()) as errors:
            if cli.main([name, str(source), "--out", str(_path(name)), "--no-progress"]):
                raise ValueError(errors.getvalue())

    return Call(run), Call(partial(pd.read_csv, source))


FEATURES = [
    _method("`score`", fastmix.HMM.score, beside=""),
    *(
        _method(f"`{name}`", getattr(fastmix.HMM, name))
        for name in (
            "predict",
            "predict_proba",
            "filter",
            "score_components",
            "partial_fit",
            "sample_paths",
            "residuals",
            "summary",
            "relative_entropy",
        )
    ),
    _method("`impute`", fastmix.HMM.impute, lambda X: _rows(len(X), GAPPY)),
    _method("`sample`", lambda model, X: model.sample(len(X))),
    _method("`stream`, lag 10", lambda model, X: model.stream(lag=10).update(X)),
    _method(
        "`forecast_observations`, 20 steps",
        partial(fastmix.HMM.forecast_observations, n_steps=20, quantiles=[0.05, 0.95]),
    ),
    _method("`save` and `load`", _save_and_load),
    _method("`plot.signal`, as PNG", _draw),
    _fit("Fit, pandas", lambda X: {"X": pd.DataFrame(X, columns=READINGS)}),
    _fit("Fit, polars", lambda X: {"X": pl.DataFrame(X, schema=READINGS)}),
    _fit("Fit, memory map", _mapped),
    _fit(
        "Fit, Dask in four blocks",
        lambda X: {"X": da.from_array(X, (len(X) // 4, -1)), "lengths": [len(X) // 4] * 4},
    ),
    _fit("Fit, weights", lambda X: {"X": X, "sample_weight": 1 + np.arange(len(X)) % 2}),
    _fit("Fit, 5% labelled", _labelled),
    _feature("Fit, one frozen entry", "`fit`", _frozen),
    _feature("`fit_many`, windows of 250", "", _many),
    _feature("`likelihood_ratio_test`, 9 replicates", "`fit`", _bootstrap),
    _feature("`StateDetector`", "`fit`", _detector),
    _feature("`fastmix states`", "`read_csv`", partial(_command, "states")),
    _feature("`fastmix segment`", "`read_csv`", partial(_command, "segment")),
]
