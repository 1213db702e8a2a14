"""Resident memory over repeated evaluations, which also covers allocations by Numba, NumPy and SciPy."""

import psutil
import pytest

import flockwise as fw
from tests.support.controllers import build_test_controller

MAX_GROWTH_BYTES = 40 * 2**20


@pytest.mark.parametrize("name", ["gnn", "averaging"])
def test_repeated_evaluation_does_not_grow_resident_memory(name):
    controller = build_test_controller(name, fw.Collision(steps=25))
    resident_sizes = []
    for _ in range(5):
        fw.evaluate(controller, 60, explain=True)
        resident_sizes.append(psutil.Process().memory_info().rss)
    assert resident_sizes[-1] - resident_sizes[1] < MAX_GROWTH_BYTES
