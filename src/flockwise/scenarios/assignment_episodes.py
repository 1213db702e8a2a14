"""The episodes of assignment: its derived settings, input files and sampling."""

import math
from typing import Self

import numpy as np
from pydantic import model_validator

from flockwise.config.scenarios import AssignmentSettings
from flockwise.readers.layout import read_points
from flockwise.runtime.errors import FlockwiseError
from flockwise.runtime.limits import MAX_COORDINATE
from flockwise.scenarios.placement import Floats, Region, sample_separated_points
from flockwise.scenarios.steering import SteeringTask
from flockwise.scenarios.task import Arrays, Tensors

SPACING_IN_SAFE_DISTANCES = 2  # between sampled starts, and between sampled goals
RANGE_IN_SAFE_DISTANCES = 5  # the default range of the guard's sensor
PITCH_IN_ARRIVAL_DISTANCES = 5
BYTES_PER_GOAL = 100  # approximately


class AssignmentEpisodes(AssignmentSettings, SteeringTask):
    """The part of `Assignment` that precedes the simulation. It defines the starts and the goals."""

    derivable_fields = (*SteeringTask.derivable_fields, "goal_count", "side")
    agent_count_files = ("goals",)

    def read_file_heights(self) -> list[Floats]:
        """Return the z coordinates of the layout, and of the goals if they have a z column."""
        heights = super().read_file_heights()
        if self.goals and (goals := read_points(self.goals, "goals")).has_heights:
            heights.append(goals.positions[:, 2])
        return heights

    def derive_agents(self) -> int:
        """Return the number of rows in `layout`, or else in `goals`, or else the default."""
        return len(self._read_goals()) if self.goals and not self.layout else super().derive_agents()

    def derive_sensing_range(self) -> float:
        """Return the larger of five safe distances and the range that the guard requires, in metres."""
        return max(RANGE_IN_SAFE_DISTANCES * self.safe_distance, super().derive_sensing_range() or 0)

    def derive_goal_count(self) -> int:
        """Return the number of rows in `goals`, or else the number of agents."""
        return len(self._read_goals()) if self.goals else self.agents

    def derive_side(self) -> float:
        """Return the default `side`, in metres, which has a square or cube of `goal_pitch` for each goal."""
        return self.goal_pitch * self.goal_count ** (1 / self.dimensions)

    @model_validator(mode="after")
    def _validate_goal_count(self) -> Self:
        if self.goal_count != (row_count := self.derive_goal_count()) and self.goals:
            raise FlockwiseError(
                f"scenario.goal_count={self.goal_count}, but goals '{self.goals}' has {row_count} goals"
            )
        return self

    @property
    def goal_pitch(self) -> float:
        """The typical distance between goals at the default density, in metres: five arrival distances."""
        return PITCH_IN_ARRIVAL_DISTANCES * self.arrival_distance

    @property
    def bytes_per_agent(self) -> float:
        """The approximate memory per agent, in bytes, including its share of the goals."""
        return super().bytes_per_agent + BYTES_PER_GOAL * (self.sensed_goals + self.goal_count / self.agents)

    def with_agents(self, agents: int) -> Self:
        """Scale the scenario to another swarm size at constant density.

        Args:
            agents: The new number of agents.

        Returns:
            A copy whose volume and number of goals scale with `agents`, unless a file supplies the goals.
        """
        if self.goals:
            return self.replace(agents=agents)
        ratio = agents / self.agents
        goal_count = max(1, round(ratio * self.goal_count))
        return self.replace(
            agents=agents, goal_count=goal_count, side=ratio ** (1 / self.dimensions) * self.side
        )

    def draw(self, random: np.random.Generator) -> Arrays:
        """Sample the starts and the `goals` that the input files do not provide. Agents start at rest."""
        file_points = {field: points.positions for field, points in self.read_point_files().items()}
        if self.goals:
            file_points["goals"] = self._read_goals()
        region = self._compute_region(list(file_points.values()))
        if (positions := file_points.get("layout")) is None:
            positions = sample_separated_points(random, self.agents, region, self._spacing)
        if (goals := file_points.get("goals")) is None:
            goals = self._sample_goals(random, region)
        return {"positions": positions, "velocities": np.zeros_like(positions), "goals": goals}

    def validate_recorded_arrays(self, arrays: Tensors) -> Tensors:
        """Validate the task arrays of a trajectory for a replay.

        Args:
            arrays: The trajectory's arrays, by name, each of shape `[episodes, ...]`.

        Returns:
            The `goals`, whose number may differ from `goal_count`.

        Raises:
            FlockwiseError: If `goals` is missing, or has an invalid shape or coordinate.
        """
        if (goals := arrays.get("goals")) is None:
            raise FlockwiseError(f"scenario '{self.name}' needs an array 'goals' in the trajectory")
        if goals.ndim != 3 or goals.shape[2] != self.dimensions or not goals.shape[1]:
            raise FlockwiseError(
                f"the trajectory's 'goals' is {list(goals.shape)}, not [episode, goal, {self.dimensions}]"
            )
        if not (goals.abs() <= MAX_COORDINATE).all():
            raise FlockwiseError(f"the trajectory's 'goals' holds NaN or a value beyond ±{MAX_COORDINATE:g}")
        return {"goals": goals.double()}

    @property
    def _spacing(self) -> float:
        return SPACING_IN_SAFE_DISTANCES * self.safe_distance

    def _read_goals(self) -> Floats:
        assert self.goals
        return read_points(self.goals, "goals", flat=self.dimensions == 2).positions[:, : self.dimensions]

    def _compute_region(self, file_points: list[Floats]) -> Region:
        """Return the square or cube of `side`, centred on any `file_points` and extended to cover them."""
        if not file_points:
            return Region(np.zeros(self.dimensions), np.full(self.dimensions, self.side))
        points = np.concatenate(file_points)
        size = np.maximum(np.ptp(points, 0), self.side)
        return Region((points.min(0) + points.max(0) - size) / 2, size)

    def _sample_goals(self, rng: np.random.Generator, region: Region) -> Floats:
        try:
            if self.cluster_size == 1:
                return sample_separated_points(rng, self.goal_count, region, self._spacing)
            return self._sample_clusters(rng, region)
        except FlockwiseError:
            raise FlockwiseError(
                f"cannot sample scenario.goal_count={self.goal_count} goals {self._spacing:g} m apart with "
                f"scenario.cluster_size={self.cluster_size}; raise scenario.side={self.side:g}"
            ) from None

    def _sample_clusters(self, rng: np.random.Generator, region: Region) -> Floats:
        """Return goals in disjoint balls with centres in `region`. The last ball may have fewer goals."""
        size = min(self.cluster_size, self.goal_count)
        radius = self._spacing * size ** (1 / self.dimensions)
        cluster_count = math.ceil(self.goal_count / size)
        centres = sample_separated_points(rng, cluster_count, region, 2 * radius + self._spacing)
        box = Region(np.full(self.dimensions, -radius), np.full(self.dimensions, 2 * radius))
        filters = [lambda points: np.linalg.norm(points, axis=1) <= radius]
        clusters = [
            centre + sample_separated_points(rng, size, box, self._spacing, filters) for centre in centres
        ]
        return np.concatenate(clusters)[: self.goal_count]
