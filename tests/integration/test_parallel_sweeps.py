"""Sweeps whose jobs run in joblib's or Ray's worker processes."""

from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest

import flockwise as fw
from flockwise.tracking.store import Store
from flockwise.tracking.tags import PARENT_TAG
from tests.support.forked_process import ForkedProcess, build_command_program, run_forked, shares_forkserver
from tests.support.processes import wait_until
from tests.support.tiny_plans import TINY_LOOP_OVERRIDES, TINY_OVERRIDES

pytestmark = shares_forkserver

JOBLIB_SWEEP = "train -m hydra/launcher=joblib hydra.launcher.n_jobs=2"


def is_running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_joblib_worker_trains_with_ddp_and_unused_parameters(store):
    overrides = "model=gated method=closed_loop method.window=1 method.epochs=1 trainer.processes=2"
    process = run_forked(build_command_program(f"{JOBLIB_SWEEP} seed=0 {TINY_LOOP_OVERRIDES} {overrides}"))
    assert process.returncode == 0, process.stderr
    (sweep,) = store.search_runs(kind="sweep")
    (run,) = store.search_finished_trainings()
    assert run.data.tags[PARENT_TAG] == sweep.info.run_id


def test_sigterm_stops_joblib_workers_and_marks_runs_killed(store):
    with ForkedProcess(
        build_command_program(f"{JOBLIB_SWEEP} seed=0 {TINY_OVERRIDES} method.epochs=5000 out=runs")
    ) as sweep:
        wait_until(lambda: Path("runs/0/last.ckpt").exists() or not sweep.process.is_alive())
        assert sweep.process.is_alive(), sweep.wait_for_exit()
        children = psutil.Process(sweep.process.pid).children(recursive=True)
        sweep.process.terminate()
        assert sweep.wait_for_exit().returncode == 143
    assert [run.info.status for run in store.search_runs()] == ["KILLED", "KILLED"]
    assert len(children) >= 2
    wait_until(lambda: not any(map(is_running, children)), timeout_seconds=20)


@pytest.mark.skipif(not find_spec("ray"), reason="requires the ray extra")
def test_ray_sweep_logs_runs_and_checkpoints_to_tracking_server(tracking_server, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_server.url)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "ray")
    monkeypatch.setenv(
        "RAY_worker_niceness", "0"
    )  # at the default priority, parallel tests starve the worker
    launcher = "hydra/launcher=ray +hydra.launcher.ray.init.num_cpus=1"  # one worker imports torch once
    process = run_forked(
        build_command_program(f"train -m seed=0,1 {launcher} {TINY_OVERRIDES} method.epochs=1")
    )
    assert process.returncode == 0, process.stderr
    assert not Path("mlflow.db").exists()

    store = Store()
    (sweep,) = store.search_runs(kind="sweep")
    runs = store.search_finished_trainings(**{PARENT_TAG: sweep.info.run_id})
    assert sorted(run.data.params["seed"] for run in runs) == ["0", "1"]
    for run in runs:
        assert fw.load_checkpoint(f"runs:/{run.info.run_id}").run_id == run.info.run_id
