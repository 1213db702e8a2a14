"""The data loaders of a `SwarmDataModule`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from flockwise.training.batches import Batch

if TYPE_CHECKING:
    from flockwise.training.datamodule import SwarmDataModule


class TrainingLoader(DataLoader[Batch]):
    """A loader that implements Lightning's protocol for resumable loaders."""

    def state_dict(self) -> dict[str, Any]:
        """Return an empty state, because the Trainer's counters determine the next batch."""
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Ignore `state_dict`, which is empty."""


def create_training_loader(datamodule: "SwarmDataModule") -> DataLoader[Batch]:
    """Return a loader that yields the current epoch of `datamodule` each time it is iterated."""
    return _create_loader(TrainingLoader, _EpochDataset(datamodule))


def create_single_batch_loader(batch: Batch) -> DataLoader[Batch]:
    """Return a loader that yields only `batch`."""
    return _create_loader(DataLoader, _SingleBatchDataset(batch))


def _create_loader(
    loader_class: type[DataLoader[Batch]], dataset: IterableDataset[Batch]
) -> DataLoader[Batch]:
    # Without `generator`, a loader advances the global random number generator.
    return loader_class(dataset, batch_size=None, generator=torch.Generator())


class _EpochDataset(IterableDataset[Batch]):
    def __init__(self, datamodule: "SwarmDataModule") -> None:
        self.datamodule = datamodule

    def __len__(self) -> int:
        return self.datamodule.batches.count(self.datamodule.epoch)

    def __iter__(self) -> Iterator[Batch]:
        return self.datamodule.iterate_epoch()


class _SingleBatchDataset(IterableDataset[Batch]):
    def __init__(self, batch: Batch) -> None:
        self.batch = batch

    def __len__(self) -> int:
        return 1

    def __iter__(self) -> Iterator[Batch]:
        yield self.batch
