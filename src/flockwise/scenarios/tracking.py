"""The lab's task: track the mean of the agents' biased readings of a random-walk reference velocity."""

import math
from typing import ClassVar

import numpy as np
from torch import Tensor

from flockwise.config.scenarios import TrackingSettings
from flockwise.network.inbox import Inbox
from flockwise.ops import random_streams
from flockwise.scenarios.task import Arrays
from flockwise.scenarios.velocity import Scenario
from flockwise.world.state import Observation, State

TAIL_NORM_FACTOR = 3.0  # a Gaussian vector exceeds this many expected norms with probability 0.001


class Tracking(TrackingSettings, Scenario):
    """The base class of the lab's scenarios, in which agents track the mean reference reading."""

    inputs: ClassVar[tuple[str, ...]] = ("velocity", "reference")
    baselines = ("centralized", "flooding", "consensus", "reading_consensus", "averaging", "local")

    @property
    def observation_sizes(self) -> dict[str, int]:
        """The size of each observation, including `velocity` and `reference` for the baselines."""
        return dict.fromkeys(Tracking.inputs, self.dimensions) | super().observation_sizes

    def draw(self, random: np.random.Generator) -> Arrays:
        """Sample uniform positions, Gaussian velocities and `biases`, and the random-walk `course`."""

        def sample_gaussian(expected_norm: float, count: int) -> np.ndarray:
            return random.normal(0, self.deviation(expected_norm), (count, self.dimensions))

        width = (self.agents / self.density / self.aspect_ratio) ** (1 / self.dimensions)
        box = np.full(self.dimensions, width)
        box[0] *= self.aspect_ratio
        initial_reference = sample_gaussian(self.initial_reference, 1)
        arrays = {
            "positions": random.random((self.agents, self.dimensions)) * box,
            "velocities": initial_reference + sample_gaussian(self.velocity_bias, self.agents),
            "biases": sample_gaussian(self.reference_bias, self.agents),
        }
        # Sampled last, so that a shorter episode is a prefix of a longer one.
        increments = self.sample_time * sample_gaussian(self.reference_acceleration, self.steps - 1)
        return arrays | {"course": np.concatenate([initial_reference, increments]).cumsum(0)[:, None]}

    def highest_speed(self) -> float:
        """Return a speed, in m/s, that the reference plus an agent's initial error rarely exceeds."""
        random_walk_norm = self.reference_acceleration * self.sample_time * math.sqrt(self.steps)
        return (
            TAIL_NORM_FACTOR * math.hypot(self.initial_reference, random_walk_norm, self.velocity_bias)
            + self.reference_bias / 2
        )

    def advance_biases(self, state: State, biases: Tensor) -> Tensor:
        """Return `biases` after one step of a random walk of intensity `bias_drift`."""
        if not self.bias_drift:
            return biases
        noise = random_streams.sample_normal(
            state.episodes.agent_keys, "drift", state.step - 1, self.dimensions
        )
        return biases + self.deviation(self.bias_drift) * math.sqrt(self.sample_time) * noise

    def wanted_velocity(self, state: State) -> Tensor:
        """Return the mean of the live agents' reference readings, in m/s, of shape `[episodes, 1, d]`."""
        return state.mean(state.task["references"])[:, None]

    def tracking_cost(self, errors: Tensor) -> Tensor:
        """Return half the mean over agents of the squared norm of `errors`, divided by `steps`."""
        return (errors * errors).sum((1, 2)) / (2 * errors.shape[1] * self.steps)

    def compute_energy_cost(self, actions: Tensor) -> Tensor:
        """Return `λ / 2` times the mean over agents of `‖Ts u‖²`, divided by `steps`."""
        return self.energy_weight * self.sample_time**2 * self.tracking_cost(actions)

    def compute_steering_action(self, velocities: Tensor, estimates: Tensor) -> Tensor:
        """Return `(estimates - velocities) / (Ts (1 + λ))`, the action that minimises the one-step cost.

        Args:
            velocities: The current velocities, in m/s, of shape `[..., d]`.
            estimates: The estimates of the target velocity, in m/s, broadcastable to `velocities`.

        Returns:
            The accelerations, in m/s², with the shape of `velocities`.
        """
        return (estimates - velocities) / (self.sample_time * (1 + self.energy_weight))

    def expert(self, state: State) -> Tensor:
        """Return the action `[episodes, agents, d]` toward the exact mean of the readings."""
        return self.compute_steering_action(state.velocities, self.wanted_velocity(state))

    def compute_tracking_action(self, estimates: Tensor, velocities: Tensor, inbox: Inbox) -> Tensor:
        """Return the expert's action, with local estimates substituted for the mean reading.

        Args:
            estimates: Each agent's estimate of the mean reading, in m/s, of shape `[agents, d]`.
            velocities: The agents' velocities, in m/s, of shape `[agents, d]`.
            inbox: The agents' incoming links, which a subclass uses for collision avoidance.

        Returns:
            The accelerations, in m/s², of shape `[agents, d]`.
        """
        return self.compute_steering_action(velocities, estimates)

    def compute_local_action(self, observation: Observation, inbox: Inbox) -> Tensor:
        """Return the action `[agents, d]` toward each agent's reading of the reference."""
        velocity, reference = observation.get_velocity_and_reference()
        return self.compute_tracking_action(reference, velocity, inbox)
