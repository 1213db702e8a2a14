"""Detection of files that flockwise generated, by their content.

A format that supports comments or metadata contains `GENERATOR_MARKER`. The others are identified by their
structure. An ambiguous file counts as the user's, and so does an image of release 0.1.0, which has no marker.
"""

import json
import mmap
import re
import zipfile
from pathlib import Path

GENERATOR_MARKER = "Written by flockwise"
"""The text in the first lines of a generated source file, or in the metadata of an image."""

HEAD_BYTES = 4096
MAX_JSON_BYTES = 2**24
JSON_KEY_SETS = ({"controller", "cost", "agent_steps_per_second"}, {"format_version", "run_id", "plan"})
TRAJECTORY_ENTRIES = {"format_version.npy", "settings.npy", "positions.npy", "velocities.npy"}
TABLE_HEADERS = (
    # The evaluation table, the two comparison tables, and the report's tables.
    rb"seed,episode,cost(,\w+)*,(tracking,energy|components,nearest_distance)(,\w+)*",
    rb"name,controller,cost,cost_ci95,episode_ci95,difference,difference_ci95(,\w+)*,run_ids",
    rb"name,controller,agents,cost,cost_ci95",
    rb"controller,cost,cost_ci95(,safe_fraction|,median_separation|,potential)*",
)
REPORT_HEAD = (
    b'<link rel="icon" href="data:,">\n'
    b"<title>Lab report: distributed learning with graph neural networks</title>"
)
MATPLOTLIB_PDF_HEADER = b"%PDF-1.4\n%\xac\xdc \xab\xba"
# An ONNX file of release 0.1.0 ends with these three metadata entries, in protobuf encoding.
LEGACY_ONNX_METADATA = rb"(?s)\n\x05model\x12.*\n\x0bsample_time\x12.*\n\x08scenario\x12.\w+\Z"


def is_generated_file(path: Path) -> bool:
    """Return whether flockwise generated the existing file `path`, or it is empty and so holds no data."""
    if not path.stat().st_size:
        return True
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        head = content[:HEAD_BYTES]
        if head.startswith(b"PK"):
            return _is_generated_archive(path)
        if head.startswith(b"{"):
            return len(content) <= MAX_JSON_BYTES and _is_generated_json(content[:])
        if head.startswith(b"%PDF"):  # a document that embeds a generated figure also contains the marker
            return head.startswith(MATPLOTLIB_PDF_HEADER) and content.rfind(GENERATOR_MARKER.encode()) >= 0
        if path.suffix.lower() == ".onnx" and re.search(LEGACY_ONNX_METADATA, content[-HEAD_BYTES:]):
            return True
    if path.suffix.lower() == ".html":  # so does a page that embeds a generated SVG
        return REPORT_HEAD in head
    return GENERATOR_MARKER.encode() in head or any(
        re.match(header + rb"\r\n", head) for header in TABLE_HEADERS
    )


def _is_generated_archive(path: Path) -> bool:
    """Return whether the ZIP archive `path` is a trajectory or a checkpoint."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
            if TRAJECTORY_ENTRIES.issubset(names):
                return True
            pickles = (archive.read(name) for name in names if name.endswith("/data.pkl"))
            return any(b"flockwise" in pickled and b"format_version" in pickled for pickled in pickles)
    except zipfile.BadZipFile:
        return False


def _is_generated_json(content: bytes) -> bool:
    """Return whether `content` is an evaluation summary or a run record."""
    try:
        keys = set(json.loads(content))
    except ValueError:
        return False
    return any(required_keys <= keys for required_keys in JSON_KEY_SETS)
