"""Shared fixtures. They import MLflow and Hydra lazily, because the CUDA tests run without them."""

import gc
import os
import shutil
from contextlib import ExitStack, chdir
from types import SimpleNamespace

import pytest
from hypothesis import settings

os.environ["OMP_NUM_THREADS"] = "1"  # the tests and their subprocesses already run in parallel
for variable in (
    "MLFLOW_TRACKING_URI",
    "MLFLOW_EXPERIMENT_NAME",
    "MLFLOW_EXPERIMENT_ID",
    "MLFLOW_RUN_ID",
    "RAY_ADDRESS",
):
    os.environ.pop(variable, None)

settings.register_profile("quick", max_examples=60, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Exclude the millions of objects that the imports allocate from every garbage collection."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_unconfigure():
    gc.unfreeze()  # otherwise Triton reports its frozen objects as leaks


@pytest.fixture(autouse=True)
def _temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    """Return the path of an MLflow database without runs. Copying it is faster than creating the schema."""
    from flockwise.tracking.store import Store

    directory = tmp_path_factory.mktemp("store")
    with chdir(directory):
        Store()
    return directory / "mlflow.db"


@pytest.fixture
def store(empty_database, tmp_path):
    """Return a `Store` with an empty SQLite database in the working directory."""
    from flockwise.tracking.store import Store

    shutil.copy(empty_database, tmp_path)
    return Store()


@pytest.fixture(scope="session")
def tracking_server(empty_database, tmp_path_factory):
    """Yield the `url` and working `directory` of a shared MLflow server. Use a separate experiment on it."""
    from tests.support.servers import serve_mlflow

    directory = tmp_path_factory.mktemp("server")
    shutil.copy(empty_database, directory)
    with ExitStack() as stack:
        with chdir(directory):
            url = stack.enter_context(serve_mlflow())
        yield SimpleNamespace(url=url, directory=directory)


@pytest.fixture
def no_plots(monkeypatch):
    """Disable the final plots of a run, which take longer than a tiny training."""
    monkeypatch.setattr("flockwise.tracking.results.save_plots", lambda *_: None)


@pytest.fixture
def traced_graphs(monkeypatch):
    """Return the list of graphs that `compile=True` traces. They are executed without Inductor."""
    graphs = []

    def record_graph(graph, **options):
        graphs.append(graph)
        return graph

    monkeypatch.setattr("torch.compile", record_graph)
    monkeypatch.setattr("flockwise.simulation.compilation.has_compiler", lambda device: True)
    return graphs


@pytest.fixture
def cli(capsys):
    """Return a function that runs a command in this process and returns its stdout.

    Each argument is a string, which is split at whitespace, or a list of literal command-line arguments.
    """
    from flockwise.cli.main import run

    def invoke_command(*fragments):
        argv = []
        for fragment in fragments:
            argv += fragment.split() if isinstance(fragment, str) else fragment
        capsys.readouterr()
        run(argv)
        return capsys.readouterr().out

    return invoke_command
