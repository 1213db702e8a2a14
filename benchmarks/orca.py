"""ORCA (van den Berg et al.), from the package pyrvo, as a controller for `navigation` in 2-D.

ORCA observes exact neighbour states and whole polygons. The agent tracks the resulting velocity within its
acceleration limit, without the guard. With `routing`, its preferred velocity follows the agent's route.
"""

import itertools
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyrvo
import torch
from torch import Tensor

import flockwise as fw
from benchmarks.navigation_scenarios import count_episodes
from flockwise.network.network import Network
from flockwise.visualization.map_outline import select_bounded_boxes
from flockwise.world.motion import scale_to_limit

MAX_NEIGHBORS = 20
VELOCITY_NOISE = 0.01  # m/s, added to the preferred velocity to break symmetry
TUNING_AGENTS = 500
RADII = (0.55, 0.62, 0.7)  # in safe distances
HORIZONS = (1, 3)  # in the time to travel one safe distance
SPEEDS = {"axis": (1, 1.414), "norm": (1,)}  # in multiples of `max_speed`, by `limit`
UNIT_SQUARE = np.array([[1, 1], [-1, 1], [-1, -1], [1, -1]]) / 2  # counter-clockwise


class OrcaParameters(NamedTuple):
    """The tunable arguments of `pyrvo.RVOSimulator`."""

    radius: float
    """The agent radius, in m. A value above half the safe distance compensates for limited acceleration."""
    agent_horizon: float
    """The time horizon for avoiding agents, in s."""
    obstacle_horizon: float
    """The time horizon for avoiding obstacles, in s."""
    max_speed: float
    """The speed limit, in m/s. A per-axis limit permits a higher speed along a diagonal."""


def build_parameter_grid(scenario: fw.Navigation) -> list[OrcaParameters]:
    """Return the candidate parameters, scaled to the size and the speed of the agents of `scenario`."""
    radii = [radius * scenario.safe_distance for radius in RADII]
    horizons = [horizon * scenario.safe_distance / scenario.max_speed for horizon in HORIZONS]
    speeds = [speed * scenario.max_speed for speed in SPEEDS[scenario.limit]]
    return [
        OrcaParameters(radius, horizon, horizon / 2, max_speed)
        for radius, horizon, max_speed in itertools.product(radii, horizons, speeds)
    ]


class Orca(fw.Controller):
    """A centralized controller whose memory is one `pyrvo.RVOSimulator` per episode."""

    label = "ORCA"
    sees_state = True
    scenario: fw.Navigation

    def __init__(self, scenario: fw.Navigation, parameters: OrcaParameters) -> None:
        self.scenario = scenario.replace(guard=False)
        self._parameters = parameters

    def act(self, observation: fw.State, network: Network, memory: Any) -> tuple[Tensor, Any]:
        """Return the accelerations [nodes, 2] that reach ORCA's velocities in one step, and the memory."""
        state = observation
        simulators = memory or [self._build_simulator(state, index) for index in range(len(state.positions))]
        arrays = state.positions, state.velocities, self._compute_preferred_velocities(state)
        velocities = torch.cat(
            [_step_simulator(*arguments) for arguments in zip(simulators, *arrays, strict=True)]
        )
        return (velocities - state.velocities.flatten(0, 1)) / self.scenario.sample_time, simulators

    def _compute_preferred_velocities(self, state: fw.State) -> Tensor:
        scenario = self.scenario
        targets = scenario.compute_steering_target(scenario.compute_observation(state))
        goal_velocities = scenario.compute_goal_velocity(targets).unflatten(0, state.positions.shape[:2])
        noise = np.random.default_rng(state.step).normal(0, VELOCITY_NOISE, goal_velocities.shape[1:])
        return scenario.max_speed * scale_to_limit(goal_velocities, 1.0, scenario.limit) + torch.from_numpy(
            noise
        )

    def _build_simulator(self, state: fw.State, episode: int) -> pyrvo.RVOSimulator:
        radius, agent_horizon, obstacle_horizon, max_speed = self._parameters
        simulator = pyrvo.RVOSimulator(
            self.scenario.sample_time,
            self.scenario.radius,
            MAX_NEIGHBORS,
            agent_horizon,
            obstacle_horizon,
            radius,
            max_speed,
        )
        for position in state.positions[episode].tolist():
            simulator.add_agent(position)
        boxes = select_bounded_boxes(state.task["boxes"][episode].numpy()) if "boxes" in state.task else []
        for x, y, length, width, yaw in boxes:
            rotation = np.array([[np.cos(yaw), np.sin(yaw)], [-np.sin(yaw), np.cos(yaw)]])
            simulator.add_obstacle((UNIT_SQUARE * [length, width] @ rotation + [x, y]).tolist())
        simulator.process_obstacles()
        return simulator


def _step_simulator(
    simulator: pyrvo.RVOSimulator, positions: Tensor, velocities: Tensor, preferred_velocities: Tensor
) -> Tensor:
    """Load one episode's arrays [agents, 2] into `simulator`, and return its next velocities [agents, 2]."""
    rows = zip(positions.tolist(), velocities.tolist(), preferred_velocities.tolist(), strict=True)
    for agent, (position, velocity, preferred_velocity) in enumerate(rows):
        simulator.set_agent_position(agent, position)
        simulator.set_agent_velocity(agent, velocity)
        simulator.set_agent_pref_velocity(agent, preferred_velocity)
    simulator.do_step()
    return torch.tensor([simulator.get_agent_velocity(agent).to_tuple() for agent in range(len(positions))])


@cache
def tune_parameters(scenario: fw.Navigation, agent_count: int = TUNING_AGENTS) -> OrcaParameters:
    """Return the best parameters for `agent_count` validation agents, by success and then arrival time."""
    episode_count = count_episodes(scenario, agent_count)

    def compute_sort_key(parameters: OrcaParameters) -> tuple[float, float]:
        metrics = fw.evaluate(
            Orca(scenario, parameters), episode_count, stream=fw.Stream.VALIDATION
        ).figures()
        return -metrics["success_fraction"], metrics["arrival_time"]

    return min(build_parameter_grid(scenario), key=compute_sort_key)
