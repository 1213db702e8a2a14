"""The disk cache of expert trajectories."""

from pathlib import Path

import pytest
import torch

import flockwise as fw
from flockwise.training import cache


@pytest.fixture
def scenario():
    Path("swarm.csv").write_text("x,y\n0,0\n5,5\n")
    return fw.Mobile(layout="swarm.csv", steps=5)


def load_trajectories(scenario):
    return cache.load_expert_trajectories(scenario, range(2), 0, torch.device("cpu"))


def list_cache_files():
    return list(Path("datasets/cache").iterdir())


def test_cache_hit_skips_simulation(scenario, monkeypatch):
    expected = load_trajectories(scenario)
    monkeypatch.setattr(cache, "simulate", None)
    assert torch.equal(load_trajectories(scenario).actions, expected.actions)


def test_truncated_file_is_regenerated(scenario):
    expected = load_trajectories(scenario)
    (path,) = list_cache_files()
    path.write_bytes(path.read_bytes()[:500])
    assert torch.equal(load_trajectories(scenario).actions, expected.actions)
    assert len(fw.Trajectory.load(path)) == 2


def test_changed_setting_invalidates_cache(scenario):
    original = load_trajectories(scenario)
    assert not torch.equal(load_trajectories(scenario.replace(energy_weight=9)).actions, original.actions)


def test_changed_layout_content_invalidates_cache(scenario):
    load_trajectories(scenario)
    Path("swarm.csv").write_text("x,y\n0,0\n70,5\n")
    assert load_trajectories(scenario).positions[0, 0, 1, 0] == 70


def test_new_results_version_invalidates_cache(scenario, monkeypatch):
    load_trajectories(scenario)
    monkeypatch.setattr(cache, "RESULTS_VERSION", cache.RESULTS_VERSION + 1)
    load_trajectories(scenario)
    assert len(list_cache_files()) == 2
