"""The unicycle's motion, steering, initial headings and settings."""

import math

import numpy as np
import pytest
import torch
from scipy.integrate import solve_ivp

import flockwise as fw
from benchmarks.adversarial import RandomController, compute_drive_extremes
from tests.support.obstacle_maps import write_table

ROBOT = {
    "dynamics": "unicycle",
    "safe_distance": 0.35,
    "max_speed": 0.26,
    "max_acceleration": 1.0,
    "sample_time": 0.1,
}
DYNAMICS = fw.Navigation(**ROBOT).world.dynamics


def create_kinematics(speed, heading):
    velocity = [speed * math.cos(heading), speed * math.sin(heading)]
    return fw.Kinematics(torch.tensor([velocity]), torch.tensor([heading]))


def test_step_matches_numerical_solution_of_differential_equation():
    turn_rate, acceleration = 1.8, -1.0
    kinematics = create_kinematics(0.05, 3.1)
    controls = torch.tensor([[turn_rate, acceleration]])

    def compute_derivative(_, values):
        *_, speed, heading = values
        return speed * math.cos(heading), speed * math.sin(heading), acceleration, turn_rate

    *position, speed, heading = solve_ivp(compute_derivative, (0, 0.1), [0, 0, 0.05, 3.1], atol=1e-12).y[
        :, -1
    ]
    positions = DYNAMICS.integrate_positions(torch.zeros(1, 2).double(), controls, kinematics)
    np.testing.assert_allclose(positions[0], position, atol=1e-8)
    torch.testing.assert_close(
        DYNAMICS.integrate_kinematics(controls, kinematics),
        create_kinematics(speed, heading - math.tau),
        check_dtype=False,
    )


@pytest.mark.parametrize(
    ("action", "expected_output"),
    [
        ((1.0, 0.0), (0.1, 0.0)),
        ((-1.0, 0.0), (-0.1, 0.0)),
        ((0.0, 1.0), (0.1 * math.sin(0.18), 1.8)),
        ((-0.6, 0.8), (-0.06 * math.cos(0.18) - 0.08 * math.sin(0.18), -1.8)),
        ((0.0, 0.0), (0.0, 0.0)),
    ],
    ids=["forward", "backward", "left", "rear left", "zero"],
)
def test_robot_at_rest_turns_its_nearer_end_toward_action(action, expected_output):
    kinematics = create_kinematics(0.0, 0.0)
    controls = DYNAMICS.convert_actions(torch.tensor([action]), kinematics)
    np.testing.assert_allclose(DYNAMICS.compute_output(controls, kinematics)[0], expected_output, atol=1e-6)


@pytest.mark.parametrize("speed", [0.2, -0.2])
def test_feasible_action_is_applied_exactly(speed):
    kinematics = create_kinematics(speed, 2.0)
    actions = torch.tensor([[0.2, -0.1]])
    controls = DYNAMICS.convert_actions(actions, kinematics)
    torch.testing.assert_close(DYNAMICS.compute_accelerations(controls, kinematics), actions)


@pytest.mark.parametrize("scenario_class", [fw.Mobile, fw.Collision, fw.Flocking, fw.Navigation])
def test_limits_hold_without_slip_in_each_scenario(scenario_class):
    faults = {"stagger": 0.05, "dropouts": 0.3, "reboots": 0.3, "observation_noise": 0.001}
    scenario = scenario_class(dynamics="unicycle", max_turn_rate=0.5, agents=6, steps=30, **faults)
    extremes = compute_drive_extremes(fw.simulate(RandomController(scenario), 2))
    assert extremes.speed < 1.0001
    assert 0.9 < extremes.acceleration < 1.0001
    assert extremes.turn_rate == pytest.approx(1, abs=1e-4)
    assert extremes.slip < 1e-5


def test_initial_headings_follow_velocities_or_are_random_at_rest():
    scenario = fw.Mobile(dynamics="unicycle", agents=200)
    episodes = scenario.sample(1)
    torch.testing.assert_close(scenario.reset(episodes).velocities, episodes.velocities)
    headings = scenario.replace(launch="rest").reset(episodes).headings
    assert headings.histc(4, -math.pi, math.pi).min() > 30


@pytest.mark.parametrize(("title", "value"), [("yaw", math.pi / 2), ("Yaw (deg)", 90)])
def test_initial_headings_are_read_from_layout(title, value, tmp_path):
    layout = write_table(tmp_path / "starts.csv", f"x,y,{title}", (0, 0, 0), (1, 0, value))
    scenario = fw.Navigation(**ROBOT, layout=layout)
    np.testing.assert_allclose(scenario.reset(scenario.sample(2)).headings, [[0, math.pi / 2]] * 2)


@pytest.mark.parametrize(
    ("title", "value", "message"),
    [("yaw", 90, "row 3: .* degrees"), ("yaw", "", "row 3: yaw is ''"), ("theta", 1, "'theta' is not read")],
)
def test_doubtful_heading_column_is_rejected_only_for_unicycle(title, value, message, tmp_path):
    layout = write_table(tmp_path / "starts.csv", f"x,y,{title}", (0, 0, 0), (1, 0, value))
    fw.Navigation(layout=layout).sample(1)
    with pytest.raises(fw.FlockwiseError, match=message):
        fw.Navigation(**ROBOT, layout=layout).sample(1)


def test_rays_turn_with_robot():
    scenario = fw.Navigation(**ROBOT, agents=8, rays=8, side=4.5, obstacles=3, obstacle_size=1.5)
    state = scenario.reset(scenario.sample(1))
    hits = state.obstacle_points
    bearings = torch.atan2(hits.offsets[:, 1], hits.offsets[:, 0]) - state.headings[0, hits.receivers]
    assert len(bearings) >= 4
    np.testing.assert_allclose((4 * bearings).sin(), 0, atol=1e-4)


@pytest.mark.parametrize(
    ("scenario_class", "settings", "message"),
    [
        (fw.Static, {"dynamics": "unicycle"}, "needs agents that move"),
        (fw.Mobile, {"dynamics": "unicycle", "dimensions": 3}, "needs scenario.dimensions=2"),
        (fw.Mobile, {"dynamics": "unicycel"}, "unknown dynamics 'unicycel'"),
    ],
)
def test_unsupported_dynamics_is_rejected(scenario_class, settings, message):
    with pytest.raises(fw.FlockwiseError, match=message):
        scenario_class(**settings)
