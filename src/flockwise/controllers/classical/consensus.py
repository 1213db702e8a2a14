"""Dynamic average consensus with Metropolis weights.

x_in = x_i(n-1) + Σ_j w_ij (x_j(n-1) - x_i(n-1)) + r_in - r_i(n-1), with w_ij = 1 / (1 + max(deg i, deg j)).
The message is the estimate x. A term whose message has not arrived is omitted.
"""

import torch
from torch import Tensor

from flockwise.controllers.classical.base import ClassicalAgent
from flockwise.network.inbox import Inbox
from flockwise.scenarios.tracking import Tracking
from flockwise.world.state import Observation


class Consensus(ClassicalAgent):
    """Consensus initialized to the agent's velocity.

    It has a lower cost than `ReadingConsensus` at the default settings, but a steady-state error.
    """

    name = "consensus"
    scenario: Tracking

    def __init__(self, scenario: Tracking) -> None:
        super().__init__(scenario)
        self.message_size = scenario.dimensions
        self.memory_sizes = [scenario.dimensions, scenario.dimensions, 1]
        self.memory_size = sum(self.memory_sizes)

    def get_initial_estimate(self, velocity: Tensor, reference: Tensor) -> Tensor:
        """Return the estimate [agents, d] at an agent's first step: its `velocity`."""
        return velocity

    def forward(
        self, observation: Observation, inbox: Inbox, memory: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Apply one consensus update, and steer toward the new estimate."""
        velocity, reference = observation.get_velocity_and_reference()
        estimate, last_reference, started = memory.split(self.memory_sizes, 1)
        weights = inbox.received / (1 + torch.maximum(inbox.own(inbox.degrees), inbox.sender_degrees))
        consensus_update = inbox.total((inbox.messages - inbox.own(estimate)) * weights)
        updated = estimate + consensus_update + (reference - last_reference)
        estimate = self.get_initial_estimate(velocity, reference).lerp(updated, started)
        memory = torch.cat([estimate.T, reference.T, torch.ones_like(started.T)]).T
        return self.scenario.compute_tracking_action(estimate, velocity, inbox), memory, estimate


class ReadingConsensus(Consensus):
    """The textbook form: initialized to the reading, and asymptotically exact on a connected graph."""

    name = "reading_consensus"

    def get_initial_estimate(self, velocity: Tensor, reference: Tensor) -> Tensor:
        """Return the estimate [agents, d] at an agent's first step: its `reference`."""
        return reference
