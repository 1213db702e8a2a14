"""Precedence of defaults, checkpoint, recipe and overrides in the plans and scenarios of commands."""

from pathlib import Path

import pytest

import flockwise as fw
from flockwise.cli.commands import format_run_name
from flockwise.cli.composition import list_choices
from flockwise.cli.factories import create_plan
from flockwise.config.registry import METHODS, MODELS, SCENARIOS
from tests.support.command_line import parse_config, parse_plan, parse_scenario, save_untrained_checkpoint

LAYOUT_CSV = "x,y\n0,0\n5,0\n10,0\n"


@pytest.mark.parametrize("registry", [SCENARIOS, MODELS, METHODS], ids=lambda registry: registry.category)
def test_each_built_in_class_has_yaml_file_with_default_values(registry):
    section = registry.category
    assert set(list_choices("train", section)) - {"office", "room"} == set(registry.built_in)
    for name in registry.built_in:
        assert getattr(parse_plan(f"{section}={name}"), section) == registry.build({"name": name})


def test_each_experiment_selects_scenario_in_its_name():
    for name in list_choices("train", "experiment"):
        assert parse_plan(f"experiment={name}").scenario.name == name.partition("_")[2]


@pytest.mark.parametrize(
    ("overrides", "expected_model", "expected_method"),
    [
        ("scenario=collision", "adaptive", "closed_loop"),
        ("scenario=collision method.epochs=2", "adaptive", "closed_loop"),
        ("scenario=collision model=grnn", "grnn", "dagger"),
        ("scenario=collision model.widths=[8]", "gnn", "dagger"),
        ("scenario=collision method=cloning", "gnn", "cloning"),
        ("scenario=navigation model.memory=false", "navigator", "closed_loop"),
    ],
)
def test_scenario_recipe_applies_unless_model_or_method_is_set(overrides, expected_model, expected_method):
    plan = parse_plan(overrides)
    assert (plan.model.name, plan.method.name) == (expected_model, expected_method)


def test_scenario_without_expert_defaults_to_closed_loop():
    plan = parse_plan("scenario=navigation model=grnn")
    assert (plan.model.name, plan.method.name) == ("grnn", "closed_loop")


def test_selected_method_overrides_experiment_and_appears_in_run_name():
    config = parse_config("train", "experiment=best_static method=dagger model=gnn")
    plan = create_plan(config)
    assert (plan.method.name, plan.method.epochs) == ("dagger", config["method"]["epochs"])
    assert plan.method.episode_updates != fw.Dagger().episode_updates
    assert format_run_name(config, plan) == "best_static-gnn-dagger-s0"


def test_init_from_inherits_scenario_model_and_method():
    expected = parse_plan("experiment=best_flocking method.epochs=1")
    plan = parse_plan("init_from=pretrained:flocking method.epochs=1")
    assert (plan.scenario, plan.model, plan.method) == (expected.scenario, expected.model, expected.method)


def test_override_precedes_experiment_which_precedes_checkpoint():
    method = fw.ClosedLoop(epochs=2, window=7, gradient_clip=3)
    save_untrained_checkpoint("start.ckpt", fw.Mobile(link_loss=0.2), fw.Adaptive(width=4), method)
    recipe = parse_plan("experiment=polish_mobile").method
    plan = parse_plan("init_from=start.ckpt experiment=polish_mobile method.window=9")
    assert (plan.scenario, plan.model) == (fw.Mobile(link_loss=0.2), fw.Adaptive(width=4))
    assert plan.method == recipe.replace(window=9, gradient_clip=3)


def test_init_from_inherits_scenario_only_if_scenario_name_matches(capsys):
    Path("line.csv").write_text(LAYOUT_CSV)
    scenario = fw.Mobile(layout="line.csv", link_loss=0.2, sample_time=0.05)
    save_untrained_checkpoint("start.ckpt", scenario, fw.Filter(), fw.Dagger())
    assert parse_plan("init_from=start.ckpt scenario=mobile").scenario == scenario
    assert not capsys.readouterr().err
    assert parse_plan("init_from=start.ckpt scenario=static").scenario == fw.Static()
    assert "link_loss=0.2, layout=line.csv" in capsys.readouterr().err


def test_dropped_settings_note_includes_explicit_default_value(capsys):
    save_untrained_checkpoint("start.ckpt", fw.Navigation(radius=0.5), fw.Navigator(), fw.ClosedLoop())
    parse_plan("init_from=start.ckpt scenario=mobile")
    assert "radius=0.5" in capsys.readouterr().err


@pytest.mark.parametrize("source", ["scenario=navigation", "init_from=pretrained:navigation"])
def test_scenario_override_drops_inherited_variations(source):
    assert len(parse_plan(source).method.variations) > 1
    for agent_count in (5, fw.Navigation().agents):
        assert parse_plan(f"{source} scenario.agents={agent_count}").method.variations == ({"steps": 192},)


def test_layout_override_replaces_agent_count_of_yaml_file():
    Path("line.csv").write_text(LAYOUT_CSV)
    assert parse_plan("scenario=room scenario.map=null scenario.layout=line.csv").scenario.agents == 3


def test_field_of_checkpoint_scenario_is_set_without_selecting_it():
    scenario = parse_scenario("checkpoint=pretrained:flocking scenario.jitter=0.1 scenario.agents=7")
    assert scenario.to_spec() == fw.Flocking(jitter=0.1, agents=7).to_spec()
    with pytest.raises(fw.FlockwiseError, match=r"unknown setting 'scenario\.jitter'"):
        parse_scenario("checkpoint=pretrained:mobile scenario.jitter=0.1")
