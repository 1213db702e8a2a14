"""The guard's safety guarantee with sensor noise, with a range finder, and with rounding errors."""

import pytest
import torch

import flockwise as fw
from benchmarks.adversarial import RammingController, compute_closest_approaches
from flockwise.network.neighborhood import Detections
from flockwise.world.dynamics import Kinematics
from flockwise.world.guard import Guard

DENSE_SCENARIO = fw.Navigation(agents=12, steps=80, side=1.3, obstacles=3)
LOW_ACCELERATION = {"limit": "norm", "max_acceleration": 1.0, "sample_time": 0.05}
GROUND_ROBOT = LOW_ACCELERATION | {"safe_distance": 0.35, "max_speed": 0.26, "sample_time": 0.1, "side": 4}


def assert_no_collision(controller):
    separation, clearance = compute_closest_approaches(fw.simulate(controller, 6))
    assert separation >= controller.scenario.safe_distance
    assert clearance >= controller.scenario.safe_distance / 2


@pytest.mark.parametrize("noise", [0.002, 0.02])
@pytest.mark.parametrize(
    "settings",
    [{}, {"dimensions": 3, "side": 0.8}, LOW_ACCELERATION, GROUND_ROBOT],
    ids=["2-D", "3-D", "low acceleration", "ground robot"],
)
def test_default_margin_prevents_collisions_under_noise(settings, noise):
    assert_no_collision(RammingController(DENSE_SCENARIO.replace(**settings, observation_noise=noise)))


def test_default_margin_prevents_collisions_in_tracking_task():
    scenario = fw.Mobile(
        agents=12, density=0.02, guard=True, launch="rest", max_speed=1, observation_noise=0.1
    )
    assert fw.evaluate(RammingController(scenario), 8).figures()["safe_fraction"] == 1


def test_pretrained_navigator_succeeds_under_noise():
    scenario = fw.Navigation(agents=24, side=2, obstacles=3, steps=250, observation_noise=0.005)
    metrics = fw.evaluate(fw.load_policy("pretrained:navigation", scenario), 4).figures()
    assert metrics["safe_fraction"] == 1
    assert metrics["success_fraction"] > 0.97
    assert metrics["unpromised_fraction"] == 0


def test_margin_is_derived_from_noise_unless_set():
    noisy = fw.Navigation(observation_noise=0.01)
    assert noisy.replace(observation_noise=0.02).guard_margin == pytest.approx(2 * noisy.guard_margin)
    assert noisy.replace(**LOW_ACCELERATION).guard_margin > noisy.guard_margin > 0.03
    assert noisy.replace(observation_noise=0).guard_margin == noisy.replace(guard=False).guard_margin == 0
    assert noisy.replace(guard_margin=0).replace(observation_noise=0.02).guard_margin == 0


def test_guarantee_covers_start_inside_margin():
    scenario = DENSE_SCENARIO.replace(guard_margin=0.15, steps=20)
    metrics = fw.evaluate(RammingController(scenario), 4).figures()
    assert (metrics["unpromised_fraction"], metrics["safe_fraction"]) == (0, 1)


@pytest.mark.parametrize(
    "settings",
    [
        {"rays": 32},
        {"rays": 32, **LOW_ACCELERATION},
        {"rays": 12},
        {"rays": 8, "obstacle_size": 2, "side": 4},
    ],
    ids=str,
)
def test_guard_keeps_clearance_from_corners_between_rays(settings):
    assert_no_collision(RammingController(DENSE_SCENARIO.replace(**settings)))


def test_guard_rejects_too_few_rays():
    with pytest.raises(fw.FlockwiseError, match="rays=7 is too few for the guard"):
        fw.Navigation(rays=7)
    assert fw.Navigation(rays=7, guard=False).rays == 7


def test_guard_is_rotation_equivariant_for_receding_pair_inside_safe_distance():
    """Each rotation has other rounding errors. If they changed the action, runtimes would disagree."""
    rotations = torch.polar(torch.ones(100), torch.linspace(0, 6, 100))

    def rotate_vector(vector):
        return torch.view_as_real(vector * rotations)

    scenario = fw.Collision(agents=6, density=0.1, degree=3, launch="rest", steps=25, guard=True)
    bodies = Detections(torch.arange(100), 100, rotate_vector(0.8), rotate_vector(0.6))
    actions = Guard.from_settings(scenario)(rotate_vector(1 + 2j), Kinematics(rotate_vector(-0.3)), bodies)
    unrotated_actions = torch.view_as_complex(actions.contiguous()) / rotations
    assert (unrotated_actions - unrotated_actions[0]).abs().max() < 1e-4
