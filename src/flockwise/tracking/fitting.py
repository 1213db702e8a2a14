"""Running Lightning's Trainer for a plan, in one process or with DDP."""

import logging
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import Callback, TQDMProgressBar
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities.exceptions import SIGTERMException

from flockwise.checkpoints.checkpoint import Checkpoint, read_epoch_count
from flockwise.runtime.interruption import SIGNAL_EXIT_OFFSET
from flockwise.runtime.process_state import ReferenceCountedContext, ignore_warnings, override_log_level
from flockwise.simulation.batches import resolve_device
from flockwise.simulation.rollout import Diverged
from flockwise.tracking.callbacks import AtomicCheckpointIO, LastCheckpoint, RunLogger, RunProgress
from flockwise.tracking.outbox import Outbox
from flockwise.tracking.plan import Plan
from flockwise.tracking.ranks import check_ranks_can_start, run_in_ranks
from flockwise.tracking.sources import LAST_CHECKPOINT
from flockwise.training.datamodule import SwarmDataModule
from flockwise.training.module import PolicyModule
from flockwise.training.plot_callback import Plots
from flockwise.training.source import Source


class TrainingJob:
    """The LightningModule and DataModule of `plan`, with the weights of `initial_checkpoint` if it is given.

    The constructor validates `plan` and writes no file. It raises `FlockwiseError` if `plan` is invalid.
    """

    def __init__(self, plan: Plan, initial_checkpoint: Checkpoint | None) -> None:
        self.plan = plan
        self.initial_checkpoint = initial_checkpoint
        settings = plan.trainer
        self.is_distributed = settings.processes * settings.nodes > 1
        self.device = resolve_device(settings.device, settings.processes)
        self.module = PolicyModule(
            plan.scenario, initial_checkpoint or plan.model, plan.method, plan.seed, compile=settings.compile
        )
        self.datamodule = SwarmDataModule(
            plan.scenario, plan.method, plan.seed, settings.validation_episodes, settings.test_episodes
        )
        # Constructing the batches validates the method's settings. It generates no data.
        plan.method.batches(Source(plan.scenario, plan.seed, self.datamodule.cache, self.module.policy))
        if self.is_distributed:
            check_ranks_can_start(plan.list_classes())

    def fit_policy(self, directory: Path, outbox: Outbox | None, is_resuming: bool) -> None:
        """Train to the last epoch, with checkpoints in `directory`. `outbox` is None on a secondary node."""
        last_checkpoint = directory / LAST_CHECKPOINT
        # Every node makes this check, so that none waits for a node that has no epochs left.
        if is_resuming and read_epoch_count(last_checkpoint) >= self.plan.method.epochs:
            return
        # An absolute path, because Lightning treats a path that starts with "http" as a URL.
        run_trainer = partial(self._run_trainer, directory.absolute(), outbox, is_resuming)
        try:
            if self.is_distributed:
                run_in_ranks(run_trainer, self.plan.trainer.processes)
            else:
                run_trainer()
        except Diverged as error:
            message = f"training diverged: {error}. Try a lower method.learning_rate"
            if last_checkpoint.exists():
                message += f"; the last good checkpoints are in {directory}"
            raise Diverged(message) from None

    def _run_trainer(self, directory: Path, outbox: Outbox | None, is_resuming: bool) -> None:
        with (
            _LIGHTNING_CONTEXT,
            torch.enable_grad(),
            _restore_signal_exceptions(),
            tempfile.TemporaryDirectory() as empty_directory,
        ):
            trainer = self._create_trainer(directory, outbox, is_resuming, empty_directory)
            checkpoint_path = directory / LAST_CHECKPOINT if is_resuming else None
            trainer.fit(self.module, datamodule=self.datamodule, ckpt_path=checkpoint_path, weights_only=True)

    def _create_trainer(
        self, directory: Path, outbox: Outbox | None, is_resuming: bool, empty_directory: str
    ) -> Trainer:
        settings = self.plan.trainer
        first_gpu_index = self.device.index or 0
        gpu_indices = list(range(first_gpu_index, first_gpu_index + settings.processes))
        callbacks: list[Callback] = [RunProgress(directory), LastCheckpoint(directory)]
        if outbox and settings.plot_every:
            callbacks.append(Plots(settings.plot_every))
        if is_terminal := sys.stdout.isatty():
            callbacks.append(TQDMProgressBar())
        return Trainer(
            accelerator=self.device.type,
            devices=gpu_indices if self.device.type == "cuda" else settings.processes,
            num_nodes=settings.nodes,
            # With a short `method.window`, the parameters that compute messages receive no gradient.
            strategy=DDPStrategy(find_unused_parameters=True) if self.is_distributed else "auto",
            max_epochs=self.plan.method.epochs,
            num_sanity_val_steps=0 if is_resuming else 1,  # one batch is the whole validation set
            default_root_dir=empty_directory,  # under SLURM, Lightning resumes from any hpc_ckpt file in it
            callbacks=callbacks,
            # No cluster detection: a sweep's jobs are independent trainings, even in one SLURM allocation.
            plugins=[AtomicCheckpointIO(), LightningEnvironment()],
            logger=RunLogger(outbox) if outbox else False,
            enable_progress_bar=is_terminal,
            enable_model_summary=False,
        )


@contextmanager
def _restore_signal_exceptions() -> Iterator[None]:
    """Raise `SystemExit(143)` for SIGTERM and `KeyboardInterrupt` for SIGINT. Lightning exits with 0 or 1."""
    try:
        yield
    except SIGTERMException:
        raise SystemExit(SIGNAL_EXIT_OFFSET + signal.SIGTERM) from None
    except SystemExit as error:
        if isinstance(error.__context__, KeyboardInterrupt):
            raise error.__context__ from None
        raise


@contextmanager
def _silence_lightning() -> Iterator[None]:
    """Suppress Lightning's log messages and warnings, which concern options that a plan does not have."""
    with (
        override_log_level(logging.ERROR, "lightning.pytorch", "lightning.fabric"),
        ignore_warnings(module=r"lightning\."),
    ):
        yield


_LIGHTNING_CONTEXT = ReferenceCountedContext(_silence_lightning)
