"""What HMMs that emit one symbol a row share: the alphabet, scoring and sampling."""

import bisect
from typing import Any

import numpy as np

from fastmix._core.conjugate import normalised
from fastmix._core.dataset import Data, Dataset
from fastmix._core.emissions import CategoricalEmission
from fastmix._core.validation import Array, as_distributions, as_table, check_integer, log
from fastmix.base._fitting import AbstractHMM
from fastmix.base._inference import cumulative_shares
from fastmix.base._parameters import Fitting, Sampler
from fastmix.hmm._labelled import labelled_statistics

# Entries of the emission table. Past this, the symbols are surely identifiers, not numbered.
MOST_ENTRIES = 200_000_000


class SymbolHMM(AbstractHMM):
    """An HMM with a table of each state's probability of each symbol."""

    emissionprob_: Array

    @property
    def n_features(self) -> int | None:
        """The number of symbols: as declared, or else as fitted."""
        declared = self.__dict__.get("n_features")
        if declared is None and hasattr(self, "emissionprob_"):
            return np.shape(self.emissionprob_)[-1]
        return self.__dict__.get("n_symbols_") if declared is None else declared

    @n_features.setter
    def n_features(self, value: int | None) -> None:
        self.__dict__["n_features"] = value

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor's parameters, which fitting never changes.

        Parameters
        ----------
        deep : bool, default=True

        Returns
        -------
        dict
        """
        params = super().get_params(deep)
        if "n_features" in params:
            params["n_features"] = self.__dict__.get("n_features")
        return params

    def _inspect(self, data: Data) -> None:
        if data.n_features != 1:
            raise ValueError(f"X must be one column of symbols, but has {data.n_features} columns.")
        data.check_cells()
        ranges = np.array(data.map(_symbol_range))
        least, most = np.fmin.reduce(ranges[:, 0]), np.fmax.reduce(ranges[:, 1])
        if not 0 <= least <= most < np.inf or most % 1:
            raise ValueError(
                f"Symbols should be nonnegative integers, but X holds {least:g} to {most:g}."
            )
        declared = self.__dict__.get("n_features")
        if declared is not None:
            check_integer("n_features", declared, 1)
            if most >= declared:
                raise ValueError(
                    f"Largest symbol is {most:.0f} but the model only emits symbols up to "
                    f"{declared - 1}"
                )
        self.n_symbols_ = int(declared or most + 1)
        if self.n_symbols_ * self.n_components > MOST_ENTRIES:
            raise ValueError(
                f"{self.n_components} states and {self.n_symbols_} symbols exceed the limit of "
                f"{MOST_ENTRIES} emission probabilities. Number the symbols from 0, for example "
                "with numpy.unique(X, return_inverse=True)."
            )

    def _starting_shares(self, draws: Array, fitting: Fitting) -> Array:
        """Return each state's first probabilities: random `draws`, moved by labelled rows."""
        shares = normalised(draws)
        if fitting.data.labels is None:
            return shares
        found = labelled_statistics(fitting, CategoricalEmission(log(shares)))
        return normalised(shares + found.totals)

    def _probabilities(self) -> Array:
        table = np.atleast_2d(self._fitted("emissionprob_"))
        table = as_table("emissionprob_", table, (self.n_components,))
        return as_distributions("emissionprob_", table, (self.n_components, self.n_features or 0))

    def _check_emission(self) -> dict[str, Any]:
        return {"emissionprob_": self._probabilities()}

    def _emission(self, missing: bool) -> CategoricalEmission:
        return CategoricalEmission(log(self._probabilities()))

    def _emission_sampler(self) -> Sampler:
        cumulative = cumulative_shares(self._probabilities())
        return lambda state, rng: [bisect.bisect(cumulative[state], rng.random_sample())]

    def _count_emission_parameters(self) -> dict[str, int]:
        return {"e": self.n_components * ((self.n_features or 1) - 1)}


def _symbol_range(data: Dataset) -> tuple[float, float]:
    return float(np.fmin.reduce(data.X, axis=None)), float(np.fmax.reduce(data.X, axis=None))
