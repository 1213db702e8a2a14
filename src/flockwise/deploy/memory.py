"""The layout of an exported step's `memory` vector, whose last element is the step's status."""

from dataclasses import dataclass
from enum import IntEnum
from itertools import accumulate, pairwise
from typing import NamedTuple

import torch
from torch import Tensor


class Status(IntEnum):
    """The result of a step. Only the C step has a capacity, so only it returns `LEFT_OUT` and `CROWDED`."""

    OK = 0
    LEFT_OUT = 1
    CROWDED = 2
    FAULT = 3
    CANNOT_BRAKE = 4


class Memory(NamedTuple):
    """The segments of the `memory` vector, in order. A segment that a robot does not need is empty."""

    controller: Tensor
    hits: Tensor
    """The flattened `HitMemory`."""
    odometry: Tensor
    """The velocity and any heading that are predicted for the next step. They replace invalid readings."""
    is_odometry_known: Tensor
    """1 if `odometry` derives from a valid reading; 0 after a boot."""
    status: Tensor

    def to_vector(self) -> Tensor:
        """Concatenate the non-empty segments."""
        return torch.cat([segment for segment in self if segment.shape[0]])


@dataclass(frozen=True)
class MemoryLayout:
    """The number of floats in each variable-size segment of `Memory`."""

    controller_size: int
    hits_size: int
    odometry_size: int

    @property
    def segment_sizes(self) -> list[int]:
        """The size of each field of `Memory`."""
        return [self.controller_size, self.hits_size, self.odometry_size, min(1, self.odometry_size), 1]

    def split_vector(self, vector: Tensor) -> Memory:
        """Return the segments of `vector`, as slices."""
        bounds = accumulate(self.segment_sizes, initial=0)
        return Memory(*(vector[start:stop] for start, stop in pairwise(bounds)))
