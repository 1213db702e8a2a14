"""Validation of the overrides given with `resume=`, which may only repeat the run's settings."""

from pathlib import Path

from flockwise.cli.config import Config
from flockwise.cli.factories import create_plan
from flockwise.runtime.errors import FlockwiseError
from flockwise.tracking.run_directory import add_origin_to_errors, read_record
from flockwise.tracking.store import Store
from flockwise.tracking.tracked_run import flatten_settings
from flockwise.world.resolution import DERIVED_KEY


def check_resume_overrides(config: Config, run_directory: Path) -> None:
    """Raise `FlockwiseError` if an override in `config` differs from the run in `run_directory`."""
    with add_origin_to_errors(run_directory):
        plan, run_id, _ = read_record(run_directory)
        name = config["name"] and Store(create=False).get_run(run_id).fetch_snapshot().info.run_name
    if name != config["name"]:
        raise FlockwiseError(f"the run in '{run_directory}' has name={name}; leave out name=")
    if config["out"] and Path(config["out"]).expanduser().resolve() != run_directory.resolve():
        raise FlockwiseError(f"out={config['out']} differs from resume={run_directory}; remove out=")

    stored = flatten_settings(plan.to_spec())
    del stored[f"scenario.{DERIVED_KEY}"]  # only values are compared, whether explicit or derived
    if "experiment" in config.overrides:
        requested, keys = flatten_settings(create_plan(config).to_spec()), list(stored)
    else:
        requested = flatten_settings(config.values)
        keys = [key for key in config.overrides if key in stored or key.partition(".")[0] in stored]
    if stored["init_from"] and str(config["init_from"]).startswith("latest:"):
        requested["init_from"] = stored["init_from"]  # `latest:` was resolved when the run started
    for key in keys:
        if requested.get(key) != stored.get(key):
            raise FlockwiseError(
                f"the run in '{run_directory}' has {key}={stored.get(key)}; to change it, use init_from="
            )
