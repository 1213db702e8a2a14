"""The fields of the assigner's message and memory. Each point is an offset from the agent that stores it."""

from typing import NamedTuple

from torch import Tensor

TAG_COUNT = 5


class Message(NamedTuple):
    """The fields of a message, [size, n] each."""

    target: Tensor
    """The point that the sender moves to."""
    vacancy: Tensor
    priority: Tensor
    tags: Tensor
    """Learned scalars."""

    @staticmethod
    def get_sizes(dimensions: int) -> list[int]:
        """Return the number of floats in each field."""
        return [dimensions, dimensions, 1, TAG_COUNT]


class Memory(NamedTuple):
    """The fields of an agent's memory, [size, agents] each."""

    target: Tensor
    vacancy: Tensor
    priority: Tensor
    course: Tensor
    """A moving average of the velocity, along which an agent without a goal can search."""
    hidden: Tensor
    """The recurrent state."""

    @staticmethod
    def get_sizes(dimensions: int, hidden_size: int) -> list[int]:
        """Return the number of floats in each field."""
        return [dimensions, dimensions, 1, dimensions, hidden_size]

    def move_origin(self, displacement: Tensor) -> "Memory":
        """Return the same points as offsets from the agent after a `displacement` [d, agents]."""
        return self._replace(target=self.target - displacement, vacancy=self.vacancy - displacement)
