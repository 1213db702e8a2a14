"""The interface shared by classical controllers and learned policies."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from flockwise.network.network import Network
from flockwise.ops.graph import Graph
from flockwise.scenarios.task import Task

DEFAULT_BYTES_PER_AGENT = 200


class Controller(ABC):
    """The interface of everything that `evaluate`, `simulate` and `rollout` can run.

    A controller belongs to one scenario and is stateless: its history is the `memory` that `act` returns.
    In shapes, `nodes` is `episodes * agents`. To write a learned controller, subclass `Policy` instead.
    """

    sees_state: ClassVar[bool] = False
    """Whether `act` receives the global `State`, as an expert does, instead of an `Observation`."""

    scenario: Task
    """The scenario that the controller acts in."""
    label: str
    """The name shown in tables and plots."""

    @abstractmethod
    def act(self, observation: Any, network: Network, memory: Any) -> tuple[Tensor, Any]:
        """Compute the actions of all agents for one step.

        Args:
            observation: The agents' `Observation`, or the `State` if `sees_state` is set.
            network: This step's communication graph, beacons and messages in transit.
            memory: The memory that the previous call returned. At step 0 it is None, or in a compiled
                rollout the result of `create_memory`.

        Returns:
            The accelerations `[nodes, d]` in m/s², before the guard and the limits, and the next memory.
        """

    @property
    def is_traceable(self) -> bool:
        """Whether `act` can be compiled: all its tensors, from `create_memory` on, have static shapes."""
        return False

    def create_memory(self, graph: Graph) -> Any:
        """Create the memory before step 0, for a compiled rollout.

        Args:
            graph: The initial communication graph, which gives the node count and the device.

        Returns:
            The initial memory, with the structure that `act` returns. The default is None.
        """
        return None

    def get_messages(self, memory: Any) -> Any:
        """Return the messages that the agents broadcast after a step.

        Args:
            memory: The memory that `act` returned in that step.

        Returns:
            The messages, usually `[nodes, message_size]`. The default is None, for no messages.
        """
        return None

    def get_yielding(self, memory: Any) -> Tensor | None:
        """Return which agents gave way to another in a step, for trajectories and figures.

        Args:
            memory: The memory that `act` returned in that step.

        Returns:
            A boolean tensor `[nodes]`. The default is None, for a controller without a right of way.
        """
        return None

    @property
    def bytes_per_agent(self) -> float:
        """The approximate size in bytes of one agent's memory and messages in transit."""
        return DEFAULT_BYTES_PER_AGENT

    def use_eval_mode(self) -> AbstractContextManager[object]:
        """Disable dropout and other training-only behaviour temporarily.

        Returns:
            A context manager that restores the previous mode on exit.
        """
        return nullcontext()

    def to_device(self, device: torch.device) -> Self:
        """Move the controller's weights, if it has any, in place.

        Args:
            device: The target device.

        Returns:
            This controller.
        """
        return self
