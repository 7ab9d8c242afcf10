"""Simulate from a true model, and measure how often the bootstrap test rejects it at the 5% level.

    python bench/bootstrap_size.py [--repeats N] [--replicates N]

The truth is one Poisson distribution, and the alternative a mixture of two, with default settings.
"""

import argparse

import numpy as np
from scipy import stats

from fastmix import Mixture
from fastmix.families import Poisson
from fastmix.selection import likelihood_ratio_test

LEVEL, N_ROWS, RATE = 0.05, 100, 4


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=1000)
    parser.add_argument("--replicates", type=int, default=19)
    options = parser.parse_args()
    random, n_rejected = np.random.RandomState(0), 0
    models = Mixture(1, Poisson()), Mixture(2, Poisson())
    for _ in range(options.repeats):
        X = random.poisson(RATE, (N_ROWS, 1))
        test = likelihood_ratio_test(
            *models, X, n_replicates=options.replicates, random_state=random
        )
        n_rejected += test.p_value <= LEVEL
    low, high = stats.binomtest(n_rejected, options.repeats).proportion_ci()
    print(f"Rejected {n_rejected / options.repeats:.1%} (95% interval {low:.1%} to {high:.1%}).")


if __name__ == "__main__":
    main()
