from pathlib import Path

import pytest

from fastmix.sensors import ActivitySegmenter, simulate_recording

SHARED_DATA = Path(__file__).parents[3] / "shared" / "data"


@pytest.fixture(scope="session")
def real_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the real recordings in ../shared/data are absent")
    return SHARED_DATA


@pytest.fixture(scope="session")
def walk():
    return simulate_recording(360)


@pytest.fixture(scope="session")
def analysis(walk):
    return ActivitySegmenter().fit_analyse([walk])
