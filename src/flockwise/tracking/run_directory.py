"""The run directory: its lock, and the record `run.json` from which a run is resumed."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from flockwise.checkpoints.archives import require_known_format
from flockwise.checkpoints.checkpoint import Checkpoint
from flockwise.checkpoints.fingerprints import compute_scenario_digest
from flockwise.checkpoints.input_files import get_input_files
from flockwise.checkpoints.migrations import upgrade_specs
from flockwise.runtime.errors import FlockwiseError
from flockwise.runtime.files import require_replaceable, write_bytes
from flockwise.tracking.plan import Plan
from flockwise.tracking.sources import LAST_CHECKPOINT, load_checkpoint
from flockwise.tracking.store_calls import NotFoundError, remove_credentials
from flockwise.tracking.tracked_run import TrackedRun

FORMAT_VERSION = 4
RECORD_FILE = "run.json"
INITIAL_CHECKPOINT = ".start.ckpt"
RESULT_FILES = ("test.csv", "cost.png", "velocities.png", "paths.png")


class RunRecord(NamedTuple):
    """The inputs of a run, as stored in its directory."""

    plan: Plan
    run_id: str
    initial_checkpoint: Checkpoint | None


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create `directory` and hold its lock, which the operating system releases if the process dies."""
    with ExitStack() as stack:
        try:
            directory.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(directory / ".lock", timeout=0))
        except Timeout:
            raise FlockwiseError(f"another training is running in '{directory}'") from None
        except OSError as error:
            raise FlockwiseError(f"cannot write to '{directory}': {error.strerror}") from None
        yield


def check_directory_is_unused(directory: Path) -> None:
    """Raise `FlockwiseError` if `directory` contains a run, or a user's file that a run would overwrite."""
    if (directory / RECORD_FILE).exists() or any(directory.glob("[!.]*.ckpt")):
        raise FlockwiseError(
            f"'{directory}' already holds a run; choose another out=, or continue it with resume="
        )
    for name in RESULT_FILES:
        require_replaceable(directory / name)


def write_record(directory: Path, plan: Plan, run: TrackedRun, initial_checkpoint: Checkpoint | None) -> None:
    """Write `run.json` to `directory`, with a copy of `initial_checkpoint`, whose source may change."""
    if initial_checkpoint:
        initial_checkpoint.save(directory / INITIAL_CHECKPOINT)
    record = {
        "format_version": FORMAT_VERSION,
        "run_id": run.run_id,
        "directory": str(Path.cwd()),
        "store": remove_credentials(run.uri).partition("?")[0],
        "task": compute_scenario_digest(plan.scenario),
        "plan": plan.to_spec(),
    }
    write_bytes(directory / RECORD_FILE, json.dumps(record, indent=2).encode())


def read_record(directory: Path) -> RunRecord:
    """Read the record in `directory`. Raise `FlockwiseError` if it is invalid or an input file changed."""
    path = directory / RECORD_FILE
    if not path.is_file():
        raise FlockwiseError(f"there is no run to resume in '{directory}'; start one with out=")
    try:
        record = json.loads(path.read_bytes())
        require_known_format(record["format_version"], FORMAT_VERSION, f"'{directory}'")
        plan = Plan.from_spec(upgrade_specs(record["plan"], record["format_version"]))
        input_files = get_input_files(plan.scenario)
        if input_files and compute_scenario_digest(plan.scenario) != record["task"]:
            description = " or ".join(f"{field} '{file}'" for field, file in input_files.items())
            raise FlockwiseError(f"{description} has changed since the run in '{directory}' began")
        initial_checkpoint = load_checkpoint(directory / INITIAL_CHECKPOINT) if plan.init_from else None
        return RunRecord(plan, str(record["run_id"]), initial_checkpoint)
    except (LookupError, TypeError, ValueError):
        raise FlockwiseError(f"'{path}' is damaged, or not a flockwise run record") from None


@contextmanager
def add_origin_to_errors(directory: Path) -> Iterator[None]:
    """Append the original working directory and store of the run in `directory` to a `FlockwiseError`.

    The default store and the paths of input files are relative to that working directory.
    """
    try:
        yield
    except FlockwiseError as error:
        try:
            record = dict(json.loads((directory / RECORD_FILE).read_bytes()))
        except (OSError, TypeError, ValueError):
            raise error from None
        advice = _format_origin(record)
        last_checkpoint = directory / LAST_CHECKPOINT
        if isinstance(error, NotFoundError) and last_checkpoint.exists():
            advice += f". If it was permanently deleted, init_from={last_checkpoint} starts a new run from it"
        raise FlockwiseError(f"{error}; {advice}") from None


def _format_origin(record: dict[str, Any]) -> str:
    if "directory" not in record:  # older records lack it
        return "resume a run in the directory where it began, with the same MLFLOW_TRACKING_URI"
    origin = f"the run began in '{record['directory']}', with the store {record.get('store')}"
    return origin if record["directory"] == str(Path.cwd()) else f"{origin}: resume it from there"
