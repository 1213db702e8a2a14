"""Exact neighbour search in tensor operations, for a GPU.

Small episodes compare all pairs. Large ones use a grid to find the pairs within a radius; for nearest
neighbours the radius doubles until each agent has enough. Time is then linear in the agent count, unless
very many agents coincide. Pairs are processed in chunks of about `CHUNK_PAIRS`, which bounds the memory.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from flockwise.ops.capacity import expand_counts
from flockwise.ops.graph import Links
from flockwise.ops.grid import Grid, Lookup
from flockwise.ops.scatter import gather
from flockwise.runtime.limits import MAX_COORDINATE, check_link_count

CHUNK_PAIRS = 2**24
MAX_ALL_PAIRS_AGENTS = 1024  # agents
MAX_BRUTE_FORCE_AGENTS = 64  # agents per episode that may be searched by brute force
FIRST_RADIUS_QUANTILE = 0.1
SQUARED_RADIUS_FACTOR = 1 - 1e-6  # a nearer point cannot tie with one beyond the radius
MAX_GRID_COORDINATE = 1e3 * MAX_COORDINATE  # m; absent agents are moved beyond it
MIN_RELATIVE_CELL_SIZE = 1e-15  # of the largest coordinate, so that cell indices are exact integers

Pairs = tuple[Tensor, Tensor, Tensor]
"""Nodes in ascending order, other nodes of their episodes, and the squared distances, [pairs] each."""


def find_nearest_scores(positions: Tensor, count: int, index_mask: int) -> Tensor:
    """Return each node's `count` lowest scores, [nodes, count], ascending."""
    episode_count, agents, _ = positions.shape
    pending = torch.arange(episode_count * agents, device=positions.device)
    if agents <= MAX_ALL_PAIRS_AGENTS:
        return _find_scores_brute_force(positions, pending, count, index_mask)
    scores = pending.new_empty(len(pending), count)
    is_present = _compute_presence_mask(positions)
    # The neighbours of absent agents are discarded, so `count` + 1 candidates suffice.
    scores[~is_present] = _find_scores_brute_force(
        positions, pending[~is_present], count, index_mask, count + 1
    )
    pending = pending[is_present]
    radius = _estimate_initial_radius(positions, pending, count, index_mask)
    while len(pending) > MAX_BRUTE_FORCE_AGENTS * episode_count and radius < MAX_GRID_COORDINATE:
        is_done = torch.zeros_like(is_present)
        for nodes, others, distances in _find_pairs_with_grid(positions, pending, radius):
            is_inside = distances < SQUARED_RADIUS_FACTOR * radius**2
            done_nodes, lowest_scores = _select_lowest_scores(
                nodes[is_inside], compute_scores(distances, others % agents, index_mask)[is_inside], count
            )
            scores[done_nodes] = lowest_scores
            is_done[done_nodes] = True
        pending = pending[~is_done[pending]]
        radius *= 2
    scores[pending] = _find_scores_brute_force(positions, pending, count, index_mask)
    return scores


def symmetrize_edges(scores: Tensor, agents: int, index_mask: int) -> Links:
    """Return the edges to the neighbours in `scores` [nodes, k], and their reverses."""
    node_count = len(scores)
    nodes = torch.arange(node_count, device=scores.device)[:, None]
    neighbors = nodes // agents * agents + (scores & index_mask)
    pairs = torch.cat([nodes * node_count + neighbors, neighbors * node_count + nodes]).unique()
    return _build_csr(pairs // node_count, pairs % node_count, node_count)


def find_edges_within(positions: Tensor, radius: float) -> Links:
    """Return the edges of at most `radius` among `positions` [episodes, agents, d]."""
    episode_count, agents, _ = positions.shape
    all_nodes = torch.arange(episode_count * agents, device=positions.device)
    search = (
        _find_pairs_brute_force
        if agents <= MAX_ALL_PAIRS_AGENTS or radius >= MAX_GRID_COORDINATE
        else _find_pairs_with_grid
    )
    receivers = []
    senders = []
    for nodes, others, _ in search(positions, all_nodes, radius):
        receivers.append(nodes)
        senders.append(others)
        check_link_count(sum(map(len, senders)))
    return _build_csr(torch.cat(receivers), torch.cat(senders), len(all_nodes))


def _build_csr(receivers: Tensor, senders: Tensor, nodes: int) -> Links:
    starts = torch.searchsorted(receivers, torch.arange(nodes + 1, device=receivers.device))
    return starts, senders, receivers


def compute_scores(distances: Tensor, agents: Tensor, index_mask: int) -> Tensor:
    """Return the bits of the squared `distances`, with those in `index_mask` replaced by `agents`."""
    return distances.view(torch.int64) & ~index_mask | agents


def _compute_presence_mask(positions: Tensor) -> Tensor:
    """Return [nodes]: whether each agent is present."""
    return (positions.abs().amax(-1) < MAX_GRID_COORDINATE).flatten()


def _compute_distance_chunks(
    positions: Tensor, nodes: Tensor, candidate_count: int
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield chunks of `nodes`, and their squared distances [chunk, candidate_count].

    The candidates are the first agents of each node's episode. A node's distance to itself is infinite.
    """
    agents = positions.shape[1]
    agent_indices = torch.arange(candidate_count, device=positions.device)
    for chunk in nodes.split(max(1, CHUNK_PAIRS // candidate_count)):
        episode = chunk // agents
        agent = chunk % agents
        offsets = positions[episode, :candidate_count] - positions[episode, agent, None]
        yield chunk, offsets.square().sum(-1).where(agent_indices != agent[:, None], torch.inf)


def _find_scores_brute_force(
    positions: Tensor, nodes: Tensor, count: int, index_mask: int, candidate_count: int | None = None
) -> Tensor:
    agent_indices = torch.arange(candidate_count or positions.shape[1], device=positions.device)
    chunks = _compute_distance_chunks(positions, nodes, len(agent_indices))
    scores = (compute_scores(distances, agent_indices, index_mask) for _, distances in chunks)
    return torch.cat([chunk.topk(count, largest=False).values for chunk in scores])


def _find_pairs_brute_force(positions: Tensor, nodes: Tensor, radius: float) -> Iterator[Pairs]:
    agents = positions.shape[1]
    for chunk, distances in _compute_distance_chunks(positions, nodes, agents):
        rows, others = (distances <= radius**2).nonzero(as_tuple=True)
        yield chunk[rows], chunk[rows] // agents * agents + others, distances[rows, others]


def _find_pairs_with_grid(positions: Tensor, nodes: Tensor, radius: float) -> Iterator[Pairs]:
    agents = positions.shape[1]
    points = positions.flatten(0, 1).T
    present = _compute_presence_mask(positions).nonzero()[:, 0]
    centres = gather(points, present)
    half_width = max(
        radius / SQUARED_RADIUS_FACTOR, MIN_RELATIVE_CELL_SIZE * max(1.0, centres.abs().max().item())
    )
    grid = Grid.from_boxes(
        centres - half_width, centres + half_width, present // agents, 2 * half_width, len(nodes)
    )
    lookup = grid.find_buckets(gather(points, nodes), nodes // agents)
    _, sizes = (lookup.counts.cumsum(0) // CHUNK_PAIRS).unique_consecutive(return_counts=True)
    for chunk, *parts in zip(*(tensor.split(sizes.tolist()) for tensor in (nodes, *lookup)), strict=True):
        rows, regions, is_candidate = grid.find_candidates(Lookup(*parts))
        query_nodes = chunk[rows]
        others = present[regions]
        distances = (gather(points, others) - gather(points, query_nodes)).square().sum(0)
        mask = is_candidate & (distances <= radius**2) & (others != query_nodes)
        yield query_nodes[mask], others[mask], distances[mask]


def _estimate_initial_radius(positions: Tensor, nodes: Tensor, count: int, index_mask: int) -> float:
    """Return a radius that contains `count` neighbours in the denser regions, estimated from a sample."""
    sample = nodes[:: max(1, len(nodes) // MAX_BRUTE_FORCE_AGENTS)]
    kth_distance_bits = _find_scores_brute_force(positions, sample, count, index_mask)[:, -1] & ~index_mask
    radii = kth_distance_bits.view(torch.float64).sqrt()
    radii = radii[radii > 0]
    return radii.quantile(FIRST_RADIUS_QUANTILE).item() if len(radii) else 1.0


def _select_lowest_scores(nodes: Tensor, scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return the nodes with at least `count` pairs, and their lowest scores [selected nodes, count]."""
    scores, order = scores.sort()
    nodes, order = nodes[order].sort(stable=True)
    unique_nodes, counts = nodes.unique_consecutive(return_counts=True)
    (owners, _), ranks = expand_counts(counts)
    has_enough = counts >= count
    return unique_nodes[has_enough], scores[order][has_enough[owners] & (ranks < count)].view(-1, count)
