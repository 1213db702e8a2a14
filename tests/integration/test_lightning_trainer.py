"""The DataModule, the LightningModule and the callbacks with a custom Lightning Trainer."""

import copy
from pathlib import Path

import lightning
import pandas as pd
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger, MLFlowLogger
from matplotlib.figure import Figure

import flockwise as fw
from flockwise.config.registry import METHODS, MODELS
from flockwise.tracking.sources import PRETRAINED_DIRECTORY
from flockwise.training.batches import ACTIONS_KEY
from tests.support.controllers import ARCHITECTURES
from tests.support.lightning_fits import DEFAULT_SCENARIO, create_module_and_data, create_trainer, run_fit
from tests.support.tiny_plans import TINY_METHOD, TINY_SCENARIO

COLLISION = fw.Collision(**TINY_SCENARIO, grace_time=0, density=0.2, link_loss=0.2)
FLOCKING = fw.Flocking(**TINY_SCENARIO)


def build_method(name, **changes):
    return METHODS.build({"name": name} | TINY_METHOD | changes)


def list_training_cases():
    """Return each pair of a model and a method. Each model trains in both scenarios, if it supports them."""
    models = [name for name in ARCHITECTURES if name in MODELS.built_in]
    return [
        (model, method, FLOCKING if (model_index + method_index) % 2 and model != "adaptive" else COLLISION)
        for model_index, model in enumerate(models)
        for method_index, method in enumerate(METHODS.built_in)
    ]


@pytest.mark.parametrize(
    ("model", "method", "scenario"), list_training_cases(), ids=lambda value: getattr(value, "name", value)
)
def test_training_updates_every_weight(model, method, scenario):
    architecture = ARCHITECTURES[model]
    trainer, _ = run_fit(build_method(method, window=6), model=architecture, scenario=scenario, max_epochs=1)
    trained = trainer.lightning_module.policy.state_dict()
    initial = architecture.build(scenario).state_dict()
    assert [name for name in initial if torch.equal(initial[name], trained[name])] == []


def test_fit_reduces_cost_and_writes_logs_and_a_usable_checkpoint():
    scenario, method = fw.Mobile(agents=30, steps=30), fw.Dagger(episodes=10, row_updates=60, batch_rows=2000)
    module = fw.PolicyModule(scenario, fw.Gnn(), method)
    data = fw.SwarmDataModule(scenario, method, validation_episodes=20, test_episodes=30)
    initial_cost = fw.evaluate(module.policy, 30).cost
    callbacks = [EarlyStopping("val/cost"), ModelCheckpoint(monitor="val/cost")]
    trainer = lightning.Trainer(max_epochs=3, logger=CSVLogger("logs"), callbacks=callbacks)
    trainer.fit(module, data)
    assert fw.evaluate(module.policy, 30).cost < initial_cost / 2

    metrics = pd.read_csv(Path(trainer.log_dir, "metrics.csv"))
    assert metrics["train/loss"].count() == metrics["val/cost"].count() == 3
    assert "link_loss: 0.0" in Path(trainer.log_dir, "hparams.yaml").read_text()

    path = trainer.checkpoint_callback.best_model_path
    best = fw.load_policy(path)
    assert fw.evaluate(best, 20, stream=fw.Stream.VALIDATION).cost == pytest.approx(metrics["val/cost"].min())
    (test_metrics,) = trainer.test(fw.PolicyModule.load_from_checkpoint(path), data, verbose=False)
    assert test_metrics["test/cost"] == pytest.approx(fw.evaluate(best, 30).cost)


@pytest.mark.parametrize(
    ("method", "model"),
    [
        ("cloning", "gnn"),
        ("cloning", "gated"),
        ("dagger", "gnn"),
        ("dagger", "gated"),
        ("closed_loop", "gnn"),
    ],
)
def test_batches_are_tensors_and_differ_between_epochs(method, model):
    _, recorder = run_fit(build_method(method, episodes=20), model=ARCHITECTURES[model], max_epochs=2)
    batches = recorder.batches
    assert all(isinstance(value, torch.Tensor) for batch in batches for value in batch.values())
    key, epoch_length = "labels" if "labels" in batches[0] else "positions", len(batches) // 2
    assert not any(
        torch.equal(first[key], second[key])
        for first in batches[:epoch_length]
        for second in batches[epoch_length:]
    )


def test_dagger_adds_policy_rollouts_in_every_trainer_epoch():
    trainer, _ = run_fit(build_method("dagger", epochs=1), model=fw.Gated(), max_epochs=3)
    iterations = trainer.datamodule.batches.iterations
    assert (
        len(torch.cat([iteration["keys"] for iteration in iterations]).unique())
        == 4 * TINY_METHOD["episodes"]
    )
    untrained = fw.simulate(fw.Gated().build(DEFAULT_SCENARIO), fw.episodes_in(iterations[1]))
    torch.testing.assert_close(iterations[1][ACTIONS_KEY], untrained.actions, atol=1e-4, rtol=0)


def test_resuming_in_mid_epoch_restores_dagger_iterations():
    method = build_method("dagger")
    checkpointing = ModelCheckpoint("steps", "{step}", every_n_train_steps=2, save_top_k=-1)
    run_fit(method, callbacks=[checkpointing], max_epochs=2, enable_checkpointing=True)
    trainer, _ = run_fit(method, "steps/step=6.ckpt", max_epochs=2)
    assert len(trainer.datamodule.batches.iterations) == 3


@pytest.mark.parametrize("settings", [{"name": "dagger"}, {"name": "closed_loop", "imitation_epochs": 2}])
def test_resuming_after_an_epoch_matches_an_uninterrupted_fit(settings):
    method, options = build_method(**settings), {"max_epochs": 4, "limit_val_batches": 1}
    checkpointing = ModelCheckpoint("epochs", "{epoch}", save_top_k=-1)
    uninterrupted, _ = run_fit(method, callbacks=[checkpointing], enable_checkpointing=True, **options)
    expected = uninterrupted.lightning_module.state_dict()
    for epoch in (0, 1):
        resumed, _ = run_fit(method, f"epochs/epoch={epoch}.ckpt", **options)
        torch.testing.assert_close(resumed.lightning_module.state_dict(), expected, atol=0, rtol=0)


def test_module_supports_deepcopy_after_a_fit():
    module = run_fit(build_method("closed_loop"), max_epochs=1)[0].lightning_module
    torch.testing.assert_close(copy.deepcopy(module).state_dict(), module.state_dict(), atol=0, rtol=0)


def test_single_last_step_is_merged_into_the_previous_window():
    _, recorder = run_fit(build_method("closed_loop", window=3), scenario=FLOCKING, max_epochs=1)
    assert len(recorder.losses) == TINY_METHOD["episode_updates"] * 3  # windows of 3, 3 and 4 steps


def test_window_without_gradient_is_rejected():
    with pytest.raises(fw.FlockwiseError, match=r"does not depend on any action.*method\.window=1"):
        run_fit(build_method("closed_loop", window=1), scenario=FLOCKING, max_epochs=1)


def test_module_and_datamodule_with_different_methods_are_rejected():
    module, _ = create_module_and_data(build_method("dagger"))
    _, data = create_module_and_data(build_method("cloning"))
    with pytest.raises(fw.FlockwiseError, match="same scenario and method"):
        create_trainer(max_epochs=1).fit(module, data)


def test_dagger_rejects_loader_without_datamodule():
    module, data = create_module_and_data(build_method("dagger"))
    with pytest.raises(fw.FlockwiseError, match="DAgger requires a SwarmDataModule"):
        create_trainer(max_epochs=1).fit(module, data.train_dataloader())


def test_pretrained_ckpt_path_can_be_tested_but_not_resumed():
    path = PRETRAINED_DIRECTORY / "mobile.ckpt"
    checkpoint = fw.load_checkpoint(path)
    module, data = create_module_and_data(fw.ClosedLoop(), checkpoint.model)
    trainer = create_trainer(max_epochs=1)
    (metrics,) = trainer.test(module, data, ckpt_path=path, verbose=False)
    assert metrics["test/cost"] == pytest.approx(fw.evaluate(checkpoint.policy(DEFAULT_SCENARIO), 2).cost)
    with pytest.raises(fw.FlockwiseError, match="no optimizer state"):
        trainer.fit(module, data, ckpt_path=path)


@pytest.fixture
def blank_plots(monkeypatch):
    """Replace the figures of `Plots` with one blank figure, which renders quickly."""
    monkeypatch.setattr(
        "flockwise.training.plot_callback.draw_thumbnails", lambda *_: {"cost": Figure((1, 1))}
    )


@pytest.mark.usefixtures("blank_plots")
def test_mlflow_logger_receives_settings_named_cost_and_plots(store, monkeypatch):
    monkeypatch.setattr(
        "mlflow.set_tracking_uri", lambda uri: None
    )  # the global URI would affect other tests
    logger = MLFlowLogger(tracking_uri=store.uri)
    large_scenario = DEFAULT_SCENARIO.replace(agents=40)
    callbacks = [fw.ClosedLoopCost("large", large_scenario), fw.Plots(2)]
    trainer, _ = run_fit(
        build_method("cloning"), callbacks=callbacks, logger=logger, max_epochs=2, limit_val_batches=1
    )
    run_data = store.client.get_run(logger.run_id).data
    assert (run_data.params["scenario/agents"], run_data.params["model/name"]) == ("6", "gnn")
    for key, scenario in {"val/cost": DEFAULT_SCENARIO, "val/large/cost": large_scenario}.items():
        policy = trainer.lightning_module.policy.with_scenario(scenario)
        assert run_data.metrics[key] == pytest.approx(
            fw.evaluate(policy, 2, stream=fw.Stream.VALIDATION).cost
        )
    assert store.client.list_artifacts(logger.run_id, "images")


@pytest.mark.usefixtures("blank_plots")
def test_plots_are_written_to_the_log_directory_without_mlflow():
    options = {"logger": CSVLogger("logs"), "num_sanity_val_steps": 1, "limit_val_batches": 1}
    trainer, _ = run_fit(build_method("cloning"), callbacks=[fw.Plots(every=3)], max_epochs=3, **options)
    assert {path.name for path in Path(trainer.log_dir, "plots").iterdir()} == {"cost-0.png", "cost-3.png"}


@pytest.mark.parametrize("dimensions", [2, 3])
def test_plots_have_epoch_labels_and_constant_axis_limits(dimensions):
    figures = {}

    class FigureRecorder(fw.Plots):
        def log_figure(self, trainer, name, figure, epoch):
            figures[name, epoch] = figure

    # At this learning rate the curves change, but stay within the initial axis limits.
    method = fw.Cloning(episodes=3, row_updates=4, learning_rate=3e-4)
    options = {"max_epochs": 1, "num_sanity_val_steps": 1, "limit_val_batches": 1}
    run_fit(
        method,
        callbacks=[FigureRecorder()],
        scenario=fw.Mobile(**TINY_SCENARIO, dimensions=dimensions),
        **options,
    )
    for name in ("cost", "velocities", "paths"):
        assert [figures[name, epoch].get_supxlabel() for epoch in (0, 1)] == ["epoch 0", "epoch 1"]
        assert figures[name, 0].axes[0].axis() == figures[name, 1].axes[0].axis(), name
    before, after = (figures["velocities", epoch].axes for epoch in (0, 1))
    assert [axes.dataLim.bounds for axes in before] != [axes.dataLim.bounds for axes in after]
    low, high = after[0].get_ylim()
    assert all(low <= axes.dataLim.ymin and axes.dataLim.ymax <= high for axes in after)
