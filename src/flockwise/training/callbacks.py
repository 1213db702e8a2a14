"""The callbacks that `PolicyModule` adds to any Trainer: closed-loop evaluation and DAgger."""

import copy
import math
from collections.abc import Mapping
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from torch import Tensor

from flockwise.controllers.policy import Policy
from flockwise.runtime.errors import FlockwiseError
from flockwise.scenarios.task import Task
from flockwise.simulation.evaluation import Evaluation, evaluate
from flockwise.training.batches import Batch
from flockwise.training.demonstrations import Demonstrations
from flockwise.world.episodes import Stream

LOGGED_METRICS = ("cost", "safe_fraction", "median_separation")


class ClosedLoopCost(Callback):
    """A callback that evaluates the policy on the validation or test episodes.

    It logs `val/cost` or `test/cost`, and the task's safety and success metrics. `PolicyModule` adds an
    unnamed instance for the training scenario.

    Args:
        name: A component of the metric names, as in `val/<name>/cost`.
        scenario: The scenario to evaluate in; by default, the training scenario.

    Raises:
        FlockwiseError: If `scenario` is given without `name`.
    """

    def __init__(self, name: str | None = None, scenario: Task | None = None) -> None:
        if scenario and not name:
            raise FlockwiseError(
                f"scenario={scenario.name} requires a name for its metrics, such as name='large'"
            )
        self.name = name
        self.scenario = scenario
        self.latest: Evaluation | None = None
        """The most recent evaluation, over the episodes of all processes."""

    @property
    def state_key(self) -> str:
        """The key that distinguishes instances with different names."""
        return self._generate_state_key(name=self.name)

    @staticmethod
    def find_default(trainer: Trainer) -> "ClosedLoopCost":
        """Return the unnamed instance, which evaluates in the training scenario.

        Args:
            trainer: A Trainer that is running a `PolicyModule`.
        """
        return next(
            callback
            for callback in trainer.callbacks  # type: ignore[attr-defined]
            if isinstance(callback, ClosedLoopCost) and callback.name is None
        )

    def get_metrics(self, stage: str) -> dict[str, float]:
        """Return the metrics of `latest` that are logged.

        Args:
            stage: The prefix of the metric names, `val` or `test`.

        Returns:
            The values that are not NaN, by names such as `val/cost`.
        """
        assert self.latest
        scenario = self.latest.scenario
        metrics = self.latest.figures()
        prefix = f"{stage}/{self.name}" if self.name else stage
        return {
            f"{prefix}/{name}": metrics[name]
            for name in (*LOGGED_METRICS, *scenario.requirements, *scenario.weights)
            if name in metrics and not math.isnan(metrics[name])
        }

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        module: Any,
        outputs: Any,
        batch: Batch,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        """Evaluate the validation episodes in `batch`, and log the metrics under `val/`."""
        self.latest = self._evaluate_batch(trainer, module.policy, batch, Stream.VALIDATION)
        module.log_dict(
            self.get_metrics("val"), prog_bar=True, batch_size=len(batch["numbers"]), sync_dist=True
        )

    def on_test_batch_end(
        self,
        trainer: Trainer,
        module: Any,
        outputs: Any,
        batch: Batch,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        """Evaluate the test episodes in `batch`, and log the metrics under `test/`."""
        self.latest = self._evaluate_batch(trainer, module.policy, batch, Stream.TEST)
        module.log_dict(self.get_metrics("test"), batch_size=len(batch["numbers"]), sync_dist=True)

    def _evaluate_batch(self, trainer: Trainer, policy: Policy, batch: Batch, stream: Stream) -> Evaluation:
        """Evaluate `policy` on the episode numbers in `batch`, and gather the results of all processes."""
        policy = policy.with_scenario(self.scenario) if self.scenario else policy
        numbers = batch["numbers"].tolist()
        local = evaluate(
            policy, numbers, stream=stream, device=policy.device, compile=policy.training_compile
        )
        evaluations = [local] * trainer.world_size
        if trainer.world_size > 1:
            torch.distributed.all_gather_object(evaluations, local)
        return Evaluation.concatenate(evaluations)


class DaggerIterations(Callback):
    """A callback that adds rollouts of the current policy to the demonstrations before each epoch.

    A checkpoint stores only the policy's weights at each iteration. A resumed fit repeats the rollouts.

    Args:
        epochs: The number of initial epochs that add rollouts; by default, all epochs.
    """

    def __init__(self, epochs: int | None = None) -> None:
        self.epochs = epochs
        self.snapshots: list[Mapping[str, Tensor]] = []
        """The policy's `state_dict` at each iteration."""

    def state_dict(self) -> dict[str, Any]:
        """Return `snapshots`, for Lightning to store in a checkpoint."""
        return {"snapshots": self.snapshots}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore `snapshots` from `state_dict`."""
        self.snapshots = list(state_dict["snapshots"])

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        """Repeat the rollouts of a resumed fit, or discard the snapshots of a previous fit."""
        if trainer.global_step == 0:
            self.snapshots = []
        if self._is_active(trainer):  # a fit that resumes in mid-epoch skips `on_train_epoch_start`
            self._aggregate_rollouts(trainer, module.policy)

    def on_train_epoch_start(self, trainer: Trainer, module: Any) -> None:
        """Store a snapshot of the weights of `module.policy`, and add its rollouts."""
        if not self._is_active(trainer):
            return
        if len(self.snapshots) <= self._get_data_epoch(trainer):
            self.snapshots.append(copy.deepcopy(module.policy.state_dict()))
        self._aggregate_rollouts(trainer, module.policy)

    def _is_active(self, trainer: Trainer) -> bool:
        return self.epochs is None or self._get_data_epoch(trainer) < self.epochs

    def _get_data_epoch(self, trainer: Trainer) -> int:
        """Return the datamodule's epoch, which stays 0 under `overfit_batches`."""
        return getattr(trainer.datamodule, "epoch", trainer.current_epoch)  # type: ignore[attr-defined]

    def _aggregate_rollouts(self, trainer: Trainer, policy: Policy) -> None:
        demonstrations = getattr(trainer.datamodule, "batches", None)  # type: ignore[attr-defined]
        if not isinstance(demonstrations, Demonstrations):
            raise FlockwiseError("DAgger requires a SwarmDataModule: call trainer.fit(module, datamodule)")
        demonstrations.aggregate_rollouts(policy, self.snapshots)
