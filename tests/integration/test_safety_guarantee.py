"""The guard's safety guarantee in closed loop, measured between steps by independent geometry."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import flockwise as fw
from benchmarks.adversarial import (
    RammingController,
    RandomController,
    compute_closest_approaches,
    train_adversarial_policy,
)
from tests.support.obstacle_maps import write_table

DENSE_SETTINGS = {"agents": 12, "steps": 80, "side": 1.4, "obstacles": 2}
EPISODE_COUNT = 4


def measure_min_distances(controller):
    """Return the minimum separation and the minimum obstacle clearance of `controller`, in metres."""
    return compute_closest_approaches(fw.simulate(controller, EPISODE_COUNT))


def assert_guarantee_holds(controller):
    """Assert both guaranteed distances, and return them as multiples of their collision thresholds."""
    scenario = controller.scenario
    separation, clearance = measure_min_distances(controller)
    assert separation >= scenario.safe_distance + scenario.guard_margin
    assert clearance >= scenario.safe_distance / 2 + scenario.guard_margin
    return separation / scenario.safe_distance, 2 * clearance / scenario.safe_distance


@settings(max_examples=12)
@given(
    controller_class=st.sampled_from([RandomController, RammingController]),
    dimensions=st.sampled_from([2, 3]),
    limit=st.sampled_from(["norm", "axis"]),
    max_acceleration=st.sampled_from([1.0, 10.0, 100.0]),
    max_speed=st.sampled_from([0.5, 3.0]),
    sample_time=st.sampled_from([0.03, 0.2]),
    sensing_range=st.sampled_from([None, 0.3]),
    guard_margin=st.sampled_from([0.0, 0.05]),
)
def test_guarantee_holds_for_any_controller_and_dynamics(controller_class, **overrides):
    scenario = fw.Navigation(**DENSE_SETTINGS, **overrides, dropouts=0.25, stagger=0.3)
    assert_guarantee_holds(controller_class(scenario))


@pytest.mark.parametrize("overrides", [{}, {"dimensions": 3, "side": 0.8}], ids=["2-D", "3-D"])
def test_guarantee_is_tight_and_fails_without_guard(overrides):
    scenario = fw.Navigation(**DENSE_SETTINGS | overrides)
    assert max(assert_guarantee_holds(RammingController(scenario))) < 1.03
    separation, clearance = measure_min_distances(RammingController(scenario.replace(guard=False)))
    assert separation < 0.03
    assert clearance < 0.01


def test_guarantee_holds_for_adversarially_trained_policy():
    separation_ratio, _ = assert_guarantee_holds(
        train_adversarial_policy(fw.Navigation(**DENSE_SETTINGS), update_count=6)
    )
    assert separation_ratio < 1.03


@pytest.mark.parametrize("dimensions", [2, 3])
def test_guarantee_holds_in_mobile_scenario_at_utm_coordinates(dimensions, tmp_path):
    rows = [
        (5e6 + 2 * x, 4e5 + 2 * y, 2 * z) for x in range(3) for y in range(3) for z in range(dimensions - 1)
    ]
    layout = write_table(tmp_path / "grid.csv", "x (m),y (m),z (m)", *rows)
    controller = RammingController(fw.Mobile(layout=layout, launch="rest", guard=True, dropouts=0.2))
    separation_ratio, _ = assert_guarantee_holds(controller)
    assert separation_ratio < 1.1
    assert fw.evaluate(controller, EPISODE_COUNT).figures()["unpromised_fraction"] == 0


def test_guard_margin_prevents_collisions_under_observation_noise():
    scenario = fw.Navigation(**DENSE_SETTINGS, observation_noise=0.01)
    separation, _ = measure_min_distances(RammingController(scenario.replace(guard_margin=0)))
    assert separation < 0.1
    separation, clearance = measure_min_distances(RammingController(scenario.replace(guard_margin=0.04)))
    assert separation >= 0.1
    assert clearance >= 0.05


def evaluate_with_and_without_guard(scenario, episode_count):
    return [
        fw.evaluate(fw.classical("consensus", scenario.replace(guard=guard)), episode_count)
        for guard in (True, False)
    ]


def test_guard_resolves_initial_collisions_with_at_most_3_percent_extra_cost():
    guarded, unguarded = evaluate_with_and_without_guard(fw.Mobile(), 40)
    assert unguarded.figures()["safe_fraction"] < 0.7
    assert guarded.figures()["safe_fraction"] == 1
    assert guarded.cost <= 1.03 * unguarded.cost


def test_guard_is_safe_at_high_speed_with_at_most_20_percent_extra_cost():
    guarded, unguarded = evaluate_with_and_without_guard(fw.Collision(agents=40, initial_reference=12), 20)
    assert guarded.figures()["safe_fraction"] == 1
    assert guarded.cost <= 1.2 * unguarded.cost
