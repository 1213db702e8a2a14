"""Generated buildings: their connectivity, their episodes and their settings."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import flockwise as fw
from flockwise.scenarios.buildings import GENERATORS, MIN_SIDE, generate_plan
from flockwise.scenarios.variations import sample_variation
from flockwise.world.roadmap import build_roadmap
from tests.support.obstacle_maps import compute_clearances, get_task_arrays


@given(st.integers(0, 2**32), st.sampled_from(list(GENERATORS)), st.integers(MIN_SIDE, 40))
def test_plan_is_connected_and_reproducible(seed, building, side):
    plan = generate_plan(np.random.default_rng(seed), building, side)
    assert plan.shape == (side, side)
    assert ndimage.label(plan)[1] == 1
    assert plan.mean() > 0.25
    assert np.array_equal(plan, generate_plan(np.random.default_rng(seed), building, side))


@pytest.mark.parametrize("building", GENERATORS)
@pytest.mark.parametrize("cell_size", [0.12, 0.15])
def test_starts_and_goals_are_distinct_cell_centres_that_roadmap_connects(building, cell_size):
    episodes = fw.Navigation(building=building, cell_size=cell_size, side=12 * cell_size, agents=40).sample(2)
    assert not torch.equal(*episodes.task["boxes"])
    for episode in range(2):
        arrays = get_task_arrays(episodes, episode)
        starts, goals = episodes.positions[episode].numpy(), arrays["goals"]
        points = np.vstack([starts, goals])
        assert len(np.unique(starts, axis=0)) == len(np.unique(goals, axis=0)) == 40
        np.testing.assert_allclose(points / cell_size % 1, 0.5)
        walls = {"boxes": arrays["boxes"][arrays["boxes"][:, 2] > 0]}
        assert compute_clearances(points, walls).min() > cell_size / 2 - 1e-9
        roadmap = build_roadmap(arrays, points, 0.1, 0)
        assert len(set(roadmap.components[roadmap.find_nodes(points)])) == 1


def test_padding_is_not_detected():
    scenario = fw.Navigation(building="maze", side=1.5, agents=8, routing=False)
    episodes = scenario.sample(2)
    state = scenario.reset(episodes)
    detection_counts = state.obstacle_points.receivers.bincount(minlength=16).view(2, 8)
    for boxes, positions, counts in zip(
        episodes.task["boxes"], episodes.positions, detection_counts, strict=True
    ):
        walls = boxes[boxes[:, 2] > 0].numpy()
        assert len(walls) < len(boxes)
        is_in_range = compute_clearances(positions.numpy(), {"boxes": walls}) <= scenario.obstacle_range
        assert counts.tolist() == is_in_range.sum(1).tolist()


def test_saved_lifelong_trajectory_replays_identically():
    scenario = fw.Navigation(building="rooms", side=1.2, agents=3, steps=4, lifelong=True)
    fw.simulate(fw.classical("direct", scenario), 2).save("start.npz")
    recorded = fw.Trajectory.load("start.npz")
    replay = fw.simulate(fw.classical("direct", recorded.scenario), recorded.start(recorded.scenario))
    assert recorded.task["goal_pool"].shape == (2, 128, 2)
    torch.testing.assert_close(replay.get_arrays(), recorded.get_arrays(), rtol=0, atol=0)


def test_variation_and_agent_count_resize_building():
    variation = {"building": ["maze", "rooms"], "safe_distance": 0.2}
    scenario = sample_variation(fw.Navigation(), variation, np.random.default_rng(0))
    assert (scenario.routing, scenario.obstacles, scenario.cell_size, scenario.side) == (True, 0, 0.3, 9.6)
    assert [scenario.with_agents(agents).building_side for agents in (1, 128)] == [MIN_SIDE, 64]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"map": "sample:office.yaml"}, r"conflicts with scenario\.map"),
        ({"dimensions": 3}, "is a 2-D grid"),
        ({"cell_size": 0.11}, r"it must be at least 0\.12"),
        ({"guard_margin": 0.02}, r"it must be at least 0\.16"),
        ({"side": 1000}, "a building has 8 to 256"),
        ({"side": 1.2, "agents": 65}, r"too few cells for scenario\.agents=65"),
    ],
)
def test_impossible_building_is_rejected(settings, message):
    with pytest.raises(fw.FlockwiseError, match=message):
        fw.Navigation(building="rooms", **settings).sample(1)
