"""A small example of every model, and the script that keeps one on file.

After adding a model to EXAMPLES, run ``python tests/storage/saved_examples.py``. It writes the
files that are missing. Those that exist stand for users' files, so they never change.
"""

import json
import pickle
import warnings
from collections.abc import Callable
from copy import deepcopy
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone

import fastmix
from fastmix import families, hmm, mixture, routes, sensors, vhmm
from fastmix._io.model_files import FORMAT_VERSION
from fastmix.decomposition import PCA
from fastmix.selection import ModelSelector

FOLDER = Path(__file__).parent
_LARGEST_PICKLE = 60_000  # bytes; the larger models consist of those that are kept

# RandomState's streams are the same in every version of NumPy.
_random = np.random.RandomState(0)
_STATES = np.tile(np.arange(2).repeat(10), 4)[:, None]
REALS = _random.normal(size=(80, 2)) + 3 * _STATES
COUNTS = _random.poisson(2 + 6 * _STATES, size=(80, 2))
SYMBOLS = _random.randint(3, size=(80, 1)) + _STATES
TRIALS = np.c_[SYMBOLS, 3 - SYMBOLS]
MIXED = np.c_[REALS, COUNTS[:, 0], 10 * SYMBOLS]


class Example(NamedTuple):
    fit: Callable  # returns the fitted model
    outputs: Callable  # maps the model to numbers, by name

    def numbers(self, model):
        return {name: np.asarray(found).tolist() for name, found in self.outputs(model).items()}


def _probabilistic(model, X):
    def outputs(fitted):
        found = {"score": fitted.score(X), "posteriors": fitted.predict_proba(X[7:13])}
        if hasattr(fitted, "partial_fit"):
            found["score after a batch"] = deepcopy(fitted).partial_fit(X[5:35]).score(X)
        return found

    return Example(lambda: clone(model).fit(X), outputs)


_STREAM = hmm.SwitchedStream(4, 1 - np.eye(4, dtype=int), n_switches=2)
_FAMILIES = [families.Gaussian([0, 1]), families.Poisson(2), families.Categorical(3)]
_TWO = {"n_components": 2, "random_state": 0}
_PROBABILISTIC = [
    (mixture.GaussianMixture(**_TWO), REALS),
    (mixture.BayesianGaussianMixture(covariance_type="tied", **_TWO), REALS),
    (mixture.StudentMixture(covariance_type="diag", fit_dof=True, **_TWO), REALS),
    (hmm.GaussianHMM(2, "spherical", random_state=np.random.RandomState(0)), REALS),
    (hmm.StudentHMM(covariance_type="full", **_TWO), REALS),
    (hmm.GMMHMM(n_mix=2, **_TWO), REALS),
    (hmm.CategoricalHMM(**_TWO), SYMBOLS),
    (hmm.MultinomialHMM(**_TWO), TRIALS),
    (hmm.PoissonHMM(**_TWO), COUNTS),
    (hmm.MultiswitchHMM(streams=[_STREAM], **_TWO), SYMBOLS),
    (vhmm.VariationalGaussianHMM(**_TWO), REALS),
    (vhmm.VariationalCategoricalHMM(**_TWO), SYMBOLS),
    (fastmix.Mixture(emission=_FAMILIES, **_TWO), MIXED),
    (fastmix.HMM(emission=_FAMILIES, **_TWO), MIXED),
    (ModelSelector(hmm.GaussianHMM(random_state=0), {"n_components": range(1, 3)}), REALS),
]
_REGRESSIONS = [families.Student(0, inputs=[1], lags=1), families.Poisson(2, inputs=[1])]
_OTHER_FAMILIES = [
    families.VonMises(0),
    families.NegativeBinomial(2),
    families.Gamma(3, zero_mass=True),
]
_NAMED = {type(model).__name__: (model, X) for model, X in _PROBABILISTIC} | {
    "HMM-inputs": (
        fastmix.HMM(emission=_REGRESSIONS, transition_inputs=[1], start="stationary", **_TWO),
        MIXED,
    ),
    "HMM-durations": (
        fastmix.HMM(
            emission=_OTHER_FAMILIES,
            durations="negative_binomial",
            allowed=sparse.csr_array(np.ones((2, 2))),
            **_TWO,
        ),
        MIXED,
    ),
    "Mixture-factors": (
        fastmix.Mixture(emission=families.Gaussian(covariance="factor", rank=1), **_TWO),
        MIXED,
    ),
    "Mixture-VEV": (fastmix.Mixture(emission=families.Gaussian(covariance="VEV"), **_TWO), REALS),
}
ROWS = {name: X for name, (_, X) in _NAMED.items()}
EXAMPLES = {name: _probabilistic(model, X) for name, (model, X) in _NAMED.items()}
EXAMPLES["PCA"] = Example(
    lambda: PCA(1, whiten=True).fit(REALS),
    lambda pca: {"scores": pca.transform(REALS[:5]), "variance": pca.variance_along([1, 2])},
)
_FRAME = pd.DataFrame(
    {
        2020: REALS[:, 0],
        "band": pd.cut(REALS[:, 1], 3),
        "day": pd.Timestamp("2020") + pd.to_timedelta(np.arange(len(REALS)) % 3, "D"),
        "one": 1.0,
    }
)
_ON_FRAME = [families.Gaussian(2020, inputs=["band", "one"]), families.Categorical("day")]
EXAMPLES["Mixture-frame"] = Example(
    lambda: fastmix.Mixture(emission=_ON_FRAME, **_TWO).fit(_FRAME),
    lambda model: {"bic": model.bic(_FRAME[_FRAME.columns[::-1]])},
)
_PANEL = pd.DataFrame(
    {
        "level": REALS[:, 0],
        "dose": REALS[:, 1] / 3,
        "count": COUNTS[:, 0] * (np.arange(len(REALS)) % 4 > 0),
        "successes": np.minimum(COUNTS[:, 1], 9),
        "trials": 9 + np.arange(len(REALS)) % 3,
        "exposure": np.sin(np.arange(len(REALS))) / 4,
        "arm": np.resize(list("aab"), len(REALS)),
        "subject": np.arange(len(REALS)) // 5,
        "age": np.sin(np.arange(len(REALS)) // 5),
        "day": np.cumsum(1 + np.arange(len(REALS)) % 3),
    }
)
_LINKED = [
    families.Poisson("count", inputs=["dose"], offset="exposure", zero_inflated=True),
    families.Binomial("successes", trials="trials", inputs=["arm"], shared=["arm"]),
]
_LEVEL = families.Gaussian("level")
for _name, _model in {
    "Mixture-linked": fastmix.Mixture(emission=_LINKED, **_TWO),
    "Mixture-groups": fastmix.Mixture(
        emission=_LEVEL, group="subject", weight_inputs=["age"], **_TWO
    ),
    "HMM-time": fastmix.HMM(emission=_LEVEL, time="day", start_inputs=["age"], **_TWO),
}.items():
    EXAMPLES[_name] = _probabilistic(_model, _PANEL)
EXAMPLES["SwitchedStream"] = Example(lambda: _STREAM, lambda stream: {"switch": stream.switch})


def _recording():
    """Lying still and shaking, by turns."""
    time = np.arange(3000) / 50
    shaking = (time // 15 % 2 * 3 * np.sin(11 * time))[:, None] * [0.3, 1, 0.5]
    noise = np.random.RandomState(0).normal(scale=0.05, size=shaking.shape)
    return sensors.Recording("simulated", time, shaking + noise + [0, 9.81, 0], None, True)


RECORDINGS = [_recording()]


@cache
def _segmenter():
    return sensors.ActivitySegmenter(2).fit(RECORDINGS)


def _windows():
    return sensors.Windower().transform(RECORDINGS)


def _features():
    return sensors.WindowFeatures().fit_transform(_windows())


def _activities(model, features):
    found = model.transform(features)
    return {name: found[name] for name in ("gmm", "bayesian_gmm", "hmm", "confidence", "anomaly")}


def _segments(segmenter):
    features = segmenter.features_.transform(segmenter.windower_.transform(RECORDINGS))
    return _activities(segmenter.model_, segmenter.scaler_.transform(features))


EXAMPLES |= {
    "ActivitySegmenter": Example(_segmenter, _segments),
    "Windower": Example(
        lambda: sensors.Windower(4.0),
        lambda windower: {"samples": windower.transform(RECORDINGS).samples()[-1, :3, :3]},
    ),
    "WindowFeatures": Example(
        lambda: _segmenter().features_,
        lambda describer: {"features": describer.transform(_windows()).iloc[15]},
    ),
    "FeatureScaler": Example(
        lambda: _segmenter().scaler_,
        lambda scaler: {"scaled": scaler.transform(_features()).iloc[15]},
    ),
    "ActivityModel": Example(
        lambda: _segmenter().model_,
        lambda model: _activities(model, sensors.FeatureScaler().fit_transform(_features())),
    ),
}

_MODES = np.tile(np.arange(2).repeat(500), 2)[:, None]
_NOISE = np.random.RandomState(0).normal(scale=0.2, size=(2000, 5))


def _detected(X):
    def outputs(detector):
        # Float32 sums differ between processors in their last digits.
        anomaly = detector.anomaly(X + 2 * _NOISE[::-1])
        return {"states": detector.predict(X)[250::500], "anomaly": np.median(anomaly).round(1)}

    return Example(lambda: sensors.StateDetector().fit(X), outputs)


EXAMPLES |= {
    "StateDetector-levels": _detected(_MODES + _NOISE),
    "StateDetector-patterns": _detected(np.sin(np.cumsum(0.3 + _MODES, axis=0)) + _NOISE),
}

HOME, WORK, GYM = (60.17, 24.90), (60.18, 24.93), (60.16, 24.93)


def _trip(destination, day, labelled=True):
    """A drive to work in the morning, or a ride to the gym in the evening."""
    hour, seconds, mode = (8, 3, "car") if destination == WORK else (18, 9, "bike")
    time = 1_704_067_200 + 86400 * day + 3600 * hour + seconds * np.arange(50)
    noise = np.random.RandomState(day).normal(scale=2e-5, size=(50, 2))
    fixes = np.linspace(HOME, destination, 50) + noise
    return routes.Trip(time, *fixes.T, [mode] * 50 if labelled else None)


def _road_map():
    nodes = np.r_[np.linspace(WORK, HOME, 17), np.linspace(HOME, GYM, 17)[1:]]
    roads = np.c_[np.arange(32), np.arange(1, 33)]
    return routes.RoadMap(nodes, roads, np.zeros(32, bool), roads + 100)


def _predictions(model):
    prediction = model.predict(_trip(GYM, 9, labelled=False)[:20])
    return {"probabilities": prediction.probabilities, "route": prediction.route()}


TRIPS = [_trip(destination, day) for day in range(5) for destination in (WORK, GYM)]
EXAMPLES |= {
    "RouteModel": Example(partial(routes.RouteModel("Europe/Helsinki").fit, TRIPS), _predictions),
    "RoadMap": Example(_road_map, lambda road_map: {"roads": road_map.match(_trip(GYM, 9))}),
    "ModeClassifier": Example(
        partial(routes.ModeClassifier().fit, TRIPS),
        lambda classifier: {
            mode: classifier.predict(_trip(destination, 9, labelled=False))
            for mode, destination in [("car", WORK), ("bike", GYM)]
        },
    ),
}


def write_missing():
    folder = FOLDER / f"v{FORMAT_VERSION}"
    folder.mkdir(exist_ok=True)
    for name, example in EXAMPLES.items():
        if not any(FOLDER.glob(f"v*/{name}.npz")):
            path = folder / f"{name}.npz"
            with warnings.catch_warnings(action="ignore"):
                model = example.fit()
            fastmix.save(model, path)
            if len(payload := pickle.dumps(model)) < _LARGEST_PICKLE:
                path.with_suffix(".pickle").write_bytes(payload)
            path.with_suffix(".json").write_text(json.dumps(example.numbers(model)) + "\n")
            print(f"Wrote {path}")


if __name__ == "__main__":
    write_missing()
