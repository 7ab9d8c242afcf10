"""Every family works under every structure. The sanitizers reach each one's kernels from here."""

import numpy as np
import pandas as pd
import pytest

from fastmix import HMM, Mixture
from fastmix import families as f

N_ROWS, N_STATES = 1501, 2
DOSE = {"inputs": ["dose"]}
FAMILIES = {
    "Gaussian": f.Gaussian(["x", "y"]),
    "constrained": f.Gaussian(["x", "y"], covariance="EVE"),
    "factors": f.Gaussian(["x", "y", "z"], covariance="factor", rank=1),
    "Student": f.Student(["x", "y"], fit_dof=True),
    "Bernoulli": f.Bernoulli(["yes", "often"]),
    "binomial": f.Binomial("successes", trials="trials"),
    "categorical": f.Categorical(["answer", "yes"]),
    "multinomial": f.Multinomial(["successes", "count"]),
    "Poisson": f.Poisson("count"),
    "negative binomial": f.NegativeBinomial("count"),
    "gamma": f.Gamma("size"),
    "von Mises": f.VonMises("angle"),
    "linear": f.Gaussian("x", **DOSE),
    "robust linear": f.Student("x", shared=["dose"], **DOSE),
    "logistic": f.Binomial("successes", trials="trials", **DOSE),
    "categorical logit": f.Categorical("answer", **DOSE),
    "inflated": f.NegativeBinomial("count", zero_inflated=True, offset="y", **DOSE),
    "gamma regression": f.Gamma("size", **DOSE),
    "product": [f.Gaussian("x"), f.Poisson("count", **DOSE), f.Categorical("answer")],
}
CHAINS = {
    "chain": {},
    "stationary": {"start": "stationary"},
    "start inputs": {"start_inputs": ["age"]},
    "inputs": {"transition_inputs": ["dose", "age"]},
    "time": {"time": "time"},
    "poisson stays": {"durations": "poisson"},
    "negative binomial stays": {"durations": "negative_binomial"},
    "table of stays": {"durations": "table", "max_duration": 151},
}
STRUCTURES = {
    "mixture": (Mixture, {}),
    "weight inputs": (Mixture, {"weight_inputs": ["age"]}),
    "groups": (Mixture, {"group": "stay"}),
    "groups with inputs": (Mixture, {"group": "stay", "weight_inputs": ["age"]}),
} | {name: (HMM, {"sequence": "subject", **own}) for name, own in CHAINS.items()}


def simulate():
    random = np.random.RandomState(0)
    stays = np.arange(N_ROWS).repeat(1 + random.poisson(12, N_ROWS))[:N_ROWS]
    states, trials = stays % N_STATES, random.randint(5, 12, N_ROWS)
    columns = {
        **{name: random.normal(3 * states) / 3 for name in "xyz"},
        **{name: random.binomial(1, 0.1 + 0.8 * states) for name in ("yes", "often")},
        "successes": random.binomial(trials, 0.8 - 0.6 * states),
        "answer": random.binomial(2, 0.1 + 0.8 * states),
        "count": random.poisson(random.gamma(9, 0.2 + 2 * states)),
        "size": random.gamma(5, 1 + 5 * states),
        "angle": random.vonmises(3 * states, 4),
        "trials": trials,
        "dose": random.normal(size=N_ROWS),
        "age": random.normal(size=N_ROWS)[stays],
        "time": random.exponential(size=N_ROWS).cumsum(),
        "stay": stays,
        "subject": np.arange(N_ROWS) // 151,
    }
    return pd.DataFrame(columns), states


TABLE, STATES = simulate()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("structure", STRUCTURES)
@pytest.mark.parametrize("family", FAMILIES)
def test_em_climbs_towards_the_states(family, structure):
    cls, settings = STRUCTURES[structure]
    labels = np.where(np.arange(N_ROWS) % 7, -1, STATES)
    model = cls(N_STATES, FAMILIES[family], search=False, max_iter=2, random_state=0, **settings)
    model.fit(TABLE, labels=labels)
    first = model.set_params(init=model.parameters_, max_iter=0).fit(TABLE).log_likelihood_
    model.set_params(max_iter=8).fit(TABLE)
    assert model.log_likelihood_ >= first - 1e-6
    assert model.aic(TABLE) == pytest.approx(2 * model.n_parameters() - 2 * model.log_likelihood_)
    assert abs(np.corrcoef(model.predict(TABLE), STATES)[0, 1]) > 0.5
