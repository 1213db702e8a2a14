"""Neighbour search. Positions are [episodes, agents, d]; the search runs on their device.

With `capacities` the result is padded and has static shapes; without, it is exact.

Every back end ranks a candidate by one integer, its *score*: the bits of its squared distance as a
float64, with the lowest few replaced by its index. So ties go to the lower index, and distances that
agree to 13 digits (9 with a million agents) count as tied.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from flockwise.ops import padded_search
from flockwise.ops.capacity import Capacities
from flockwise.ops.graph import Graph
from flockwise.ops.padded_search import get_exact_search
from flockwise.runtime.limits import check_link_count

UNBOUNDED_DISTANCE = 1e100  # m; beyond any agent, and its square is still finite


@dataclass(frozen=True)
class NeighborList:
    """All pairs within `radius`, from which the graph for any smaller radius is selected."""

    graph: Graph
    radius: float
    squared_lengths: Tensor
    """The squared length of each edge, [edges], in float64."""

    @classmethod
    def search(cls, positions: Tensor, radius: float, capacities: Capacities | None) -> "NeighborList":
        """Return the pairs within `radius` among `positions`; with `capacities`, as a padded list."""
        graph = build_radius_graph(positions, radius, capacities)
        return cls(graph, radius, graph.compute_squared_lengths(positions))

    def select_within(self, radius: float) -> Graph:
        """Return the graph of the pairs within `radius`, which is at most that of the list."""
        if radius == self.radius:
            return self.graph
        return self.graph.select_edges(self.squared_lengths <= radius**2)

    def compute_nearest_distances(self) -> Tensor:
        """Return [episodes, agents]: the distance to the nearest agent; infinite if beyond `radius`."""
        squared = self.squared_lengths.new_full((self.graph.nodes,), torch.inf)
        squared = squared.scatter_reduce(0, self.graph.receivers, self.squared_lengths, "amin")
        return squared.sqrt().view(-1, self.graph.agents)


def build_nearest_graph(
    positions: Tensor, degree: int, present: Tensor | None = None, capacities: Capacities | None = None
) -> Graph:
    """Link two agents if either is among the other's `degree` nearest, of those `present`."""
    episode_count, agents, _ = positions.shape
    check_link_count(episode_count * agents * min(degree, agents - 1))
    if degree >= agents:  # the graph is complete
        return build_radius_graph(positions, UNBOUNDED_DISTANCE, capacities).select_nodes(present)
    positions = positions.detach().double()
    if present is not None:  # absent agents move to where every agent ranks them last
        positions = positions.where(present[..., None], UNBOUNDED_DISTANCE)
    scores, index_mask, nearest = _rank_neighbors(positions, degree, capacities)
    if capacities is None:
        graph = Graph.from_csr(
            get_exact_search(positions).symmetrize_edges(scores, agents, index_mask), agents
        )
    else:
        graph = Graph.from_padded(
            *padded_search.symmetrize_edges(scores, agents, index_mask), len(scores), agents
        )
    return replace(graph, nearest=nearest).select_nodes(present)


def build_radius_graph(positions: Tensor, radius: float, capacities: Capacities | None = None) -> Graph:
    """Link every two agents at most `radius` apart."""
    episode_count, agents, _ = positions.shape
    positions = positions.detach().double()
    if capacities is None:
        return Graph.from_csr(get_exact_search(positions).find_edges_within(positions, radius), agents)
    edges = padded_search.find_edges_within(positions, radius, capacities)
    return Graph.from_padded(*edges, episode_count * agents, agents)


def compute_nearest_distances(
    positions: Tensor, graph: Graph | None = None, capacities: Capacities | None = None
) -> Tensor:
    """Return [episodes, agents]: the distance to the nearest other agent; infinite for a single agent.

    A `graph` of these `positions` may make the search unnecessary.
    """
    if positions.shape[1] == 1:
        return positions.new_full(positions.shape[:2], torch.inf)
    squared = None if graph is None else graph.nearest
    if squared is None:
        _, _, squared = _rank_neighbors(positions.detach().double(), 1, capacities)
    return squared.sqrt().view(positions.shape[:2])


def _rank_neighbors(
    positions: Tensor, count: int, capacities: Capacities | None
) -> tuple[Tensor, int, Tensor]:
    """Return the lowest scores [nodes, count], their index mask, and the least squared distances [nodes]."""
    index_mask = 2 ** positions.shape[1].bit_length() - 1
    search = (
        get_exact_search(positions).find_nearest_scores
        if capacities is None
        else padded_search.find_nearest_scores
    )
    scores = search(positions, count, index_mask)
    return scores, index_mask, (scores[:, 0] & ~index_mask).view(torch.float64)
