"""The flocking scenario's initial conditions and expert."""

import math

import pytest

import flockwise as fw
from tests.support import reference


def test_2d_initial_positions_lie_on_concentric_rings():
    positions = fw.Flocking(agents=20, jitter=0).sample(1).positions[0]
    assert positions.norm(dim=1).tolist() == pytest.approx([1.05] * 6 + [2.1] * 12 + [3.15] * 2)
    assert positions[7].tolist() == pytest.approx([2.1 * math.cos(math.pi / 6), 1.05])


def test_3d_initial_positions_are_separated_with_similar_extent_on_each_axis():
    episodes = fw.Flocking(dimensions=3).sample(40)
    assert (
        min(reference.compute_distances(positions).min() for positions in episodes.positions.numpy()) > 0.05
    )
    extents = (episodes.positions.amax(1) - episodes.positions.amin(1)).mean(0)
    assert extents.max() < 1.5 * extents.min()
    assert episodes.velocities.var(1).mean(0).tolist() == pytest.approx([3, 3, 3], rel=0.1)


def test_expert_is_stable_with_400_agents():
    assert fw.evaluate(fw.classical("centralized", fw.Flocking(agents=400)), 2).cost < 60
