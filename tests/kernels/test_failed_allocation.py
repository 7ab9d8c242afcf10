"""Workspaces larger than any address space, and too large to count in bytes."""

import numpy as np
import pytest

from fastmix._kernels import kernels


@pytest.mark.parametrize("n_trials", [2**52, 2**60])
def test_a_workspace_that_cannot_be_had_is_a_memory_error(n_trials):
    with pytest.raises(MemoryError, match="workspace"):
        kernels.Seeding(kernels.Rows(np.zeros((100, 2))), n_trials)
