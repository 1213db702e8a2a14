"""Wall following to escape local minima, as in the Bug algorithms. None of this is differentiated.

An agent that stalls at an obstacle turns to one side, and keeps the wall on the other. The detour ends once
the direction to the goal is unblocked, and the agent is either nearer to the goal or heading toward it.
After a timeout it reverses, with legs of increasing duration, since an opening may be on either side. In
3-D the detour is horizontal.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from flockwise.network.neighborhood import Detections
from flockwise.scenarios.navigation import Navigation
from flockwise.world.motion import dot_product, normalize_vectors, squared_norm

# In safe distances.
WALL_CLEARANCE = 0.8  # from the wall that is followed
LOOK_AHEAD = 2.0  # plus the stopping distance: the range within which an obstacle can block
MIN_PROGRESS = 0.3  # toward the goal, before a detour ends

# In units of the time to accelerate and travel one safe distance.
STALL_TIME_CONSTANT = 1.2
FIRST_LEG_DURATION = 18.0

STALL_SPEED = 0.4  # of `max_speed`; slower progress raises the stall level
STALL_THRESHOLD = 0.7  # the stall level above which a detour begins
LEG_GROWTH = 3.0
ALIGNMENT_COSINE = 0.9  # between the heading and the direction to the goal
GRAZING_COSINE = 0.1  # a heading with a smaller component into a wall counts as parallel to it
MAX_TURN = 0.8  # the tangent, in one step


class Detour(NamedTuple):
    """An agent's memory. All fields except `heading` are [1, agents]."""

    heading: Tensor
    """[2, agents], horizontal and of unit length."""
    is_active: Tensor
    """1 on a detour, and otherwise 0."""
    side: Tensor
    """1 for turning left of the wall, -1 for right, and 0 before the first detour."""
    stall_level: Tensor
    """From 0 to 1: a moving average of the lack of progress."""
    stall_distance: Tensor
    """The distance to the goal at which the agent stalled, in m."""
    leg_duration: Tensor
    """The duration of the current leg, in s."""
    time_left: Tensor
    """The time remaining in the current leg, in s."""


MEMORY_SIZES = [2, 1, 1, 1, 1, 1, 1]


def compute_heading(detour: Detour, goal: Tensor) -> Tensor:
    """Return the unit heading [d, agents]. On a detour, its vertical part still points toward the goal."""
    straight = normalize_vectors(goal, 0)
    return normalize_vectors(torch.cat([detour.heading, straight[2:]]), 0).where(
        detour.is_active > 0, straight
    )


def update_detour(
    previous: Detour, scenario: Navigation, goal: Tensor, velocity: Tensor, obstacles: Detections
) -> Detour:
    """Return the next `Detour`, from the offset to the `goal` and the `velocity`, [d, agents] each."""
    time_unit = scenario.safe_distance / scenario.max_speed + scenario.acceleration_time
    distance = squared_norm(goal, 0).sqrt()
    progress = dot_product(velocity, compute_heading(previous, goal)) / (STALL_SPEED * scenario.max_speed)
    stall_sample = (1 - progress).clamp(0.0, 1.0) * (distance > scenario.arrival_distance)
    stall_level = previous.stall_level.lerp(
        stall_sample, min(1.0, scenario.sample_time / (STALL_TIME_CONSTANT * time_unit))
    )

    walls = _Walls(scenario, obstacles)
    to_goal = normalize_vectors(goal[:2], 0)
    is_blocked = walls.compute_blocking_angle(to_goal, max_distance=distance) > 0
    is_nearer = distance < previous.stall_distance - MIN_PROGRESS * scenario.safe_distance
    is_aligned = dot_product(previous.heading, to_goal) > ALIGNMENT_COSINE
    continues = (previous.is_active > 0) & walls.any_near & (is_blocked | ~(is_nearer | is_aligned))
    begins = ~continues & is_blocked & (stall_level > STALL_THRESHOLD)
    # An agent that stalls again, no nearer to the goal, resumes its previous search.
    is_new = begins & (is_nearer | (previous.side == 0))
    reverses = continues & (previous.time_left <= 0)

    # A new detour starts toward the side that is less obstructed.
    open_side = 1 - 2 * (dot_product(walls.weighted_bearing, _rotate_left(to_goal)) > 0).float()
    side = open_side.where(is_new, (-previous.side).where(reverses, previous.side))
    heading = (-previous.heading).where(reverses, previous.heading).where(continues, to_goal)
    # Turn away by the blocking angle; if unblocked, toward the wall on a circle of radius `clearance`.
    inward_turn = min(MAX_TURN, scenario.max_speed * scenario.sample_time / walls.clearance)
    turn = (walls.compute_blocking_angle(heading, slack=inward_turn) - inward_turn).clamp_max(MAX_TURN)
    heading = normalize_vectors(heading + side * turn * _rotate_left(heading), 0)

    leg_duration = (
        (LEG_GROWTH * previous.leg_duration)
        .where(reverses, previous.leg_duration)
        .where(~is_new, FIRST_LEG_DURATION * time_unit)
    )
    time_left = leg_duration.where(
        is_new | reverses, previous.time_left - scenario.sample_time * continues.float()
    )
    stall_distance = distance.where(is_new, previous.stall_distance)
    return Detour(
        heading, (continues | begins).float(), side, stall_level, stall_distance, leg_duration, time_left
    )


class _Walls:
    """Each point of an obstacle blocks the headings that would pass it within `clearance`."""

    def __init__(self, scenario: Navigation, obstacles: Detections) -> None:
        offsets = obstacles.offsets.T.detach()
        self.obstacles = obstacles
        self.clearance = WALL_CLEARANCE * scenario.safe_distance + scenario.guard_margin
        self.distances = squared_norm(offsets, 0).sqrt()
        # Near zero for a floor or a ceiling, which therefore blocks nothing.
        self.bearings = normalize_vectors(offsets, 0)[:2]
        self.cosines = (
            (1 - (self.clearance / self.distances.clamp_min(self.clearance)) ** 2)
            .sqrt()
            .clamp_min(GRAZING_COSINE)
        )
        look_ahead = LOOK_AHEAD * scenario.safe_distance + scenario.max_speed * scenario.acceleration_time
        is_vertical = squared_norm(self.bearings, 0) > GRAZING_COSINE
        self.near = ((self.distances < look_ahead + scenario.guard_margin) & is_vertical).float()
        self.any_near = obstacles.largest(self.near, dim=-1) > 0
        self.weighted_bearing = obstacles.total(self.near * (1 - self.cosines) * self.bearings, dim=-1)

    def compute_blocking_angle(
        self, headings: Tensor, max_distance: Tensor | None = None, slack: float = 0.0
    ) -> Tensor:
        """Return `slack` plus the approximate angle by which `headings` [2, agents] are blocked.

        The result is [1, agents], and at least 0.
        """
        depth = dot_product(self.bearings, self.obstacles.own(headings, dim=-1)) - self.cosines + slack
        mask = (
            self.near
            if max_distance is None
            else self.near * (self.distances < self.obstacles.own(max_distance, dim=-1))
        )
        return self.obstacles.largest(mask * depth, dim=-1)


def _rotate_left(headings: Tensor) -> Tensor:
    return torch.cat([-headings[1:], headings[:1]])
