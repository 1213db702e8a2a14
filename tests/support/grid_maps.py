"""Grid map files for tests, and distances to their cells computed independently of the simulator."""

from pathlib import Path

import numpy as np
import yaml
from PIL import Image

NAV2_ENTRIES = {
    "resolution": 0.05,
    "origin": [0, 0, 0],
    "negate": 0,
    "occupied_thresh": 0.65,
    "free_thresh": 0.25,
}


def write_nav2_map(pixels, image="map.png", **entries):
    """Write `map.yaml` and its image, which is `pixels`: a Pillow image, or a mask of the free pixels."""
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(image)
    Path("map.yaml").write_text(yaml.safe_dump(NAV2_ENTRIES | {"image": image} | entries))
    return "map.yaml"


def write_movingai_map(*rows):
    """Write `grid.map` with the given rows of characters, the top one first."""
    header = ["type octile", f"height {len(rows)}", f"width {len(rows[0])}", "map"]
    Path("grid.map").write_text("\n".join([*header, *rows, ""]))
    return "grid.map"


def write_movingai_scenario(size, *agents):
    """Write `grid.scen` for a map of `size`. Each agent is its start's x and y, and its goal's."""
    rows = ["\t".join(map(str, [0, "grid.map", *size, *agent, 1.5])) for agent in agents]
    Path("grid.scen").write_text("\n".join(["version 1", *rows, ""]))
    return "grid.scen"


def compute_cell_clearances(points, is_free, cell_size):
    """Return the distances [n] from `points` to the nearest blocked pixel of `is_free` or its exterior."""
    centres = (np.argwhere(~np.pad(is_free[::-1].T, 1)) - 0.5) * cell_size
    offsets = (np.abs(points[:, None] - centres) - cell_size / 2).clip(0)
    return np.linalg.norm(offsets, axis=2).min(1)
