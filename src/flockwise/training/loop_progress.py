"""Lightning's epoch and batch counters, which select the training batches."""

from typing import Any

from lightning.pytorch import Trainer


def count_completed_epochs(trainer: Trainer) -> int:
    """Return the number of epochs whose last batch has been trained on."""
    if trainer.is_last_batch:
        return trainer.fit_loop.epoch_progress.current.started  # type: ignore[attr-defined]
    return trainer.current_epoch


def get_validation_epoch(trainer: Trainer) -> int:
    """Return the 1-based epoch number of the running validation, or 0 in Lightning's sanity check."""
    return 0 if trainer.sanity_checking else trainer.current_epoch + 1


def normalize_loop_progress(fit_loop: dict[str, Any]) -> None:
    """Edit a checkpoint's `fit_loop` state in place, so that the fit resumes with the next untrained batch.

    Lightning 2.6 would otherwise skip batches in three cases. It counts an epoch that `max_steps` or
    `max_time` interrupted as complete. With `max_steps` it counts a complete epoch twice. After a checkpoint
    from an epoch's last `on_train_batch_end`, it omits the next `on_train_epoch_start`.
    """
    epochs, batches = fit_loop["epoch_progress"], fit_loop["epoch_loop.batch_progress"]
    current = batches["current"]
    epoch_index = epochs["current"]["processed"]
    is_mid_epoch = epochs["current"]["started"] > epoch_index
    is_mid_batch = current["completed"] < current["processed"]
    if not batches["is_last_batch"] or current["processed"] < current["ready"]:
        batches["is_last_batch"] = False
        if current["ready"] and not is_mid_epoch:
            _set_epoch_counters(epochs, started=epoch_index, completed=epoch_index - 1)
    elif is_mid_batch or not is_mid_epoch:  # otherwise it is validating, which Lightning resumes correctly
        epoch_count = epoch_index + is_mid_epoch
        _set_epoch_counters(epochs, started=epoch_count, completed=epoch_count)
        batches.update(current=dict.fromkeys(current, 0), is_last_batch=False)
        batches["total"]["completed"] += is_mid_batch
        fit_loop["epoch_loop.state_dict"]["_batches_that_stepped"] += is_mid_batch


def _set_epoch_counters(epochs: dict[str, Any], started: int, completed: int) -> None:
    for scope in ("current", "total"):
        epochs[scope].update(ready=started, started=started, processed=completed, completed=completed)
