"""The Lightning callbacks, logger and checkpoint plugin of a tracked run."""

import math
import sys
import time
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import MLFlowLogger
from lightning.pytorch.plugins.io import TorchCheckpointIO
from tqdm import tqdm

from flockwise.checkpoints.checkpoint import write_checkpoint
from flockwise.checkpoints.migrations import upgrade_training_state
from flockwise.runtime.interruption import exit_if_interrupted
from flockwise.simulation.evaluation import Evaluation
from flockwise.tracking.outbox import Outbox
from flockwise.tracking.sources import BEST_CHECKPOINT, LAST_CHECKPOINT
from flockwise.tracking.store_calls import translate_errors
from flockwise.training.callbacks import ClosedLoopCost
from flockwise.training.loop_progress import get_validation_epoch


class AtomicCheckpointIO(TorchCheckpointIO):
    """Writes checkpoints atomically, and migrates them on loading.

    Lightning's implementation stages the file on another file system, and suppresses a `PermissionError`.
    """

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        """Write `checkpoint` to `path` atomically."""
        write_checkpoint(path, checkpoint)

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Return the checkpoint at `path`, with its training state migrated to the current format."""
        return upgrade_training_state(super().load_checkpoint(path, *args, **kwargs))


class LastCheckpoint(ModelCheckpoint):
    """Writes `last.ckpt` to `directory` after each epoch."""

    def __init__(self, directory: Path) -> None:
        super().__init__(
            directory, Path(LAST_CHECKPOINT).stem, save_on_train_epoch_end=True, enable_version_counter=False
        )

    def state_dict(self) -> dict[str, Any]:
        """Return no state. With Lightning's absolute paths, a copied run could delete the original's file."""
        return {}


class RunLogger(MLFlowLogger):
    """An `MLFlowLogger` that writes to `outbox`, so that no failure of the store interrupts the training."""

    def __init__(self, outbox: Outbox) -> None:
        with translate_errors(outbox.run.uri):
            super().__init__(tracking_uri=outbox.run.uri, run_id=outbox.run.run_id)
        self.outbox = outbox

    @property
    def experiment(self) -> Any:
        """The outbox, which substitutes for the `MlflowClient`."""
        return self.outbox

    def log_hyperparams(self, params: Any) -> None:
        """Ignore `params`, because the run's settings are logged before the training starts."""

    def finalize(self, status: str = "success") -> None:
        """Ignore `status`, because the run's status is set after the test evaluation."""


class RunProgress(Callback):
    """Writes `best.ckpt` to `directory`, times the training, and logs and prints each epoch.

    Checkpoints are ordered by the task's requirements and then by cost, which the single metric that
    `ModelCheckpoint` monitors cannot express. The initial weights are a candidate too.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.best_sort_key = [math.inf, math.inf]
        self.training_seconds = 0.0
        """The time in training steps, which excludes validation and logging."""
        self._epoch_start_time = 0.0

    def state_dict(self) -> dict[str, Any]:
        """Return the best checkpoint's sort key and the training time."""
        return {"best": self.best_sort_key, "seconds": self.training_seconds}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore the best checkpoint's sort key and the training time from `state_dict`."""
        self.best_sort_key = state_dict["best"]
        self.training_seconds = state_dict["seconds"]

    def on_train_epoch_start(self, trainer: Trainer, module: Any) -> None:
        """Send the logs of the previous epoch, whose checkpoint is now saved, and start the timer."""
        if logger := _get_run_logger(trainer):
            logger.outbox.try_send_entries()
        self._epoch_start_time = time.perf_counter()

    def on_train_batch_start(self, trainer: Trainer, module: Any, batch: Any, batch_idx: int) -> None:
        """Raise `SystemExit` if a stop signal is pending."""
        exit_if_interrupted()

    def on_validation_epoch_start(self, trainer: Trainer, module: Any) -> None:
        """Stop the timer and log `train/seconds`, with the epoch count as MLflow's step."""
        if not trainer.sanity_checking:
            self.training_seconds += time.perf_counter() - self._epoch_start_time
            module.log_dict(
                {"train/seconds": self.training_seconds, "step": float(get_validation_epoch(trainer))},
                sync_dist=True,
            )

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        """Use the epoch count as MLflow's step for the training metrics."""
        module.log("step", float(get_validation_epoch(trainer)), sync_dist=True)

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        """Write `best.ckpt` if the validation result has improved, and print the epoch's summary."""
        validation = ClosedLoopCost.find_default(trainer)
        evaluation = validation.latest
        assert evaluation
        sort_key = evaluation.rank()
        is_best = sort_key < self.best_sort_key
        if is_best:
            self.best_sort_key = sort_key
            trainer.save_checkpoint(self.directory / BEST_CHECKPOINT, weights_only=True)
        if logger := _get_run_logger(trainer):
            if trainer.sanity_checking:  # Lightning does not log the sanity check
                logger.log_metrics(validation.get_metrics("val"), step=0)
            if is_best:
                logger.outbox.log_file(BEST_CHECKPOINT, "checkpoints")
            tqdm.write(_format_epoch_summary(trainer, evaluation, is_best), file=sys.stderr)


def _get_run_logger(trainer: Trainer) -> RunLogger | None:
    """Return the `RunLogger` of `trainer` on global rank 0, and None on the other ranks."""
    return trainer.logger if trainer.is_global_zero and isinstance(trainer.logger, RunLogger) else None


def _format_epoch_summary(trainer: Trainer, evaluation: Evaluation, is_best: bool) -> str:
    """Return a line such as `epoch  3/20  validation cost 1.234  safe 98%  (best)`."""
    fields = [
        f"epoch {get_validation_epoch(trainer):>2}/{trainer.max_epochs}",
        f"validation cost {evaluation.cost:.4g}",
    ]
    for name in evaluation.scenario.requirements:
        if not math.isnan(fraction := evaluation.figures()[name]):
            fields.append(f"{name.removesuffix('_fraction')} {fraction:.0%}")
    return "  ".join([*fields, "(best)"] if is_best else fields)
