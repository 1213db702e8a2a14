"""Navigation's arrival and collision metrics in closed loop."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import flockwise as fw
from benchmarks.navigation_scenarios import compute_straight_line_time
from tests.support.obstacle_maps import (
    compute_clearances,
    get_task_arrays,
    write_table,
    write_two_agent_files,
)


def test_outcome_metrics_match_trajectory():
    controller = fw.classical("direct", fw.Navigation(agents=24, steps=150, guard=False))
    trajectory = fw.simulate(controller, 3)
    is_at_goal = ((trajectory.positions - trajectory.task["goals"][:, None]).norm(dim=-1) <= 0.1).numpy()
    collided = np.zeros((3, 24), bool)
    for episode, positions in enumerate(trajectory.positions.numpy()):
        clearances = compute_clearances(positions.reshape(-1, 2), get_task_arrays(trajectory, episode))
        collided[episode] |= clearances.reshape(150, 24, -1).min((0, 2)) < 0.05
        for frame in positions:
            collided[episode] |= (cdist(frame, frame) < 0.1).sum(1) > 1
    arrived = is_at_goal.any(1)
    metrics = fw.evaluate(controller, 3).figures()
    assert 0.05 < metrics["success_fraction"] == pytest.approx((arrived & ~collided).mean())
    assert metrics["success_fraction"] < metrics["arrived_fraction"] < 1
    assert metrics["collided_fraction"] == pytest.approx(collided.mean())
    assert metrics["arrival_time"] == pytest.approx(0.03 * is_at_goal.argmax(1)[arrived].mean())


def test_obstacle_collision_makes_episode_unsafe(tmp_path):
    files = write_two_agent_files(tmp_path)
    files["goals"] = write_table(tmp_path / "behind_box.csv", "x,y", (2, 0.9), (-1, 1))
    scenario = fw.Navigation(**files, steps=200, guard=False, routing=False)
    metrics = fw.evaluate(fw.classical("direct", scenario), 1).figures()
    assert metrics["median_separation"] > 0.9
    assert (metrics["safe_fraction"], metrics["success_fraction"]) == (0, 0.5)


def test_single_agent_arrival_time_is_near_straight_line_bound():
    scenario = fw.Navigation(agents=1, obstacles=0, steps=300)
    arrival_time = fw.evaluate(fw.classical("direct", scenario), 30).figures()["arrival_time"]
    assert (
        0
        < arrival_time - compute_straight_line_time(scenario, scenario.sample(30, stream=fw.Stream.TEST))
        < 0.1
    )
