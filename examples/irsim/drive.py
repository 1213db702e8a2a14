"""Exported agents drive in IR-SIM, on its differential-drive model, its lidar and its collision check.

    python drive.py agent.c map.yaml

`agent.c` is an export of `navigation` with `dynamics=unicycle`, `rays` and routing; docs/robot.md has the
command. Its header sets the robots' size and limits. A run has random starts, headings and goals.

The robots know of each other only by radio. Each has its own clock, with a random phase and rate.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import irsim
import numpy as np
import shapely
import yaml
from agent import Agent
from planner import Planner, Route, read_map
from robot import Readings, Robot
from scipy.spatial.distance import pdist

SUBSTEP_COUNT = 2  # IR-SIM's steps in one sample time
MAX_CLOCK_ERROR = 0.02  # of a clock's rate
POINT_SPACING = 2.0  # between starts, and between goals, in the distances that the guard keeps
ARRIVAL_DISTANCE = 0.1  # m
SETTLING_SECONDS = 1.0  # a run ends once all robots have been at their goals for this long
MIN_ARRIVAL_PERCENT = 99  # for exit status 0


class RunResult(NamedTuple):
    """The metrics of one run."""

    collided_count: int
    at_goal_count: int
    min_separation: float
    seconds: float


class Run:
    """One swarm in IR-SIM, with its sensor noise, radio and clocks."""

    def __init__(
        self, agent: Agent, is_free: np.ndarray, planner: Planner, options: argparse.Namespace, seed: int
    ) -> None:
        self.settings = settings = agent.settings
        self.options = options
        self.rng = rng = np.random.default_rng(seed)
        robot_count = options.robots
        spacing = POINT_SPACING * (settings["safe_distance"] + settings["guard_margin"])
        starts, self.goals = (planner.sample_points(robot_count, spacing, rng) for _ in range(2))
        poses = np.column_stack([starts, rng.uniform(-np.pi, np.pi, robot_count)])
        self.environment = create_environment(settings, is_free, planner.cell_size, poses, options, seed)
        self.robots = [
            Robot(index, robot_count, agent, Route(planner, goal)) for index, goal in enumerate(self.goals)
        ]
        self.commands = np.zeros((robot_count, 2))
        self.clock_rates = 1 + rng.uniform(-MAX_CLOCK_ERROR, MAX_CLOCK_ERROR, robot_count)
        self.due_times = rng.uniform(0, settings["sample_time"], robot_count)  # by each robot's clock

    def simulate(self) -> RunResult:
        """Run until all robots are at their goals, or for `options.seconds`."""
        environment = self.environment
        bodies = environment.robot_list
        has_collided = np.zeros(len(bodies), bool)
        min_separation = np.inf
        time = unsettled_time = 0.0
        while time < min(self.options.seconds, unsettled_time + SETTLING_SECONDS):
            self.run_due_robots(time * self.clock_rates)
            environment.step(list(self.commands), [body.id for body in bodies])
            time += environment.step_time
            positions = np.array([body.state[:2, 0] for body in bodies])
            has_collided |= [body.collision for body in bodies]
            min_separation = pdist(positions).min(initial=min_separation)
            is_at_goal = np.hypot(*(positions - self.goals).T) <= ARRIVAL_DISTANCE
            unsettled_time = unsettled_time if is_at_goal.all() else time
            if self.options.show:
                environment.render()
        environment.end(0)
        return RunResult(has_collided.sum(), is_at_goal.sum(), min_separation, time)

    def run_due_robots(self, clock_times: np.ndarray) -> None:
        """Step each robot whose timer has expired by its entry of `clock_times`, and deliver the packets."""
        packets = []
        for index in np.flatnonzero(self.due_times <= clock_times):
            self.due_times[index] += self.settings["sample_time"]
            readings = self.read_sensors(index)
            self.commands[index], packet = self.robots[index].run_step(readings, clock_times[index])
            packets.append(packet)
        for packet in packets:
            for index in np.flatnonzero(self.rng.random(len(self.robots)) >= self.options.loss):
                if index != packet.sender:
                    self.robots[index].receive_packet(packet, clock_times[index])

    def read_sensors(self, index: int) -> Readings:
        """Return the noisy readings of robot `index`. IR-SIM adds the lidar's noise."""
        body = self.environment.robot_list[index]
        true_values = [*body.state[:3, 0], body.velocity[0, 0]]
        *position, heading, speed = self.rng.normal(true_values, self.options.noise)
        scan = body.get_lidar_scan()
        rays = np.flatnonzero(scan["valid"])
        bearings = scan["angle_min"] + scan["angle_increment"] * rays
        return Readings(np.array(position), heading, speed, bearings, scan["ranges"][rays])


def create_environment(
    settings: dict,
    is_free: np.ndarray,
    cell_size: float,
    poses: np.ndarray,
    options: argparse.Namespace,
    seed: int,
) -> irsim.EnvBase:
    """Return an IR-SIM world with the walls of `is_free` [x, y], and robots at `poses` [robots, 3]."""
    width, height = (cell_size * count for count in is_free.shape)
    lidar = {
        "name": "lidar2d",
        "number": int(settings["rays"]),
        "angle_range": 2 * np.pi * (1 - 1 / settings["rays"]),  # the first and last rays are distinct
        "range_max": settings["obstacle_range"],
        "noise": True,
        "std": options.noise,
        "angle_std": 0,
    }
    robots = {
        "number": len(poses),
        "distribution": {"name": "manual"},
        "state": poses.tolist(),
        "kinematics": {"name": "diff"},
        "shape": {"name": "circle", "radius": settings["safe_distance"] / 2},
        "vel_min": [-settings["max_speed"], -settings["max_turn_rate"]],
        "vel_max": [settings["max_speed"], settings["max_turn_rate"]],
        "acce": [settings["max_acceleration"], np.inf],
        "sensors": [lidar],
    }
    world = {
        "width": width,
        "height": height,
        "step_time": settings["sample_time"] / SUBSTEP_COUNT,
        "collision_mode": "stop",
    }
    walls = [
        {"shape": {"name": "linestring", "vertices": outline.tolist()}, "state": [0, 0, 0]}
        for outline in trace_outlines(is_free, cell_size)
    ]
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "world.yaml")
        path.write_text(yaml.safe_dump({"world": world, "robot": [robots], "obstacle": walls}))
        return irsim.make(str(path), headless=not options.show, log_level="ERROR", seed=seed)


def trace_outlines(is_free: np.ndarray, cell_size: float) -> list[np.ndarray]:
    """Return the corners [corners, 2] of each outline of the free cells [x, y], in metres.

    IR-SIM's lidar is many times slower on a map image, where each cell's side is a segment of its own.
    """
    cells = np.argwhere(is_free).T
    free_space = shapely.coverage_union_all(shapely.box(*cells, *(cells + 1))).simplify(0)
    return [cell_size * np.array(ring.coords) for ring in shapely.get_rings(shapely.get_parts(free_space))]


def simulate_runs(options: argparse.Namespace) -> list[RunResult]:
    """Return the result of each run that the command line `options` ask for, and log it."""
    agent = Agent(options.source)
    safe_distance = agent.settings["safe_distance"]
    is_free, cell_size = read_map(options.map)
    planner = Planner(is_free, cell_size, safe_distance / 2 + agent.settings["guard_margin"], safe_distance)
    results = []
    for seed in range(options.seed, options.seed + options.runs):
        results.append(result := Run(agent, is_free, planner, options, seed).simulate())
        print(
            f"seed {seed}: {result.at_goal_count} at their goals after {result.seconds:.0f} s, "
            f"{result.collided_count} collided",
            file=sys.stderr,
        )
    return results


def summarize_runs(results: list[RunResult], robot_count: int) -> dict[str, float]:
    """Return the metrics of `results`, by label."""
    collided_counts, at_goal_counts, separations, durations = np.transpose(results)
    return {
        "runs": len(results),
        "robots in each": robot_count,
        "robots that collided": collided_counts.sum(),
        "robots at their goals (%)": 100 * at_goal_counts.mean() / robot_count,
        "nearest pair (m)": separations.min(),
        "median run (s)": np.median(durations),
        "longest run (s)": durations.max(),
    }


def main() -> None:
    """Simulate the runs and print their metrics. Exit with status 1 on a collision or too few arrivals."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("source", type=Path, help="the exported .c file")
    parser.add_argument("map", type=Path, help="the .yaml file of a Nav2 map")
    parser.add_argument("--runs", type=int, default=30, help="the number of runs")
    parser.add_argument("--robots", type=int, default=20, help="the number of robots")
    parser.add_argument("--seed", type=int, default=0, help="the first run's seed")
    parser.add_argument("--seconds", type=float, default=300.0, help="the maximum duration of a run")
    parser.add_argument(
        "--noise", type=float, default=0.02, help="each reading's deviation, in m, rad or m/s"
    )
    parser.add_argument("--loss", type=float, default=0.2, help="the probability that a packet is lost")
    parser.add_argument("--show", action="store_true", help="animate the runs in a window")
    options = parser.parse_args()
    if min(options.runs, options.robots, options.seconds) <= 0:
        parser.error("--runs, --robots and --seconds must be positive")

    try:
        results = simulate_runs(options)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    metrics = summarize_runs(results, options.robots)
    for name, value in metrics.items():
        print(f"{name}: {value:.4g}")
    is_safe = not metrics["robots that collided"]
    sys.exit(0 if is_safe and metrics["robots at their goals (%)"] >= MIN_ARRIVAL_PERCENT else 1)


if __name__ == "__main__":
    main()
