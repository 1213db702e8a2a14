"""A regression check of speed and memory against release 0.2.0. The docs do not show this table."""

import subprocess
from pathlib import Path

from benchmarks import ROOT_DIRECTORY
from benchmarks.commands import LONG_EPISODE_POLICIES, time_long_episodes
from benchmarks.markdown import Row, Rows
from benchmarks.peers import CONTROLLER_LABELS, MOBILE_POLICY, create_scaling_jobs
from benchmarks.timing import SOURCE_DIRECTORY, TRAINING_EPISODES, Job, TimingWorker, measure_rates

RELEASE_COMMIT = "da48d72"
RELEASE_LABEL = "release 0.2.0"
ROUND_COUNT = 4
NAVIGATION_JOB = Job("pretrained:navigation", agent_count=128, episode_count=32, step_count=200)
JOBS = {
    "the lab's GNN": Job("gnn"),
    "the GNN's gradient": Job("gnn", "gradient", episode_count=TRAINING_EPISODES),
    f"`{MOBILE_POLICY}`": Job(MOBILE_POLICY),
    f"`{MOBILE_POLICY}`, one episode": Job(MOBILE_POLICY, episode_count=1),
    "`pretrained:navigation`, 32 episodes of 128 agents": NAVIGATION_JOB,
    "`pretrained:navigation`, training": NAVIGATION_JOB._replace(operation="training", step_count=64),
}


def unpack_release() -> Path:
    """Return the `src` directory of `RELEASE_COMMIT`, which is extracted from git on first use."""
    directory = ROOT_DIRECTORY / "build/releases" / RELEASE_COMMIT
    if not (directory / "src").exists():
        archive = subprocess.check_output(["git", "-C", ROOT_DIRECTORY, "archive", RELEASE_COMMIT, "src"])
        directory.mkdir(parents=True, exist_ok=True)
        subprocess.run(["tar", "x", "-C", directory], input=archive, check=True)
    return directory / "src"


def compare_with_release() -> Rows:
    """Return the time and memory of this checkout and of the release. A ratio below 1 is a regression."""
    release_directory = unpack_release()
    return [
        *_compare_throughput(release_directory),
        *_compare_long_episodes(release_directory),
        *_compare_peak_memory(release_directory),
    ]


def _format_row(label: str, unit: str, current_value: float, release_value: float) -> Row:
    return {
        "workload": label,
        "unit": unit,
        "this checkout": f"{current_value:,.0f}",
        RELEASE_LABEL: f"{release_value:,.0f}",
        "release / checkout": f"{release_value / current_value:.2f}",
    }


def _compare_throughput(release_directory: Path) -> Rows:
    rows = []
    with TimingWorker() as current_worker, TimingWorker(release_directory) as release_worker:
        for label, job in JOBS.items():
            rates = measure_rates([(current_worker, job), (release_worker, job)], ROUND_COUNT)
            rows.append(_format_row(label, "ns per agent-step", *(1e9 / rate for rate in rates)))
    return rows


def _compare_long_episodes(release_directory: Path) -> Rows:
    rows = []
    for policy in LONG_EPISODE_POLICIES:
        (release_seconds,) = time_long_episodes(policy, 1, source_directory=release_directory)
        for cache_state, seconds in zip(("cold", "warm"), time_long_episodes(policy, 2), strict=True):
            label = f"`{policy}`, a long episode, {cache_state} compile cache"
            rows.append(_format_row(label, "s", seconds, release_seconds))
    return rows


def _compare_peak_memory(release_directory: Path) -> Rows:
    return [
        _format_row(
            f"{label}, a million agents",
            "peak MiB",
            _measure_peak_memory(controller, SOURCE_DIRECTORY),
            _measure_peak_memory(controller, release_directory),
        )
        for controller, label in CONTROLLER_LABELS.items()
    ]


def _measure_peak_memory(controller: str, source_directory: Path) -> float:
    _, large_job = create_scaling_jobs(controller)
    with TimingWorker(source_directory) as worker:
        return worker.time_job(large_job).peak_mib
