"""The LightningModule that trains a policy."""

import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import IO, Any, Self

import torch
from lightning.pytorch import Callback, LightningModule
from lightning.pytorch.plugins.io import TorchCheckpointIO
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor
from torch.optim import Optimizer

from flockwise.checkpoints.checkpoint import Checkpoint, create_header
from flockwise.checkpoints.input_files import compute_file_digests, get_input_files, require_unchanged_files
from flockwise.checkpoints.migrations import upgrade_training_state
from flockwise.config.base import check_seed
from flockwise.config.commands import COMPILE, SEED, Compile
from flockwise.config.registry import METHODS, MODELS, SCENARIOS
from flockwise.controllers.policy import Architecture
from flockwise.runtime.errors import FlockwiseError
from flockwise.scenarios.task import Task
from flockwise.simulation.rollout import Diverged
from flockwise.simulation.workers import limit_threads
from flockwise.training.batches import WINDOW_KEY, Batch
from flockwise.training.callbacks import ClosedLoopCost
from flockwise.training.checkpoint_io import PolicyCheckpointIO, convert_checkpoint
from flockwise.training.loaders import TrainingLoader
from flockwise.training.loop_progress import normalize_loop_progress
from flockwise.training.method import Method
from flockwise.training.schedule import CosineDecay
from flockwise.training.trainer_options import check_detached_loader, check_precision
from flockwise.training.windows import WindowedLoss

Spec = Mapping[str, Any]


class PolicyModule(LightningModule):
    """The LightningModule that trains a policy with Adam.

    It logs `train/loss`, and through `ClosedLoopCost` also `val/cost` and `test/cost`. The hyperparameters
    are saved as specs, which are dictionaries of plain data and which the constructor also accepts.

    Args:
        scenario: The training scenario, or its spec.
        model: An architecture or its spec, or a checkpoint whose weights are the initial weights.
        method: The training method, or its spec.
        seed: The seed of an architecture's initial weights.
        inputs: The names of the policy's input features; by default, those of `scenario`.
            `load_from_checkpoint` sets it.
        compile: Whether to compile closed-loop training and validation, as in `evaluate`.

    Raises:
        FlockwiseError: If a checkpoint could not restore the settings, if `model` is incompatible with
            `scenario`, or if it has no weights.
    """

    def __init__(
        self,
        scenario: Task | Spec,
        model: Architecture | Checkpoint | Spec,
        method: Method | Spec,
        seed: int = SEED,
        inputs: Sequence[str] | None = None,
        compile: Compile = COMPILE,
    ) -> None:
        super().__init__()
        check_seed(seed)
        self.scenario: Task = SCENARIOS.require_storable(scenario)
        """The training scenario."""
        self.method: Method = METHODS.require_storable(method)
        """The training method."""
        self.architecture: Architecture = MODELS.require_storable(
            model.model if isinstance(model, Checkpoint) else model
        )
        """The architecture of `policy`."""
        if isinstance(model, Checkpoint):
            self.inputs = model.resolve_inputs(self.scenario)
            policy = model.policy(self.scenario)
        else:
            self.inputs = tuple(inputs or self.scenario.inputs)
            policy = self.architecture.build(self.scenario, seed, self.inputs)
        self.policy = policy
        """The policy being trained."""
        self.policy.training_compile = compile
        if not self.policy.parameter_count:
            raise FlockwiseError(f"model '{self.architecture.name}' has no weights to train")
        specs = {
            "scenario": self.scenario.to_spec(),
            "model": self.architecture.to_spec(),
            "method": self.method.to_spec(),
        }
        self.save_hyperparameters(specs | {"seed": seed, "inputs": list(self.inputs)})
        self.learning_rate = self.method.learning_rate
        """The initial learning rate, which Lightning's `Tuner` may set."""
        self.run_id: str | None = None
        """The id of the MLflow run, which checkpoints record."""
        self.file_digests = compute_file_digests(get_input_files(self.scenario))
        """The digests of the scenario's input files at construction, by field name."""
        self._windowed_loss = WindowedLoss()
        self._is_windowed_batch = False
        self._batch_agent_count: int | None = None

    @classmethod
    def load_from_checkpoint(
        cls,
        checkpoint_path: str | Path | IO[bytes],
        map_location: Any = None,
        hparams_file: str | Path | None = None,
        strict: bool | None = None,
        weights_only: bool | None = None,
        **kwargs: Any,
    ) -> Self:
        """Load a flockwise checkpoint of any format version.

        Args:
            checkpoint_path: The path, URL or binary stream of the checkpoint.
            map_location: The device of the weights, as in `torch.load`; by default, the CPU.
            hparams_file: A YAML or CSV file that replaces the stored hyperparameters.
            strict: Whether the stored keys must match those of the module's `state_dict`.
            weights_only: Whether to unpickle only tensors and plain data; by default, True.
            **kwargs: Constructor arguments that override the stored hyperparameters.

        Returns:
            A module with the stored settings and weights.

        Raises:
            FlockwiseError: If the checkpoint is invalid, or records no method and `method` is not given.
        """
        weights_only = weights_only is not False
        needs_method = "method" not in kwargs and hparams_file is None
        converted = convert_checkpoint(checkpoint_path, weights_only, needs_method)
        return super().load_from_checkpoint(
            converted, map_location, hparams_file, strict, weights_only, **kwargs
        )

    def forward(self, *args: Any) -> tuple[Tensor, Tensor, Tensor]:
        """Run one step of `policy`.

        Args:
            *args: The observation, the inbox and the memory, as for `Policy.forward`.

        Returns:
            The outputs of `Policy.forward`.
        """
        return self.policy(*args)

    def setup(self, stage: str) -> None:
        """Validate the Trainer's options, and let its `ckpt_path` accept any flockwise checkpoint.

        Args:
            stage: `fit`, `validate`, `test` or `predict`.

        Raises:
            FlockwiseError: If the precision is not `32-true`, or `stage` is `predict` and `predict_step` is
                not overridden.
        """
        check_precision(self.trainer)
        if stage == "predict" and not is_overridden("predict_step", self):
            raise FlockwiseError(
                "trainer.predict is unsupported; call fw.simulate(module.policy) for trajectories"
            )
        if type(self.trainer.strategy.checkpoint_io) is TorchCheckpointIO:  # a custom plugin is not replaced
            self.trainer.strategy.checkpoint_io = PolicyCheckpointIO()

    def configure_callbacks(self) -> list[Callback]:
        """Return `ClosedLoopCost` and the method's callbacks, unless the Trainer already has them."""
        existing = self.trainer.callbacks  # type: ignore[attr-defined]
        existing_keys = {callback.state_key for callback in existing}
        required = [ClosedLoopCost(), *self.method.callbacks()]
        missing = [callback for callback in required if callback.state_key not in existing_keys]
        # Lightning removes the Trainer's callbacks of the returned types, so those are returned too.
        missing_types = {type(callback) for callback in missing}
        return [*(callback for callback in existing if type(callback) in missing_types), *missing]

    def configure_optimizers(self) -> Any:
        """Return Adam, with a cosine learning rate schedule if `method.cosine_decay` is set."""
        optimizer = torch.optim.Adam(self.parameters(), self.learning_rate, fused=True)
        if not self.method.cosine_decay:
            return optimizer
        trainer = self._trainer
        scheduler = CosineDecay(optimizer, trainer, self.method.epochs)
        interval = "step" if trainer and trainer.max_steps > 0 else "epoch"
        return [optimizer], [{"scheduler": scheduler, "interval": interval}]

    def configure_gradient_clipping(
        self,
        optimizer: Optimizer,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        """Clip the gradients of `optimizer` to the Trainer's `gradient_clip_val`.

        If that is None, `method.gradient_clip` applies to batches of whole episodes, because gradients
        through time can explode.
        """
        if gradient_clip_val is None and self._is_windowed_batch:
            gradient_clip_val = self.method.gradient_clip
        self.clip_gradients(optimizer, gradient_clip_val, gradient_clip_algorithm)

    def on_train_start(self) -> None:
        """Validate a loader that has no datamodule, and fit the schedule to the Trainer's limits."""
        trainer = self.trainer
        if isinstance(trainer.train_dataloader, TrainingLoader) and trainer.datamodule is None:  # type: ignore[attr-defined]
            check_detached_loader(trainer)
        if isinstance(scheduler := self.lr_schedulers(), CosineDecay):
            scheduler.apply_trainer_limits()

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        """Record the number of agents in `batch`, which determines the thread limit of `optimizer_step`."""
        self._batch_agent_count = batch["positions"].shape[:2].numel() if "positions" in batch else None

    def training_step(self, batch: Batch, batch_idx: int = 0) -> Tensor:
        """Compute the method's loss, and log it as `train/loss`.

        Args:
            batch: A training batch from `SwarmDataModule`.
            batch_idx: The index of `batch` in its epoch.

        Returns:
            The scalar loss of the batch, or of its current window.

        Raises:
            FlockwiseError: If the loss is not finite, or does not depend on the weights.
        """
        self._is_windowed_batch = WINDOW_KEY in batch
        loss = self._windowed_loss.compute_loss(self.method, self.policy, batch)
        if torch.is_grad_enabled() and not loss.requires_grad:
            raise FlockwiseError(
                "the loss does not depend on any action within one window; raise "
                f"scenario.steps={self.scenario.steps} and method.window={self.method.window}"
            )
        if not math.isfinite(loss.item()):
            raise Diverged("the loss is not finite")
        self.log(
            "train/loss", loss, on_step=False, on_epoch=True, prog_bar=True, batch_size=1, sync_dist=True
        )
        return loss

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        """Run the forward pass, backward pass and update, on one thread for a small batch of episodes."""
        with limit_threads(self._batch_agent_count) if self._batch_agent_count else nullcontext():
            super().optimizer_step(*args, **kwargs)

    def validation_step(self, batch: Batch, batch_idx: int = 0) -> None:
        """Enable Lightning's validation loop, in which `ClosedLoopCost` evaluates `batch`."""

    def test_step(self, batch: Batch, batch_idx: int = 0) -> None:
        """Enable Lightning's test loop, in which `ClosedLoopCost` evaluates `batch`."""

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Add the flockwise header, and the weights of the current batch's windows.

        Args:
            checkpoint: Lightning's checkpoint, which is modified in place.

        Raises:
            FlockwiseError: If an input file of the scenario has changed since the module was created.
        """
        require_unchanged_files(get_input_files(self.scenario), self.file_digests, "the training began")
        checkpoint["flockwise"] = create_header(
            self.scenario, self.architecture, self.method, self.inputs, self.run_id, self.file_digests
        )
        if "optimizer_states" in checkpoint:
            checkpoint["window_weights"] = list(self._windowed_loss.window_weights)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Migrate the training state when a fit resumes, so that it continues with the next batch.

        Args:
            checkpoint: Lightning's checkpoint, which is modified in place.

        Raises:
            FlockwiseError: If a fit resumes from a checkpoint without optimizer state.
        """
        if self._trainer is None or self.trainer.state.fn != "fit":
            return
        if "optimizer_states" not in checkpoint:
            raise FlockwiseError(
                f"ckpt_path='{self.trainer.ckpt_path}' has no optimizer state to resume; to start from its "
                "weights, pass fw.load_checkpoint(path) as the PolicyModule's model"
            )
        if "Validation" in checkpoint["callbacks"]:  # format 1, not yet migrated
            checkpoint.update(upgrade_training_state(checkpoint))
        normalize_loop_progress(checkpoint["loops"]["fit_loop"])
        self._windowed_loss = WindowedLoss(checkpoint.get("window_weights"))
