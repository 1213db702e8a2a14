"""The embedded SQLite store: atomic creation, and repair of artifact paths after its directory has moved."""

import sqlite3
from contextlib import closing
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.utils.file_utils import local_file_uri_to_path
from mlflow.utils.uri import is_local_uri

from flockwise.runtime.files import stage_file
from flockwise.tracking.store_calls import NotFoundError

DEFAULT_DATABASE = Path("mlflow.db")
ARTIFACT_ROOT_NAME = "mlruns"
LOCK_TIMEOUT_SECONDS = 60


def format_sqlite_uri(database_path: Path) -> str:
    """Return the SQLAlchemy URI of `database_path`, with "%" and "?" escaped."""
    return "sqlite:///" + database_path.absolute().as_posix().replace("%", "%25").replace("?", "%3F")


def get_artifact_root(database_path: Path) -> Path:
    """Return the absolute path of `mlruns` in the directory of `database_path`."""
    return database_path.absolute().parent / ARTIFACT_ROOT_NAME


def parse_local_path(artifact_uri: str) -> Path | None:
    """Return the file system path of `artifact_uri`, or None if the URI is remote."""
    if not is_local_uri(artifact_uri, is_tracking_or_registry_uri=False):
        return None
    return Path(local_file_uri_to_path(artifact_uri))


def ensure_database(database_path: Path, create: bool) -> None:
    """Create `database_path` if it is missing, or raise `NotFoundError` if `create` is false.

    MLflow's schema creation is neither atomic nor safe between processes, so it runs on a temporary file,
    under a lock.
    """
    if database_path.exists():
        return
    if not create:
        raise NotFoundError(f"there are no runs here yet: {database_path} does not exist")
    with FileLock(f"{database_path}.lock"):
        if not database_path.exists():
            with stage_file(database_path) as temporary_path:
                MlflowClient(format_sqlite_uri(temporary_path)).search_experiments()


def relocate_artifacts(database_path: Path) -> None:
    """Update the artifact URIs of each experiment that has moved together with `database_path`.

    MLflow stores absolute paths and has no API to change them, so this writes to its tables.
    """
    artifact_root = get_artifact_root(database_path)
    with closing(sqlite3.connect(database_path, timeout=LOCK_TIMEOUT_SECONDS)) as connection, connection:
        rows = connection.execute("SELECT experiment_id, artifact_location FROM experiments").fetchall()
        for experiment_id, location in rows:
            if old_directory := parse_local_path(location):
                _relocate_experiment(connection, experiment_id, old_directory, artifact_root)


def _relocate_experiment(
    connection: sqlite3.Connection, experiment_id: int, old_directory: Path, new_root: Path
) -> None:
    """Point `experiment_id` and its runs at `new_root`, if their artifacts have moved there."""
    # By default MLflow creates a subdirectory for each experiment.
    old_root = old_directory.parent if old_directory.name == str(experiment_id) else old_directory
    new_directory = new_root / old_directory.relative_to(old_root)
    if old_root.name != ARTIFACT_ROOT_NAME or old_directory == new_directory:
        return
    rows = connection.execute("SELECT run_uuid FROM runs WHERE experiment_id = ?", [experiment_id])
    run_ids = [run_id for (run_id,) in rows]
    moved_ids = {run_id for run_id in run_ids if (new_directory / run_id).is_dir()}
    if not moved_ids and (run_ids or old_root.parent.exists()):
        return
    connection.execute(
        "UPDATE experiments SET artifact_location = ? WHERE experiment_id = ?",
        [new_directory.as_uri(), experiment_id],
    )
    for run_id in run_ids:
        if run_id in moved_ids or not (old_directory / run_id).is_dir():
            artifact_uri = (new_directory / run_id / "artifacts").as_uri()
            connection.execute("UPDATE runs SET artifact_uri = ? WHERE run_uuid = ?", [artifact_uri, run_id])
