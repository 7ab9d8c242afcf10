"""The processor's FMA peak and memory bandwidth, and each kernel's share of them."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

from bench import contenders, report, workloads
from bench.native import DOUBLES, compile_library
from bench.timing import measure, timed
from fastmix._core.threads import thread_count

_FMA_ROUNDS = 10_000_000
_VALUES_READ = 2**26  # 512 MB for each thread, far beyond any cache


def rows(options):
    # Overlapping components leave no arithmetic to skip, which would inflate the shares.
    chosen = [
        replace(workload, task=task, layout="overlapping")
        for workload in (*workloads.MIXTURES, workloads.HMM_NARROW, workloads.HMM_MANY_STATES)
        for task in (("score", "em") if workload.is_mixture else ("score", "viterbi", "em"))
    ]
    return {workload.name: workload for workload in chosen}


def run(chosen, options):
    n_threads = thread_count()
    peak, bandwidth = _hardware_limits(n_threads)
    limits = (
        f"With {n_threads} threads, the FMA peak is {peak / 1e9:.0f} GFLOP/s in float64, and "
        f"memory is read at {bandwidth / 1e9:.0f} GB/s."
    )
    print(limits)
    table = report.Table("Work", "Of the FMA peak", "Of the bandwidth")
    for workload in chosen:
        problem = workloads.simulate(workload.scaled(options.scale))
        timing = measure({"fastmix": contenders.prepare("fastmix", problem)})["fastmix"]
        speed = problem.workload.operations / timing.median
        table.add(
            problem.workload.title.removesuffix(", overlapping"),
            f"{speed / peak:.0%}",
            f"{problem.X.nbytes / timing.median / bandwidth:.0%}",
        )
    report.publish(options, "limits", f"{limits}\n\n{table}\n\n{report.conditions()}")


def _hardware_limits(n_threads):
    """Return the most operations, and the most bytes read, in a second."""
    library = compile_library(Path(__file__).parent.parent / "hardware.c", "-ffp-contract=fast")
    library.multiply_add.argtypes = [ctypes.c_long, ctypes.c_double]
    library.read_all.argtypes = [DOUBLES, ctypes.c_long]
    arrays = np.ones((n_threads, _VALUES_READ))
    with ThreadPoolExecutor(n_threads) as pool:

        def shortest(loop):
            return min(timed(lambda: list(pool.map(loop, arrays)))[0] for _ in range(25))

        computing = shortest(lambda _: library.multiply_add(_FMA_ROUNDS, 0.5))
        reading = shortest(lambda values: library.read_all(values, len(values)))
    operations = n_threads * _FMA_ROUNDS * library.operations_per_round()
    return operations / computing, arrays.nbytes / reading
