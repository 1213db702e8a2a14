"""Lightning's Trainer options have their documented effect, or raise an error that names them."""

import math
import warnings

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, LearningRateFinder, ModelCheckpoint, Timer
from lightning.pytorch.tuner import Tuner
from matplotlib.figure import Figure

import flockwise as fw
from tests.support.lightning_fits import StepRecorder, create_module_and_data, create_trainer, run_fit
from tests.support.paths import STORED_DIRECTORY
from tests.support.tiny_plans import TINY_METHOD

CLONING = fw.Cloning(**TINY_METHOD)  # 4 batches per epoch
METHODS = {
    "dagger": fw.Dagger(**TINY_METHOD | {"row_updates": 3, "batch_rows": 20}),
    "windows": fw.ClosedLoop(**TINY_METHOD | {"window": 2, "episode_updates": 1}),  # 3 windows
    "imitation_first": fw.ClosedLoop(**TINY_METHOD | {"window": 3, "imitation_epochs": 1, "row_updates": 2}),
}


def compute_expected_rates(fractions):
    return pytest.approx([0.01 * (1 + math.cos(math.pi * fraction)) / 2 for fraction in fractions])


def assert_same_weights(trainer, expected_trainer):
    weights, expected = trainer.lightning_module.state_dict(), expected_trainer.lightning_module.state_dict()
    torch.testing.assert_close(weights, expected, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("options", "fractions"),
    [
        ({"max_epochs": 3}, [index // 4 / 3 for index in range(12)]),
        ({"max_steps": 18}, [index / 18 for index in range(18)]),
        ({"max_steps": 3, "max_epochs": 50}, [0, 1 / 3, 2 / 3]),
        ({"max_steps": 5, "limit_train_batches": 1}, [index / 5 for index in range(5)]),
        ({"max_steps": 7, "accumulate_grad_batches": 2}, [index // 2 / 7 for index in range(14)]),
        ({"max_epochs": 2, "max_time": "01:00:00:00"}, [0] * 4 + [0.5] * 4),
    ],
    ids=["max_epochs", "max_steps", "both", "limit_train_batches", "accumulation", "distant_max_time"],
)
def test_learning_rate_decays_once_over_the_trainer_limit(options, fractions):
    assert run_fit(CLONING, **options)[1].rates == compute_expected_rates(fractions)


def test_learning_rate_without_a_limit_decays_over_method_epochs_and_stays_positive():
    class StopAfterFiveEpochs(lightning.Callback):
        def on_train_epoch_end(self, trainer, module):
            trainer.should_stop = trainer.current_epoch == 4

    _, recorder = run_fit(CLONING, callbacks=[StopAfterFiveEpochs()], max_epochs=-1, limit_train_batches=1)
    assert recorder.rates == compute_expected_rates([0, 0.5, 0.5, 0.5, 0.5])


@pytest.mark.parametrize("max_epochs", [None, 1000])
def test_learning_rate_decays_over_max_time(max_epochs):
    class OneSecondPerStep(Timer):
        def setup(self, trainer, module, stage):
            self.trainer = trainer

        def time_elapsed(self, stage="train"):
            return self.trainer.global_step

    timer = OneSecondPerStep({"seconds": 6})
    _, recorder = run_fit(CLONING, callbacks=[timer], max_epochs=max_epochs, limit_train_batches=1)
    assert recorder.rates == compute_expected_rates([index / 6 for index in range(6)])


@pytest.mark.parametrize(
    ("name", "limit"),
    [
        ("dagger", {"max_epochs": 2}),
        ("windows", {"max_epochs": 2}),
        ("windows", {"max_steps": 6}),
        ("imitation_first", {"max_steps": 6}),
    ],
    ids=str,
)
def test_resuming_after_any_step_matches_an_uninterrupted_fit(name, limit):
    every_step = ModelCheckpoint("steps", "{step}", every_n_train_steps=1, save_top_k=-1)
    expected_trainer, expected = run_fit(
        METHODS[name], callbacks=[every_step], enable_checkpointing=True, **limit
    )
    for step in range(1, 6):
        with warnings.catch_warnings():
            warnings.filterwarnings("error", message=".*not resumable")
            trainer, resumed = run_fit(METHODS[name], f"steps/step={step}.ckpt", **limit)
        assert resumed.checksums == expected.checksums[step:]
        assert resumed.losses == expected.losses[step:]
        assert_same_weights(trainer, expected_trainer)


@pytest.mark.parametrize(
    ("name", "stop_step", "limit"),
    [
        ("dagger", 2, {"max_epochs": 2}),
        ("dagger", 3, {"max_steps": 6, "max_epochs": 2}),
        ("windows", 2, {"max_steps": 6, "max_epochs": 2}),
        ("windows", 3, {"max_epochs": 2}),
    ],
    ids=str,
)
def test_resuming_a_fit_stopped_by_max_steps_skips_no_batch(name, stop_step, limit):
    method = METHODS[name].replace(cosine_decay=False)
    expected_trainer, expected = run_fit(method, **limit)
    stopped, _ = run_fit(method, max_steps=stop_step, enable_checkpointing=True)
    trainer, resumed = run_fit(method, stopped.checkpoint_callback.best_model_path, **limit)
    assert resumed.checksums == expected.checksums[stop_step:]
    assert_same_weights(trainer, expected_trainer)


def test_resuming_from_any_validation_matches_an_uninterrupted_fit():
    options = {"max_epochs": 2, "limit_train_batches": 2, "val_check_interval": 1, "limit_val_batches": 1}
    every_validation = ModelCheckpoint("steps", "{step}", save_top_k=-1, save_on_train_epoch_end=False)
    method = METHODS["windows"]
    expected_trainer, expected = run_fit(
        method, callbacks=[every_validation], enable_checkpointing=True, **options
    )
    assert_same_weights(expected_trainer, run_fit(method, max_epochs=2, limit_train_batches=2)[0])
    for step in (1, 2, 3):
        trainer, resumed = run_fit(method, f"steps/step={step}.ckpt", **options)
        assert resumed.checksums == expected.checksums[step:]
        assert_same_weights(trainer, expected_trainer)


def test_resuming_with_more_epochs_rescales_the_decay():
    trainer, _ = run_fit(CLONING, max_epochs=2, enable_checkpointing=True)
    _, resumed = run_fit(CLONING, trainer.checkpoint_callback.best_model_path, max_epochs=4)
    assert resumed.rates[::4] == compute_expected_rates([0.5, 0.75])


@pytest.mark.parametrize("version", [1, 2])
def test_custom_trainer_resumes_a_stored_last_checkpoint(version):
    path = STORED_DIRECTORY / f"run-{version}/last.ckpt"
    module, recorder = fw.PolicyModule.load_from_checkpoint(path), StepRecorder()
    trainer = create_trainer(max_epochs=2, callbacks=[recorder, dagger := fw.DaggerIterations()])
    trainer.fit(module, fw.SwarmDataModule(module.scenario, module.method), ckpt_path=path)
    assert recorder.rates == compute_expected_rates([0.5] * module.method.row_updates)
    assert len(dagger.snapshots) == 2


@pytest.mark.parametrize(("name", "batch_count"), [("dagger", 1), ("windows", 2), ("imitation_first", 2)])
def test_overfit_batches_repeats_the_same_batches(name, batch_count):
    _, recorder = run_fit(METHODS[name], max_epochs=3, overfit_batches=batch_count)
    assert recorder.checksums == recorder.checksums[:batch_count] * 3


def test_early_stopping_ends_the_fit_on_validation_cost():
    early_stopping = EarlyStopping("val/cost", min_delta=1e9, patience=2)
    trainer, _ = run_fit(CLONING, callbacks=[early_stopping], max_epochs=9, limit_val_batches=1)
    assert trainer.current_epoch == 3


def test_gradient_accumulation_steps_once_on_the_mean_gradient():
    class GradientRecorder(lightning.Callback):
        def on_before_optimizer_step(self, trainer, module, optimizer):
            self.gradient = module.policy.filters[0].taps.grad.clone()

    method, gradients = METHODS["windows"].replace(gradient_clip=1e6), GradientRecorder()
    trainer, recorder = run_fit(method, callbacks=[gradients], max_epochs=1, accumulate_grad_batches=3)
    assert (trainer.global_step, len(recorder.batches)) == (1, 3)
    policy = fw.Gnn().build(trainer.lightning_module.scenario)
    steps = fw.rollout(policy, fw.episodes_in(recorder.batches[0]), window=method.window)
    sum(step.cost().mean() for step in steps).backward()
    torch.testing.assert_close(gradients.gradient, policy.filters[0].taps.grad / 3)


@pytest.mark.parametrize(("options", "expected_norm"), [({}, 1e-3), ({"gradient_clip_val": 2e-3}, 2e-3)])
def test_gradient_clip_val_overrides_method_gradient_clip(options, expected_norm):
    trainer, _ = run_fit(fw.ClosedLoop(**TINY_METHOD, gradient_clip=1e-3), max_epochs=1, **options)
    norm = torch.nn.utils.get_total_norm([weight.grad for weight in trainer.lightning_module.parameters()])
    assert norm.item() == pytest.approx(expected_norm, rel=1e-3)


def test_loader_yields_new_complete_epochs_after_a_fit():
    trainer, _ = run_fit(CLONING, max_steps=2)
    first, second = ([batch["labels"] for batch in trainer.datamodule.train_dataloader()] for _ in range(2))
    assert len(first) == len(second) == 4
    assert not torch.equal(torch.cat(first), torch.cat(second))


def test_lr_find_leaves_the_following_fit_unchanged():
    method = METHODS["windows"]
    module, data = create_module_and_data(method)
    trainer = create_trainer(max_epochs=2)
    finder = Tuner(trainer).lr_find(module, datamodule=data, num_training=5, update_attr=False)
    assert finder.results["lr"] == sorted(set(finder.results["lr"]))
    trainer.fit(module, data)
    assert_same_weights(trainer, run_fit(method, max_epochs=2)[0])


def test_learning_rate_decays_from_the_rate_that_a_finder_callback_sets():
    finder = LearningRateFinder(num_training_steps=14, early_stop_threshold=None)
    _, recorder = run_fit(CLONING, callbacks=[finder], max_epochs=4)
    scale = 0.01 / finder.optimal_lr.suggestion()
    assert [rate * scale for rate in recorder.rates[::4]] == compute_expected_rates([0, 0.25, 0.5, 0.75])


@pytest.mark.parametrize(
    ("options", "every", "expected_epochs"),
    [
        ({"max_epochs": 2, "val_check_interval": 2}, 1, [1, 2]),
        ({"max_epochs": 6, "check_val_every_n_epoch": 2}, 3, [4, 6]),
        ({"fast_dev_run": True}, 1, []),
    ],
    ids=str,
)
def test_plots_are_logged_once_per_interval(options, every, expected_epochs, monkeypatch):
    class EpochRecorder(fw.Plots):
        def log_figure(self, trainer, name, figure, epoch):
            epochs.append(epoch)

    epochs = []
    monkeypatch.setattr("flockwise.training.plot_callback.draw_thumbnails", lambda *_: {"cost": Figure()})
    run_fit(CLONING, callbacks=[EpochRecorder(every)], limit_val_batches=1, **options)
    assert epochs == expected_epochs


@pytest.mark.parametrize(
    ("stage", "options", "message"),
    [
        ("fit", {"reload_dataloaders_every_n_epochs": 3}, "reload_dataloaders_every_n_epochs=3"),
        ("fit", {"precision": "bf16-mixed"}, "precision=bf16-mixed.*32-true"),
        ("fit", {"overfit_batches": 0.5}, "overfit_batches=0.5"),
        ("validate", {"limit_val_batches": 0.25}, "limit_val_batches=0.25.*validation_episodes"),
        ("test", {"limit_test_batches": 0.25}, "limit_test_batches=0.25.*test_episodes"),
    ],
)
def test_unsupported_option_is_rejected_by_name(stage, options, message):
    with pytest.raises(fw.FlockwiseError, match=message):
        getattr(create_trainer(max_epochs=1, **options), stage)(*create_module_and_data(CLONING))


def test_predict_is_rejected():
    module, data = create_module_and_data(CLONING)
    with pytest.raises(fw.FlockwiseError, match=r"fw\.simulate"):
        create_trainer().predict(module, data.test_dataloader())


def test_overfit_batches_is_rejected_for_a_loader_without_its_datamodule():
    module, data = create_module_and_data(CLONING)
    with pytest.raises(fw.FlockwiseError, match="overfit_batches needs the SwarmDataModule"):
        create_trainer(max_epochs=1, overfit_batches=1).fit(module, data.train_dataloader())
