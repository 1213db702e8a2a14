"""Parsing of a column's title into tokens and a unit, so that `Pos-Z [m]`, `posZ` and `z_m` all name `z`."""

import re
import unicodedata
from typing import NamedTuple

METRES = ("", "m", "metre", "metres", "meter", "meters")
RADIANS = ("", "rad", "radian", "radians")
DEGREES = ("deg", "degs", "degree", "degrees", "°")
OTHER_LENGTH_UNITS = (
    *("um", "μm", "mm", "cm", "dm", "km", "in", "inch", "inches", "ft", "foot", "feet", "yd", "px", "pixels"),
    *(prefix + unit for prefix in ("milli", "centi", "kilo") for unit in METRES[2:]),
)
GEOMETRIC_UNITS = frozenset([*METRES, *RADIANS, *DEGREES, *OTHER_LENGTH_UNITS]) - {""}

BRACKETED_UNIT = re.compile(r"(.*?) ?[(\[](.*)[)\]]")
CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
TOKEN = re.compile(r"[^\W\d_]+|\d+|°")

_POSITION = {"pos", "pose", "position", "coord", "coords", "coordinate", "location", "centre", "center"}
_OBSTACLE = {"obstacle", "box", "wall"}
QUALIFIERS = {
    **dict.fromkeys(("x", "y", "z"), _POSITION | _OBSTACLE | {"robot", "agent", "drone"}),
    **dict.fromkeys(("size_x", "size_y", "size_z", "length", "width", "height"), _OBSTACLE),
    "radius": {"obstacle", "sphere", "circle"},
    "yaw": _OBSTACLE | {"angle", "rotation", "rot"},
}
"""For each quantity that is read, the tokens that a title may add without changing its meaning."""


class Column(NamedTuple):
    """A column of a table, with its parsed title."""

    title: str
    """The title as the file has it."""
    name: str
    """The key of `QUALIFIERS` that the title names, or else its tokens joined by underscores."""
    tokens: frozenset[str]
    """The title's tokens, in lower case and without the unit."""
    unit: str
    """The title's unit, in lower case; empty if it has none."""
    cell_index: int
    """The index of the column's cell in a record."""


def parse_title(title: str, cell_index: int) -> Column:
    """Return the column for `title`. Its unit is the text in brackets, or a last token that is a unit."""
    text = unicodedata.normalize("NFKC", title.replace("º", "°"))
    unit = ""
    if match := BRACKETED_UNIT.fullmatch(text):
        text, unit = match[1], match[2].strip().lower().removeprefix("in ")
    tokens = TOKEN.findall(CAMEL_CASE_BOUNDARY.sub(" ", text).lower())
    if not unit and len(tokens) > 1 and tokens[-1] in GEOMETRIC_UNITS:
        unit = tokens.pop()
        if tokens[-1] == "in":  # as in "x in m"
            tokens.pop()
    names = (name for name, optional in QUALIFIERS.items() if set(tokens) - optional == set(name.split("_")))
    return Column(title, next(names, "_".join(tokens)), frozenset(tokens), unit, cell_index)
