"""The default start finds the states, whichever cells are missing."""

import numpy as np
import pytest
from model_cases import CONTINUOUS, STRICT, agreement, each_form, levels, unfitted, with_gaps

pytestmark = STRICT


@each_form(CONTINUOUS)
@pytest.mark.parametrize("pattern", ["scattered", "no complete row", "a column of one state"])
def test_gaps_from_the_default_start(cls, covariance_type, pattern):
    rows, states = levels(d=3)
    gaps = {
        "scattered": np.isnan(with_gaps(rows, 0.2)),
        "no complete row": np.eye(3, dtype=bool)[np.arange(600) % 3],
        "a column of one state": np.outer(states == 2, [1, 0, 0]) > 0,
    }[pattern]
    holed = np.where(gaps, np.nan, rows)
    model = unfitted(cls, 3, covariance_type, missing="marginalize").fit(holed)
    assert agreement(model.predict(holed), states) > 0.98
    if pattern != "a column of one state":
        assert np.median(np.abs(model.impute(holed) - rows)[gaps]) < 1
