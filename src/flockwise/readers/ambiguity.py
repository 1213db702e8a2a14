"""Validation of numbers that parse, but that may have another value or unit than the parsed one."""

import re

import numpy as np
from numpy.typing import NDArray

PROJECTION_HINT = "convert them to metres, as in UTM or from a local origin"
THOUSANDS_FORMAT = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
SCIENTIFIC_FORMAT = re.compile(r"[+-]?\d[.,](?P<decimals>\d+)E\+(?P<exponent>\d+)")  # as spreadsheets write
MAX_LONGITUDE = 180
MAX_LATITUDE = 90
MIN_SPACING = 0.005  # smaller than any robot in metres, and over 500 m in degrees
MIN_ORIGIN_DISTANCE = 10  # in multiples of the points' extent

Cell = tuple[int, str]
"""A cell's row number and text."""


def validate_decimal_marks(cells: list[Cell], delimiter: str) -> None:
    """Raise `ValueError` if `cells` mix decimal marks, or if the mark may be a thousands separator."""
    point_cells = [(row, text) for row, text in cells if "." in text]
    comma_cells = [(row, text) for row, text in cells if "," in text]
    if point_cells and comma_cells:
        raise ValueError(
            "row {} has '{}' but row {} has '{}'; use one decimal mark".format(
                *point_cells[0], *comma_cells[0]
            )
        )
    # Locales that write 1234 as 1.234 use semicolons or tabs as the delimiter.
    is_point_ambiguous = delimiter == ";" or (delimiter == "\t" and len(point_cells) < len(cells))
    ambiguous_cells = comma_cells or (point_cells if is_point_ambiguous else [])
    if ambiguous_cells and all(THOUSANDS_FORMAT.fullmatch(text) for _, text in ambiguous_cells):
        row, text = ambiguous_cells[0]
        raise ValueError(
            f"row {row}: '{text}' may have a decimal mark or a thousands separator; save the file with "
            "commas between cells, decimal points and no thousands separators"
        )


def validate_precision(cells: list[Cell], columns: list[NDArray[np.float64]]) -> None:
    """Raise `ValueError` if a cell is rounded, as 5.41E+06 is, and `columns` have duplicate rows."""
    if rounded_cell := next(((row, text) for row, text in cells if _is_rounded(text)), None):
        values = np.nan_to_num(np.column_stack(columns))
        if len(np.unique(values, axis=0)) < len(values):
            row, text = rounded_cell
            raise ValueError(f"row {row}: '{text}' is so rounded that rows coincide; save all the digits")


def validate_not_degrees(x: NDArray[np.float64], y: NDArray[np.float64]) -> None:
    """Raise `ValueError` if `x` and `y` are valid degrees, and form a tiny cluster far from the origin."""
    smaller_magnitude, larger_magnitude = sorted([np.abs(x).max(), np.abs(y).max()])
    extent = max(np.ptp(x), np.ptp(y))
    is_in_degree_range = smaller_magnitude <= MAX_LATITUDE and larger_magnitude <= MAX_LONGITUDE
    is_too_dense = 0 < extent < MIN_SPACING * np.sqrt(len(x))
    if is_in_degree_range and is_too_dense and larger_magnitude > MIN_ORIGIN_DISTANCE * extent:
        raise ValueError(
            f"x and y look like degrees of longitude and latitude, since all rows lie within {extent:.2g} of "
            f"({x[0]:g}, {y[0]:g}); {PROJECTION_HINT}. If in metres, name them 'x (m)' and 'y (m)'"
        )


def _is_rounded(text: str) -> bool:
    """Return whether `text` is in scientific notation and omits digits of its integer part."""
    match = SCIENTIFIC_FORMAT.fullmatch(text)
    return match is not None and int(match["exponent"]) > len(match["decimals"])
