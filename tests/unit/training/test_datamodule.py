"""`SwarmDataModule` without a Trainer."""

from pathlib import Path

import pytest
import torch

import flockwise as fw
from flockwise.config.registry import METHODS
from tests.support.tiny_plans import TINY_METHOD, TINY_SCENARIO

SCENARIO = fw.Mobile(**TINY_SCENARIO)


@pytest.fixture(params=METHODS.built_in)
def datamodule(request):
    method = METHODS.build({"name": request.param} | TINY_METHOD | {"episodes": 20})
    datamodule = fw.SwarmDataModule(SCENARIO, method)
    datamodule.prepare_data()
    datamodule.setup("fit")
    return datamodule


def collect_episode_keys(datamodule):
    return torch.cat([batch["keys"] for batch in datamodule.train_dataloader()])


def test_each_iteration_of_the_loader_yields_new_batches(datamodule):
    assert collect_episode_keys(datamodule).tolist() != collect_episode_keys(datamodule).tolist()


def test_training_episodes_exclude_validation_and_test_episodes(datamodule):
    loaded_keys = [collect_episode_keys(datamodule) for _ in range(2)]
    sampled_keys = [SCENARIO.sample(20, seed).keys for seed in range(3)]
    held_out_keys = [
        SCENARIO.sample(200, 0, stream).keys for stream in (fw.Stream.TEST, fw.Stream.VALIDATION)
    ]
    assert not torch.isin(torch.cat(loaded_keys + sampled_keys), torch.cat(held_out_keys)).any()


def test_batch_loss_has_nonzero_gradient(datamodule):
    policy = fw.Gnn().build(SCENARIO)
    loss = next(datamodule.method.losses(policy, next(iter(datamodule.train_dataloader()))))
    assert torch.autograd.grad(loss, list(policy.parameters()))[0].any()


def test_prepare_data_writes_only_to_the_cache_directory():
    fw.SwarmDataModule(SCENARIO, fw.Cloning(**TINY_METHOD)).prepare_data()
    assert list(Path("datasets").iterdir()) == [Path("datasets/cache")]
    assert len(list(Path("datasets/cache").glob("*.npz"))) == 1
