"""Reading of MovingAI's formats: grids in `.map` files, and starts and goals in `.scen` files."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flockwise.readers.input_file import MEBIBYTE, read_input_file
from flockwise.readers.occupancy_grid import OccupancyGrid
from flockwise.readers.table import RowLabels

MAX_MAP_BYTES = 16 * MEBIBYTE
MAX_SCENARIO_BYTES = 4 * MEBIBYTE
FREE_CHARACTERS = np.frombuffer(b".G", np.uint8)
MAP_HEADER = re.compile(
    r"\s*type[ \t]+\S+\s+(?:(?:height[ \t]+(?P<height>\d{1,18})|width[ \t]+(?P<width>\d{1,18}))\s+){2}"
    r"map[ \t]*(?:\n|$)",
    re.IGNORECASE,
)
SCENARIO_HEADER = re.compile(r"version\s+1(\.0)?", re.IGNORECASE)
SCENARIO_COLUMNS = "bucket, map, width, height, start x, start y, goal x, goal y and length"
SCENARIO_COLUMN_COUNT = 9
CELL_INDEX = re.compile(r"[0-9]{1,9}")


class MovingAiScenario(NamedTuple):
    """The content of a `.scen` file."""

    map_name: str
    map_size: tuple[int, ...]
    """The map's width and height, in cells."""
    starts: NDArray[np.float64]
    """The centres [rows, 2] of the start cells, in cells from the map's lower left corner."""
    goals: NDArray[np.float64]
    labels: RowLabels


def read_movingai_map(path: str | Path, cell_size: float) -> OccupancyGrid:
    """Return the grid in the `.map` file at `path`, with cells of `cell_size` metres.

    Raises:
        FlockwiseError: If the file is invalid or too large.
    """
    return read_input_file(path, "map", MAX_MAP_BYTES, _parse_map, cell_size)


def read_movingai_scenario(path: str | Path) -> MovingAiScenario:
    """Return the starts and goals in the `.scen` file at `path`.

    Raises:
        FlockwiseError: If the file is invalid or too large.
    """
    return read_input_file(path, "layout", MAX_SCENARIO_BYTES, _parse_scenario)


def _parse_map(text: str, cell_size: float) -> OccupancyGrid:
    header = MAP_HEADER.match(text)
    if not (header and header["width"] and header["height"]):
        raise ValueError("it does not start with the rows 'type octile', 'height H', 'width W' and 'map'")
    width, height = int(header["width"]), int(header["height"])
    lines = _list_lines(text[header.end() :], first_number=header[0].count("\n") + 1)
    if len(lines) != height:
        raise ValueError(f"its header has height {height}, but the map has {len(lines)} rows")
    for number, line in lines.items():
        if len(line) != width:
            raise ValueError(f"its header has width {width}, but row {number} has {len(line)} cells")
    characters = np.frombuffer("".join(lines.values()).encode("ascii", "replace"), np.uint8)
    return OccupancyGrid(np.isin(characters, FREE_CHARACTERS).reshape(height, width)[::-1].T, cell_size)


def _parse_scenario(text: str) -> MovingAiScenario:
    lines = _list_lines(text, first_number=1)
    if not lines or not SCENARIO_HEADER.fullmatch(lines.pop(min(lines))):
        raise ValueError("it does not start with 'version 1', as a MovingAI scenario does")
    if not lines:
        raise ValueError("it has no agents")
    names, rows = zip(*(_parse_scenario_row(number, line) for number, line in lines.items()), strict=True)
    sizes, starts, goals = np.split(np.array(rows), 3, axis=1)
    labels = RowLabels(list(lines))
    if (is_other_map := (np.array(names, object) != names[0]) | (sizes != sizes[0]).any(1)).any():
        raise ValueError(f"{labels[is_other_map.argmax()]} is for another map than {labels[0]}")
    width, height = sizes[0].tolist()
    if (is_outside := (np.maximum(starts, goals) >= sizes).any(1)).any():
        raise ValueError(f"{labels[is_outside.argmax()]} has a cell outside the map of {width} × {height}")
    # The file counts y from the top.
    starts, goals = ((cells + 0.5) * (1, -1) + (0, height) for cells in (starts, goals))
    return MovingAiScenario(names[0], (width, height), starts, goals, labels)


def _parse_scenario_row(number: int, line: str) -> tuple[str, list[int]]:
    """Return the map's name, which may contain spaces, and the map's size, the start and the goal."""
    cells = line.split()
    indices = cells[-7:-1]
    if len(cells) < SCENARIO_COLUMN_COUNT or not all(map(CELL_INDEX.fullmatch, indices)):
        raise ValueError(f"row {number} must have {SCENARIO_COLUMNS}, with non-negative integers for cells")
    return " ".join(cells[1:-7]), list(map(int, indices))


def _list_lines(text: str, first_number: int) -> dict[int, str]:
    """Return the non-empty lines of `text` without trailing whitespace, by line number."""
    lines = map(str.rstrip, text.split("\n"))
    return {number: line for number, line in enumerate(lines, first_number) if line}
