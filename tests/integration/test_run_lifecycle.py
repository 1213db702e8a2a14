"""Finishing, resuming, finding and reusing runs in a local MLflow store."""

import shutil
import sqlite3
from contextlib import chdir, closing
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from mlflow import MlflowClient

import flockwise as fw
from flockwise.tracking.database import format_sqlite_uri
from flockwise.tracking.store import Store
from flockwise.training import callbacks
from tests.support.controllers import has_same_weights
from tests.support.tiny_plans import TINY_LOOP_OVERRIDES, create_minimal_plan
from tests.support.tracked_runs import create_interrupted_run, list_compared_run_ids

pytestmark = pytest.mark.usefixtures("store", "no_plots")


def test_resuming_finished_run_preserves_result_and_status(store, monkeypatch):
    result = fw.train(create_minimal_plan(), "run")
    assert fw.resume("run").evaluations[0].cost == result.evaluations[0].cost
    monkeypatch.setattr("flockwise.tracking.runs.evaluate_run", Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        fw.resume("run")
    assert len(store.search_finished_trainings()) == 1


def test_best_checkpoint_has_initial_weights_if_no_epoch_improves(monkeypatch):
    costs = iter([1.6, 18, 2])
    evaluate = callbacks.evaluate

    def evaluate_with_fixed_cost(*args, **kwargs):
        evaluation = evaluate(*args, **kwargs)
        evaluation.per_episode["cost"][:] = next(costs)
        return evaluation

    monkeypatch.setattr(callbacks, "evaluate", evaluate_with_fixed_cost)
    plan = create_minimal_plan()
    best_policy = fw.load_policy(fw.train(plan).checkpoint)
    torch.testing.assert_close(best_policy.state_dict(), plan.model.build(plan.scenario).state_dict())


def test_resume_ignores_slurm_hpc_checkpoint(monkeypatch):
    create_interrupted_run("run")
    shutil.move("run/last.ckpt", "hpc_ckpt_1.ckpt")
    shutil.copy("hpc_ckpt_1.ckpt", "run")
    for name, value in {"SLURM_NTASKS": "1", "SLURM_JOB_NAME": "j", "SLURM_JOB_ID": "1"}.items():
        monkeypatch.setenv(name, value)
    epochs = []
    monkeypatch.setattr(
        fw.PolicyModule, "on_train_epoch_start", lambda module: epochs.append(module.current_epoch)
    )
    fw.resume("run")
    assert epochs == [0, 1]


def test_resume_errors_name_conflicting_run_name_and_original_directory(tmp_path, cli, empty_database):
    create_interrupted_run("run")
    with pytest.raises(fw.FlockwiseError, match="leave out name="):
        cli("train resume=run name=other")
    Path("other").mkdir()
    shutil.copy(empty_database, "other")
    with chdir("other"), pytest.raises(fw.FlockwiseError, match=f"began in '{tmp_path}'.*from there"):
        cli("train resume=../run")


def test_searches_are_limited_to_selected_experiment(monkeypatch, capsys):
    plan = create_minimal_plan(epochs=1)
    run_id = fw.train(plan, name="first").run_id
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_EXPERIMENT_NAME", "other")
        with pytest.raises(fw.FlockwiseError, match="finished yet in the experiment 'other'"):
            fw.load_checkpoint("latest:mobile")
        other_source = fw.train_or_reuse(plan)
    assert run_id not in other_source
    monkeypatch.setattr(MlflowClient, "search_experiments", None)  # a shared server may have thousands
    assert fw.load_checkpoint("latest:mobile").run_id == run_id
    assert f"latest:mobile is run first ({run_id})" in capsys.readouterr().err
    assert list_compared_run_ids() == [run_id]
    assert fw.load_checkpoint(other_source).run_id in other_source


def test_sweep_resolves_latest_once_for_all_jobs(store, cli):
    parent_id = fw.train(create_minimal_plan(epochs=1)).run_id
    cli(f"train -m seed=1,2 init_from=latest:mobile {TINY_LOOP_OVERRIDES} method.epochs=1")
    parent_ids = [run.data.tags.get("parent_run") for run in store.search_finished_trainings()]
    assert parent_ids == [parent_id, parent_id, None]


def test_runs_of_different_results_versions_are_not_reused_or_pooled(monkeypatch):
    old_source = fw.train_or_reuse(create_minimal_plan())
    create_interrupted_run("run", seed=1)
    monkeypatch.setattr("flockwise.tracking.plan.RESULTS_VERSION", -1)
    fw.resume("run")
    assert fw.train_or_reuse(create_minimal_plan()) != old_source
    assert list(fw.compare(episodes=2, sizes=[]).table.query("seeds > 0")["seeds"]) == [1, 1, 1]


def test_run_writes_only_inside_working_directory_with_special_characters(tmp_path, cli):
    directory = tmp_path / 'my%20swarm Ann\'s "x" #1'
    directory.mkdir()
    shutil.move("mlflow.db", directory)
    with chdir(directory):
        create_interrupted_run("http_baseline")
        cli("train resume=http_baseline")
        cli("evaluate -m checkpoint=latest:mobile episodes=1")
        assert has_same_weights("latest:mobile", "http_baseline/best.ckpt")
    assert list(tmp_path.iterdir()) == [directory]


@pytest.mark.parametrize("has_moved", [True, False])
def test_artifact_uri_is_updated_only_if_artifacts_have_moved(tmp_path, monkeypatch, has_moved):
    Path("old").mkdir()
    shutil.copy("mlflow.db", "old")
    client = MlflowClient(format_sqlite_uri(Path("old/mlflow.db")))
    experiment_id = client.create_experiment("flockwise", str(tmp_path / "old/mlruns/1"))
    run_id = client.create_run(experiment_id).info.run_id
    client.log_text(run_id, "content", "note.txt")
    Path("new/mlruns/1/unrelated").mkdir(parents=True)
    shutil.copy("old/mlflow.db", "new")
    if has_moved:
        shutil.move(f"old/mlruns/1/{run_id}", "new/mlruns/1")
    monkeypatch.chdir("new")
    artifact_uri = Store().client.get_run(run_id).info.artifact_uri
    assert Path(artifact_uri.removeprefix("file://"), "note.txt").read_text() == "content"


def test_database_error_during_run_reports_sqlite_message():
    with closing(sqlite3.connect("mlflow.db")) as connection:
        connection.execute("CREATE TRIGGER fail BEFORE INSERT ON metrics BEGIN SELECT abs(1 << 63); END")
    with pytest.raises(fw.FlockwiseError, match=r"mlflow\.db: integer overflow$"):
        fw.train(create_minimal_plan(epochs=1))


def test_train_rejects_unwritable_run_directory():
    Path("file").touch()
    with pytest.raises(fw.FlockwiseError, match="cannot write to 'file/run'"):
        fw.train(create_minimal_plan(), "file/run")
