"""Sampling of starts, goals and obstacles, and their validation against input files."""

from unittest.mock import patch

import numpy as np
import pytest
import torch
from scipy.spatial.distance import pdist

import flockwise as fw
from flockwise.scenarios.navigation_sampling import NavigationSampler
from tests.support.grid_maps import compute_cell_clearances, write_movingai_map, write_nav2_map
from tests.support.obstacle_maps import (
    compute_clearances,
    get_task_arrays,
    write_table,
    write_two_agent_files,
)

BOX_HEADER = "x,y,size_x,size_y"


def create_walls(corners):
    """Return the box rows of the axis-aligned polygon with `corners`."""
    edges = zip(corners, [*corners[1:], corners[0]], strict=True)
    return [((x + u) / 2, (y + v) / 2, abs(x - u) + 0.1, abs(y - v) + 0.1) for (x, y), (u, v) in edges]


def sample_points(directory, boxes, **settings):
    """Return the starts and goals [n, 2] of 8 episodes in a map of `boxes`."""
    episodes = fw.Navigation(map=write_table(directory / "map.csv", BOX_HEADER, *boxes), **settings).sample(8)
    return torch.cat([episodes.positions, episodes.task["goals"]]).flatten(0, 1).numpy()


@pytest.fixture
def pillar_map(tmp_path):
    rows = [(x, y, 0.2, 0.2) for x in range(8) for y in range(8)]
    return write_table(tmp_path / "map.csv", BOX_HEADER, *rows)


@pytest.mark.parametrize(
    "settings", [{"agents": 128}, {"agents": 100, "dimensions": 3, "side": 2, "height": 1}], ids=str
)
def test_starts_and_goals_are_uniform_and_collision_free(settings):
    scenario = fw.Navigation(**settings)
    episodes = scenario.sample(6)
    is_2d = scenario.dimensions == 2
    assert not episodes.velocities.any()
    for points in (episodes.positions.numpy(), episodes.task["goals"].numpy()):
        for episode in range(6):
            assert pdist(points[episode]).min() > 0.2
            assert compute_clearances(points[episode], get_task_arrays(episodes, episode)).min() > 0.2 - 1e-6
        normalized_points = points.reshape(-1, scenario.dimensions) / ([4, 4] if is_2d else [2, 2, 1])
        assert 0 <= normalized_points.min() < 0.01
        assert 0.99 < normalized_points.max() <= 1
        assert normalized_points.mean(0) == pytest.approx(0.5, abs=0.05)
    sizes = episodes.task["boxes"][..., 2:4] if is_2d else episodes.task["spheres"][..., 3]
    min_size, max_size = (0.1, 0.5) if is_2d else (0.075, 0.15)
    assert sizes.shape[1] == 8
    assert min_size <= sizes.min() < 1.3 * min_size
    assert 0.9 * max_size < sizes.max() <= max_size


@pytest.mark.parametrize("agents", [400, 1_000_000])
def test_infeasible_agent_count_is_rejected(agents):
    with pytest.raises(fw.FlockwiseError, match=rf"scenario\.agents={agents} .* raise scenario\.side"):
        fw.Navigation(agents=agents).sample(1)


@pytest.mark.parametrize("origin", [(0, 0), (500_000, 5_400_000), (-30, -30)])
def test_sampled_points_cover_interior_of_l_shaped_map(tmp_path, origin):
    corners = np.array([(0, 0), (12, 0), (12, 5), (6, 5), (6, 10), (0, 10)]) + origin
    x, y = (sample_points(tmp_path, create_walls(corners)) - origin).T
    assert ((x > 0) & (y > 0) & (x < 12) & (y < 10) & ((x < 6) | (y < 5))).all()
    assert x.max() > 11
    assert y.max() > 9


def test_sampled_points_are_inside_enclosure_smaller_than_default_side(tmp_path):
    points = sample_points(tmp_path, create_walls([(1, 1), (3, 1), (3, 3), (1, 3)]), agents=8)
    assert ((points > 1) & (points < 3)).all()


def test_sampled_points_exclude_unreachable_component_of_open_map(tmp_path):
    boxes = [*create_walls([(0.5, 0.5), (2, 0.5), (2, 2), (0.5, 2)]), (3.8, 3.8, 0.1, 0.1)]
    points = sample_points(tmp_path, boxes)
    assert not ((points > 0.5) & (points < 2)).all(1).any()


@pytest.mark.parametrize("settings", [{}, {"side": 5.0}, {"obstacles": 4}], ids=str)
def test_sampling_region_is_centred_on_layout_far_from_origin(tmp_path, settings):
    layout = write_table(tmp_path / "starts.csv", "x,y", (500_000, 5_400_000), (500_001, 5_400_000))
    task = fw.Navigation(layout=layout, **settings).sample(4).task
    centres = torch.cat([task["goals"], task["boxes"][..., :2]], 1)
    assert (centres - torch.tensor([500_000.5, 5_400_000.0])).abs().max() <= 2.5


def test_obstacles_are_sampled_clear_of_point_files_only_if_count_is_set(tmp_path):
    files = write_two_agent_files(tmp_path)
    del files["map"]
    assert fw.Navigation().replace(**files).sample(1).task["boxes"].shape[1] == 0
    episodes = fw.Navigation(**files, obstacles=30, side=2).sample(1)
    points = np.concatenate([episodes.positions[0], episodes.task["goals"][0]])
    clearances = compute_clearances(points, get_task_arrays(episodes, 0))
    assert clearances.shape == (4, 30)
    assert clearances.min() > 0.2


@pytest.mark.parametrize(
    ("field", "rows", "message"),
    [
        ("layout", [(0, 0), (1.05, 0.7)], r"layout .*: row 3 is inside the obstacle of map .*, row 2"),
        ("layout", [(0, 0), (0.88, 0.5)], r"layout .*: row 3 is 0\.02 m from the obstacle .* row 2"),
        ("goals", [(1.2, 2), (2, 0)], r"goals .*: row 2 is inside the obstacle of map .*, row 3"),
        ("goals", [(2, 0), (2, 1), (2, 2)], r"layout .* has 2 agents, but goals .* has 3"),
    ],
)
def test_inconsistent_input_files_are_rejected(tmp_path, field, rows, message):
    files = write_two_agent_files(tmp_path) | {field: write_table(tmp_path / "invalid.csv", "x,y", *rows)}
    with pytest.raises(fw.FlockwiseError, match=message):
        fw.Navigation(**files)


def test_colliding_starts_are_rejected_unless_scenario_has_grace_time(tmp_path):
    layout = write_table(tmp_path / "starts.csv", "x,y", (0, 0), (1, 0), (0, 0.05))
    for scenario_class in (fw.Navigation, fw.Flocking):
        with pytest.raises(fw.FlockwiseError, match=r"row 2 and row 4 are 0\.05 m apart"):
            scenario_class(layout=layout)
    assert fw.Collision(layout=layout).agents == 3


def test_map_is_stored_once_for_all_episodes(pillar_map):
    scenario = fw.Navigation(map=pillar_map, steps=2, routing=False)
    trajectory = fw.simulate(fw.classical("direct", scenario), 20)
    for boxes in (scenario.sample(20).task["boxes"], trajectory.task["boxes"]):
        assert boxes.shape == (20, 64, 5)
        assert boxes.untyped_storage().nbytes() == boxes[0].nbytes


def test_episode_with_map_and_sampled_obstacles_is_independent_of_batch(pillar_map):
    scenario = fw.Navigation(map=pillar_map, obstacles=40, steps=20, observation_noise=0.002, routing=False)
    policy = fw.load_policy("pretrained:navigation", scenario)
    batched, single = fw.simulate(policy, 3).positions[2], fw.simulate(policy, [2]).positions[0]
    torch.testing.assert_close(batched, single, atol=1e-5, rtol=0)


def test_sample_reloads_map_only_after_modification(tmp_path):
    path = tmp_path / "map.csv"
    scenario = fw.Navigation(map=write_table(path, "x,y,radius", (1, 1, 0.5)), agents=2)
    with patch.object(NavigationSampler, "create", wraps=NavigationSampler.create) as create_sampler:
        scenario.sample(3)
        assert scenario.sample(3).task["spheres"][0].tolist() == [[1, 1, 0.5]]
        assert create_sampler.call_count == 1
        write_table(path, "x,y,radius", (1, 1, 0.25))
        assert scenario.sample(3).task["spheres"][0].tolist() == [[1, 1, 0.25]]
        assert create_sampler.call_count == 2


@pytest.fixture
def two_room_map(tmp_path):
    """Return a map of two closed rooms of 1 × 1 m, which meet at x = 1."""
    walls = [*create_walls([(0, 0), (2, 0), (2, 1), (0, 1)]), (1, 0.5, 0.1, 1)]
    return write_table(tmp_path / "map.csv", BOX_HEADER, *walls)


def test_each_goal_is_sampled_in_component_of_its_start(tmp_path, two_room_map):
    layout = write_table(tmp_path / "starts.csv", "x,y", (0.3, 0.5), (1.5, 0.5), (0.7, 0.5))
    goals = fw.Navigation(map=two_room_map, layout=layout).sample(10).task["goals"]
    assert (goals[..., 0].floor() == torch.tensor([0, 1, 0])).all()
    with pytest.raises(fw.FlockwiseError, match="row 3 is not connected to row 2"):
        fw.Navigation(map=two_room_map, layout=layout, lifelong=True)


@pytest.mark.parametrize(
    ("goal", "message"),
    [
        ((1.5, 0.5), "row 3 is unreachable from its start"),
        ((0.94, 0.5), r"row 3 is 0\.01 m from the obstacle .* scenario\.arrival_distance=0\.02"),
    ],
)
def test_unreachable_goal_is_rejected_only_with_routing(tmp_path, two_room_map, goal, message):
    settings = {
        "map": two_room_map,
        "layout": write_table(tmp_path / "starts.csv", "x,y", (0.3, 0.5), (0.7, 0.5)),
        "goals": write_table(tmp_path / "goals.csv", "x,y", (0.5, 0.5), goal),
        "arrival_distance": 0.02,
    }
    assert fw.Navigation(**settings, routing=False).sample(1).task["goals"][0, 1].tolist() == list(goal)
    with pytest.raises(fw.FlockwiseError, match=message):
        fw.Navigation(**settings)


def test_goal_deep_in_narrow_slot_is_rejected(tmp_path):
    files = write_two_agent_files(tmp_path)
    write_table(tmp_path / "map.csv", BOX_HEADER, (2, 0.29, 1, 0.5), (2, -0.29, 1, 0.5))
    with pytest.raises(fw.FlockwiseError, match="row 3 is in a space too narrow"):
        fw.Navigation(**files)


def test_points_are_sampled_in_one_lane_with_routing(tmp_path):
    points = sample_points(tmp_path, create_walls([(0, 0), (3, 0), (3, 0.25), (0, 0.25)]), agents=4)
    assert ((points > 0.1) & (points < (2.9, 0.15))).all()


def test_routing_is_off_by_default_in_csv_map_too_large_for_roadmap(tmp_path):
    assert not fw.Navigation(map=write_table(tmp_path / "map.csv", BOX_HEADER, (0, 0, 5e4, 100))).routing


@pytest.mark.parametrize("routing", [True, False])
def test_points_fill_largest_edge_connected_region_of_movingai_map(routing):
    path = write_movingai_map("..@...", "..@.@.", "@@...@")
    episodes = fw.Navigation(map=path, cell_size=0.2, agents=8, routing=routing, lifelong=True).sample(1)
    expected = {(3, 2), (4, 2), (5, 2), (3, 1), (5, 1), (2, 0), (3, 0), (4, 0)}
    for points in (episodes.positions, episodes.task["goals"], episodes.task["goal_pool"]):
        assert set(map(tuple, (points[0] / 0.2 - 0.5).round(decimals=6).tolist())) == expected


@pytest.mark.parametrize("routing", [True, False])
def test_points_in_nav2_map_pass_one_lane_door_and_avoid_closed_room(routing):
    is_free = np.ones((40, 150), bool)
    is_free[:, [51, 110]] = False
    is_free[11:26, 51] = True
    path = write_nav2_map(is_free, resolution=0.01)
    episodes = fw.Navigation(map=path, agents=3, routing=routing).sample(10)
    points = torch.cat([episodes.positions, episodes.task["goals"]]).flatten(0, 1).numpy()
    assert 0 < points[:, 0].min() < 0.3 and 0.8 < points[:, 0].max() < 1.1
    assert compute_cell_clearances(points, is_free, 0.01).min() > 0.05


def test_sample_office_is_available_in_any_directory():
    episodes = fw.Navigation(map="sample:office.yaml", agents=20, safe_distance=0.35).sample(4)
    assert ((episodes.positions > 0) & (episodes.positions < torch.tensor([15, 10]))).all()
    assert episodes.positions[..., 0].max() > 12
