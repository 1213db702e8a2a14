"""One call of a PyG layer on an inbox, and a numerical check that the layer is valid there.

Each link's message is a separate source node, and the agents are the targets. A link that delivered
nothing points to a dummy target, whose output is discarded. So no agent reads a lost message, and no shape
depends on message loss, as compilers and a robot's runtime require.
"""

import copy
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

# The probe graph has a cycle, a path attached to it, four distinct degrees and an isolated node.
PROBE_AGENT_COUNT = 6
PROBE_EDGES = ((0, 1), (0, 2), (0, 3), (1, 2), (3, 4))
PROBE_WEIGHT_NOISE = 0.3  # added to the weights, because a zero-initialized weight could hide a fault
TOLERANCE = 1e-4


class IncompatibleLayerError(Exception):
    """A layer runs, but is not a local one-hop operation. The message gives the reason."""


class Links(NamedTuple):
    """The edge data of an inbox, as a `Hop` takes it. Each field is [links] unless stated otherwise."""

    receivers: Tensor
    delivered: Tensor
    weights: Tensor
    """The entries of D^-½ A D^-½, from the beacons."""
    offsets: Tensor | None
    """The sender's position minus the receiver's, [links, d]."""


class Hop(nn.Module):
    """A wrapper that applies the PyG `layer` to an inbox.

    Args:
        layer: The PyG layer.
        extra_inputs: Its inputs other than nodes and edges: `edge_attr`, `edge_weight` or `pos`.
        bipartite: Whether it takes sources and targets as a pair. Otherwise it takes them in one tensor, and
            also computes unused outputs for the sources.
    """

    def __init__(self, layer: nn.Module, extra_inputs: frozenset[str], bipartite: bool) -> None:
        super().__init__()
        self.layer = layer
        self.extra_inputs = extra_inputs
        self.bipartite = bipartite
        self.reads_offsets = not extra_inputs.isdisjoint({"edge_attr", "pos"})

    def forward(self, local_values: Tensor, messages: Tensor, links: Links) -> Tensor:
        """Return [agents, G], from `local_values` [agents, F] and the `messages` [links, F]."""
        if messages.shape[0] == 0:  # some layers cannot reshape an empty tensor
            messages = _append_zero_row(messages)
            links = Links._make(part if part is None else _append_zero_row(part) for part in links)
        agent_count = local_values.shape[0]
        first_source = 0 if self.bipartite else agent_count + 1
        sources = first_source + torch.arange(messages.shape[0], device=messages.device)
        targets = torch.where(links.delivered, links.receivers, agent_count)
        positions = None
        if links.offsets is not None and "pos" in self.extra_inputs:  # each agent is its own origin
            origins = local_values.new_zeros(agent_count + 1, links.offsets.shape[1])
            positions = self._combine_nodes(links.offsets, origins)
        nodes = self._combine_nodes(messages, _append_zero_row(local_values))
        return self._call_layer(nodes, torch.stack([sources, targets]), links, positions)[:agent_count]

    def forward_full_graph(self, nodes: Tensor, positions: Tensor, senders: Tensor, links: Links) -> Tensor:
        """Return PyG's standard output [agents, G], for `nodes` [agents, F] at `positions` [agents, d]."""
        edge_index = torch.stack([senders, links.receivers])
        if self.bipartite:
            return self._call_layer((nodes, nodes), edge_index, links, (positions, positions))
        return self._call_layer(nodes, edge_index, links, positions)

    def _combine_nodes(self, sources: Tensor, targets: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        return (sources, targets) if self.bipartite else torch.cat([targets, sources])

    def _call_layer(self, nodes: Any, edge_index: Tensor, links: Links, positions: Any) -> Tensor:
        available = {"edge_attr": links.offsets, "edge_weight": links.weights, "pos": positions}
        return self.layer(
            nodes, edge_index=edge_index, **{name: available[name] for name in self.extra_inputs}
        )


def _append_zero_row(rows: Tensor) -> Tensor:
    return torch.cat([rows, rows.new_zeros(1, *rows.shape[1:])])


@torch.no_grad()
def validate_hop(hop: Hop, input_size: int, offset_size: int) -> int:
    """Check on a probe graph that each agent's output equals the full graph's, and return the output size.

    On failure, raise `IncompatibleLayerError` or the layer's own error. Uses torch's global generator.
    """
    nodes = torch.randn(PROBE_AGENT_COUNT, input_size)
    positions = torch.randn(PROBE_AGENT_COUNT, offset_size)
    pairs = torch.tensor(PROBE_EDGES).T
    senders, receivers = torch.cat([pairs, pairs.flip(0)], 1)
    delivered = torch.ones_like(senders, dtype=torch.bool)
    links = Links(receivers, delivered, torch.rand(len(senders)), positions[senders] - positions[receivers])

    with torch.enable_grad():
        hop.forward_full_graph(nodes, positions, senders, links)  # materializes lazy weights
    try:
        hop = copy.deepcopy(hop)
    except RuntimeError:
        raise IncompatibleLayerError("it stores tensors between calls, so it cannot be copied") from None
    for parameter in hop.parameters():
        parameter.add_(PROBE_WEIGHT_NOISE * torch.randn_like(parameter))

    expected = hop.forward_full_graph(nodes, positions, senders, links)
    if (
        not isinstance(expected, Tensor)
        or expected.shape[:-1] != (PROBE_AGENT_COUNT,)
        or not expected.is_floating_point()
    ):
        raise IncompatibleLayerError("it does not return a row of features for each node")
    if not expected.isfinite().all():
        raise IncompatibleLayerError("its output is not finite")
    if not _is_close(expected, hop.forward_full_graph(nodes, positions, senders, links)):
        raise IncompatibleLayerError("two calls return different outputs, as with dropout")

    for agent in range(PROBE_AGENT_COUNT):
        # The other agents' links simulate lost messages.
        inbox = links._replace(receivers=torch.zeros_like(receivers), delivered=receivers == agent)
        if not _is_close(expected[agent, None], hop(nodes[agent, None], nodes[senders], inbox)):
            raise IncompatibleLayerError(
                "an agent's output depends on more than its inbox, as with several hops in one call, "
                "the neighbours' degrees or a norm over the whole graph"
            )
    if _is_close(expected, hop(nodes, nodes[senders], links._replace(delivered=~delivered))):
        raise IncompatibleLayerError("it ignores the neighbours")
    return expected.shape[1]


def _is_close(first: Tensor, second: Tensor) -> bool:
    if first.shape != second.shape:
        return False
    return bool((first - second).abs().max() <= TOLERANCE * first.abs().max().clamp_min(1))
