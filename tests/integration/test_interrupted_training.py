"""Trainings that receive a signal, run out of disk space, or compete for a new store."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, chdir
from pathlib import Path
from unittest.mock import patch

import pytest

import flockwise as fw
from flockwise.runtime import interruption
from flockwise.tracking.store import Store
from tests.support.controllers import has_same_weights
from tests.support.forked_process import ForkedProcess, build_command_program, run_forked, shares_forkserver
from tests.support.processes import COMMAND_TIMEOUT_SECONDS
from tests.support.tiny_plans import TINY_OVERRIDES, TINY_SCENARIO, create_minimal_plan, create_tiny_plan
from tests.support.tracked_runs import DISABLE_PLOTS, install_epoch_hook, list_logged_steps

pytestmark = [shares_forkserver, pytest.mark.usefixtures("no_plots")]

EPOCH_COUNT = 6  # enough that a signal after the first epoch arrives before the last


def build_signal_program(signal_number, pattern):
    """Return code that sends `signal_number` to its process once a non-empty file matches `pattern`.

    On a loaded machine, a signal from the test process could arrive after the training has finished.
    """
    return f"""
import os, pathlib, threading, time
def send_signal():
    while not any(os.path.getsize(path) for path in pathlib.Path().glob({pattern!r})):
        time.sleep(0.01)
    os.kill(os.getpid(), {signal_number.value})
threading.Thread(target=send_signal, daemon=True).start()
"""


def run_in_new_interpreter(program):
    argv = [sys.executable, "-c", program]
    return subprocess.run(argv, capture_output=True, text=True, timeout=COMMAND_TIMEOUT_SECONDS)


@pytest.fixture(scope="module")
def uninterrupted_checkpoint(tmp_path_factory, empty_database):
    """Return the path of `last.ckpt` of a training that received no signal."""
    directory = tmp_path_factory.mktemp("uninterrupted")
    shutil.copy(empty_database, directory)
    with chdir(directory), patch("flockwise.tracking.results.save_plots"):
        fw.train(create_tiny_plan(scenario=fw.Static(**TINY_SCENARIO), epochs=EPOCH_COUNT), "run")
    return directory / "run/last.ckpt"


@pytest.mark.parametrize(
    ("signal_number", "run_program"),
    # Only a new interpreter shows what the libraries print at shutdown.
    [(signal.SIGINT, run_in_new_interpreter), (signal.SIGTERM, run_forked), (signal.SIGKILL, run_forked)],
    ids=["SIGINT", "SIGTERM", "SIGKILL"],
)
def test_resume_after_signal_matches_uninterrupted_training(
    store, cli, uninterrupted_checkpoint, signal_number, run_program
):
    training = build_command_program(f"train {TINY_OVERRIDES} method.epochs={EPOCH_COUNT} out=run")
    process = run_program(build_signal_program(signal_number, "run/last.ckpt") + training)
    (interrupted_run,) = store.search_runs()
    if signal_number == signal.SIGKILL:
        assert (process.returncode, interrupted_run.info.status) == (-signal_number, "RUNNING")
    else:
        assert (process.returncode, interrupted_run.info.status) == (128 + signal_number, "KILLED")
        assert process.stderr.endswith("flockwise: interrupted\n")
        assert "Traceback" not in process.stderr
    assert not has_same_weights("run/last.ckpt", uninterrupted_checkpoint)
    cli("train resume=run")
    assert has_same_weights("run/last.ckpt", uninterrupted_checkpoint)
    assert [run.info.run_id for run in store.search_finished_trainings()] == [interrupted_run.info.run_id]


def test_signal_is_deferred_until_next_batch(store, monkeypatch):
    monkeypatch.setattr(interruption, "_received_signal", 0)
    handler_results = []
    install_epoch_hook(
        monkeypatch, 1, lambda: handler_results.append(interruption._handle_signal(signal.SIGINT, None))
    )
    with pytest.raises(SystemExit, match="130"):
        fw.train(create_minimal_plan(), "run")
    (run,) = store.search_runs()
    assert handler_results == [None]  # the handler returned instead of raising
    assert run.info.status == "KILLED"
    assert list_logged_steps(store.client, run.info.run_id, "val/cost") == [0, 1]


@pytest.mark.parametrize(
    ("signal_number", "exception_type", "message"),
    [(signal.SIGINT, KeyboardInterrupt, "^$"), (signal.SIGTERM, SystemExit, "143")],
)
def test_signal_during_library_training_raises_standard_exception(
    store, monkeypatch, signal_number, exception_type, message
):
    install_epoch_hook(monkeypatch, 0, lambda: os.kill(os.getpid(), signal_number))
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    try:
        with pytest.raises(exception_type, match=message):
            fw.train(create_minimal_plan())
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, previous_handler)


def test_concurrent_trainings_finish_after_kill_during_store_creation(tmp_path, monkeypatch):
    directory = tmp_path / "é a=b 100%?"
    directory.mkdir()
    monkeypatch.chdir(directory)
    training = DISABLE_PLOTS + build_command_program(f"train {TINY_OVERRIDES} method.epochs=1")
    killed_process = run_forked(build_signal_program(signal.SIGKILL, ".partial-*.db") + training)
    assert killed_process.returncode == -signal.SIGKILL
    assert not Path("mlflow.db").exists()
    with ExitStack() as stack:
        for child in [stack.enter_context(ForkedProcess(training)) for _ in range(4)]:
            process = child.wait_for_exit()
            assert process.returncode == 0, process.stderr
            lines = process.stderr.splitlines()
            assert all(line.startswith(("Training in", "epoch")) for line in lines), process.stderr
    assert len(Store().search_finished_trainings()) == len(list(directory.glob("outputs/*/best.ckpt"))) == 4
    assert list(tmp_path.iterdir()) == [directory]


def test_full_disk_fails_run_with_one_line_error_and_no_partial_file(store):
    limit_file_size = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2**21, 2**21))\n"
    process = run_forked(
        limit_file_size + build_command_program(f"train {TINY_OVERRIDES} method.episodes=500 out=run")
    )
    assert process.returncode == 1
    assert "Traceback" not in process.stderr
    assert process.stderr.splitlines()[-1].startswith("flockwise: cannot write datasets/")
    assert not list(Path("datasets/cache").iterdir())
    assert store.search_runs()[0].info.status == "FAILED"
