"""Routes on a Nav2 map. On a robot, Nav2's planner takes the place of this module."""

from pathlib import Path

import numpy as np
import yaml
from PIL import Image
from scipy import ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components, dijkstra

ROUTE_POINT_COUNT = 4
CELL_STEPS = ((1, 0), (0, 1), (1, 1), (1, -1))
WALL_PENALTY = 1.0  # the additional cost per metre at the least clearance
WALL_PENALTY_RANGE = 0.5  # in safe distances beyond the least clearance


def read_map(path: Path) -> tuple[np.ndarray, float]:
    """Return which cells [x, y] are free, and their side in metres. Unknown cells and the border are not.

    The map's `origin` is ignored: this example's coordinates start at the image's lower left corner.
    """
    description = yaml.safe_load(path.read_text(encoding="utf-8-sig"))
    with Image.open(path.parent / description["image"]) as image:
        pixels = np.asarray(image.convert("RGBA"), float)[::-1].swapaxes(0, 1)
    gray = pixels[..., :3].mean(-1)
    if description.get("mode") == "raw":
        occupancy = gray / 100
    else:
        occupancy = gray / 255 if description["negate"] else 1 - gray / 255
    is_free = (occupancy <= description["free_thresh"]) & (pixels[..., 3] == 255)
    return np.pad(is_free[1:-1, 1:-1], 1), description["resolution"]


class Planner:
    """A graph of the cells whose centres are at least `clearance` metres from every wall."""

    def __init__(self, is_free: np.ndarray, cell_size: float, clearance: float, safe_distance: float) -> None:
        self.cell_size = cell_size
        self.safe_distance = safe_distance
        self.wall_distances = (ndimage.distance_transform_edt(is_free) - 0.5) * cell_size
        gaps = self.wall_distances - clearance
        cells = np.argwhere(gaps > 0)
        self.points = (cells + 0.5) * cell_size
        nodes = np.full(is_free.shape, -1)
        nodes[*cells.T] = np.arange(len(cells))
        self.nearest_nodes = nodes[*ndimage.distance_transform_edt(nodes < 0, None, False, True)]

        unit_costs = 1 + WALL_PENALTY * (1 - gaps[*cells.T] / (WALL_PENALTY_RANGE * safe_distance)).clip(0)
        self.is_open_space = unit_costs == 1
        neighbors = np.stack([nodes[*(cells + step).T] for step in CELL_STEPS], 1)
        sources, step_indices = np.nonzero(neighbors >= 0)
        targets = neighbors[sources, step_indices]
        costs = np.hypot(*np.transpose(CELL_STEPS))[step_indices] * (
            unit_costs[sources] + unit_costs[targets]
        )
        self.graph = coo_array((costs, (sources, targets)), (len(cells), len(cells))).tocsr()

    def sample_points(self, count: int, spacing: float, rng: np.random.Generator) -> np.ndarray:
        """Return `count` connected random points [count, 2], away from walls and `spacing` metres apart."""
        _, labels = connected_components(self.graph, directed=False)
        candidates = self.points[(labels == np.bincount(labels).argmax()) & self.is_open_space]
        points = []
        while len(points) < count:
            if not len(candidates):
                raise ValueError(f"the map has no space for {count} robots that are {spacing:.2f} m apart")
            points.append(rng.choice(candidates))
            candidates = candidates[np.linalg.norm(candidates - points[-1], axis=1) >= spacing]
        return np.array(points)

    def find_node(self, position: np.ndarray) -> int:
        """Return the node that is nearest to `position`."""
        return self.nearest_nodes[self._find_cells(position)]

    def get_wall_distances(self, points: np.ndarray) -> np.ndarray:
        """Return the distance [n], in metres, from each of `points` [n, 2] to the nearest wall."""
        return self.wall_distances[self._find_cells(points)]

    def _find_cells(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        cells = (points // self.cell_size).astype(int).clip(0, np.subtract(self.wall_distances.shape, 1))
        return cells[..., 0], cells[..., 1]


class Route:
    """The shortest paths to one `goal` from everywhere, so a robot that has yielded needs no new plan."""

    def __init__(self, planner: Planner, goal: np.ndarray) -> None:
        self.planner = planner
        self.goal = goal
        goal_node = planner.find_node(goal)
        _, successors = dijkstra(planner.graph, False, goal_node, return_predecessors=True)
        successors = np.where(successors < 0, goal_node, successors)
        # The node about one safe distance ahead of each node.
        self.waypoints = successors
        for _ in range(round(planner.safe_distance / planner.cell_size) - 1):
            self.waypoints = successors[self.waypoints]

    def find_next_points(self, position: np.ndarray) -> np.ndarray:
        """Return the route's next points [ROUTE_POINT_COUNT, 2]. The goal, a node, repeats at the end."""
        nodes = [self.planner.find_node(position)]
        for _ in range(ROUTE_POINT_COUNT):
            nodes.append(self.waypoints[nodes[-1]])
        return self.planner.points[nodes[1:]]
