"""Nearest-neighbour search on the CPU, compiled by Numba. `search.py` defines the scores."""

import numpy as np
import torch
from numba import prange
from numpy.typing import NDArray
from torch import Tensor

from flockwise.ops.graph import Links
from flockwise.ops.kdtree import END, FIRST, LEAF_SIZE, NONE, Axes, Floats, Forest, Ints, build_forest
from flockwise.ops.numba_runtime import ParallelKernel, kernel
from flockwise.ops.tree_traversal import (
    CHUNK_COUNT,
    FASTMATH_FLAGS,
    MAX_DEPTH,
    Longs,
    compute_box_distance,
    find_next_leaf,
    get_float_bits,
    load_group,
)

Unsigned = NDArray[np.uint32]

CANDIDATES = 4  # ranked in one pass over the lanes
REGISTER_RANKS = 2  # stay in registers during such a pass
# Scores are ranked as floats, which keep their order, since many processors have no integer minimum.
NO_SCORE = np.finfo(np.float64).max
MIN_SQUARED_DISTANCE = np.finfo(np.float64).smallest_normal  # represents zero; a denormal may be flushed
PADDING_COORDINATE = 1e150  # m; the position of a padding candidate


@kernel(forceinline=True, fastmath=FASTMATH_FLAGS)
def _select_candidates(
    forest: Forest, axes: Axes, leaf: int, own_leaf: int, bounds: Longs, mask: int, slots: Ints
) -> int:
    """Write the slots of `leaf` within the largest bound of `own_leaf` to `slots`, and return the count."""
    bound = 0
    for lane in range(len(bounds)):
        bound = max(bound, bounds[lane])
    first = forest.cells[leaf, FIRST]
    # A leaf larger than the lane count has coincident agents, of which only the first few can be selected.
    end = min(forest.cells[leaf, END], first + len(slots))
    if leaf == own_leaf:
        for index in range(end - first):
            slots[index] = first + index
        return int(end - first)
    found_count = np.uint64(0)
    for slot in range(np.uint64(first), np.uint64(end)):
        slots[found_count] = slot
        distance = compute_box_distance(forest.boxes, axes, np.uint64(own_leaf), forest.points, slot)
        found_count += np.uint64(get_float_bits(distance) & ~mask <= bound)
    return int(np.int64(found_count))


@kernel(forceinline=True, fastmath=FASTMATH_FLAGS)
def _insert_candidates(
    axes: Axes, group: Floats, points: Floats, tags: Longs, best: Floats, mask: int, displaced: Floats | None
) -> None:
    """Insert the candidates into each lane's first two ranks, and write the evicted scores to `displaced`.

    Arrays are flat, since constant strides let LLVM vectorise over the lanes.

    Shapes:
        points: [d, CANDIDATES]
        tags: [2, CANDIDATES], each candidate's index in its episode, and its own lane
        best: [ranks, LEAF_SIZE]
        displaced: [CANDIDATES, LEAF_SIZE]
    """
    for lane in range(group.shape[1]):
        first = best[lane]
        second = best[LEAF_SIZE + lane]
        for candidate in range(CANDIDATES):
            squared = MIN_SQUARED_DISTANCE
            for axis in range(len(axes)):
                difference = group[axis, lane] - points[axis * CANDIDATES + candidate]
                squared += difference * difference
            score = np.int64(get_float_bits(squared) & ~mask | tags[candidate]).view(np.float64)
            score = NO_SCORE if lane == tags[CANDIDATES + candidate] else score
            larger = max(first, score)
            first = min(first, score)
            if displaced is not None:
                displaced[candidate * LEAF_SIZE + lane] = max(second, larger)
            second = min(second, larger)
        best[lane] = first
        best[LEAF_SIZE + lane] = second


@kernel(forceinline=True, fastmath=FASTMATH_FLAGS)
def _insert_displaced(best: Floats, displaced: Floats, count: int, lane_count: int) -> None:
    """Insert the `displaced` scores into the ranks from REGISTER_RANKS to `count`."""
    for rank in range(REGISTER_RANKS, count):
        for lane in range(lane_count):
            index = np.uint64(rank * LEAF_SIZE + lane)
            lowest = best[index]
            for candidate in range(CANDIDATES):
                score = displaced[candidate * LEAF_SIZE + lane]
                displaced[candidate * LEAF_SIZE + lane] = max(lowest, score)
                lowest = min(lowest, score)
            best[index] = lowest


@kernel(fastmath=FASTMATH_FLAGS)
def _rank_slots(
    forest: Forest, axes: Axes, start: int, stop: int, agents: int, mask: int, lane_count: int, scores: Longs
) -> None:
    points, nodes, leaves, _, _ = forest
    count = scores.shape[1]
    rank_count = max(count, REGISTER_RANKS)
    stack = np.empty(MAX_DEPTH, np.int32)
    group = np.empty((len(axes), lane_count))
    best = np.empty(rank_count * LEAF_SIZE)
    best_bits = best.view(np.int64)
    bounds = best_bits[(count - 1) * LEAF_SIZE :][:lane_count]
    candidate_slots = np.empty(max(lane_count, count + 1), np.int32)
    candidate_points = np.empty(len(axes) * CANDIDATES)
    tags = np.empty(2 * CANDIDATES, np.int64)
    displaced = np.empty(CANDIDATES * LEAF_SIZE)
    slot = start
    while slot < stop:
        leaf = top = leaves[slot]
        group_size = load_group(forest, axes, slot, group)
        if not group_size:
            slot += 1
            continue
        for rank in range(rank_count):
            for lane in range(lane_count):  # a bound of 0 disables an unused lane
                best[np.uint64(rank * LEAF_SIZE + lane)] = NO_SCORE if lane < group_size else 0.0
        depth = 0
        first_node = slot // agents * agents
        while leaf != NONE:
            candidate_count = _select_candidates(
                forest, axes, leaf, leaves[slot], bounds, mask, candidate_slots
            )
            for first in range(0, candidate_count, CANDIDATES):
                for candidate in range(CANDIDATES):
                    other = np.uint64(candidate_slots[np.uint64(min(first + candidate, candidate_count - 1))])
                    tags[candidate] = nodes[other] - first_node
                    tags[CANDIDATES + candidate] = np.int64(other) - slot
                    for axis in range(len(axes)):
                        coordinate = (
                            points[axis, other] if first + candidate < candidate_count else PADDING_COORDINATE
                        )
                        candidate_points[axis * CANDIDATES + candidate] = coordinate
                if count <= REGISTER_RANKS:
                    _insert_candidates(axes, group, candidate_points, tags, best, mask, None)
                else:
                    _insert_candidates(axes, group, candidate_points, tags, best, mask, displaced)
                    _insert_displaced(best, displaced, count, lane_count)
            leaf, depth, top = find_next_leaf(forest, axes, stack, depth, top, group, bounds, mask)
        for rank in range(count):
            for lane in range(group_size):
                index = np.uint64(rank * LEAF_SIZE + lane)
                score = (
                    best_bits[index] & mask if best[index] < 2 * MIN_SQUARED_DISTANCE else best_bits[index]
                )
                scores[np.uint64(nodes[np.uint64(slot + lane)]), rank] = score
        slot += group_size


@ParallelKernel
def _rank_forest(forest: Forest, axes: Axes, agents: int, mask: int, lane_count: int, scores: Longs) -> None:
    points, nodes, leaves, cells, boxes = forest  # a parallel loop cannot take a tuple of arrays
    chunk_count = min(CHUNK_COUNT, len(nodes) // lane_count + 1)
    for chunk in prange(chunk_count):
        start = len(nodes) * int(np.int64(chunk)) // chunk_count
        stop = len(nodes) * int(np.int64(chunk + 1)) // chunk_count
        _rank_slots(
            Forest(points, nodes, leaves, cells, boxes), axes, start, stop, agents, mask, lane_count, scores
        )


@kernel()
def _find_one_way_pairs(scores: Longs, mask: int, one_way: Unsigned, degrees: Unsigned) -> int:
    """Write one episode's non-mutual (agent, neighbour) pairs to `one_way`, and return their count."""
    agents, count = scores.shape
    found_count = np.uint64(0)
    for agent in range(agents):
        degrees[agent] = count
        for rank in range(count):
            score = scores[agent, rank]
            other = np.uint64(score & mask)
            one_way[found_count, 0] = agent
            one_way[found_count, 1] = other
            reverse_score = score & ~mask | agent
            found_count += np.uint64(reverse_score > scores[other, np.uint64(count - 1)])
    for pair in range(found_count):
        degrees[one_way[pair, 1]] += 1
    return int(np.int64(found_count))


@kernel()
def _write_edges(
    scores: Longs,
    mask: int,
    one_way: Unsigned,
    degrees: Unsigned,
    first_node: int,
    first_edge: int,
    starts: Longs,
    senders: Longs,
    receivers: Longs,
) -> None:
    """Write one episode's edges. `degrees` is overwritten with the index of each agent's next edge."""
    agents, count = scores.shape
    edge = first_edge
    for agent in range(agents):
        for rank in range(count):
            senders[np.uint64(edge + rank)] = first_node + (scores[agent, rank] & mask)
            receivers[np.uint64(edge + rank)] = first_node + agent
        starts[np.uint64(first_node + agent)] = edge
        degree = degrees[agent]
        degrees[agent] = edge + count
        edge += degree
    for pair in range(len(one_way)):
        neighbor = one_way[pair, 1]
        senders[degrees[neighbor]] = first_node + one_way[pair, 0]
        receivers[degrees[neighbor]] = first_node + neighbor
        degrees[neighbor] += 1


@ParallelKernel
def _symmetrize_edges(scores: Longs, mask: int) -> tuple[Longs, Longs, Longs]:
    """Return CSR edges. A node's senders are its nearest neighbours, then the reverses of one-way pairs."""
    episode_count, agents, count = scores.shape
    one_way = np.empty((episode_count, agents * count, 2), np.uint32)
    degrees = np.empty((episode_count, agents), np.uint32)
    found_count = np.empty(episode_count, np.int64)
    for episode in prange(episode_count):
        found_count[episode] = _find_one_way_pairs(scores[episode], mask, one_way[episode], degrees[episode])
    edge_offsets = np.empty(episode_count + 1, np.int64)
    edge_offsets[0] = 0
    for episode_index in range(episode_count):
        edge_offsets[episode_index + 1] = (
            edge_offsets[episode_index] + agents * count + found_count[episode_index]
        )

    starts = np.empty(episode_count * agents + 1, np.int64)
    senders = np.empty(edge_offsets[-1], np.int64)
    receivers = np.empty(edge_offsets[-1], np.int64)
    starts[-1] = edge_offsets[-1]
    for episode in prange(episode_count):
        _write_edges(
            scores[episode],
            mask,
            one_way[episode, : found_count[episode]],
            degrees[episode],
            np.int64(episode) * agents,
            edge_offsets[episode],
            starts,
            senders,
            receivers,
        )
    return starts, senders, receivers


def find_nearest_scores(positions: Tensor, count: int, index_mask: int) -> Tensor:
    """Return each node's `count` lowest scores, [nodes, count], ascending."""
    episode_count, agents, _ = positions.shape
    scores = np.empty((episode_count * agents, count), np.int64)
    # The lane count is an argument: with a constant, LLVM unrolls the loops instead of vectorising them.
    _rank_forest(*build_forest(positions), agents, index_mask, LEAF_SIZE, scores)
    return torch.from_numpy(scores)


def symmetrize_edges(scores: Tensor, agents: int, index_mask: int) -> Links:
    """Return the edges to the neighbours in `scores` [nodes, k], and their reverses."""
    by_episode = scores.numpy().reshape(-1, agents, scores.shape[1])
    starts, senders, receivers = map(torch.from_numpy, _symmetrize_edges(by_episode, index_mask))
    return starts, senders, receivers
