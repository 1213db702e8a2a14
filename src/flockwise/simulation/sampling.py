"""Sampling of episodes that keeps up with a GPU: worker processes draw later batches while it runs."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import psutil
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from flockwise.config.commands import Compile
from flockwise.runtime.errors import FlockwiseError
from flockwise.runtime.interruption import ignore_terminal_signals
from flockwise.runtime.process_state import ignore_warnings
from flockwise.simulation.batches import BatchRequest, split_into_batches
from flockwise.simulation.compilation import is_built_in, is_enabled
from flockwise.simulation.workers import can_fork
from flockwise.world.episodes import Episodes, Stream, concatenate_episodes

# In agents sampled by a tracking scenario, which takes about half a microsecond for each.
MIN_WORK_PER_WORKER = 150_000
WORK_PER_SHARD = 60_000
MAX_WORKERS = 12


def sample_batches(
    requests: Sequence[BatchRequest], seed: int, stream: Stream, device: torch.device, compile: Compile
) -> Iterator[Episodes]:
    """Yield the episodes of each request on `device`. They are the same with any number of workers."""
    worker_count = (
        _choose_worker_count(requests) if device.type == "cuda" and is_enabled(compile, device) else 0
    )
    if worker_count:
        return sample_in_workers(requests, seed, stream, device, worker_count)
    return (scenario.sample(numbers, seed, stream).to(device) for scenario, numbers in requests)


def sample_in_workers(
    requests: Sequence[BatchRequest], seed: int, stream: Stream, device: torch.device, worker_count: int
) -> Iterator[Episodes]:
    """Yield the episodes of each request on `device`, sampled in shards by `worker_count` processes."""
    shards = [_split_request(request) for request in requests]
    dataset = _ShardDataset([shard for group in shards for shard in group], seed, stream)
    options: dict[str, Any] = {
        "num_workers": worker_count,
        "multiprocessing_context": "fork",
        "worker_init_fn": _initialize_worker,
    }
    # Python warns about forking a multi-threaded process, and torch always has threads.
    with ignore_warnings(DeprecationWarning):
        results = iter(DataLoader(dataset, batch_size=None, generator=torch.Generator(), **options))
    for group in shards:
        parts = []
        for result in islice(results, len(group)):
            if isinstance(result, FlockwiseError):
                raise result
            parts.append(Episodes.from_tensors(result).to(device).to_tensors())
        yield Episodes.from_tensors(
            {name: concatenate_episodes([part[name] for part in parts]) for name in parts[0]}
        )


class _ShardDataset(Dataset[dict[str, Tensor] | FlockwiseError]):
    def __init__(self, shards: list[BatchRequest], seed: int, stream: Stream) -> None:
        self.shards = shards
        self.seed = seed
        self.stream = stream

    def __len__(self) -> int:
        return len(self.shards)

    def __getitem__(self, index: int) -> dict[str, Tensor] | FlockwiseError:
        scenario, numbers = self.shards[index]
        try:
            return scenario.sample(numbers, self.seed, self.stream).to_tensors()
        except FlockwiseError as error:  # a DataLoader would put a traceback into its message
            return error


def _initialize_worker(worker_index: int) -> None:
    """Leave Ctrl-C and a hang-up to the parent, whose DataLoader would report the worker's death instead."""
    ignore_terminal_signals()


def _estimate_work(request: BatchRequest) -> int:
    return len(request.numbers) * request.scenario.agents * request.scenario.sampling_cost


def _choose_worker_count(requests: Sequence[BatchRequest]) -> int:
    if not (can_fork() and is_built_in(*(request.scenario for request in requests))):
        return 0
    useful_count = min(
        sum(map(_estimate_work, requests)) // MIN_WORK_PER_WORKER,
        sum(len(request.numbers) for request in requests),
    )
    worker_count = min(MAX_WORKERS, len(psutil.Process().cpu_affinity()) - 1, useful_count)
    return worker_count if worker_count > 1 else 0


def _split_request(request: BatchRequest) -> list[BatchRequest]:
    scenario, numbers = request
    size = math.ceil(len(numbers) / math.ceil(_estimate_work(request) / WORK_PER_SHARD))
    return split_into_batches(scenario, numbers, size)
