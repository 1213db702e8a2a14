"""The pretrained navigator resolves conflicts in one-lane passages, by messages."""

import pytest

import flockwise as fw
from flockwise.controllers.policies.navigator import right_of_way
from tests.support.obstacle_maps import write_table

# Two halls of 3 × 5 cells, joined by one lane of 8 cells.
HALLS = ["...@@@@@@@@...", "...@@@@@@@@...", "..............", "...@@@@@@@@...", "...@@@@@@@@..."]
CELL_SIZE = 0.15
WEST = [(0, 0), (0, 4), (1, 2)]
EAST = [(13, 4), (13, 0), (12, 2)]


def create_scenario(directory, starts, goals, rows=HALLS, **settings):
    """Return navigation on the MovingAI map `rows` between the cells `starts` and `goals`."""
    map_path = directory / "halls.map"
    map_path.write_text(
        "\n".join(["type octile", f"height {len(rows)}", f"width {len(rows[0])}", "map", *rows])
    )
    files = {
        field: write_table(
            directory / f"{field}.csv",
            "x,y",
            *([CELL_SIZE * (axis + 0.5) for axis in cell] for cell in cells),
        )
        for field, cells in (("layout", starts), ("goals", goals))
    }
    return fw.Navigation(map=map_path, sample_time=0.05, **files, **settings)


def load_navigator(scenario):
    return fw.load_policy("pretrained:navigation", scenario)


@pytest.mark.parametrize("faults", [{}, {"link_loss": 0.3, "latency": 0.3}], ids=["ideal", "lossy"])
def test_two_groups_pass_one_lane(tmp_path, faults):
    scenario = create_scenario(tmp_path, WEST + EAST, EAST + WEST, steps=350, **faults)
    figures = fw.evaluate(load_navigator(scenario), 4 if faults else 1).figures()
    assert figures["at_goal_fraction"] == 1
    assert figures["collided_fraction"] == 0


def test_pair_is_stuck_in_the_lane_without_messages(tmp_path):
    policy = load_navigator(create_scenario(tmp_path, [(4, 2), (9, 2)], [EAST[0], WEST[0]], steps=130))
    policy.settings = policy.settings.replace(messages=False)
    assert fw.evaluate(policy, 1).figures()["stuck_fraction"] == 1


def test_agent_nearer_to_its_entrance_yields(tmp_path):
    scenario = create_scenario(tmp_path, [(3, 2), (13, 2)], [EAST[0], WEST[0]], steps=70)
    assert fw.simulate(load_navigator(scenario)).yielding[0].any(0).tolist() == [False, True]


def test_agents_swap_their_order_to_reach_goals_inside_the_lane(tmp_path):
    scenario = create_scenario(tmp_path, [(6, 2), (1, 2)], [(6, 2), (8, 2)], steps=250)
    trajectory = fw.simulate(load_navigator(scenario))
    distances = (trajectory.positions[0, -40:] - trajectory.task["goals"]).norm(dim=-1)
    assert distances.max() < scenario.arrival_distance


def test_message_fits_a_crazyflie_packet():
    for dimensions in (2, 3):
        policy = load_navigator(fw.Navigation(routing=True, dimensions=dimensions))
        # Two 16-bit integers, then the position, velocity and message as float32.
        assert 4 + 4 * (2 * dimensions + policy.message_size) <= 60


def test_parked_agent_evades_around_bends(tmp_path):
    rows = ["..@@@..", "..@....", "....@..", "..@@@..", "..@@@.."]
    scenario = create_scenario(tmp_path, [(3, 2), (0, 2)], [(3, 2), (6, 0)], rows, steps=80)
    assert fw.evaluate(load_navigator(scenario), 1).figures()["at_goal_fraction"] == 1


def test_opposed_agents_with_equal_priorities_resolve_the_tie(tmp_path, monkeypatch):
    original = right_of_way.RightOfWay.from_memory

    def read_tied_memory(memory, dimensions):
        fields = original(memory, dimensions)
        return fields._replace(tie_break=0 * fields.tie_break + 0.5, depth=0 * fields.depth)

    monkeypatch.setattr(right_of_way.RightOfWay, "from_memory", read_tied_memory)
    scenario = create_scenario(tmp_path, [(6, 2), (7, 2)], [(13, 2), (0, 2)], steps=40)
    assert fw.simulate(load_navigator(scenario)).yielding[0].any(0).sum() == 1
