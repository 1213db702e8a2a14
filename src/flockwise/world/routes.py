"""Each agent's route to its goal, from wherever it is.

Planning computes the tree of shortest paths to each goal once. A step then only follows that tree, so an
agent that has left its route has a new one at no cost.
"""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import count, repeat
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from flockwise.runtime.interruption import exit_if_interrupted
from flockwise.runtime.limits import require_memory
from flockwise.world.motion import SQUARED_NORM_EPSILON, squared_norm
from flockwise.world.obstacles import SHAPES
from flockwise.world.roadmap import BORDER, Roadmap, build_roadmap, compute_cell_size

KEY_PREFIX = "route_"
BYTES_PER_TREE_NODE = 6


class Routes(NamedTuple):
    """The shortest-path trees of a batch of episodes. The first axis of each tensor is the episode.

    The last node index stands for the goal itself, and is its own successor.
    """

    origins: Tensor
    """The lower corner [episodes, d] of the roadmap's grid, in metres."""
    cell_sizes: Tensor
    """[episodes], in metres."""
    shapes: Tensor
    """The grid's cell counts, [episodes, d]."""
    cell_nodes: Tensor
    """The nearest node of each cell, [episodes, cells]."""
    points: Tensor
    """The node positions [episodes, nodes, d], in metres."""
    successors: Tensor
    """[episodes, trees, nodes]: the node two edges, or about one safe distance, nearer to the goal."""
    costs: Tensor
    """[episodes, trees, nodes], float16: the cost of the path to the goal, in metres."""

    @classmethod
    def from_goals(
        cls, arrays: Mapping[str, Tensor], starts: Tensor, goals: Tensor, safe_distance: float, margin: float
    ) -> Self:
        """Compute one tree for each of `goals` [episodes, trees, d], among the obstacles in `arrays`."""
        host_goals = goals.detach().cpu().numpy()
        roadmaps = [
            build_roadmap(
                {name: arrays[name][episode].cpu().numpy() for name in SHAPES if name in arrays},
                np.vstack([starts[episode].detach().cpu().numpy(), host_goals[episode]]),
                safe_distance,
                margin,
            )
            for episode in range(len(goals))
        ]
        points = pad_sequence(
            [torch.tensor(np.pad(roadmap.points, ((0, 1), (0, 0)))) for roadmap in roadmaps], True
        )
        routes = cls(
            torch.tensor(np.stack([roadmap.origin for roadmap in roadmaps])),
            torch.tensor([roadmap.cell_size for roadmap in roadmaps], dtype=torch.float64),
            torch.tensor([roadmap.cell_nodes.shape for roadmap in roadmaps]),
            pad_sequence([torch.tensor(roadmap.cell_nodes).flatten() for roadmap in roadmaps], True),
            points,
            *_compute_trees(roadmaps, host_goals, points.shape[1]),
        )
        return cls._make(tensor.to(goals.device) for tensor in routes)

    @classmethod
    def from_task(cls, task: Mapping[str, Tensor]) -> Self:
        """Return the routes that `to_task` stored in `task`."""
        return cls._make(task[KEY_PREFIX + name] for name in cls._fields)

    def to_task(self) -> dict[str, Tensor]:
        """Return the tensors by name, as entries of `State.task`."""
        return {KEY_PREFIX + name: tensor for name, tensor in self._asdict().items()}

    def trace_points(
        self, positions: Tensor, goals: Tensor, trees: Tensor, point_count: int | None
    ) -> Tensor:
        """Return the next points [episodes, agents, points, d] from `positions`, padded with `goals`.

        `trees` [episodes, agents] is the tree of each agent's goal. A `point_count` of None returns whole
        routes, and cannot be traced.
        """
        node_count = self.points.shape[1]
        successors = self.successors.flatten(1)
        tree_starts = trees * node_count
        nodes = self._find_nodes(positions.detach())
        path: list[Tensor] = []
        while len(path) != point_count:
            nodes = successors.gather(1, tree_starts + nodes)
            path.append(nodes)
            if point_count is None and (nodes == node_count - 1).all():
                break
        return self._locate_nodes(torch.stack(path, 2), goals)

    def measure_costs(self, positions: Tensor, goals: Tensor, trees: Tensor) -> Tensor:
        """Return the cost-to-go [episodes, agents], in metres. It is differentiable in `positions`."""
        tree_starts = trees * self.points.shape[1]
        nodes = self.successors.flatten(1).gather(1, tree_starts + self._find_nodes(positions.detach()))
        offsets = self._locate_nodes(nodes[..., None], goals)[:, :, 0] - positions
        distances = (squared_norm(offsets.float())[..., 0] + SQUARED_NORM_EPSILON).sqrt()
        return distances + self.costs.flatten(1).gather(1, tree_starts + nodes)

    def _locate_nodes(self, nodes: Tensor, goals: Tensor) -> Tensor:
        """Return the positions [episodes, agents, k, d] of `nodes` [episodes, agents, k]."""
        indices = nodes.long()[..., None]
        points = self.points.gather(1, indices.flatten(1, 2).expand(-1, -1, goals.shape[2]))
        is_goal = indices == self.points.shape[1] - 1
        return points.unflatten(1, nodes.shape[1:]).where(~is_goal, goals[:, :, None])

    def _find_nodes(self, positions: Tensor) -> Tensor:
        """Return the nearest node [episodes, agents] of `positions`."""
        cells = ((positions - self.origins[:, None]) / self.cell_sizes[:, None, None]).long()
        indices, *others = cells.clamp_min(0).minimum(self.shapes[:, None] - 1).unbind(2)
        for axis, axis_cells in enumerate(others, 1):
            indices = indices * self.shapes[:, axis, None] + axis_cells
        return self.cell_nodes.gather(1, indices)


def estimate_tree_bytes(extent: np.ndarray, safe_distance: float) -> float:
    """Return the approximate size of one tree in a box with the side lengths `extent` [d], in metres."""
    cell_counts = (extent + 2 * BORDER * safe_distance) / compute_cell_size(extent, safe_distance)
    return BYTES_PER_TREE_NODE * float(cell_counts.prod())


def _compute_trees(roadmaps: list[Roadmap], goals: np.ndarray, node_count: int) -> tuple[Tensor, Tensor]:
    """Return `successors` and `costs` for `goals` [episodes, trees, d].

    A node without a path leads straight to the goal.
    """
    goal_count = goals[..., 0].size
    require_memory(
        BYTES_PER_TREE_NODE * goal_count * node_count,
        f"planning routes to {goal_count:,} goals on {node_count:,} nodes",
        "use fewer agents or episodes in a batch, or a smaller map",
    )
    goal_index = node_count - 1
    successors = np.full((*goals.shape[:2], node_count), goal_index, np.int32)
    costs = np.zeros(successors.shape, np.float16)

    def store_tree(episode: int, tree: int, goal_node: int) -> None:
        exit_if_interrupted()
        node_costs, next_nodes = roadmaps[episode].compute_tree(goal_node)
        has_path = next_nodes >= 0
        costs[episode, tree, : len(has_path)] = np.where(has_path, node_costs, 0)
        row = successors[episode, tree]
        np.copyto(row[: len(has_path)], next_nodes, where=has_path & (next_nodes != goal_node))
        row[:] = row.take(row)

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        for episode, roadmap in enumerate(roadmaps):
            if episode and roadmap is roadmaps[0] and np.array_equal(goals[episode], goals[0]):
                successors[episode], costs[episode] = successors[0], costs[0]
            else:
                list(pool.map(store_tree, repeat(episode), count(), roadmap.find_nodes(goals[episode])))
    return torch.from_numpy(successors), torch.from_numpy(costs)
