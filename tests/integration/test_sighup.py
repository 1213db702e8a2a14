"""SIGHUP stops a command as SIGINT does, even when its terminal or pipe is closed."""

import os
import signal

import pytest

from tests.support.forked_process import ForkedProcess, build_command_program, run_forked, shares_forkserver
from tests.support.tiny_plans import TINY_LOOP_OVERRIDES

pytestmark = [shares_forkserver, pytest.mark.skipif(os.name != "posix", reason="needs SIGHUP")]

TRAIN = f"train model=filter method=closed_loop {TINY_LOOP_OVERRIDES} method.epochs=5000 out=run"
FORK_RANKS = """
from functools import partial
from flockwise.tracking import ranks
ranks.start_processes = partial(ranks.start_processes, start_method="fork")
"""
NEW_SESSION = "import os; os.setsid()\n"


def build_sighup_program(open_output):
    """Return code that writes to `open_output`, then signals the process group and closes the reader."""
    return f"""{NEW_SESSION}
import pathlib, select, signal, threading
reader, writer = {open_output}
os.dup2(writer, 1), os.dup2(writer, 2)
os.register_at_fork(after_in_child=lambda: os.close(reader))
def send_sighup():
    while not pathlib.Path("run/last.ckpt").exists():
        if select.select([reader], [], [], 0.01)[0]:
            os.read(reader, 65536)
    os.killpg(0, signal.SIGHUP)
    os.close(reader)
threading.Thread(target=send_sighup, daemon=True).start()
"""


@pytest.mark.parametrize("open_output", ["os.openpty()", "os.pipe()"], ids=["terminal", "pipe"])
def test_sighup_with_closed_output_marks_run_killed_and_exits_with_129(store, open_output):
    assert run_forked(build_sighup_program(open_output) + build_command_program(TRAIN)).returncode == 129
    assert [run.info.status for run in store.search_runs()] == ["KILLED"]


@pytest.mark.parametrize(
    ("overrides", "checkpoint_path", "run_count"),
    [
        ("trainer.processes=2", "run/last.ckpt", 1),
        ("-m seed=0 hydra/launcher=joblib hydra.launcher.n_jobs=2", "run/0/last.ckpt", 2),
    ],
    ids=["ddp", "sweep"],
)
def test_sighup_to_process_group_marks_every_run_killed(store, overrides, checkpoint_path, run_count):
    with ForkedProcess(NEW_SESSION + FORK_RANKS + build_command_program(f"{TRAIN} {overrides}")) as training:
        training.wait_for_file(checkpoint_path)
        os.killpg(training.process.pid, signal.SIGHUP)
        result = training.wait_for_exit()
    assert result.returncode == 129 and result.stderr.count("flockwise: interrupted\n") == 1
    assert "Traceback" not in result.stderr
    assert [run.info.status for run in store.search_runs()] == ["KILLED"] * run_count


def test_sighup_is_ignored_under_nohup(store):
    ignore_sighup = "import signal; signal.signal(signal.SIGHUP, signal.SIG_IGN)\n"
    with ForkedProcess(ignore_sighup + build_command_program(TRAIN)) as training:
        training.wait_for_file("run/last.ckpt")
        os.kill(training.process.pid, signal.SIGHUP)
        training.process.terminate()
        assert training.wait_for_exit().returncode == 143  # a handled SIGHUP would come first, and give 129
