"""The baseline controllers for assignment."""

from collections.abc import Iterator

import numpy as np
import torch
from scipy.sparse import csr_array, eye_array
from torch import Tensor

from flockwise.config.commands import HOPS, HungarianSettings
from flockwise.controllers.classical.base import Classical, ClassicalAgent
from flockwise.network.inbox import Inbox
from flockwise.network.network import Network
from flockwise.scenarios.assignment import Assignment
from flockwise.scenarios.matching import UNMATCHED, find_nearest_points, solve_assignment
from flockwise.world.state import Observation, State

ON_GOAL_DISTANCE = 1e-3  # m


class NearestGoal(ClassicalAgent):
    """Steers to the nearest goal, whether or not another agent covers it."""

    name = "nearest_goal"
    scenario: Assignment
    message_size = 0

    def forward(
        self, observation: Observation, inbox: Inbox, memory: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the action toward the nearest goal. The empty `memory` is also the message."""
        scenario = self.scenario
        assert observation.velocity is not None
        velocity = scenario.compute_goal_velocity(observation.nearest_goals[:, : scenario.dimensions])
        return scenario.compute_steering_action(observation.velocity, velocity), memory, memory


class Hungarian(Classical):
    """Each agent matches the agents and goals that those within `hops` hops sense, and follows its own match.

    The readings arrive instantly, without loss or noise, which no decentralized controller is allowed.
    """

    name = "hungarian"
    scenario: Assignment
    sees_state = True
    max_baseline_agents = 0  # it solves one assignment problem for each agent and step

    def __init__(self, scenario: Assignment, hops: int = HOPS) -> None:
        super().__init__(scenario)
        self.hops = HungarianSettings(hops=hops).hops

    def act(self, observation: State, network: Network, memory: None) -> tuple[Tensor, None]:
        """Return the actions [nodes, d], and no memory. An agent without a match stops."""
        scenario = self.scenario
        sensed_goals = self._find_sensed_goals(observation)
        positions = observation.positions.flatten(0, 1).numpy(force=True)
        goals = observation.task["goals"].flatten(0, 1).numpy(force=True)
        offsets = goals[sensed_goals[:, 0]] - positions
        # By the triangle inequality, an agent that is on a goal is matched to it, so it needs no solver.
        nodes = np.flatnonzero(np.linalg.norm(offsets, axis=1) > ON_GOAL_DISTANCE)
        for node, team, goal_indices in _pool_readings(observation, sensed_goals, nodes, self.hops):
            match = solve_assignment(positions[team], goals[goal_indices])[team.searchsorted(node)]
            offsets[node] = 0 if match == UNMATCHED else goals[goal_indices[match]] - positions[node]
        velocities = observation.velocities.flatten(0, 1)
        desired_velocities = scenario.compute_goal_velocity(torch.from_numpy(offsets).to(velocities))
        return scenario.compute_steering_action(velocities, desired_velocities), None

    def _find_sensed_goals(self, state: State) -> np.ndarray:
        """Return the indices in the batch [nodes, sensed_goals] of each node's goals, nearest first."""
        goals = state.task["goals"]
        episode_count, goal_count, _ = goals.shape
        indices = find_nearest_points(state.positions, goals, self.scenario.sensed_goals).cpu().numpy()
        return np.concatenate(indices + goal_count * np.arange(episode_count)[:, None, None])


def _pool_readings(
    state: State, sensed_goals: np.ndarray, nodes: np.ndarray, hops: int
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Return each of `nodes` with the ascending indices of the agents and the goals sensed within `hops`."""
    graph = state.graph
    observers = np.arange(graph.nodes).repeat(sensed_goals.shape[1])
    senses_goal = _build_matrix(observers, sensed_goals.ravel(), (graph.nodes, sensed_goals.max() + 1))
    identity = eye_array(graph.nodes, dtype=bool, format="csr")
    links = _build_matrix(graph.receivers.cpu().numpy(), graph.senders.cpu().numpy(), identity.shape)
    senses_agent = identity + links
    within_reach = identity[nodes]
    for _ in range(hops):
        within_reach = within_reach @ senses_agent
    teams, known_goals = (_list_columns(within_reach @ matrix) for matrix in (senses_agent, senses_goal))
    return zip(nodes, teams, known_goals, strict=True)


def _build_matrix(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> csr_array:
    return csr_array((np.ones(len(rows), bool), (rows, columns)), shape)


def _list_columns(matrix: csr_array) -> list[np.ndarray]:
    """Return the ascending column indices of the entries in each row of `matrix`."""
    return np.split(matrix.sorted_indices().indices, matrix.indptr[1:])[:-1]
