"""Loading a checkpoint from a source string: a file path, a pretrained policy or a tracked run."""

import tempfile
from pathlib import Path

from flockwise.checkpoints.checkpoint import Checkpoint, read_checkpoint
from flockwise.controllers.policy import Policy
from flockwise.runtime.errors import create_unknown_name_error
from flockwise.runtime.files import require_file
from flockwise.runtime.progress import console
from flockwise.scenarios.task import Task

BEST_CHECKPOINT = "best.ckpt"
LAST_CHECKPOINT = "last.ckpt"
PRETRAINED_DIRECTORY = Path(__file__).parents[1] / "pretrained"


def load_policy(source: str | Path, scenario: Task | None = None) -> Policy:
    """Load a checkpoint and build its policy.

    Args:
        source: The checkpoint, in any form that `load_checkpoint` accepts.
        scenario: The scenario to run the policy in. By default, the scenario that it was trained in.

    Returns:
        The policy with the checkpoint's weights, on the CPU.

    Raises:
        FlockwiseError: If `source` cannot be loaded, or its policy is incompatible with `scenario`.
    """
    return load_checkpoint(source).policy(scenario)


def load_checkpoint(source: str | Path) -> Checkpoint:
    """Load a checkpoint from a file, from the package or from MLflow.

    Args:
        source: One of these forms:

            - the path of a `.ckpt` file;
            - `pretrained:<scenario>`, a policy that is installed with flockwise;
            - `runs:/<run id>`, the best checkpoint of an MLflow run;
            - `runs:/<run id>/checkpoints/last.ckpt`, the last checkpoint of an MLflow run;
            - `latest:<scenario>`, the best checkpoint of the newest finished run in that scenario.

    Returns:
        The checkpoint, migrated to the current format.

    Raises:
        FlockwiseError: If `source` does not exist or is not a valid checkpoint, or if MLflow fails.
    """
    source = str(source)
    scheme, _, location = resolve_latest(source).partition(":")
    if scheme == "pretrained":
        return read_checkpoint(_find_pretrained_file(location), source)
    if scheme == "runs":
        with tempfile.TemporaryDirectory() as directory:
            return read_checkpoint(_download_checkpoint(location, directory), source)
    return read_checkpoint(require_file(source, "checkpoint"), source)


def resolve_latest(source: str) -> str:
    """Convert `latest:<scenario>` to `runs:/<run id>` and print the run. Return another `source` as is."""
    if not source.startswith("latest:"):
        return source
    from flockwise.tracking.store import Store  # MLflow takes seconds to import

    info = Store(create=False).find_latest_run(source.removeprefix("latest:")).info
    console.print(f"{source} is run {info.run_name} ({info.run_id})")
    return f"runs:/{info.run_id}"


def _find_pretrained_file(name: str) -> Path:
    paths = {path.stem: path for path in sorted(PRETRAINED_DIRECTORY.glob("*.ckpt"))}
    if name not in paths:
        raise create_unknown_name_error("pretrained policy", name, paths)
    return paths[name]


def _download_checkpoint(location: str, directory: str) -> Path:
    """Download `location`, which is `/<run id>` with an optional artifact path, into `directory`."""
    from flockwise.tracking.store import Store  # MLflow takes seconds to import

    run_id, _, artifact = location.strip("/").partition("/")
    run = Store(create=False).get_run(run_id)
    return run.download_checkpoint(artifact.removeprefix("checkpoints/") or BEST_CHECKPOINT, directory)
