"""A persistent queue of MLflow writes in the run directory, so that an outage or a crash loses none."""

import json
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from mlflow.entities import Metric
from PIL import Image

from flockwise.checkpoints.fingerprints import compute_digest
from flockwise.runtime.errors import FlockwiseError
from flockwise.runtime.files import stage_file
from flockwise.runtime.progress import console
from flockwise.tracking.tracked_run import TrackedRun, create_metrics

QUEUE_DIRECTORY_NAME = ".unsent"
RETRY_INTERVAL_SECONDS = 30.0  # so that an outage does not delay every epoch


class Outbox:
    """The queued writes to `run`, one file each, below the run's `directory`.

    A file name consists of the step and the keys, so a repeated epoch overwrites its previous entries.
    `log_batch` and `log_image` have the signatures of `MlflowClient`, because Lightning's logger calls them.
    """

    def __init__(self, run: TrackedRun, directory: Path) -> None:
        self.run = run
        self.directory = directory
        self._queue_directory = directory / QUEUE_DIRECTORY_NAME
        self._next_attempt_time = 0.0

    def log_batch(self, run_id: str, metrics: Iterable[Metric]) -> None:
        """Queue `metrics`, which must all have the same step."""
        if rows := [[metric.key, metric.value, metric.timestamp, metric.step] for metric in metrics]:
            keys, _, _, steps = zip(*rows, strict=True)
            self._write_json_entry(f"{steps[0]:06}-{compute_digest(sorted(keys))}.json", {"metrics": rows})

    def log_image(self, run_id: str, image: Image.Image, key: str, step: int, **options: Any) -> None:
        """Queue `image` for `step` of the image series `key`."""
        with self._replace_entry(f"{step:06}-{key}.png") as temporary_path:
            image.save(temporary_path)

    def log_metrics(self, metrics: Mapping[str, float], step: int = 0) -> None:
        """Queue the `metrics` that are not NaN, at `step`."""
        self.log_batch(self.run.run_id, create_metrics(metrics, step))

    def log_file(self, name: str, artifact_directory: str | None = None) -> None:
        """Queue an upload of the run directory's file `name`. The file is read when the entry is sent."""
        self._write_json_entry(f"file-{name}.json", {"file": name, "destination": artifact_directory})

    def try_send_entries(self) -> None:
        """Send the entries without retries. After a failure, do nothing for `RETRY_INTERVAL_SECONDS`."""
        if time.monotonic() < self._next_attempt_time:
            return
        try:
            self._send_to_run(replace(self.run, retry=False))
        except FlockwiseError as error:
            if not self._next_attempt_time:
                console.print(f"Training continues, and will be logged later. {error}")
            self._next_attempt_time = time.monotonic() + RETRY_INTERVAL_SECONDS

    def send_entries(self) -> None:
        """Send every entry, retrying during an outage."""
        self._send_to_run(self.run)

    @contextmanager
    def _replace_entry(self, name: str) -> Iterator[Path]:
        """Yield a temporary path, which becomes the entry `name` if the block succeeds."""
        path = self._queue_directory / name
        path.unlink(missing_ok=True)  # `stage_file` would not recognize an entry as a generated file
        with stage_file(path) as temporary_path:
            yield temporary_path

    def _write_json_entry(self, name: str, entry: dict[str, Any]) -> None:
        with self._replace_entry(name) as temporary_path:
            temporary_path.write_text(json.dumps(entry))

    def _send_to_run(self, run: TrackedRun) -> None:
        for path in sorted(self._queue_directory.glob("[!.]*")):
            if path.suffix == ".png":
                step, _, key = path.stem.partition("-")
                with Image.open(path) as image:
                    run.log_image(image, key, int(step))
            elif "metrics" in (entry := json.loads(path.read_text())):
                run.log_batch([Metric(*row) for row in entry["metrics"]])
            else:
                # Only the base name, so that an untrusted run directory cannot upload a file outside it.
                run.log_file(self.directory / Path(entry["file"]).name, entry["destination"])
            path.unlink()
