"""How often a default fit reaches the best known optimum, beside the peer."""

from contextlib import suppress

import numpy as np
from sklearn.metrics import adjusted_rand_score

from bench import report
from bench.contenders.estimators import quiet
from bench.timing import settle, timed
from tests.hard_data import CASES, from_the_truth, log_likelihood, unfitted

N_SEEDS = 10
N_STARTS = 10
PEER_ITERATIONS = 100  # for each of an HMM's ten starts; its default of 10 is too few to rank them
NEAR = 2.0  # nats below the best known optimum; the search itself ignores a gain of less than one


def rows(options):
    return {name.lower().replace(" ", "-"): name for name in CASES}


def run(names, options):
    table = report.Table("Data", "fastmix", "Peer's default", "Peer, ten starts")
    for name in names:
        results = np.array(
            [_compare(CASES[name](np.random.default_rng(seed)), seed) for seed in range(N_SEEDS)]
        )
        cells = []
        for reached, seconds, agreement in results.transpose(1, 2, 0):
            time = report.duration(np.median(seconds))
            cells.append(f"**{reached.mean():.0%}**, {time}, {agreement.mean():.2f}")
        table.add(name, *cells)
    conditions = report.conditions("scikit-learn", "hmmlearn")
    print(conditions)
    report.publish(options, "quality", f"{table}\n\n{conditions}")


def _compare(case, seed):
    """Return, for each contender, whether it reached the best fit, its time, and its ARI."""
    with quiet():
        fits = []
        for fit in (_fastmix, _peer, _peer_with_starts):
            settle()
            fits.append(timed(lambda fit=fit: fit(case, seed)))
        scores = [_score(model, case) for _, model in fits]
        best = max(*scores, log_likelihood(from_the_truth(case), case))
        return [
            (score > best - NEAR, seconds, _agreement(model, case) if score > -np.inf else 0.0)
            for score, (seconds, model) in zip(scores, fits, strict=True)
        ]


def _agreement(model, case):
    return adjusted_rand_score(case.states, model.predict(case.X))


def _score(model, case):
    try:
        return np.nan_to_num(log_likelihood(model, case), nan=-np.inf, neginf=-np.inf)
    except ValueError:  # hmmlearn can end with a row of zeros or NaN
        return -np.inf


def _fastmix(case, seed):
    return unfitted(case, "fastmix", random_state=seed).fit(case.X)


def _peer(case, seed):
    return unfitted(case, "sklearn" if case.is_mixture else "hmmlearn", random_state=seed).fit(
        case.X
    )


def _peer_with_starts(case, seed):
    if case.is_mixture:
        return unfitted(case, "sklearn", n_init=N_STARTS, random_state=seed).fit(case.X)
    options = {"n_iter": PEER_ITERATIONS, "implementation": "scaling"}
    fits = []
    for start in range(N_STARTS):
        model = unfitted(case, "hmmlearn", random_state=N_STARTS * seed + start, **options)
        with suppress(ValueError):  # "scaling" can underflow
            model.fit(case.X)
        fits.append(model)
    return max(fits, key=lambda model: _score(model, case))
