"""The polygons of obstacles, the floor below them, and the building that they form."""

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from flockwise.world.obstacles import UNBOUNDED_SIDE

UNIT_SQUARE = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) / 2  # counter-clockwise
UNIT_CUBE = np.array(
    [np.insert(UNIT_SQUARE, axis, side, axis=1) for axis in range(3) for side in (-0.5, 0.5)]
)
MIN_ENCLOSING_BOX_COUNT = 3
RASTER_SIZE = 1024  # pixels along the longer side of the map


def build_box_faces(boxes: np.ndarray) -> np.ndarray:
    """Return the vertices [faces, 4, d] of `boxes` [k, 2d + 1]: one face per box in 2-D, and six in 3-D."""
    centres, sides = np.split(boxes[:, None, None, :-1], 2, axis=-1)
    dimensions = centres.shape[-1]
    vertices = sides * (UNIT_SQUARE if dimensions == 2 else UNIT_CUBE)
    rotated = (vertices[..., 0] + 1j * vertices[..., 1]) * np.exp(1j * boxes[:, -1, None, None])
    vertices[..., 0] = rotated.real
    vertices[..., 1] = rotated.imag
    return (centres + vertices).reshape(-1, len(UNIT_SQUARE), dimensions)


def select_bounded_boxes(boxes: np.ndarray) -> np.ndarray:
    """Return `boxes` [k, 2d + 1] without the rows that are padding, a floor or a ceiling."""
    _, sides = np.split(boxes[:, :-1], 2, axis=1)
    return boxes[sides.any(1) & (sides[:, 0] < UNBOUNDED_SIDE)]


def find_floor_height(boxes: np.ndarray, positions: np.ndarray) -> float | None:
    """Return the top of the highest unbounded box of `boxes` [k, 7] below `positions` [..., 3], if any."""
    unbounded_boxes = boxes[boxes[:, 3] >= UNBOUNDED_SIDE]
    tops = unbounded_boxes[:, 2] + unbounded_boxes[:, 5] / 2
    return max(tops[tops < positions[..., 2].max()].tolist(), default=None)


def find_building_bounds(boxes: np.ndarray, positions: np.ndarray, wall_width: float) -> np.ndarray | None:
    """Return the lower and upper corner [2, 2] of the space that the 2-D `boxes` [k, 5] enclose.

    The bounds include at most `wall_width` metres of the outer walls, which can be far thicker. The result is
    None if nothing is enclosed, or if any of `positions` [..., 2] is outside the bounds.
    """
    if len(boxes) < MIN_ENCLOSING_BOX_COUNT:
        return None
    polygons = build_box_faces(boxes)
    low, high = polygons.min((0, 1)), polygons.max((0, 1))
    pixel_size = (high - low).max() / RASTER_SIZE
    is_blocked = _rasterize_polygons((polygons - low) / pixel_size)
    enclosed_pixels = np.argwhere(ndimage.binary_fill_holes(is_blocked) & ~is_blocked)
    if not len(enclosed_pixels):
        return None
    # A wall also fills the pixels that it only touches.
    interior = low + pixel_size * np.array([enclosed_pixels.min(0) - 1, enclosed_pixels.max(0) + 2])
    bounds = np.clip(interior + np.array([[-wall_width], [wall_width]]), low, high)
    return bounds if ((bounds[0] <= positions) & (positions <= bounds[1])).all() else None


def _rasterize_polygons(polygons: np.ndarray) -> np.ndarray:
    """Return the mask [x, y] of the pixels that `polygons` [k, vertices, 2], in pixels, touch."""
    width, height = polygons.max((0, 1)).astype(int) + 1
    image = Image.new("1", (width, height))
    canvas = ImageDraw.Draw(image)
    for coordinates in polygons.reshape(len(polygons), -1).tolist():
        canvas.polygon(coordinates, fill=1)
    return np.asarray(image).T
