"""Lightning training without validation or logging. It uses only the public API of release 0.2.0."""

import logging
import time
import warnings
from collections.abc import Sequence

import torch
from lightning.pytorch import Callback, LightningModule, Trainer

import flockwise as fw


class EpochTimer(Callback):
    """Records `time.perf_counter()` at the start and the end of each training epoch."""

    def __init__(self) -> None:
        self.start_times: list[float] = []
        self.end_times: list[float] = []

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        """Append the current time to `start_times`."""
        self.start_times.append(time.perf_counter())

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        """Append the current time to `end_times`."""
        self.end_times.append(time.perf_counter())


def create_trainer(device: str, epoch_count: int, callbacks: Sequence[Callback] = ()) -> Trainer:
    """Return a Trainer on `device` with no validation, logging or checkpointing, and silence Lightning."""
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module=r"lightning\.")
    return Trainer(
        accelerator=torch.device(device).type,
        devices=1,
        max_epochs=epoch_count,
        limit_val_batches=0,
        callbacks=list(callbacks),
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )


def train_gnn(
    scenario: fw.Task, method: fw.Method, device: str, callbacks: Sequence[Callback] = ()
) -> fw.PolicyModule:
    """Train the lab's GNN on `scenario` with `method`, and return its module."""
    module = fw.PolicyModule(scenario, fw.Gnn(), method)
    create_trainer(device, method.epochs, callbacks).fit(module, fw.SwarmDataModule(scenario, method))
    return module
