"""The consensus estimates of a gated policy for each set of inputs, and the control law that uses them.

Agents are on the last axis. `estimates` and `momenta` are [channels, d, agents], and gates [G, agents].
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from flockwise.network.inbox import Inbox
from flockwise.scenarios.features import OFFSET_FEATURES, compute_feature
from flockwise.scenarios.task import Task
from flockwise.world.state import Observation

# Floors added to squared norms, so that features stay in the training distribution in long episodes.
MIN_SQUARED_CHANGE = 1e-5  # (m/s)²
MIN_SQUARED_ESTIMATE = 0.05  # (m/s)²
# The approximate mean and standard deviation of the log norm of a change, in m/s.
LOG_CHANGE_MEAN = -3.0
LOG_CHANGE_STD = 2.0
INITIAL_DAMPING = 0.2  # of the agent's own velocity, so that an untrained policy comes to rest


def compute_log_norms(vectors: Tensor, floor: float) -> Tensor:
    """Return the log norms [channels, agents] of `vectors` [channels, d, agents], with a squared `floor`."""
    return torch.log((vectors * vectors).sum(1) + floor) / 2


def compute_change_features(changes: Tensor) -> Tensor:
    """Return the log norms [channels, agents] of `changes`, standardized to about ±1."""
    return (compute_log_norms(changes, MIN_SQUARED_CHANGE) - LOG_CHANGE_MEAN) / LOG_CHANGE_STD


class Estimates(ABC):
    """The vectors that a gated policy averages over the graph, and the control law that uses them."""

    channels: int
    """The number of vectors that are averaged."""
    feature_count: int
    """The number of rows that `compute_features` returns."""
    memory_size: int = 0
    """The number of floats that `add_observation` stores for the next step."""
    initial_gates: Sequence[float]
    """The initial logit of the gain, then the initial gates of `compute_velocity_change`."""

    def add_observation(
        self, observation: Observation, inbox: Inbox, estimates: Tensor, previous: Tensor, first_step: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return `estimates` updated with the agent's observation, and the next value of `previous`."""
        return estimates, previous

    def convert_to_own_frame(self, inbox: Inbox, differences: Tensor) -> Tensor:
        """Convert `differences` [channels, d, links] of the sent estimates to the receiver's frame."""
        return differences

    @abstractmethod
    def compute_features(self, observation: Observation, estimates: Tensor) -> Tensor:
        """Return rotation-invariant features [feature_count, agents] for the recurrent network."""

    @abstractmethod
    def compute_velocity_change(
        self, observation: Observation, inbox: Inbox, estimates: Tensor, momenta: Tensor, gates: Tensor
    ) -> Tensor:
        """Return the desired velocity change [d, agents]."""

    def apply_action(self, estimates: Tensor, action: Tensor, scenario: Task) -> Tensor:
        """Return the estimates to send, given `action` [d, agents]."""
        return estimates


def create_estimates(scenario: Task, inputs: tuple[str, ...]) -> Estimates:
    """Return the `Estimates` for `inputs`, ignoring offset features, which the policy's repulsion handles."""
    other_inputs = {name for name in inputs if name not in OFFSET_FEATURES}
    if other_inputs == {"velocity", "reference"}:
        return MeanReading(scenario.dimensions)
    if other_inputs == {"velocity_difference"}:
        return FlockVelocity()
    return MeanInputs(scenario, inputs)


class MeanReading(Estimates):
    """The means of the first velocity, the first reading and the reading's change since the first step."""

    channels = 3
    feature_count = 3
    initial_gates = (0.4, 0.87, 0.1, 0.0, 0.0, 0.0)  # the gain, two estimates, three momenta

    def __init__(self, dimensions: int) -> None:
        self.memory_size = dimensions

    def add_observation(
        self, observation: Observation, inbox: Inbox, estimates: Tensor, previous: Tensor, first_step: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Add the first readings at `first_step`, and later the reading's change since `previous`."""
        velocity, reference = (vectors.T for vectors in observation.get_velocity_and_reference())
        increments = [
            first_step * velocity,
            first_step * reference,
            (1 - first_step) * (reference - previous),
        ]
        return estimates + torch.stack(increments), reference

    def compute_features(self, observation: Observation, estimates: Tensor) -> Tensor:
        """Return the log norms of the two initial means and of their difference."""
        # The change is omitted, because it grows without bound.
        velocity, reference, _ = estimates.unbind()
        return compute_log_norms(
            torch.stack([velocity, reference, reference - velocity]), MIN_SQUARED_ESTIMATE
        )

    def compute_velocity_change(
        self, observation: Observation, inbox: Inbox, estimates: Tensor, momenta: Tensor, gates: Tensor
    ) -> Tensor:
        """Return the gated sum of `estimates` and `momenta`, minus the agent's velocity."""
        initial_means, change = estimates.split([2, 1])
        initial_mean_gates, momentum_gates = gates[:, None].split([2, self.channels])
        target = (initial_mean_gates * initial_means).sum(0) + change[0] + (momentum_gates * momenta).sum(0)
        velocity, _ = observation.get_velocity_and_reference()
        return target - velocity.T


class FlockVelocity(Estimates):
    """The flock's mean first velocity, in the agent's moving frame."""

    channels = 1
    feature_count = 1
    initial_gates = (0.0, 1.0, 0.0, 0.05)  # the gain, the estimate, its momentum, the neighbours' velocity

    def convert_to_own_frame(self, inbox: Inbox, differences: Tensor) -> Tensor:
        """Add each sender's relative velocity to `differences`."""
        return differences + inbox.relative_velocities.T

    def compute_features(self, observation: Observation, estimates: Tensor) -> Tensor:
        """Return the standardized log norm of `estimates`."""
        return compute_change_features(estimates)

    def compute_velocity_change(
        self, observation: Observation, inbox: Inbox, estimates: Tensor, momenta: Tensor, gates: Tensor
    ) -> Tensor:
        """Return the gated sum of the estimate, its momentum and the neighbours' mean relative velocity."""
        mean_relative_velocity = inbox.total(inbox.relative_velocities) / inbox.degrees.clamp_min(1)
        estimate_gate, momentum_gates, neighbour_gate = gates.unbind()
        return (
            estimate_gate * estimates[0]
            + momentum_gates * momenta[0]
            + neighbour_gate * mean_relative_velocity.T
        )

    def apply_action(self, estimates: Tensor, action: Tensor, scenario: Task) -> Tensor:
        """Subtract from `estimates` the velocity change that the clipped `action` causes."""
        return estimates - scenario.sample_time * scenario.limit_action(action.T).T


class MeanInputs(Estimates):
    """For any task: the current mean of each vector input. Scalar inputs are passed on as features."""

    def __init__(self, scenario: Task, inputs: tuple[str, ...]) -> None:
        self.vectors = [name for name in inputs if scenario.input_size([name]) == scenario.dimensions]
        self.scalars = [name for name in inputs if name not in self.vectors]
        self.channels = len(self.vectors)
        self.feature_count = self.channels + scenario.input_size(self.scalars)
        self.memory_size = self.channels * scenario.dimensions
        own_input_gates = [-INITIAL_DAMPING if name == "velocity" else 0.0 for name in self.vectors]
        self.initial_gates = [0.0, *own_input_gates, *[0.0] * self.channels]

    def add_observation(
        self, observation: Observation, inbox: Inbox, estimates: Tensor, previous: Tensor, first_step: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Add the change of the vector inputs since `previous` to `estimates`."""
        local_values = self._stack_own_inputs(observation, inbox)
        return estimates + local_values - previous.unflatten(0, local_values.shape[:2]), local_values.flatten(
            0, 1
        )

    def compute_features(self, observation: Observation, estimates: Tensor) -> Tensor:
        """Return the log norms of `estimates`, and the scalar inputs."""
        scalars = [getattr(observation, name).T for name in self.scalars]
        return torch.cat([compute_log_norms(estimates, MIN_SQUARED_ESTIMATE), *scalars])

    def compute_velocity_change(
        self, observation: Observation, inbox: Inbox, estimates: Tensor, momenta: Tensor, gates: Tensor
    ) -> Tensor:
        """Return the gated sum of the agent's vector inputs and `estimates`."""
        return (gates[:, None] * torch.cat([self._stack_own_inputs(observation, inbox), estimates])).sum(0)

    def _stack_own_inputs(self, observation: Observation, inbox: Inbox) -> Tensor:
        return torch.stack([compute_feature(name, observation, inbox) for name in self.vectors])
