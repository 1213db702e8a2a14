"""The client side of `timing_worker`: interleaved timing of jobs in several processes on the same cores."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple, Self

from benchmarks import ROOT_DIRECTORY

SOURCE_DIRECTORY = ROOT_DIRECTORY / "src"
DEFAULT_ROUND_COUNT = 7
TRAINING_EPISODES = 16  # per batch


class Job(NamedTuple):
    """A request to a `TimingWorker`."""

    controller: str
    """gnn, jax, or a checkpoint."""
    operation: str = "evaluation"
    """evaluation; gradient, of the cost through the simulator; training, in closed loop; or imitation."""
    agent_count: int = 100
    episode_count: int = 100
    step_count: int = 100
    batch_count: int = 1
    device: str = "cpu"
    compile: str | bool | None = None
    """None omits the setting, which releases before 0.3.0 lack."""
    is_presampled: bool = False
    """Whether an evaluation or a gradient excludes the time to sample its episodes."""
    has_variations: bool = False
    """Whether a training samples new settings for each batch."""

    @property
    def agent_steps(self) -> int:
        """The number of agent-steps in all batches."""
        return self.agent_count * self.episode_count * self.step_count * self.batch_count


class Timing(NamedTuple):
    """The response to a `Job`."""

    seconds: float
    cpu_seconds: float
    """Includes child processes."""
    peak_mib: float
    """The worker's peak memory over all its jobs so far."""


class TimingWorker:
    """A context manager for a process that times jobs with the flockwise package in `source_directory`.

    The process is pinned to `core_count` cores. `thread_count` defaults to `core_count`.
    """

    def __init__(
        self, source_directory: Path = SOURCE_DIRECTORY, core_count: int = 1, thread_count: int | None = None
    ) -> None:
        directories = filter(None, (source_directory, ROOT_DIRECTORY, os.environ.get("PYTHONPATH")))
        variables = {
            "OMP_NUM_THREADS": str(thread_count or core_count),
            "PYTHONPATH": os.pathsep.join(map(str, directories)),
        }
        cores = sorted(os.sched_getaffinity(0))[:core_count]
        self._process = subprocess.Popen(
            [sys.executable, "-m", "benchmarks.timing_worker", *map(str, cores)],
            env=os.environ | variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._process.communicate()  # closes stdin, on which the worker exits

    def submit_job(self, job: Job) -> None:
        """Start `job` without waiting for its result."""
        print(json.dumps(job), file=self._process.stdin, flush=True)

    def read_timing(self) -> Timing:
        """Wait for the submitted job to finish, and return its timing."""
        if not (line := self._process.stdout.readline()):
            raise RuntimeError(f"the timing worker exited with status {self._process.wait()}")
        return Timing(*json.loads(line))

    def time_job(self, job: Job) -> Timing:
        """Run `job`, and return its timing."""
        self.submit_job(job)
        return self.read_timing()


Assignment = tuple[TimingWorker, Job]


def measure_rates(
    assignments: list[Assignment], round_count: int = DEFAULT_ROUND_COUNT, use_cpu_time: bool = False
) -> list[float]:
    """Return the best agent-steps per second of each of `assignments` over `round_count` rounds.

    The jobs run round-robin, so that a change in the machine's load affects all of them.
    """
    rounds = [[worker.time_job(job) for worker, job in assignments] for _ in range(round_count)]
    return [
        job.agent_steps / min(timing.cpu_seconds if use_cpu_time else timing.seconds for timing in timings)
        for (_, job), timings in zip(assignments, zip(*rounds, strict=True), strict=True)
    ]
