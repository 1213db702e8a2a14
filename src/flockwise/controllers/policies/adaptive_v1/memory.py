"""The adaptive agent's message and local state, and their packing into flat tensors."""

from typing import NamedTuple

import torch
from torch import Tensor

from flockwise.controllers.policies.adaptive.memory import count_history_steps
from flockwise.controllers.policies.adaptive_v1.estimators import ComponentSizeEstimate
from flockwise.controllers.policies.adaptive_v1.features import Statistics
from flockwise.scenarios.task import Task
from flockwise.world.motion import squared_norm

ESTIMATE_COUNT = 2  # one from the velocities, and one from the readings


class Message(NamedTuple):
    """The fields of a message. The last axis of each is agents or links."""

    estimates: Tensor
    """The estimates of the mean reading, [ESTIMATE_COUNT, d, ...]."""
    integral: Tensor
    """The integral state of the consensus filter, [d, ...]."""
    component_size: ComponentSizeEstimate
    delay: Tensor
    """The sender's `Reception.delay`, [1, ...]."""
    statistics: Tensor
    """The fields of `Statistics`, as rows."""

    @staticmethod
    def get_sizes(dimensions: int) -> list[int]:
        """Return the number of rows of each packed field, in `dimensions` spatial dimensions."""
        return [ESTIMATE_COUNT * dimensions, dimensions, 1, 1, 1, len(Statistics._fields)]

    @staticmethod
    def from_rows(rows: Tensor, dimensions: int) -> "Message":
        """Split `rows` [message_size, n] into fields. Only the estimates and the integral keep gradients."""
        estimates, integral, *detached_rows = rows.split(Message.get_sizes(dimensions))
        key, mass, delay, statistics = (part.detach() for part in detached_rows)
        return Message(
            estimates.unflatten(0, (ESTIMATE_COUNT, dimensions)),
            integral,
            ComponentSizeEstimate(key, mass),
            delay,
            statistics,
        )

    def to_tensor(self) -> Tensor:
        """Concatenate the fields into [message_size, agents]."""
        return torch.cat(
            [self.estimates.flatten(0, 1), self.integral, *self.component_size, self.delay, self.statistics]
        )


class LocalState(NamedTuple):
    """The part of an agent's memory that is not its last message."""

    momenta: Tensor
    """The momentum term of each estimate, [ESTIMATE_COUNT, d, agents]."""
    inertias: Tensor
    """The inertia of each estimate, [ESTIMATE_COUNT, agents]."""
    delivery_ratio: Tensor
    """[1, agents]: `Reception.delivery_ratio`."""
    steps: Tensor
    """[1, agents]: the number of steps that the agent has taken."""
    started_late: Tensor
    """[1, agents]: 1 if messages arrived at the agent's first step."""
    first_velocity: Tensor
    first_reading: Tensor
    readings: Tensor
    """[d, history, agents]: the recent readings, newest first."""

    @staticmethod
    def get_sizes(scenario: Task) -> list[int]:
        """Return the number of rows of each packed field in `scenario`."""
        dimensions = scenario.dimensions
        history_length = count_history_steps(scenario)
        return [
            ESTIMATE_COUNT * dimensions,
            ESTIMATE_COUNT,
            1,
            1,
            1,
            dimensions,
            dimensions,
            dimensions * history_length,
        ]

    @staticmethod
    def from_rows(rows: Tensor, scenario: Task) -> "LocalState":
        """Split `rows` [size, agents] into fields. Only the momenta and the inertias keep gradients."""
        momenta, inertias, *detached_rows = rows.split(LocalState.get_sizes(scenario))
        delivery_ratio, steps, started_late, first_velocity, first_reading, readings = map(
            Tensor.detach, detached_rows
        )
        return LocalState(
            momenta.unflatten(0, (ESTIMATE_COUNT, -1)),
            inertias,
            delivery_ratio,
            steps,
            started_late,
            first_velocity,
            first_reading,
            readings.unflatten(0, (scenario.dimensions, -1)),
        )

    def to_rows(self) -> list[Tensor]:
        """Return the fields as [rows, agents] tensors, in the order that `from_rows` expects."""
        initial_values = self.first_velocity, self.first_reading
        scalars = self.delivery_ratio, self.steps, self.started_late
        momenta = self.momenta.flatten(0, 1)
        return [momenta, self.inertias, *scalars, *initial_values, self.readings.flatten(0, 1)]


def unpack_memory(
    memory: Tensor, scenario: Task, velocity: Tensor, reading: Tensor
) -> tuple[Message, LocalState]:
    """Return the last message and the local state, both initialized at an agent's first step."""
    sizes = [sum(Message.get_sizes(scenario.dimensions)), sum(LocalState.get_sizes(scenario))]
    message_rows, state_rows = memory.split(sizes)
    sent = Message.from_rows(message_rows, scenario.dimensions)
    state = LocalState.from_rows(state_rows, scenario)
    is_first = (state.steps == 0).float()
    velocity = is_first * velocity.detach()
    reading = is_first * reading
    # The key only has to differ between agents. This choice needs no agent ID, and is rotation-invariant.
    component_size = ComponentSizeEstimate(
        sent.component_size.key + squared_norm(reading - velocity, 0), sent.component_size.mass + is_first
    )
    sent = sent._replace(
        estimates=sent.estimates + torch.stack([velocity, reading]), component_size=component_size
    )
    state = state._replace(
        first_velocity=state.first_velocity + velocity,
        first_reading=state.first_reading + reading,
        readings=state.readings + reading[:, None],
    )
    return sent, state
