"""Parallel evaluation, with whole episodes in each worker process.

A step consists of many short operations, so intra-op threads spend most of their time synchronising. A long
job is therefore sharded among forked single-threaded processes, as a `DataLoader` shards its work.
A joblib or spawned worker would first spend seconds importing torch, which is longer than most such jobs.
"""

import multiprocessing
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection

import torch

from flockwise.controllers.base import Controller
from flockwise.runtime.interruption import restore_default_signal_handlers
from flockwise.runtime.process_state import ignore_warnings
from flockwise.simulation.batches import BATCH_BYTES, estimate_episode_bytes
from flockwise.simulation.compilation import is_built_in

Progress = Callable[[float], object] | None
type Job[Result] = Callable[[Sequence[int], Progress], Result]
"""Runs the episodes with the given numbers, and reports the completed fraction."""

# The minimum work per worker that amortises its start-up time.
MIN_AGENT_STEPS = 250_000
MIN_AGENTS = 500
MIN_AGENTS_FOR_THREADS = 4000  # in a batch; with fewer, a second thread gives no speed-up


def can_fork() -> bool:
    """Return whether this thread can safely fork worker processes."""
    return (
        sys.platform == "linux"
        and threading.current_thread() is threading.main_thread()
        and not multiprocessing.current_process().daemon
    )


def choose_worker_count(controller: Controller, episode_count: int, device: torch.device) -> int:
    """Return the number of worker processes, at most `torch.get_num_threads()`."""
    scenario = controller.scenario
    # A user-defined class may mutate its state during a rollout, which would be lost with the worker.
    is_library_code = is_built_in(controller, scenario)
    if (
        not (is_library_code and can_fork() and device.type == "cpu")
        or estimate_episode_bytes(controller) > BATCH_BYTES
    ):
        return 1
    agent_count = episode_count * scenario.agents
    max_workers = min(agent_count * scenario.steps // MIN_AGENT_STEPS, agent_count // MIN_AGENTS)
    return max(1, min(torch.get_num_threads(), episode_count, max_workers))


@contextmanager
def limit_threads(agents: int, workers: int = 1) -> Iterator[None]:
    """Limit torch to one thread if `workers` > 1 or `agents` is small. Only this thread is affected."""
    thread_count = torch.get_num_threads()
    if thread_count == 1 or (workers == 1 and agents >= MIN_AGENTS_FOR_THREADS):
        yield
        return
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)


def map_shards[Result](
    job: Job[Result], numbers: Sequence[int], workers: int, progress: Progress
) -> list[Result]:
    """Return `job`'s results for `workers` equal shards of `numbers`, in order; the first runs here."""
    count = len(numbers)
    local_shard, *other_shards = (
        numbers[count * shard // workers : count * (shard + 1) // workers] for shard in range(workers)
    )
    with ExitStack() as stack:
        pending = [stack.enter_context(_fork_worker(job, shard)) for shard in other_shards]
        return [job(local_shard, progress), *(get_result() for get_result in pending)]


@contextmanager
def _fork_worker[Result](job: Job[Result], numbers: Sequence[int]) -> Iterator[Callable[[], Result]]:
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    worker = context.Process(
        target=_run_worker, args=(job, numbers, receiver, sender, os.getpid()), daemon=True
    )
    # Python warns about forking a multi-threaded process, and torch always has threads.
    with suppress(OSError), sender, ignore_warnings(DeprecationWarning):
        worker.start()

    def get_result() -> Result:
        try:
            return receiver.recv()
        except (EOFError, OSError):  # the worker failed; rerunning here raises any error of the job
            return job(numbers, None)

    try:
        yield get_result
    finally:
        receiver.close()
        if worker.pid is not None:
            worker.kill()
            worker.join()


def _run_worker[Result](
    job: Job[Result], numbers: Sequence[int], receiver: Connection, sender: Connection, parent_pid: int
) -> None:
    receiver.close()
    restore_default_signal_handlers()

    def exit_if_orphaned(_completed_fraction: float) -> None:
        if os.getppid() != parent_pid:
            os._exit(1)

    with suppress(Exception):
        sender.send(job(numbers, exit_if_orphaned))
