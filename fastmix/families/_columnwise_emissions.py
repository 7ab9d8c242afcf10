"""Families of independent columns, packed for the kernels. Parameters have the shape (K, d)."""

import math

import numpy as np
from scipy.special import i0e

from fastmix._core.emissions import EXP_WORK, Emission, Unpacked
from fastmix._core.validation import Array
from fastmix._kernels import kernels

# A negative binomial's variance exceeds its mean by at least this share, where it is a Poisson for
# all purposes. The slope of the likelihood would be lost in rounding some way below.
LEAST_EXCESS = 1e-8
MOST_DISPERSION = 1e8


class BernoulliEmission(Emission):
    """Zeros and ones."""

    def __init__(self, probabilities: Array) -> None:
        super().__init__(*probabilities.shape)
        self.probabilities = probabilities

    def kernel(self) -> kernels.Bernoulli:
        return kernels.Bernoulli(self.probabilities)

    def unpack(self, sums: Array) -> Unpacked:
        ones, zeros = sums
        return Unpacked({"ones": ones, "zeros": zeros, "exposures": ones + zeros})


class BinomialEmission(BernoulliEmission):
    """Successes among `n_trials` or, if that is 0, among those of one more column."""

    def __init__(self, probabilities: Array, n_trials: int) -> None:
        super().__init__(probabilities)
        self.n_trials = n_trials
        self.n_columns += not n_trials

    def kernel(self) -> kernels.Binomial:
        return kernels.Binomial(self.probabilities, self.n_trials)


class GammaEmission(Emission):
    """Positive numbers, and exact zeros if they have probabilities."""

    def __init__(self, means: Array, shapes: Array, zero_probabilities: Array) -> None:
        super().__init__(*means.shape)
        self.work_per_row += EXP_WORK * means.size
        self.means, self.shapes, self.zero_probabilities = means, shapes, zero_probabilities

    def kernel(self) -> kernels.Emission:
        return kernels.Gamma(
            means=self.means, shapes=self.shapes, zero_probabilities=self.zero_probabilities
        )

    def unpack(self, sums: Array) -> Unpacked:
        summary = dict(zip(("positives", "totals", "logs", "zeros"), sums, strict=True))
        return Unpacked({**summary, "exposures": summary["positives"] + summary["zeros"]})


class NegativeBinomialEmission(Emission):
    """Overdispersed counts.

    A dispersion has no sufficient statistic. So its summary is the value to which the rows would
    move it, times their weight, and merging summaries averages those.
    """

    def __init__(self, means: Array, dispersions: Array) -> None:
        super().__init__(*means.shape)
        self.work_per_row += 8 * EXP_WORK * means.size
        self.means, self.sizes = means, 1 / dispersions

    def kernel(self) -> kernels.Emission:
        return kernels.NegativeBinomial(means=self.means, sizes=self.sizes)

    def unpack(self, sums: Array) -> Unpacked:
        exposures, totals = sums[:2]
        sizes = kernels.better_sizes(
            sums,
            means=self.means,
            sizes=self.sizes,
            least=1 / MOST_DISPERSION,
            most=np.maximum(self.means, 1) / LEAST_EXCESS,
        )
        return Unpacked(
            {"exposures": exposures, "totals": totals, "dispersions": exposures / sizes}
        )


class VonMisesEmission(Emission):
    """Angles."""

    def __init__(self, means: Array, concentrations: Array) -> None:
        super().__init__(*means.shape)
        self.work_per_row += EXP_WORK * self.n_columns
        self.means, self.concentrations = means, concentrations
        self.peaks = -np.log(2 * math.pi * i0e(concentrations))

    def kernel(self) -> kernels.Emission:
        return kernels.VonMises(
            means=self.means, concentrations=self.concentrations, peaks=self.peaks
        )

    def unpack(self, sums: Array) -> Unpacked:
        return Unpacked(dict(zip(("exposures", "cosines", "sines"), sums, strict=True)))
