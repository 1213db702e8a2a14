"""Controllers that the task defines: its centralized expert, and the same rule on local observations."""

from torch import Tensor

from flockwise.controllers.classical.base import Classical, ClassicalAgent
from flockwise.network.inbox import Inbox
from flockwise.network.network import Network
from flockwise.world.state import Observation, State


class Centralized(Classical):
    """The task's expert, which reads the global state."""

    name = "centralized"
    sees_state = True

    @property
    def is_traceable(self) -> bool:
        """True, because the expert has no memory."""
        return True

    def act(self, observation: State, network: Network, memory: None) -> tuple[Tensor, None]:
        """Return `scenario.expert(observation)` as [nodes, d], and no memory."""
        return self.scenario.expert(observation).flatten(0, 1), None


class Local(ClassicalAgent):
    """The task's rule for an agent that receives no messages."""

    name = "local"
    message_size = 0

    def forward(
        self, observation: Observation, inbox: Inbox, memory: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return `scenario.compute_local_action`. The empty `memory` is also the message."""
        return self.scenario.compute_local_action(observation, inbox), memory, memory
