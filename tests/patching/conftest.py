import pytest

import fastmix


@pytest.fixture(autouse=True)
def unpatch_afterwards():
    yield
    fastmix.unpatch()
