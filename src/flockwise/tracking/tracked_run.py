"""Reading and writing one MLflow run. Every failure is raised as a `FlockwiseError`."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import LifecycleStage, Metric, Param, Run, RunTag
from mlflow.environment_variables import MLFLOW_ENABLE_SYSTEM_METRICS_LOGGING
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.system_metrics.system_metrics_monitor import SystemMetricsMonitor
from mlflow.utils.uri import add_databricks_profile_info_to_artifact_uri
from PIL import Image

from flockwise.runtime.errors import FlockwiseError
from flockwise.runtime.interruption import get_received_signal
from flockwise.tracking.experiments import format_restore_advice
from flockwise.tracking.store_calls import OutageError, call_store, translate_errors


def flatten_settings(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the nested `settings` by command-line key, such as `scenario` and `scenario.agents`."""
    flattened: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping):
            flattened |= flatten_settings(value, f"{prefix}{key}.")
        else:
            flattened[prefix[:-1] if prefix and key == "name" else prefix + key] = value
    return flattened


def create_metrics(values: Mapping[str, float], step: int) -> list[Metric]:
    """Return an MLflow metric at `step` for each of the `values` that is not NaN."""
    timestamp = int(time.time() * 1000)
    return [Metric(key, value, timestamp, step) for key, value in values.items() if not math.isnan(value)]


@dataclass(frozen=True)
class TrackedRun:
    """A handle to run `run_id` in the store at `uri`. It holds no connection, so it can be pickled."""

    uri: str
    run_id: str
    retry: bool = True
    """Whether each call is retried during an outage."""

    @contextmanager
    def track_status(self) -> Iterator[None]:
        """Set the status to RUNNING on entry, and to FINISHED, FAILED or KILLED on exit."""
        try:
            self._call_client(lambda client: client.update_run(self.run_id, status="RUNNING"))
            with self._monitor_system_metrics():
                yield
            self.set_terminated("FINISHED")
        except BaseException as error:
            has_failed = isinstance(error, Exception) and not get_received_signal()
            retry = has_failed and not isinstance(error, OutageError)  # its timeout has expired already
            with suppress(FlockwiseError):  # must not mask `error`
                replace(self, retry=retry).set_terminated("FAILED" if has_failed else "KILLED")
            raise

    def set_terminated(self, status: str) -> None:
        """Record the run's end time and its final `status`."""
        self._call_client(lambda client: client.set_terminated(self.run_id, status))

    def fetch_snapshot(self) -> Run:
        """Return the run's current status, parameters, tags and latest metrics."""
        return self._call_client(lambda client: client.get_run(self.run_id))

    def undo_deletion(self) -> None:
        """Restore the deleted run. Raise `FlockwiseError` if its experiment is deleted too."""
        experiment_id = self.fetch_snapshot().info.experiment_id
        experiment = self._call_client(lambda client: client.get_experiment(experiment_id))
        if experiment.lifecycle_stage != LifecycleStage.ACTIVE:
            raise FlockwiseError(
                f"run {self.run_id} is in the deleted experiment '{experiment.name}'; "
                f"{format_restore_advice(experiment)}"
            )
        self._call_client(lambda client: client.restore_run(self.run_id))

    def set_tags(self, tags: Mapping[str, str]) -> None:
        """Add `tags` to the run, overwriting existing tags with the same keys."""
        run_tags = [RunTag(key, value) for key, value in tags.items()]
        self._call_client(lambda client: client.log_batch(self.run_id, tags=run_tags, synchronous=True))

    def log_settings(self, settings: dict[str, Any]) -> None:
        """Log the nested `settings` as parameters, and as the artifact `config.yaml`."""
        params = [Param(key, str(value)) for key, value in flatten_settings(settings).items()]
        self._call_client(lambda client: client.log_batch(self.run_id, params=params, synchronous=True))
        self._call_client(lambda client: client.log_dict(self.run_id, settings, "config.yaml"))

    def log_batch(self, metrics: list[Metric]) -> None:
        """Log `metrics` in one synchronous call."""
        self._call_client(lambda client: client.log_batch(self.run_id, metrics, synchronous=True))

    def log_image(self, image: Image.Image, key: str, step: int) -> None:
        """Log `image` at `step` of the image series `key`."""
        self._call_client(
            lambda client: client.log_image(self.run_id, image, key=key, step=step, synchronous=True)
        )

    def log_file(self, path: Path, artifact_directory: str | None = None) -> None:
        """Upload the file at `path` to `artifact_directory`, by default the artifact root."""
        self._call_client(lambda client: client.log_artifact(self.run_id, str(path), artifact_directory))

    def download_checkpoint(self, name: str, directory: str) -> Path:
        """Download the artifact `checkpoints/<name>` into `directory`, and return the local path."""
        artifact = f"checkpoints/{name}"
        destination = Path(directory, Path(name).name)
        artifact_uri = self.fetch_snapshot().info.artifact_uri

        def download_file() -> None:
            location = add_databricks_profile_info_to_artifact_uri(artifact_uri, self.uri)
            repository = get_artifact_repository(location, tracking_uri=self.uri)
            if all(file.path != artifact for file in repository.list_artifacts("checkpoints")):
                raise FlockwiseError(f"run {self.run_id} has no {artifact}")
            # Each artifact plugin implements this method. The public `download_artifacts` converts its
            # exception to text, from which an outage cannot be identified.
            repository._download_file(artifact, str(destination))

        call_store(self.uri, download_file, self.retry)
        return destination

    def _call_client[Result](self, request: Callable[[MlflowClient], Result]) -> Result:
        return call_store(self.uri, lambda: request(MlflowClient(self.uri)), self.retry)

    @contextmanager
    def _monitor_system_metrics(self) -> Iterator[None]:
        """Log system metrics if `MLFLOW_ENABLE_SYSTEM_METRICS_LOGGING` is set, as `mlflow.start_run` does."""
        with translate_errors(self.uri):
            monitor = None
            if MLFLOW_ENABLE_SYSTEM_METRICS_LOGGING.get():
                monitor = SystemMetricsMonitor(self.run_id, resume_logging=True, tracking_uri=self.uri)
                monitor.start()
        try:
            yield
        finally:
            if monitor:
                with translate_errors(self.uri):
                    monitor.finish()
