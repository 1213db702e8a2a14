"""The seeded source of training episodes for one process."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from flockwise.controllers.policy import Policy
from flockwise.scenarios.task import Task
from flockwise.world.episodes import Episodes, Stream


@dataclass(frozen=True)
class Source:
    """The inputs from which `Batches` deterministically generates the training data of one process."""

    scenario: Task
    """The training scenario."""
    seed: int
    """The seed of the episodes and of `create_rng`."""
    cache: Path
    """The directory of the cached expert trajectories."""
    policy: Policy | None = None
    """The policy being trained, or None without a Trainer."""
    device: torch.device = torch.device("cpu")  # noqa: RUF009 (it is immutable)
    """The device of this process."""
    rank: int = 0
    """The global rank of this process."""
    processes: int = 1
    """The number of training processes on all nodes."""

    def get_shard(self, first: int, count: int) -> range:
        """Return this process's shard of a range of episode numbers.

        Args:
            first: The first episode number of the range.
            count: The number of episodes of all processes. It is rounded up to a multiple of `processes`.

        Returns:
            Consecutive episode numbers. The shards of all ranks are disjoint and have equal lengths.
        """
        shard_size = math.ceil(count / self.processes)
        return range(first + self.rank * shard_size, first + (self.rank + 1) * shard_size)

    def sample(self, first: int, count: int, scenario: Task | None = None) -> Episodes:
        """Sample this process's shard of a range of training episodes.

        Args:
            first: The first episode number of the range.
            count: The number of episodes of all processes.
            scenario: The scenario to sample; by default, the training scenario.

        Returns:
            The episodes whose numbers `get_shard` returns, on the CPU.
        """
        return (scenario or self.scenario).sample(self.get_shard(first, count), self.seed, Stream.TRAINING)

    def create_rng(self, *keys: int) -> np.random.Generator:
        """Create a random number generator.

        Args:
            *keys: Non-negative integers that select an independent stream, such as the epoch index.

        Returns:
            A generator that is seeded by `seed`, `rank` and `keys`.
        """
        return np.random.default_rng([self.seed, self.rank, *keys])
