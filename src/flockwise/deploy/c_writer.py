"""Output of a traced step as C99 source and a header, rendered from templates."""

import re
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2
import onnx

from flockwise.deploy.c_codegen import generate_function
from flockwise.deploy.capacity import Capacity
from flockwise.deploy.datasheet import Datasheet, list_packet_vectors
from flockwise.deploy.graph import specialize_shapes, trace_guard_pass
from flockwise.deploy.guard_pass import CHUNK_ROW_COUNT, PASS_COUNT
from flockwise.deploy.memory import Status
from flockwise.deploy.robot import Robot
from flockwise.deploy.rows import OUT_OF_RANGE_OFFSET, RANGE_TOLERANCE
from flockwise.runtime.errors import FlockwiseError
from flockwise.runtime.files import stage_file
from flockwise.runtime.provenance import GENERATOR_MARKER

COMMENT_WIDTH = 104
IDENTIFIER_PATTERN = re.compile(r"[A-Za-z]\w*", re.ASCII)
INVALID_INCLUDE_PATTERN = re.compile(r"""["'\\\x00-\x1f]|\?\?""")
C_KEYWORDS = """
    auto bool break case char const continue default do double else enum extern false float for goto if inline
    int long register restrict return short signed sizeof static struct switch true typedef union unsigned
    void volatile while
"""
RESERVED_FIELDS = "neighbours neighbour_count bodies body_count obstacle_count"


def check_c_names(robot: Robot, path: Path) -> None:
    """Raise `FlockwiseError` if the name of `path`, or of one of the sensors of `robot`, is invalid in C."""
    if match := INVALID_INCLUDE_PATTERN.search(path.name):
        raise FlockwiseError(f"out={path.name!r}: C cannot include a header with {match[0]!r} in its name")
    for name in robot.schema.sensor_sizes:
        if not IDENTIFIER_PATTERN.fullmatch(name) or name in f"{C_KEYWORDS} {RESERVED_FIELDS}".split():
            raise FlockwiseError(f"{name!r} cannot name an input in C; rename that observation")


def write_c(
    graph: onnx.ModelProto, robot: Robot, capacities: Mapping[str, Capacity], datasheet: Datasheet, path: Path
) -> None:
    """Write `graph`, the trace of `robot`, to `path` and to the header beside it.

    The public C names are prefixed with the stem of `path`, so that one program can link several agents.
    """
    row_counts = {name: capacity.row_count for name, capacity in capacities.items()}
    prefix = re.sub(r"\W", "_", path.stem, flags=re.ASCII)
    header_path = path.with_suffix(".h")
    context = {
        "marker": GENERATOR_MARKER,
        "comment": _format_block_comment(str(datasheet)),
        "header_name": header_path.name,
        "name": prefix if IDENTIFIER_PATTERN.fullmatch(prefix) else f"agent_{prefix}",
        "schema": robot.schema,
        "output_name": robot.dynamics.output_name,
        "output_description": robot.dynamics.output_description,
        "metadata": datasheet.metadata,
        "row_counts": row_counts,
        "packet_vectors": list_packet_vectors(robot),
        "graph": generate_function(specialize_shapes(graph, row_counts), "run_graph", robot.agent.label),
        "guard": _build_guard_context(robot),
        "statuses": Status,
        "out_of_range_offset": OUT_OF_RANGE_OFFSET,
        "range_tolerance": RANGE_TOLERANCE,
    }
    # Neither file is replaced unless both are written.
    with stage_file(path) as temporary_source, stage_file(header_path) as temporary_header:
        temporary_source.write_text(_render_template("agent.c.jinja", context), encoding="utf-8")
        temporary_header.write_text(_render_template("agent.h.jinja", context), encoding="utf-8")


def _build_guard_context(robot: Robot) -> dict[str, Any] | None:
    """Return the template variables for `robot.guard`, or None if there is no guard."""
    if not robot.guard:
        return None
    graph = specialize_shapes(trace_guard_pass(robot), {})
    return {
        # The prefix separates its symbols from those of the main graph, in the same translation unit.
        "function": generate_function(graph, "run_guard_pass", robot.agent.label, symbol_prefix="pass_"),
        "odometry_size": robot.memory_layout.odometry_size,
        "pass_count": PASS_COUNT,
        "chunk_row_count": CHUNK_ROW_COUNT,
        "body_range": robot.guard.reach,
        "obstacle_range": robot.guard.obstacle_reach,
        "has_hit_memory": robot.hit_memory is not None,
    }


def _render_template(name: str, context: Mapping[str, Any]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("flockwise.deploy", "."),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["c_float"] = lambda value: f"{float(value)!r}f"
    return environment.get_template(name).render(context)


def _format_block_comment(text: str) -> str:
    """Return `text` as wrapped ASCII lines of a C block comment, with delimiters and trigraphs escaped."""
    lines = []
    for paragraph in text.splitlines():
        ascii_text = paragraph.replace("±", "+-").encode("unicode_escape").decode()
        escaped_text = re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", ascii_text)
        lines += textwrap.wrap(escaped_text, COMMENT_WIDTH, subsequent_indent="  ")
    return "\n".join(f" * {line}" for line in lines)
