"""The training batches of a method, as dictionaries of tensors.

A batch of whole episodes has the tensors of `Episodes`. It is repeated for each *window* of steps, with the
window's index under `WINDOW_KEY`. Each window is one update, so memory does not grow with the horizon.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import torch
from torch import Tensor

from flockwise.config.methods import MethodSettings
from flockwise.runtime.limits import require_memory
from flockwise.scenarios.task import Task
from flockwise.simulation.batches import BatchRequest
from flockwise.simulation.sampling import sample_batches
from flockwise.simulation.scan import split_into_windows
from flockwise.training.source import Source
from flockwise.world.episodes import Episodes, Stream

Batch = dict[str, Tensor]

METADATA_PREFIX = "batch/"
WINDOW_KEY = f"{METADATA_PREFIX}window"
NUMBER_KEY = f"{METADATA_PREFIX}number"
SEED_KEY = f"{METADATA_PREFIX}seed"
ACTIONS_KEY = f"{METADATA_PREFIX}actions"

AUTOGRAD_BYTES_PER_AGENT_STEP = 4000  # approximate
FIRST_EPISODE_NUMBER = 2**40  # greater than any episode number that imitation uses
EPISODE_NUMBERS_PER_BATCH = 2**32


class Batches(ABC):
    """The base class of a method's training data. A subclass implements `count` and `iterate_epoch`.

    Args:
        source: The scenario, seed and rank from which the batches are generated.
        method: The settings of the training method.
    """

    def __init__(self, source: Source, method: MethodSettings) -> None:
        self.source = source
        self.method = method

    def prepare(self) -> None:  # noqa: B027 (an optional hook)
        """Write any files that all processes read. It is called in one process on each node."""

    @abstractmethod
    def count(self, epoch: int) -> int:
        """Return the number of batches that `iterate_epoch` yields.

        Args:
            epoch: The epoch index, from 0.
        """

    @abstractmethod
    def iterate_epoch(self, epoch: int) -> Iterator[Batch]:
        """Generate the batches of one epoch.

        They must depend only on `epoch` and `source`, because a resumed fit generates them again.

        Args:
            epoch: The epoch index, from 0.

        Yields:
            Dictionaries of tensors, which `Method.losses` receives.
        """


class EpisodeBatches(Batches):
    """Batches of newly sampled episodes. No episode occurs in two batches."""

    def __init__(self, source: Source, method: MethodSettings) -> None:
        super().__init__(source, method)
        require_gradient_memory(source.scenario, method)

    def count(self, epoch: int) -> int:
        """Return the number of windows in all batches of `epoch`."""
        scenarios = map(self._get_scenario, self._get_batch_numbers(epoch))
        return sum(map(self._count_updates, scenarios))

    def iterate_epoch(self, epoch: int) -> Iterator[Batch]:
        """Sample the batches of `epoch`, and yield each once per window."""
        source = self.source
        numbers = self._get_batch_numbers(epoch)
        requests = [self._create_request(number) for number in numbers]
        compile = source.policy.training_compile if source.policy else False
        samples = sample_batches(requests, source.seed, Stream.TRAINING, source.device, compile)
        for number, (scenario, _), episodes in zip(numbers, requests, samples, strict=True):
            metadata = {NUMBER_KEY: torch.tensor(number), SEED_KEY: torch.tensor(source.seed)}
            yield from repeat_per_window(episodes.to_tensors() | metadata, self._count_updates(scenario))

    def _get_scenario(self, batch_number: int) -> Task:
        """Return the scenario of batch `batch_number`. A subclass may vary it."""
        return self.source.scenario

    def _count_updates(self, scenario: Task) -> int:
        """Return the number of training steps for one batch of `scenario`."""
        return 1

    def _create_request(self, batch_number: int) -> BatchRequest:
        scenario = self._get_scenario(batch_number)
        # The total number of agents in a batch is independent of the swarm size.
        episode_count = max(1, self.method.batch_episodes * self.source.scenario.agents // scenario.agents)
        first_number = FIRST_EPISODE_NUMBER + batch_number * EPISODE_NUMBERS_PER_BATCH
        return BatchRequest(scenario, self.source.get_shard(first_number, episode_count))

    def _get_batch_numbers(self, epoch: int) -> range:
        return range(epoch * self.method.episode_updates, (epoch + 1) * self.method.episode_updates)


def episodes_in(batch: Batch) -> Episodes:
    """Extract the episodes from a training batch.

    Args:
        batch: A batch of whole episodes, such as `Method.losses` receives by default.

    Returns:
        The initial conditions for `rollout`, with positions and velocities `[episodes, agents, d]`.
    """
    return Episodes.from_tensors(
        {name: tensor for name, tensor in batch.items() if not name.startswith(METADATA_PREFIX)}
    )


def count_windows(scenario: Task, window: int) -> int:
    """Return the number of windows of `window` steps in an episode of `scenario`."""
    return len(split_into_windows(scenario.steps, window))


def repeat_per_window(batch: Batch, window_count: int) -> Iterator[Batch]:
    """Yield `batch` `window_count` times, with the window index under `WINDOW_KEY`."""
    for window_index in range(window_count):
        yield batch | {WINDOW_KEY: torch.tensor(window_index)}


def require_gradient_memory(scenario: Task, method: MethodSettings) -> None:
    """Raise `FlockwiseError` if the autograd graph of one window of `method` would exceed memory."""
    agent_steps = method.batch_episodes * scenario.agents * min(method.window, scenario.steps)
    hint = "lower method.batch_episodes, method.window or scenario.agents"
    require_memory(agent_steps * AUTOGRAD_BYTES_PER_AGENT_STEP, "one training batch", hint)
