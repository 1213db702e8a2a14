"""Unicycles in closed loop: the safety guarantee, progress, training, replay and export."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

import flockwise as fw
from benchmarks import microcontroller
from benchmarks.adversarial import (
    RammingController,
    RandomController,
    compute_closest_approaches,
    compute_drive_extremes,
)
from benchmarks.building_scenarios import ROBOT
from tests.support.compiled_rollouts import assert_evaluations_match, load_shipped_policy
from tests.support.exported_agents import (
    CANNOT_BRAKE,
    CROWDED,
    FAULT,
    OK,
    GuardedExport,
    replay_episode,
    requires_gcc,
    skip_unless_installed,
)
from tests.support.obstacle_maps import write_table

pytestmark = pytest.mark.xdist_group("wheeled export")

ARENA = fw.Navigation(
    **ROBOT, dynamics="unicycle", agents=10, steps=50, side=4, obstacles=2, obstacle_size=1.5
)
FAULTS = {"latency": 0.2, "link_loss": 0.25, "stagger": 0.5, "reboots": 0.3, "dropouts": 0.2}
EXPORT_FORMATS = ["onnx", pytest.param("c", marks=requires_gcc)]


class Car(fw.Unicycle):
    """The example of docs/extending.md."""

    name = "car"

    def limit_controls(self, controls, kinematics):
        turn_rates, accelerations = super().limit_controls(controls, kinematics).unbind(-1)
        max_turn_rates = kinematics.velocities.norm(dim=-1) / 0.5
        return torch.stack([turn_rates.clamp(-max_turn_rates, max_turn_rates), accelerations], -1)


def assert_guarantee_and_limits_hold(trajectory):
    scenario = trajectory.scenario
    separation, clearance = compute_closest_approaches(trajectory)
    assert separation >= scenario.safe_distance
    assert clearance >= scenario.safe_distance / 2
    *limit_ratios, slip = compute_drive_extremes(trajectory)
    assert max(limit_ratios) < 1.0001
    assert slip < 1e-4


@settings(max_examples=4)
@given(
    controller_class=st.sampled_from([RandomController, RammingController]),
    max_turn_rate=st.sampled_from([0.5, 1.8, 20.0]),
    max_speed=st.sampled_from([0.26, 2.0]),
    max_acceleration=st.sampled_from([1.0, 20.0]),
    sample_time=st.sampled_from([0.1, 0.4]),
)
@example(RammingController, 20.0, 2.0, 20.0, 0.4)
def test_guarantee_holds_between_samples(
    controller_class, max_turn_rate, max_speed, max_acceleration, sample_time
):
    scenario = ARENA.replace(
        max_turn_rate=max_turn_rate,
        max_speed=max_speed,
        max_acceleration=max_acceleration,
        sample_time=sample_time,
        dropouts=0.2,
    )
    assert_guarantee_and_limits_hold(fw.simulate(controller_class(scenario), 4))


def test_guarantee_is_at_true_size():
    separation, clearance = compute_closest_approaches(fw.simulate(RammingController(ARENA), 8))
    assert 1 <= separation / ARENA.safe_distance < 1.03
    assert 1 <= 2 * clearance / ARENA.safe_distance < 1.05


def test_custom_dynamics_is_selected_by_name_and_keeps_guarantee():
    trajectory = fw.simulate(RammingController(ARENA.replace(dynamics="car")), 2)
    assert_guarantee_and_limits_hold(trajectory)
    assert 0.5 < 1.8 * compute_drive_extremes(trajectory).turn_rate < 0.26 / 0.5 + 1e-4
    assert Car in trajectory.scenario.list_classes()


def test_robot_passes_narrow_door_from_any_heading(tmp_path):
    """The robot starts 5 mm from the wall beside a door of 1.3 diameters."""
    door_map = write_table(tmp_path / "map.csv", "x,y,size_x,size_y", (0, 1.23, 0.1, 2), (0, -1.23, 0.1, 2))
    layout = write_table(tmp_path / "starts.csv", "x,y", (-0.23, 0.4))
    goals = write_table(tmp_path / "goals.csv", "x,y", (0.5, 0))
    scenario = fw.Navigation(**ROBOT, dynamics="unicycle", map=door_map, layout=layout, goals=goals, steps=80)
    episodes = replace(scenario.sample(8), initial_headings=math.tau / 8 * torch.arange(8.0)[:, None])
    *_, last_step = fw.rollout(fw.classical("direct", scenario), episodes)
    assert scenario.outcomes(last_step.state)["success_fraction"].tolist() == [1] * 8


def test_gradient_matches_finite_difference():
    scenario = ARENA.replace(agents=3, steps=6)
    initial_state = scenario.reset(scenario.sample(1))
    directions = torch.randn(1, 3, 2, generator=torch.Generator().manual_seed(0))

    def compute_final_sum(angle):
        state = initial_state
        for _ in range(scenario.steps):
            state = scenario.step(state, 0.3 * (angle.cos() * directions + angle.sin() * directions.flip(-1)))
        return state.positions.sum() + state.headings.sin().sum()

    angle = torch.tensor(0.3)
    difference = (compute_final_sum(angle + 1e-3) - compute_final_sum(angle - 1e-3)) / 2e-3
    assert abs(difference) > 0.1
    gradient = torch.autograd.functional.jacobian(compute_final_sum, angle)
    torch.testing.assert_close(gradient, difference, rtol=0.01, atol=0, check_dtype=False)


def test_traced_step_matches_eager_under_all_conditions(traced_graphs):
    policy = load_shipped_policy("navigation", "all but rest", dynamics="unicycle", steps=6)
    assert_evaluations_match(fw.evaluate(policy, 2, compile=True), fw.evaluate(policy, 2, compile=False))
    assert len(traced_graphs) == 1


def test_replay_restores_headings():
    controller = fw.classical("direct", ARENA.replace(steps=5))
    recorded = fw.simulate(controller, replace(ARENA.sample(1), initial_headings=torch.ones(1, ARENA.agents)))
    torch.testing.assert_close(fw.simulate(controller, recorded.start(ARENA)).headings, recorded.headings)
    headings = torch.stack([state.headings for state in recorded.iterate_states()], 1)
    torch.testing.assert_close(headings, recorded.headings)


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    scenario = ARENA.replace(routing=True, rays=32, steps=30, **FAULTS)
    return GuardedExport("navigation", scenario, tmp_path_factory.mktemp("wheeled"))


def create_wall_inputs(export, speed):
    """Return the first inputs of a lone robot that drives toward a wall, which is 0.25 m ahead."""
    inputs = microcontroller.create_worst_case_inputs(export.directory / "agent.h")
    empty_lists = {name: rows[:0] for name, rows in inputs.items() if name not in ("goal", "route")}
    return (
        inputs
        | empty_lists
        | {
            "velocity": [speed * 0.6, speed * 0.8],
            "heading": [math.atan2(0.8, 0.6)],
            "obstacles": np.array([[0.0, 0.25]]),
            "memory": np.zeros(export.datasheet.metadata["memory_size"]),
        }
    )


@pytest.mark.parametrize("suffix", EXPORT_FORMATS)
def test_exported_speed_and_turn_rate_match_simulator(export, suffix):
    scenario = export.policy.scenario
    run_step = export.load_step(suffix)
    for step, agent, _, (cmd_vel, _, _) in replay_episode(export.policy, run_step):
        next_velocity = (step.state.velocities + scenario.sample_time * step.actions)[0, agent]
        turn_rate = step.controls[0, agent, 0]
        heading = step.state.headings[0, agent] + scenario.sample_time * turn_rate
        speed = next_velocity[0] * heading.cos() + next_velocity[1] * heading.sin()
        np.testing.assert_allclose(cmd_vel, [speed, turn_rate], atol=1e-4, rtol=0)
        assert run_step.status == OK


@requires_gcc
def test_c_step_beyond_capacity_matches_onnx(export):
    inputs = create_wall_inputs(export, 0.2)
    inputs["obstacles"] = inputs["obstacles"].repeat(40, 0)
    c_step = export.load_step("c")
    for actual, expected in zip(c_step(inputs), export.load_step("onnx")(inputs), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4)
    assert c_step.status == CROWDED


@pytest.mark.parametrize("suffix", EXPORT_FORMATS)
def test_invalid_heading_brakes_without_turning(export, suffix):
    run_step = export.load_step(suffix)
    inputs = create_wall_inputs(export, -0.2)
    cmd_vel, _, _ = run_step(inputs | {"heading": [np.nan]})
    assert (run_step.status, *cmd_vel) == (CANNOT_BRAKE, 0, 0)

    (speed, turn_rate), memory, _ = run_step(inputs)
    heading = inputs["heading"][0] + 0.1 * turn_rate
    velocity = [speed * math.cos(heading), speed * math.sin(heading)]
    cmd_vel, _, _ = run_step(inputs | {"heading": [np.nan], "velocity": velocity, "memory": memory})
    assert run_step.status == FAULT
    np.testing.assert_allclose(cmd_vel, [speed * (1 - 0.1 / 0.26), 0], atol=1e-5)


@skip_unless_installed(microcontroller.has_toolchain(), "the ARM compiler or QEMU")
def test_routed_navigator_fits_cortex_m4(export):
    source = export.directory / "agent.c"
    footprint = microcontroller.emulate_step(
        source, microcontroller.create_overflow_inputs(source.with_suffix(".h"))
    )
    assert footprint.flash <= 128_000
    assert footprint.ram <= 32_000
