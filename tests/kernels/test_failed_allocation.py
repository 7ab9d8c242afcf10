"""Workspaces larger than any address space, and too large to count in bytes."""

import numpy as np
import pytest

from fastmix import GaussianHMM


@pytest.mark.parametrize("lag", [2**52, 2**60])
def test_a_workspace_that_cannot_be_had_is_a_memory_error(lag):
    X = np.random.default_rng(0).normal(size=(100, 2))
    model = GaussianHMM(3, n_iter=100, random_state=0).fit(X)
    score = model.score(X)
    with pytest.raises(MemoryError, match="workspace"):
        model.stream(lag=lag).update(X)
    assert model.score(X) == score
