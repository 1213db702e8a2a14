"""The shaping loss of assignment, which has a gradient also for agents that are far from any uncovered goal.

A *site* is a point from which one agent covers a goal, or the midpoint of two goals that it can cover both.
Agents are matched to the sites. The loss pulls each to its match, and makes the surplus search for goals.
An agent senses a fixed number of goals, so the loss also rewards its distance from those after the nearest:
that widens the region in which it would sense an isolated goal.
"""

import torch
from torch import Tensor

from flockwise.scenarios.matching import compute_distances, find_nearest_points, match_points, select_points
from flockwise.world.motion import clip_vectors
from flockwise.world.state import State

# In arrival distances.
MAX_PAIR_DISTANCE = 1.8  # between two goals that share a site
TOLERANCE = 0.9  # the distance from its goals within which an agent has no loss
SEARCH_DISTANCE = 4.0  # from the nearest goal; a surplus agent there senses goals that others do not

MIN_SEARCH_SPEED = 0.1  # in top speeds; slower motion has a proportionally smaller reward
SENSING_GOAL_COUNT = 3  # the goals after the nearest, whose mean distance estimates the sensing radius

# Per arrival distance, relative to the cost of an uncovered goal.
TRANSPORT_WEIGHT = 1.0
SEARCH_DISTANCE_WEIGHT = 0.03  # of the squared error
SEARCH_MOTION_WEIGHT = 0.25
SENSING_WEIGHT = 0.05


def compute_agent_losses(state: State, alive: Tensor, arrival_distance: float, max_speed: float) -> Tensor:
    """Return the loss [episodes, agents] of each agent that is `alive`, and 0 for the others."""
    goals = state.task["goals"] / arrival_distance
    positions = state.positions / arrival_distance
    sites, is_distinct = _find_sites(goals)
    matches, is_matched = match_points(positions, sites, alive, is_distinct)
    tolerances = torch.relu(TOLERANCE - compute_distances(sites - goals)).gather(1, matches)
    transport = torch.relu(compute_distances(select_points(sites, matches) - positions) - tolerances)

    nearest_goals = select_points(goals, find_nearest_points(positions, goals, 1 + SENSING_GOAL_COUNT))
    goal_distances = compute_distances(nearest_goals - positions[:, :, None])
    directions = clip_vectors(state.velocities.detach() / (MIN_SEARCH_SPEED * max_speed), 1.0, "norm")
    progress = _subtract_value((positions * directions).sum(-1)).float()
    distance_errors = (goal_distances[..., 0] - SEARCH_DISTANCE).square()
    search = SEARCH_DISTANCE_WEIGHT * distance_errors - SEARCH_MOTION_WEIGHT * progress
    sensing_radii = _subtract_value(goal_distances[..., 1:].mean(-1))
    return alive * ((TRANSPORT_WEIGHT * transport).where(is_matched, search) - SENSING_WEIGHT * sensing_radii)


def _subtract_value(reward: Tensor) -> Tensor:
    """Return zeros that have the gradient of `reward`, so that the loss stays positive for its logarithm."""
    return reward - reward.detach()


def _find_sites(goals: Tensor) -> tuple[Tensor, Tensor]:
    """Return each goal's site [episodes, goals, d], and a mask that selects one goal for each site."""
    indices = torch.arange(goals.shape[1], device=goals.device)
    partners = find_nearest_points(goals, goals, 2)[..., 1]
    offsets = select_points(goals, partners) - goals
    is_paired = (partners.gather(1, partners) == indices) & (compute_distances(offsets) < MAX_PAIR_DISTANCE)
    return goals + is_paired[..., None] * offsets / 2, ~is_paired | (indices <= partners)
