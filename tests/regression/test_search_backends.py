"""A stored reference case, replayed with each backend of the neighbour search."""

import pytest
import torch

import flockwise as fw
from flockwise.ops import numba_search, search, tensor_search
from tests.support.paths import TESTS_DIRECTORY


@pytest.mark.parametrize("backend", [numba_search, tensor_search], ids=["numba", "tensor"])
def test_backend_reproduces_stored_actions(backend, monkeypatch):
    monkeypatch.setattr(search, "get_exact_search", lambda _: backend)
    monkeypatch.setattr(tensor_search, "MAX_ALL_PAIRS_AGENTS", 16)
    monkeypatch.setattr(tensor_search, "MAX_BRUTE_FORCE_AGENTS", 2)
    case = fw.Trajectory.load(TESTS_DIRECTORY / "regression/cases/collision-centralized.npz")
    scenario = fw.Collision(**case.get_sizes())
    trajectory = fw.simulate(fw.classical("centralized", scenario), case.start(scenario))
    torch.testing.assert_close(trajectory.actions, case.actions, atol=1e-3, rtol=0)
