"""`fw.train` and `fw.resume` with a real MLflow store."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import flockwise as fw
from flockwise.tracking import runs
from flockwise.tracking.outbox import Outbox
from flockwise.tracking.tags import PARENT_TAG
from flockwise.training import callbacks
from tests.support.controllers import has_same_weights
from tests.support.paths import STORED_DIRECTORY
from tests.support.tiny_plans import TINY_LOOP_OVERRIDES, TINY_SCENARIO, create_tiny_plan

pytestmark = pytest.mark.usefixtures("store")


def read_metric_history(store, run_id, key):
    """Return the distinct `(step, value)` pairs of the metric `key`, in the order of their steps."""
    return sorted({(metric.step, metric.value) for metric in store.client.get_metric_history(run_id, key)})


def list_artifact_paths(store, run_id, directory=None):
    return {artifact.path for artifact in store.client.list_artifacts(run_id, directory)}


def test_dagger_trains_gnn_to_lower_cost_than_averaging(no_plots):
    method = fw.Dagger(epochs=4, episodes=10, batch_rows=4096, row_updates=150)
    trainer = fw.TrainerSettings(validation_episodes=20, test_episodes=40, plot_every=0)
    result = fw.train(fw.Plan(fw.Static(), fw.Gnn(), method, trainer=trainer))
    costs = {evaluation.controller: evaluation.cost for evaluation in result.evaluations}
    assert costs["gnn"] < 0.65 < costs["averaging"]


def test_closed_loop_trains_gated_to_lower_cost_than_consensus(store, no_plots):
    scenario, trainer = fw.Static(agents=40, steps=30), {"validation_episodes": 200, "test_episodes": 200}
    result = fw.train(
        create_tiny_plan(
            "closed_loop", "gated", scenario, trainer=trainer, episode_updates=15, batch_episodes=24
        )
    )
    costs = {evaluation.controller: evaluation.cost for evaluation in result.evaluations}
    (_, initial_cost), *_, (_, final_cost) = read_metric_history(store, result.run_id, "val/cost")
    assert costs["gated"] < 0.85 * costs["consensus"]
    assert final_cost < 0.95 * initial_cost


def test_run_logs_parameters_metrics_and_artifacts(store):
    plan = create_tiny_plan(trainer={"plot_every": 3}, epochs=3)
    run_id = fw.train(plan).run_id
    run = store.client.get_run(run_id)
    assert run.info.status == "FINISHED"
    assert run.info.run_name == "gnn-dagger-mobile-agents12-steps10-epochs3-s0"
    expected_parameters = {"model": "gnn", "scenario.agents": "12", "method.epochs": "3", "seed": "0"}
    assert expected_parameters.items() <= run.data.params.items()

    metrics, best = run.data.metrics, fw.load_policy(f"runs:/{run_id}")
    assert (metrics["parameters"], metrics["message_floats"]) == (16 * 64 + 64 + 64 * 2 + 2, 12)
    consensus = fw.classical("consensus", plan.scenario)
    assert metrics["baseline/consensus"] == pytest.approx(fw.evaluate(consensus, 4).cost)
    assert metrics["test/cost"] == pytest.approx(fw.evaluate(best, 4).cost)
    for key in ("train/loss", "train/seconds"):
        assert [metric.step for metric in store.client.get_metric_history(run_id, key)] == [1, 2, 3]
    steps, costs = zip(*read_metric_history(store, run_id, "val/cost"), strict=True)
    assert steps == (0, 1, 2, 3)
    assert fw.evaluate(best, 4, stream=fw.Stream.VALIDATION).cost == pytest.approx(min(costs))

    assert "config.yaml" in list_artifact_paths(store, run_id)
    assert "checkpoints/last.ckpt" in list_artifact_paths(store, run_id, "checkpoints")
    expected_plots = {"plots/velocities.png", "plots/cost.png", "plots/paths.png"}
    assert expected_plots <= list_artifact_paths(store, run_id, "plots")
    image_count = sum(path.endswith(".png") for path in list_artifact_paths(store, run_id, "images"))
    assert image_count == 3 * 2  # at epochs 0 and 3


def test_best_checkpoint_is_ranked_by_safety_before_cost(monkeypatch, no_plots):
    scores = iter([(0, 0.0), (0, 0.1), (1, 9.0), (1, 5.0), (0, 0.2)])  # (safe, cost) at each validation
    weights_by_epoch = []

    def evaluate_with_fixed_scores(policy, *args, **kwargs):
        evaluation = fw.evaluate(policy, *args, **kwargs)
        evaluation.per_episode["safe"][:], evaluation.per_episode["cost"][:] = next(scores)
        weights_by_epoch.append(policy.state_dict()["layers.0.taps"].clone())
        return evaluation

    monkeypatch.setattr(callbacks, "evaluate", evaluate_with_fixed_scores)
    result = fw.train(create_tiny_plan(scenario=fw.Collision(**TINY_SCENARIO, grace_time=0), epochs=4))
    for path, epoch in {result.checkpoint: 3, result.folder / "last.ckpt": 4}.items():
        assert torch.equal(fw.load_checkpoint(path).weights["layers.0.taps"], weights_by_epoch[epoch])


def test_fine_tuning_logs_parent_run_and_initial_cost(store, cli, no_plots):
    parent = fw.train(create_tiny_plan(model="grnn", scenario=fw.Static(**TINY_SCENARIO), epochs=1))
    output = cli(f"train scenario=collision init_from=latest:static {TINY_LOOP_OVERRIDES}")
    child = store.search_finished_trainings()[0].data
    assert child.tags[PARENT_TAG] == child.tags["parent_run"] == parent.run_id
    assert child.params["model"] == "grnn"
    initial_cost = fw.evaluate(fw.load_policy(parent.checkpoint, fw.Collision(**TINY_SCENARIO)), 4).cost
    assert child.metrics["test/cost_before"] == pytest.approx(initial_cost)
    assert "grnn (before)" in output
    with pytest.raises(fw.FlockwiseError, match="holds the model"):
        cli(f"train model=gnn init_from=runs:/{parent.run_id}")


def test_seed_determines_weights_without_global_random_state(no_plots):
    def get_global_random_state():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist()

    initial_state = get_global_random_state()
    expected = fw.train(create_tiny_plan(seed=0)).checkpoint
    assert get_global_random_state() == initial_state
    torch.manual_seed(123)
    assert has_same_weights(expected, fw.train(create_tiny_plan(seed=0)).checkpoint)
    assert not has_same_weights(expected, fw.train(create_tiny_plan(seed=1)).checkpoint)


FINE_TUNING = {
    "method": "closed_loop",
    "model": "adaptive",
    "variations": [{}, {"link_loss": 0.3}, {"agents": [10, 20]}],
    "init_from": "pretrained:static",
}


@pytest.mark.parametrize(
    ("settings", "stop_points"),
    [
        pytest.param({"method": "cloning"}, [1], id="cloning"),
        pytest.param({"method": "dagger"}, [3, "test"], id="dagger"),
        pytest.param({"method": "dagger", "model": "grnn", "window": 4}, [3], id="windows"),
        pytest.param(FINE_TUNING, [1], id="fine_tuning"),
        pytest.param({"method": "closed_loop", "imitation_epochs": 2}, [1, 3], id="imitation_first"),
    ],
)
def test_resumed_run_matches_uninterrupted_run(store, monkeypatch, no_plots, settings, stop_points):
    plan = create_tiny_plan(epochs=4, **settings)
    expected = fw.train(plan)
    expected_history = read_metric_history(store, expected.run_id, "val/cost")
    log_batch = Outbox.log_batch
    for stop_point in stop_points:

        def log_or_exit(outbox, run_id, metrics, stop_point=stop_point):
            if stop_point in {"test" if metric.key == "test/cost" else metric.step for metric in metrics}:
                raise SystemExit(130)
            log_batch(outbox, run_id, metrics)

        directory = f"stopped-at-{stop_point}"
        with monkeypatch.context() as patch, pytest.raises(SystemExit):
            patch.setattr(Outbox, Outbox.log_batch.__name__, log_or_exit)
            fw.train(plan, directory)
        interrupted = store.search_runs()[0].info
        resumed = fw.resume(directory)
        assert (interrupted.status, store.search_runs()[0].info.status) == ("KILLED", "FINISHED"), directory
        assert resumed.run_id == interrupted.run_id, directory
        for name in ("best.ckpt", "last.ckpt"):
            assert has_same_weights(expected.folder / name, resumed.folder / name), directory
        assert read_metric_history(store, resumed.run_id, "val/cost") == expected_history, directory


@pytest.mark.parametrize("version", [1, 2])
def test_run_directory_of_earlier_format_resumes(store, no_plots, version):
    shutil.copytree(STORED_DIRECTORY / f"run-{version}", "run")
    record = Path("run/run.json")
    stored_id, new_id = fw.load_checkpoint("run/last.ckpt").run_id, store.start_run("old", {}).run_id
    record.write_text(record.read_text().replace(stored_id, new_id))
    fw.resume("run")
    assert [metric.step for metric in store.client.get_metric_history(new_id, "val/cost")] == [2]


def test_existing_run_directory_is_not_overwritten(cli, no_plots):
    fw.train(create_tiny_plan(epochs=1), "run")
    expected = Path("run/best.ckpt").read_bytes()
    for overrides, message in [
        ("out=run", "already holds a run"),
        ("resume=run seed=1", "has seed=0"),
        ("resume=none", "no run to resume"),
    ]:
        with pytest.raises(fw.FlockwiseError, match=message):
            cli(f"train {overrides}")
    with runs.lock_directory(Path("run")), pytest.raises(fw.FlockwiseError, match="another training"):
        fw.resume("run")
    assert Path("run/best.ckpt").read_bytes() == expected


def test_divergence_fails_the_run_and_preserves_last_checkpoint(store, monkeypatch):
    def overflow_weights(module):
        if module.current_epoch:
            module.policy.filters[0].taps.data *= 1e38
            module.policy.filters[1].taps.data *= 1e38

    monkeypatch.setattr(fw.PolicyModule, "on_train_epoch_start", overflow_weights)
    with pytest.raises(fw.FlockwiseError, match=r"diverged.*last good checkpoints are in run"):
        fw.train(create_tiny_plan("cloning"), "run")
    assert store.search_runs()[0].info.status == "FAILED"
    assert has_same_weights("run/best.ckpt", "run/last.ckpt")


def test_runs_load_after_working_directory_is_renamed(tmp_path, monkeypatch, no_plots):
    (original_directory := tmp_path / "original").mkdir()
    shutil.copy("mlflow.db", original_directory)
    monkeypatch.chdir(original_directory)
    plan = create_tiny_plan(epochs=1)
    result = fw.train(plan)
    monkeypatch.chdir(original_directory.rename(tmp_path / "é a=b 100%"))
    assert has_same_weights("latest:mobile", result.checkpoint)
    assert has_same_weights(f"runs:/{fw.train(plan).run_id}", result.checkpoint)
    assert not original_directory.exists()


def test_metric_names_are_independent_of_model_and_method(store, no_plots):
    fw.train(create_tiny_plan("cloning", "filter", epochs=1))
    fw.train(create_tiny_plan("closed_loop", "gated", epochs=1))
    first, second = store.search_finished_trainings()
    assert first.data.metrics.keys() == second.data.metrics.keys()


def test_deleted_experiment_is_replaced_for_new_runs(store):
    deleted_id = store.start_run("first", {}).fetch_snapshot().info.experiment_id
    store.client.delete_experiment(deleted_id)
    assert store.start_run("second", {}).fetch_snapshot().info.experiment_id != deleted_id


def test_finished_run_is_reused_only_for_equal_plan(no_plots):
    first = fw.train_or_reuse(create_tiny_plan(epochs=1))
    assert fw.train_or_reuse(create_tiny_plan(epochs=1)) == first
    assert fw.train_or_reuse(create_tiny_plan(epochs=1, learning_rate=0.02)) != first


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_training_matches_cpu():
    cpu_cost, cuda_cost = (
        fw.train(create_tiny_plan(trainer={"device": device})).evaluations[0].cost
        for device in ("cpu", "cuda")
    )
    assert cuda_cost == pytest.approx(cpu_cost, rel=0.02)
