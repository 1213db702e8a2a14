"""Lists of data-dependent length, either exact or padded to a fixed capacity.

Each function takes `capacities`. With None it returns lists of the exact length and no mask, which reads
that length on the host. With a `Capacities` object all shapes are static, and a mask marks the valid rows.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

HEADROOM = 2.0  # capacity per row of demand; growing a compiled step means compiling it again
MIN_CAPACITY = 256


class Capacities:
    """The capacity of each named list, and the lengths that the lists needed since `pop_demands`.

    A list that overflows is truncated. Its user must therefore check the demands with `grow`, and repeat the
    computation if that returns True.
    """

    def __init__(self) -> None:
        self.sizes: dict[str, int] = {}
        self._limits: dict[str, float] = {}
        self._demands: dict[str, Tensor] = {}

    def reserve_rows(self, name: str, demand: Tensor, limit: float = math.inf) -> int:
        """Record that list `name` needs `demand` rows, of at most `limit`, and return its capacity.

        Only the first call for a name reads `demand` on the host.
        """
        self._demands[name] = demand.maximum(self._demands[name]) if name in self._demands else demand
        if name not in self.sizes:
            self._limits[name] = limit
            self._set_capacity(name, int(demand))
        return self.sizes[name]

    def get_iteration_count(self, name: str, default: int) -> int:
        """Return the iterations of loop `name`. A demand for more, through `reserve_rows`, is met exactly."""
        self._limits[name] = 0
        return self.sizes.setdefault(name, default)

    def pop_demands(self) -> dict[str, Tensor]:
        """Return the largest demand of each list since the previous call, as int64 scalars."""
        demands, self._demands = self._demands, {}
        return demands

    def grow(self, demands: dict[str, int]) -> bool:
        """Enlarge each list whose demand exceeds its capacity, and return whether there was one."""
        overflows = {name: demand for name, demand in demands.items() if demand > self.sizes[name]}
        for name, demand in overflows.items():
            self._set_capacity(name, demand)
        return bool(overflows)

    def _set_capacity(self, name: str, demand: int) -> None:
        size = min(self._limits.get(name, math.inf), max(MIN_CAPACITY, HEADROOM * demand))
        self.sizes[name] = max(1, demand, math.ceil(size))


class Selection(NamedTuple):
    """The rows of a list, as indices into another array."""

    indices: Tensor
    """[rows], ascending among the valid rows. A padding row holds an arbitrary index that is in range."""
    mask: Tensor | None
    """[rows]: the valid rows. None if all are."""


def select_true(condition: Tensor, capacities: Capacities | None, name: str) -> Selection:
    """Return the indices at which `condition` [n] is true."""
    if capacities is None:
        return Selection(condition.nonzero()[:, 0], None)
    capacity = capacities.reserve_rows(name, condition.sum(), limit=len(condition))
    indices = torch.nonzero_static(condition, size=capacity)[:, 0]
    mask = indices >= 0
    return Selection(indices.where(mask, spread_padding(capacity, len(condition), condition.device)), mask)


def spread_padding(capacity: int, size: int, device: torch.device) -> Tensor:
    """Return indices [capacity] that cover `range(size)` evenly, so that atomic additions do not contend."""
    return torch.arange(capacity, device=device) * size // capacity


def expand_counts(
    counts: Tensor, capacities: Capacities | None = None, name: str = ""
) -> tuple[Selection, Tensor]:
    """Return each index `i` repeated `counts[i]` times, and each element's offset within its group."""
    ends = counts.cumsum(0)
    if capacities is None:
        owners = torch.repeat_interleave(counts)
        rows = torch.arange(len(owners), device=counts.device)
        return Selection(owners, None), rows - (ends - counts).index_select(0, owners)
    rows = torch.arange(capacities.reserve_rows(name, ends[-1]), device=counts.device)
    mask = rows < ends[-1]
    owners = torch.searchsorted(ends, rows, right=True).clamp_max(len(counts) - 1)
    return Selection(owners, mask), (rows - (ends - counts).index_select(0, owners)).where(mask, 0)


def combine_masks(first: Tensor | None, second: Tensor) -> Tensor:
    """Return the conjunction of two masks, of which the first may be None for all rows."""
    return second if first is None else first & second
