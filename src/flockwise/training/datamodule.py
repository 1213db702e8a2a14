"""The LightningDataModule: a method's training batches, and the validation and test episodes."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import torch
from lightning.pytorch import LightningDataModule, Trainer
from torch.utils.data import DataLoader

from flockwise.config.base import check_seed
from flockwise.config.commands import EVALUATION_EPISODES, SEED, TEST_EPISODES, TrainerSettings
from flockwise.runtime.errors import FlockwiseError
from flockwise.scenarios.task import Task
from flockwise.training.batches import Batch, Batches
from flockwise.training.cache import CACHE_DIRECTORY
from flockwise.training.loaders import create_single_batch_loader, create_training_loader
from flockwise.training.method import Method
from flockwise.training.module import PolicyModule
from flockwise.training.source import Source
from flockwise.training.trainer_options import check_evaluation_limit, check_reload_interval


class SwarmDataModule(LightningDataModule):
    """The training, validation and test data for a `PolicyModule`.

    A training batch is a dictionary of tensors that depends only on the seed, the epoch and the rank. A
    validation or test batch has one entry, `numbers`: the numbers `[episodes]` of held-out episodes.

    Args:
        scenario: The training scenario, which must equal the module's.
        method: The training method, which must equal the module's.
        seed: The seed of the training data.
        validation_episodes: The number of validation episodes of all processes.
        test_episodes: The number of test episodes of all processes.
        cache: The directory in which expert trajectories are cached.

    Raises:
        FlockwiseError: If `seed`, `validation_episodes` or `test_episodes` is out of range.
    """

    def __init__(
        self,
        scenario: Task,
        method: Method,
        seed: int = SEED,
        validation_episodes: int = EVALUATION_EPISODES,
        test_episodes: int = TEST_EPISODES,
        cache: str | Path = CACHE_DIRECTORY,
    ) -> None:
        super().__init__()
        check_seed(seed)
        self.scenario = scenario
        self.method = method
        self.seed = seed
        self.cache = Path(cache)
        self._settings = TrainerSettings(validation_episodes=validation_episodes, test_episodes=test_episodes)
        self._batches: Batches | None = None
        self._next_epoch = 0

    @property
    def batches(self) -> Batches:
        """The method's training data, which is created on first use in each fit."""
        if self._batches is None:
            self._batches = self.method.batches(self._create_source())
        return self._batches

    @property
    def epoch(self) -> int:
        """The epoch index of the next training batches. Outside a fit, each `iterate_epoch` increments it."""
        if (trainer := self._get_fitting_trainer()) is None:
            return self._next_epoch
        return 0 if trainer.overfit_batches else trainer.current_epoch  # type: ignore[attr-defined]

    def iterate_epoch(self) -> Iterator[Batch]:
        """Generate the training batches of `epoch`.

        As a generator, it reads the Trainer's counters at the first fetch, after `on_train_epoch_start`.

        Yields:
            The batches that the Trainer has not trained on yet; outside a fit, all of them.
        """
        epoch = self.epoch
        self._next_epoch = epoch + 1
        batches = self.batches.iterate_epoch(epoch)
        if trainer := self._get_fitting_trainer():
            batches = islice(batches, trainer.fit_loop.batch_idx + 1, int(trainer.num_training_batches))
        yield from batches

    def prepare_data(self) -> None:
        """Write the expert's trajectories to `cache`, if the method uses them."""
        if self.trainer is None or self.trainer.state.fn == "fit":
            self.method.batches(self._create_source()).prepare()

    def setup(self, stage: str | None = None) -> None:
        """Validate the Trainer's options, and reset the training data before a fit.

        Args:
            stage: `fit`, `validate` or `test`. None is equivalent to `fit`.

        Raises:
            FlockwiseError: If a Trainer option is unsupported, or the module has another scenario or method.
        """
        if self.trainer and stage:
            check_evaluation_limit(self.trainer, stage)
        if stage not in ("fit", None):
            return
        self._batches = None  # the batches of a previous fit may refer to another policy
        if self.trainer is None:
            return
        module = self.trainer.lightning_module
        if isinstance(module, PolicyModule) and (
            module.scenario != self.scenario or module.method != self.method
        ):
            raise FlockwiseError("PolicyModule and SwarmDataModule must have the same scenario and method")
        check_reload_interval(self.trainer)
        # Epochs can differ in length, and Lightning reads the length only when it reloads.
        self.trainer.reload_dataloaders_every_n_epochs = 1  # type: ignore[attr-defined]

    def train_dataloader(self) -> DataLoader[Batch]:
        """Return a loader that yields the batches of `iterate_epoch`."""
        return create_training_loader(self)

    def val_dataloader(self) -> DataLoader[Batch]:
        """Return a loader with one batch: this process's validation episode numbers."""
        return self._create_evaluation_loader(self._settings.validation_episodes)

    def test_dataloader(self) -> DataLoader[Batch]:
        """Return a loader with one batch: this process's test episode numbers."""
        return self._create_evaluation_loader(self._settings.test_episodes)

    def _get_fitting_trainer(self) -> Trainer | None:
        trainer = self.trainer
        is_fitting = trainer and trainer.state.fn == "fit" and trainer.state.status == "running"
        return trainer if is_fitting else None

    def _create_evaluation_loader(self, episode_count: int) -> DataLoader[Batch]:
        source = self._create_source()
        numbers = torch.arange(source.rank, max(episode_count, source.processes), source.processes)
        return create_single_batch_loader({"numbers": numbers})

    def _create_source(self) -> Source:
        if (trainer := self.trainer) is None:
            return Source(self.scenario, self.seed, self.cache)
        return Source(
            self.scenario,
            self.seed,
            self.cache,
            policy=getattr(trainer.lightning_module, "policy", None),
            device=trainer.strategy.root_device,
            rank=trainer.global_rank,
            processes=trainer.world_size,
        )
