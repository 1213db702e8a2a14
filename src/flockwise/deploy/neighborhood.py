"""One robot's inbox and detections, built from input rows that may be missing, stale or invalid.

An excluded row is not removed, so that no shape depends on the data. It gets finite placeholder values, and
a 0 in `row_mask`. Every list ends with one such padding row.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from flockwise.deploy.rows import OUT_OF_RANGE_OFFSET, append_padding_row, is_in_range, is_valid, reduce_all
from flockwise.network.inbox import Inbox, MessageBuffer
from flockwise.network.neighborhood import Detections, Neighborhood

NO_MESSAGE = 2.0**-100  # the sentinel that fills the message of a failed step; receivers treat it as lost


class SingleAgentNeighborhood(Neighborhood):
    """A `Neighborhood` whose links all belong to one agent, so plain reductions replace scatters."""

    row_mask: Tensor

    def _gather_to_links(self, values: Tensor) -> Tensor:
        return values.expand(*values.shape[:-1], self.row_mask.shape[0])

    def _sum_over_links(self, values: Tensor) -> Tensor:
        return (values * self.row_mask).sum(-1, keepdim=True)

    def _compute_link_maximum(self, values: Tensor) -> Tensor:
        return (values * self.row_mask).amax(-1, keepdim=True)


@dataclass(frozen=True, kw_only=True)
class RobotDetections(SingleAgentNeighborhood, Detections):
    """The bodies or obstacle points that one robot detects."""

    row_mask: Tensor
    """[links], float: 1 for the included rows."""

    @classmethod
    def from_rows(cls, offsets: Tensor, max_distance: float, velocities: Tensor | None = None) -> Self:
        """Create the detections of the `offsets` [links, d] within `max_distance`, and their `velocities`."""
        is_included = is_in_range(offsets, max_distance)
        row_mask = is_included[:, 0].float()
        return cls(
            receivers=torch.zeros_like(row_mask, dtype=torch.int64),
            observers=1,
            offsets=offsets.where(is_included, OUT_OF_RANGE_OFFSET),
            velocities=None if velocities is None else velocities.where(is_included, 0),
            row_mask=row_mask,
        )


@dataclass(frozen=True)
class RobotInbox(SingleAgentNeighborhood, Inbox):
    """One robot's inbox. Reading global information, such as an eigenvalue, raises `FlockwiseError`."""

    row_mask: Tensor
    """[links], float: 1 for the included rows."""

    @classmethod
    def from_inputs(cls, inputs: Mapping[str, Tensor], beacon_names: tuple[str, ...], max_age: int) -> Self:
        """Create the inbox from the step's `inputs`.

        A neighbour with an invalid value in one of `beacon_names` is excluded. A message that is invalid, or
        more than `max_age` steps old, is treated as lost.
        """
        beacons = {name: append_padding_row(inputs[name], torch.nan) for name in beacon_names}
        is_included = reduce_all(is_valid(torch.cat(list(beacons.values()), 1)))
        row_mask = is_included[:, 0].float()

        messages = append_padding_row(inputs["messages"], 0)
        degrees = append_padding_row(inputs["degrees"], 1)[:, None]
        ages = (
            append_padding_row(inputs["ages"], 1)[:, None] if "ages" in inputs else torch.ones_like(degrees)
        )
        is_received = append_padding_row(inputs["received"], 0)[:, None] > 0
        conditions = [is_included, is_received, is_valid(degrees), ages <= max_age]
        if messages.shape[1]:
            conditions += [is_valid(messages), messages[:, :1] != NO_MESSAGE]
        is_delivered = reduce_all(torch.cat(conditions, 1))

        sources = torch.arange(row_mask.shape[0])
        return cls(
            receivers=torch.zeros_like(row_mask, dtype=torch.int64),
            degrees=row_mask[:, None].sum(0, keepdim=True),
            sender_degrees=degrees.where(is_valid(degrees), 1).clamp_min(1),
            received=is_delivered.float(),
            ages=ages.where(is_delivered, 1).clamp_min(1),
            sensed={name: rows.where(is_included, 1) for name, rows in beacons.items()},
            buffer=MessageBuffer(messages.where(is_delivered, 0), sources, is_lossless=False),
            row_mask=row_mask,
        )

    @property
    def messages(self) -> Tensor:
        """[links, floats]: the buffer itself, which already has one row per link."""
        return self.buffer.sent

    def _compute_weighted_sum(self, weights: Tensor, sent: Tensor) -> Tensor:
        return self.total(weights * sent)
