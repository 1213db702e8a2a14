"""Learned controllers, and the settings that they are built from."""

import threading
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from flockwise.config.commands import COMPILE, SEED, Compile
from flockwise.config.models import ModelSettings
from flockwise.controllers.agent import Agent
from flockwise.runtime.errors import FlockwiseError
from flockwise.scenarios.task import Task

GLOBAL_INFORMATION_SUFFIX = " (global information)"
RELU_GAIN = 2.0  # of the initial weights of a layer that ReLU follows

_default_dtype_lock = threading.RLock()


@contextmanager
def use_float32() -> Iterator[None]:
    """Set torch's default dtype, which new layers use, to float32. It is process-wide, hence the lock."""
    with _default_dtype_lock:
        previous_dtype = torch.get_default_dtype()
        torch.set_default_dtype(torch.float32)
        try:
            yield
        finally:
            torch.set_default_dtype(previous_dtype)


class Stages(NamedTuple):
    """The two stages of a policy whose messages do not depend on its weights."""

    collector: Agent
    """Has no weights, and returns the collected features [agents, F] instead of an action."""
    readout: Callable[[Tensor], Tensor]
    """Maps the collected features to the action [agents, d]."""


class Policy(Agent):
    """A learned decentralized controller: a `torch.nn.Module` that computes one agent's step.

    A subclass sets `message_size`, and `memory_size` if it has memory, and implements
    `forward(observation, inbox, memory)`. An `Architecture` creates it.

    Args:
        scenario: The scenario that the policy acts in.
    """

    training_scenario: Task | None = None
    """The training scenario, if the policy was loaded from a checkpoint."""
    variations: tuple[dict[str, Any], ...] = ()
    """The overrides of `training_scenario` in training: the input files, with each of `method.variations`."""

    training_compile: Compile = COMPILE
    """The `compile` setting for the policy's training rollouts."""

    @property
    def device(self) -> torch.device:
        """The device of the policy's parameters."""
        return next(self.parameters()).device

    @property
    def parameter_count(self) -> int:
        """The total number of elements in all parameters."""
        return sum(parameter.numel() for parameter in self.parameters())

    def stages(self) -> Stages | None:
        """Split the policy into a feature collector without weights and a learned readout, if possible.

        Imitation learning then collects the features once and trains on shuffled agent-steps, which is much
        faster than training on episodes.

        Returns:
            The two stages, or None (the default) if the policy's messages depend on its weights.
        """
        return None


class Architecture(ModelSettings):
    """The settings of a policy architecture, and the factory of its policies.

    A subclass sets a unique `name`, declares its settings as typed fields, and implements `create`.
    """

    @abstractmethod
    def create(self, scenario: Task, inputs: tuple[str, ...], random: torch.Generator) -> Policy:
        """Create a new policy. Subclasses implement this method; callers use `build`.

        If a weight has an entry per input, these must be the last entries of one axis, in the order of
        `inputs`. A checkpoint with fewer inputs can then be loaded by zero-padding.

        Args:
            scenario: The scenario that the policy acts in.
            inputs: The names of the input features, as `features` takes them.
            random: The generator to sample all initial weights from.

        Returns:
            The untrained policy.
        """

    def build(self, scenario: Task, seed: int = SEED, inputs: tuple[str, ...] | None = None) -> Policy:
        """Build an untrained float32 policy, labelled with this architecture's name.

        Args:
            scenario: The scenario that the policy acts in.
            seed: The seed of the initial weights.
            inputs: The names of the input features; by default `scenario.inputs`.

        Returns:
            The policy, on the CPU.

        Raises:
            FlockwiseError: If the architecture does not support `scenario` or `inputs`.
        """
        with use_float32():
            policy = self.create(scenario, inputs or scenario.inputs, torch.Generator().manual_seed(seed))
        policy.label = self.name + GLOBAL_INFORMATION_SUFFIX if policy.uses_global_information else self.name
        return policy


def initialized(kind: Callable[..., nn.Module], *sizes: int, random: torch.Generator, gain: float = 1) -> Any:
    """Create a layer whose parameters are sampled from `random` instead of the global generator.

    Each parameter is uniform within `±gain / sqrt(sizes[0])`.

    Args:
        kind: The layer's class, such as `torch.nn.Linear`.
        *sizes: The positional arguments of `kind`. The first must be the input size.
        random: The generator to sample from.
        gain: The scale factor of the parameters.

    Returns:
        The layer `kind(*sizes)`.
    """
    layer = nn.utils.skip_init(kind, *sizes)
    bound = gain * sizes[0] ** -0.5
    for parameter in layer.parameters():
        nn.init.uniform_(parameter, -bound, bound, generator=random)
    return layer


def create_linear_layers(
    sizes: Sequence[int], random: torch.Generator, output_gain: float = RELU_GAIN
) -> list[nn.Linear]:
    """Return the layers of a ReLU perceptron whose input, hidden and output sizes are `sizes`."""
    gains = [RELU_GAIN] * (len(sizes) - 2) + [output_gain]
    return [
        initialized(nn.Linear, *shape, random=random, gain=gain)
        for shape, gain in zip(pairwise(sizes), gains, strict=True)
    ]


def require_scenario[T: Task](
    model: Architecture, scenario: Task, inputs: tuple[str, ...], expected_type: type[T]
) -> T:
    """Return `scenario`. Raise `FlockwiseError` unless it is an `expected_type`, with all of its `inputs`."""
    if not isinstance(scenario, expected_type) or inputs != expected_type.inputs:
        raise FlockwiseError(
            f"model={model.name} requires the inputs of scenario '{expected_type.name}'; '{scenario.name}' "
            f"has {', '.join(inputs)}"
        )
    return scenario
