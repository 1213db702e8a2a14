"""The learning rate schedule."""

import math
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import Timer
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from flockwise.training.loop_progress import count_completed_epochs


class CosineDecay(LRScheduler):
    """Cosine decay until the first of `max_epochs`, `max_steps` and `max_time` is reached.

    Without any of these limits it decays over `default_epochs`, and then the rate stays constant.
    `max_time` is sampled only at the end of an epoch, so that a distant limit leaves a fit deterministic.
    """

    def __init__(self, optimizer: Optimizer, trainer: Trainer | None, default_epochs: int) -> None:
        self.trainer = trainer
        self.default_epochs = default_epochs
        self.elapsed_seconds = 0.0
        self.factor = 1.0
        """The decay factor that the optimizer's learning rates already include."""
        super().__init__(optimizer)

    def get_lr(self) -> list[float | Tensor]:
        """Return the learning rate of each parameter group at the fit's current progress."""
        if self.last_epoch > 0:
            self._sample_timer()
        return self._rescale_rates()

    def apply_trainer_limits(self) -> None:
        """Update the optimizer's rates without a step, because a resumed fit may have different limits."""
        self._last_lr = self._rescale_rates()
        for group, rate in zip(self.optimizer.param_groups, self._last_lr, strict=True):
            group["lr"] = rate

    def state_dict(self) -> dict[str, Any]:
        """Return the scheduler's state without `trainer` and `default_epochs`."""
        state = super().state_dict()
        return {name: value for name, value in state.items() if name not in ("trainer", "default_epochs")}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore `state_dict`. That of an earlier release's `CosineAnnealingLR` has no `factor`."""
        super().load_state_dict({"factor": 0.0} | state_dict)

    def _rescale_rates(self) -> list[float | Tensor]:
        """Scale the current rates, which a callback may have set, or the initial ones if `factor` is 0."""
        previous_factor = self.factor
        self.factor = (1 + math.cos(math.pi * self._compute_progress())) / 2
        return [
            group["lr"] * (self.factor / previous_factor)
            if previous_factor
            else group["initial_lr"] * self.factor
            for group in self.optimizer.param_groups
        ]

    def _compute_progress(self) -> float:
        """Return the completed fraction of the fit."""
        if (trainer := self.trainer) is None:
            return _compute_fraction(self.last_epoch, self.default_epochs)
        epoch_count = count_completed_epochs(trainer)
        fractions = [min(1.0, self.elapsed_seconds / duration) for _, duration in self._find_time_limits()]
        if trainer.max_epochs and trainer.max_epochs > 0:
            fractions.append(_compute_fraction(epoch_count, trainer.max_epochs))
        if trainer.max_steps > 0:
            fractions.append(_compute_fraction(trainer.global_step, trainer.max_steps))
        return max(fractions, default=_compute_fraction(epoch_count, self.default_epochs))

    def _sample_timer(self) -> None:
        if self.trainer is None or not self.trainer.is_last_batch:
            return
        for timer, duration in self._find_time_limits():
            seconds = self.trainer.strategy.broadcast(timer.time_elapsed())  # all ranks need the same rate
            if seconds < duration:  # `min_epochs` can prolong a fit, which must not get a rate of 0
                self.elapsed_seconds = seconds

    def _find_time_limits(self) -> list[tuple[Timer, float]]:
        """Return each `Timer` that limits the fit, with its duration in seconds."""
        callbacks = self.trainer.callbacks  # type: ignore[union-attr]
        # The public `time_elapsed() + time_remaining()` reads the clock twice, and so differs between ranks.
        return [
            (timer, timer._duration) for timer in callbacks if isinstance(timer, Timer) and timer._duration
        ]


def _compute_fraction(count: int, limit: int) -> float:
    """Return `count / limit`, clamped at the last index so that the rate stays positive."""
    return min(count, limit - 1) / limit
