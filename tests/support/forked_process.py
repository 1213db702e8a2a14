"""Processes forked from a server that has imported the libraries, which takes a new interpreter seconds."""

import gc
import multiprocessing
import os
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

PROCESS_TIMEOUT_SECONDS = 300
# The forkserver ignores an ImportError here, so tests/integration/test_forkserver_preload.py checks the list.
# No module in it may query a registry, which would cache the plug-ins before a test has installed any.
PRELOADED_MODULES = [
    "flockwise.tracking.runs",
    "flockwise.cli.commands",
    "flockwise.cli.sweep",
    "flockwise.deploy.export",
    "matplotlib.backends.backend_agg",
    "mlflow.store.tracking.sqlalchemy_store",
    "torch._dynamo",
    __name__,
]
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(PRELOADED_MODULES)

shares_forkserver = pytest.mark.xdist_group("forks")  # otherwise each xdist worker starts a forkserver


class ForkedProcess:
    """The equivalent of `python -c program`, with additional environment `variables`.

    Exiting the context kills the process and its descendants.
    """

    def __init__(self, program, **variables):
        self._temporary_directory = tempfile.TemporaryDirectory()
        self._output_directory = Path(self._temporary_directory.name)
        arguments = program, os.environ | variables, self._output_directory
        self.process = CONTEXT.Process(target=_execute_program, args=arguments)
        self.process.start()

    def __enter__(self):
        return self

    def __exit__(self, *exception_info):
        if self.process.is_alive():
            for child in self.children():
                with suppress(psutil.NoSuchProcess):
                    child.kill()
            self.process.kill()
        self._temporary_directory.cleanup()

    def children(self):
        """Return all descendants, as `psutil.Process.children(recursive=True)` does."""
        return psutil.Process(self.process.pid).children(recursive=True)

    def wait_for_file(self, pattern):
        """Wait until a path matches the glob `pattern`, and fail if the process has exited."""
        deadline = time.monotonic() + PROCESS_TIMEOUT_SECONDS
        while self.process.is_alive() and not any(Path().glob(pattern)):
            assert time.monotonic() < deadline, f"no file matches {pattern}"
            time.sleep(0.05)
        assert self.process.is_alive(), self.wait_for_exit()

    def wait_for_exit(self):
        """Return the exit status and output as a `CompletedProcess`, or fail after the timeout."""
        self.process.join(PROCESS_TIMEOUT_SECONDS)
        outputs = [(self._output_directory / name).read_text() for name in ("stdout", "stderr")]
        assert not self.process.is_alive(), outputs
        return subprocess.CompletedProcess("forked", self.process.exitcode, *outputs)


def run_forked(program, **variables):
    """Run `program` to completion in a `ForkedProcess`, and return its `CompletedProcess`."""
    with ForkedProcess(program, **variables) as forked:
        return forked.wait_for_exit()


def build_command_program(arguments):
    """Return Python source that runs `flockwise` with the space-separated `arguments`."""
    return f"import sys, flockwise.cli.main\nsys.argv[1:] = {arguments.split()}\nflockwise.cli.main.main()\n"


def _execute_program(program, environment, output_directory):
    gc.freeze()  # otherwise garbage collection would copy all pages shared with the parent
    os.environ.clear()
    os.environ.update(environment)
    for descriptor, name in enumerate(["stdout", "stderr"], 1):
        os.dup2(os.open(output_directory / name, os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
    exec(program, {"__name__": "__main__"})
