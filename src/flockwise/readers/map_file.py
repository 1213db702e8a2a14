"""Reading of obstacle maps: CSV files with a box or a sphere on each row."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flockwise.readers.column_titles import DEGREES, RADIANS, Column
from flockwise.readers.input_file import MEBIBYTE, read_input_file
from flockwise.readers.spreadsheet import parse_table
from flockwise.readers.table import IGNORE_HEIGHT_HINT, RowLabels, Table
from flockwise.readers.unread_columns import validate_map_columns

MAX_BYTES = 64 * MEBIBYTE
SIDE_ALIASES = {"size_x": "length", "size_y": "width", "size_z": "height"}
SHAPE_ALIASES = {
    **dict.fromkeys(("box", "rectangle", "square", "cube", "cuboid"), "box"),
    **dict.fromkeys(("sphere", "circle", "ball", "disc"), "sphere"),
}
UNSUPPORTED_SHAPES = ("cylinder", "cone", "capsule", "ellipse", "ellipsoid", "triangle", "polygon", "mesh")
MAX_UNITLESS_YAW = 6.3  # an upper bound on 2π after rounding

ColumnValues = dict[str, NDArray[np.float64]]


class Map(NamedTuple):
    """The obstacles of a map file. Lengths are in metres, and the arrays are read-only."""

    boxes: NDArray[np.float64]
    """The centre, side lengths and yaw in radians of each box, [boxes, 2d + 1]."""
    spheres: NDArray[np.float64]
    """The centre and radius of each sphere, [spheres, d + 1]."""
    box_labels: Sequence[str]
    """Each box's location in the file, for error messages, such as "row 7"."""
    sphere_labels: Sequence[str]

    @property
    def arrays(self) -> dict[str, NDArray[np.float64]]:
        """`boxes` and `spheres` by name, in the format of an episode's arrays."""
        return {"boxes": self.boxes, "spheres": self.spheres}


def read_map(path: str | Path, dimensions: int) -> Map:
    """Return the map at `path`. If `dimensions` is 2, each obstacle is projected onto the xy plane.

    Raises:
        FlockwiseError: If the file is invalid or ambiguous.
    """
    return read_input_file(path, "map", MAX_BYTES, _parse_map, dimensions)


def read_map_heights(path: str | Path) -> NDArray[np.float64]:
    """Return the z coordinates, in metres, from which the scenario's `dimensions` are derived.

    They vary if a box has a height or the centres differ in z. The result is empty for a floor plan, which is
    a map with boxes and constant z.
    """
    return read_input_file(path, "map", MAX_BYTES, _parse_map_heights)


def _parse_map_heights(text: str) -> NDArray[np.float64]:
    table = parse_table(text, "obstacles")
    if table.find_column("size_z", SIDE_ALIASES["size_z"]):
        return np.array([0.0, np.inf])
    _, values = _read_columns(table, flat=False)
    heights = values["z"][~np.isnan(values["z"])]
    is_floor_plan = len(np.unique(heights)) < 2 and np.isnan(values["radius"]).any()
    return heights[:0] if is_floor_plan else heights


def _parse_map(text: str, dimensions: int) -> Map:
    table = parse_table(text, "obstacles")
    columns, values = _read_columns(table, flat=dimensions == 2)
    for name in (*SIDE_ALIASES, "radius"):
        if column := columns[name]:
            message = f"{column.name} must be more than 0, or empty if this shape has none"
            _reject_rows(table, values[name] <= 0, message)
    is_box = _compute_box_mask(table, values)
    _validate_shape_column(table, is_box, dimensions)
    if dimensions == 3:
        _validate_heights(table, values, is_box)
    centres = [values[axis] for axis in "xyz"[:dimensions]]
    sides = [values[side] for side in list(SIDE_ALIASES)[:dimensions]]
    yaws = convert_to_radians(table, columns["yaw"], np.where(is_box, np.nan_to_num(values["yaw"]), 0))
    boxes = np.column_stack([*centres, *sides, yaws])[is_box]
    spheres = np.column_stack([*centres, values["radius"]])[~is_box]
    boxes.flags.writeable = False
    spheres.flags.writeable = False
    rows = np.array(table.row_numbers)
    return Map(boxes, spheres, RowLabels(rows[is_box]), RowLabels(rows[~is_box]))


def _read_columns(table: Table, flat: bool) -> tuple[dict[str, Column | None], ColumnValues]:
    """Return the geometry's columns and their values, by quantity, and validate all other columns."""
    columns = table.find_axes(flat)
    for side, alias in SIDE_ALIASES.items():
        columns[side] = None if flat and side == "size_z" else table.find_column(side, alias)
    columns |= {
        "radius": table.find_column("radius"),
        "yaw": table.find_column("yaw", units=RADIANS + DEGREES),
    }
    values = table.parse_columns(columns)
    validate_map_columns(table, columns.values(), np.isnan(values["radius"]).tolist(), flat)
    return columns, values


def _reject_rows(table: Table, is_invalid: NDArray[np.bool_], message: str) -> None:
    """Raise `ValueError` with `message` for the first row at which `is_invalid` [rows] is true."""
    if is_invalid.any():
        raise ValueError(f"row {table.row_numbers[is_invalid.argmax()]}: {message}")


def _compute_box_mask(table: Table, values: ColumnValues) -> NDArray[np.bool_]:
    """Return [rows]: true for a box and false for a sphere. Raise `ValueError` for any other row."""
    has_radius = ~np.isnan(values["radius"])
    has_sides = ~np.isnan([values["size_x"], values["size_y"]])
    _reject_rows(
        table,
        has_radius & has_sides.any(0),
        "it has both a radius and a box's sides; leave one of them empty",
    )
    _reject_rows(
        table,
        ~has_radius & ~has_sides.all(0),
        "a sphere needs a radius, and a box both size_x and size_y (or length and width)",
    )
    return ~has_radius


def _validate_shape_column(table: Table, is_box: NDArray[np.bool_], dimensions: int) -> None:
    """Raise `ValueError` if a row's `shape` contradicts its sizes. A `type` may also be any label."""
    column = table.find_column("shape") or table.find_column("type")
    if column is None:
        return
    shapes = SHAPE_ALIASES | {"cylinder": "sphere"} if dimensions == 2 else SHAPE_ALIASES
    for row, text, row_is_box in zip(table.row_numbers, table.get_cells(column), is_box, strict=True):
        name = text.lower()
        actual_shape = "box" if row_is_box else "sphere"
        if shapes.get(name, actual_shape) != actual_shape:
            raise ValueError(
                f"row {row}: {column.name} is '{text}', but its sizes are those of a {actual_shape}"
            )
        if name and name not in shapes and (column.name == "shape" or name in UNSUPPORTED_SHAPES):
            raise ValueError(f"row {row}: {column.name} is '{text:.40}', not one of {', '.join(shapes)}")


def _validate_heights(table: Table, values: ColumnValues, is_box: NDArray[np.bool_]) -> None:
    has_height = ~np.isnan(values["size_z"])
    hint = "; or set scenario.dimensions=2"
    _reject_rows(table, is_box & ~has_height, f"in 3-D a box needs size_z (or height){hint}")
    _reject_rows(
        table,
        ~is_box & has_height,
        f"it has both a radius and a height, but there are no cylinders: use a box{IGNORE_HEIGHT_HINT}",
    )
    # There is no default z: at z = 0, half of a wall would be below the floor.
    _reject_rows(table, np.isnan(values["z"]), f"in 3-D an obstacle needs z, the height of its centre{hint}")


def convert_to_radians(table: Table, column: Column | None, yaws: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the `yaws` [rows] of `column` in radians. Raise `ValueError` if their unit is doubtful."""
    if column and column.unit in DEGREES:
        return np.radians(yaws)
    if column and not column.unit:
        message = "yaw is beyond ±2π, so probably in degrees; name the column 'yaw (deg)' or 'yaw (rad)'"
        _reject_rows(table, np.abs(yaws) > MAX_UNITLESS_YAW, message)
    return yaws
