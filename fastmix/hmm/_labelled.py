"""Starting discrete emissions from the rows whose states are known."""

import numpy as np

from fastmix._core.emissions import Emission
from fastmix._core.independent import assigned_statistics
from fastmix._core.statistics import Statistics
from fastmix.base._parameters import Fitting


def labelled_statistics(fitting: Fitting, emission: Emission) -> Statistics:
    """Return each state's sums over its labelled rows. Only the family of `emission` matters.

    From a random start, the many other rows would settle the states before the labels could.
    """
    rows = fitting.data.sample(fitting.random_state)
    return assigned_statistics(emission, rows, states=np.asarray(rows.labels, np.int32))
