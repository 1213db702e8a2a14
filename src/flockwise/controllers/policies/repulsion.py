"""A learned repulsion from neighbours that are too near, or will be soon. Vectors are [d, links]."""

import torch
from torch import Tensor, nn

from flockwise.network.inbox import Inbox
from flockwise.scenarios.task import Task
from flockwise.world.motion import MIN_SQUARED_DISTANCE, squared_norm

RAMP_RANGES = (1.5, 2.0, 3.0, 4.0)  # in safe distances
INITIAL_STRENGTHS = (1.0, 1.0, 0.0, 0.0)
FORCE_UNIT = 2.0  # in acceleration limits, so that the repulsion can outweigh the rest of the action
LOOK_AHEAD_STEPS = 30
MIN_SQUARED_SPEED = 1e-2  # (m/s)²; regularizes the time to closest approach of slow pairs
SOFTENING = 0.2  # safe distances; bounds the gradient of the unit vector through a near miss


class Repulsion(nn.Module):
    """The force is a weighted sum of ramps in the distance, so it is zero beyond the largest range.

    With `anticipate`, which needs relative velocities, a second force acts on the offset that the two
    agents will have at their closest approach.
    """

    slopes: Tensor

    def __init__(self, anticipate: bool) -> None:
        super().__init__()
        self.anticipate = anticipate
        self.register_buffer("slopes", 1 / torch.tensor(RAMP_RANGES)[:, None], persistent=False)
        term_count = 2 if anticipate else 1
        self.strengths = nn.Parameter(torch.tensor(INITIAL_STRENGTHS)[:, None].repeat(term_count, 1, 1))

    def forward(self, inbox: Inbox, scenario: Task, range_scale: Tensor | float = 1.0) -> Tensor:
        """Return the acceleration [d, agents], in m/s². `range_scale` [1, links] multiplies the ranges."""
        return FORCE_UNIT * scenario.max_acceleration * self.sum_forces(inbox, scenario, range_scale)

    def sum_forces(self, inbox: Inbox, scenario: Task, range_scale: Tensor | float) -> Tensor:
        """Return the dimensionless sum [d, agents] of the neighbours' forces."""
        offsets = inbox.offsets.T
        force = self._compute_force(offsets / (range_scale * scenario.safe_distance), self.strengths[0])
        if self.anticipate:
            velocities = inbox.relative_velocities.T
            approach = -(offsets * velocities).sum(0, keepdim=True)
            time_to_closest = approach / (squared_norm(velocities, 0) + MIN_SQUARED_SPEED)
            closest_offsets = (
                offsets + time_to_closest.clamp(0.0, LOOK_AHEAD_STEPS * scenario.sample_time) * velocities
            )
            force = force + self._compute_force(closest_offsets / scenario.safe_distance, self.strengths[1])
        return inbox.total(force, dim=-1)

    def _compute_force(self, offsets: Tensor, strengths: Tensor) -> Tensor:
        distances = (squared_norm(offsets, 0) + MIN_SQUARED_DISTANCE).sqrt()
        ramps = torch.relu(1 - self.slopes * distances)
        return -(strengths.T @ ramps) / (distances + SOFTENING) * offsets
