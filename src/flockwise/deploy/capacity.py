"""The number of neighbours, bodies and obstacles that the C step allocates rows for."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from flockwise.config.commands import SEED
from flockwise.deploy.robot import Robot
from flockwise.ops.search import build_radius_graph
from flockwise.simulation.rollout import rollout
from flockwise.world.episodes import Stream
from flockwise.world.sensors import get_obstacle_points
from flockwise.world.state import State

MIN_DEFAULT_ROW_COUNTS = {"neighbours": 12, "bodies": 12, "obstacles": 8}
# Keeps the default within a microcontroller's RAM. The guard processes further rows in chunks.
MAX_DEFAULT_ROW_COUNTS = {"bodies": 32, "obstacles": 32}
HEADROOM = 1.25  # default capacity per row of the longest observed list
MAX_MEASURED_EPISODES = 4


class Capacity(NamedTuple):
    """The capacity of one list input."""

    row_count: int
    max_observed: int | None
    """The longest list of any agent in the test episodes; None if no episode was run."""


def compute_capacities(
    robot: Robot, requested_row_counts: Mapping[str, int | None], episode_count: int
) -> dict[str, Capacity]:
    """Return each list's capacity: its entry of `requested_row_counts`, or else a measured default."""
    episode_count = min(episode_count, MAX_MEASURED_EPISODES)
    max_lengths = _measure_max_lengths(robot, episode_count) if episode_count else {}
    return {
        name: Capacity(
            requested_row_counts[name] or _compute_default_row_count(robot, name, max_lengths.get(name, 0)),
            max_lengths.get(name),
        )
        for name in robot.schema.row_shapes
    }


def _compute_default_row_count(robot: Robot, list_name: str, max_observed: int) -> int:
    row_count = math.ceil(HEADROOM * max_observed)
    if list_name != "obstacles":
        row_count = min(row_count, robot.scenario.agents - 1)
    elif robot.guard and robot.guard.ray_count:
        row_count = robot.guard.ray_count
    row_count = min(row_count, MAX_DEFAULT_ROW_COUNTS.get(list_name, row_count))
    return max(row_count, MIN_DEFAULT_ROW_COUNTS[list_name])


@torch.inference_mode()
def _measure_max_lengths(robot: Robot, episode_count: int) -> dict[str, int]:
    """Return the maximum length of each list over all agents and steps of `episode_count` test episodes."""
    max_lengths = dict.fromkeys(robot.schema.row_shapes, 0)
    for step in rollout(robot.agent, robot.scenario.sample(episode_count, SEED, Stream.TEST)):
        for name, max_length in max_lengths.items():
            lengths = _find_row_receivers(robot, name, step.state).bincount(minlength=1)
            max_lengths[name] = max(max_length, int(lengths.max()))
    return max_lengths


def _find_row_receivers(robot: Robot, list_name: str, state: State) -> Tensor:
    """Return [rows]: the index of the agent that receives each row of the list `list_name` in `state`."""
    if list_name == "neighbours":
        return state.graph.receivers
    if list_name == "bodies":
        return build_radius_graph(state.positions, robot.body_range).receivers
    return get_obstacle_points(state).receivers
