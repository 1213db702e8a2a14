"""Navigation's episodes: starts, goals and obstacles, from the input files or sampled."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from flockwise.readers.input_file import FileVersion, get_file_version
from flockwise.readers.nav2 import list_file_parts
from flockwise.scenarios.navigation_map import create_floor, generate_building, load_map, merge_obstacles
from flockwise.scenarios.navigation_validation import validate_routes
from flockwise.scenarios.placement import (
    Floats,
    PointFilter,
    create_clearance_filter,
    sample_filtered_points,
    sample_obstacles,
    sample_separated_points,
)
from flockwise.scenarios.sampling_space import SPACING, SamplingSpace, create_sampling_space
from flockwise.world.roadmap import build_roadmap

if TYPE_CHECKING:
    from flockwise.scenarios.navigation_episodes import NavigationEpisodes

GOAL_POOL_SIZE = 128


class AgentGroup(NamedTuple):
    """The agents whose starts and goals are in one connected component of the free space."""

    agents: NDArray[np.int64]
    filters: list[PointFilter]
    """Predicates that together accept the points of that component."""


@dataclass(frozen=True)
class NavigationSampler:
    """The data that all episodes of one scenario share."""

    scenario: "NavigationEpisodes"
    file_versions: list[FileVersion]
    points: dict[str, Floats]
    """The positions [agents, d] from each point file, by field."""
    obstacles: dict[str, Floats]
    """The obstacles of the map and the floor."""
    space: SamplingSpace

    @classmethod
    def create(cls, scenario: "NavigationEpisodes") -> Self:
        """Read the input files of `scenario`, and compute its sampling space."""
        file_versions = _get_file_versions(scenario)
        points = {field: file.positions for field, file in scenario.read_point_files().items()}
        navigation_map = load_map(scenario)
        obstacles = merge_obstacles(navigation_map.obstacles, create_floor(scenario))
        space = create_sampling_space(scenario, navigation_map._replace(obstacles=obstacles))
        return cls(scenario, file_versions, points, obstacles, space)

    @property
    def is_stale(self) -> bool:
        """Whether an input file has changed since `create` read it."""
        return self.file_versions != _get_file_versions(self.scenario)

    def sample_episode(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Return one episode's arrays. A map's arrays are the same objects in every episode."""
        scenario = self.scenario
        obstacles, space = self.obstacles, self.space
        if scenario.building:
            building = generate_building(rng, scenario)
            obstacles, space = building.obstacles, create_sampling_space(scenario, building)
        clearance = SPACING * scenario.safe_distance
        file_points = np.concatenate([np.empty((0, scenario.dimensions)), *self.points.values()])
        sampled_obstacles = sample_obstacles(
            rng, scenario.obstacles, space.region, scenario.obstacle_size, file_points, clearance
        )
        obstacles = merge_obstacles(obstacles, sampled_obstacles)
        if scenario.obstacles or scenario.building:
            groups = self._group_agents(
                obstacles, space, create_clearance_filter(sampled_obstacles, clearance)
            )
        else:
            groups = self._constant_groups
        starts, goals = (
            self.points[field] if field in self.points else self._sample_points(rng, space, groups)
            for field in ("layout", "goals")
        )
        arrays = {"positions": starts, "velocities": np.zeros_like(starts), "goals": goals, **obstacles}
        if scenario.lifelong:
            arrays["goal_pool"] = sample_filtered_points(rng, GOAL_POOL_SIZE, space.region, groups[0].filters)
        return arrays

    @cached_property
    def _constant_groups(self) -> list[AgentGroup]:
        return self._group_agents(self.obstacles, self.space)

    def _group_agents(
        self, obstacles: dict[str, Floats], space: SamplingSpace, *other_filters: PointFilter
    ) -> list[AgentGroup]:
        """Return a group for each roadmap component that has a point of the input files, or for the largest.

        There is one group without a roadmap if agents plan no routes, or if nothing can divide `space`.
        """
        scenario = self.scenario
        filters = [space.contains_points, space.is_clear, *other_filters]
        if not (scenario.routing and (scenario.map or scenario.obstacles)):
            return [AgentGroup(np.arange(scenario.agents), filters)]
        corners = [*self.points.values(), *(space.region.corners if scenario.samples_points else [])]
        roadmap = build_roadmap(obstacles, np.vstack(corners), scenario.safe_distance, scenario.route_margin)
        validate_routes(scenario, roadmap)

        def find_components(points: Floats) -> NDArray[np.int32]:
            return roadmap.components[roadmap.find_nodes(points)]

        def create_component_filter(component: int) -> PointFilter:
            return lambda points: find_components(points) == component

        if self.points:
            components = find_components(next(iter(self.points.values())))
        else:
            is_candidate = space.region.contains_points(roadmap.points) & space.contains_points(
                roadmap.points
            )
            node_counts = np.bincount(roadmap.components[is_candidate], minlength=1)
            components = np.full(scenario.agents, node_counts.argmax())
        return [
            AgentGroup(np.flatnonzero(components == label), [create_component_filter(label), *filters])
            for label in np.unique(components)
        ]

    def _sample_points(
        self, rng: np.random.Generator, space: SamplingSpace, groups: list[AgentGroup]
    ) -> Floats:
        """Return separated points [agents, d], each in the component of its agent's group."""
        points = np.empty((self.scenario.agents, self.scenario.dimensions))
        for agents, filters in groups:
            points[agents] = sample_separated_points(rng, len(agents), space.region, space.spacing, filters)
        return points


def _get_file_versions(scenario: "NavigationEpisodes") -> list[FileVersion]:
    return [
        get_file_version(part, field)
        for field in scenario.input_files
        if (path := getattr(scenario, field))
        for part in list_file_parts(path, field)
    ]
