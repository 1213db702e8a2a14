"""The base class of tasks in which agents must keep a minimum separation."""

from collections.abc import Callable
from typing import ClassVar, Self

import torch
from pydantic import model_validator
from scipy.spatial import KDTree
from torch import Tensor

from flockwise.runtime.errors import FlockwiseError
from flockwise.scenarios.task import Task
from flockwise.world.motion import MIN_SQUARED_DISTANCE, squared_norm
from flockwise.world.state import State


class SeparationTask(Task):
    """A task that ranks policies by safety before cost, and adds a crowding penalty to training."""

    requirements: ClassVar[tuple[str, ...]] = ("safe_fraction",)

    @property
    def counts_initial_collisions(self) -> bool:
        """Whether agents that start within `safe_distance` make the episode unsafe."""
        return self.grace_steps == 0

    @model_validator(mode="after")
    def _validate_layout_separation(self) -> Self:
        if not (self.layout and self.counts_initial_collisions and self.agents > 1):
            return self
        layout = self.read_point_files()["layout"]
        distances, indices = KDTree(layout.positions).query(layout.positions, 2)
        if (is_colliding := distances[:, 1] < self.safe_distance).any():
            index = is_colliding.argmax()
            other_index = next(neighbor for neighbor in indices[index] if neighbor != index)
            raise FlockwiseError(
                f"layout '{self.layout}': {layout.labels[index]} and {layout.labels[other_index]} are "
                f"{distances[index, 1]:.3g} m apart, so they start in a collision at "
                f"scenario.safe_distance={self.safe_distance:g}"
            )
        return self

    def crowding(self, state: State, margin: float) -> Tensor | float:
        """Return the mean over agents of `Σ relu(1 - distance / (margin × safe_distance))²` over links."""
        offsets = state.graph.compute_differences(state.positions)
        distances = (squared_norm(offsets)[:, 0] + MIN_SQUARED_DISTANCE).sqrt()
        intrusions = torch.relu(1 - distances / (margin * self.safe_distance))
        return (state.step >= self.grace_steps) * state.graph.sum_by_receiver(intrusions.square()).mean()


def sum_over_bodies(state: State, radius: float, compute_force: Callable[[Tensor], Tensor]) -> Tensor:
    """Return [episodes, agents, d]: the sum of `compute_force` over bodies within `radius`, alive or not.

    `compute_force` maps offsets [links, d] to vectors [links, d].
    """
    pairs = state.find_pairs(radius)
    forces = compute_force(pairs.compute_differences(state.positions))
    return pairs.sum_by_receiver(forces.T).T.view_as(state.velocities)
