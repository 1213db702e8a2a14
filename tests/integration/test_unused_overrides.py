"""Which overrides the commands reject as unused, and which they accept."""

import json
from pathlib import Path

import pytest

import flockwise as fw
from flockwise.cli import sweep
from flockwise.cli.factories import create_plan
from flockwise.cli.unused_options import reject_unused_training_options
from tests.support.command_line import parse_config, parse_scenario

REJECTED_TRAINING_OVERRIDES = {
    "method=closed_loop method.row_updates=5": "row_updates=5 is unused, because nothing is imitated",
    "scenario=navigation method.episodes=5": "episodes=5 is unused, because nothing is imitated",
    "init_from='pretrained:mobile' method.batch_rows=5": "batch_rows=5 is unused, because nothing is",
    "model=gated method.row_updates=5": "this gated model trains on complete episodes",
    "model.taps=[2,2] method.batch_rows=5": "this gnn model trains on complete episodes",
    "method.window=5": "window=5 is unused, because this gnn model imitates on shuffled agent-steps",
    "method=closed_loop method.separation_weight=5": "scenario=static has no separation penalty",
    "scenario=collision method.separation_weight=0 method.separation_margin=3": "separation_weight=0",
    "method=closed_loop method.imitation_epochs=12 method.relative=true": "leaves no epoch",
    "model=filter model.taps=1 model.shift=mean": "model.shift=mean is unused, because model.taps of 1",
    "model.taps=[1,1] model.shift=mean": "model.shift=mean is unused, because model.taps of 1",
    "model=conv model.offsets=false": "GCNConv takes no edge features",
    "scenario.graph=radius scenario.degree=3": "degree=3 is unused, because scenario.graph=radius",
    "scenario.latency=0.05": "integer multiples of scenario.sample_time=0.1",
    "scenario.launch=rest scenario.velocity_bias=3": "because scenario.launch=rest",
    "scenario=navigation scenario.obstacles=0 scenario.obstacle_size=1": "no obstacles are sampled",
    "-m seed=0,1 scenario.radius=9": "radius=9 is unused, because scenario.graph=nearest",
    "-m model=gnn,filter method.gradient_clip=5": "gradient_clip=5 is unused",
}
ACCEPTED_TRAINING_OVERRIDES = [
    "experiment=best_collision model=gnn scenario=static method.epochs=5",  # a recipe may set unused fields
    "experiment=published_flocking method.row_updates=800 method.batch_rows=32768",
    "method=closed_loop method.imitation_epochs=1 method.row_updates=5 method.window=5",
    "scenario=navigation method.separation_weight=5 method.separation_margin=2",
    "model=conv model.layer=GATv2Conv model.offsets=false",
    "model.taps=[1,2] model.shift=mean",
    "model=grnn model.taps=1 model.shift=symmetric",
    "model=gated model.link_gates=false model.link_width=4",  # link_width changes the initial weights
    "scenario=mobile scenario.guard_margin=0.1",  # an export of the checkpoint has a guard
    "scenario.latency=0.3 scenario.graph=radius scenario.radius=9",
    "scenario=mobile scenario.guard=true scenario.launch=rest scenario.velocity_bias=3",
    "method=closed_loop method.variations=[{},{graph:radius}] scenario.radius=9",
    "scenario=flocking method=closed_loop method.separation_weight=5",
]


@pytest.mark.parametrize("overrides", REJECTED_TRAINING_OVERRIDES)
def test_train_rejects_unused_override(cli, overrides):
    with pytest.raises(fw.FlockwiseError, match=REJECTED_TRAINING_OVERRIDES[overrides]):
        cli(f"train {overrides}")
    assert not list(Path().iterdir())


@pytest.mark.parametrize("overrides", ACCEPTED_TRAINING_OVERRIDES)
def test_train_accepts_effective_override(overrides):
    config = parse_config("train", overrides)
    reject_unused_training_options(config, [create_plan(config)])


def test_training_sweep_accepts_override_that_one_job_uses(store, cli, monkeypatch):
    monkeypatch.setattr(sweep, "_launch_jobs", lambda *_: None)
    assert "sweep id" in cli("train -m model=gnn,gated method.window=5 method.row_updates=5")


def test_sweep_over_graph_accepts_fields_of_both_graphs(cli):
    overrides = "controller=local episodes=1 scenario.steps=2 scenario.degree=3 scenario.radius=9"
    assert cli(f"evaluate -m scenario.graph=nearest,radius {overrides}").count("test episode") == 2


def test_sweep_over_layout_accepts_override_that_one_job_uses(cli):
    Path("starts.csv").write_text("x,y\n0,0\n1,0\n")
    overrides = "scenario=navigation controller=direct scenario.steps=2 scenario.obstacle_size=0.3 episodes=1"
    assert cli(f"evaluate -m {overrides} scenario.layout=starts.csv,null").count("navigation, ") == 2


@pytest.mark.parametrize("overrides", ["scenario=mobile scenario.guard=false", "scenario=static"])
def test_export_without_guard_rejects_guard_margin(cli, overrides):
    with pytest.raises(fw.FlockwiseError, match=r"guard_margin=0\.1 is unused, because there is no guard"):
        cli(f"export controller=local {overrides} scenario.guard_margin=0.1")


def test_layout_makes_density_unused_but_not_reference_bias():
    Path("line.csv").write_text("x,y\n0,0\n5,0\n10,0\n")
    overrides = "controller=local scenario.layout=line.csv"
    assert parse_scenario(f"{overrides} scenario.reference_bias=1").agents == 3
    with pytest.raises(fw.FlockwiseError, match=r"density=1 is unused, because scenario\.layout=line"):
        parse_scenario(f"{overrides} scenario.density=1")


def test_potential_weight_is_accepted_when_agents_start_out_of_range():
    Path("far.csv").write_text("x,y\n0,0\n30,0\n")
    overrides = "controller=local scenario=collision scenario.layout=far.csv scenario.potential_weight=2"
    assert parse_scenario(overrides).potential_weight == 2


def test_safe_distance_is_accepted_when_agents_start_far_apart(cli):
    Path("starts.csv").write_text("x,y\n0,0\n8,0\n")
    Path("goals.csv").write_text("x,y\n8,0\n0,0\n")
    Path("map.csv").write_text("x,y,size_x,size_y\n4,2,10,0.1\n")
    cli(
        "evaluate checkpoint=pretrained:navigation episodes=1 out=result.json",
        "scenario.layout=starts.csv scenario.goals=goals.csv scenario.map=map.csv",
        "scenario.safe_distance=0.35 scenario.arrival_distance=0.2 scenario.steps=5",
    )
    assert json.loads(Path("result.json").read_text())["scenario"]["safe_distance"] == 0.35
