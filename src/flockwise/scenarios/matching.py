"""Queries between two sets of points: nearest neighbours, and the matching of least total distance.

The SciPy calls are custom operators, so a step that contains them can be traced and compiled.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from torch import Tensor

from flockwise.ops.padded_search import is_dense
from flockwise.world.motion import MIN_SQUARED_DISTANCE, squared_norm

UNMATCHED = -1


def compute_distances(offsets: Tensor) -> Tensor:
    """Return the float32 norms [...] of `offsets` [..., d], with a finite gradient at zero."""
    return (squared_norm(offsets.float())[..., 0] + MIN_SQUARED_DISTANCE).sqrt()


def select_points(points: Tensor, indices: Tensor) -> Tensor:
    """Return the `points` [episodes, n, d] at `indices` [episodes, ...], as [episodes, ..., d]."""
    flat_indices = indices.flatten(1)[..., None].expand(-1, -1, points.shape[-1])
    return points.gather(1, flat_indices).unflatten(1, indices.shape[1:])


def find_nearest_points(queries: Tensor, points: Tensor, count: int) -> Tensor:
    """Return the indices [episodes, m, count] of the `points` [episodes, n, d] nearest to each query.

    `queries` is [episodes, m, d]. The nearest point is first, and the last is repeated if `count` exceeds n.
    """
    queries, points = queries.detach(), points.detach()
    found_count = min(count, points.shape[1])
    if is_dense(len(points), max(queries.shape[1], points.shape[1]), points.device):
        distances = torch.cdist(queries, points, compute_mode="donot_use_mm_for_euclid_dist")
        indices = distances.topk(found_count, largest=False).indices
    else:
        indices = _query_trees(queries, points, found_count)
    return torch.cat([indices, indices[..., -1:].expand(-1, -1, count - found_count)], -1)


def solve_assignment(agents: NDArray[np.float64], goals: NDArray[np.float64]) -> NDArray[np.int64]:
    """Return the index in `goals` [n, d] for each of `agents` [m, d], or `UNMATCHED` for a surplus agent."""
    rows, columns = linear_sum_assignment(cdist(agents, goals))
    matches = np.full(len(agents), UNMATCHED)
    matches[rows] = columns
    return matches


def match_points(
    agents: Tensor, goals: Tensor, agent_mask: Tensor, goal_mask: Tensor
) -> tuple[Tensor, Tensor]:
    """Match the `agents` [episodes, m, d] and `goals` [episodes, n, d] that the masks select.

    Return the index [episodes, m] of each agent's goal, or 0 if it has none, and whether it has one.
    """
    matches = _solve_assignments(agents.detach(), goals.detach(), agent_mask, goal_mask)
    return matches.clamp_min(0), matches != UNMATCHED


@torch.library.custom_op("flockwise::solve_assignments", mutates_args=())
def _solve_assignments(agents: Tensor, goals: Tensor, agent_mask: Tensor, goal_mask: Tensor) -> Tensor:
    matches = np.full(agent_mask.shape, UNMATCHED)
    arrays = (tensor.numpy(force=True) for tensor in (agents, goals, agent_mask, goal_mask))
    for row, agent_points, goal_points, has_agent, has_goal in zip(matches, *arrays, strict=True):
        goal_indices = np.append(np.flatnonzero(has_goal), UNMATCHED)  # maps `UNMATCHED` to itself
        row[has_agent] = goal_indices[solve_assignment(agent_points[has_agent], goal_points[has_goal])]
    return torch.from_numpy(matches).to(agents.device)


@_solve_assignments.register_fake
def _fake_solve_assignments(agents: Tensor, goals: Tensor, agent_mask: Tensor, goal_mask: Tensor) -> Tensor:
    return agents.new_empty(agent_mask.shape, dtype=torch.int64)


@torch.library.custom_op("flockwise::query_trees", mutates_args=())
def _query_trees(queries: Tensor, points: Tensor, count: int) -> Tensor:
    indices = [
        KDTree(episode_points, balanced_tree=False).query(episode_queries, range(1, count + 1))[1]
        for episode_queries, episode_points in zip(
            queries.numpy(force=True), points.numpy(force=True), strict=True
        )
    ]
    return torch.from_numpy(np.stack(indices)).to(queries.device)


@_query_trees.register_fake
def _fake_query_trees(queries: Tensor, points: Tensor, count: int) -> Tensor:
    return queries.new_empty(*queries.shape[:2], count, dtype=torch.int64)
