"""Running flockwise in a new interpreter, and polling for the effects of another process."""

import subprocess
import sys
import time

FLOCKWISE_COMMAND = [sys.executable, "-m", "flockwise"]
COMMAND_TIMEOUT_SECONDS = 300
POLL_INTERVAL_SECONDS = 0.02


def run_command(arguments, **options):
    """Run `flockwise <arguments>` and return the `CompletedProcess`. `options` go to `subprocess.run`."""
    argv = [*FLOCKWISE_COMMAND, *arguments.split()]
    return subprocess.run(argv, capture_output=True, text=True, timeout=COMMAND_TIMEOUT_SECONDS, **options)


def wait_until(condition, timeout_seconds=120):
    """Poll `condition` until it returns true. Fail the test after `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, f"the condition is still false after {timeout_seconds} s"
        time.sleep(POLL_INTERVAL_SECONDS)
