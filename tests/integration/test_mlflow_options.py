"""MLflow's options, runs of other programs in the experiment, deleted runs and missing client libraries."""

import json
import os
import shlex
import sys
from pathlib import Path
from unittest.mock import patch

import mlflow
import pytest
from click.testing import CliRunner
from mlflow.cli import cli as mlflow_cli

import flockwise as fw
from flockwise.tracking.store import Store
from flockwise.tracking.tags import PARENT_TAG, VERSION_TAG
from tests.support.processes import wait_until
from tests.support.servers import find_free_port
from tests.support.tiny_plans import TINY_LOOP_OVERRIDES, create_minimal_plan
from tests.support.tracked_runs import create_interrupted_run, list_compared_run_ids, list_logged_steps

pytestmark = pytest.mark.usefixtures("store", "no_plots")

OVERRIDES = f"{TINY_LOOP_OVERRIDES} method.epochs=1"
SWEEP_COMMAND = f"train -m seed=1 model=filter method=closed_loop scenario=mobile {OVERRIDES}"


@pytest.fixture(autouse=True)
def _isolated_mlflow_state(monkeypatch):
    monkeypatch.setattr("mlflow.tracking.fluent._active_experiment_id", None)
    monkeypatch.setattr("mlflow.tracking._tracking_service.utils._tracking_uri", None)
    with patch.dict(os.environ):
        yield


@pytest.fixture
def interrupted_run(store):
    """Return the `RunInfo` of an unfinished run in the directory `run`."""
    create_interrupted_run("run")
    return store.search_runs()[0].info


def test_experiment_id_variable_applies_to_sweeps_and_searches(store, cli):
    experiment_id = store.client.create_experiment("team")
    os.environ["MLFLOW_EXPERIMENT_ID"] = experiment_id
    cli(SWEEP_COMMAND)
    training, sweep = store.client.search_runs([experiment_id])
    assert training.data.tags[PARENT_TAG] == sweep.info.run_id
    assert store.client.get_experiment_by_name("flockwise") is None
    assert Store(create=False).get_or_create_experiment() == experiment_id
    assert fw.load_checkpoint("latest:mobile").run_id == training.info.run_id
    assert list_compared_run_ids() == [training.info.run_id]
    del os.environ["MLFLOW_EXPERIMENT_ID"]
    with pytest.raises(fw.FlockwiseError, match="finished yet in the experiment 'flockwise'"):
        fw.load_checkpoint("latest:mobile")


def test_invalid_mlflow_variables_are_rejected_before_any_run_is_created(store):
    store.client.create_experiment("team")
    store.client.delete_experiment(store.client.create_experiment("old"))
    for variables, message in [
        ({"MLFLOW_EXPERIMENT_ID": "99"}, "MLFLOW_EXPERIMENT_ID=99 names no experiment"),
        ({"MLFLOW_EXPERIMENT_ID": "team"}, "MLFLOW_EXPERIMENT_ID=team names no experiment"),
        ({"MLFLOW_EXPERIMENT_ID": "2"}, "MLFLOW_EXPERIMENT_ID=2 names a deleted experiment"),
        ({"MLFLOW_EXPERIMENT_NAME": "old"}, "MLFLOW_EXPERIMENT_NAME=old names a deleted experiment"),
        ({"MLFLOW_EXPERIMENT_ID": "1", "MLFLOW_EXPERIMENT_NAME": "new"}, "'team', but .*NAME=new; unset one"),
        ({"MLFLOW_RUN_ID": "abc"}, "MLFLOW_RUN_ID=abc is set, but .*; unset it"),
    ]:
        with patch.dict(os.environ, variables), pytest.raises(fw.FlockwiseError, match=message):
            fw.train(create_minimal_plan())
    assert {experiment.name for experiment in store.client.search_experiments()} == {"Default", "team"}
    assert not store.client.search_runs(["0", "1"])
    assert not Path("outputs").exists()


def test_mlflow_api_selects_store_experiment_tags_and_system_metrics(store, monkeypatch):
    os.environ["MLFLOW_EXPERIMENT_NAME"] = "overridden"
    os.environ["MLFLOW_RUN_CONTEXT"] = json.dumps({"ticket": "42"})
    mlflow.set_tracking_uri(store.uri)
    experiment_id = mlflow.set_experiment("team").experiment_id
    mlflow.enable_system_metrics_logging()
    mlflow.set_system_metrics_sampling_interval(0.05)
    Path("other").mkdir()
    monkeypatch.chdir("other")

    def wait_for_system_metrics(module):
        wait_until(lambda: store.client.get_metric_history(module.run_id, "system/disk_usage_percentage"), 20)

    monkeypatch.setattr(fw.PolicyModule, "on_train_epoch_start", wait_for_system_metrics)
    run = store.client.get_run(fw.train(create_minimal_plan(epochs=1)).run_id)
    assert (run.info.experiment_id, run.data.tags["ticket"]) == (experiment_id, "42")
    assert not Path("mlflow.db").exists()


def test_searches_skip_foreign_runs_and_find_runs_without_version_tag(store, cli):
    cli(SWEEP_COMMAND)
    training, sweep = (run.info for run in store.search_runs())
    for info in (training, sweep):
        store.client.delete_tag(info.run_id, VERSION_TAG)
    for tags in ({"kind": "training"}, {"kind": "training", "task": "vision"}, {"kind": "sweep"}):
        store.client.set_terminated(store.client.create_run(training.experiment_id, tags=tags).info.run_id)
    assert fw.load_checkpoint("latest:mobile").run_id == training.run_id
    assert list_compared_run_ids() == list_compared_run_ids(sweep="latest") == [training.run_id]
    assert [run.info.run_id for run in store.search_runs()] == [training.run_id, sweep.run_id]


def test_resume_restores_deleted_run(store, interrupted_run):
    run_id = interrupted_run.run_id
    store.client.delete_run(run_id)
    with patch.dict(os.environ, MLFLOW_RUN_ID="abc"), pytest.raises(fw.FlockwiseError, match="RUN_ID=abc"):
        fw.resume("run")
    os.environ["MLFLOW_RUN_ID"] = run_id
    fw.resume("run")
    assert [run.info.run_id for run in store.search_finished_trainings()] == [run_id]
    assert list_logged_steps(store.client, run_id, "val/cost") == [0, 1, 2]


def test_deleted_experiment_error_gives_working_restore_command(store, interrupted_run):
    store.client.delete_experiment(interrupted_run.experiment_id)
    with pytest.raises(fw.FlockwiseError, match="deleted experiment") as error:
        fw.resume("run")
    arguments = shlex.split(str(error.value).partition("with: mlflow ")[2])
    assert CliRunner().invoke(mlflow_cli, arguments).exit_code == 0
    fw.resume("run")
    assert [run.info.run_id for run in store.search_finished_trainings()] == [interrupted_run.run_id]


def test_permanently_deleted_run_error_gives_working_init_from(store, interrupted_run, cli):
    store.client.delete_run(interrupted_run.run_id)
    arguments = ["gc", "--backend-store-uri", store.uri, "--tracking-uri", store.uri]
    assert CliRunner().invoke(mlflow_cli, arguments).exit_code == 0
    with pytest.raises(fw.FlockwiseError, match=r"init_from=run/last\.ckpt starts a new run"):
        fw.resume("run")
    cli(f"train init_from=run/last.ckpt {OVERRIDES}")
    assert len(store.search_finished_trainings()) == 1


def test_missing_artifact_client_error_names_package(store, monkeypatch):
    monkeypatch.setitem(sys.modules, "botocore", None)
    monkeypatch.setitem(sys.modules, "boto3", None)
    store.client.create_experiment("flockwise", "s3://bucket/runs")
    with pytest.raises(fw.FlockwiseError, match=r"missing; run: pip install boto3$"):
        fw.train(create_minimal_plan())
    (run,) = store.search_runs()
    assert run.info.status == "FAILED"
    with pytest.raises(fw.FlockwiseError, match=r"missing; run: pip install boto3$"):
        fw.load_checkpoint(f"runs:/{run.info.run_id}")


def test_missing_database_driver_error_names_package_without_password(monkeypatch):
    monkeypatch.setitem(sys.modules, "pymysql", None)
    os.environ["MLFLOW_TRACKING_URI"] = f"mysql+pymysql://me:secret@127.0.0.1:{find_free_port()}/runs"
    with pytest.raises(fw.FlockwiseError, match=r"missing; run: pip install pymysql$") as error:
        fw.train(create_minimal_plan())
    assert "secret" not in str(error.value)


def test_unreachable_server_error_omits_password():
    os.environ["MLFLOW_TRACKING_URI"] = f"http://me:secret@127.0.0.1:{find_free_port()}"
    with pytest.raises(fw.FlockwiseError, match="does not respond") as error:
        fw.train(create_minimal_plan())
    assert "secret" not in str(error.value)
