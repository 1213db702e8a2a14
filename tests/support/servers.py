"""Servers that tests start on the loopback interface."""

import socket
import urllib.request
from contextlib import contextmanager, suppress

from tests.support.forked_process import ForkedProcess, build_command_program
from tests.support.processes import wait_until


def find_free_port():
    """Return a loopback TCP port on which no process is listening."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def serve_mlflow():
    """Run `flockwise ui` for the store in the working directory, and yield its URL.

    The fixture `tracking_server` shares one such server between tests.
    """
    port = find_free_port()
    url = f"http://127.0.0.1:{port}"
    with ForkedProcess(build_command_program(f"ui port={port}")) as server:

        def is_responding():
            assert server.process.is_alive(), server.wait_for_exit()
            with suppress(OSError), urllib.request.urlopen(f"{url}/health", timeout=60):
                return True
            return False

        wait_until(is_responding)
        yield url
        server.process.terminate()
        server.wait_for_exit()
