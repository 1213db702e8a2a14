"""Navigation with input files, through the command line, evaluation reports and plots."""

import json
from pathlib import Path

import numpy as np
import pytest

import flockwise as fw
from tests.support.obstacle_maps import write_table, write_two_agent_files


def format_overrides(files):
    return " ".join(f"scenario.{field}={path}" for field, path in files.items())


@pytest.fixture
def collision_files(tmp_path):
    """Input files in which two agents approach head-on, and the path of a third intersects a wall."""
    return {
        "layout": write_table(tmp_path / "starts.csv", "x,y", (0, 0), (1, 0.04), (0, 2)),
        "goals": write_table(tmp_path / "goals.csv", "x,y", (1, 0), (0, 0.04), (1, 2)),
        "map": write_table(tmp_path / "map.csv", "x,y,size_x,size_y", (0.5, 2, 0.1, 0.5)),
    }


def test_trajectory_from_input_files_replays_after_files_are_deleted(cli, tmp_path):
    files = write_two_agent_files(tmp_path)
    overrides = f"checkpoint=pretrained:navigation {format_overrides(files)} scenario.steps=300"
    cli(f"simulate {overrides} out=original.npz")
    cli(f"evaluate {overrides} episodes=2 out=summary.json")
    summary = json.loads(Path("summary.json").read_text())
    assert summary["success_fraction"] == 1
    assert 3.8 < summary["arrival_time"] < 7
    for path in files.values():
        Path(path).unlink()
    cli("simulate checkpoint=pretrained:navigation start=original.npz out=replay.npz")
    with np.load("original.npz") as original, np.load("replay.npz") as replay:
        assert original["positions"][0, 0].tolist() == [[0, 0], [0, 1]]
        assert original["goals"].tolist() == [[[2, 1], [2, 0]]]
        assert original["boxes"].tolist() == [[[1, 0.5, 0.2, 0.6, 0]]]
        assert original["spheres"].tolist() == [[[1, 2, 0.3]]]
        np.testing.assert_array_equal(original["positions"], replay["positions"])


def test_simulate_accepts_1000_agent_start_file_without_obstacles(cli):
    positions = np.column_stack([np.arange(1000.0), np.zeros(1000)])[None, None].repeat(80, 1)
    np.savez("start.npz", positions=positions, velocities=0 * positions, goals=positions[:, 0] + [0, 0.5])
    cli("simulate controller=direct start=start.npz out=result.npz")
    np.testing.assert_allclose(np.load("result.npz")["positions"][0, -1, :, 1], 0.5, atol=1e-3)


def test_layout_and_goals_at_different_heights_are_evaluated_in_3d(cli, tmp_path):
    files = {
        "layout": write_table(tmp_path / "starts.csv", "x,y,z", (0, 0, 0), (0.6, 0, 0)),
        "goals": write_table(tmp_path / "goals.csv", "x,y,z", (0, 0, 1), (0.6, 0, 1)),
    }
    overrides = f"checkpoint=pretrained:navigation {format_overrides(files)} scenario.steps=80"
    cli(f"evaluate {overrides} episodes=1 out=summary.json")
    summary = json.loads(Path("summary.json").read_text())
    assert summary["scenario"]["dimensions"] == 3
    assert summary["arrival_time"] == pytest.approx(0.9 / 0.5, abs=0.1)


def test_evaluation_reports_min_distances_and_collision_types(collision_files):
    scenario = fw.Navigation(**collision_files, guard=False, routing=False, steps=80)
    evaluation = fw.evaluate(fw.classical("direct", scenario), 1)
    metrics = evaluation.figures()
    assert (metrics["hit_agent_fraction"], metrics["hit_obstacle_fraction"]) == (2 / 3, 1 / 3)
    assert metrics["min_separation"] == pytest.approx(0.04, abs=0.005)
    assert metrics["min_obstacle_clearance"] == 0
    assert "hit_agent_fraction=0.6667" in str(evaluation)
    assert "array" not in str(evaluation)


def test_evaluate_prints_diagonal_speed_and_omits_interval_for_identical_episodes(cli, collision_files):
    overrides = f"checkpoint=pretrained:navigation {format_overrides(collision_files)} scenario.steps=60"
    output = cli(f"evaluate {overrides} episodes=4 scenario.max_speed=0.26")
    assert "one episode repeated 4 times" in output
    assert "±" not in output
    assert "95%" not in output
    assert "0.26 m/s on each axis (0.368 m/s diagonally)" in output
    assert "±" in cli(f"evaluate {overrides} episodes=4 scenario.observation_noise=0.001")


@pytest.mark.parametrize("dimensions", [2, 3])
def test_plot_swarm_legend_lists_goals_obstacles_and_arrivals(dimensions):
    scenario = fw.Navigation(agents=10, side=2, steps=70, dimensions=dimensions)
    figure = fw.plot_swarm(fw.simulate(fw.classical("direct", scenario)))
    (legend,) = figure.legends or [figure.axes[0].get_legend()]
    legend_text = " ".join(text.get_text() for text in legend.get_texts())
    assert all(label in legend_text for label in ("goal", "obstacle", "arrived"))
