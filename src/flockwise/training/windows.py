"""The state that persists between the windows of one batch of episodes."""

from collections.abc import Iterator
from typing import Any

from torch import Tensor

from flockwise.controllers.policy import Policy
from flockwise.training.batches import WINDOW_KEY, Batch
from flockwise.training.method import Method

Weights = dict[str, Tensor]


class WindowedLoss:
    """The loss of successive batches, where each window continues the rollout of the previous window.

    The iterator that `Method.losses` returns holds the rollout's state. That state includes arbitrary
    objects, such as a policy's memory, which a checkpoint must not contain. A checkpoint therefore stores
    `window_weights`, from which a resumed fit recomputes the state.
    """

    def __init__(self, window_weights: list[Weights] | None = None) -> None:
        self.window_weights = window_weights or []
        """The policy's weights in each completed window of the current batch."""
        self._remaining_losses: Iterator[Tensor] | None = None

    def compute_loss(self, method: Method, policy: Policy, batch: Batch) -> Tensor:
        """Return the loss of `policy` under `method` in the window that `batch` selects."""
        if WINDOW_KEY not in batch:
            return next(method.losses(policy, batch))
        window_index = int(batch[WINDOW_KEY])
        weights = {name: weight.clone() for name, weight in policy.state_dict().items()}
        if self._remaining_losses is None or window_index != len(self.window_weights):
            # Checkpoints of earlier releases have no `window_weights`; substitute the current weights.
            self.window_weights = [*self.window_weights, *[weights] * window_index][:window_index]
            self._remaining_losses = method.losses(policy, batch)
            self._replay_windows(self._remaining_losses, policy, weights)
        self.window_weights.append(weights)
        return next(self._remaining_losses)

    def _replay_windows(self, losses: Iterator[Tensor], policy: Policy, current_weights: Weights) -> None:
        """Advance `losses` once with each of `window_weights`, and restore `current_weights` in `policy`."""
        for weights in self.window_weights:
            policy.load_state_dict(weights)
            try:
                next(losses)
            finally:
                policy.load_state_dict(current_weights)

    def __getstate__(self) -> dict[str, Any]:
        """Omit the iterator, which may be unpicklable. A copy recomputes it from `window_weights`."""
        return vars(self) | {"_remaining_losses": None}
