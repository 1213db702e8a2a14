"""Interrupting tracked trainings, and reading what they logged."""

import sys

import pytest

import flockwise as fw
from tests.support.tiny_plans import create_minimal_plan

DISABLE_PLOTS = "from flockwise.tracking import results\nresults.save_plots = lambda *_: None\n"
"""The equivalent of the fixture `no_plots`, as the start of another process's program."""


def install_epoch_hook(monkeypatch, epoch, callback):
    """Make every training call `callback` at the start of the zero-based `epoch`."""

    def on_train_epoch_start(module):
        if module.current_epoch == epoch:
            callback()

    monkeypatch.setattr(fw.PolicyModule, "on_train_epoch_start", on_train_epoch_start)


def create_interrupted_run(directory, **plan_options):
    """Train a minimal plan in `directory`, and stop it after the first of its two epochs."""
    with pytest.MonkeyPatch.context() as monkeypatch, pytest.raises(SystemExit):
        install_epoch_hook(monkeypatch, 1, lambda: sys.exit(130))
        fw.train(create_minimal_plan(**plan_options), directory)


def list_logged_steps(client, run_id, key):
    """Return the sorted steps at which run `run_id` has logged the metric `key`."""
    return sorted(metric.step for metric in client.get_metric_history(run_id, key))


def list_compared_run_ids(**selection):
    """Return the non-empty `run_ids` cells of the table that `fw.compare` returns for `selection`."""
    return [cell for cell in fw.compare(**selection, episodes=2, sizes=[]).table["run_ids"] if cell]
