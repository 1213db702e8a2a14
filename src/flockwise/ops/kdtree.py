"""One k-d tree per episode, built by Numba.

A cell is split at the midpoint of its points' bounding box. That needs no sorting, and a cluster or a
distant outlier adds only a few levels, whereas a uniform grid would degenerate to one cell.
"""

from typing import NamedTuple

import numpy as np
from numba import prange
from numpy.typing import NDArray
from torch import Tensor

from flockwise.ops.numba_runtime import ParallelKernel, kernel

Floats = NDArray[np.float64]
Ints = NDArray[np.int32]
Axes = tuple[int, ...]
"""(0, 1) or (0, 1, 2). Numba compiles for each length of a tuple, and so unrolls the loops over it."""

LEAF_SIZE = 56  # below 64: the radius search uses one bit per point of a leaf
FIRST, END, CHILD, PARENT = range(4)
LOW, HIGH = range(2)
NONE = -1


class Forest(NamedTuple):
    """Points are reordered so that each cell owns a range of slots. Siblings are cells 2m and 2m + 1."""

    points: Floats
    """The coordinates of the point in each slot, [d, slots]."""
    nodes: Ints
    """[slots]: the graph's node in each slot."""
    leaves: Ints
    """[slots]: the leaf that owns each slot."""
    cells: Ints
    """[cells, 4]: FIRST and END slot, first CHILD and PARENT, or NONE."""
    boxes: Floats
    """[cells, d, 2]: the LOW and HIGH end of each axis."""


@kernel(forceinline=True)
def _partition(forest: Forest, axes: Axes, first: int, end: int, split_axis: int, split_value: float) -> int:
    """Move the points at or below `split_value` to the front, and return the slot after them.

    The swap is unconditional, which avoids an unpredictable branch.
    """
    points = forest.points
    nodes = forest.nodes
    front = np.uint64(first)
    for slot in range(np.uint64(first), np.uint64(end)):
        is_below = points[split_axis, slot] <= split_value
        for axis in range(len(axes)):
            points[axis, slot], points[axis, front] = points[axis, front], points[axis, slot]
        nodes[slot], nodes[front] = nodes[front], nodes[slot]
        front += np.uint64(is_below)
    return int(np.int64(front))


@kernel(forceinline=True, fastmath={"nnan", "nsz"})
def _fit_box(forest: Forest, axes: Axes, cell: int) -> int:
    """Record the bounding box of a cell's points, and return its longest axis."""
    longest_axis = 0
    longest_side = 0.0
    for axis in range(len(axes)):
        low = np.inf
        high = -np.inf
        for slot in range(np.uint64(forest.cells[cell, FIRST]), np.uint64(forest.cells[cell, END])):
            low = min(low, forest.points[axis, slot])
            high = max(high, forest.points[axis, slot])
        forest.boxes[cell, axis, LOW] = low
        forest.boxes[cell, axis, HIGH] = high
        if high - low > longest_side:
            longest_axis = axis
            longest_side = high - low
    return longest_axis


@kernel(forceinline=True)
def _initialize_cell(cells: Ints, cell: int, first: int, end: int, parent: int) -> None:
    cells[cell, FIRST] = first
    cells[cell, END] = end
    cells[cell, CHILD] = NONE
    cells[cell, PARENT] = parent


@kernel(fastmath={"nnan", "nsz"})
def _build_tree(forest: Forest, axes: Axes, first_slot: int, end_slot: int) -> None:
    """Build one episode's tree, breadth first."""
    cells = forest.cells
    root = 2 * first_slot
    _initialize_cell(cells, root, first_slot, end_slot, NONE)
    cell = root
    next_free_cell = root + 2
    while cell < next_free_cell:
        first = cells[cell, FIRST]
        end = cells[cell, END]
        axis = _fit_box(forest, axes, cell)
        middle = end
        if end - first > LEAF_SIZE:
            low = forest.boxes[cell, axis, LOW]
            high = forest.boxes[cell, axis, HIGH]
            split_value = (low + high) / 2
            middle = _partition(forest, axes, first, end, axis, split_value if split_value < high else low)
        if first < middle < end:
            cells[cell, CHILD] = next_free_cell
            _initialize_cell(cells, next_free_cell, first, middle, cell)
            _initialize_cell(cells, next_free_cell + 1, middle, end, cell)
            next_free_cell += 2
        else:
            forest.leaves[first:end] = cell
            if end - first > LEAF_SIZE:  # coincident points: ties go to the lowest index
                forest.nodes[first:end].sort()
        cell += 2 if cell == root else 1  # the root has no sibling


@ParallelKernel
def _build_forest(points: Floats, axes: Axes, agents: int) -> Forest:
    """Build a tree for each `agents` consecutive columns of `points` [d, nodes], reordering them in place."""
    node_count = points.shape[1]
    nodes = np.empty(node_count, np.int32)
    leaves = np.empty(node_count, np.int32)
    cells = np.empty((2 * node_count, 4), np.int32)
    boxes = np.empty((2 * node_count, len(axes), 2))
    for episode in prange(node_count // agents):
        first = int(np.int64(episode) * agents)
        for node in range(first, first + agents):
            nodes[node] = node
        _build_tree(Forest(points, nodes, leaves, cells, boxes), axes, first, first + agents)
    return Forest(points, nodes, leaves, cells, boxes)


def build_forest(positions: Tensor) -> tuple[Forest, Axes]:
    """Build the trees of `positions` [episodes, agents, d]. Only coincident agents exceed LEAF_SIZE."""
    _, agents, dimensions = positions.shape
    points = positions.numpy().transpose(2, 0, 1).copy().reshape(dimensions, -1)
    axes = tuple(range(dimensions))
    return _build_forest(points, axes, agents), axes
