"""``patch(search=False)`` makes default fits the plain ones."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastmix

# Random starts put two components in one of these twelve clusters, which a search repairs.
CENTRES = 12.0 * np.indices((3, 4)).reshape(2, -1).T
X = np.random.default_rng(0).normal(np.repeat(CENTRES, 60, axis=0))
MODELS = {
    "mixture": lambda **more: fastmix.GaussianMixture(12, init_params="random_from_data", **more),
    "HMM": lambda **more: fastmix.GaussianHMM(12, **more),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_patch_turns_the_search_off_until_it_ends(name):
    def means(**settings):
        return [MODELS[name](random_state=seed, **settings).fit(X).means_ for seed in range(4)]

    searched, plain = means(), means(search=False)
    assert not np.array_equal(searched, plain)
    fastmix.patch(search=False)
    fastmix.patch()
    assert_array_equal(means(), plain)
    fastmix.unpatch()
    assert_array_equal(means(), searched)


def test_search_must_be_a_flag():
    with pytest.raises(ValueError, match="search must be True or False, not 'no'"):
        fastmix.patch(search="no")
