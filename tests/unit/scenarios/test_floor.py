"""`scenario.floor`: take-off, landing, and the guard's lower bound on the height."""

import pytest
import torch

import flockwise as fw
from tests.support.obstacle_maps import write_table


def write_flight(directory, start_height, goal_height):
    return {
        "layout": write_table(directory / "starts.csv", "x,y,z", (5e5, 0, start_height)),
        "goals": write_table(directory / "goals.csv", "x,y,z", (5e5, 0.2, goal_height)),
    }


@pytest.mark.parametrize("guard_margin", [0, 0.03])
@pytest.mark.parametrize("heights", [(2, 2.3), (2.3, 2)], ids=["take-off", "landing"])
def test_agent_starts_or_arrives_on_floor_without_collision(tmp_path, heights, guard_margin):
    scenario = fw.Navigation(**write_flight(tmp_path, *heights), floor=2, steps=30, guard_margin=guard_margin)
    trajectory = fw.simulate(fw.classical("direct", scenario))
    *_, final_state = trajectory.iterate_states()
    assert scenario.outcomes(final_state)["success_fraction"] == 1
    assert trajectory.positions[..., 2].min() >= 2


@pytest.mark.parametrize("guard", [True, False])
def test_descending_agents_collide_with_floor_only_without_guard(guard):
    scenario = fw.Navigation(dimensions=3, floor=-3, side=2, height=0.5, agents=6, obstacles=2, guard=guard)
    state = scenario.reset(scenario.sample(2))
    heights = torch.cat([state.positions, state.task["goals"]])[..., 2]
    assert -3 < heights.min() < heights.max() < -2.5
    for _ in range(45):
        state = scenario.step(state, torch.tensor([3.0, 0.0, -10.0]).expand(2, 6, 3))
    assert (state.task["hit_obstacle"] != guard).all()
    assert (-3 <= state.positions[..., 2].min() < -2.99) == guard


@pytest.mark.parametrize(
    ("heights", "settings", "message"),
    [
        ((-0.01, 1), {}, r"^layout .*: row 2 is below scenario\.floor=0"),
        ((1, -0.01), {}, r"^goals .*: row 2 is below scenario\.floor=0"),
        ((1, 0), {"guard_margin": 0.12}, r"row 2 is unreachable, because scenario\.guard_margin=0\.12"),
        ((0, 0), {}, r"scenario\.floor=0 is unused in 2-D"),
    ],
)
def test_impossible_flight_is_rejected(tmp_path, heights, settings, message):
    with pytest.raises(fw.FlockwiseError, match=message):
        fw.Navigation(**write_flight(tmp_path, *heights), floor=0, **settings)
