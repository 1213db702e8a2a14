"""The episodes of navigation: its derived settings, input files and sampling."""

import math
from collections.abc import Iterable
from typing import Self

import numpy as np
from pydantic import model_validator

from flockwise.config.commands import SEED
from flockwise.config.file_formats import FileFormat, get_file_format
from flockwise.config.scenarios import NavigationSettings
from flockwise.readers.layout import Points, read_points
from flockwise.readers.map_file import read_map_heights
from flockwise.readers.movingai import read_movingai_scenario
from flockwise.runtime.errors import FlockwiseError
from flockwise.runtime.limits import MAX_COORDINATE
from flockwise.scenarios import buildings
from flockwise.scenarios.navigation_map import count_building_boxes, load_map
from flockwise.scenarios.navigation_sampling import NavigationSampler
from flockwise.scenarios.navigation_validation import validate_file_points
from flockwise.scenarios.placement import Floats
from flockwise.scenarios.sampling_space import compute_region
from flockwise.scenarios.steering import SteeringTask
from flockwise.scenarios.task import Arrays, Tensors
from flockwise.world.episodes import Episodes, Stream
from flockwise.world.obstacles import SHAPES, compute_bounding_box, get_row_widths
from flockwise.world.ray_coverage import compute_hit_scale
from flockwise.world.roadmap import can_build_roadmap

RANGE_IN_SAFE_DISTANCES = 5  # the default range of the radio and the sensors
CELL_SIZE_IN_SAFE_DISTANCES = 1.5  # one lane
MIN_LANE_WIDTH = 1.2  # in safe distances, besides the margins; the roadmap may miss a narrower lane
BUILDING_SIDE = 32  # the default, in cells
BYTES_PER_OBSTACLE = 1000  # approximately, with its entries in the spatial index


class NavigationEpisodes(NavigationSettings, SteeringTask):
    """The part of `Navigation` that precedes the simulation. It defines the starts, goals and obstacles."""

    derivable_fields = (
        *SteeringTask.derivable_fields,
        "radius",
        "obstacles",
        "cell_size",
        "side",
        "routing",
    )
    point_files = ("layout", "goals")

    @property
    def has_movingai_layout(self) -> bool:
        """Whether `layout` is a MovingAI scenario, which supplies the goals too."""
        return get_file_format(self.layout) is FileFormat.MOVINGAI_SCENARIO

    @property
    def samples_points(self) -> bool:
        """Whether any start or goal is sampled, and not read from an input file."""
        return self.lifelong or not (self.has_movingai_layout or (self.layout and self.goals))

    @property
    def building_side(self) -> int:
        """The number of cells along each side of a `building`."""
        return round(self.side / self.cell_size)

    @property
    def floor_height(self) -> float | None:
        """The `floor`, in metres, in 3-D; None in 2-D, where it is unused."""
        return self.floor if self.dimensions == 3 else None

    @property
    def route_margin(self) -> float:
        """The distance, in metres, that the guard keeps from an obstacle beyond half of `safe_distance`."""
        radius = self.safe_distance / 2
        hit_scale = compute_hit_scale(self.rays if self.guard else 0)
        return self.guard_margin + (radius + self.guard_margin) * (1 / hit_scale - 1)

    def read_file_heights(self) -> list[Floats]:
        """Return the z coordinates of the layout, a CSV map and the goals, if the goals have a z column."""
        if self.has_movingai_layout:
            return []
        heights = super().read_file_heights()
        if self.goals and (goals := read_points(self.goals, "goals")).has_heights:
            heights.append(goals.positions[:, 2])
        if self.map and get_file_format(self.map) is FileFormat.CSV:
            heights.append(read_map_heights(self.map))
        return heights

    def read_point_files(self) -> dict[str, Points]:
        """Return the starts and goals of the input files. A MovingAI scenario gives its first `agents` rows.

        Returns:
            The points, of shape `[agents, d]`, under the keys `layout` and `goals`.

        Raises:
            FlockwiseError: If a file is invalid, or a MovingAI scenario has other `goals` or no MovingAI map.
        """
        if not (self.layout and self.has_movingai_layout):
            return super().read_point_files()
        content = read_movingai_scenario(self.layout)
        if self.goals:
            raise FlockwiseError(f"layout '{self.layout}' supplies the goals; remove scenario.goals")
        if get_file_format(self.map) is not FileFormat.MOVINGAI_MAP:
            raise FlockwiseError(
                f"layout '{self.layout}' needs its MovingAI map; set scenario.map to the path of "
                f"'{content.map_name}'"
            )
        return {
            field: Points(self.cell_size * cells[: self.agents], content.labels, has_heights=False)
            for field, cells in (("layout", content.starts), ("goals", content.goals))
        }

    def join_file_points(self) -> Floats:
        """Return all starts and goals that the input files supply, in metres, of shape `[points, d]`."""
        positions = [points.positions for points in self.read_point_files().values()]
        return np.concatenate([np.empty((0, self.dimensions)), *positions])

    def derive_radius(self) -> float:
        """Return the default communication `radius`, in metres, in proportion to `safe_distance`."""
        return float(f"{RANGE_IN_SAFE_DISTANCES * self.safe_distance:.6g}")

    def derive_sensing_range(self) -> float:
        """Return the larger of the default `radius` and the range that the guard requires, in metres."""
        return max(self.derive_radius(), super().derive_sensing_range() or 0)

    def derive_obstacles(self) -> int:
        """Return the default number of sampled `obstacles`, which is 0 with an input file or a `building`."""
        is_supplied = self.layout or self.goals or self.map or self.building
        return 0 if is_supplied else type(self).model_fields["obstacles"].default

    def derive_cell_size(self) -> float:
        """Return the default `cell_size`, in metres, which is one lane for agents of `safe_distance`."""
        return float(f"{CELL_SIZE_IN_SAFE_DISTANCES * self.safe_distance:.6g}")

    def derive_side(self) -> float:
        """Return the default `side`, in metres. The sampler extends the region to cover the input files."""
        if self.building:
            return float(f"{BUILDING_SIDE * self.cell_size:.6g}")
        return type(self).model_fields["side"].default

    def derive_routing(self) -> bool:
        """Return the default `routing`: on with a `map` or a `building`, unless a CSV map is too large."""
        if get_file_format(self.map) is not FileFormat.CSV:
            return bool(self.map or self.building)
        return can_build_roadmap(self.measure_extent(), self.safe_distance)

    def measure_extent(self) -> Floats:
        """Return the side lengths `[d]`, in metres, of the box around the map and all starts and goals."""
        obstacles = load_map(self).obstacles
        region = compute_region(self, obstacles, is_enclosed=False)
        map_corners = [compute_bounding_box(obstacles)] if obstacles else []
        return np.ptp(np.vstack([region.corners, *map_corners, self.join_file_points()]), axis=0)

    @model_validator(mode="after")
    def _validate_geometry(self) -> Self:
        self._validate_dimensions()
        if self.building:
            self._validate_building()
        validate_file_points(self)
        return self

    def _validate_dimensions(self) -> None:
        if self.dimensions == 2:
            for field in ("height", "floor"):
                if (value := getattr(self, field)) is not None and "dimensions" in self.derived_fields:
                    raise FlockwiseError(
                        f"scenario.{field}={value:g} is unused in 2-D; set scenario.dimensions=3"
                    )
        elif self.rays:
            raise FlockwiseError(f"scenario.rays={self.rays} needs a 2-D scenario; in 3-D set it to 0")
        elif self.building or get_file_format(self.map) in (FileFormat.YAML, FileFormat.MOVINGAI_MAP):
            source = f"scenario.building={self.building}" if self.building else f"map '{self.map}'"
            raise FlockwiseError(f"{source} is a 2-D grid; set scenario.dimensions=2")

    def _validate_building(self) -> None:
        for field in self.input_files:
            if path := getattr(self, field):
                raise FlockwiseError(
                    f"scenario.building={self.building} generates a map for each episode, and conflicts with "
                    f"scenario.{field}={path}"
                )
        min_cell_size = MIN_LANE_WIDTH * self.safe_distance + 2 * self.guard_margin
        if self.cell_size < min_cell_size and not math.isclose(self.cell_size, min_cell_size):
            raise FlockwiseError(
                f"scenario.cell_size={self.cell_size:g} is too narrow a lane for safe_distance="
                f"{self.safe_distance:g} and guard_margin={self.guard_margin:.3g}; it must be at least "
                f"{min_cell_size:.6g}"
            )
        if not buildings.MIN_SIDE <= self.building_side <= buildings.MAX_SIDE:
            raise FlockwiseError(
                f"scenario.side={self.side:g} is {self.building_side:,} cells of cell_size="
                f"{self.cell_size:g}, but a building has {buildings.MIN_SIDE} to {buildings.MAX_SIDE}"
            )

    @property
    def bytes_per_agent(self) -> float:
        """The approximate memory per agent, in bytes. A map counts only if obstacles are also sampled."""
        obstacle_bytes = BYTES_PER_OBSTACLE * (
            self.obstacles + (count_building_boxes(self) if self.building else 0)
        )
        if self.map and self.obstacles:  # each episode then stores a copy of the map
            obstacle_bytes += 2 * sum(rows.nbytes for rows in load_map(self).obstacles.values())
        return super().bytes_per_agent + obstacle_bytes / self.agents

    def with_agents(self, agents: int) -> Self:
        """Scale the scenario to another swarm size at constant density.

        Args:
            agents: The new number of agents.

        Returns:
            A copy whose volume and obstacle count scale with `agents`, and whose `steps` grow with `side`.
        """
        agent_ratio = agents / self.agents
        length_ratio = agent_ratio ** (1 / self.dimensions)
        min_side = buildings.MIN_SIDE * self.cell_size if self.building else 0
        return self.replace(
            agents=agents,
            side=max(min_side, length_ratio * self.side),
            height=self.height and length_ratio * self.height,
            obstacles=round(agent_ratio * self.obstacles),
            steps=round(max(1, length_ratio) * self.steps),
        )

    def sample(
        self, episodes: int | Iterable[int], seed: int = SEED, stream: Stream = Stream.TRAINING
    ) -> Episodes:
        """Sample episodes as `Task.sample` does, from the current content of the input files."""
        if self._get_cached(NavigationSampler.create).is_stale:
            self._cache.pop(NavigationSampler.create, None)
        return super().sample(episodes, seed, stream)

    def draw(self, random: np.random.Generator) -> Arrays:
        """Sample the starts, `goals` and obstacles that no input file provides, and any `goal_pool`."""
        return self._get_cached(NavigationSampler.create).sample_episode(random)

    def validate_recorded_arrays(self, arrays: Tensors) -> Tensors:
        """Validate the task arrays of a trajectory for a replay.

        Args:
            arrays: The trajectory's arrays, by name, each of shape `[episodes, ...]`.

        Returns:
            The `goals`, any `goal_pool`, `boxes` and `spheres`, and the arrays that a subclass's `draw` adds.

        Raises:
            FlockwiseError: If an array is missing, or has an invalid shape, coordinate or size.
        """
        shapes: dict[str, tuple[int | str, int]] = {"goals": (self.agents, self.dimensions)}
        shapes |= {name: ("k", width) for name, width in get_row_widths(self.dimensions).items()}
        shapes["goal_pool"] = ("k", self.dimensions)
        validated = {name: array.double() for name, array in arrays.items() if name in shapes}
        for name in ("goals", "goal_pool") if self.lifelong else ("goals",):
            if name not in validated or not validated[name].numel():
                raise FlockwiseError(f"scenario 'navigation' needs an array '{name}' in the trajectory")
        for name, array in validated.items():
            rows, columns = shapes[name]
            if array.ndim != 3 or array.shape[2] != columns or rows not in ("k", array.shape[1]):
                raise FlockwiseError(
                    f"the trajectory's '{name}' is {list(array.shape)}, not [episode, {rows}, {columns}]"
                )
            if not (array.abs() <= MAX_COORDINATE).all():
                raise FlockwiseError(
                    f"the trajectory's '{name}' holds NaN or a value beyond ±{MAX_COORDINATE:g}"
                )
            sizes = array[..., self.dimensions : 2 * self.dimensions]
            is_padding = (sizes == 0).all(-1, keepdim=True) & (name == "boxes")
            if name in SHAPES and ((sizes <= 0) & ~is_padding).any():
                raise FlockwiseError(f"the trajectory's '{name}' has a size that is not above 0")
        if type(self).draw is NavigationEpisodes.draw:
            return validated
        subclass_names = self.sample(1).task.keys() - shapes.keys()
        if missing := sorted(subclass_names - arrays.keys()):
            raise FlockwiseError(f"scenario '{self.name}' needs an array '{missing[0]}' in the trajectory")
        return validated | {name: arrays[name] for name in subclass_names}
