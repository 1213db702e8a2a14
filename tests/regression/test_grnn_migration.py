"""The migration of GRNN checkpoints of format 1, which have no `update` setting."""

import json

import pytest
import torch

import flockwise as fw
from flockwise.checkpoints.migrations import upgrade_specs
from tests.support.paths import STORED_DIRECTORY

CHECKPOINT_PATH = STORED_DIRECTORY / "grnn-1.ckpt"


def test_migration_sets_update_to_replace():
    header = torch.load(CHECKPOINT_PATH, weights_only=True)["flockwise"]
    assert "update" not in header["model"]
    upgraded = upgrade_specs(header, header["format_version"])
    assert upgraded["model"] == header["model"] | {"update": "replace"}


def test_migrated_checkpoint_reproduces_stored_costs():
    trajectory = fw.Trajectory.load(STORED_DIRECTORY / "trajectory-1.npz")
    policy = fw.load_policy(CHECKPOINT_PATH, trajectory.scenario)
    expected = json.loads((STORED_DIRECTORY / "costs-1.json").read_text())["grnn"]
    costs = fw.simulate(policy, trajectory.start(trajectory.scenario)).cost
    assert costs.tolist() == pytest.approx(expected, rel=1e-3)
