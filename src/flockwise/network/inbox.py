"""The inbox: the beacons and messages that an agent receives from its neighbours at one step."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

import torch
from torch import Tensor

from flockwise.config.models import ShiftKind
from flockwise.network.neighborhood import Neighborhood
from flockwise.ops.scatter import compute_weighted_sum, gather
from flockwise.runtime.errors import FlockwiseError

MISSING_FEATURE_ERRORS = {
    "offsets": "inbox.offsets is unavailable, because the scenario's beacon does not include 'offsets'",
    "relative_velocities": "inbox.relative_velocities is unavailable, because the scenario's beacon does "
    "not include 'relative_velocities'",
    "largest_eigenvalues": "model.shift=spectral needs an eigenvalue of the whole graph, which a robot "
    "cannot compute; train with model.shift=symmetric",
}


Shift = Callable[[Tensor], Tensor]
"""A shift operator: from columns of the messages sent [senders, F] to their weighted sums [agents, F]."""


class MessageBuffer(NamedTuple):
    """The sent messages, not yet gathered per link. Read them through `Inbox.messages` or `Inbox.shift`."""

    sent: Tensor
    """The payloads, [senders, floats]."""
    sources: Tensor
    """The row of `sent` that each link delivers, [links]."""
    is_lossless: bool
    """Whether every link delivers a message."""


@dataclass(frozen=True)
class Inbox(Neighborhood):
    """The beacons and messages on the incoming links of a set of agents.

    A policy receives it in `forward`, as its only source of information about other agents. In the simulator
    it covers a block of a batch's agents, and on a robot one agent.

    Per-link tensors have shape `[links, F]` and per-agent tensors `[agents, F]`. `own` and `total` convert
    between the two without moving a value to another agent. The tensors may be transposed views, so use
    `reshape` instead of `view`.

    Example:
        The mean of the messages that each agent received::

            mean = inbox.total(inbox.messages) / inbox.total(inbox.received).clamp_min(1)
    """

    receivers: Tensor
    """The index, within this inbox, of each link's receiving agent, of shape `[links]`."""
    degrees: Tensor
    """Each agent's neighbour count, of shape `[agents, 1]`."""
    sender_degrees: Tensor
    """The sender's neighbour count, delayed by the link's latency, of shape `[links, 1]`."""
    received: Tensor
    """1 where a message arrived, and 0 where it was lost or not yet sent, of shape `[links, 1]`."""
    ages: Tensor
    """The steps since each message was computed, of shape `[links, 1]`; 1 if undelayed or not received."""
    sensed: Mapping[str, Tensor]
    """The optional link features, by name. Read them through `offsets` and `relative_velocities`."""
    buffer: MessageBuffer
    """The sent messages, not yet gathered per link. Read them through `messages` or `shift`."""
    mask: Tensor | None = field(default=None, kw_only=True)
    """The valid links of a padded list, of shape `[links]`; None if the list has no padding."""

    @property
    def agents(self) -> int:
        """The number of agents in this inbox."""
        return self.degrees.shape[0]

    @cached_property
    def messages(self) -> Tensor:
        """The message on each link, of shape `[links, floats]`; zeros where none was received."""
        messages = gather(self.buffer.sent.T, self.buffer.sources).T
        return messages if self.buffer.is_lossless else messages * self.received

    @cached_property
    def edge_index(self) -> Tensor:
        """The links that delivered a message, as a PyG edge index of shape `[2, delivered]`.

        Row 0 indexes `messages`, and row 1 the receiving agents. Call a PyG layer as `layer((inbox.messages,
        features), inbox.edge_index)`, with edge features such as `inbox.offsets[inbox.edge_index[0]]`.
        Construct the layer with `add_self_loops=False`, because row `i` of `messages` is not agent `i`.
        """
        rows = self.received[:, 0].nonzero()[:, 0]
        return torch.stack([rows, self.receivers[rows]])

    @property
    def offsets(self) -> Tensor:
        """The sender's position minus the receiver's, in metres, of shape `[links, d]`.

        Raises:
            FlockwiseError: If the scenario's `beacon` does not include `"offsets"`.
        """
        return self._get_sensed("offsets")

    @property
    def relative_velocities(self) -> Tensor:
        """The sender's velocity minus the receiver's, in m/s, of shape `[links, d]`.

        Raises:
            FlockwiseError: If the scenario's `beacon` does not include `"relative_velocities"`.
        """
        return self._get_sensed("relative_velocities")

    def weights(self, kind: ShiftKind) -> Tensor:
        """Return each link's entry of a graph shift operator, from the degrees before packet loss.

        Args:
            kind: `"symmetric"` for `D^-½ A D^-½`, `"mean"` for `D^-1 A`, or `"spectral"` for `A / λmax`.

        Returns:
            The weights, of shape `[links, 1]`. A link that delivered no message has weight 0.

        Raises:
            FlockwiseError: If `kind` is `"spectral"` in an exported agent, which cannot compute `λmax`.
        """
        if kind == "spectral":
            weights = 1 / self._get_sensed("largest_eigenvalues")
        else:
            degrees = self.own(self.degrees.clamp_min(1))
            weights = 1 / degrees if kind == "mean" else torch.rsqrt(degrees * self.sender_degrees)
        return weights if self.buffer.is_lossless else weights * self.received

    def shift(self, kind: ShiftKind) -> tuple[Shift, Tensor]:
        """Return a graph shift operator and its operand, as `DelayedGraphFilter` takes them.

        Args:
            kind: The normalisation of the adjacency matrix, as in `weights`.

        Returns:
            A function from `[senders, F]` to the weighted sums `[agents, F]`, and the sent messages, of shape
            `[senders, floats]`.
        """
        return partial(self._compute_weighted_sum, self.weights(kind)), self.buffer.sent

    def _compute_weighted_sum(self, weights: Tensor, sent: Tensor) -> Tensor:
        return compute_weighted_sum(sent.T, self.buffer.sources, self.receivers, weights[:, 0], self.agents).T

    def _get_sensed(self, name: str) -> Tensor:
        if name not in self.sensed:
            raise FlockwiseError(MISSING_FEATURE_ERRORS[name])
        return self.sensed[name]
