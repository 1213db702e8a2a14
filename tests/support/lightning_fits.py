"""Short fits with a plain Lightning Trainer, which needs no MLflow store."""

import lightning

import flockwise as fw

DEFAULT_SCENARIO = fw.Mobile(agents=6, steps=7)
TRAINER_DEFAULTS = {
    "accelerator": "cpu",
    "logger": False,
    "enable_checkpointing": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
    "num_sanity_val_steps": 0,
    "limit_val_batches": 0,
}


class StepRecorder(lightning.Callback):
    """A callback that records the learning rate, batch, batch checksum and loss of each training step."""

    def __init__(self):
        self.rates, self.batches, self.checksums, self.losses = [], [], [], []

    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        self.rates.append(trainer.optimizers[0].param_groups[0]["lr"])
        self.batches.append(batch)
        checksum = sum(float(tensor.sum()) for tensor in batch.values() if tensor.is_floating_point())
        self.checksums.append((batch_idx, checksum))

    def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
        self.losses.append(float(outputs["loss"]))


def create_trainer(**options):
    """Return a Trainer without logging, checkpoints or validation, unless `options` enable them."""
    return lightning.Trainer(**TRAINER_DEFAULTS | options)


def create_module_and_data(method, model=None, scenario=DEFAULT_SCENARIO):
    """Return a `PolicyModule` for `model`, by default a `Gnn`, and the matching `SwarmDataModule`."""
    module = fw.PolicyModule(scenario, model or fw.Gnn(), method)
    return module, fw.SwarmDataModule(scenario, method, validation_episodes=2, test_episodes=2)


def run_fit(method, ckpt_path=None, callbacks=(), model=None, scenario=DEFAULT_SCENARIO, **options):
    """Fit with the Trainer `options`, and return the Trainer and a `StepRecorder` of the fit."""
    recorder = StepRecorder()
    trainer = create_trainer(callbacks=[recorder, *callbacks], **options)
    trainer.fit(*create_module_and_data(method, model, scenario), ckpt_path=ckpt_path)
    return trainer, recorder
