"""The main table of `docs/speed.md`: flockwise against JAX, and its scaling with cores and agents."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from benchmarks.markdown import Row, Rows
from benchmarks.timing import TRAINING_EPISODES, Assignment, Job, TimingWorker, measure_rates

MOBILE_POLICY = "pretrained:mobile"
CONTROLLER_LABELS = {"gnn": "the lab's GNN", MOBILE_POLICY: f"`{MOBILE_POLICY}`"}
LARGE_EPISODE_COUNT = 1000


def compare_with_peers() -> Rows:
    """Return the throughput of each job, and its ratio to that of a baseline."""
    with TimingWorker() as worker:
        return [*_compare_with_jax(worker), *_compare_core_counts(worker), *_compare_swarm_sizes()]


def create_scaling_jobs(controller: str) -> tuple[Job, Job]:
    """Return an evaluation of `controller` with 10,000 agents, and the same with a million."""
    job = Job(controller, agent_count=10_000, episode_count=1, step_count=8)
    return job, job._replace(agent_count=1_000_000)


def _measure_row(
    label: str, baseline_label: str, assignment: Assignment, baselines: list[Assignment], **options: Any
) -> Row:
    """Compare `assignment` with the fastest of `baselines`. `options` are passed to `measure_rates`."""
    rate, *baseline_rates = measure_rates([assignment, *baselines], **options)
    return {
        "workload": label,
        "million agent-steps/s": f"{rate / 1e6:.2f}",
        "baseline": baseline_label,
        "speedup": f"{rate / max(baseline_rates):.2f}",
    }


def _compare_with_jax(worker: TimingWorker) -> Rows:
    gnn = Job("gnn")
    large_gnn = Job("gnn", agent_count=2000, episode_count=5)
    gradient = Job("gnn", "gradient", episode_count=TRAINING_EPISODES)
    navigation = Job("pretrained:navigation", agent_count=128, episode_count=40, step_count=1024)
    navigation_label = "`pretrained:navigation` with the safety filter, 128 agents"
    with TimingWorker() as jax_worker:

        def assign_to_jax(job: Job, *batch_sizes: int) -> list[Assignment]:
            return [(jax_worker, job._replace(controller="jax", episode_count=size)) for size in batch_sizes]

        jax_gnn = assign_to_jax(gnn, 16, 100)
        jax_large_gnn = assign_to_jax(large_gnn, 1, 5)
        return [
            _measure_row("the lab's GNN", "JAX", (worker, gnn), jax_gnn),
            _measure_row(
                "the lab's GNN, 2,000 agents", "JAX", (worker, large_gnn), jax_large_gnn, round_count=3
            ),
            _measure_row(
                "the lab's GNN, gradient",
                "JAX",
                (worker, gradient),
                assign_to_jax(gradient, TRAINING_EPISODES),
            ),
            _measure_row(f"`{MOBILE_POLICY}`", "the GNN in JAX", (worker, Job(MOBILE_POLICY)), jax_gnn),
            _measure_row(navigation_label, "the GNN in JAX", (worker, navigation), jax_gnn, round_count=3),
        ]


def _compare_core_counts(one_core_worker: TimingWorker) -> Rows:
    prefix = f"`{MOBILE_POLICY}` on two cores"
    evaluation = Job(MOBILE_POLICY)
    jobs = {
        f"{prefix}, 100 episodes": evaluation,
        f"{prefix}, {LARGE_EPISODE_COUNT:,} episodes": Job(MOBILE_POLICY, episode_count=LARGE_EPISODE_COUNT),
        f"{prefix}, gradient": Job(MOBILE_POLICY, "gradient", episode_count=TRAINING_EPISODES),
        "the lab's GNN on two cores, imitation": Job("gnn", "imitation", episode_count=LARGE_EPISODE_COUNT),
    }
    with TimingWorker(core_count=2) as two_core_worker:
        rows = [
            _measure_row(label, "one core", (two_core_worker, job), [(one_core_worker, job)], round_count=4)
            for label, job in jobs.items()
        ]
        with _run_busy_process():
            contended_row = _measure_row(
                "100 episodes next to a busy process, by CPU time",
                "one thread",
                (two_core_worker, evaluation),
                [(one_core_worker, evaluation)],
                use_cpu_time=True,
            )
    return [*rows, contended_row]


@contextmanager
def _run_busy_process() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def _compare_swarm_sizes() -> Rows:
    rows = []
    for controller, label in CONTROLLER_LABELS.items():
        small_job, large_job = create_scaling_jobs(controller)
        with TimingWorker() as worker:  # a new process, since peak memory never decreases
            baseline_label = f"10,000 agents in {worker.time_job(small_job).peak_mib:,.0f} MiB"
            baselines = 3 * [(worker, small_job)]
            row = _measure_row(label, baseline_label, (worker, large_job), baselines, round_count=2)
            peak_mib = worker.time_job(small_job).peak_mib
        rows.append({**row, "workload": f"{label}, a million agents in {peak_mib:,.0f} MiB"})
    return rows
