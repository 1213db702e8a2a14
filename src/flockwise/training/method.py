"""The base class of training methods."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING

from torch import Tensor

from flockwise.config.methods import MethodSettings
from flockwise.controllers.policy import Policy
from flockwise.training.batches import Batch, Batches, EpisodeBatches
from flockwise.training.source import Source

if TYPE_CHECKING:  # loading a checkpoint builds its method, and importing Lightning is slow
    from lightning.pytorch import Callback


class Method(MethodSettings):
    """The base class of training methods, which define the training data and the loss.

    A subclass sets `name` and implements `losses`. It may override `batches` and `callbacks`.
    """

    def batches(self, source: Source) -> Batches:
        """Create the training data.

        Args:
            source: The scenario, seed and rank of this process.

        Returns:
            By default, batches of `batch_episodes` new episodes, which `episodes_in` extracts.

        Raises:
            FlockwiseError: If the method does not support the scenario, or a batch would exceed memory.
        """
        return EpisodeBatches(source, self)

    @abstractmethod
    def losses(self, policy: Policy, batch: Batch) -> Iterator[Tensor]:
        """Compute the loss of one batch.

        Args:
            policy: The policy being trained.
            batch: A batch from `batches`, on the policy's device.

        Yields:
            The scalar loss. For a batch that is repeated per window, the loss of each window in order; the
            optimizer may update the weights between two windows.
        """

    def callbacks(self) -> list["Callback"]:
        """Return the Lightning callbacks that the method requires, which `PolicyModule` adds to a Trainer."""
        return []
