"""`pretrained:assignment` in the simulator, from the command line, and exported."""

import json
from pathlib import Path

import numpy as np
import pytest

import flockwise as fw
from flockwise.cli.main import run
from tests.support.exported_agents import OK, GuardedExport, replay_episode, requires_gcc
from tests.support.paths import REPOSITORY_ROOT

SOURCE = "pretrained:assignment"
RADIO_FAULTS = {"link_loss": 0.3, "latency": 0.3}


@pytest.mark.parametrize(
    ("settings", "min_ratio"),
    [({}, 0.97), ({"dimensions": 3}, 0.95), (RADIO_FAULTS, 0.95), ({"dimensions": 3, **RADIO_FAULTS}, 0.93)],
    ids=str,
)
def test_coverage_is_near_expert_without_collision(settings, min_ratio):
    scenario = fw.Assignment(agents=40, steps=100, **settings)
    actual = fw.evaluate(fw.load_policy(SOURCE, scenario), 4).figures()
    expected = fw.evaluate(fw.classical("centralized", scenario), 4).figures()
    assert actual["discounted_coverage"] >= min_ratio * expected["discounted_coverage"]
    assert actual["coverage"] >= 0.95 and actual["safe_fraction"] == 1


def test_word_sample_sets_agent_count_and_replays_from_file():
    goals = REPOSITORY_ROOT / "datasets/word.csv"
    run(["simulate", f"checkpoint={SOURCE}", f"scenario.goals={goals}", "scenario.steps=4", "out=word.npz"])
    recorded = fw.Trajectory.load("word.npz")
    assert recorded.positions.shape == (1, 4, 200, 2)
    run(["simulate", f"checkpoint={SOURCE}", "start=word.npz", "out=replay.npz"])
    np.testing.assert_allclose(fw.Trajectory.load("replay.npz").positions, recorded.positions)


def test_evaluate_command_accepts_zero_hops_and_reports_coverage():
    overrides = (
        "scenario=assignment scenario.agents=5 scenario.steps=30 controller=hungarian hops=0 episodes=1"
    )
    run(["evaluate", *overrides.split(), "out=summary.json"])
    summary = json.loads(Path("summary.json").read_text())
    assert 0 < summary["discounted_coverage"] < summary["coverage"] <= 1


@requires_gcc
def test_exported_steps_match_simulator(tmp_path):
    faults = {"latency": 0.2, "link_loss": 0.25, "stagger": 0.3, "reboots": 0.3, "dropouts": 0.2}
    export = GuardedExport("assignment", fw.Assignment(agents=7, side=1.5, steps=12, **faults), tmp_path)
    for exported_step in map(export.load_step, ("onnx", "c")):
        for step, agent, _, (action, _, _) in replay_episode(export.policy, exported_step):
            assert exported_step.status == OK
            np.testing.assert_allclose(action, step.actions[0, agent], atol=2e-3)
