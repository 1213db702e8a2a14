"""The lab's heuristic: the mean, over hops k = 1…K, of the mean reading of an agent's k-hop set.

A set counts a reading once, regardless of the number of paths to it, so a message is the sender's sets
and has no fixed size. The sets are stored on the host as sparse 0/1 matrices: row i of hop k has column
`delay * nodes + j` if i has received the reading that j took k + delay steps ago.
"""

from typing import NamedTuple

import torch
from scipy.sparse import csr_array, vstack
from torch import Tensor

from flockwise.config.commands import HOPS, AveragingSettings
from flockwise.controllers.classical.base import Classical
from flockwise.network.network import Network
from flockwise.ops.graph import convert_to_torch, join_nodes
from flockwise.scenarios.tracking import Tracking
from flockwise.world.state import Observation

BYTES_PER_MEMBER = 40


class AveragingMemory(NamedTuple):
    """The state that `Averaging` carries between steps."""

    sets: list[csr_array]
    """The k-hop sets, for k = 1, 2, ..."""
    readings: list[Tensor]
    """The readings that the columns index, newest first: [nodes, d + 1], with a last column of 1 to count."""


class Averaging(Classical):
    """Steers toward the mean reading of the agents within `hops` hops, with each hop weighted equally."""

    name = "averaging"
    scenario: Tracking

    def __init__(self, scenario: Tracking, hops: int = HOPS) -> None:
        super().__init__(scenario)
        self.hops = AveragingSettings(hops=hops).hops

    @property
    def bytes_per_agent(self) -> float:
        """The approximate size in bytes of one agent's sets, including those in transit."""
        scenario = self.scenario
        member_count = self.hops * min(scenario.agents, scenario.degree * self.hops**2)
        return BYTES_PER_MEMBER * member_count * scenario.steps_in_flight

    def act(
        self, observation: Observation, network: Network, memory: AveragingMemory | None
    ) -> tuple[Tensor, AveragingMemory]:
        """Return the actions toward each agent's estimate, and the updated sets and readings."""
        velocity, reference = observation.get_velocity_and_reference()
        sets = self._compute_hop_sets(network)
        readings = [] if memory is None else memory.readings
        # The sum of the means of the hops whose set is not empty, and their number.
        total = reference.new_zeros(reference.shape[1] + 1, len(reference))
        for hop, membership in enumerate(sets):
            hop_readings = readings[hop : hop + membership.shape[1] // len(reference)]
            sums = (
                (convert_to_torch(membership) @ join_nodes(hop_readings)).to(reference.device).T.contiguous()
            )
            total.addcdiv_(sums, sums[-1:].clamp_min(1))
        estimate = (total[:-1] / total[-1:].clamp_min(1)).where(total[-1:] > 0, reference.T).T

        reading = torch.nn.functional.pad(reference.detach(), (0, 1), value=1).cpu().contiguous()
        next_memory = AveragingMemory(
            sets, [reading, *readings[: self.hops * self.scenario.steps_in_flight - 1]]
        )
        return self.scenario.compute_tracking_action(estimate, velocity, network.build_inbox()), next_memory

    def get_messages(self, memory: AveragingMemory) -> list[csr_array]:
        """Return the sets in `memory` of all hops but the last."""
        return memory.sets[: self.hops - 1]

    def _compute_hop_sets(self, network: Network) -> list[csr_array]:
        """Return the k-hop sets: hop 1 is the senders, and hop k + 1 the union of their sets of hop k."""
        messages = [sent.messages for sent in network.channel.in_flight]
        if not messages:
            return []
        links = network.build_delivery_matrix()
        sets = [links]
        for hop in range(len(messages[0])):
            membership = links @ _stack_delayed_sets(
                [message[hop] if hop < len(message) else None for message in messages]
            )
            membership.data[:] = 1
            sets.append(membership)
        return sets


def _stack_delayed_sets(sets: list[csr_array | None]) -> csr_array:
    """Stack one hop's sets from each message in transit, with the columns shifted by `delay * nodes`."""
    newest = sets[0]
    assert newest is not None
    if len(sets) == 1:
        return newest
    nodes = newest.shape[0]
    width = max(delay * nodes + part.shape[1] for delay, part in enumerate(sets) if part is not None)
    return vstack(
        [
            csr_array((nodes, width), dtype=newest.dtype)
            if part is None
            else csr_array((part.data, part.indices + delay * nodes, part.indptr), shape=(nodes, width))
            for delay, part in enumerate(sets)
        ],
        format="csr",
    )
