"""The compiled sampler of chains, against NumPy's generator called one row at a time."""

import numpy as np
import pytest
from model_cases import STRICT, each_form, random_case
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

from fastmix._core.sampling import Transform, sample_chain
from fastmix.hmm import GMMHMM, CategoricalHMM, GaussianHMM

pytestmark = STRICT


@pytest.mark.parametrize("source", [np.random.MT19937, np.random.PCG64])
@pytest.mark.parametrize(("n_uniforms", "n_normals"), [(0, 0), (0, 1), (0, 2), (2, 0), (1, 3)])
@pytest.mark.parametrize("n_before", [0, 1])
def test_the_numbers_and_the_generator_afterwards_are_numpy_s(
    source, n_uniforms, n_normals, n_before
):
    transitions = np.array([[0, 0.5, 0, 0.5, 0], *np.random.default_rng(0).dirichlet([1] * 5, 4)])
    thresholds = transitions.cumsum(axis=1)
    ours, numpy_s = (np.random.RandomState(source(1)) for _ in range(2))
    for generator in (ours, numpy_s):
        generator.standard_normal(n_before)  # one leaves half of a pair unused
    draw = Transform(
        rows=lambda states, uniforms, normals: np.hstack([uniforms, normals]),
        n_uniforms=n_uniforms,
        n_normals=n_normals,
    )
    rows, states = sample_chain(thresholds, 2, 501, draw, ours)

    state = 2
    for t in range(501):
        if t:
            state = np.argmax(thresholds[state] > numpy_s.random_sample())
        assert states[t] == state
        assert_array_equal(rows[t, :n_uniforms], numpy_s.random_sample(n_uniforms))
        assert_allclose(rows[t, n_uniforms:], numpy_s.standard_normal(n_normals), 1e-12)
    assert ours.standard_normal(3) == pytest.approx(numpy_s.standard_normal(3), 1e-12)
    assert_equal(ours.get_state(legacy=False)["state"], numpy_s.get_state(legacy=False)["state"])


@each_form([GaussianHMM, GMMHMM, CategoricalHMM])
def test_a_sample_is_that_of_the_hook_for_one_row(cls, covariance_type):
    class RowByRow(cls):
        def _generate_sample_from_state(self, state, random_state=None):
            return super()._generate_sample_from_state(state, random_state)

    model = random_case(cls, covariance_type)[0]
    slow = RowByRow()
    vars(slow).update(vars(model))
    for ours, expected in zip(model.sample(60, 3), slow.sample(60, 3), strict=True):
        assert ours.dtype == expected.dtype
        assert_allclose(ours, expected, 1e-12, 1e-12)
