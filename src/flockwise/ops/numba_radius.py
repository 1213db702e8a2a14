"""Radius search on the CPU, compiled by Numba."""

import numpy as np
import torch
from numba import prange
from torch import Tensor

from flockwise.ops.graph import Links
from flockwise.ops.kdtree import END, FIRST, LEAF_SIZE, NONE, Axes, Floats, Forest, build_forest
from flockwise.ops.numba_runtime import ParallelKernel, kernel
from flockwise.ops.tree_traversal import (
    CHUNK_COUNT,
    FASTMATH_FLAGS,
    MAX_DEPTH,
    Longs,
    find_next_leaf,
    get_float_bits,
    load_group,
)
from flockwise.runtime.limits import MAX_LINKS, check_link_count


@kernel(forceinline=True)
def _count_bits(bits: int) -> int:
    """Return the population count of `bits`. LLVM compiles the loop to one instruction."""
    count = 0
    while bits:
        bits &= bits - 1
        count += 1
    return count


@kernel(forceinline=True, fastmath=FASTMATH_FLAGS)
def _compute_point_distance(points: Floats, axes: Axes, slot: int, group: Floats, lane: int) -> float:
    """Return the squared distance from agent `lane` of `group` to the point in `slot`."""
    squared = 0.0
    for axis in range(len(axes)):
        difference = group[axis, lane] - points[axis, slot]
        squared += difference * difference
    return squared


@kernel(forceinline=True, fastmath=FASTMATH_FLAGS)
def _mark_neighbors(
    points: Floats, axes: Axes, first: int, end: int, group: Floats, squared_radius: float, bitmasks: Longs
) -> None:
    """For each lane, set bit i of `bitmasks` if the point in slot `first` + i is within the radius."""
    bitmasks[:] = 0
    for other_slot in range(np.uint64(first), np.uint64(end)):
        bit = 1 << (np.int64(other_slot) - first)
        for lane in range(len(bitmasks)):
            bitmasks[lane] |= (
                bit if _compute_point_distance(points, axes, other_slot, group, lane) <= squared_radius else 0
            )


@kernel(fastmath=FASTMATH_FLAGS)
def _collect_chunk_edges(
    forest: Forest,
    axes: Axes,
    start: int,
    stop: int,
    lane_count: int,
    squared_radius: float,
    ends: Longs,
    senders: Longs,
    edge_limit: Longs,
) -> None:
    points, nodes, leaves, cells, _ = forest
    stack = np.empty(MAX_DEPTH, np.int32)
    group = np.empty((len(axes), lane_count))
    bounds = np.full(lane_count, get_float_bits(squared_radius))
    bitmasks = np.empty(lane_count, np.int64)
    edge_count = 0
    for slot in range(start, stop):
        group_size = load_group(forest, axes, slot, group)
        if not group_size:
            continue
        if edge_count > edge_limit[0]:
            edge_limit[0] = -1  # stops the other chunks too
            return
        leaf = top = leaves[slot]
        depth = 0
        while leaf != NONE:
            for first in range(cells[leaf, FIRST], cells[leaf, END], LEAF_SIZE):
                _mark_neighbors(
                    points,
                    axes,
                    first,
                    min(first + LEAF_SIZE, cells[leaf, END]),
                    group,
                    squared_radius,
                    bitmasks,
                )
                for lane in range(group_size):
                    neighbor_bits = bitmasks[lane] & ~(
                        1 << lane if first == slot else 0
                    )  # not the agent itself
                    node = np.uint64(nodes[slot + lane])
                    edge = ends[node]
                    ends[node] += _count_bits(neighbor_bits)
                    edge_count += ends[node] - edge
                    while neighbor_bits and len(senders):
                        senders[np.uint64(edge)] = nodes[
                            np.uint64(first + _count_bits(~neighbor_bits & (neighbor_bits - 1)))
                        ]
                        neighbor_bits &= neighbor_bits - 1
                        edge += 1
            leaf, depth, top = find_next_leaf(forest, axes, stack, depth, top, group, bounds, 0)


@ParallelKernel
def _collect_edges(
    forest: Forest,
    axes: Axes,
    lane_count: int,
    squared_radius: float,
    max_edges: int,
    ends: Longs,
    senders: Longs,
) -> None:
    """Write each node's neighbours to `senders` at `ends`; if `senders` is empty, only count them.

    Stops early beyond `max_edges`, so that a dense cluster fails the edge limit quickly.
    """
    points, nodes, leaves, cells, boxes = forest
    edge_limit = np.full(1, max_edges)
    for chunk in prange(CHUNK_COUNT):
        start = len(nodes) * chunk // CHUNK_COUNT
        stop = len(nodes) * (chunk + 1) // CHUNK_COUNT
        _collect_chunk_edges(
            Forest(points, nodes, leaves, cells, boxes),
            axes,
            start,
            stop,
            lane_count,
            squared_radius,
            ends,
            senders,
            edge_limit,
        )


def find_edges_within(positions: Tensor, radius: float) -> Links:
    """Return the edges of at most `radius` among `positions` [episodes, agents, d]."""
    forest, axes = build_forest(positions)
    starts = np.zeros(len(forest.nodes) + 1, np.int64)
    _collect_edges(forest, axes, LEAF_SIZE, radius**2, MAX_LINKS, starts[1:], np.empty(0, np.int64))
    check_link_count(int(starts.sum()))
    np.cumsum(starts, out=starts)
    senders = np.empty(starts[-1], np.int64)
    _collect_edges(forest, axes, LEAF_SIZE, radius**2, MAX_LINKS, starts[:-1].copy(), senders)
    bounds = torch.from_numpy(starts)
    return bounds, torch.from_numpy(senders), torch.repeat_interleave(bounds.diff())
