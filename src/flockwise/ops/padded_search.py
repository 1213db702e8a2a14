"""Neighbour search with static shapes, for traced and captured steps.

Small episodes compare all pairs. Large ones call the exact search of their device, which is linear in the
agents, as a custom operator; that synchronises with the host, so it can be compiled but not captured.
"""

from types import ModuleType

import torch
from torch import Tensor
from torch.nn.functional import pad

from flockwise.ops import numba_search, tensor_search
from flockwise.ops.capacity import Capacities, select_true, spread_padding

MAX_DENSE_CPU_AGENTS = 128
MAX_DENSE_GPU_AGENTS = 1024
MAX_DENSE_PAIRS = 2**27
MAX_DENSE_PASSES = 16  # each further nearest neighbour is another pass over all pairs
NO_SCORE = torch.iinfo(torch.int64).max

PaddedEdges = tuple[Tensor, Tensor, Tensor]
"""Senders, receivers and the mask of the valid edges, [capacity] each."""


def get_exact_search(positions: Tensor) -> ModuleType:
    """Return the module that implements the exact search on the device of `positions`."""
    return numba_search if positions.is_cpu else tensor_search


def is_dense(episode_count: int, agents: int, device: torch.device) -> bool:
    """Return whether a padded search of this size compares all pairs, and so never reads on the host."""
    max_agents = MAX_DENSE_CPU_AGENTS if device.type == "cpu" else MAX_DENSE_GPU_AGENTS
    return agents <= max_agents and episode_count * agents**2 <= MAX_DENSE_PAIRS


def find_nearest_scores(positions: Tensor, count: int, index_mask: int) -> Tensor:
    """Return each node's `count` lowest scores, [nodes, count]."""
    if not is_dense(len(positions), positions.shape[1], positions.device):
        return _search_nearest(positions, count, index_mask)
    indices = torch.arange(positions.shape[1], device=positions.device)
    scores = tensor_search.compute_scores(_compute_squared_distances(positions), indices, index_mask)
    if count > MAX_DENSE_PASSES:
        return scores.topk(count, largest=False).values
    lowest = [scores.amin(1)]
    while len(lowest) < count:
        lowest.append(scores.where(scores > lowest[-1][:, None], NO_SCORE).amin(1))
    return torch.stack(lowest).T


def symmetrize_edges(scores: Tensor, agents: int, index_mask: int) -> PaddedEdges:
    """Return the edges to the neighbours in `scores` [nodes, k], and their reverses without duplicates."""
    nodes = torch.arange(len(scores), device=scores.device)
    targets = nodes // agents * agents + (scores.T & index_mask)
    is_one_way = (targets[:, targets] != nodes).all(0).flatten()
    sources = nodes.repeat(len(targets))
    return (
        torch.cat([targets.flatten(), sources]),
        torch.cat([sources, targets.flatten()]),
        torch.cat([torch.ones_like(is_one_way), is_one_way]),
    )


def find_edges_within(positions: Tensor, radius: float, capacities: Capacities) -> PaddedEdges:
    """Return the edges of at most `radius`, sorted by receiver."""
    episode_count, agents, _ = positions.shape
    name = f"edges within {radius}"
    if is_dense(episode_count, agents, positions.device):
        pairs, mask = select_true(
            (_compute_squared_distances(positions) <= radius**2).flatten(), capacities, name
        )
        assert mask is not None
        receivers = pairs // agents
        return receivers // agents * agents + pairs % agents, receivers, mask
    if name not in capacities.sizes:
        capacities.reserve_rows(name, _search_radius(positions, radius, 1)[2])
    senders, receivers, edge_count = _search_radius(positions, radius, capacities.sizes[name])
    capacity = capacities.reserve_rows(name, edge_count)
    mask = torch.arange(capacity, device=positions.device) < edge_count
    padding = spread_padding(capacity, episode_count * agents, positions.device)
    return senders.where(mask, padding), receivers.where(mask, padding), mask


def _compute_squared_distances(positions: Tensor) -> Tensor:
    """Return [nodes, agents]: from each node to the agents of its episode, and infinite to itself."""
    first, *others = ((axis[:, :, None] - axis[:, None]).square() for axis in positions.unbind(-1))
    indices = torch.arange(positions.shape[1], device=positions.device)
    return sum(others, first).where(indices[:, None] != indices, torch.inf).flatten(0, 1)


@torch.library.custom_op("flockwise::search_nearest", mutates_args=())
def _search_nearest(positions: Tensor, count: int, index_mask: int) -> Tensor:
    return get_exact_search(positions).find_nearest_scores(positions, count, index_mask)


@_search_nearest.register_fake
def _fake_search_nearest(positions: Tensor, count: int, index_mask: int) -> Tensor:
    return positions.new_empty(positions.shape[:2].numel(), count, dtype=torch.int64)


@torch.library.custom_op("flockwise::search_radius", mutates_args=())
def _search_radius(positions: Tensor, radius: float, capacity: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return the senders and receivers, padded or truncated to `capacity`, and the true edge count."""
    starts, senders, receivers = get_exact_search(positions).find_edges_within(positions, radius)
    order = (receivers * len(starts) + senders).argsort()
    padding = 0, capacity - len(senders)
    return pad(senders[order], padding).contiguous(), pad(receivers, padding).contiguous(), starts[-1].clone()


@_search_radius.register_fake
def _fake_search_radius(positions: Tensor, radius: float, capacity: int) -> tuple[Tensor, Tensor, Tensor]:
    senders = positions.new_empty(capacity, dtype=torch.int64)
    return senders, torch.empty_like(senders), senders.new_empty(())
