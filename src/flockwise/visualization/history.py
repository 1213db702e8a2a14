"""The data that figures show of one recorded episode, as NumPy arrays."""

from collections.abc import Iterator
from functools import cached_property
from itertools import islice

import numpy as np
from torch import Tensor

from flockwise.checkpoints.trajectory import Trajectory
from flockwise.runtime.errors import FlockwiseError
from flockwise.visualization.map_outline import find_building_bounds, find_floor_height, select_bounded_boxes
from flockwise.visualization.primitives import mask_vectors
from flockwise.world.obstacles import get_row_widths
from flockwise.world.state import State

NEAR_MISS_DIAMETER = 1.5  # in agent diameters
OUTER_WALL_WIDTH = 1.0  # in agent diameters; figures crop a building's outer walls to this
AGENT_LAYERS = ("agent", "arrived", "yielding", "not yet started")

type StepIndex = int | slice | list[int]


class EpisodeHistory:
    """The per-step arrays of episode `episode` of `trajectory`, and its full state at `step`.

    The states are replayed once and not stored, so memory use is proportional to the episode's size.
    """

    positions: np.ndarray
    """The positions [steps, agents, d]. `velocities` has the same shape."""
    alive: np.ndarray
    """[steps, agents], like `dropped_out`. An agent for which both are false has not yet started."""
    targets: dict[str, np.ndarray]
    """The task's targets, each [steps, 1 or agents, d]. A target is NaN if it belongs to no live agent.

    The entry `goals`, whose goals belong to no agent, is [steps, k, d] instead.
    """
    covered: np.ndarray | None
    """[steps, k], if `targets` has `goals`."""
    arrived: np.ndarray | None
    """[steps, agents], if the task's state has `arrived`. The target positions are then goals."""
    goal_counts: np.ndarray | None
    """[steps, agents]: the goals reached so far, if the task's state has them. No agent is then `arrived`."""
    headings: np.ndarray | None
    """[steps, agents], in radians, if the trajectory has them."""
    yielding: np.ndarray
    """The mask [steps, agents] of the live agents that give way."""
    floor: float | None
    """The height of the ground in metres, if the task has one. It is not among `boxes`."""
    boxes: np.ndarray
    """[k, 2d + 1], like `spheres` [k, d + 1]: the static obstacles in the task's state. k may be 0."""
    state: State
    """The state at `step`."""

    def __init__(self, trajectory: Trajectory, episode: int = 0, step: int = -1) -> None:
        episode_count = len(trajectory)
        if not -episode_count <= episode < episode_count:
            raise FlockwiseError(
                f"episode={episode} is out of range: the trajectory has episodes 0 to {episode_count - 1}"
            )
        self._trajectory = trajectory
        self._episode = episode
        self.scenario = trajectory.scenario
        self.controller = trajectory.controller
        # In a user-written file, positions and velocities may have different lengths.
        self.step_count = min(trajectory.positions.shape[1], trajectory.velocities.shape[1])
        self.times = self.scenario.sample_time * np.arange(self.step_count)
        self.positions = trajectory.positions[episode, : self.step_count].numpy()
        self.velocities = trajectory.velocities[episode, : self.step_count].numpy()
        _, self.agent_count, self.dimensions = self.positions.shape
        self.is_3d = self.dimensions == 3
        self.has_motion = bool((self.positions != self.positions[0]).any())
        self.alive = np.ones((self.step_count, self.agent_count), bool)
        self.dropped_out = np.zeros_like(self.alive)
        self.targets = {}
        self.covered = self.arrived = self.goal_counts = None
        for state in self.replay_states():
            self._record_lifecycle(state)
            self._record_arrivals(state)
            self._record_targets(state)
            if state.step == step % self.step_count:
                self.state = state
        self.headings = self._get_frames(trajectory.headings)
        yielding = self._get_frames(trajectory.yielding)
        self.yielding = self.alive & (False if yielding is None else yielding)
        boxes, self.spheres = (
            _get_obstacle_rows(self.state, name, width)
            for name, width in get_row_widths(self.dimensions).items()
        )
        self.boxes = select_bounded_boxes(boxes)
        self.floor = find_floor_height(boxes, self.positions) if self.is_3d else None

    @cached_property
    def building_bounds(self) -> np.ndarray | None:
        """The lower and upper corner [2, 2] of the building, if walls enclose the agents of a 2-D episode."""
        wall_width = OUTER_WALL_WIDTH * self.scenario.safe_distance
        return None if self.is_3d else find_building_bounds(self.boxes, self.positions, wall_width)

    @cached_property
    def has_routes(self) -> bool:
        """Whether the agents follow routes."""
        return self.scenario.trace_routes(self.state) is not None

    @property
    def has_goals(self) -> bool:
        """Whether `target_positions` are goals to reach, not positions to track."""
        return self.arrived is not None or self.covered is not None

    @property
    def target_positions(self) -> np.ndarray | None:
        """The goals or the positions to track, [steps, k, d], if the task has either."""
        return self.targets.get("goals", self.targets.get("positions"))

    @property
    def has_landmarks(self) -> bool:
        """Whether the episode has goals or obstacles, which make absolute positions relevant."""
        return self.has_goals or len(self.boxes) + len(self.spheres) > 0 or self.floor is not None

    @property
    def target_layer(self) -> str:
        """The name of the plot layer that shows the target positions."""
        return "goal" if self.has_goals else "target position"

    @property
    def marker_diameters(self) -> dict[str, float]:
        """The marker diameter in metres of each layer drawn to scale. An agent's is the safe distance."""
        if not self.has_landmarks:
            return {}
        diameters = dict.fromkeys(AGENT_LAYERS, self.scenario.safe_distance)
        diameters["near miss"] = NEAR_MISS_DIAMETER * self.scenario.safe_distance
        if radius := getattr(self.scenario, "arrival_distance", None):
            diameters |= dict.fromkeys(("goal", "covered goal", "reached goal"), 2 * radius)
        return diameters

    def replay_states(self) -> Iterator[State]:
        """Return an iterator over the episode's `step_count` states."""
        return islice(self._trajectory.iterate_states(self._episode), self.step_count)

    def get_pending_mask(self, steps: StepIndex) -> np.ndarray:
        """Return the mask [..., agents] of the agents that have not yet started at `steps`."""
        return ~(self.alive[steps] | self.dropped_out[steps])

    def get_active_mask(self, steps: StepIndex) -> np.ndarray:
        """Return the mask [..., agents] of the agents that are alive and have not arrived at `steps`."""
        return self.alive[steps] if self.arrived is None else self.alive[steps] & ~self.arrived[steps]

    def get_arrived_mask(self, steps: StepIndex) -> np.ndarray:
        """Return the mask [..., agents] of the agents that are alive and have arrived at `steps`."""
        return self.alive[steps] & ~self.get_active_mask(steps)

    def subsample_agents(self, max_count: int) -> np.ndarray:
        """Return at most `max_count` evenly spaced agent indices."""
        return np.linspace(0, self.agent_count - 1, min(max_count, self.agent_count)).round().astype(int)

    def get_targets(self, name: str, agent_indices: np.ndarray) -> np.ndarray:
        """Return the target `name` of `agent_indices` as [steps, k, d], or [steps, 1, d] if it is shared."""
        targets = self.targets[name]
        return targets if targets.shape[1] == 1 else targets[:, agent_indices]

    def _get_frames(self, frames: Tensor | None) -> np.ndarray | None:
        return None if frames is None else frames[self._episode, : self.step_count].numpy()

    def _record_lifecycle(self, state: State) -> None:
        if state.lifecycle is not None and state.alive is not None:
            self.alive[state.step] = state.alive[0].numpy()
            self.dropped_out[state.step] = state.lifecycle.is_stopped(state.step)[0].numpy()

    def _record_arrivals(self, state: State) -> None:
        arrived = state.task.get("arrived")
        if arrived is None or arrived.shape != (1, self.agent_count):
            return
        if self.arrived is None:
            self.arrived = np.zeros_like(self.alive)
        if "goal_counts" not in state.task:
            self.arrived[state.step] = arrived[0].numpy()
            return
        if self.goal_counts is None:
            self.goal_counts = np.zeros_like(self.alive, np.int32)
        self.goal_counts[state.step] = state.task["goal_counts"][0].numpy()

    def _record_targets(self, state: State) -> None:
        targets = dict(self.scenario.targets(state))
        if "goals" in targets:
            self._record_goals(targets.pop("goals"), targets.pop("covered", None), state.step)
        for name, values in targets.items():
            self._record_target(name, values, state.step)

    def _record_goals(self, goals: Tensor, covered: Tensor | None, step: int) -> None:
        if goals.shape[2:] != (self.dimensions,):
            raise self._create_shape_error("goals", goals, f"k, {self.dimensions}")
        if covered is not None and covered.shape != goals.shape[:2]:
            raise self._create_shape_error("covered", covered, str(goals.shape[1]))
        if self.covered is None:
            self.targets["goals"] = np.full((self.step_count, *goals.shape[1:]), np.nan)
            self.covered = np.zeros((self.step_count, goals.shape[1]), bool)
        self.targets["goals"][step] = goals[0].numpy()
        if covered is not None:
            self.covered[step] = covered[0].numpy()

    def _record_target(self, name: str, values: Tensor, step: int) -> None:
        if values.shape[1:] not in ((1, self.dimensions), (self.agent_count, self.dimensions)):
            raise self._create_shape_error(name, values, f"1 or {self.agent_count}, {self.dimensions}")
        if name not in self.targets:
            self.targets[name] = np.full((self.step_count, *values.shape[1:]), np.nan)
        is_shared = values.shape[1] == 1
        mask = self.alive[step].any(keepdims=True) if is_shared else self.alive[step]
        self.targets[name][step] = mask_vectors(values[0].numpy(), mask)

    def _create_shape_error(self, name: str, values: Tensor, expected_sizes: str) -> FlockwiseError:
        return FlockwiseError(
            f"in scenario '{self.scenario.name}', targets() returned {name} of shape {list(values.shape)}; "
            f"expected [episodes, {expected_sizes}]"
        )


def get_link_endpoints(state: State) -> np.ndarray:
    """Return the endpoints [links, 2, d] of each undirected communication link in `state`."""
    senders = state.graph.senders.numpy()
    receivers = state.graph.receivers.numpy()
    is_forward = senders < receivers
    return state.positions[0].numpy()[np.stack([senders[is_forward], receivers[is_forward]], 1)]


def _get_obstacle_rows(state: State, name: str, width: int) -> np.ndarray:
    """Return `state.task[name]` as [k, width], or no rows if it is missing or has a different shape."""
    values = state.task.get(name)
    if values is None or values.shape[2:] != (width,):
        return np.empty((0, width))
    return values[0].double().numpy()
