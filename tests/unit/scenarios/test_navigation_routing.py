"""Navigation's routes, lifelong goals and diagnosis of failures."""

import pytest
import torch

import flockwise as fw
from flockwise.simulation.batches import BATCH_TABLE_BYTES, choose_batch_size
from tests.support.obstacle_maps import write_table


@pytest.fixture
def wall_files(tmp_path):
    """One agent, with a wall between it and its goal whose nearer end is above it."""
    return {
        "layout": write_table(tmp_path / "starts.csv", "x,y", (0, 0)),
        "goals": write_table(tmp_path / "goals.csv", "x,y", (0.6, 0)),
        "map": write_table(tmp_path / "map.csv", "x,y,size_x,size_y", (0.3, -0.2, 0.1, 1)),
    }


def evaluate_direct(scenario):
    return fw.evaluate(fw.classical("direct", scenario), 1).figures()


def test_routing_is_on_by_default_only_with_a_map(wall_files):
    assert fw.Navigation(**wall_files).routing
    assert not fw.Navigation().routing


def test_failures_are_diagnosed_as_stuck_or_under_way(wall_files):
    scenario = fw.Navigation(**wall_files, steps=80, sample_time=0.1)
    arrived = evaluate_direct(scenario)
    stuck = evaluate_direct(scenario.replace(routing=False))
    under_way = evaluate_direct(scenario.replace(steps=8))
    names = ("at_goal_fraction", "stuck_fraction", "under_way_fraction")
    assert [[figures[name] for name in names] for figures in (arrived, stuck, under_way)] == [
        [1, 0, 0],
        [0, 1, 0],
        [0, 0, 1],
    ]
    assert stuck["longest_wait"] > 7 > 1 > arrived["longest_wait"]


def test_cost_gradient_points_against_the_route(wall_files):
    scenario = fw.Navigation(**wall_files)
    state = scenario.reset(scenario.sample(1))
    state.positions.requires_grad_()
    scenario.costs(state, state.velocities)["distance"].backward()
    assert state.positions.grad[0, 0, 1] < 0  # the straight line to the goal has no y component


def test_route_follows_a_goal_that_a_subclass_moves(wall_files):
    class MovingGoal(fw.Navigation):
        name = "moving_goal_with_routes"

        def advance_task(self, state):
            goals = torch.tensor([[[0.6, -0.7]]], dtype=torch.float64)
            return {**super().advance_task(state), "goals": goals}

    scenario = MovingGoal(**wall_files)
    state = scenario.reset(scenario.sample(1))
    assert scenario.trace_routes(state)[..., 1].max() > 0.3
    route = scenario.trace_routes(scenario.step(state, state.velocities))
    assert route[..., 1].max() < 0.1
    assert route[0, 0, -1].tolist() == [0.6, -0.7]


@pytest.mark.parametrize("routing", [False, True])
def test_lifelong_throughput_counts_each_reached_goal(routing):
    scenario = fw.Navigation(agents=3, side=1, obstacles=0, steps=60, sample_time=0.1)
    controller = fw.classical("direct", scenario.replace(lifelong=True, routing=routing))
    states = [step.state for step in fw.rollout(controller, controller.scenario.sample(1, 0, fw.Stream.TEST))]
    goals = torch.cat([state.task["goals"] for state in states])
    positions = torch.cat([state.positions for state in states])
    is_renewed = (goals[1:] != goals[:-1]).any(-1)
    assert is_renewed.sum(0).min() >= 2
    assert (positions[1:] - goals[:-1]).norm(dim=-1)[is_renewed].max() <= scenario.arrival_distance
    assert fw.evaluate(controller, 1).figures()["throughput"] == pytest.approx(is_renewed.sum() / 6)


def test_batch_size_bounds_the_memory_of_routes():
    scenario = fw.Navigation(map="sample:office.yaml", agents=8)
    task = scenario.reset(scenario.sample(1)).task
    episode_bytes = task["route_successors"].nbytes + task["route_costs"].nbytes
    batch_size = choose_batch_size(fw.classical("direct", scenario), 10_000, torch.device("cpu"))
    assert BATCH_TABLE_BYTES / 4 < batch_size * episode_bytes < 1.1 * BATCH_TABLE_BYTES


def test_route_avoids_a_gap_that_the_guard_cannot_pass_with_rays(wall_files, tmp_path):
    rows = [(0.3, sign * 0.26, 0.1, 0.4) for sign in (-1, 1)]  # a gap of 1.2 safe distances
    files = wall_files | {"map": write_table(tmp_path / "gap.csv", "x,y,size_x,size_y", *rows)}
    detours = []
    for rays in (0, 16):
        scenario = fw.Navigation(**files, rays=rays)
        detours.append(scenario.trace_routes(scenario.reset(scenario.sample(1)))[..., 1].abs().max())
    assert detours[0] < 0.1 < 0.45 < detours[1]
