"""Evaluations and gradients that exclude sampling, as the JAX peer does. They need the internal API."""

from collections.abc import Callable

import torch

import flockwise as fw
from benchmarks.jobs import create_policy
from benchmarks.timing import Job
from flockwise.simulation import compilation, metrics, scan


def prepare_presampled_job(job: Job) -> Callable[[], object]:
    """Sample the episodes of `job`, and return a function that computes their metrics or their gradient."""
    device = torch.device(job.device)
    policy = create_policy(job).to(device)
    episodes = policy.scenario.sample(job.episode_count).to(device)
    execution = compilation.choose_execution(
        job.compile, policy, compilation.Job(job.episode_count, job.step_count, device)
    )
    step_loss = fw.ClosedLoop().step_loss

    def compute_gradient() -> float:
        (loss,) = scan.compute_window_losses(policy, episodes, step_loss, job.step_count, execution, True)
        loss.backward()
        return loss.item()  # synchronises with a GPU

    @torch.inference_mode()
    def compute_metrics() -> object:
        accumulator = metrics.MetricAccumulator(policy.scenario)
        for chunk in scan.scan_steps(policy, episodes, metrics.StepMetrics(explain=False), execution):
            accumulator.add(chunk)
        return accumulator.compute_columns()

    return compute_gradient if job.operation == "gradient" else compute_metrics
