"""The simulated network of one step: a graph, its beacons and its channel."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy.sparse import csr_array
from torch import Tensor

from flockwise.network.channel import Channel, Delivery
from flockwise.network.inbox import Inbox, MessageBuffer
from flockwise.ops import random_streams
from flockwise.ops.graph import Graph, join_nodes

BLOCK_NODES = 16_384  # nodes per block, so that intermediate values fit in the CPU cache
GPU_FACTOR = 64  # multiplies the block size on a GPU
NOISE_PURPOSES = {"offsets": "offset", "relative_velocities": "relative velocity"}


@dataclass(frozen=True)
class Network:
    """The communication network at one step: the graph, the beacons and the messages in transit.

    `Controller.act` receives it. A `Policy` receives only the `Inbox` that `build_inbox` returns. Agent `i`
    of episode `e` is node `e * agents + i`.
    """

    graph: Graph
    """The links between the agents that are alive."""
    step: int | Tensor
    """The step index; a scalar tensor in a compiled step."""
    channel: Channel
    """The broadcasts of the previous steps, and the loss and latency of the links."""
    beacons: Mapping[str, Tensor]
    """Values `[episodes, agents, d]`, by the name under which an inbox provides their differences."""
    noise: float = 0.0
    """The standard deviation of the noise on each axis of a difference."""
    agent_keys: Tensor | None = None
    """The seeds of loss, latency and noise, of shape `[episodes, agents]`; None without these faults."""
    starting: Tensor | None = None
    """The mask `[nodes]` of agents that start or reboot at this step; None if all start only at step 0."""

    def build_inbox(self, message_size: int = 0, nodes: slice | None = None) -> Inbox:
        """Return the beacons and messages that `nodes` receive at this step.

        Args:
            message_size: The number of floats in a message. With 0, the inbox has only beacons.
            nodes: A slice from `split_nodes`, or None for all nodes.

        Returns:
            The inbox, in which the agents are indexed from the start of `nodes`.
        """
        graph = self.graph
        receivers = graph.receivers
        degrees = graph.degrees
        sources, received_mask, sender_degrees = self._delivery
        links = slice(None)
        if nodes:
            links = slice(int(graph.starts[nodes.start]), int(graph.starts[nodes.stop]))
            receivers = receivers[links] - nodes.start
            degrees = degrees[nodes]
            sources = sources[links]
            sender_degrees = sender_degrees[links]

        received = ages = degrees.new_ones(1).expand(sources.shape[0], 1)
        if received_mask is not None:
            received = received_mask[links, None].float()
        if self.channel.max_delay:
            ages = 1 + received * (sources[:, None] // graph.nodes)
        if message_size and self.channel.in_flight:
            sent = self._messages_in_flight
        else:  # every link reads the same row of zeros
            sent = degrees.new_zeros(1, message_size)
            sources = sources.new_zeros(1).expand_as(sources)

        sensors = {name: partial(self._sense_differences, name, links) for name in self.beacons}
        sensors["largest_eigenvalues"] = partial(self._gather_eigenvalues, links)
        return Inbox(
            receivers=receivers,
            degrees=degrees.unsqueeze(1),
            sender_degrees=sender_degrees.unsqueeze(1),
            received=received,
            ages=ages,
            sensed=_LazyMapping(sensors),
            buffer=MessageBuffer(sent, sources, is_lossless=received_mask is None),
            mask=graph.mask,
        )

    def split_nodes(self) -> list[slice]:
        """Split the nodes into blocks, which bound memory use and cache misses if processed in turn.

        Returns:
            Consecutive slices that cover all nodes.
        """
        nodes = self.graph.nodes
        if self.graph.mask is not None:  # a padded edge list cannot be sliced by receiver
            return [slice(0, nodes)]
        size = BLOCK_NODES if self.graph.senders.is_cpu else GPU_FACTOR * BLOCK_NODES
        return [slice(first, min(first + size, nodes)) for first in range(0, nodes, size)]

    def build_delivery_matrix(self) -> csr_array:
        """Return the messages that arrive as a sparse matrix on the host, for variable-size messages.

        Returns:
            A 0/1 matrix of shape `[nodes, steps_in_flight * nodes]`, which selects rows of the channel's
            stacked broadcasts, newest first.
        """
        graph = self.graph
        sources, received, _ = self._delivery
        values = np.ones(len(sources), "f4") if received is None else received.float().cpu().numpy()
        shape = graph.nodes, max(1, len(self.channel.in_flight)) * graph.nodes
        parts = values, sources.int().cpu().numpy(), graph.starts.int().cpu().numpy()
        matrix = csr_array(parts, shape=shape)
        if received is not None:
            matrix.eliminate_zeros()
        return matrix

    @cached_property
    def _link_keys(self) -> Tensor | None:
        """The random key [links] of each ordered pair of agents; None without faults."""
        if self.agent_keys is None:
            return None
        keys = self.agent_keys.flatten()
        # The factor 3 gives the two directions different keys.
        return random_streams.mix_keys(3 * keys[self.graph.receivers], keys[self.graph.senders])

    @cached_property
    def _delivery(self) -> Delivery:
        return self.channel.compute_delivery(self.graph, self._link_keys, self.step)

    @cached_property
    def _messages_in_flight(self) -> Tensor:
        """The channel's stacked broadcasts, newest first, [steps_in_flight * nodes, floats]."""
        return join_nodes([sent.messages for sent in self.channel.in_flight])

    def _sense_differences(self, name: str, links: slice) -> Tensor:
        differences = self.graph.compute_differences(self.beacons[name], links)
        if not self.noise or self._link_keys is None:
            return differences
        size = differences.shape[1]
        noise = random_streams.sample_normal(self._link_keys[links], NOISE_PURPOSES[name], self.step, size)
        return differences + self.noise * noise

    def _gather_eigenvalues(self, links: slice) -> Tensor:
        return self.graph.largest_eigenvalues[self.graph.senders[links] // self.graph.agents, None]


class _LazyMapping(Mapping[str, Tensor]):
    """A mapping that computes each tensor on first access, since many controllers use none."""

    def __init__(self, factories: Mapping[str, Callable[[], Tensor]]) -> None:
        self._factories = factories
        self._cache: dict[str, Tensor] = {}

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._cache:
            self._cache[name] = self._factories[name]()
        return self._cache[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._factories)

    def __len__(self) -> int:
        return len(self._factories)
