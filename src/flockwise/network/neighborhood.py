"""Variable-size sets, one per agent: its incoming links or its sensor detections."""

from dataclasses import dataclass, field
from typing import Self

import torch
from torch import Tensor

from flockwise.ops.scatter import gather, scatter_sum


class Neighborhood:
    """A variable-size set of links for each agent, with gather and reduction operations.

    No operation moves a value to another agent. The link or agent axis is last in memory, so code that works
    on the transposes, with `dim=-1`, makes no copies and vectorises over that axis.
    """

    receivers: Tensor
    """The agent of each link, of shape `[links]`; ascending, unless the list is padded."""
    mask: Tensor | None = None
    """The valid links of a padded list, of shape `[links]`. `total` and `largest` skip the others."""

    @property
    def agents(self) -> int:
        """The number of agents."""
        raise NotImplementedError

    def own(self, values: Tensor, dim: int = 0) -> Tensor:
        """Gather each agent's `values` onto its links.

        Args:
            values: Per-agent values, of shape `[agents, F]`, or `[F, agents]` if `dim` is -1.
            dim: The agent axis, 0 or -1.

        Returns:
            The receiver's values for each link, of shape `[links, F]`, or `[F, links]` if `dim` is -1.
        """
        return (
            self._gather_to_links(values)
            if dim == -1
            else self._gather_to_links(values.movedim(dim, -1)).movedim(-1, dim)
        )

    def total(self, values: Tensor, dim: int = 0) -> Tensor:
        """Sum `values` over each agent's links.

        Args:
            values: Per-link values, of shape `[links, F]`, or `[F, links]` if `dim` is -1.
            dim: The link axis, 0 or -1.

        Returns:
            The sums, of shape `[agents, F]`, or `[F, agents]` if `dim` is -1. An agent without links has 0.
        """
        return (
            self._sum_over_links(values)
            if dim == -1
            else self._sum_over_links(values.movedim(dim, -1)).movedim(-1, dim)
        )

    def largest(self, values: Tensor, dim: int = 0) -> Tensor:
        """Return the maximum of 0 and `values` over each agent's links.

        Args:
            values: Per-link values, of shape `[links, F]`, or `[F, links]` if `dim` is -1.
            dim: The link axis, 0 or -1.

        Returns:
            The maxima, of shape `[agents, F]`, or `[F, agents]` if `dim` is -1.
        """
        if dim == -1:
            return self._compute_link_maximum(values)
        return self._compute_link_maximum(values.movedim(dim, -1)).movedim(-1, dim)

    def _gather_to_links(self, values: Tensor) -> Tensor:
        return gather(values, self.receivers)

    def _sum_over_links(self, values: Tensor) -> Tensor:
        values = values if self.mask is None else values.where(self.mask, 0)
        return scatter_sum(values, self.receivers, self.agents)

    def _compute_link_maximum(self, values: Tensor) -> Tensor:
        values = values if self.mask is None else values.where(self.mask, -1)
        zeros = values.new_zeros(*values.shape[:-1], self.agents)
        return zeros.scatter_reduce(-1, self.receivers.expand_as(values), values, "amax")


@dataclass(frozen=True)
class Detections(Neighborhood):
    """The points that the agents' sensors detect, on obstacles or on other agents.

    A policy receives them as `observation.obstacles` if its task `senses_obstacles`, as `Navigation` does.
    There is one point for each obstacle within `scenario.obstacle_range`, the nearest on its surface, or with
    `scenario.rays` one for each ray that hits an obstacle.

    Each detection is a link of the agent that made it, so `own`, `total` and `largest` work as in an `Inbox`.
    Reduce with these methods, which skip the padding of a compiled or exported step.

    Example:
        A repulsion from the obstacles, of shape `[agents, d]`::

            obstacles = observation.obstacles
            squared_distances = obstacles.offsets.square().sum(1, keepdim=True).clamp_min(1e-6)
            repulsion = -obstacles.total(obstacles.offsets / squared_distances)
    """

    receivers: Tensor
    """The index of the agent that made each detection, of shape `[links]`."""
    observers: int
    """The number of agents, including those without a detection."""
    offsets: Tensor
    """The point's position minus the agent's, in metres, of shape `[links, d]`."""
    velocities: Tensor | None = None
    """The point's velocity minus the agent's, in m/s, of shape `[links, d]`; None for obstacles."""
    mask: Tensor | None = field(default=None, kw_only=True)
    """The valid detections of a padded list, of shape `[links]`; None if the list has no padding."""

    @property
    def agents(self) -> int:
        """The number of agents, equal to `observers`."""
        return self.observers

    def compute_ranks(self) -> Tensor:
        """Number each agent's valid detections from 0.

        Returns:
            The index of each detection in its agent's list, of shape `[links]`.
        """
        is_valid = torch.ones_like(self.receivers) if self.mask is None else self.mask.long()
        counts = self._sum_over_links(is_valid)
        return is_valid.cumsum(0) - 1 - self._gather_to_links(counts.cumsum(0) - counts)

    def __getitem__(self, agents: slice) -> Self:
        """Return the detections of the agents in the slice `agents`."""
        ends = torch.searchsorted(self.receivers, self.receivers.new_tensor([agents.start, agents.stop]))
        links = slice(*ends.tolist())
        velocities = None if self.velocities is None else self.velocities[links]
        receivers = self.receivers[links] - agents.start
        return type(self)(receivers, agents.stop - agents.start, self.offsets[links], velocities)
