"""The scenario of a checkpoint or trajectory as a layer of settings, with notes on what does not apply."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import flockwise
from flockwise.runtime.errors import FlockwiseError
from flockwise.runtime.progress import console
from flockwise.scenarios.task import Task

SIZE_FIELDS = ("agents", "steps", "dimensions")
AGENT_COUNT_FIELDS = {"agents", "layout"}


def restore_scenario(checkpoint: "flockwise.Checkpoint", changes: Mapping[str, Any]) -> Task:
    """Return the scenario of `checkpoint` with the input files that exist and are compatible with `changes`.

    `changes` are the field values that the caller will apply to the result.
    """
    file_fields = []
    for field, path in checkpoint.files.items():
        if field in changes:
            continue
        if not Path(path).expanduser().is_file():
            console.print(f"The checkpoint's {field} '{path}' does not exist, and is ignored.")
        elif not _is_file_compatible(checkpoint.scenario, changes, field, path):
            console.print(f"The checkpoint's {field} '{path}' has another agent count, and is ignored.")
        else:
            file_fields.append(field)
    return checkpoint.restore_scenario(file_fields)


def report_dropped_settings(
    stored: Task, files: Mapping[str, str], source: str, replaced_fields: Collection[str]
) -> None:
    """Print the non-default settings and input `files` of `stored`, except for the `replaced_fields`.

    `source` names the checkpoint or trajectory whose scenario the command replaces with another.
    """
    derived_fields = set(stored.derived_fields).difference(SIZE_FIELDS)
    values = stored.model_dump(exclude_defaults=True, exclude=derived_fields)
    # An explicit value differs from a derived one, even if it equals the field's default.
    explicit_fields = set(stored.derivable_fields).difference(stored.derived_fields, SIZE_FIELDS)
    values |= stored.model_dump(include=explicit_fields) | dict(files)
    if dropped := [f"{field}={value}" for field, value in values.items() if field not in replaced_fields]:
        console.print(
            f"The selected scenario does not inherit these settings of '{source}': {', '.join(dropped)}"
        )


def _is_file_compatible(scenario: Task, changes: Mapping[str, Any], field: str, path: str) -> bool:
    """Return whether setting `field` to `path` preserves the agent count of `scenario` with `changes`."""
    if AGENT_COUNT_FIELDS.isdisjoint(changes):
        return True
    agent_count = scenario.replace(**changes).agents
    try:
        return scenario.replace(**changes, **{field: path}).agents == agent_count
    except FlockwiseError:
        return False
