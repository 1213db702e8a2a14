"""The random inputs of a batch of episodes, which are sampled before the rollout."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from flockwise.ops import random_streams

_BASE_FIELDS = ("positions", "velocities", "keys", "course", "biases", "initial_headings")


class Stream(IntEnum):
    """A split of the episodes. Different streams share no episode, for any seeds."""

    TEST = 0
    """The episodes of `evaluate` and `simulate`."""
    VALIDATION = 1
    """The episodes on which training selects the best checkpoint."""
    TRAINING = 2
    """The episodes that training uses; the default of `Task.sample`."""


def create_episode_rng(number: int, seed: int, stream: Stream) -> tuple[int, np.random.Generator]:
    """Return the seed of episode `number`'s faults, and the generator for its task's `draw`."""
    rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, number)))
    return int(rng.integers(2**63)), rng


@dataclass(frozen=True)
class Episodes:
    """The initial conditions and random inputs of a batch of episodes, as `Task.sample` returns them.

    The first axis of every tensor is the episode, and `len(episodes)` is the episode count.
    """

    positions: Tensor
    """The initial positions, in metres, of shape `[episodes, agents, d]`; float64 for map coordinates."""
    velocities: Tensor
    """The initial velocities, in m/s, of shape `[episodes, agents, d]`."""
    keys: Tensor
    """The int64 seed of each episode's faults and noise, of shape `[episodes]`."""
    course: Tensor | None = None
    """The reference velocity, in m/s, of shape `[episodes, steps, 1 or agents, d]`, if the task has one."""
    biases: Tensor | None = None
    """Each agent's error in observing `course`, in m/s, of shape `[episodes, agents, d]`.

    It is None in a replay, whose `course` holds every agent's observed reference.
    """
    task: Mapping[str, Tensor] = field(default_factory=dict)
    """The other arrays that `Task.draw` returned, by name, each of shape `[episodes, ...]`."""
    initial_headings: Tensor | None = None
    """The initial headings, in radians, of shape `[episodes, agents]`, for dynamics that have one.

    With None, an agent faces along its velocity, or in a random direction if it is at rest.
    """

    def __len__(self) -> int:
        return len(self.positions)

    def to_tensors(self) -> dict[str, Tensor]:
        """Convert the episodes to a flat dictionary, which `from_tensors` converts back.

        Returns:
            The tensor fields that are not None, and the entries of `task`, by name.
        """
        fields = {name: getattr(self, name) for name in _BASE_FIELDS}
        return {name: tensor for name, tensor in fields.items() if tensor is not None} | dict(self.task)

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> Self:
        """Construct episodes from a flat dictionary.

        Args:
            tensors: Tensors of shape `[episodes, ...]`, which include `positions`, `velocities` and `keys`.

        Returns:
            The episodes, whose `task` has every entry that is not named after a field.
        """
        base_fields = {name: tensor for name, tensor in tensors.items() if name in _BASE_FIELDS}
        task = {name: tensor for name, tensor in tensors.items() if name not in _BASE_FIELDS}
        return cls(**base_fields, task=task)

    def to(self, device: torch.device | str) -> Self:
        """Move the episodes to `device`.

        Args:
            device: The target device.

        Returns:
            A copy on `device`. An array that all episodes share is still stored once.
        """
        fields = {name: getattr(self, name) for name in (*_BASE_FIELDS, "task")}
        return replace(self, **tree_map_only(Tensor, lambda tensor: _move_tensor(tensor, device), fields))

    @cached_property
    def agent_keys(self) -> Tensor:
        """The int64 seed of each agent's faults and noise, of shape `[episodes, agents]`."""
        agents = torch.arange(self.positions.shape[1], device=self.keys.device)
        return random_streams.mix_keys(self.keys[:, None], agents)


def is_shared(tensor: Tensor) -> bool:
    """Return whether `tensor` [episodes, ...] is one array, expanded over the episodes."""
    return len(tensor) == 1 or tensor.stride(0) == 0


def concatenate_episodes(parts: Sequence[Tensor]) -> Tensor:
    """Concatenate tensors [episodes, ...]. An array that all episodes share stays stored once."""
    first = parts[0][:1]
    if any(part.stride(0) == 0 for part in parts) and all(
        is_shared(part) and torch.equal(part[:1], first) for part in parts
    ):
        return first.expand(sum(map(len, parts)), *first.shape[1:])
    return torch.cat(list(parts))


def _move_tensor(tensor: Tensor, device: torch.device | str) -> Tensor:
    return tensor[:1].to(device).expand_as(tensor) if is_shared(tensor) else tensor.to(device)
