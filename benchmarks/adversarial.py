"""Controllers that try to cause collisions, and measurements that share no code with the simulator."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.integrate import simpson
from torch import Tensor

import flockwise as fw
from flockwise.network.network import Network

SAMPLES_PER_STEP = 4  # the instants at which distances are checked, including the start of the step
CURVE_POINTS = 9  # for Simpson's rule along a unicycle's path
RANDOM_HOLD_STEPS = 20  # the duration of the slow random component, so that agents gain speed
RAMMING_PHASE_STEPS = 15
RAMMING_GAIN = 10.0  # the action's norm, as a multiple of the acceleration limit
TRAINING_STEPS = 24
TRAINING_EPISODES = 8  # per update
LEARNING_RATE = 0.01


class RandomController(fw.Controller):
    """Applies the sum of a slowly varying and a white Gaussian acceleration."""

    label = "random"

    def __init__(self, scenario: fw.Task) -> None:
        self.scenario = scenario

    def act(self, observation: Any, network: Network, memory: Any) -> tuple[Tensor, None]:
        """Return random actions [nodes, d] that depend only on `network.step`, and no memory."""
        shape = network.graph.nodes, self.scenario.dimensions
        slow_noise, white_noise = (
            torch.randn(shape, generator=torch.Generator().manual_seed(seed))
            for seed in (2 * (network.step // RANDOM_HOLD_STEPS), 2 * network.step + 1)
        )
        return self.scenario.max_acceleration * (slow_noise + white_noise), None


class RammingController(fw.Controller):
    """Accelerates toward the nearest agent, the centroid and the nearest obstacle in turn, then reverses."""

    label = "ramming"
    sees_state = True

    def __init__(self, scenario: fw.Task) -> None:
        self.scenario = scenario

    def act(self, observation: fw.State, network: Network, memory: Any) -> tuple[Tensor, None]:
        """Return saturating actions [nodes, d] toward each agent's current target, and no memory."""
        positions = observation.positions
        to_agent = _find_nearest_points(positions, positions, rank=1) - positions
        to_centroid = positions.mean(1, keepdim=True) - positions
        to_obstacle = to_centroid
        if centers := _get_obstacle_centers(observation):
            to_obstacle = _find_nearest_points(positions, torch.cat(centers, 1), rank=0) - positions
        phases = torch.stack([to_agent, to_centroid, to_obstacle, to_centroid, -to_agent]).flatten(1, 2)
        nodes = torch.arange(phases.shape[1])
        offsets = phases[(network.step // RAMMING_PHASE_STEPS + nodes) % len(phases), nodes]
        directions = torch.nn.functional.normalize(offsets, dim=-1)
        return RAMMING_GAIN * self.scenario.max_acceleration * directions, None


def train_adversarial_policy(scenario: fw.Navigation, update_count: int) -> fw.Policy:
    """Return a navigator trained through the guard to minimize its distance to agents and obstacles."""
    policy = fw.Navigator(memory=False).build(scenario)
    optimizer = torch.optim.Adam(policy.parameters(), LEARNING_RATE)
    training_policy = policy.with_scenario(scenario.replace(steps=TRAINING_STEPS))
    for update in range(update_count):
        episode_numbers = range(update * TRAINING_EPISODES, (update + 1) * TRAINING_EPISODES)
        proximity = 0
        for step in fw.rollout(training_policy, training_policy.scenario.sample(episode_numbers)):
            pair_distances = step.state.graph.compute_differences(step.state.positions).norm(dim=-1)
            obstacle_distances = step.state.obstacle_points.offsets.norm(dim=-1)
            distances = torch.cat([pair_distances, 2 * obstacle_distances])
            proximity += ((scenario.safe_distance / distances) ** 6).sum()
        optimizer.zero_grad()
        (-proximity).backward()
        torch.nn.utils.clip_grad_norm_(policy.parameters(), 1.0)
        optimizer.step()
    policy.label = "learned"
    return policy


def compute_closest_approaches(trajectory: fw.Trajectory) -> tuple[float, float]:
    """Return the minimum agent-agent and agent-obstacle distances in metres, also between steps."""
    separation = clearance = np.inf
    for episode in range(len(trajectory)):
        boxes, spheres = (
            trajectory.task[name][episode].numpy() if name in trajectory.task else []
            for name in ("boxes", "spheres")
        )
        for positions in _interpolate_positions(trajectory, episode):
            separation = min(separation, _compute_min_separation(positions))
            for box in boxes:
                clearance = min(clearance, _compute_box_distances(positions, box).min())
            for *center, radius in spheres:
                clearance = min(clearance, np.linalg.norm(positions - center, axis=-1).min() - radius)
    return float(separation), float(clearance)


class DriveExtremes(NamedTuple):
    """The largest values in a unicycle's trajectory. The first three are multiples of their limits."""

    speed: float
    acceleration: float
    turn_rate: float
    slip: float
    """In m/s: a velocity's sideways part, or the deviation of a step from rolling along the heading."""


def compute_drive_extremes(trajectory: fw.Trajectory) -> DriveExtremes:
    """Measure the limits and the slip of unicycles, from the positions, velocities and headings alone."""
    scenario = trajectory.scenario
    extremes = []
    for episode in range(len(trajectory)):
        path = _UnicyclePath(trajectory, episode)
        step_errors = np.abs(path.compute_positions(1) - path.positions[1:])
        extremes.append(
            [
                np.abs(path.body_velocities).max() / (scenario.max_speed or np.inf),
                np.abs(path.speed_changes).max() / scenario.sample_time / scenario.max_acceleration,
                np.abs(path.turns).max() / scenario.sample_time / scenario.max_turn_rate,
                max(np.abs(path.body_velocities.imag).max(), step_errors.max() / scenario.sample_time),
            ]
        )
    return DriveExtremes(*np.max(extremes, 0).tolist())


class _UnicyclePath:
    """One episode in the complex plane. The speeds and headings are linear in time between its frames."""

    def __init__(self, trajectory: fw.Trajectory, episode: int) -> None:
        self.sample_time = trajectory.scenario.sample_time
        self.positions = trajectory.positions[episode].numpy() @ [1, 1j]
        self.directions = np.exp(1j * trajectory.headings[episode].double().numpy())
        self.body_velocities = trajectory.velocities[episode].double().numpy() @ [1, 1j] / self.directions
        self.speed_changes = np.diff(self.body_velocities.real, axis=0)
        self.turns = np.angle(self.directions[1:] / self.directions[:-1])

    def compute_positions(self, fraction: float) -> np.ndarray:
        """Return the positions [steps - 1, agents] after `fraction` of each step."""
        fractions = np.linspace(0, fraction, CURVE_POINTS)[:, None, None]
        speeds = self.body_velocities.real[:-1] + fractions * self.speed_changes
        velocities = speeds * self.directions[:-1] * np.exp(1j * fractions * self.turns)
        interval = fraction * self.sample_time / (CURVE_POINTS - 1)
        return self.positions[:-1] + simpson(velocities, dx=interval, axis=0)


def _interpolate_positions(trajectory: fw.Trajectory, episode: int) -> Iterator[np.ndarray]:
    """Yield the positions [steps, agents, d] at each of `SAMPLES_PER_STEP` instants within a step."""
    if trajectory.headings is not None:
        path = _UnicyclePath(trajectory, episode)
        for points in [
            path.positions,
            *map(path.compute_positions, np.arange(1, SAMPLES_PER_STEP) / SAMPLES_PER_STEP),
        ]:
            yield np.stack([points.real, points.imag], -1)
        return
    positions, velocities, actions = (
        values[episode].double().numpy()
        for values in (trajectory.positions, trajectory.velocities, trajectory.actions)
    )
    for time in trajectory.scenario.sample_time * np.arange(SAMPLES_PER_STEP) / SAMPLES_PER_STEP:
        yield positions + time * velocities + time**2 / 2 * actions


def _compute_min_separation(positions: np.ndarray) -> float:
    """Return the minimum distance between two agents in `positions` [steps, agents, d]."""
    _, agent_count, dimensions = positions.shape
    squared_distances = (
        ((positions[:, :-shift] - positions[:, shift:]) ** 2) @ np.ones(dimensions)
        for shift in range(1, agent_count)
    )
    return np.sqrt(min(values.min() for values in squared_distances))


def _compute_box_distances(positions: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Return the distances [steps, agents] from `positions` to `box`: its centre, side lengths and yaw."""
    center, sides, (yaw,) = np.split(box, [positions.shape[2], -1])
    offsets = positions - center
    rotated = (offsets[..., 0] + 1j * offsets[..., 1]) * np.exp(-1j * yaw)
    offsets[..., 0] = rotated.real
    offsets[..., 1] = rotated.imag
    return np.linalg.norm(np.maximum(np.abs(offsets) - sides / 2, 0), axis=-1)


def _get_obstacle_centers(state: fw.State) -> list[Tensor]:
    """Return the centres [episodes, obstacles, d] for each obstacle shape that `state` has."""
    arrays = [state.task[name] for name in ("boxes", "spheres") if name in state.task]
    return [obstacles[..., : state.positions.shape[2]] for obstacles in arrays if obstacles.shape[1]]


def _find_nearest_points(positions: Tensor, points: Tensor, rank: int) -> Tensor:
    """Return [episodes, agents, d]: the element of `points` with distance rank `rank` from each position."""
    indices = torch.cdist(positions, points).topk(rank + 1, largest=False).indices[..., rank]
    return points.take_along_dim(indices[..., None], 1)
