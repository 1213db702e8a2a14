"""Workloads that are timed in process: each operation, at each swarm size and under each condition."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import flockwise as fw
from benchmarks.navigation_scenarios import create_crowd_scenario
from benchmarks.processes import get_peak_memory_mib
from benchmarks.training import EpochTimer, train_gnn
from flockwise.config.registry import METHODS, MODELS
from flockwise.ops.search import build_nearest_graph

Benchmark = Callable[[], float]
"""Runs a workload once, and returns its agent-steps per second."""

# The episode count and the step count, by agent count.
ROLLOUT_SIZES = {100: (100, 100), 2000: (5, 100), 10_000: (1, 100), 100_000: (1, 25), 1_000_000: (1, 8)}
CONDITION_SETTINGS = {
    "3-D": {"dimensions": 3},
    "loss": {"link_loss": 0.3},
    "latency": {"latency": 0.3},
    "guard": {"guard": True},
    "churn": {"stagger": 0.3, "reboots": 0.2, "dropouts": 0.2},
}
CLUSTER_COUNT = 5
RELATIVE_CLUSTER_WIDTH = 1 / 50  # the standard deviation, as a fraction of the area's side
SEARCH_BATCH_COUNT = 3
TRAINING_BATCH_AGENTS = 2000
DEFAULT_EPISODE_AGENT_STEPS = 10_000
MAX_REPEATED_SECONDS = 3.0  # in a longer run, the time to load the kernels is negligible


class NonUniformMobile(fw.Mobile):
    """The `mobile` scenario with a choice of spatial distribution for the initial positions."""

    name = "non_uniform_mobile"

    distribution: str = "uniform"
    """uniform, clustered or outlier"""

    def draw(self, random: np.random.Generator) -> dict[str, np.ndarray]:
        """Sample a `mobile` episode, and redistribute its positions according to `distribution`."""
        episode = super().draw(random)
        positions = episode["positions"]
        if self.distribution == "clustered":
            offsets = random.normal(0, RELATIVE_CLUSTER_WIDTH * positions.max(), positions.shape)
            positions = positions[random.integers(CLUSTER_COUNT, size=len(positions))] + offsets
        elif self.distribution == "outlier":
            positions[0] = 1e9
        return episode | {"positions": positions}


@dataclass(frozen=True)
class Workload:
    """An operation on a swarm of a given size."""

    operation: str
    """search, recording, evaluation or training."""
    algorithm: str
    """The name of a controller, "pretrained", or the name of a training method."""
    agent_count: int
    condition: str = "uniform"
    """A value of `NonUniformMobile.distribution`, a key of `CONDITION_SETTINGS`, collision or navigation."""
    device: str = "cpu"

    def create_benchmark(self) -> Benchmark:
        """Do the untimed set-up, and return a function that times the operation."""
        episode_count, step_count = ROLLOUT_SIZES[self.agent_count]
        scenario = self._create_scenario(step_count)
        if self.operation == "training":
            return lambda: self._measure_training(scenario)
        if self.operation == "search":
            return self._create_search_benchmark(scenario, episode_count)
        controller = self._create_controller(scenario)
        run_episodes = fw.simulate if self.operation == "recording" else fw.evaluate
        agent_steps = episode_count * step_count * self.agent_count
        return lambda: _measure_rate(
            agent_steps, lambda: run_episodes(controller, episode_count, device=self.device)
        )

    def _create_scenario(self, step_count: int) -> fw.Task:
        if self.condition == "navigation":
            return create_crowd_scenario(self.agent_count).replace(steps=step_count)
        settings = {"agents": self.agent_count, "steps": step_count, "grace_time": 0}
        if self.condition == "collision":
            return fw.Collision(**settings)
        if self.condition in CONDITION_SETTINGS:
            return NonUniformMobile(**settings, **CONDITION_SETTINGS[self.condition])
        return NonUniformMobile(**settings, distribution=self.condition)

    def _create_controller(self, scenario: fw.Task) -> fw.Controller:
        if self.algorithm == "pretrained":
            name = self.condition if self.condition in ("collision", "navigation") else "mobile"
            return fw.load_policy(f"pretrained:{name}", scenario)
        if self.algorithm in MODELS.built_in:
            return MODELS.build({"name": self.algorithm}).build(scenario)
        return fw.classical(self.algorithm, scenario)

    def _create_search_benchmark(self, scenario: fw.Task, episode_count: int) -> Benchmark:
        batches = [
            scenario.sample(episode_count, seed).positions.to(self.device)
            for seed in range(SEARCH_BATCH_COUNT)
        ]

        def search_batches() -> None:
            for positions in batches:
                build_nearest_graph(positions, 2).starts[-1].item()  # synchronises with a GPU

        return lambda: _measure_rate(len(batches) * episode_count * self.agent_count, search_batches)

    def _measure_training(self, scenario: fw.Task) -> float:
        """Return the agent-steps per second after the first epoch. DAgger's time includes its rollouts."""
        episode_size = self.agent_count * scenario.steps
        batch_size = max(1, TRAINING_BATCH_AGENTS // self.agent_count)
        # The dataset has as many agent-steps as a default DAgger iteration.
        episode_count = max(1, fw.Dagger().episodes * DEFAULT_EPISODE_AGENT_STEPS // episode_size)
        settings = {"episodes": episode_count, "batch_episodes": batch_size, "episode_updates": 2}
        method = METHODS.build({"name": self.algorithm, "epochs": 3, **settings})
        timer = EpochTimer()
        train_gnn(scenario, method, self.device, [timer])
        if self.algorithm == "closed_loop":
            epoch_size = method.episode_updates * batch_size * episode_size
        else:
            epoch_size = method.row_updates * min(method.batch_rows, episode_count * episode_size)
        return (method.epochs - 1) * epoch_size / (timer.end_times[-1] - timer.end_times[0])


def measure_workload(*fields: Any) -> tuple[float, float]:
    """Return the best agent-steps per second of `Workload(*fields)`, and this process's peak MiB."""
    workload = Workload(*fields)
    benchmark = workload.create_benchmark()
    start_time = time.perf_counter()
    rates = [benchmark()]
    if workload.operation != "training" and time.perf_counter() - start_time < MAX_REPEATED_SECONDS:
        rates += [benchmark(), benchmark()]
    return max(rates), get_peak_memory_mib()


def _measure_rate(agent_steps: int, function: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    function()
    return agent_steps / (time.perf_counter() - start_time)
