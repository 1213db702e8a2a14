"""One edge list for a whole batch of episodes.

Agent i of episode e is node `e * agents + i`. Every edge is stored in both directions, and none crosses
between episodes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import eigsh
from torch import Tensor
from torch.nn.functional import pad

from flockwise.ops.capacity import Capacities
from flockwise.ops.scatter import gather, scatter_sum
from flockwise.runtime.process_state import ignore_warnings

EIGENVALUE_TOLERANCE = 1e-6  # about float32's precision
PADDING_VALUE = 1.0  # on each axis of a padding edge's vectors; any function of a length is finite there
EXTRA_LABEL_ROUNDS = 2  # beyond the bit length of the agent count

Links = tuple[Tensor, Tensor, Tensor]
"""An exact edge list in CSR form: row starts [nodes + 1], senders [edges] and receivers [edges]."""


@dataclass(frozen=True)
class Graph:
    """The communication graph of a batch of episodes, as one list of directed edges.

    Agent `i` of episode `e` is node `e * agents + i`. Without a `mask` the list is exact, and sorted by
    receiver. With one it is padded to a fixed capacity, as in a compiled step.
    """

    senders: Tensor
    """The source node of each edge, `[edges]`, int64."""
    receivers: Tensor
    """The target node of each edge, `[edges]`, int64."""
    degrees: Tensor
    """The number of incoming edges of each node, `[nodes]`, float32."""
    agents: int
    """The number of agents in each episode."""
    mask: Tensor | None = None
    """The valid edges of a padded list, `[edges]`."""
    nearest: Tensor | None = None
    """The squared distance to the nearest other agent, `[nodes]`, in m², if the search computed it."""

    @classmethod
    def from_csr(cls, links: Links, agents: int) -> "Graph":
        """Return the exact graph of `links`, for episodes of `agents` agents."""
        starts, senders, receivers = links
        return cls(senders, receivers, starts.diff().float(), agents)

    @classmethod
    def from_padded(
        cls, senders: Tensor, receivers: Tensor, mask: Tensor, nodes: int, agents: int
    ) -> "Graph":
        """Return the padded graph with the edges [capacity] that `mask` marks as valid."""
        return cls(senders, receivers, scatter_sum(mask.float(), receivers, nodes), agents, mask)

    @property
    def nodes(self) -> int:
        """The number of nodes: episodes × agents."""
        return self.degrees.shape[0]

    @cached_property
    def starts(self) -> Tensor:
        """The CSR offsets `[nodes + 1]` of an exact list: node r has edges `starts[r]:starts[r + 1]`."""
        return pad(self.degrees.long().cumsum(0), (1, 0))

    def select_edges(self, condition: Tensor) -> "Graph":
        """Return the subgraph of the edges that satisfy `condition` [edges]."""
        if self.mask is not None:
            return Graph.from_padded(
                self.senders, self.receivers, self.mask & condition, self.nodes, self.agents
            )
        edges = condition.nonzero()[:, 0]
        receivers = self.receivers.index_select(0, edges)
        degrees = receivers.bincount(minlength=self.nodes).float()
        return Graph(self.senders.index_select(0, edges), receivers, degrees, self.agents)

    def select_nodes(self, present: Tensor | None) -> "Graph":
        """Return the edges between nodes that are `present` [episodes, agents]; None selects all."""
        if present is None:
            return self
        present = present.flatten()
        return self.select_edges(present[self.senders] & present[self.receivers])

    def sort_senders(self) -> "Graph":
        """Return the same radius graph with each node's senders ascending, as they are in a padded list."""
        if self.mask is not None:
            return self
        return replace(self, senders=self.senders[(self.receivers * self.nodes + self.senders).argsort()])

    def compute_differences(self, values: Tensor, links: slice = slice(None)) -> Tensor:
        """Return the sender's value minus the receiver's for each edge.

        Args:
            values: A vector for each agent, `[episodes, agents, d]`.
            links: The range of edges to compute; by default all.

        Returns:
            The differences `[edges, d]`, in float32. A padding edge has 1 on each axis.
        """
        # Subtract before rounding to float32, which cannot hold map coordinates.
        differences = self._subtract_endpoints(values, links).float()
        return (differences if self.mask is None else differences.where(self.mask[links], PADDING_VALUE)).T

    def compute_squared_lengths(self, positions: Tensor) -> Tensor:
        """Return the squared length of each edge, without a gradient.

        Args:
            positions: The positions `[episodes, agents, d]`, in metres.

        Returns:
            The squared lengths `[edges]`, in float64. A padding edge has infinity.
        """
        squared = self._subtract_endpoints(positions.detach().double(), slice(None)).square_().sum(0)
        return squared if self.mask is None else squared.where(self.mask, torch.inf)

    def sum_by_receiver(self, values: Tensor) -> Tensor:
        """Return [..., nodes]: the sums of `values` [..., edges] over each node's valid edges."""
        values = values if self.mask is None else values.where(self.mask, 0)
        return scatter_sum(values, self.receivers, self.nodes)

    def to_scipy(self) -> csr_array:
        """Return the adjacency matrix `[nodes, nodes]`, on the host.

        Raises:
            NotImplementedError: If the list is padded.
        """
        if self.mask is not None:
            raise NotImplementedError("a padded graph has no adjacency matrix on the host")
        parts = np.ones(len(self.senders)), self.senders.cpu().numpy(), self.starts.cpu().numpy()
        return csr_array(parts, shape=(self.nodes, self.nodes))

    def label_components(self, capacities: Capacities | None = None) -> Tensor:
        """Return [nodes]: a label below `nodes` for each node's connected component."""
        if capacities is not None:
            return self._propagate_labels(capacities)
        # The graph is symmetric, so its strong components are its components, and need no transpose.
        _, labels = connected_components(self.to_scipy(), connection="strong")
        return torch.from_numpy(labels).to(self.senders)

    @cached_property
    def largest_eigenvalues(self) -> Tensor:
        """The largest eigenvalue of each episode's adjacency matrix, `[episodes]`; 1 if it has no edge."""
        adjacency = self.to_scipy()
        eigenvalues = []
        for first in range(0, self.nodes, self.agents):
            episode = slice(first, first + self.agents)
            block = adjacency[episode, episode]
            if block.nnz:
                (largest,), _ = eigsh(block, 1, which="LA", v0=np.ones(self.agents), tol=EIGENVALUE_TOLERANCE)
            else:
                largest = 1.0
            eigenvalues.append(largest)
        return self.degrees.new_tensor(eigenvalues)

    def _subtract_endpoints(self, values: Tensor, links: slice) -> Tensor:
        by_axis = values.flatten(0, 1).T
        return gather(by_axis, self.senders[links]) - gather(by_axis, self.receivers[links])

    def _propagate_labels(self, capacities: Capacities) -> Tensor:
        """Run FastSV (Zhang, Azad and Hu, 2020) for a fixed number of rounds, which is a capacity."""
        assert self.mask is not None
        name = "label rounds"
        round_count = capacities.get_iteration_count(name, self.agents.bit_length() + EXTRA_LABEL_ROUNDS)
        senders = self.senders.where(self.mask, self.receivers)
        parents = torch.arange(self.nodes, device=senders.device)
        for _ in range(round_count):
            grandparents = parents[parents]
            lowest = grandparents.scatter_reduce(0, self.receivers, grandparents[senders], "amin")
            parents = lowest.scatter_reduce(0, parents, lowest, "amin")
        has_not_converged = (parents[senders] != parents[self.receivers]).any()
        capacities.reserve_rows(name, round_count * (1 + has_not_converged.long()))
        return parents


def join_nodes(parts: Sequence[Tensor]) -> Tensor:
    """Concatenate tensors [nodes, F] along the nodes, and keep their memory layout."""
    if len(parts) == 1:
        return parts[0]
    if parts[0].stride(0) == 1:
        return torch.cat([part.T for part in parts], 1).T
    return torch.cat(list(parts))


def convert_to_torch(matrix: csr_array) -> Tensor:
    """Return `matrix` as a torch tensor, whose products with dense tensors use every thread."""
    starts, columns, values = map(torch.from_numpy, (matrix.indptr, matrix.indices, matrix.data))
    with ignore_warnings(UserWarning):  # "support is in beta state"
        return torch.sparse_csr_tensor(starts, columns, values, matrix.shape, check_invariants=False)
