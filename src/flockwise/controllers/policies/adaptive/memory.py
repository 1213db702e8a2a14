"""The adaptive agent's message and local state, and their packing into flat tensors."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from flockwise.scenarios.task import Task

HISTORY_SECONDS = 0.3  # the maximum delay that is compensated
MAX_HISTORY_STEPS = 32

Shape = tuple[int, ...]


class Message(NamedTuple):
    """The fields of a message. The last axis of each is agents or links."""

    estimates: Tensor
    """[2, d, ...]: the mean reading, estimated from the first velocities and from the readings."""
    correction: Tensor
    """[d, ...]: the accumulated correction of the second estimate."""
    key: Tensor
    """[1, ...]: `Election.key`."""
    mass: Tensor
    """[1, ...]: the estimate of 1 / the size of the connected component."""
    variances: Tensor
    """[2, ...]: the variances of the nearby agents' first velocities and of their readings, in (m/s)²."""

    @staticmethod
    def get_shapes(scenario: Task) -> list[Shape]:
        """Return the shape of each field for one agent."""
        return [(2, scenario.dimensions), (scenario.dimensions,), (1,), (1,), (2,)]


class LocalState(NamedTuple):
    """The part of an agent's memory that is not its last message. Scalars are [1, agents]."""

    momenta: Tensor
    """[3, d, agents]: the last change by consensus of the two estimates and of the correction."""
    link_gains: Tensor
    inertias: Tensor
    mass_momentum: Tensor
    is_leader: Tensor
    term_steps: Tensor
    lost_fraction: Tensor
    """The fraction of the incoming messages that the last step lost."""
    delivery_ratio: Tensor
    """The recent fraction of the incoming messages that arrived."""
    delay: Tensor
    """The recent mean delay of those messages, in steps."""
    steps: Tensor
    """The number of steps that the agent has taken."""
    started_late: Tensor
    """1 if messages arrived at the agent's first step."""
    first_velocity: Tensor
    first_reading: Tensor
    readings: Tensor
    """[d, history, agents]: the recent readings, newest first."""

    @staticmethod
    def get_shapes(scenario: Task) -> list[Shape]:
        """Return the shape of each field for one agent."""
        dimensions = scenario.dimensions
        vectors = [(dimensions,), (dimensions,), (dimensions, count_history_steps(scenario))]
        return [(3, dimensions), (2,), (2,), *[(1,)] * 8, *vectors]


def count_history_steps(scenario: Task) -> int:
    """Return the number of past readings that an agent stores."""
    return min(MAX_HISTORY_STEPS, 1 + round(HISTORY_SECONDS / scenario.sample_time))


def count_rows(shapes: list[Shape]) -> int:
    """Return the number of rows that fields of `shapes` occupy."""
    return sum(map(math.prod, shapes))


def pack_fields(*fields: Tensor) -> Tensor:
    """Concatenate `fields` [..., n] into [rows, n]."""
    return torch.cat([field.flatten(0, -2) for field in fields])


def unpack_fields(rows: Tensor, shapes: list[Shape], differentiable_count: int) -> list[Tensor]:
    """Split `rows` [rows, n] into fields of `shapes`. The first `differentiable_count` keep gradients."""
    parts = rows.split([math.prod(shape) for shape in shapes])
    return [
        (part if index < differentiable_count else part.detach()).unflatten(0, shape)
        for index, (part, shape) in enumerate(zip(parts, shapes, strict=True))
    ]


def unpack_message(rows: Tensor, scenario: Task) -> Message:
    """Split `rows` [message_size, n] into fields."""
    return Message(*unpack_fields(rows, Message.get_shapes(scenario), differentiable_count=2))


def unpack_memory(
    memory: Tensor, scenario: Task, velocity: Tensor, reading: Tensor
) -> tuple[Message, LocalState]:
    """Return the last message and the local state, both initialized at an agent's first step."""
    state_shapes = LocalState.get_shapes(scenario)
    message_rows, state_rows = memory.split(
        [count_rows(Message.get_shapes(scenario)), count_rows(state_shapes)]
    )
    sent = unpack_message(message_rows, scenario)
    state = LocalState(*unpack_fields(state_rows, state_shapes, differentiable_count=3))
    initial_values = (state.steps == 0).float() * torch.stack([velocity.detach(), reading])
    state = state._replace(
        first_velocity=state.first_velocity + initial_values[0],
        first_reading=state.first_reading + initial_values[1],
        readings=state.readings + initial_values[1, :, None],
    )
    return sent._replace(estimates=sent.estimates + initial_values), state
