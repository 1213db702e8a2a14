"""Validity checks and padding for the rows of an exported step's list inputs."""

import torch
from torch import Tensor

from flockwise.world.motion import squared_norm

MAX_VALID_MAGNITUDE = 1e12  # a larger value is treated as infinite, because its products would overflow
OUT_OF_RANGE_OFFSET = 1e9  # m on each axis: beyond every range, but still a valid value
RANGE_TOLERANCE = 1e-5  # relative; includes a point that lies exactly on a range's boundary


def is_valid(values: Tensor) -> Tensor:
    """Return, for each element of `values`, whether its magnitude is below `MAX_VALID_MAGNITUDE`."""
    return values.abs() < MAX_VALID_MAGNITUDE


def reduce_all(conditions: Tensor) -> Tensor:
    """Return `conditions.all(-1, keepdim=True)`, computed in floats, which is faster on a microcontroller."""
    return conditions.float().amin(-1, keepdim=True) > 0


def are_all_valid(*tensors: Tensor) -> Tensor:
    """Return [1]: whether every element of `tensors` satisfies `is_valid`."""
    nonempty = [tensor.flatten() for tensor in tensors if tensor.shape[-1]]
    return reduce_all(is_valid(torch.cat(nonempty))) if nonempty else torch.ones(1, dtype=torch.bool)


def is_in_range(offsets: Tensor, max_distance: float) -> Tensor:
    """Return [rows, 1]: whether each of `offsets` [rows, d] is within `max_distance`; False for NaN."""
    return squared_norm(offsets) <= (max_distance * (1 + RANGE_TOLERANCE)) ** 2


def append_padding_row(rows: Tensor, value: float) -> Tensor:
    """Return `rows` with one more row filled with `value`, because runtimes mishandle empty tensors."""
    return torch.cat([rows, rows.new_full((1, *rows.shape[1:]), value)])
