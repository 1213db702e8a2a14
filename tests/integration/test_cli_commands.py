"""The files and output of `evaluate`, `simulate` and `train`."""

import csv
import json
import os
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import flockwise as fw
from tests.support.processes import run_command
from tests.support.tiny_plans import TINY_OVERRIDES

AGENT_COLOR = (0, 114, 178)
NETWORK_AUDIT_HOOK = """
import sys

def block_network(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        print("network", arguments, file=sys.stderr)
        raise OSError("no network")

sys.addaudithook(block_network)
"""


def read_json(path):
    return json.loads(Path(path).read_text())


def test_evaluate_summary_matches_csv_rows_and_simulated_episode(cli):
    overrides = "scenario=mobile controller=consensus seed=3 scenario.steps=30"
    start_time = time.perf_counter()
    output = cli(f"evaluate {overrides} episodes=5 out=cost.json")
    command_seconds = time.perf_counter() - start_time
    cli(f"evaluate {overrides} episodes=5 out=rows.csv")
    cli(f"simulate {overrides} episode=4 out=4.npz")
    summary = read_json("cost.json")
    rows = list(csv.DictReader(Path("rows.csv").read_text().splitlines()))
    costs = np.array([float(row["cost"]) for row in rows])
    assert summary["cost"] == pytest.approx(costs.mean()) and summary["episodes"] == 5
    assert summary["cost_ci95"] == pytest.approx(2.7764 * costs.std(ddof=1) / 5**0.5, rel=1e-4)
    assert summary["safe_fraction"] == np.mean([float(row["separation"]) >= 1 for row in rows])
    # This holds at any machine speed, since the rollout is a part of the command.
    assert summary["agent_steps_per_second"] > 5 * 100 * 30 / command_seconds
    assert {"within", "between", "components", "energy"} <= set(output.split())
    assert np.load("4.npz")["cost"][0] == pytest.approx(costs[4], rel=1e-5)


def test_evaluate_writes_to_path_with_special_characters(cli):
    path = "my runs/é a=b, it's ${HOME}/cost.json"
    cli("evaluate checkpoint=pretrained:flocking scenario.agents=7 episodes=2", [f"out={path}"])
    assert read_json(path)["scenario"] == fw.Flocking(agents=7).to_spec()


def test_evaluation_sweep_writes_one_file_per_job(cli):
    cli("evaluate -m controller=local,consensus episodes=1 scenario.steps=3 out=cost.json")
    assert [read_json(f"cost-{index}.json")["controller"] for index in range(2)] == ["local", "consensus"]


def test_sweep_expands_glob_to_matching_choices(cli):
    overrides = "controller=local episodes=1 scenario.steps=3 out=cost.json"
    cli(f"evaluate -m scenario=glob(*i*,exclude=[a*,c*,f*,n*,o*]) {overrides}")
    names = [read_json(path)["scenario"]["name"] for path in Path().glob("cost-*.json")]
    assert sorted(names) == ["mobile", "static"]


@pytest.mark.parametrize("agent_count", [1, 30])
def test_simulate_writes_animation_and_image(cli, agent_count):
    overrides = f"checkpoint=pretrained:collision scenario.agents={agent_count} scenario.steps=4"
    cli(f"simulate {overrides} out=swarm.gif")
    cli(f"simulate {overrides} out=swarm.png")
    assert Image.open("swarm.gif").n_frames == 4
    assert (np.array(Image.open("swarm.png").convert("RGB")) == AGENT_COLOR).all(-1).any()


def test_layout_with_varying_z_selects_3d_unless_dimensions_is_set(cli):
    Path("tower.csv").write_text("x,y,Z (m)\n0,0,1\n3,0,2\n0,4,5\n")
    arguments = "simulate checkpoint=pretrained:mobile scenario.layout=tower.csv scenario.steps=2 out=out.npz"
    cli(arguments)
    assert np.load("out.npz")["positions"][0, 0].tolist() == [[0, 0, 1], [3, 0, 2], [0, 4, 5]]
    cli(f"{arguments} scenario.dimensions=2")
    assert np.load("out.npz")["positions"][0, 0].tolist() == [[0, 0], [3, 0], [0, 4]]


def test_layout_with_constant_z_selects_2d_unless_dimensions_is_set():
    Path("level.csv").write_text("x,y,z\n0,0,1\n3,0,1\n")
    assert fw.Mobile(layout="level.csv").dimensions == 2
    assert fw.Mobile(layout="level.csv", dimensions=3).sample(1).positions[0, 1].tolist() == [3, 0, 1]


def test_training_opens_no_connection_and_prints_only_progress(store):
    Path("sitecustomize.py").write_text(NETWORK_AUDIT_HOOK)
    # MLflow disables its telemetry under CI and pytest, which would make this test pass trivially.
    variables = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("CI", "PYTEST", "MLFLOW", "GITHUB"))
    }
    variables["PYTHONPATH"] = os.pathsep.join([".", os.environ.get("PYTHONPATH", ".")])
    result = run_command(f"train {TINY_OVERRIDES} method.epochs=1 trainer.plot_every=1", env=variables)
    assert result.returncode == 0, result.stderr
    assert all(line.startswith(("Training in", "epoch")) for line in result.stderr.splitlines()), result
