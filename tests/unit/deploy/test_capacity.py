"""The default list capacities of the C step."""

import pytest

import flockwise as fw
from flockwise.deploy.capacity import Capacity, compute_capacities
from flockwise.deploy.robot import Robot


@pytest.fixture(scope="module")
def robot():
    return Robot(fw.classical("local", fw.Mobile(agents=40, steps=2, degree=15, guard=True, density=1)))


def test_default_capacity_adds_headroom_up_to_limit(robot):
    capacities = compute_capacities(robot, {"neighbours": None, "bodies": None}, episode_count=1)
    assert 15 <= capacities["neighbours"].max_observed < capacities["neighbours"].row_count
    assert capacities["bodies"] == Capacity(row_count=32, max_observed=39)


def test_requested_capacity_overrides_default(robot):
    capacities = compute_capacities(robot, {"neighbours": 3, "bodies": None}, episode_count=0)
    assert capacities["neighbours"] == Capacity(row_count=3, max_observed=None)
