"""GPU throughput of this checkout, against release 0.2.0 and JAX.

Each cell has its own process. All processes compile concurrently, and are then timed one at a time.
"""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from benchmarks.markdown import Row, Rows
from benchmarks.release import RELEASE_LABEL, unpack_release
from benchmarks.timing import (
    SOURCE_DIRECTORY,
    TRAINING_EPISODES,
    Assignment,
    Job,
    TimingWorker,
    measure_rates,
)

DEVICE = "cuda"
TRAINING_BATCH_COUNT = 15
BASELINE_BATCH_COUNT = 3  # the release takes seconds per batch


class Comparison(NamedTuple):
    """A job, and the baseline to compare it with: `RELEASE_LABEL` or "JAX"."""

    job: Job
    baseline: str = RELEASE_LABEL
    round_count: int = 3


TRAINING_JOB = Job("gnn", "training", episode_count=TRAINING_EPISODES, batch_count=TRAINING_BATCH_COUNT)
NAVIGATION_JOB = Job("pretrained:navigation", agent_count=128, episode_count=1024, step_count=1024)
COMPARISONS = {
    "training, the lab's GNN": Comparison(TRAINING_JOB),
    "training, `adaptive`": Comparison(TRAINING_JOB._replace(controller="pretrained:mobile")),
    "training, `adaptive`, with ranges in `method.variations`": Comparison(
        TRAINING_JOB._replace(controller="pretrained:mobile", has_variations=True), round_count=2
    ),
    "training, `navigator`": Comparison(
        NAVIGATION_JOB._replace(
            operation="training", episode_count=32, step_count=192, batch_count=TRAINING_BATCH_COUNT
        ),
        round_count=2,
    ),
    "evaluation, 10,000 episodes of `mobile`": Comparison(Job("pretrained:mobile", episode_count=10_000)),
    "evaluation, 1,024 episodes of `navigation`": Comparison(NAVIGATION_JOB, round_count=1),
    "the lab's GNN without sampling": Comparison(Job("gnn", episode_count=10_000, is_presampled=True), "JAX"),
    "the GNN's gradient without sampling": Comparison(
        Job("gnn", "gradient", episode_count=TRAINING_EPISODES, is_presampled=True), "JAX"
    ),
}


class Assignments(NamedTuple):
    """The three timed columns of a `Comparison`."""

    baseline: Assignment
    auto: Assignment
    compiled: Assignment


def measure_gpu_throughput() -> Rows:
    """Return the throughput of each of `COMPARISONS` with `compile=auto` and with `compile=true`."""
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    with ExitStack() as stack:
        groups = {label: _start_workers(stack, comparison) for label, comparison in COMPARISONS.items()}
        # The baselines compile quickly, so a warm-up would only compete for the GPU.
        warm_ups = [assignment for group in groups.values() for assignment in (group.auto, group.compiled)]
        for worker, job in warm_ups:
            worker.submit_job(job)
        first_seconds = {(worker, job): worker.read_timing().seconds for worker, job in warm_ups}
        rows = []
        for label, group in groups.items():
            rows.append(_measure_row(label, group, first_seconds[group.compiled]))
            print(*rows[-1].values(), sep=" | ", flush=True)
        return rows


def _start_workers(stack: ExitStack, comparison: Comparison) -> Assignments:
    def start_worker(source_directory: Path) -> TimingWorker:
        core_count = len(os.sched_getaffinity(0))
        return stack.enter_context(TimingWorker(source_directory, core_count, thread_count=1))

    job = comparison.job._replace(device=DEVICE)
    if comparison.baseline == "JAX":
        baseline_job = job._replace(controller="jax")
    else:
        baseline_job = job._replace(batch_count=min(job.batch_count, BASELINE_BATCH_COUNT))
    return Assignments(
        baseline=(start_worker(unpack_release()), baseline_job),
        auto=(start_worker(SOURCE_DIRECTORY), job._replace(compile="auto")),
        compiled=(start_worker(SOURCE_DIRECTORY), job._replace(compile=True)),
    )


def _measure_row(label: str, assignments: Assignments, first_call_seconds: float) -> Row:
    comparison = COMPARISONS[label]
    baseline_rate, *rates = measure_rates(list(assignments), comparison.round_count)
    auto_cell, compiled_cell = (f"{rate / 1e6:.3g} ({rate / baseline_rate:.3g} ×)" for rate in rates)
    return {
        "million agent-steps/s": label,
        "baseline": f"{comparison.baseline}: {baseline_rate / 1e6:.3g}",
        "`auto`, if enabled": auto_cell,
        "`compile=true`": compiled_cell,
        "first compiled call (s)": f"{first_call_seconds:.0f}",
    }
