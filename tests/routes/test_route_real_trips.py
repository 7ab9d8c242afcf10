from pathlib import Path

import numpy as np
import pytest

from fastmix.routes import RouteModel, evaluate, read_trips

CARS = sorted(Path(__file__).parents[3].glob("shared/data/trips/*.csv"))


@pytest.mark.skipif(not CARS, reason="the car trips are not in ../shared/data/trips")
def test_switches_beat_the_plain_hmm_at_every_quarter_of_real_trips():
    model = RouteModel("America/Detroit")
    curves = [evaluate(model, read_trips(car)).accuracy for car in CARS]
    ours, plain, context = (
        np.mean([curve[method][5::5] for curve in curves], axis=0)
        for method in ("multiswitch HMM", "plain HMM", "start with time")
    )
    assert (ours > plain + 0.02).all()
    assert (ours > context).all()
