"""Weighted propagation along edges: the operation behind gather, scatter-sum and the graph shift.

Torch operations implement it on any device. On the CPU a Numba kernel is faster.
"""

from typing import Any

import numpy as np
import torch
from numba import prange
from numpy.typing import NDArray
from torch import Tensor

from flockwise.ops.numba_runtime import ParallelKernel, can_use_kernels, kernel, to_contiguous_array

MIN_VALUES = 32_768  # below this the kernel's call overhead exceeds torch's run time
ROWS_PER_BLOCK = 4  # rows that share one pass over the indices

Values = NDArray[np.floating]
Indices = NDArray[np.int64]


def gather(values: Tensor, index: Tensor) -> Tensor:
    """Return `values[..., index]`."""
    if _should_use_kernel(values, index):
        return _propagate(values, index, None, None, index.shape[0])
    return values.gather(-1, index.expand(*values.shape[:-1], -1))


def scatter_sum(values: Tensor, index: Tensor, size: int) -> Tensor:
    """Return [..., size]: the sums of `values` [..., edges], grouped by `index` [edges]."""
    if _should_use_kernel(values, index):
        return _propagate(values, None, index, None, size)
    return values.new_zeros(*values.shape[:-1], size).scatter_add_(-1, index.expand_as(values), values)


def compute_weighted_sum(
    values: Tensor, sources: Tensor, targets: Tensor, weights: Tensor, size: int
) -> Tensor:
    """Return [..., size]: per target, the sum over its edges of the weight times `values[..., source]`."""
    if _should_use_kernel(values, sources) and not weights.requires_grad:
        return _propagate(values, sources, targets, weights, size)
    return scatter_sum(weights * gather(values, sources), targets, size)


def _should_use_kernel(values: Tensor, index: Tensor) -> bool:
    if not can_use_kernels(values) or values.dtype not in (torch.float32, torch.float64):
        return False
    return index.ndim == 1 and values.numel() * index.shape[0] >= MIN_VALUES * max(1, values.shape[-1])


def _propagate(
    values: Tensor, sources: Tensor | None, targets: Tensor | None, weights: Tensor | None, size: int
) -> Tensor:
    """Compute `sums[..., targets] += weights * values[..., sources]`. An index of None is the identity."""
    if not torch.is_inference_mode_enabled():
        return _Propagate.apply(values, sources, targets, weights, size)
    return _run_kernel(values, sources, targets, weights, size)


class _Propagate(torch.autograd.Function):
    """The backward pass is the same operation with `sources` and `targets` swapped."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, sources: Any, targets: Any, weights: Any, size: int) -> Tensor:
        ctx.backward_arguments = targets, sources, weights, values.shape[-1]
        return _run_kernel(values, sources, targets, weights, size)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        propagate = _propagate if torch.is_grad_enabled() else _run_kernel
        return propagate(gradient, *ctx.backward_arguments), None, None, None, None


def _run_kernel(
    values: Tensor, sources: Tensor | None, targets: Tensor | None, weights: Tensor | None, size: int
) -> Tensor:
    sums = values.new_empty(*values.shape[:-1], size)
    row_count = sums.shape[:-1].numel()
    # A block of edges reads few of a large swarm's values, so avoid a contiguous copy of all of them.
    is_sparse_read = sources is not None and len(sources) < values.shape[-1]
    _accumulate(
        (values.numpy(force=True) if is_sparse_read else to_contiguous_array(values)).reshape(
            row_count, values.shape[-1]
        ),
        None if sources is None else to_contiguous_array(sources),
        None if targets is None else to_contiguous_array(targets),
        None if weights is None else to_contiguous_array(weights),
        sums.numpy().reshape(row_count, size),
    )
    return sums


@kernel(forceinline=True)
def _get_index(indices: Indices | None, edge: int) -> np.uint64:
    return np.uint64(edge) if indices is None else np.uint64(indices[edge])


@kernel(fastmath={"contract"})
def _accumulate_rows(
    values: tuple[Values, ...],
    sources: Indices | None,
    targets: Indices | None,
    weights: Values | None,
    sums: tuple[Values, ...],
) -> None:
    """Accumulate into `sums`. Numba specialises on the row count and on each argument that is None."""
    if targets is not None:
        for row in range(len(sums)):
            sums[row][:] = 0
    for edge in range(len(values[0]) if sources is None else len(sources)):
        source = _get_index(sources, edge)
        target = _get_index(targets, edge)
        weight = np.float32(1) if weights is None else weights[edge]
        for row in range(len(sums)):
            value = weight * values[row][source]
            if targets is not None:
                value += sums[row][target]
            sums[row][target] = value


@kernel(forceinline=True)
def _get_four_rows(array: Values, first: int) -> tuple[Values, ...]:
    return array[first], array[first + 1], array[first + 2], array[first + 3]


@kernel(forceinline=True)
def _check_bounds(indices: Indices | None, size: int) -> None:
    if indices is not None:
        signs = 0  # faster than computing the minimum and maximum
        for edge in range(len(indices)):
            signs |= indices[edge] | (size - 1 - indices[edge])
        if signs < 0:
            raise IndexError("a link's index is out of range")


@ParallelKernel
def _accumulate(
    values: Values, sources: Indices | None, targets: Indices | None, weights: Values | None, sums: Values
) -> None:
    _check_bounds(sources, values.shape[1])
    _check_bounds(targets, sums.shape[1])
    for block in prange((len(values) + ROWS_PER_BLOCK - 1) // ROWS_PER_BLOCK):
        first = ROWS_PER_BLOCK * int(np.int64(block))
        if first + ROWS_PER_BLOCK <= len(values):
            _accumulate_rows(
                _get_four_rows(values, first), sources, targets, weights, _get_four_rows(sums, first)
            )
        else:
            for row in range(first, len(values)):
                _accumulate_rows((values[row],), sources, targets, weights, (sums[row],))
