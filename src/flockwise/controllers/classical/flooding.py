"""The Bayes estimate of the mean reading, from all the agents' first readings received so far.

It needs unbounded messages, the noise levels and the swarm size, so it is only a baseline for comparison.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from flockwise.controllers.classical.base import Classical
from flockwise.network.network import Network
from flockwise.ops.graph import convert_to_torch, join_nodes
from flockwise.runtime.limits import MAX_FLOODING_BASELINE, require_memory
from flockwise.scenarios.tracking import Tracking
from flockwise.world.state import Observation

BYTES_PER_ENTRY = 12
MIN_NOISE = 1e-6  # m/s; lets a noise level be zero


class FloodingMemory(NamedTuple):
    """An agent has one incarnation, or two if it reboots. Each is represented by its first readings."""

    received: Tensor
    """[nodes, incarnations * agents]: the message, 1 for each incarnation whose readings a node has."""
    first_readings: Tensor
    """[episodes, incarnations, agents, 2d + 1]: the velocity, the reference and a 1 for counting."""
    start_counts: Tensor
    """[nodes]: the number of incarnations that each node has started."""
    own_first_reference: Tensor
    """The reference that each node observed at its first step, [nodes, d]."""


class Flooding(Classical):
    """Forwards every first reading to all neighbours, and steers toward the Bayes estimate of the mean."""

    name = "flooding"
    max_baseline_agents = MAX_FLOODING_BASELINE
    scenario: Tracking

    def __init__(self, scenario: Tracking) -> None:
        super().__init__(scenario)
        self.incarnation_count = 2 if scenario.reboots else 1
        require_memory(
            scenario.agents * self.bytes_per_agent,
            f"flooding with {scenario.agents:,} agents",
            "use controller=consensus, whose memory is linear in the agents, or fewer agents",
        )

    @property
    def bytes_per_agent(self) -> float:
        """The approximate size in bytes of one agent's `received` set, including its copies in transit."""
        return BYTES_PER_ENTRY * self.incarnation_count * self.scenario.agents * self.scenario.steps_in_flight

    def act(
        self, observation: Observation, network: Network, memory: FloodingMemory | None
    ) -> tuple[Tensor, FloodingMemory]:
        """Return the actions toward each agent's estimate, and `memory` with the new messages merged."""
        velocity, reference = observation.get_velocity_and_reference()
        starting = network.starting
        if memory is None:
            memory = self._create_empty_memory(reference)
            starting = (
                torch.ones_like(memory.start_counts, dtype=torch.bool) if starting is None else starting
            )
        else:
            memory = memory._replace(received=self._merge_messages(memory.received, network))
        if starting is not None and starting.any():
            memory = self._start_incarnations(memory, starting, velocity, reference)
        estimate = self._estimate_mean_first_reference(memory) + (reference - memory.own_first_reference)
        return self.scenario.compute_tracking_action(estimate, velocity, network.build_inbox()), memory

    def get_messages(self, memory: FloodingMemory) -> Tensor:
        """Return each node's `received` set in `memory`."""
        return memory.received

    def _create_empty_memory(self, reference: Tensor) -> FloodingMemory:
        nodes, dimensions = reference.shape
        agents = self.scenario.agents
        return FloodingMemory(
            received=reference.new_zeros(nodes, self.incarnation_count * agents),
            first_readings=reference.new_zeros(
                nodes // agents, self.incarnation_count, agents, 2 * dimensions + 1
            ),
            start_counts=reference.new_zeros(nodes, dtype=torch.int64),
            own_first_reference=torch.zeros_like(reference),
        )

    def _merge_messages(self, received: Tensor, network: Network) -> Tensor:
        """Return the union of each node's `received` set and those in its neighbours' messages."""
        matrix = convert_to_torch(network.build_delivery_matrix()).to(received.device)
        stacked = join_nodes([sent.messages for sent in network.channel.in_flight])
        return torch.addmm(received, matrix, stacked).clamp_(max=1)

    def _start_incarnations(
        self, memory: FloodingMemory, starting: Tensor, velocity: Tensor, reference: Tensor
    ) -> FloodingMemory:
        """Start a new incarnation for each node in `starting`, and reset its `received` set to itself."""
        agents = self.scenario.agents
        (nodes,) = starting.nonzero(as_tuple=True)
        incarnation = memory.start_counts[nodes]
        received = memory.received.index_fill(0, nodes, 0)
        received[nodes, incarnation * agents + nodes % agents] = 1
        readings = torch.cat([velocity, reference, torch.ones_like(velocity[:, :1])], 1)
        first_readings = memory.first_readings.index_put(
            (nodes // agents, incarnation, nodes % agents), readings[nodes]
        )
        own_first_reference = reference.where(starting[:, None], memory.own_first_reference)
        return FloodingMemory(received, first_readings, memory.start_counts + starting, own_first_reference)

    def _estimate_mean_first_reference(self, memory: FloodingMemory) -> Tensor:
        """Return (Σ r_j + (N - m) ρ) / N, [nodes, d]; ρ is the posterior mean of the true first reference."""
        scenario = self.scenario
        received = memory.received
        if self.incarnation_count == 2:  # the second incarnation replaces the first
            first, second = received.chunk(2, 1)
            received = torch.cat([first * (1 - second), second], 1)
        sums = memory.first_readings.flatten(1, 2).mT @ received.unflatten(0, (-1, scenario.agents)).mT
        velocities, references, count = sums.transpose(0, 1).flatten(1).split(scenario.dimensions)

        # Only the ratios of the precisions matter. With launch=rest, the velocities carry no information.
        prior_precision = max(scenario.initial_reference, MIN_NOISE) ** -2
        reference_precision = max(scenario.reference_bias, MIN_NOISE) ** -2
        velocity_precision = 0 if scenario.launch == "rest" else max(scenario.velocity_bias, MIN_NOISE) ** -2
        evidence = velocity_precision * velocities + reference_precision * references
        posterior = evidence / (prior_precision + count * (velocity_precision + reference_precision))
        return ((references + (scenario.agents - count) * posterior) / scenario.agents).T
