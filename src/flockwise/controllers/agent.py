"""A decentralized controller, defined by one agent's step, which runs on a batch or on a single robot."""

import copy
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from flockwise.controllers.base import Controller
from flockwise.network.inbox import Inbox
from flockwise.network.network import Network
from flockwise.ops.graph import Graph, join_nodes
from flockwise.runtime.errors import FlockwiseError
from flockwise.scenarios.task import Task
from flockwise.world.state import Observation

BYTES_PER_STORED_FLOAT = 12  # a float32 each for the current step, the previous step and a temporary


class AgentState(NamedTuple):
    """The state that an `Agent` carries from one step to the next."""

    memory: Tensor
    """The agents' memory, [nodes, memory_size]."""
    message: Tensor
    """[nodes, message_size]: the messages to pass to the channel."""


class Agent(nn.Module, Controller):
    """A decentralized controller. A subclass sets `memory_size` and `message_size`, and implements `forward`.

    Args:
        scenario: The scenario that the controller acts in.
    """

    memory_size: int = 0
    """The number of floats that each agent stores between steps."""
    message_size: int
    """The number of floats that each agent broadcasts per step."""
    uses_global_information: bool = False
    """Whether the step reads a property of the whole graph, which prevents compilation and export."""
    supports_any_dimensions: bool = False
    """Whether the weights and the memory are independent of `scenario.dimensions`."""

    def __init__(self, scenario: Task) -> None:
        super().__init__()
        self.scenario = scenario
        self.label = type(self).__name__

    @abstractmethod
    def forward(
        self, observation: Observation, inbox: Inbox, memory: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Compute one step of each agent, from only its own observation, inbox and memory.

        The same code runs on a batch of agents in the simulator and on a single agent in an exported file, so
        it must not reduce over the agent axis.

        Args:
            observation: Each agent's sensor readings, as attributes of shape `[agents, size]`.
            inbox: The beacons and messages on each agent's incoming links.
            memory: `[agents, memory_size]`. It is zero at an agent's first step and after a reboot.

        Returns:
            The accelerations `[agents, d]` in m/s², the next memory `[agents, memory_size]`, and the messages
            `[agents, message_size]`.
        """

    def act(
        self, observation: Observation, network: Network, memory: AgentState | None
    ) -> tuple[Tensor, AgentState]:
        """Call `forward` on each block of agents, after resetting the memory of those that are starting.

        Args:
            observation: The observations of all nodes.
            network: This step's communication graph, beacons and messages in transit.
            memory: The state that the previous call returned, or None at step 0.

        Returns:
            The accelerations `[nodes, d]` in m/s², and the next memory and messages.
        """
        agent_memory = _create_zeros(network.graph, self.memory_size) if memory is None else memory.memory
        if network.starting is not None:
            agent_memory = agent_memory.where(~network.starting[:, None], 0)
        blocks = network.split_nodes()
        if len(blocks) == 1:
            action, agent_memory, message = self(
                observation, network.build_inbox(self.message_size), agent_memory
            )
        else:
            block_outputs = (
                self(observation[nodes], network.build_inbox(self.message_size, nodes), agent_memory[nodes])
                for nodes in blocks
            )
            action, agent_memory, message = _join_blocks(block_outputs, blocks)
        return action, AgentState(agent_memory, message)

    @property
    def is_traceable(self) -> bool:
        """Whether the step can be compiled, which is the case unless `uses_global_information` is set."""
        return not self.uses_global_information  # global information is computed on the host

    def create_memory(self, graph: Graph) -> AgentState:
        """Return a zero memory and a zero message for each node of `graph`."""
        return AgentState(_create_zeros(graph, self.memory_size), _create_zeros(graph, self.message_size))

    def get_messages(self, memory: AgentState) -> Tensor:
        """Return the messages `[nodes, message_size]` stored in `memory`."""
        return memory.message

    @contextmanager
    def use_eval_mode(self) -> Iterator[None]:
        """Call `eval` for the duration of a `with` block, and then restore each submodule's mode."""
        modes = {module: module.training for module in self.modules()}
        self.eval()
        try:
            yield
        finally:
            for module, training in modes.items():
                module.training = training

    def to_device(self, device: torch.device) -> Self:
        """Move the parameters and buffers to `device` in place, and return this controller."""
        return self.to(device)

    def with_scenario(self, scenario: Task) -> Self:
        """Create a shallow copy of this controller that acts in another scenario.

        Args:
            scenario: The new scenario. It must provide the inputs that the controller reads.

        Returns:
            A controller that shares its weights with this one.

        Raises:
            FlockwiseError: If `scenario.dimensions` differs and `supports_any_dimensions` is not set.
        """
        if scenario.dimensions != self.scenario.dimensions and not self.supports_any_dimensions:
            raise FlockwiseError(
                f"{self.label} was built for {self.scenario.dimensions}-D, not for "
                f"scenario.dimensions={scenario.dimensions}; load it again"
            )
        clone = copy.copy(self)
        clone.scenario = scenario
        return clone

    @property
    def bytes_per_agent(self) -> float:
        """The approximate size in bytes of one agent's memory and messages in transit."""
        return BYTES_PER_STORED_FLOAT * (self.memory_size + self.message_size * self.scenario.steps_in_flight)


def _create_zeros(graph: Graph, size: int) -> Tensor:
    """Return zeros [nodes, size] for the nodes of `graph`, with stride 1 on the node axis."""
    return graph.degrees.new_zeros(size, graph.nodes).T


def _join_blocks(block_outputs: Iterator[tuple[Tensor, ...]], blocks: list[slice]) -> Iterable[Tensor]:
    """Concatenate the blocks' outputs. Without gradients, copy each block as soon as it is computed."""
    if torch.is_grad_enabled():
        return map(join_nodes, zip(*block_outputs, strict=True))
    outputs: list[Tensor] = []
    for nodes, parts in zip(blocks, block_outputs, strict=True):
        outputs = outputs or _allocate_outputs(*parts, node_count=blocks[-1].stop)
        for output, part in zip(outputs, parts, strict=True):
            output[nodes] = part
    return outputs


def _allocate_outputs(*parts: Tensor, node_count: int) -> list[Tensor]:
    """Allocate the outputs. Messages are row-major, because links gather whole rows at scattered indices."""
    action, memory, message = parts
    return [
        _allocate_like(action, node_count),
        _allocate_like(memory, node_count),
        message.new_empty(node_count, message.shape[1]),
    ]


def _allocate_like(block: Tensor, node_count: int) -> Tensor:
    """Return an uninitialized [node_count, F] tensor with the memory layout of `block`."""
    size = block.shape[1]
    return block.new_empty(size, node_count).T if block.stride(0) == 1 else block.new_empty(node_count, size)
