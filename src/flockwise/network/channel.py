"""The radio channel: buffered broadcasts, packet loss and latency."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from flockwise.ops import random_streams
from flockwise.ops.graph import Graph


class Broadcast(NamedTuple):
    """The messages that the agents send at one step."""

    messages: Any
    """The payloads [nodes, floats], or any object for a controller with variable-size messages."""
    degrees: Tensor
    """Each sender's neighbour count, [nodes]."""
    alive: Tensor | None
    """The mask [episodes, agents] of the agents that sent a message; None if all did."""


class Delivery(NamedTuple):
    """The message that each link delivers at one step. Tensors are [links]."""

    sources: Tensor
    """The message's row in the stacked `in_flight` broadcasts, newest first: delay * nodes + sender."""
    received: Tensor | None
    """Whether the message arrives; None if all do."""
    sender_degrees: Tensor
    """The sender's neighbour count, delayed by the link's latency."""


@dataclass(frozen=True)
class Channel:
    """The message queue. Each link has loss probability `loss` and a fixed delay up to `max_delay`."""

    loss: float = 0.0
    max_delay: int = 0
    in_flight: tuple[Broadcast, ...] = ()
    """The broadcasts of the last steps, newest first. A padded rollout starts with a full buffer of zeros."""

    def add_broadcast(self, broadcast: Broadcast) -> "Channel":
        """Return the channel one step later, with `broadcast` added to `in_flight`."""
        return Channel(self.loss, self.max_delay, (broadcast, *self.in_flight[: self.max_delay]))

    def detach(self) -> "Channel":
        """Return a copy whose broadcasts are detached from the autograd graph."""
        return replace(self, in_flight=tree_map_only(Tensor, Tensor.detach, self.in_flight))

    @property
    def is_random(self) -> bool:
        """Whether the channel has packet loss or latency, and so needs random keys."""
        return bool(self.loss or self.max_delay)

    def compute_delivery(self, graph: Graph, keys: Tensor | None, step: int | Tensor) -> Delivery:
        """Return the message that each link delivers at `step`. `keys` [links] seed loss and latency."""
        if not self.in_flight:
            none_received = torch.zeros_like(graph.senders, dtype=torch.bool)
            return Delivery(graph.senders, none_received, graph.degrees.index_select(0, graph.senders))
        conditions = [] if graph.mask is None else [graph.mask & (step > 0)]
        if keys is not None and self.max_delay:
            delays = (random_streams.sample_uniform(keys, "latency").double() * (self.max_delay + 1)).long()
            conditions.append(delays < step)
            sources = graph.senders + graph.nodes * delays.clamp_max(len(self.in_flight) - 1)
            # A message is sent with the next step's beacon. A sender's degree is at least 1: this link.
            degrees = torch.cat([graph.degrees, *(sent.degrees for sent in self.in_flight)]).clamp_min(1)
            sender_degrees = degrees.index_select(0, graph.senders + graph.nodes * delays.clamp_max(step))
        else:
            sources = graph.senders
            degrees = graph.degrees if graph.mask is None else graph.degrees.clamp_min(1)
            sender_degrees = degrees.index_select(0, sources)
        if keys is not None and self.loss:
            conditions.append(random_streams.sample_uniform(keys, "loss", step) >= self.loss)
        if senders_alive := [sent.alive.flatten() for sent in self.in_flight if sent.alive is not None]:
            conditions.append(torch.cat(senders_alive)[sources])
        received = reduce(torch.logical_and, conditions) if conditions else None
        return Delivery(sources, received, sender_degrees)
