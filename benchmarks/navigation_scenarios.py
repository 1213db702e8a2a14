"""The scenarios on which navigation is evaluated. The training set has no circle, door or room."""

import math

import numpy as np
import yaml

import flockwise as fw
from benchmarks import ROOT_DIRECTORY
from flockwise.scenarios.placement import Region, sample_separated_points

EVALUATION_AGENTS = 5000  # per scenario, over all episodes
CIRCLE_RADIUS_RANGE = (1.0, 2.0)  # m
CIRCLE_JITTER = 0.01  # m
DOOR_WIDTH = 4  # safe distances
WALL_THICKNESS = 0.1  # m
FAULTS = {"link_loss": 0.3, "latency": 0.3, "stagger": 3, "reboots": 0.2, "dropouts": 0.2}


class Circle(fw.Navigation):
    """Agents start on a circle, and each goal is the antipodal point."""

    def draw(self, random: np.random.Generator) -> dict[str, np.ndarray]:
        """Sample the circle's rotation and radius, and the jitter of the start positions."""
        angles = 2 * math.pi * (np.arange(self.agents) + random.random()) / self.agents
        points = random.uniform(*CIRCLE_RADIUS_RANGE) * np.column_stack([np.cos(angles), np.sin(angles)])
        starts = points + random.uniform(-CIRCLE_JITTER, CIRCLE_JITTER, points.shape)
        return {"positions": starts, "velocities": np.zeros_like(starts), "goals": -points}


class Door(fw.Navigation):
    """A wall with a door divides a closed square. Half the agents start on each side, with goals opposite."""

    def draw(self, random: np.random.Generator) -> dict[str, np.ndarray]:
        """Sample the starts and goals on both sides of the wall."""
        starts = np.concatenate([self._sample_points(random, x_sign) for x_sign in (-1, 1)])
        goals = np.concatenate([self._sample_points(random, x_sign) for x_sign in (1, -1)])
        velocities = np.zeros_like(starts)
        return {"positions": starts, "goals": goals, "boxes": self._build_walls(), "velocities": velocities}

    def _sample_points(self, rng: np.random.Generator, x_sign: int) -> np.ndarray:
        """Return separated points [agents / 2, 2] on the side of the wall where x has the sign `x_sign`."""
        spacing = 2 * self.safe_distance
        corner = np.array([WALL_THICKNESS / 2, -self.side / 2]) + spacing
        extent = np.array([self.side / 2 - WALL_THICKNESS / 2, self.side]) - 2 * spacing
        return sample_separated_points(rng, self.agents // 2, Region(corner, extent), spacing) * [x_sign, 1]

    def _build_walls(self) -> np.ndarray:
        """Return the boxes [6, 5] of the dividing wall and the four outer walls."""
        half_side = self.side / 2
        half_door = DOOR_WIDTH * self.safe_distance / 2
        outer_offset = half_side + WALL_THICKNESS / 2
        walls = []
        for sign in (-1, 1):
            walls.append([0, sign * (half_side + half_door) / 2, WALL_THICKNESS, half_side - half_door, 0])
            walls.append([sign * outer_offset, 0, WALL_THICKNESS, 2 * outer_offset, 0])
            walls.append([0, sign * outer_offset, 2 * outer_offset, WALL_THICKNESS, 0])
        return np.array(walls)


def create_crowd_scenario(agent_count: int) -> fw.Navigation:
    """Return the crowd scenario, scaled to `agent_count` agents at the same density."""
    return _fit_horizon(STANDARD_SCENARIOS["crowd"].with_agents(agent_count))


def count_episodes(scenario: fw.Navigation, agent_count: int = EVALUATION_AGENTS) -> int:
    """Return the number of episodes of `scenario` that hold `agent_count` agents, excluding dropouts."""
    return math.ceil(agent_count / scenario.agents / (1 - scenario.dropouts))


def compute_straight_line_time(scenario: fw.Navigation, episodes: fw.Episodes) -> float:
    """Return the mean seconds to reach the goals of `episodes` in a straight line at `scenario.max_speed`."""
    displacements = episodes.task["goals"] - episodes.positions
    distances = displacements.norm(dim=-1)
    limited_distances = displacements.abs().amax(-1) if scenario.limit == "axis" else distances
    travelled_fractions = (1 - scenario.arrival_distance / distances).clamp_min(0)
    return (travelled_fractions * limited_distances / scenario.max_speed).mean().item()


def _fit_horizon(scenario: fw.Navigation) -> fw.Navigation:
    """Return `scenario` with `steps` set to twice the time to cross its side at `max_speed`."""
    return scenario.replace(steps=round(2 * scenario.side / scenario.max_speed / scenario.sample_time))


def _load_scenario_file(path: str) -> fw.Navigation:
    settings = yaml.safe_load((ROOT_DIRECTORY / path).read_text(encoding="utf-8"))
    del settings["name"]
    return fw.Navigation(**settings | {"map": str(ROOT_DIRECTORY / settings["map"])})


STANDARD_SCENARIOS = {
    "open": fw.Navigation(agents=64, obstacles=0),
    "clutter": fw.Navigation(),
    "crowd": fw.Navigation(agents=128),
}
EXTENDED_SCENARIOS = {
    "clutter, `rays=32`": STANDARD_SCENARIOS["clutter"].replace(rays=32),
    "crowd, `rays=32`": STANDARD_SCENARIOS["crowd"].replace(rays=32),
    "crowd, with all faults": STANDARD_SCENARIOS["crowd"].replace(**FAULTS),
    "1,024 agents": create_crowd_scenario(1024),
    "256 agents in a 2 m cube": _fit_horizon(fw.Navigation(agents=256, side=2, dimensions=3)),
    "circle": Circle(),
    "door": Door(),
    "room": _load_scenario_file("conf/scenario/room.yaml"),
}
ALL_SCENARIOS = STANDARD_SCENARIOS | EXTENDED_SCENARIOS
