"""Dijkstra's algorithm with a bucket queue, which takes linear time if the edge costs are similar."""

import math

import numpy as np
from numpy.typing import NDArray

from flockwise.ops.numba_runtime import kernel

NO_PREDECESSOR = -1


@kernel(nogil=True)
def find_shortest_paths(
    row_starts: NDArray[np.uint32],
    targets: NDArray[np.uint32],
    costs: NDArray[np.float64],
    cost_range: tuple[float, float],
    source: int,
) -> tuple[NDArray[np.float64], NDArray[np.int32]]:
    """Return each node's distance from `source` and its predecessor, in a graph in CSR format.

    `cost_range` has positive lower and upper bounds of `costs`. Of two equally short paths, the one whose
    predecessor is nearer to `source` is chosen.
    """
    node_count = len(row_starts) - 1
    distances = np.full(node_count, np.inf)
    predecessors = np.full(node_count, NO_PREDECESSOR, np.int32)
    # No edge stays within a level, so the distances in the current level are final.
    levels_per_unit = 1.001 / cost_range[0]
    bucket_count = 2 ** math.ceil(math.log2(cost_range[1] * levels_per_unit + 2))
    buckets = np.empty((bucket_count, node_count), np.uint32)  # a ring, indexed by the level
    sizes = np.zeros(bucket_count, np.uint32)

    distances[source], buckets[0, 0], sizes[0] = 0, source, 1
    level = last_level = 0
    while level <= last_level:
        bucket = level & (bucket_count - 1)
        for node in buckets[bucket, : sizes[bucket]]:
            node_distance = distances[node]
            if node_distance * levels_per_unit < level:  # it has moved to an earlier level
                continue
            for edge in range(row_starts[node], row_starts[node + 1]):
                target, distance = targets[edge], node_distance + costs[edge]
                previous_distance = distances[target]
                if distance > previous_distance:
                    continue
                if distance < previous_distance or node_distance < distances[predecessors[target]]:
                    distances[target], predecessors[target] = distance, node
                target_level = int(distance * levels_per_unit)
                if previous_distance * levels_per_unit >= target_level + 1:
                    target_bucket = target_level & (bucket_count - 1)
                    buckets[target_bucket, sizes[target_bucket]] = target
                    sizes[target_bucket] += 1
                    last_level = max(last_level, target_level)
        sizes[bucket] = 0
        level += 1
    return distances, predecessors
