"""Static memory planning for the generated C, so that it fits a microcontroller's RAM.

The generator declares a stack array for each of the graph's hundreds of intermediate values. This module
replaces them with offsets into one static array per C type. A value occupies its range only from the call
that writes it to the last call that reads it. The arithmetic is unchanged.
"""

import math
import re
from collections import defaultdict
from typing import NamedTuple

from flockwise.runtime.errors import FlockwiseError

DECLARATION_PATTERN = re.compile(r"(?P<type>\w+) (?P<name>tmp\w+)(?P<shape>(\[\d+\])+);")
CALL_PATTERN = re.compile(r"node\w+\([\w, ]*\);")
TEMPORARY_PATTERN = re.compile(r"\btmp\w+")


class Temporary(NamedTuple):
    """An intermediate array of `size` elements. Its lifetime is an inclusive range of call indices."""

    name: str
    size: int
    first_use: int
    last_use: int


def allocate_workspace(body: str) -> str:
    """Return the generated function's `body` with its stack arrays replaced by static workspaces."""
    sizes_by_type, calls = _parse_body(body)
    uses = defaultdict(list)
    for call_index, call in enumerate(calls):
        for name in TEMPORARY_PATTERN.findall(call):
            uses[name].append(call_index)

    lines = []
    addresses: dict[str, str] = {}
    for c_type, sizes in sizes_by_type.items():
        offsets = _assign_offsets(
            [Temporary(name, size, uses[name][0], uses[name][-1]) for name, size in sizes.items()]
        )
        length = max(offset + temporary.size for temporary, offset in offsets.items())
        lines.append(f"static {c_type} workspace_{c_type}[{length}];")
        for temporary, offset in offsets.items():
            addresses[temporary.name] = f"(void *)&workspace_{c_type}[{offset}]"
    lines += [TEMPORARY_PATTERN.sub(lambda match: addresses[match[0]], call) for call in calls]
    return "".join(f"    {line}\n" for line in lines)


def _parse_body(body: str) -> tuple[dict[str, dict[str, int]], list[str]]:
    """Return the sizes of the arrays that `body` declares, by C type and name, and its call statements."""
    sizes_by_type: dict[str, dict[str, int]] = defaultdict(dict)
    calls = []
    for line in filter(None, map(str.strip, body.splitlines())):
        if declaration := DECLARATION_PATTERN.fullmatch(line):
            shape = map(int, re.findall(r"\d+", declaration["shape"]))
            sizes_by_type[declaration["type"]][declaration["name"]] = math.prod(shape)
        elif CALL_PATTERN.fullmatch(line):
            calls.append(line)
        else:
            raise FlockwiseError(f"the C generator emitted an unsupported statement: {line:.80}")
    return sizes_by_type, calls


def _assign_offsets(temporaries: list[Temporary]) -> dict[Temporary, int]:
    """Return an offset for each of `temporaries`, by first-fit allocation in order of decreasing size."""
    offsets: dict[Temporary, int] = {}
    for temporary in sorted(temporaries, key=lambda temporary: -temporary.size):
        occupied_ranges = sorted(
            (start, start + other.size)
            for other, start in offsets.items()
            if other.first_use <= temporary.last_use and temporary.first_use <= other.last_use
        )
        offset = 0
        for start, end in occupied_ranges:
            if offset + temporary.size <= start:
                break
            offset = max(offset, end)
        offsets[temporary] = offset
    return offsets
