"""The speed targets on pytest-benchmark, to save runs and compare them: ``pytest bench``."""

import pytest

from bench import contenders
from bench.timing import check_agreement, settle
from bench.workloads import TARGETS, simulate


class Stopwatch:
    """A clock that advances only by the time that jobs report, which leaves their set-up out."""

    elapsed = 0.0

    def read(self):
        return self.elapsed

    def run(self, job):
        seconds = job().seconds
        self.elapsed += sum(seconds) / len(seconds)


STOPWATCH = Stopwatch()


@pytest.mark.benchmark(timer=STOPWATCH.read)
@pytest.mark.parametrize(
    ("target", "contender"),
    [
        pytest.param(target, name, id=f"{target.workload.name}-{name.replace(' ', '-')}")
        for target in TARGETS
        for name in ("fastmix", *target.peers)
    ],
)
def test_speed(benchmark, pytestconfig, target, contender):
    problem = simulate(target.workload.scaled(pytestconfig.getoption("scale")))
    job = contenders.prepare(contender, problem)
    # fastmix is checked in its peers' cases, so that timing it alone stays quick.
    check_agreement(contenders.prepare("fastmix", problem)(), job())
    settle()
    benchmark.group = problem.workload.title
    benchmark.pedantic(STOPWATCH.run, (job,), rounds=10 if contender == "fastmix" else 2)
