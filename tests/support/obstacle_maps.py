"""Input files for navigation tests, and obstacle distances computed independently of the simulator."""

import numpy as np
from matplotlib.path import Path as Polygon
from scipy.spatial.distance import cdist

POINTS_PER_SIDE = 400


def compute_box_corners(box):
    """Return the corners [4, 2] of the 2-D `box`, given as (x, y, length, width, yaw)."""
    x, y, length, width, yaw = box
    signs = np.array([1 + 1j, -1 + 1j, -1 - 1j, 1 - 1j])
    offsets = (signs.real * length / 2 + 1j * signs.imag * width / 2) * np.exp(1j * yaw)
    return np.column_stack([x + offsets.real, y + offsets.imag])


def compute_clearances(points, arrays):
    """Return the distances [points, obstacles] from `points` to the `boxes` and `spheres` of `arrays`."""
    columns = [
        cdist(points, _sample_perimeter(box)).min(1)
        * ~Polygon(compute_box_corners(box)).contains_points(points)
        for box in arrays.get("boxes", [])
    ]
    columns += [np.linalg.norm(points - row[:-1], axis=1) - row[-1] for row in arrays.get("spheres", [])]
    return np.column_stack(columns)


def _sample_perimeter(box):
    corners = compute_box_corners(box)
    return np.linspace(corners, np.roll(corners, 1, 0), POINTS_PER_SIDE).reshape(-1, 2)


def get_task_arrays(episodes, episode):
    """Return the entries of `episodes.task` at the index `episode`, as NumPy arrays."""
    return {name: tensor[episode].numpy() for name, tensor in episodes.task.items()}


def write_table(path, header, *rows):
    """Write `header` and `rows` to the CSV file `path`, and return the path as a string."""
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]), encoding="utf-8")
    return str(path)


def write_two_agent_files(directory):
    """Write two starts, two goals and a map of a box and a sphere, and return the paths by setting."""
    return {
        "layout": write_table(directory / "starts.csv", "x,y", (0, 0), (0, 1)),
        "goals": write_table(directory / "goals.csv", "x,y", (2, 1), (2, 0)),
        "map": write_table(
            directory / "map.csv", "x,y,size_x,size_y,radius", (1, 0.5, 0.2, 0.6, ""), (1, 2, "", "", 0.3)
        ),
    }
