"""Creating and searching runs in the MLflow store. Every failure is raised as a `FlockwiseError`."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import LifecycleStage, Run
from mlflow.exceptions import MlflowException
from mlflow.tracking.context.registry import resolve_tags
from sqlalchemy import make_url

from flockwise.config.registry import SCENARIOS
from flockwise.runtime.errors import FlockwiseError
from flockwise.runtime.interruption import defer_signals
from flockwise.tracking.database import (
    DEFAULT_DATABASE,
    ensure_database,
    format_sqlite_uri,
    get_artifact_root,
    relocate_artifacts,
)
from flockwise.tracking.experiments import ExperimentSelector
from flockwise.tracking.store_calls import OutageError, call_store, translate_errors
from flockwise.tracking.tags import PARENT_TAG, VERSION_TAG, select_flockwise_runs
from flockwise.tracking.tracked_run import TrackedRun

EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}  # the default is MLflow's GenAI UI


def check_run_id_variable(run_id: str | None = None) -> None:
    """Raise `FlockwiseError` if `MLFLOW_RUN_ID` is set and differs from `run_id`, the run to log to."""
    if (requested_id := os.environ.get("MLFLOW_RUN_ID")) and requested_id != run_id:
        conflict = f"resume= continues run {run_id}" if run_id else "flockwise creates a new run"
        raise FlockwiseError(f"MLFLOW_RUN_ID={requested_id} is set, but {conflict}; unset it")


class Store:
    """The store at `MLFLOW_TRACKING_URI`, or else `mlflow.db` in the working directory.

    New runs and searches use the experiment that `ExperimentSelector` resolves. A missing SQLite database is
    created if `create` is true, and raises `NotFoundError` otherwise.
    """

    def __init__(self, create: bool = True) -> None:
        # `mlflow.set_tracking_uri` sets this variable too.
        self.uri = os.environ.get("MLFLOW_TRACKING_URI") or format_sqlite_uri(DEFAULT_DATABASE)
        self._selector = ExperimentSelector.from_environment()
        self._artifact_location = None
        with translate_errors(self.uri):
            if self.uri.startswith("sqlite:"):
                database_path = Path(make_url(self.uri).database or "")
                ensure_database(database_path, create)
                relocate_artifacts(database_path)
                # A URI, because MLflow would decode a "%20" in a plain path.
                self._artifact_location = get_artifact_root(database_path).as_uri()
            self.client = MlflowClient(self.uri)

    @property
    def experiment_name(self) -> str:
        """The name of the selected experiment, which may not exist yet."""
        return self._resolve_experiment()[0]

    def get_or_create_experiment(self) -> str:
        """Return the id of the selected experiment, creating the experiment if necessary."""
        name, experiment_id = self._resolve_experiment()
        return experiment_id or call_store(self.uri, lambda: self._create_experiment(name))

    def start_run(self, name: str, tags: Mapping[str, str]) -> TrackedRun:
        """Create a run with `name` and `tags` in the selected experiment."""
        check_run_id_variable()
        experiment_id = self.get_or_create_experiment()
        tags = {**tags, VERSION_TAG: version("flockwise")}
        run = call_store(
            self.uri, lambda: self.client.create_run(experiment_id, tags=resolve_tags(tags), run_name=name)
        )
        return TrackedRun(self.uri, run.info.run_id)

    @contextmanager
    def start_parent_run(self, kind: str, name: str) -> Iterator[TrackedRun]:
        """Yield a new run with the tag `kind`. If the block raises, mark its running child runs KILLED."""
        with defer_signals():
            parent = self.start_run(name, {"kind": kind})
            try:
                with parent.track_status():
                    yield parent
            except BaseException:
                with suppress(FlockwiseError):
                    self._terminate_child_runs(parent.run_id)
                raise

    def has_run(self, run_id: str) -> bool:
        """Return whether run `run_id` is in the selected experiment and is not deleted."""
        try:
            info = self.get_run(run_id).fetch_snapshot().info
        except OutageError:
            raise
        except FlockwiseError:
            return False
        is_active = info.lifecycle_stage == LifecycleStage.ACTIVE
        return is_active and info.experiment_id == self._resolve_experiment()[1]

    def get_run(self, run_id: str) -> TrackedRun:
        """Return run `run_id` of any experiment. Raise `NotFoundError` if it does not exist."""
        if not run_id.isalnum():
            raise FlockwiseError(f"'{run_id}' is not an MLflow run id")
        run = TrackedRun(self.uri, run_id)
        run.fetch_snapshot()
        return run

    def search_runs(self, experiment_id: str | None = None, /, **tags: str) -> list[Run]:
        """Return flockwise's runs that have `tags`, newest first, from `experiment_id` if it is given."""
        experiment_id = experiment_id or self._resolve_experiment()[1]
        if experiment_id is None:
            return []
        runs = call_store(self.uri, lambda: self._fetch_all_runs(experiment_id))
        # Filtered on the client, so that no user input is interpolated into a query.
        return [run for run in select_flockwise_runs(runs) if tags.items() <= run.data.tags.items()]

    def search_finished_trainings(self, **tags: str) -> list[Run]:
        """Return the FINISHED training runs that have `tags`, newest first."""
        return [run for run in self.search_runs(kind="training", **tags) if run.info.status == "FINISHED"]

    def find_latest_run(self, scenario_name: str) -> Run:
        """Return the newest FINISHED training run in `scenario_name`, or raise `FlockwiseError`."""
        SCENARIOS.require_name(scenario_name)
        for run in self.search_finished_trainings():
            if run.data.params.get("scenario") == scenario_name:
                return run
        raise FlockwiseError(
            f"no '{scenario_name}' run has finished yet in the experiment '{self.experiment_name}'; "
            f"run: flockwise train scenario={scenario_name}"
        )

    def _terminate_child_runs(self, parent_id: str) -> None:
        for run in self.search_runs(**{PARENT_TAG: parent_id}):
            if run.info.status == "RUNNING":
                TrackedRun(self.uri, run.info.run_id).set_terminated("KILLED")

    def _fetch_all_runs(self, experiment_id: str) -> list[Run]:
        runs: list[Run] = []
        page_token = None
        while True:
            page = self.client.search_runs([experiment_id], page_token=page_token)
            runs += page
            if not (page_token := page.token):
                return runs

    def _resolve_experiment(self) -> tuple[str, str | None]:
        return call_store(self.uri, lambda: self._selector.resolve_experiment(self.client))

    def _create_experiment(self, name: str) -> str:
        try:
            return self.client.create_experiment(name, self._artifact_location, EXPERIMENT_TAGS)
        except MlflowException:  # another process, or a previous attempt, may have created it
            if experiment_id := self._selector.resolve_experiment(self.client)[1]:
                return experiment_id
            raise
