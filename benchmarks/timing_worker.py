"""A process that reads each `Job` from stdin and writes its `Timing` to stdout, as lines of JSON.

The arguments are the cores to run on. Libraries are imported after pinning, and only if a job needs them.
"""

import json
import os
import resource
import sys
import time
from collections.abc import Callable
from functools import cache

from benchmarks.processes import get_peak_memory_mib
from benchmarks.timing import Job, Timing


@cache
def prepare_job(job: Job) -> Callable[[], object]:
    """Do the untimed set-up of `job`, and return the function to time."""
    if job.controller == "jax":
        from benchmarks import jax_peer

        return jax_peer.prepare_job(job.operation, job.agent_count, job.episode_count, job.step_count)
    from benchmarks import jobs

    if job.compile == "auto":
        from flockwise.simulation import compilation

        compilation.IS_AUTO_ENABLED_ON_GPU = True
    if job.is_presampled:
        from benchmarks.presampled_jobs import prepare_presampled_job

        return prepare_presampled_job(job)
    return jobs.PREPARE_FUNCTIONS[job.operation](job)


def get_cpu_seconds() -> float:
    """Return the CPU time of this process and its terminated children."""
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def time_job(job: Job) -> Timing:
    """Run `job` once, and return its timing. A training returns its duration without the Trainer's set-up."""
    run_job = prepare_job(job)
    start_time = time.perf_counter()
    start_cpu_seconds = get_cpu_seconds()
    result = run_job()
    seconds = result if job.operation == "training" else time.perf_counter() - start_time
    return Timing(seconds, get_cpu_seconds() - start_cpu_seconds, get_peak_memory_mib())


def main() -> None:
    """Time jobs until stdin is closed."""
    os.sched_setaffinity(0, map(int, sys.argv[1:]))
    for line in sys.stdin:
        print(json.dumps(time_job(Job(*json.loads(line)))), flush=True)


if __name__ == "__main__":
    main()
