"""Parsing of CSV text into a `Table`. `csv` splits the records, and this module locates the header.

The header is the line that names the columns `x` and `y`, and it determines the delimiter. `csv.Sniffer` is
unsuitable, because title lines and decimal commas change its result. Invalid input raises `ValueError`.
"""

import csv
import re
from collections.abc import Iterator
from typing import NamedTuple

from flockwise.readers.ambiguity import PROJECTION_HINT
from flockwise.readers.column_titles import METRES, Column, parse_title
from flockwise.readers.table import Table

MAX_HEADER_LINE = 100
DELIMITERS = ",;\t|"
WHITESPACE = " "  # as a delimiter, any sequence of whitespace characters
UNIT_CELL = re.compile(r"[(\[]\S*[)\]]")
LAST_OPENING_QUOTE = re.compile(r'(?<!\S)"(?=[^"]*$)')
GEOGRAPHIC_TITLE = re.compile(r"\b(lat|latitude|lon|lng|longitude)\b", re.IGNORECASE)
SUMMARY_LABEL = re.compile(r"(grand |sub)?(totals?|sum|mean|average):?", re.IGNORECASE)


class _Header(NamedTuple):
    line_number: int
    delimiter: str
    columns: list[Column]


def parse_table(text: str, item_name: str) -> Table:
    """Return the non-empty rows of `text` below its header. Errors call them `item_name`, such as "goals"."""
    lines = text.splitlines(keepends=True)
    header = _find_header(lines[:MAX_HEADER_LINE])
    row_numbers = []
    records = []
    for line_offset, cells in _iterate_records(lines[header.line_number :], header.delimiter):
        if any(cells):
            row_numbers.append(header.line_number + line_offset)
            _validate_record(cells, row_numbers[-1], header, item_name)
            records.append(cells + [""] * (len(header.columns) - len(cells)))
    if not records:
        raise ValueError(f"there are no {item_name} below the header")
    return Table(header.columns, header.delimiter, row_numbers, records)


def _iterate_records(
    lines: list[str], delimiter: str, strict: bool = True
) -> Iterator[tuple[int, list[str]]]:
    """Yield the 1-based number of each record's last line, and the record's stripped cells."""
    if delimiter == WHITESPACE:
        lines = [_normalize_whitespace_line(line) for line in lines]
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    try:
        for record in reader:
            cells = [cell.strip() for cell in record]
            yield reader.line_num, _merge_unit_cells(cells) if delimiter == WHITESPACE else cells
    except csv.Error as error:
        raise ValueError(f"a cell is too long or its quotes do not match ({error})") from None


def _normalize_whitespace_line(line: str) -> str:
    """Return `line` with single spaces between cells, and an unclosed quote replaced by an apostrophe."""
    line = WHITESPACE.join(line.split())
    return LAST_OPENING_QUOTE.sub("'", line) if line.count('"') % 2 else line


def _merge_unit_cells(cells: list[str]) -> list[str]:
    """Return `cells` with each bracketed unit appended to the previous cell, as in "x (m)"."""
    merged_cells = cells[:1]
    for cell in cells[1:]:
        if UNIT_CELL.fullmatch(cell):
            merged_cells[-1] += f" {cell}"
        else:
            merged_cells.append(cell)
    return merged_cells


def _validate_record(cells: list[str], row_number: int, header: _Header, item_name: str) -> None:
    """Raise `ValueError` if `cells` are a summary row, or do not align with the columns of `header`."""
    column_count = len(header.columns)
    if label := next(filter(SUMMARY_LABEL.fullmatch, cells), None):
        raise ValueError(f"row {row_number} is a summary ('{label}'), not one of the {item_name}; remove it")
    if header.delimiter == WHITESPACE and len(cells) != column_count:
        raise ValueError(
            f"row {row_number} has {len(cells)} cells between spaces, and the header on row "
            f"{header.line_number} has {column_count}; put commas between cells"
        )
    if any(cells[column_count:]):
        raise ValueError(
            f"row {row_number} has more cells than the header; do its numbers contain '{header.delimiter}'?"
        )


def _find_header(lines: list[str]) -> _Header:
    """Return the first of `lines` that names the columns x and y in metres, with any delimiter."""
    numbered_lines = list(enumerate(lines, 1))
    candidates = [(number, line, delimiter) for number, line in numbered_lines for delimiter in DELIMITERS]
    # Whitespace is tried last and in reverse order, since a title line may contain the tokens x and y.
    candidates += [(number, line, WHITESPACE) for number, line in reversed(numbered_lines)]
    hint = ""
    for number, line, delimiter in candidates:
        columns = _parse_header_line(line, delimiter)
        axes = [column for column in columns if column.name in ("x", "y")]
        if {column.name for column in axes if column.unit in METRES} == {"x", "y"}:
            return _Header(number, delimiter, columns)
        if invalid_axis := next((column for column in axes if column.unit not in METRES), None):
            hint = hint or f"; row {number} has '{invalid_axis.title}', in another unit"
    if not hint and any(GEOGRAPHIC_TITLE.search(line.replace("_", " ")) for line in lines):
        hint = f"; if these are latitudes and longitudes, {PROJECTION_HINT}"
    raise ValueError(f"no header row names the columns x and y (in metres){hint}")


def _parse_header_line(line: str, delimiter: str) -> list[Column]:
    """Return the columns that `line` names, ignoring the '#' prefix that `numpy.savetxt` writes."""
    if delimiter == WHITESPACE or not re.match(rf"#\s*{re.escape(delimiter)}", line):
        line = line.removeprefix("#")
    _, titles = next(_iterate_records([line], delimiter, strict=False))
    while titles and not titles[-1]:
        titles.pop()
    return [parse_title(title, index) for index, title in enumerate(titles)]
