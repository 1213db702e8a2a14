"""Checks for the Trainer options that flockwise cannot support."""

from lightning.pytorch import Trainer

from flockwise.runtime.errors import FlockwiseError


def check_precision(trainer: Trainer) -> None:
    """Raise `FlockwiseError` unless `trainer.precision` is `32-true`."""
    if trainer.precision != "32-true":
        raise FlockwiseError(f"precision={trainer.precision}: the simulator needs Lightning's 32-true")


def check_reload_interval(trainer: Trainer) -> None:
    """Raise `FlockwiseError` if `trainer.reload_dataloaders_every_n_epochs` is greater than 1."""
    if (interval := trainer.reload_dataloaders_every_n_epochs) > 1:  # type: ignore[attr-defined]
        raise FlockwiseError(
            f"reload_dataloaders_every_n_epochs={interval} is unsupported, because a SwarmDataModule loads "
            "new batches in every epoch; leave it unset"
        )


def check_evaluation_limit(trainer: Trainer, stage: str) -> None:
    """Raise `FlockwiseError` if an option selects a fraction of the single validation or test batch."""
    if stage == "test":
        option, split = "limit_test_batches", "test"
    else:
        is_overfitting = trainer.overfit_batches > 0  # type: ignore[attr-defined]
        option, split = "overfit_batches" if is_overfitting else "limit_val_batches", "validation"
    if 0 < (limit := getattr(trainer, option)) < 1:
        raise FlockwiseError(
            f"{option}={limit} selects no batch, because the {split} episodes are a single batch; pass an "
            f"integer, and set SwarmDataModule({split}_episodes=...) for fewer episodes"
        )


def check_detached_loader(trainer: Trainer) -> None:
    """Raise `FlockwiseError` if the fit needs a loader with access to the Trainer's epoch, batch or rank."""
    requirements = {
        "overfit_batches": trainer.overfit_batches,  # type: ignore[attr-defined]
        "ckpt_path": trainer.ckpt_path and trainer.global_step,
        "training in several processes": trainer.world_size > 1,
    }
    for feature, is_used in requirements.items():
        if is_used:
            raise FlockwiseError(
                f"{feature} needs the SwarmDataModule, not its loader: call trainer.fit(module, datamodule)"
            )
