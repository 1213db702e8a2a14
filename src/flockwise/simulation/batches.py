"""Splitting episodes into batches, so that memory use is independent of the episode count."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch

from flockwise.controllers.base import Controller
from flockwise.network.network import BLOCK_NODES, GPU_FACTOR
from flockwise.ops.padded_search import MAX_DENSE_PAIRS, is_dense
from flockwise.runtime.errors import FlockwiseError
from flockwise.runtime.limits import MAX_EPISODES, require_memory
from flockwise.scenarios.task import Task
from flockwise.simulation.compilation import Job

BATCH_BYTES = 2**25
BATCH_TABLE_BYTES = 2**28  # larger than `BATCH_BYTES`, because lookup tables need not fit in a cache


class BatchRequest(NamedTuple):
    """The episodes of one batch, before they are sampled."""

    scenario: Task
    numbers: Sequence[int]


def resolve_episode_numbers(episodes: int | Sequence[int]) -> Sequence[int]:
    """Return the validated episode numbers for `episodes`, a count or a list of numbers."""
    numbers = range(episodes) if isinstance(episodes, int) else episodes
    if not 1 <= len(numbers[: MAX_EPISODES + 1]) <= MAX_EPISODES:
        raise FlockwiseError(f"episodes={episodes}: must be from 1 to {MAX_EPISODES:,}")
    return numbers


def resolve_device(name: str | torch.device, processes: int = 1) -> torch.device:
    """Return the validated device `name`. `processes` use consecutive GPUs, starting from that one."""
    device_type, _, index = str(name).partition(":")
    if device_type not in ("cpu", "cuda") or not (index or "0").isdecimal():
        raise FlockwiseError(f"device={name}: choose cpu, cuda or cuda:N")
    if device_type == "cpu":
        return torch.device(name)
    first_index = int(index or 0)
    gpu_count = torch.cuda.device_count()
    if first_index >= gpu_count:
        raise FlockwiseError(f"device={name}: PyTorch finds no such GPU here; use device=cpu")
    if not torch.cuda.is_available():  # device_count does not initialise the driver
        raise FlockwiseError(
            f"device={name}: PyTorch cannot start CUDA {torch.version.cuda}; "
            "update the driver, or use device=cpu"
        )
    if first_index + processes > gpu_count:
        raise FlockwiseError(
            f"trainer.processes={processes} needs as many GPUs, "
            f"and there are {gpu_count - first_index} from {name} on"
        )
    return torch.device(name)


def estimate_episode_bytes(controller: Controller) -> float:
    """Return the approximate memory, in bytes, that the rollout of one episode uses."""
    return controller.scenario.agents * (controller.scenario.bytes_per_agent + controller.bytes_per_agent)


def choose_batch_size(controller: Controller, episode_count: int, device: torch.device) -> int:
    """Return the number of episodes per batch that runs fastest, with the batches as equal as possible."""
    scenario = controller.scenario
    scale = 1 if device.type == "cpu" else GPU_FACTOR
    required_bytes = estimate_episode_bytes(controller)
    require_memory(
        required_bytes, f"{controller.label} with {scenario.agents:,} agents", "lower scenario.agents"
    )
    max_size = max(1, int(scale * min(BLOCK_NODES / scenario.agents, BATCH_BYTES / required_bytes)))
    if table_bytes := scenario.agents * scenario.table_bytes_per_agent:
        max_size = min(max_size, max(1, int(BATCH_TABLE_BYTES / table_bytes)))
    if device.type == "cuda" and is_dense(1, scenario.agents, device):
        max_size = min(max_size, MAX_DENSE_PAIRS // scenario.agents**2)
    return math.ceil(episode_count / math.ceil(episode_count / max_size))


def describe_job(scenario: Task, episode_count: int, batch_size: int, device: torch.device) -> Job:
    """Return the size of the job that runs `episode_count` episodes in batches of `batch_size`."""
    return Job(batch_size, math.ceil(episode_count / batch_size) * scenario.steps, device)


def split_into_batches(scenario: Task, numbers: Sequence[int], batch_size: int) -> list[BatchRequest]:
    """Return the requests for the episodes with `numbers`. Only the last may be below `batch_size`."""
    return [
        BatchRequest(scenario, numbers[start : start + batch_size])
        for start in range(0, len(numbers), batch_size)
    ]
