"""The benchmark of navigation in buildings, at tiny sizes on generated maps, and without ORCA."""

from functools import partial
from pathlib import Path

import pytest
from PIL import Image

import flockwise as fw
from benchmarks import building_runs, building_scenarios, buildings, results
from benchmarks.building_scenarios import load_course, load_movingai_map

LANE_LENGTH = 8  # cells
# The x coordinates of each agent's start and goal. The agents meet head-on in the first file only.
SCENARIO_FILES = {1: [(0, 7), (7, 0)], 2: [(0, 4), (3, 7)]}
create_direct = partial(fw.classical, "direct")


@pytest.fixture
def maps_directory(monkeypatch):
    """A directory with a MovingAI map of a single lane, and an empty Nav2 map of 2 m × 2 m."""
    monkeypatch.setattr(building_scenarios, "MIN_AGENT_COUNT", 4)
    monkeypatch.setattr(building_runs, "SETTLING_SECONDS", 0.2)
    for name in ("movingai", "nav2"):
        Path(name).mkdir()
    Path("movingai/lane.map").write_text(
        f"type octile\nheight 1\nwidth {LANE_LENGTH}\nmap\n{'.' * LANE_LENGTH}\n"
    )
    for number, agents in SCENARIO_FILES.items():
        rows = [f"0\tlane.map\t{LANE_LENGTH}\t1\t{start}\t0\t{goal}\t0\t1\n" for start, goal in agents]
        Path(f"movingai/lane-random-{number}.scen").write_text("".join(["version 1\n", *rows]))
    Image.new("L", (20, 20), 255).save("nav2/warehouse.pgm")
    Path("nav2/warehouse.yaml").write_text(
        "{image: warehouse.pgm, resolution: 0.1, origin: [0, 0, 0], negate: 0, "
        "occupied_thresh: 0.65, free_thresh: 0.25}"
    )
    return Path.cwd()


def test_time_alone_is_route_length_at_top_speed(maps_directory):
    episode_set = load_movingai_map(maps_directory, "lane", 2)
    scenario = episode_set.scenario
    seconds = scenario.sample_time * building_runs.count_steps_alone(episode_set)
    for episode_seconds, agents in zip(seconds, SCENARIO_FILES.values(), strict=True):
        distances = [
            abs(goal - start) * scenario.cell_size - scenario.arrival_distance for start, goal in agents
        ]
        expected = [distance / scenario.max_speed for distance in distances]
        assert episode_seconds.tolist() == pytest.approx(expected, abs=0.1)


def test_deadlocked_agents_end_the_run_and_do_not_count_in_the_time_ratio(maps_directory, monkeypatch):
    monkeypatch.setattr(building_runs, "DEADLOCK_STEPS", 30)
    episode_set = load_movingai_map(maps_directory, "lane", 2)
    state = building_runs.run_until_settled(create_direct(episode_set.scenario), episode_set.episodes)
    assert state.step < 100 < episode_set.scenario.steps
    metrics = building_runs.measure_controller(episode_set, create_direct)
    assert metrics == pytest.approx((0.5, 0.5, 1, 0), abs=0.1)


def test_lifelong_run_ends_when_an_agent_times_out(maps_directory, monkeypatch):
    monkeypatch.setattr(building_runs, "LIFELONG_TIMEOUT_SECONDS", 0.9)
    episode_set = load_movingai_map(maps_directory, "lane", 2, lifelong=True, steps=100)
    state = building_runs.run_until_settled(create_direct(episode_set.scenario), episode_set.episodes)
    assert 30 < state.step < 99


def test_tables_have_a_cell_for_each_controller(maps_directory, monkeypatch):
    monkeypatch.setattr(
        buildings, "PUBLIC_MAPS", {"hall": partial(load_movingai_map, name="lane", agent_count=1)}
    )
    monkeypatch.setattr(building_scenarios, "MIN_AGENT_COUNT", 1)
    monkeypatch.setattr(buildings, "ABLATION_MAPS", ["hall"])
    monkeypatch.setattr(buildings, "WAREHOUSE", "lane")
    monkeypatch.setattr(buildings, "LIFELONG_AGENT_COUNT", 1)
    monkeypatch.setattr(buildings, "LIFELONG_STEP_COUNT", 70)
    monkeypatch.delitem(buildings.CONTROLLERS, "ORCA")
    (comparison,) = buildings.measure_public_maps(maps_directory)
    (ablation,) = buildings.measure_ablations(maps_directory)
    assert comparison["`direct`"].startswith("100.0%, 100.0%, ")
    assert ablation["the full policy"] == comparison["**`pretrained:navigation`**"]
    assert ablation["agents that collided"] == "0, 0, 0, 0"
    _, direct_row = buildings.measure_lifelong(maps_directory)
    assert float(direct_row["relative to agents alone"]) == pytest.approx(1, abs=0.3)
    assert buildings.profile_large_map(maps_directory, 2, 2)["peak memory"].endswith(" MiB")


def test_course_starts_are_shifted_in_all_episodes_but_the_first():
    Path("office").mkdir()
    contents = {"map": "x,y,size_x,size_y\n1,1,0.2,0.2", "starts": "x,y\n0,0", "goals": "x,y\n2,0"}
    for name, content in contents.items():
        Path(f"office/{name}.csv").write_text(content)
    episode_set = load_course(Path.cwd(), "office")
    first_shift, *other_shifts = episode_set.episodes.positions.norm(dim=-1).flatten().tolist()
    assert first_shift == 0 < min(other_shifts) < max(other_shifts) < 0.02
    assert episode_set.scenario.steps * episode_set.scenario.sample_time == pytest.approx(300)


def test_tables_without_their_directory_are_skipped_unless_named(capsys):
    selected = results.select_tables(["--maps", "."])
    assert (selected["buildings"], selected["peers"]) == ([Path()], [])
    assert "custom_courses" not in selected
    for arguments in (["custom_courses"], ["--maps", "missing"]):
        with pytest.raises(SystemExit):
            results.select_tables(arguments)
    errors = capsys.readouterr().err
    assert "custom_courses requires --courses" in errors and "'missing' is not a directory" in errors
