"""Evaluation of a controller over many episodes."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from flockwise.config.commands import COMPILE, DEVICE, EVALUATION_EPISODES, SEED, Compile
from flockwise.controllers.base import Controller
from flockwise.ops.numba_runtime import get_working_time, pause_working_time
from flockwise.runtime.errors import FlockwiseError
from flockwise.runtime.files import write_bytes, write_csv
from flockwise.scenarios.task import Task
from flockwise.simulation.batches import (
    choose_batch_size,
    describe_job,
    resolve_device,
    resolve_episode_numbers,
    split_into_batches,
)
from flockwise.simulation.compilation import Execution, choose_execution
from flockwise.simulation.metrics import Columns, MetricAccumulator, StepMetrics, compute_interval
from flockwise.simulation.sampling import sample_batches
from flockwise.simulation.scan import scan_steps
from flockwise.simulation.workers import Progress, choose_worker_count, limit_threads, map_shards
from flockwise.world.episodes import Stream


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """The metrics of one controller on a set of episodes, as `evaluate` returns them."""

    controller: str
    """The controller's label."""
    scenario: Task
    """The scenario of the episodes."""
    seed: int
    """The seed of the episodes."""
    numbers: Sequence[int]
    """The episode numbers, in the order of `per_episode`."""
    per_episode: Columns
    """The values `[episodes]` of each metric, by name. NaN where an episode has none."""
    cost_over_time: NDArray[np.float64]
    """The mean cost at each step, `[steps]`. Its mean is `cost`."""
    seconds: float
    """The time spent in rollouts: sampling, links, control, dynamics, cost and separation."""

    def __repr__(self) -> str:
        figures = (f"{name}={value:.4g}" for name, value in self.figures().items() if not math.isnan(value))
        return (
            f"Evaluation(controller={self.controller!r}, scenario={self.scenario.name!r}, "
            f"episodes={len(self.numbers)}, {', '.join(figures)})"
        )

    @staticmethod
    def concatenate(parts: Sequence["Evaluation"]) -> "Evaluation":
        """Return one evaluation with the episodes of all `parts`.

        Args:
            parts: Evaluations of one controller and scenario on different episodes.
        """
        numbers = [number for part in parts for number in part.numbers]
        columns = {
            name: np.concatenate([part.per_episode[name] for part in parts]) for name in parts[0].per_episode
        }
        cost_over_time = np.average(
            [part.cost_over_time for part in parts], 0, [len(part.numbers) for part in parts]
        )
        seconds = sum(part.seconds for part in parts)
        return replace(
            parts[0], numbers=numbers, per_episode=columns, cost_over_time=cost_over_time, seconds=seconds
        )

    @property
    def cost(self) -> float:
        """The mean cost of the episodes."""
        return float(self.per_episode["cost"].mean())

    @property
    def cost_ci95(self) -> float:
        """The half-width of the 95% confidence interval of `cost`; NaN for a single or repeated episode."""
        return compute_interval(self.per_episode["cost"])

    @property
    def agent_steps_per_second(self) -> float:
        """The throughput: episodes × agents × steps, divided by `seconds`."""
        return len(self.numbers) * self.scenario.agents * self.scenario.steps / self.seconds

    def figures(self) -> dict[str, float]:
        """Return the aggregate of each metric over the episodes.

        Returns:
            Values by name: `cost`, `cost_ci95`, the median and minimum of distances in metres, the maximum
            of each of `Task.maxima`, and the mean of every other metric. An undefined value is NaN.
        """
        figures = {"cost": self.cost, "cost_ci95": self.cost_ci95}
        for name, values in self.per_episode.items():
            if name == "separation":
                figures["median_separation"] = float(np.median(values))
                figures["min_separation"] = float(np.fmin.reduce(values))
            elif name == "obstacle_clearance":
                figures["min_obstacle_clearance"] = float(np.fmin.reduce(values))
            elif name in self.scenario.maxima:
                figures[name] = float(values.max())
            elif name in self.scenario.weights:
                weights = self.per_episode[self.scenario.weights[name]]
                figures[name] = (
                    float(np.nansum(values * weights) / weights.sum()) if weights.any() else math.nan
                )
            else:
                figures["safe_fraction" if name == "safe" else name] = float(values.mean())
        return figures

    def rank(self) -> list[float]:
        """Return a sort key, lower being better: the shortfall in the task's requirements, then the cost."""
        figures = self.figures()
        return [float(np.nansum([1 - figures[name] for name in self.scenario.requirements])), self.cost]

    def summary(self) -> dict[str, Any]:
        """Return the JSON-serialisable summary that `save` writes."""
        return {
            "controller": self.controller,
            **{name: None if math.isnan(value) else value for name, value in self.figures().items()},
            "episodes": len(self.numbers),
            "seed": self.seed,
            "agent_steps_per_second": self.agent_steps_per_second,
            "scenario": self.scenario.to_spec(),
        }

    def save(self, path: str | Path) -> None:
        """Write the evaluation to a file.

        Args:
            path: A `.json` file for `summary`, or a `.csv` file for one row per episode.

        Raises:
            FlockwiseError: If `path` has another suffix, or cannot be written.
        """
        suffix = Path(path).suffix.lower()
        if suffix == ".json":
            write_bytes(path, json.dumps(self.summary(), indent=2).encode() + b"\n")
        elif suffix == ".csv":
            rows = zip(self.numbers, *(column.tolist() for column in self.per_episode.values()), strict=True)
            write_csv(path, ["seed", "episode", *self.per_episode], ((self.seed, *row) for row in rows))
        else:
            raise FlockwiseError(f"cannot save an evaluation as '{path}'; use .json or .csv")


def evaluate(
    controller: Controller,
    episodes: int | Sequence[int] = EVALUATION_EPISODES,
    seed: int = SEED,
    *,
    explain: bool = False,
    stream: Stream = Stream.TEST,
    device: str | torch.device = DEVICE,
    compile: Compile = COMPILE,
    progress: Progress = None,
) -> Evaluation:
    """Run `controller` on episodes of its scenario, and return their metrics.

    Episodes run in batches and no frame is stored, so memory use does not depend on their count.

    Args:
        controller: A policy or a classical controller.
        episodes: An episode count, or a list of episode numbers.
        seed: The seed of the episodes. An episode depends only on its number, `seed` and `stream`.
        explain: Whether to add the task's `measures`, the number of connected components and the
            distance to the nearest agent.
        stream: The set of episodes to sample from: training, validation or test.
        device: `"cpu"`, `"cuda"` or `"cuda:N"`. The controller is moved there.
        compile: `"auto"`, True or False: whether to compile the step, or replay it as a CUDA graph.
        progress: A function that receives the completed fraction, from 0 to 1.

    Returns:
        The metrics of each episode, and their aggregates.

    Raises:
        FlockwiseError: If an argument is invalid, an episode exceeds the available memory, or the
            controller returns a non-finite action.
    """
    scenario = controller.scenario
    numbers = resolve_episode_numbers(episodes)
    device = resolve_device(device)
    controller = controller.to_device(device)
    # A requirement may be a measure.
    explain = explain or (scenario.has_measures and bool(set(scenario.requirements) - {"safe_fraction"}))
    batch_size = choose_batch_size(controller, len(numbers), device)
    execution = choose_execution(
        compile, controller, describe_job(scenario, len(numbers), batch_size, device)
    )
    worker_count = 1 if any(execution) else choose_worker_count(controller, len(numbers), device)
    run_shard = partial(
        _run_episodes, controller, seed, stream, device, StepMetrics(explain), compile, execution
    )
    with (
        limit_threads(len(numbers) * scenario.agents, worker_count),
        torch.inference_mode(),
        controller.use_eval_mode(),
    ):
        start_time = get_working_time()
        shards = map_shards(run_shard, numbers, worker_count, progress)
        seconds = get_working_time() - start_time
    batch_columns = [batch for shard in shards for batch in shard.columns]
    columns = {name: np.concatenate([batch[name] for batch in batch_columns]) for name in batch_columns[0]}
    cost_over_time = sum(shard.step_costs for shard in shards) * (scenario.steps / len(numbers))
    result = Evaluation(
        controller.label, scenario, seed, numbers, columns, np.asarray(cost_over_time), seconds
    )
    if missing := [name for name in scenario.requirements if name not in result.figures()]:
        raise FlockwiseError(
            f"scenario '{scenario.name}' lists '{missing[0]}' in requirements, but has no such metric"
        )
    return result


class _ShardResult(NamedTuple):
    columns: list[Columns]
    """One entry for each batch."""
    step_costs: NDArray[np.float64]


def _run_episodes(
    controller: Controller,
    seed: int,
    stream: Stream,
    device: torch.device,
    metrics: StepMetrics,
    compile: Compile,
    execution: Execution,
    numbers: Sequence[int],
    progress: Progress,
) -> _ShardResult:
    scenario = controller.scenario
    columns = []
    step_costs = np.zeros(scenario.steps)
    episode_steps = 0
    requests = split_into_batches(scenario, numbers, choose_batch_size(controller, len(numbers), device))
    for batch in sample_batches(requests, seed, stream, device, compile):
        accumulator = MetricAccumulator(scenario)
        for chunk in scan_steps(controller, batch, metrics, execution):
            accumulator.add(chunk)
            episode_steps += len(batch) * len(chunk.steps)
            if progress:
                with pause_working_time():
                    progress(episode_steps / (len(numbers) * scenario.steps))
        columns.append(accumulator.compute_columns())
        step_costs += accumulator.step_costs
    return _ShardResult(columns, step_costs)
