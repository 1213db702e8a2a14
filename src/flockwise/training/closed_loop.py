"""The method that minimizes the scenario's cost by backpropagation through the simulator."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
from torch import Tensor

from flockwise.config.methods import ClosedLoopSettings
from flockwise.controllers.policy import Policy
from flockwise.scenarios.task import Task
from flockwise.scenarios.variations import is_random, sample_variation, validate_variation
from flockwise.simulation.compilation import Job, choose_execution, is_built_in
from flockwise.simulation.rollout import Step
from flockwise.simulation.scan import compute_window_losses
from flockwise.training.batches import (
    NUMBER_KEY,
    SEED_KEY,
    Batch,
    Batches,
    EpisodeBatches,
    count_windows,
    episodes_in,
)
from flockwise.training.demonstrations import Demonstrations
from flockwise.training.imitation import compute_imitation_losses
from flockwise.training.method import Method
from flockwise.training.source import Source

if TYPE_CHECKING:
    from lightning.pytorch import Callback

LOG_EPSILON = 1e-6  # the loss is 0 in a window without active agents


class ClosedLoop(ClosedLoopSettings, Method):
    """Closed-loop training: gradient descent on the scenario's cost, through the simulator.

    The loss includes the task's crowding penalty and shaping loss, if it has them. The first
    `imitation_epochs` epochs run DAgger instead. To change the loss, override `step_loss`.
    """

    name = "closed_loop"

    def batches(self, source: Source) -> Batches:
        """Return batches of new episodes from `source`, after `imitation_epochs` epochs of demonstrations."""
        episode_batches = _VariedEpisodeBatches(source, self)
        return _WarmStartBatches(source, self, episode_batches) if self.imitation_epochs else episode_batches

    def losses(self, policy: Policy, batch: Batch) -> Iterator[Tensor]:
        """Return an iterator over the loss of `policy` in each window of `batch`: the sum of `step_loss`."""
        if NUMBER_KEY not in batch:
            return compute_imitation_losses(policy, batch, self)
        scenario = self.sample_scenario(policy.scenario, int(batch[SEED_KEY]), int(batch[NUMBER_KEY]))
        policy = policy.with_scenario(scenario)
        episodes = episodes_in(batch)
        is_repeated = len(self.variations) < 2 and not any(
            is_random(scenario, variation) for variation in self.variations
        )
        batch_count = (self.epochs - self.imitation_epochs) * self.episode_updates if is_repeated else 1
        job = Job(
            len(episodes),
            batch_count * scenario.steps,
            policy.device,
            has_gradients=True,
            has_user_code=not is_built_in(self),
            is_repeated=is_repeated,
        )
        execution = choose_execution(policy.training_compile, policy, job)
        losses = compute_window_losses(policy, episodes, self.step_loss, self.window, execution, is_repeated)
        return map(_compute_log_loss, losses) if self.relative else losses

    def callbacks(self) -> list["Callback"]:
        """Return a `DaggerIterations` callback if `imitation_epochs` is positive."""
        from flockwise.training.callbacks import DaggerIterations

        return [DaggerIterations(self.imitation_epochs)] if self.imitation_epochs else []

    def step_loss(self, step: Step) -> Tensor:
        """Compute one step's term of the loss.

        Args:
            step: A step of the policy's rollout.

        Returns:
            A scalar: the step's cost, averaged over the episodes, plus the weighted crowding penalty and the
            task's shaping loss.
        """
        scenario = step.scenario
        crowding = scenario.crowding(step.state, self.separation_margin)
        loss = step.cost().mean() + self.separation_weight / scenario.steps * crowding
        return loss + scenario.compute_shaping_loss(step.state)

    def sample_scenario(self, scenario: Task, seed: int, batch_number: int) -> Task:
        """Sample the scenario of one batch from `variations`. The result is the same in all processes.

        Args:
            scenario: The training scenario.
            seed: The seed of the training data.
            batch_number: The index of the batch over all epochs. Batches cycle through `variations`.

        Returns:
            `scenario` with the sampled settings, or unchanged if `variations` is empty.
        """
        if not self.variations:
            return scenario
        variation = self.variations[batch_number % len(self.variations)]
        return sample_variation(scenario, variation, np.random.default_rng([seed, batch_number]))


def _compute_log_loss(loss: Tensor) -> Tensor:
    return (loss + LOG_EPSILON).log()


class _VariedEpisodeBatches(EpisodeBatches):
    """Batches whose scenarios are sampled from `method.variations`, with one update per window."""

    method: ClosedLoop

    def __init__(self, source: Source, method: ClosedLoop) -> None:
        super().__init__(source, method)
        can_vary_dimensions = source.policy is None or source.policy.supports_any_dimensions
        for variation in method.variations:
            validate_variation(source.scenario, variation, can_vary_dimensions)

    def _get_scenario(self, batch_number: int) -> Task:
        return self.method.sample_scenario(self.source.scenario, self.source.seed, batch_number)

    def _count_updates(self, scenario: Task) -> int:
        return count_windows(scenario, self.method.window)


class _WarmStartBatches(Demonstrations):
    """Demonstrations for the first `method.imitation_epochs` epochs, and then `episode_batches`."""

    def __init__(self, source: Source, method: ClosedLoop, episode_batches: Batches) -> None:
        super().__init__(source, method, min(method.imitation_epochs, method.epochs))
        self._imitation_epochs = method.imitation_epochs
        self._episode_batches = episode_batches

    def count(self, epoch: int) -> int:
        return super().count(epoch) if epoch < self._imitation_epochs else self._episode_batches.count(epoch)

    def iterate_epoch(self, epoch: int) -> Iterator[Batch]:
        if epoch < self._imitation_epochs:
            return super().iterate_epoch(epoch)
        self.iterations.clear()
        return self._episode_batches.iterate_epoch(epoch)
