"""Seeded fits and samples give the numbers that they gave in the first release."""

import json

import pytest
from numpy.testing import assert_allclose
from pinned_cases import RECORD, cases, name_of, numbers

RECORDED = json.loads(RECORD.read_text())


@pytest.mark.parametrize("case", list(cases()), ids=name_of)
def test_seeded_fits_and_samples_hold(case):
    assert_allclose(numbers(case), RECORDED[name_of(case)], rtol=1e-7, atol=1e-9)
