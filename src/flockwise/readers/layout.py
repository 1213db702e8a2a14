"""Reading of starts and goals, from a CSV file's columns `x`, `y` and `z` or from `crazyflies.yaml`."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flockwise.config.file_formats import FileFormat, get_file_format
from flockwise.readers.crazyswarm import parse_enabled_robots
from flockwise.readers.input_file import MEBIBYTE, read_input_file
from flockwise.readers.spreadsheet import parse_table
from flockwise.readers.table import ALTITUDE_NAMES, RowLabels, Table
from flockwise.readers.unread_columns import validate_point_columns
from flockwise.runtime.errors import FlockwiseError

MAX_CSV_BYTES = 1024 * MEBIBYTE
MAX_YAML_BYTES = 4 * MEBIBYTE
TIME_TITLE = re.compile(
    r"(t|(date_?|elapsed_|sim_)?time(_?(stamp|step))?|stamp|secs?|seconds|frame|step)(_[mnu]?s(ec)?)?"
)
IDENTIFIER_TITLE = re.compile(r"id|name|label|uri|(agent|robot|drone|uav|vehicle|cf)_?(id|name|number|no)?")


class Points(NamedTuple):
    """The content of a layout or goals file."""

    positions: NDArray[np.float64]
    """The read-only positions [points, 3], in metres."""
    labels: Sequence[str]
    """Each point's location in the file, for error messages, such as "row 7" or "robot cf3"."""
    has_heights: bool = True
    """False if the file has no z column."""


def read_points(path: str | Path, setting: str, flat: bool = False) -> Points:
    """Return the points in the file at `path`, with z = 0 if `flat` is true or the file has no z column.

    Raises:
        FlockwiseError: If the file is invalid or ambiguous. The message names `setting`, "layout" or "goals".
    """
    file_format = get_file_format(path)
    if file_format is FileFormat.MOVINGAI_SCENARIO:
        raise FlockwiseError(
            f"{setting} '{path}' is a MovingAI scenario, which only scenario=navigation reads, as its layout"
        )
    if file_format is FileFormat.YAML:
        return read_input_file(path, setting, MAX_YAML_BYTES, _parse_yaml_points, flat)
    return read_input_file(
        path, setting, MAX_CSV_BYTES, _parse_csv_points, "agents" if setting == "layout" else setting, flat
    )


def _parse_yaml_points(text: str, flat: bool) -> Points:
    robots = parse_enabled_robots(text)
    positions = np.array(list(robots.values()))
    if flat:
        positions[:, 2] = 0
    positions.flags.writeable = False
    return Points(positions, tuple(f"robot {name}" for name in robots))


def _parse_csv_points(text: str, item_name: str, flat: bool) -> Points:
    table = parse_table(text, item_name)
    axes = table.find_axes(flat, ALTITUDE_NAMES)
    values = table.parse_columns(axes)
    _validate_not_time_series(table, item_name)
    positions = np.column_stack([values["x"], values["y"], np.nan_to_num(values["z"])])
    # A z column of zeros may be a placeholder, with the heights in another column.
    validate_point_columns(table, axes.values(), z_is_known=flat or bool(positions[:, 2].any()))
    positions.flags.writeable = False
    return Points(positions, RowLabels(table.row_numbers), has_heights=not np.isnan(values["z"]).all())


def _validate_not_time_series(table: Table, item_name: str) -> None:
    """Raise `ValueError` if a time column varies, unless every row has a unique identifier."""
    time_columns = [column for column in table.columns if TIME_TITLE.fullmatch(column.name)]
    varying_column = next(
        (column for column in time_columns if len(set(table.get_cells(column)) - {""}) > 1), None
    )
    if varying_column is None:
        return
    identifier_columns = [column for column in table.columns if IDENTIFIER_TITLE.fullmatch(column.name)]
    # A log may have a unique row `id` in addition to the robot's name, so all identifiers must be unique.
    if identifier_columns and all(
        len(set(table.get_cells(column))) == len(table.row_numbers) for column in identifier_columns
    ):
        return
    raise ValueError(
        f"column '{varying_column.title}' varies, so the rows look like samples of a flight log, not "
        f"{item_name}; keep one row for each agent, and remove that column or add a 'name' for each"
    )
