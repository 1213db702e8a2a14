"""Validation of the columns that a reader does not use.

No list can contain every spelling of a height or an angle. A numeric column is therefore rejected by default,
and the token sets are mostly allowlists: a missing token causes an error, not an incorrect geometry.
"""

import re
from collections.abc import Iterable, Sequence

from flockwise.readers.column_titles import GEOMETRIC_UNITS, METRES, RADIANS, Column
from flockwise.readers.table import NUMBER, Table


def _split_tokens(text: str) -> frozenset[str]:
    return frozenset(text.split())


# A title with one of these is an annotation, whatever its other tokens: "note_height", "x_error".
COMMENT_TOKENS = _split_tokens(
    "note comment remark description error err accuracy precision uncertainty sigma std stddev variance"
)
# A title with one of these is an annotation, unless it also has a geometric token.
ANNOTATION_TOKENS = _split_tokens("""
    id uid uuid fid objectid idx index no nr num number count serial sn key code name label title unnamed
    order seq sequence rank priority role class category type kind version firmware fw revision status state
    mode flag health material battery batt bat vbat charge soc voltage volt power energy fuel capacity mass
    weight kg mah ah wh temperature temp humidity pressure friction density cost price score confidence
    probability quality percent pct channel address addr uri url ip mac port frequency freq rate rssi snr
    signal range colour color rgb opacity brightness intensity time timestamp stamp date year age hour minute
    sec delay duration cycle seed lat latitude lon lng longitude satellite hdop
""")
# These are annotations only as a whole title: "drone" numbers the drones, but "drone_hgt" is a height.
ENTITY_TOKENS = _split_tokens("""
    robot agent drone uav vehicle cf crazyflie node unit point goal waypoint obstacle object item wall n tag
    row slot group team squad swarm fleet cluster leader model owner operator pilot task mission job zone room
    site payload load current radio sensor led red green blue second
""")
NON_GEOMETRIC_UNITS = _split_tokens("% v mv a ma mah ah wh w kw g kg lb s ms min h hz mhz ghz db dbm °c °f k")

HEIGHT_TOKENS = _split_tokens(
    "z h height altitude alt elevation elev agl floor storey ceiling top bottom zmin zmax dz"
)
ROTATION_TOKENS = _split_tokens("""
    yaw pitch roll angle heading bearing azimuth orientation rotation rot rotated direction facing tilt theta
    phi psi quaternion quat q qx qy qz qw
""")
MOTION_TOKENS = _split_tokens("speed velocity vel vx vy vz acceleration accel t frame step")
ANCHOR_TOKENS = _split_tokens("anchor origin pivot corner align alignment geometry wkt polygon vertices")
GEOMETRIC_TOKENS = (HEIGHT_TOKENS | ROTATION_TOKENS | ANCHOR_TOKENS) | _split_tokens("""
    x y dx dy size length width depth thickness radius diameter extent half scale offset shift margin padding
    inflation clearance
""")
UNIT_VALUE_TOKENS = _split_tokens("scale qw")  # their neutral value is 1 instead of 0
SWITCH_TOKENS = _split_tokens("enabled enable active")
FALSE_CELLS = _split_tokens("0 false no n off")
UNCONVERTED_UNITS = GEOMETRIC_UNITS.difference(METRES, RADIANS)

# The non-numeric characters of a cell such as "1.5 m", "-pi/2", "2 x 3" or "[0, 0, 0.7, 0.7]".
NUMBER_AFFIX = re.compile(rf"[\s,;×*~()\[\]'\"°+-]|(?:{'|'.join(GEOMETRIC_UNITS)}|x)(?![a-z])")
PI = re.compile(r"(?:pi|π)/?")
DATE_OR_ADDRESS = re.compile(r"\d+([-.])\d+\1\d+")


def validate_point_columns(table: Table, read_columns: Iterable[Column | None], z_is_known: bool) -> None:
    """Raise `ValueError` for an unread column that may change the points of a layout or goals file.

    If `z_is_known`, no unread column can be a missing coordinate.
    """

    def can_change_points(column: Column) -> bool:
        if _has_token(column, ROTATION_TOKENS | MOTION_TOKENS):  # a point has no orientation
            return False
        if z_is_known:
            return _has_token(column, GEOMETRIC_TOKENS - HEIGHT_TOKENS)
        return not _is_annotation(table, column)

    for column in _list_unread_columns(table, read_columns):
        _validate_modifier(table, column)
        if can_change_points(column):
            _reject_cells(table, column, _find_quantities(table, column), "x, y and z, in metres")


def validate_heading_columns(table: Table) -> None:
    """Raise `ValueError` for a column that may hold the headings, in a layout without the column `yaw`."""
    for column in _list_unread_columns(table, ()):
        if _has_token(column, ROTATION_TOKENS):
            _reject_cells(table, column, set(table.get_cells(column)) - {""}, "x, y and yaw")


def validate_map_columns(
    table: Table, read_columns: Iterable[Column | None], is_box: Sequence[bool], flat: bool
) -> None:
    """Raise `ValueError` for an unread column that may change an obstacle. `flat` permits heights."""
    expected = "x, y, z (the centre), radius, size_x, size_y, size_z and yaw (about z, from x toward y)"
    for column in _list_unread_columns(table, read_columns):
        _validate_modifier(table, column)
        is_rotation = _has_token(column, ROTATION_TOKENS)
        if _is_annotation(table, column) or (flat and not is_rotation and _has_token(column, HEIGHT_TOKENS)):
            continue
        cells = _find_quantities(table, column)
        if is_rotation or _has_token(column, ANCHOR_TOKENS):  # also as text: "vertical", "corner"
            cells |= {text for text in table.get_cells(column) if not _parse_numbers(text)}
            cells -= {text for text in cells if text.lower() in ("", "-", "none", "centre", "center")}
        _reject_cells(table, column, cells, expected, is_box if is_rotation else None)


def _list_unread_columns(table: Table, read_columns: Iterable[Column | None]) -> list[Column]:
    used_columns = set(read_columns)
    return [
        column
        for column in table.columns
        if column not in used_columns and not _has_token(column, COMMENT_TOKENS)
    ]


def _is_listed(token: str, tokens: frozenset[str]) -> bool:
    """Return whether `tokens` has `token` or its singular."""
    return token in tokens or (len(token) > 3 and token.removesuffix("s") in tokens)


def _has_token(column: Column, tokens: frozenset[str]) -> bool:
    return any(_is_listed(token, tokens) for token in column.tokens)


def _is_annotation(table: Table, column: Column) -> bool:
    if _has_token(column, GEOMETRIC_TOKENS):
        return False
    if not column.tokens and not column.unit:  # "#", or the unnamed index that pandas writes
        texts = table.get_cells(column)
        return all(map(str.isdecimal, texts)) and len(set(texts)) == len(texts)
    return (
        _has_token(column, ANNOTATION_TOKENS | SWITCH_TOKENS)
        or (not column.unit and all(_is_listed(token, ENTITY_TOKENS) for token in column.tokens))
        or column.unit in NON_GEOMETRIC_UNITS
    )


def _parse_numbers(text: str) -> list[float]:
    """Return the numbers in a cell, if it has nothing else but punctuation and units of length or angle."""
    text = PI.sub(" 3.14 ", text.lower().replace("−", "-"))
    if DATE_OR_ADDRESS.match(text) or NUMBER_AFFIX.sub("", NUMBER.sub(" ", text)):
        return []
    return [float(match[0].replace(",", ".")) for match in NUMBER.finditer(text)]


def _find_quantities(table: Table, column: Column) -> set[str]:
    """Return the cells of `column` that contain a number other than the column's neutral value."""
    is_factor = _has_token(column, UNIT_VALUE_TOKENS) or ("w" in column.tokens and len(column.tokens) > 1)
    neutral_value = 1 if is_factor else 0
    return {text for text in set(table.get_cells(column)) if set(_parse_numbers(text)) - {neutral_value}}


def _validate_modifier(table: Table, column: Column) -> None:
    """Raise `ValueError` for a column that gives the other cells another unit, or that disables rows."""
    cells = {text.lower() for text in table.get_cells(column)} - {""}
    if _has_token(column, SWITCH_TOKENS):
        invalid_cells, hint = cells & FALSE_CELLS, "every row is used; remove the disabled rows"
    elif cells <= GEOMETRIC_UNITS or _has_token(column, frozenset({"unit"})):
        invalid_cells = cells & UNCONVERTED_UNITS
        hint = "lengths must be in metres, and a yaw in degrees needs the title 'yaw (deg)'"
    else:
        return
    for row, text in zip(table.row_numbers, table.get_cells(column), strict=True):
        if text.lower() in invalid_cells:
            raise ValueError(
                f"row {row}: column '{column.title}' is '{text}', but {hint}. {_describe_opt_out(column)}"
            )


def _reject_cells(
    table: Table, column: Column, cells: set[str], expected: str, row_mask: Sequence[bool] | None = None
) -> None:
    """Raise `ValueError` for the first row that has one of `cells`, among those of `row_mask`."""
    for index, text in enumerate(table.get_cells(column)):
        if text in cells and (row_mask is None or row_mask[index]):
            number = column.cell_index + 1
            label = f"'{column.title}'" if column.title else f"{number}, which has no title,"
            raise ValueError(
                f"row {table.row_numbers[index]}: column {label} is not read, but its '{text:.40}' "
                f"may change the geometry; the columns read are {expected}. {_describe_opt_out(column)}"
            )


def _describe_opt_out(column: Column) -> str:
    return f"To keep it as an annotation, name it '{f'note {column.title}'.strip()}'"
