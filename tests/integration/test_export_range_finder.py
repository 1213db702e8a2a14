"""An exported navigator whose obstacles are ray hits, at a wall that is thinner than the ray spacing."""

import numpy as np
import pytest

import flockwise as fw
from tests.support.exported_agents import CROWDED, GuardedExport, replay_episode, requires_gcc

pytestmark = pytest.mark.xdist_group("thin wall export")

# The agent approaches the end of a wall that is 8 mm thick.
INPUT_FILES = {
    "layout": "x,y\n0,0",
    "goals": "x,y\n1.6,0",
    "map": "x,y,size_x,size_y,yaw\n0.9,0.001,0.8,0.008,0.008",
}
EMPTY_LISTS = {
    **dict.fromkeys(["degrees", "received", "ages"], np.zeros(0)),
    **dict.fromkeys(
        ["offsets", "relative_velocities", "nearby_offsets", "nearby_velocities"], np.zeros((0, 2))
    ),
    "messages": np.zeros((0, 3)),
}


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    directory = tmp_path_factory.mktemp("thin_wall")
    paths = {field: directory / f"{field}.csv" for field in INPUT_FILES}
    for field, path in paths.items():
        path.write_text(INPUT_FILES[field])
    # The reboot clears the stored hits, and gives `replay_episode` the lifecycle schedule that it reads.
    # Without a route, the agent heads for the edge of the wall.
    scenario = fw.Navigation(**paths, rays=32, steps=150, reboots=1, routing=False)
    return GuardedExport("navigation", scenario, directory, max_obstacles=2)


@pytest.mark.parametrize("suffix", ["onnx", pytest.param("c", marks=requires_gcc)])
def test_exported_step_keeps_clearance_from_thin_wall(export, suffix):
    run_step = export.load_step(suffix)
    scenario = export.policy.scenario
    state = scenario.reset(scenario.sample(1))
    memory = np.zeros(run_step.memory_size)
    statuses = set()
    for _ in range(scenario.steps):
        observation = scenario.compute_observation(state)
        inputs = {
            "velocity": observation.velocity[0],
            "goal": observation.goal[0],
            "memory": memory,
            "obstacles": observation.obstacles.offsets.numpy(),
        }
        action, memory, _ = run_step(EMPTY_LISTS | inputs)
        statuses.add(run_step.status)
        state = scenario.advance_state(state, state.velocities.new_tensor(action).view(1, 1, 2))
        assert state.clearances.item() >= scenario.safe_distance / 2
    assert state.task["arrived"].all()
    assert (CROWDED in statuses) == (suffix == "c")


def test_onnx_step_matches_simulator_on_ray_hits(export):
    policy = export.policy
    filtered_count = 0
    for step, _, _, (action, _, _) in replay_episode(policy, export.load_step("onnx")):
        np.testing.assert_allclose(action, step.actions[0, 0], atol=1e-3, rtol=0)
        unfiltered = policy.scenario.limit_action(step.output[0], step.state.velocities[0, 0])
        filtered_count += np.abs(action - unfiltered.numpy()).max() > 0.1
    assert filtered_count >= 2
