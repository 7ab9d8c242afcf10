"""Simulate from known models, and measure how often 95% intervals cover the truth.

    python bench/calibration.py [--repeats N] [--rows N] [-k PATTERN]

Each fit starts at the truth, which keeps the states' numbers, and has the default tolerance. The
residuals are those of the true model, pooled over the repeats, in its first column.
"""

import argparse
import re
import warnings

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.base import clone

from fastmix import HMM, Mixture
from fastmix.families import (
    Bernoulli,
    Binomial,
    Categorical,
    Gamma,
    Gaussian,
    NegativeBinomial,
    Poisson,
    Student,
    VonMises,
)

MOVES = {"transitions": [[0.9, 0.1], [0.2, 0.8]]}
LEVELS = {"means": [[0], [2.5]], "covariances": [[[1]], [[0.5]]]}
PLANE = {"weights": [0.4, 0.6], "means": [[0, 0], [3, 2]]}
SWAP = {"transitions": [[0, 1], [1, 0]], "duration_rates": [4, 9]}
MOVEMENT = {
    "x.means": [[0.5], [3]],
    "x.shapes": [[1.2], [2.5]],
    "x.zero_probabilities": [[0.1], [0.04]],
    "y.means": [[2.5], [0]],
    "y.concentrations": [[0.7], [3]],
    "transition_coefficients": [[[0, 0], [-2, 0.8]], [[-1.5, -0.5], [0, 0]]],
}
LINES = {"intercepts": [2, 3.5], "coefficients": [[0.5], [-0.2]]}
SHARES = [[0, 0], [0.4, 1]]
NEAR = {"means": [[0], [1.5]], "covariances": [[[1]], [[0.5]]]}
VISITS = 5  # rows of each person, in the models that read "who"
COLUMNS = ["x", "y", "u", "v", "w"]


def models():
    """Return each model with its true parameters, by name."""
    plane = ["x", "y"]
    return {
        "Gaussian mixture, full": (
            Mixture(2, Gaussian(plane)),
            PLANE | {"covariances": [[[1, 0.5], [0.5, 1]], [[0.5, -0.2], [-0.2, 2]]]},
        ),
        "Gaussian mixture, EEV": (
            Mixture(2, Gaussian(plane, covariance="EEV")),
            PLANE | {"covariances": [[[1, 0.6], [0.6, 1]], [[1, -0.6], [-0.6, 1]]]},
        ),
        "Latent classes": (
            Mixture(2, Bernoulli(COLUMNS)),
            {
                "weights": [0.3, 0.7],
                "probabilities": [[0.1, 0.2, 0.3, 0.8, 0.1], [0.8, 0.9, 0.7, 0.3, 0.6]],
            },
        ),
        "Student HMM, fitted dof": (
            HMM(2, Student("x", fit_dof=True)),
            MOVES | LEVELS | {"dof": [4, 4]},
        ),
        "Negative binomial and categorical HMM": (
            HMM(2, [NegativeBinomial("x"), Categorical("y", categories=[1, 2, 3])]),
            MOVES
            | {"x.means": [[20], [60]], "x.dispersions": [[0.3], [0.1]]}
            | {"y.probabilities": [[0.6, 0.3, 0.1], [0.2, 0.3, 0.5]]},
        ),
        "Poisson regression HMM": (
            HMM(2, Poisson("x", inputs="z")),
            MOVES | {"intercepts": [3, 3.5], "coefficients": [[0.2], [-0.1]]},
        ),
        "Binomial regression mixture, shared slope": (
            Mixture(2, Binomial("x", trials="n", inputs=["z", "age"], shared="age")),
            {"weights": [0.4, 0.6], "intercepts": [-1, 1], "coefficients": [[1, 0.3], [0, 0.3]]},
        ),
        "Categorical regression HMM": (
            HMM(2, Categorical("x", categories=[1, 2, 3], inputs="z")),
            MOVES
            | {"intercepts": [[-1, -1], [1, 1]], "coefficients": [[[1], [-1]], [[-0.5], [1]]]},
        ),
        "Negative binomial regression HMM, offset": (
            HMM(2, NegativeBinomial("x", inputs="z", offset="age")),
            MOVES | LINES | {"dispersions": [0.3, 0.1]},
        ),
        "Gamma regression mixture": (
            Mixture(2, Gamma("x", inputs="z")),
            LINES | {"weights": [0.4, 0.6], "shapes": [4, 9]},
        ),
        "Zero-inflated Poisson regression": (
            Mixture(1, Poisson("x", inputs="z", zero_inflated=True)),
            {"intercepts": [0.5], "coefficients": [[0.5]], "zero_probabilities": [0.3]},
        ),
        "Zero-inflated negative binomial regression HMM": (
            HMM(2, NegativeBinomial("x", inputs="z", zero_inflated=True)),
            MOVES | LINES | {"dispersions": [0.3, 0.1], "zero_probabilities": [0.2, 0.1]},
        ),
        "Linear regression mixture, shared slope and offset": (
            Mixture(2, Gaussian("x", inputs="z", shared="z", offset="age")),
            {"weights": [0.4, 0.6], "intercepts": [[0], [2.5]], "coefficients": [[[1]], [[1]]]}
            | {"covariances": [[[1]], [[0.5]]]},
        ),
        "Switching AR(1), stationary start": (
            HMM(2, Gaussian("x", lags=1), start="stationary"),
            MOVES
            | {"intercepts": [[0], [1.5]], "coefficients": [[[0.8]], [[0.2]]]}
            | {"covariances": [[[0.3]], [[1]]]},
        ),
        "Steps and angles, transition input": (
            HMM(2, [VonMises("y"), Gamma("x", zero_mass=True)], transition_inputs="z"),
            MOVEMENT,
        ),
        "Mixture, weight input": (
            Mixture(2, Gaussian("x"), weight_inputs="z"),
            LEVELS | {"weight_coefficients": SHARES},
        ),
        "Mixture of groups, weight input": (
            Mixture(2, Gaussian("x"), group="who", weight_inputs="age"),
            NEAR | {"weight_coefficients": SHARES},
        ),
        "Panel HMM, start input": (
            HMM(2, Gaussian("x"), sequence="who", start_inputs="age"),
            MOVES | LEVELS | {"start_coefficients": SHARES},
        ),
        "HMM in continuous time": (
            HMM(2, Gaussian("x"), time="t"),
            LEVELS | {"intensities": [[-0.1, 0.1], [0.25, -0.25]]},
        ),
        "Semi-Markov, negative binomial stays": (
            HMM(2, Gaussian("x"), durations="negative_binomial"),
            LEVELS | SWAP | {"duration_dispersions": [3, 2]},
        ),
    }


def simulated(true, n_rows, random):
    who = np.arange(n_rows) // VISITS
    inputs = pd.DataFrame({"z": random.normal(size=n_rows), "who": who, "n": 5 + who % 10})
    inputs["age"], inputs["t"] = (
        random.normal(size=n_rows)[who],
        random.exponential(size=n_rows).cumsum(),
    )
    parts = (
        [part for _, part in inputs.groupby(who)] if getattr(true, "sequence", None) else [inputs]
    )
    drawn = [true.sample(len(part), inputs=part)[0] for part in parts]
    return pd.concat(drawn, ignore_index=True).assign(**inputs)


def measure(model, truth, n_repeats, n_rows):
    random = np.random.RandomState(0)
    model.set_params(init=truth, search=False, random_state=random)
    placeholder = pd.DataFrame(1.0, range(3), [*COLUMNS, "z", "who", "age", "t", "n"])
    true = clone(model).set_params(max_iter=0).fit(placeholder)
    covered, residuals, values = [], [], None
    for _ in range(n_repeats):
        table = simulated(true, n_rows, random)
        residuals.append(true.residuals(table).iloc[:, 0].dropna())
        if values is None:
            with warnings.catch_warnings(action="ignore"):  # that the truth is no maximum
                values = true.summary(table)["estimate"]
        found = model.fit(table).summary(table)
        covered.append(values.between(found["lower"], found["upper"]))  # NaN counts as a miss
    # One sequence says next to nothing of its start, and a forced move has no error.
    is_known = values.index.str.startswith(("transitions", "weights")) & (values == 1)
    is_known |= values.index.str.startswith("initial")
    return pd.DataFrame(covered).loc[:, ~is_known], residuals


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=500)
    parser.add_argument("--rows", type=int, default=2000)
    parser.add_argument("-k", dest="pattern", default="", help="only models whose name matches")
    options = parser.parse_args()
    print(
        "| Model | Coverage | Of single parameters | Residuals' mean | Deviation | Lag 1 | KS p |"
    )
    print("|---|---|---|---|---|---|---|")
    for name, (model, truth) in models().items():
        if re.search(options.pattern, name):
            covered, residuals = measure(model, truth, options.repeats, options.rows)
            each, pooled = covered.mean(), pd.concat(residuals, ignore_index=True)
            is_discrete = np.ravel(model.emission)[0].support.whole
            test = "" if is_discrete else f"{stats.kstest(pooled, 'norm').pvalue:.2f}"
            print(
                f"| {name} | {each.mean():.1%} | {each.min():.1%} to {each.max():.1%} "
                f"| {pooled.mean():.4f} | {pooled.std():.4f} | {pooled.autocorr():.4f} | {test} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
