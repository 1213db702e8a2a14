"""Migrations from earlier file formats.

Format 2 adds a scenario's conditions, and stores the training state under other callback keys. Format 3 lists
the scenario's derived fields. Format 4 adds routes, headings, buildings and the `version` of `adaptive`.
"""

from typing import Any

from flockwise.checkpoints.input_files import build_scenario_without_files
from flockwise.config.models import GRNN_FORMAT_1
from flockwise.config.registry import SCENARIOS
from flockwise.world.ray_coverage import MIN_RAY_COUNT
from flockwise.world.resolution import DERIVED_KEY


def upgrade_specs(record: dict[str, Any], version: int) -> dict[str, Any]:
    """Return `record`, a checkpoint header or run plan of format `version`, in the current format."""
    if version < 2:
        # Format 1 did not read a layout's z column, so the scenario stays 2-D.
        scenario = {"dimensions": 2} | record["scenario"]
        model = GRNN_FORMAT_1 | record["model"] if record["model"].get("name") == "grnn" else record["model"]
        record = record | {"scenario": scenario, "model": model}
    if version < 3:
        record = record | {"scenario": upgrade_scenario(record["scenario"])}
    if version < 4:
        record = record | {"scenario": disable_routing(record["scenario"])}
    if record["model"].get("name") == "adaptive":  # a file without a version predates version 2
        record = record | {"model": {"version": 1} | record["model"]}
    return record


def disable_routing(spec: dict[str, Any]) -> dict[str, Any]:
    """Return the scenario `spec` of format 3 in format 4, in which a `map` would turn `routing` on."""
    if not spec.get("map") or "routing" not in SCENARIOS.load(spec.get("name")).model_fields:
        return spec
    return spec | {
        "routing": False,
        DERIVED_KEY: [field for field in spec[DERIVED_KEY] if field != "routing"],
    }


def upgrade_scenario(spec: dict[str, Any]) -> dict[str, Any]:
    """Return the scenario `spec` of format 1 or 2 in format 3.

    A field is marked as derived if its stored value equals the derived value.
    """
    if spec.get("guard") and 0 < spec.get("rays", 0) < MIN_RAY_COUNT:  # the old guard did not use the rays
        spec = spec | {"rays": MIN_RAY_COUNT}
    scenario = build_scenario_without_files(spec)
    derived_fields = [
        field
        for field in scenario.derivable_fields
        if getattr(scenario, field) == getattr(scenario, f"derive_{field}")()
    ]
    return spec | {DERIVED_KEY: derived_fields}


def upgrade_training_state(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Return the Lightning `checkpoint` with the callback states of format 1 under their current keys."""
    if "SwarmData" not in checkpoint:
        return checkpoint
    callbacks = {
        "RunProgress": checkpoint["callbacks"]["Validation"],
        "DaggerIterations": {"snapshots": checkpoint["SwarmData"]["pilots"]},
    }
    return checkpoint | {"callbacks": callbacks}
