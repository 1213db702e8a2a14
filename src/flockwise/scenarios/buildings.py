"""Random floor plans on a square grid: rooms, mazes, warehouses and halls with pillars.

A plan is a mask [x, y] of the free cells, and all lengths are in cells. A lane is one cell wide.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import depth_first_order

Plan = NDArray[np.bool_]

MIN_SIDE = 8
MAX_SIDE = 256
PASSAGE_WIDTHS = (1, 1, 1, 2, 2, 3)  # sampled uniformly, for doors, corridors and aisles

# Ranges of integers include both ends.
MIN_ROOM_SIDE = 3
MAX_ROOM_SIDES = (3, 10)
MAX_WALL_THICKNESSES = (1, 1, 1, 2, 4, 10)  # a door in a thick wall is a corridor
EXTRA_DOOR_FRACTIONS = (0.1, 0.9)
MAZE_LOOP_FRACTIONS = (0.0, 0.15)
SHELF_DEPTHS = (1, 3)
SHELF_LENGTHS = (3, 14)
DEAD_END_FRACTIONS = (0.0, 0.0, 0.1, 0.25)
PILLAR_SIDES = (1, 1, 1, 2)
PILLAR_DENSITIES = (0.05, 0.25)


def generate_plan(rng: np.random.Generator, building: str, side: int) -> Plan:
    """Return a plan [side, side] of the type `building`, whose free cells are connected by their edges."""
    labels, _ = ndimage.label(GENERATORS[building](rng, side))
    plan = labels == 1 + np.bincount(labels.ravel())[1:].argmax()
    return np.rot90(plan, rng.integers(4))


def _generate_rooms(rng: np.random.Generator, side: int) -> Plan:
    """Return rows and columns of rooms of random sizes, with doors of random widths."""
    max_room_side = min(int(rng.integers(*MAX_ROOM_SIDES, endpoint=True)), side // 2)
    max_thickness = min(int(rng.choice(MAX_WALL_THICKNESSES)), side // 4)
    x_spans, y_spans = (
        _divide_axis(
            side,
            rng.integers(MIN_ROOM_SIDE, max_room_side, side, endpoint=True),
            rng.integers(1, thickness, side, endpoint=True),
        )
        for thickness in (max_thickness, 1)
    )
    max_door_width = rng.choice(PASSAGE_WIDTHS)

    def sample_door(wall: slice) -> slice:
        width = min(rng.integers(1, max_door_width, endpoint=True), wall.stop - wall.start)
        start = rng.integers(wall.start, wall.stop - width, endpoint=True)
        return slice(start, start + width)

    return _connect_rooms(rng, x_spans, y_spans, rng.uniform(*EXTRA_DOOR_FRACTIONS), sample_door)


def _generate_maze(rng: np.random.Generator, side: int) -> Plan:
    """Return winding corridors of one width, with dead ends and a few loops."""
    spans = _divide_axis(side, np.full(side, rng.choice(PASSAGE_WIDTHS)), np.ones(side, np.int64))
    return _connect_rooms(rng, spans, spans, rng.uniform(*MAZE_LOOP_FRACTIONS), lambda wall: wall)


def _generate_warehouse(rng: np.random.Generator, side: int) -> Plan:
    """Return blocks of parallel shelves between two open areas. Some aisles are closed at one end."""
    plan = np.ones((side, side), bool)
    aisle_width, cross_aisle_width = rng.choice(PASSAGE_WIDTHS, 2)
    left, right = rng.integers(1, side // 5, 2, endpoint=True)
    storage = plan[left:-right, 1:-1]
    lengths = rng.integers(*SHELF_LENGTHS, side, endpoint=True)
    depths = np.full(side, rng.integers(*SHELF_DEPTHS, endpoint=True))
    rows = _divide_axis(storage.shape[1], depths, np.full(side, aisle_width))
    dead_end_fraction = rng.choice(DEAD_END_FRACTIONS)
    for block in _divide_axis(len(storage), lengths, np.full(side, cross_aisle_width)):
        for row in rows:
            storage[block, row] = False
            if rng.random() < dead_end_fraction:
                storage[rng.choice([block.start, block.stop - 1]), row.stop : row.stop + aisle_width] = False
    return plan


def _generate_pillars(rng: np.random.Generator, side: int) -> Plan:
    """Return a hall with square pillars at random positions, which may touch."""
    pillar_side = rng.choice(PILLAR_SIDES)
    density = rng.uniform(*PILLAR_DENSITIES)
    is_corner = rng.random((side, side)) < density / pillar_side**2
    return ~ndimage.maximum_filter(is_corner, pillar_side, mode="constant")


def _divide_axis(length: int, sizes: NDArray[np.int64], gaps: NDArray[np.int64]) -> list[slice]:
    """Return spans of `sizes`, separated by `gaps`, from 0 to `length`. The last one is resized to fit."""
    starts = np.cumsum(sizes + gaps) - sizes - gaps
    spans = [slice(start, start + size) for start, size in zip(starts, sizes, strict=True) if start < length]
    return [*spans[:-1], slice(spans[-1].start, length)]


def _connect_rooms(
    rng: np.random.Generator,
    x_spans: list[slice],
    y_spans: list[slice],
    loop_fraction: float,
    sample_door: Callable[[slice], slice],
) -> Plan:
    """Return a lattice of rooms, with doors along a spanning tree and in `loop_fraction` of the other walls.

    The tree is that of a depth-first search in random order. `sample_door` selects a door's part of a wall.
    """
    plan = np.zeros((x_spans[-1].stop, y_spans[-1].stop), bool)
    rooms = rng.permutation(len(x_spans) * len(y_spans)).reshape(len(x_spans), len(y_spans))
    edges = np.hstack([[rooms[:-1].flat, rooms[1:].flat], [rooms[:, :-1].flat, rooms[:, 1:].flat]])
    graph = coo_array((np.ones(edges.shape[1]), tuple(edges)), (rooms.size, rooms.size))
    _, parents = depth_first_order(graph + graph.T, 0)

    def has_door(room: np.int64, neighbor: np.int64) -> bool:
        return parents[room] == neighbor or parents[neighbor] == room or rng.random() < loop_fraction

    for (i, j), room in np.ndenumerate(rooms):
        x, y = x_spans[i], y_spans[j]
        plan[x, y] = True
        if i and has_door(room, rooms[i - 1, j]):
            plan[x_spans[i - 1].stop : x.start, sample_door(y)] = True
        if j and has_door(room, rooms[i, j - 1]):
            plan[sample_door(x), y_spans[j - 1].stop : y.start] = True
    return plan


GENERATORS: dict[str, Callable[[np.random.Generator, int], Plan]] = {
    "rooms": _generate_rooms,
    "maze": _generate_maze,
    "warehouse": _generate_warehouse,
    "pillars": _generate_pillars,
}
