"""The input files that a scenario's settings name, such as its layout, and their digests."""

import hashlib
from collections.abc import Mapping
from typing import Any

from flockwise.config.registry import SCENARIOS
from flockwise.config.scenarios import WorldSettings
from flockwise.readers.nav2 import list_file_parts
from flockwise.runtime.errors import FlockwiseError
from flockwise.runtime.files import require_file
from flockwise.scenarios.task import Task


def get_input_files(scenario: WorldSettings) -> dict[str, str]:
    """Return the path of each input file that `scenario` sets, by field name."""
    return {field: str(path) for field in scenario.input_files if (path := getattr(scenario, field))}


def create_unset_file_settings(scenario: WorldSettings | type[WorldSettings]) -> dict[str, None]:
    """Return settings that set each input file field of `scenario` to None."""
    return dict.fromkeys(scenario.input_files)


def build_scenario_without_files(spec: dict[str, Any]) -> Task:
    """Build the scenario `spec` with its input files unset, so that they need not exist."""
    return SCENARIOS.build(spec | create_unset_file_settings(SCENARIOS.load(spec.get("name"))))


def compute_file_digests(files: Mapping[str, str]) -> dict[str, str]:
    """Return the SHA-256 digest of each path in `files`, with any image that it names, by field name."""
    return {
        field: hashlib.sha256(
            b"".join(require_file(part, field).read_bytes() for part in list_file_parts(path, field))
        ).hexdigest()
        for field, path in files.items()
    }


def require_unchanged_files(
    files: Mapping[str, str], expected_digests: Mapping[str, str], event: str
) -> None:
    """Raise `FlockwiseError` if a file differs from its entry in `expected_digests`, recorded at `event`.

    A file without an entry is accepted, because format 1 recorded no digests.
    """
    for field, digest in compute_file_digests(files).items():
        if expected_digests.get(field, digest) != digest:
            raise FlockwiseError(f"{field} '{files[field]}' has changed since {event}")
