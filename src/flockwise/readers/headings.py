"""Reading of the agents' initial headings, from the column `yaw` of a CSV layout."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from flockwise.config.file_formats import FileFormat, get_file_format
from flockwise.readers.column_titles import DEGREES, RADIANS
from flockwise.readers.input_file import read_input_file
from flockwise.readers.layout import MAX_CSV_BYTES
from flockwise.readers.map_file import convert_to_radians
from flockwise.readers.spreadsheet import parse_table
from flockwise.readers.unread_columns import validate_heading_columns


def read_headings(path: str | Path) -> NDArray[np.float64] | None:
    """Return the headings [agents], in radians, of the layout at `path`; None if it has no column `yaw`.

    Raises:
        FlockwiseError: If a yaw is invalid or missing, or another column may hold the headings.
    """
    if get_file_format(path) is not FileFormat.CSV:
        return None
    return read_input_file(path, "layout", MAX_CSV_BYTES, _parse_headings)


def _parse_headings(text: str) -> NDArray[np.float64] | None:
    table = parse_table(text, "agents")
    column = table.find_column("yaw", units=RADIANS + DEGREES)
    if column is None:
        validate_heading_columns(table)
        return None
    yaws = table.parse_columns(table.find_axes(flat=True) | {"yaw": column})["yaw"]
    if (is_missing := np.isnan(yaws)).any():
        raise ValueError(f"row {table.row_numbers[is_missing.argmax()]}: yaw is '', not a plain number")
    return convert_to_radians(table, column, yaws)
