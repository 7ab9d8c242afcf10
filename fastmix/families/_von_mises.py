"""The family of angles."""

import dataclasses

import numpy as np
from scipy.special import i0e

from fastmix._core.dataset import Data
from fastmix._core.marginals import Marginal
from fastmix._core.parameters import COLUMNS, STATES, Layout, NotNegative, Parameters, Real
from fastmix._core.parts import Columns, Frozen, Sampler
from fastmix._core.statistics import NO_DATA, Summary
from fastmix._core.support import Support
from fastmix._core.validation import Array
from fastmix._public import public
from fastmix.families._angles import Angles
from fastmix.families._clustered import Floored, averages
from fastmix.families._columnwise_emissions import VonMisesEmission
from fastmix.families._special import concentration, mean_resultant

_LARGEST_ANGLE = 4 * np.pi  # enough for a sum of two angles, and too little for degrees or hours
# Past this, a state's angles agree to five digits, and the sums no longer tell their spread.
_MOST_CONCENTRATION = 1e10


@public("fastmix.families")
@dataclasses.dataclass(kw_only=True)
class VonMises(Floored):
    """Columns of independent angles in radians, with the parameters "means" and "concentrations".

    Fitted means lie between -π and π. A concentration of zero gives a uniform angle. In a column
    of rounded angles, the concentration is at most one over the "variance floor".

    Parameters
    ----------
    columns : str, int or list of those, optional
        The columns to model, by name or position. By default, all that nothing else uses.

    Examples
    --------
    >>> import numpy as np
    >>> from fastmix import Mixture
    >>> from fastmix.families import VonMises
    >>> X = np.random.default_rng(0).vonmises([-2] * 300 + [1] * 300, 20)[:, None]
    >>> model = Mixture(2, VonMises(), random_state=0).fit(X)
    >>> model.parameters_["means"].ravel().round(1)
    array([-2.,  1.])
    """

    support = Support(
        "radians from -4π to 4π. Convert degrees with numpy.radians, or take off whole turns",
        -_LARGEST_ANGLE,
        _LARGEST_ANGLE,
    )
    inputs: Columns = dataclasses.field(default=None, init=False, repr=False)  # it has no link

    has_mean = False

    def layout(self) -> Layout:
        return {
            "means": Real((STATES, COLUMNS)),
            "concentrations": NotNegative((STATES, COLUMNS)),
            **super().layout(),
        }

    def neutral(self, given: Parameters, data: Data, n_states: int) -> Parameters:
        shape = (n_states, data.n_features)
        return {"means": np.zeros(shape), "concentrations": np.ones(shape)}

    def features(self, X: Array) -> Array:
        return np.hstack((np.cos(X), np.sin(X)))

    def peaks(self, parameters: Parameters, summary: Summary) -> tuple[Array, Array, Array]:
        concentrations = parameters["concentrations"]
        peaks = -np.log(i0e(concentrations))
        return summary["exposures"], peaks, concentrations >= self._limits(parameters)

    def _limits(self, parameters: Parameters) -> Array:
        return 1 / np.maximum(self.floors(parameters), 1 / _MOST_CONCENTRATION)

    def is_constant(self, parameters: Parameters) -> Array:
        return parameters["concentrations"].min(axis=0) >= _MOST_CONCENTRATION

    def pack(self, parameters: Parameters, *, missing: bool) -> VonMisesEmission:
        return VonMisesEmission(parameters["means"], parameters["concentrations"])

    def update(self, parameters: Parameters, summary: Summary, frozen: Frozen) -> Parameters:
        exposures, cosines, sines = summary["exposures"], summary["cosines"], summary["sines"]
        means, seen = parameters["means"], exposures > NO_DATA
        if "means" not in frozen:
            means = np.where(seen, np.arctan2(sines, cosines), means)
        if "concentrations" in frozen:
            return {"means": means}
        along = averages(cosines * np.cos(means) + sines * np.sin(means), exposures, means)
        found = np.minimum(concentration(along), self._limits(parameters))
        return {
            "means": means,
            "concentrations": np.where(seen, found, parameters["concentrations"]),
        }

    def gradient(self, parameters: Parameters, summary: Summary) -> Parameters:
        means, concentrations = parameters["means"], parameters["concentrations"]
        along = summary["cosines"] * np.cos(means) + summary["sines"] * np.sin(means)
        across = summary["sines"] * np.cos(means) - summary["cosines"] * np.sin(means)
        return {
            "means": concentrations * across,
            "concentrations": along - summary["exposures"] * mean_resultant(concentrations),
        }

    def marginal(self, parameters: Parameters, column: int, X: Array) -> Marginal:
        return Angles(parameters["means"][:, column], parameters["concentrations"][:, column])

    def implied_summary(self, parameters: Parameters, counts: Array) -> Summary:
        means = parameters["means"]
        exposures = counts[:, None] * np.ones_like(means)
        along = exposures * mean_resultant(parameters["concentrations"])
        return {
            "exposures": exposures,
            "cosines": along * np.cos(means),
            "sines": along * np.sin(means),
        }

    def sampler(self, parameters: Parameters) -> Sampler:
        means, concentrations = parameters["means"], parameters["concentrations"]
        return lambda states, generator: generator.vonmises(means[states], concentrations[states])
