"""K-d tree traversal, shared by the radius search and the nearest-neighbour search.

The agents of one leaf traverse the tree together, one per SIMD lane, so the inner loops are vectorised and
branch-free. Unsigned indices avoid Numba's check for negative indices.
"""

import numpy as np
from numpy.typing import NDArray

from flockwise.ops.kdtree import CHILD, END, FIRST, HIGH, LOW, NONE, PARENT, Axes, Floats, Forest, Ints
from flockwise.ops.numba_runtime import kernel

Longs = NDArray[np.int64]
Index = int | np.uint64

MAX_DEPTH = 6600  # each split halves one of three sides, and a float64 can be halved about 2,100 times
CHUNK_COUNT = 32  # work items distributed over the threads
FASTMATH_FLAGS = {"nnan", "nsz"}  # lets min and max vectorise, and changes no result


@kernel(forceinline=True, fastmath=FASTMATH_FLAGS)
def get_float_bits(value: float) -> np.int64:
    """Return the bits of `value` as an integer, which preserves the order of non-negative floats."""
    return np.float64(value).view(np.int64)


@kernel(forceinline=True, fastmath=FASTMATH_FLAGS)
def compute_box_distance(boxes: Floats, axes: Axes, cell: Index, group: Floats, lane: int) -> float:
    """Return the squared distance from agent `lane` of `group` [d, lanes] to the bounding box of `cell`."""
    squared = 0.0
    for axis in range(len(axes)):
        coordinate = group[axis, lane]
        difference = max(boxes[cell, axis, LOW] - coordinate, coordinate - boxes[cell, axis, HIGH], 0.0)
        squared += difference * difference
    return squared


@kernel(forceinline=True, fastmath=FASTMATH_FLAGS)
def load_group(forest: Forest, axes: Axes, slot: int, group: Floats) -> int:
    """Load the group of agents that starts at `slot`, and return its size: 0 if none starts there."""
    leaf = forest.leaves[slot]
    lane_count = group.shape[1]
    if (slot - forest.cells[leaf, FIRST]) % lane_count:
        return 0
    group_size = min(lane_count, forest.cells[leaf, END] - slot)
    for axis in range(len(axes)):
        for lane in range(lane_count):
            group[axis, lane] = forest.points[axis, slot + min(lane, group_size - 1)]
    return group_size


@kernel(forceinline=True, fastmath=FASTMATH_FLAGS)
def find_next_leaf(
    forest: Forest, axes: Axes, stack: Ints, depth: int, top: int, group: Floats, bounds: Longs, mask: int
) -> tuple[int, int, int]:
    """Advance to the next leaf within any lane's bound, and return (that leaf or NONE, `depth`, `top`).

    Every cell below `top` has been visited or is on `stack`.
    """
    cells = forest.cells
    boxes = forest.boxes
    while depth or cells[top, PARENT] != NONE:
        if depth:
            depth -= 1
            cell = stack[depth]
        else:
            cell = top ^ 1  # its sibling
            top = cells[top, PARENT]
        slack = -1  # stays negative only if the distance exceeds the bound in every lane
        for lane in range(len(bounds)):
            distance = compute_box_distance(boxes, axes, np.uint64(cell), group, lane)
            slack &= bounds[lane] - (get_float_bits(distance) & ~mask)
        if slack >= 0:
            child = cells[cell, CHILD]
            if child == NONE:
                return cell, depth, top
            first_distance = compute_box_distance(boxes, axes, child, group, 0)
            second_distance = compute_box_distance(boxes, axes, child + 1, group, 0)
            nearer_child = child + 1 if second_distance < first_distance else child
            stack[depth] = nearer_child ^ 1
            stack[depth + 1] = nearer_child  # visited first
            depth += 2
    return NONE, 0, top
