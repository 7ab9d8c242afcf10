"""fastmix on one thread and on all of them."""

from dataclasses import replace
from functools import partial

import fastmix
from bench import contenders, report, workloads
from bench.timing import measure
from fastmix._core.threads import thread_count


def rows(options):
    chosen = [
        *workloads.MIXTURES,
        workloads.HMM_NARROW,
        replace(workloads.HMM_NARROW, layout="left-to-right"),
        workloads.HMM_MANY_STATES,
        workloads.HMM_SEQUENCES,
        *workloads.HMM_CHAINS,
        replace(workloads.HMM_NARROW, task="score"),
        replace(workloads.HMM_NARROW, task="viterbi"),
    ]
    return {workload.name: workload for workload in chosen}


def run(chosen, options):
    n_threads = thread_count()
    table = report.Table("Work", f"Gain from {n_threads} threads")
    for workload in chosen:
        problem = workloads.simulate(workload.scaled(options.scale))
        job = contenders.prepare("fastmix", problem)
        jobs = {"one": partial(_on_threads, 1, job), "all": partial(_on_threads, n_threads, job)}
        one, many = measure(jobs, rounds=5).values()
        if many.failure:
            raise ValueError(f"{workload.name} on {n_threads} threads: {many.failure}")
        table.add(problem.workload.title, f"{one.median / many.median:.2f}×")
    report.publish(options, "threads", f"{table}\n\n{report.conditions()}")


def _on_threads(count, job):
    with fastmix.threads(count):
        return job()
