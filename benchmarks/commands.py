"""Wall time and peak memory of whole `flockwise` commands, including start-up."""

import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

from benchmarks.markdown import Row, Rows
from benchmarks.timing import SOURCE_DIRECTORY

FLOCKWISE = [sys.executable, "-m", "flockwise"]
TINY_SCENARIO = "scenario.agents=10 scenario.steps=5"
TINY_TRAINING = f"train {TINY_SCENARIO} method.epochs=1 method.row_updates=1 trainer.plot_every=0"
MOBILE_EVALUATION = "evaluate checkpoint=pretrained:mobile"
INVALID_COMMAND = "train scenario.agnets=3"
START_UP_COMMANDS = {
    "`--help`": "--help",
    "a mistyped setting": INVALID_COMMAND,
    "`evaluate`, classical": f"evaluate controller=consensus episodes=2 {TINY_SCENARIO}",
    "`evaluate`, a checkpoint": f"{MOBILE_EVALUATION} episodes=2 {TINY_SCENARIO}",
    "`simulate`": f"simulate controller=consensus out=swarm.npz {TINY_SCENARIO}",
    "`export`": "export checkpoint=pretrained:mobile",
    "`train`, creating the store": TINY_TRAINING,
    "`train`": TINY_TRAINING,
    "`compare`": "compare episodes=2 sizes=[]",
    "`report`": "report agents=10 steps=5 episodes=2 epochs=1 updates=1",
}
FULL_COMMANDS = {
    "`train` with its defaults": "train",
    "`evaluate`, 320 episodes": f"{MOBILE_EVALUATION} episodes=320",
    "ten times the episodes": f"{MOBILE_EVALUATION} episodes=3200",
    "ten times the steps": f"{MOBILE_EVALUATION} episodes=320 scenario.steps=1000",
    "a million agents, 25 steps": f"{MOBILE_EVALUATION} episodes=1 scenario.agents=1000000 scenario.steps=25",
}
UI_TIMEOUT_SECONDS = 60
UI_POLL_SECONDS = 0.1
LONG_EPISODE_POLICIES = ("pretrained:navigation", "pretrained:mobile")
LONG_EPISODE_STEPS = 30_000


def measure_start_up() -> Rows:
    """Return the time and peak memory of each command on a minimal input."""
    rows = [_measure_command(label, arguments) for label, arguments in START_UP_COMMANDS.items()]
    return [*rows, {"command": "`ui`, until it responds", "seconds": f"{_time_ui_start_up():.1f}"}]


def measure_full_commands() -> Rows:
    """Return the time and peak memory of each of `FULL_COMMANDS`."""
    return [_measure_command(label, arguments) for label, arguments in FULL_COMMANDS.items()]


def measure_long_episodes() -> Rows:
    """Return the time to evaluate a long episode eagerly, and with a cold and a warm compile cache."""
    rows = []
    for policy in LONG_EPISODE_POLICIES:
        (eager_seconds,) = time_long_episodes(policy, 1, "compile=false")
        row = {"seconds (speedup)": f"`{policy}`", "`compile=false`": f"{eager_seconds:.0f}"}
        for heading, seconds in zip(("first run", "later runs"), time_long_episodes(policy, 2), strict=True):
            row[heading] = f"{seconds:.0f} ({eager_seconds / seconds:.1f})"
        rows.append(row)
    return rows


def time_long_episodes(
    checkpoint: str, run_count: int, *overrides: str, source_directory: Path = SOURCE_DIRECTORY
) -> list[float]:
    """Return the seconds of `run_count` successive `flockwise evaluate` commands on one core.

    Each runs one episode of 20 agents and `LONG_EPISODE_STEPS` steps, with the package in `source_directory`.
    They share a compile cache that is initially empty.
    """
    pinning = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    arguments = ["evaluate", f"checkpoint={checkpoint}", "scenario.agents=20", "episodes=1", *overrides]
    with tempfile.TemporaryDirectory() as cache_directory:
        environment = os.environ | {
            "PYTHONPATH": str(source_directory),
            "OMP_NUM_THREADS": "1",
            "TORCHINDUCTOR_CACHE_DIR": cache_directory,
        }

        def time_evaluation(step_count: int) -> float:
            command = [*pinning, *FLOCKWISE, *arguments, f"scenario.steps={step_count}"]
            start_time = time.perf_counter()
            subprocess.run(command, env=environment, check=True, capture_output=True)
            return time.perf_counter() - start_time

        time_evaluation(2)  # compiles the Numba kernels, which happens once per installation
        return [time_evaluation(LONG_EPISODE_STEPS) for _ in range(run_count)]


def time_command(arguments: str) -> tuple[float, float]:
    """Run `flockwise` with `arguments`, and return its wall time in seconds and its peak memory in MiB."""
    start_time = time.perf_counter()
    _, status, usage = os.wait4(_start_command(arguments).pid, 0)
    seconds = time.perf_counter() - start_time
    if status and arguments != INVALID_COMMAND:
        raise RuntimeError(f"flockwise {arguments} exited with status {os.waitstatus_to_exitcode(status)}")
    return seconds, usage.ru_maxrss / 1024


def _start_command(arguments: str) -> subprocess.Popen[bytes]:
    command = [*FLOCKWISE, *arguments.split()]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def _measure_command(label: str, arguments: str) -> Row:
    seconds, peak_mib = time_command(arguments)
    return {"command": label, "seconds": f"{seconds:.1f}", "peak MiB": f"{peak_mib:,.0f}"}


def _time_ui_start_up() -> float:
    """Return the seconds until `flockwise ui` responds to a health check."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    url = f"http://127.0.0.1:{port}/health"
    start_time = time.perf_counter()
    with _start_command(f"ui port={port}") as server:
        try:
            while time.perf_counter() - start_time < UI_TIMEOUT_SECONDS:
                with suppress(OSError), urllib.request.urlopen(url, timeout=UI_TIMEOUT_SECONDS):
                    return time.perf_counter() - start_time
                time.sleep(UI_POLL_SECONDS)
        finally:
            server.terminate()
    raise TimeoutError(f"flockwise ui did not respond on port {port} within {UI_TIMEOUT_SECONDS} s")
