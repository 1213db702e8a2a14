"""A table of text cells, with column lookup and conversion to numbers. Invalid input raises `ValueError`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flockwise.readers.ambiguity import Cell, validate_decimal_marks, validate_not_degrees, validate_precision
from flockwise.readers.column_titles import METRES, Column
from flockwise.runtime.limits import MAX_COORDINATE

ALTITUDE_NAMES = ("altitude", "alt", "elevation", "elev")
HEIGHT_NAMES = ("z", "size_z", "height", *ALTITUDE_NAMES)
IGNORE_HEIGHT_HINT = "; or set scenario.dimensions=2 to ignore it"
# Stricter than `float`, which also accepts "nan", "inf" and "1_000".
NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)


class RowLabels(Sequence[str]):
    """The labels of `row_numbers`, such as "row 7", which are formatted on access to save memory."""

    def __init__(self, row_numbers: Sequence[int] | NDArray[np.int64]) -> None:
        self._row_numbers = np.asarray(row_numbers, dtype=np.int64)

    def __len__(self) -> int:
        return len(self._row_numbers)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return RowLabels(self._row_numbers[index])
        return f"row {self._row_numbers[index]}"


@dataclass(frozen=True)
class Table:
    """The header and the non-empty rows of a CSV file."""

    columns: list[Column]
    delimiter: str
    row_numbers: list[int]
    """The 1-based line number of each record in the file."""
    records: list[list[str]]

    def get_cells(self, column: Column) -> list[str]:
        """Return the text of `column` in each record."""
        return [record[column.cell_index] for record in self.records]

    def find_column(self, *names: str, units: Sequence[str] = METRES) -> Column | None:
        """Return the non-empty column that has one of `names`, or None. Its unit must be in `units`."""
        matches = [column for column in self.columns if column.name in names and any(self.get_cells(column))]
        valid_matches = [column for column in matches if column.unit in units]
        if len(valid_matches) > 1:
            first, second, *_ = valid_matches
            raise ValueError(f"the header names {names[0]} twice, as '{first.title}' and '{second.title}'")
        if matches and not valid_matches:
            expected_unit = "metres" if units == METRES else "radians or degrees"
            raise ValueError(f"column '{matches[0].title}' must be in {expected_unit}{_get_hint(matches[0])}")
        return valid_matches[0] if valid_matches else None

    def find_axes(self, flat: bool, z_aliases: Sequence[str] = ()) -> dict[str, Column | None]:
        """Return the columns `x`, `y` and `z`, by name. `z` is None if `flat` is true or it is absent."""
        axes = {axis: self.find_column(axis) for axis in "xy"}
        if not all(axes.values()):
            raise ValueError(
                f"row {self.row_numbers[0]}: {'y' if axes['x'] else 'x'} is '', not a plain number"
            )
        return axes | {"z": None if flat else self.find_column("z") or self.find_column(*z_aliases)}

    def parse_columns(self, columns: Mapping[str, Column | None]) -> dict[str, NDArray[np.float64]]:
        """Return the values [rows] of `columns`, which must include the result of `find_axes`.

        An absent column is NaN, and so is an empty cell in a column that is not an axis.
        """
        values = {}
        cells: list[Cell] = []
        for name, column in columns.items():
            if column is None:
                values[name] = np.full(len(self.records), np.nan)
                continue
            texts = [text.replace("−", "-") for text in self.get_cells(column)]
            values[name] = self._parse_cells(column, texts, is_required=name in ("x", "y", "z"))
            cells += [(row, text) for row, text in zip(self.row_numbers, texts, strict=True) if text]
        validate_decimal_marks(cells, self.delimiter)
        validate_precision(cells, list(values.values()))
        if not any(column and column.unit for column in (columns["x"], columns["y"])):
            validate_not_degrees(values["x"], values["y"])
        return values

    def _parse_cells(self, column: Column, texts: list[str], is_required: bool) -> NDArray[np.float64]:
        expected = "a plain number" if column.name == "yaw" else "a plain number of metres"
        for row, text in zip(self.row_numbers, texts, strict=True):
            if (text or is_required) and not NUMBER.fullmatch(text):
                raise ValueError(
                    f"row {row}: {column.name} is '{text:.40}', not {expected}{_get_hint(column)}"
                )
        values = np.array([float(text.replace(",", ".") or "nan") for text in texts])
        if (is_out_of_range := np.abs(values) > MAX_COORDINATE).any():
            index = is_out_of_range.argmax()
            raise ValueError(
                f"row {self.row_numbers[index]}: {texts[index]:.40} is past the limit of {MAX_COORDINATE:g}"
            )
        return values


def _get_hint(column: Column) -> str:
    """Return the suffix of an error message about `column`."""
    return IGNORE_HEIGHT_HINT if column.name in HEIGHT_NAMES else ""
