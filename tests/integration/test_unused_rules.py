"""Soundness of the `UnusedIf` rules: a field that a rule rejects changes no episode and no trained weight."""

from pathlib import Path

import lightning
import pytest
import torch
import yaml

import flockwise as fw
from flockwise.cli import factories
from flockwise.cli.config import REGISTRIES, Config
from flockwise.cli.unused_options import JobContext, evaluate_rule, reject_unused_training_options
from flockwise.config.base import UnusedIf
from flockwise.training.batches import WINDOW_KEY
from tests.support.tiny_plans import TINY_METHOD

TRACKING = "scenario=mobile controller=consensus"
FLOCKING = "scenario=flocking controller=local"
NAVIGATION = "scenario=navigation controller=direct"
ASSIGNMENT = "scenario=assignment controller=nearest_goal"
LAYOUT = "scenario.layout=starts.csv"
# Each entry has a command's overrides, and values for the scenario fields that are unused with them.
SCENARIO_CASES = [
    (f"{NAVIGATION} scenario.dimensions=2", "height=1 floor=0.5 cell_size=0.3"),
    (f"{NAVIGATION} scenario.map=hall.map scenario.agents=2", "side=9"),
    (TRACKING, "radius=9 guard_margin=0.5 sensing_range=3 latency=0.05"),
    (TRACKING, "max_turn_rate=0.1"),
    (f"{TRACKING} scenario.dynamics=unicycle", "limit=axis"),
    (f"{TRACKING} scenario.graph=radius", "degree=4"),
    (f"{NAVIGATION} scenario.graph=nearest", "radius=0.01"),
    (f"{TRACKING} {LAYOUT}", "density=1 aspect_ratio=5"),
    (f"scenario=collision controller=consensus scenario.potential_range=5 {LAYOUT}", "density=1"),
    ("scenario=mobile controller=flooding scenario.launch=rest", "velocity_bias=3"),
    (
        f"{TRACKING} start=start.npz",
        "density=1 aspect_ratio=5 initial_reference=3 reference_acceleration=3 reference_bias=0 "
        "velocity_bias=3 bias_drift=1",
    ),
    ("scenario=mobile controller=flooding start=start.npz", "reference_acceleration=3"),
    (f"{FLOCKING} {LAYOUT} scenario.launch=rest", "ring_spacing=3 jitter=0.1 initial_speed=1"),
    (f"{FLOCKING} start=start.npz", "ring_spacing=3 jitter=0.1 initial_speed=1"),
    (f"{NAVIGATION} scenario.obstacles=0", "obstacle_size=2"),
    (f"{NAVIGATION} scenario.dimensions=3 {LAYOUT} scenario.goals=goals.csv", "side=9 height=1"),
    (f"{NAVIGATION} scenario.dimensions=3 start=start.npz", "side=9 height=1 obstacles=2 obstacle_size=2"),
    (f"{NAVIGATION} scenario.dimensions=3 start=start.npz", "floor=1 cell_size=0.3"),
    (f"{ASSIGNMENT} {LAYOUT} scenario.goals=goals.csv", "side=9 cluster_size=2"),
    (f"{ASSIGNMENT} start=start.npz", "side=9 cluster_size=2 goal_count=3"),
]
COLLISION = fw.Collision(agents=5, steps=4, grace_time=0, density=0.5)
ONE_EPOCH = TINY_METHOD | {"epochs": 1}
ROW_FIELDS = {"batch_rows": 7, "row_updates": 1}
PENALTY_FIELDS = {"separation_weight": 5, "separation_margin": 9}
# Each entry has a plan, one of its sections, and values for the fields of that section that are unused.
TRAINING_CASES = [
    (fw.Plan(COLLISION, fw.Gnn(), fw.ClosedLoop(**ONE_EPOCH)), "method", ROW_FIELDS | {"episodes": 1}),
    (fw.Plan(COLLISION, fw.Gnn(taps=(2, 2)), fw.Dagger(**ONE_EPOCH)), "method", ROW_FIELDS),
    (
        fw.Plan(COLLISION, fw.Gnn(), fw.ClosedLoop(**ONE_EPOCH, imitation_epochs=1)),
        "method",
        {"batch_episodes": 1, "episode_updates": 1, "window": 2, "gradient_clip": 0.001, "relative": True}
        | {"variations": [{"agents": 3}], **PENALTY_FIELDS},
    ),
    (fw.Plan(fw.Mobile(agents=5, steps=4), fw.Gnn(), fw.ClosedLoop(**ONE_EPOCH)), "method", PENALTY_FIELDS),
    (
        fw.Plan(COLLISION, fw.Gnn(), fw.ClosedLoop(**ONE_EPOCH, separation_weight=0)),
        "method",
        {"separation_margin": 9},
    ),
    (fw.Plan(COLLISION, fw.Gnn(taps=(1, 1)), fw.Dagger(**ONE_EPOCH)), "model", {"shift": "mean"}),
    (fw.Plan(COLLISION, fw.Conv(), fw.Dagger(**ONE_EPOCH)), "model", {"offsets": False}),
]


@pytest.fixture(autouse=True)
def _write_input_files(tmp_path):
    (tmp_path / "starts.csv").write_text("x,y\n0,0\n1,0\n2,0\n0,1\n1,1\n")
    (tmp_path / "hall.map").write_text("type octile\nheight 2\nwidth 3\nmap\n...\n...\n")
    (tmp_path / "goals.csv").write_text("x,y\n3,3\n2,3\n1,3\n3,2\n2,2\n")


def create_config(overrides, scenario_changes=""):
    """Return a config of `simulate` without Hydra, whose composition takes longer than a short episode."""
    texts = [*overrides.split(), *(f"scenario.{change}" for change in ["steps=6", *scenario_changes.split()])]
    overrides_by_key = dict(text.split("=") for text in texts)
    scenario = {
        key.removeprefix("scenario."): yaml.safe_load(value)
        for key, value in overrides_by_key.items()
        if key.startswith("scenario.")
    }
    values = {key: overrides_by_key.get(key) for key in ("controller", "checkpoint", "start")}
    values["scenario"] = scenario | {"name": overrides_by_key["scenario"]}
    return Config("simulate", values, overrides_by_key)


def write_start_file(overrides):
    """Write the trajectory `start.npz` if `overrides` replay it."""
    if "start=" in overrides:
        config = create_config(overrides.replace("start=start.npz", "scenario.agents=5"))
        fw.simulate(factories.create_controller(config)).save("start.npz")


def simulate_episode(overrides, scenario_changes=""):
    """Return the arrays of one episode, and its scenario."""
    config = create_config(overrides, scenario_changes)
    start = config["start"] and fw.Trajectory.load(config["start"])
    controller = factories.create_controller(config, start)
    trajectory = fw.simulate(controller, start.start(controller.scenario) if start else 1)
    return trajectory.get_arrays(), controller.scenario


def train_weights(plan):
    module = fw.PolicyModule(plan.scenario, plan.model, plan.method)
    options = dict.fromkeys(
        ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
    )
    datamodule = fw.SwarmDataModule(plan.scenario, plan.method, validation_episodes=1)
    lightning.Trainer(max_epochs=plan.method.epochs, accelerator="cpu", **options).fit(module, datamodule)
    return module.policy.state_dict()


def list_field_names(changes):
    return [change.partition("=")[0] for change in changes.split()]


def list_rules(settings_class, field):
    return [rule for rule in settings_class.model_fields[field].metadata if isinstance(rule, UnusedIf)]


def is_override_rejected(plan, section, field):
    """Return whether `flockwise train` rejects an override of `section.field` as unused in `plan`."""
    values = {name: dict(getattr(plan, name)) for name in REGISTRIES}
    try:
        reject_unused_training_options(Config("train", values, {f"{section}.{field}": "VALUE"}), [plan])
    except fw.FlockwiseError as error:
        assert "is unused, because" in str(error)
        return True
    return False


@pytest.mark.parametrize(("overrides", "changes"), SCENARIO_CASES)
def test_rejected_scenario_field_does_not_change_episode(monkeypatch, overrides, changes):
    write_start_file(overrides)
    for change in changes.split():
        with pytest.raises(fw.FlockwiseError, match=f"^scenario.{change} is unused, because"):
            simulate_episode(overrides, change)
    expected, original_scenario = simulate_episode(overrides)
    monkeypatch.setattr(factories, "reject_unused_scenario_options", lambda *_: None)
    actual, changed_scenario = simulate_episode(overrides, changes)
    for field in list_field_names(changes):
        is_forced = field == "limit" and changed_scenario.has_headings  # the scenario resets it to norm
        assert is_forced or getattr(changed_scenario, field) != getattr(original_scenario, field)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.parametrize(("plan", "section", "changes"), TRAINING_CASES)
def test_rejected_training_field_does_not_change_weights(plan, section, changes):
    sections = {name: getattr(plan, name) for name in REGISTRIES}
    for field, value in changes.items():
        assert is_override_rejected(plan, section, field)
        assert getattr(sections[section], field) != value
    changed_plan = fw.Plan(**sections | {section: sections[section].replace(**changes)})
    torch.testing.assert_close(train_weights(changed_plan), train_weights(plan), rtol=0, atol=0)


def test_cases_cover_every_declared_rule():
    cases = [
        (JobContext(Config("train", {}, {}), plan.scenario, plan.model, plan.method), section, list(changes))
        for plan, section, changes in TRAINING_CASES
    ]
    for overrides, changes in SCENARIO_CASES:
        config = create_config(overrides, changes)
        scenario = factories.create_rollout_scenario(config, checkpoint=None, start=None)
        cases.append((JobContext(config, scenario), "scenario", list_field_names(changes)))
    covered_rules = {
        (field, rule)
        for job, section, fields in cases
        for field in fields
        for rule in list_rules(type(getattr(job, section)), field)
        if evaluate_rule(rule, getattr(job, section), job)
    }
    declared_rules = {
        (field, rule)
        for registry in REGISTRIES.values()
        for settings_class in map(registry.load, registry.built_in)
        for field in settings_class.model_fields
        for rule in list_rules(settings_class, field)
    }
    assert declared_rules and covered_rules == declared_rules


@pytest.mark.parametrize(
    ("overrides", "change"),
    [
        ("scenario=mobile controller=flooding start=start.npz", "reference_bias=0.1"),
        (f"{NAVIGATION} {LAYOUT}", "side=9"),
    ],
)
def test_field_with_indirect_effect_is_accepted(overrides, change):
    write_start_file(overrides)
    original_arrays, _ = simulate_episode(overrides)
    changed_arrays, _ = simulate_episode(overrides, change)
    assert not torch.equal(changed_arrays["cost"], original_arrays["cost"])


@pytest.mark.parametrize(
    ("overrides", "change", "derived_field"),
    [
        (f"scenario=collision controller=consensus {LAYOUT}", "density=1", "potential_range"),
        (f"{TRACKING} scenario.guard=true scenario.launch=rest", "velocity_bias=30", "sensing_range"),
        (f"{TRACKING} scenario.guard=true start=start.npz", "initial_reference=9", "sensing_range"),
    ],
)
def test_field_that_determines_derived_value_is_accepted(overrides, change, derived_field):
    write_start_file(overrides)
    _, original_scenario = simulate_episode(overrides)
    _, changed_scenario = simulate_episode(overrides, change)
    assert getattr(changed_scenario, derived_field) != getattr(original_scenario, derived_field)


def test_user_defined_class_disables_rules():
    class RadiusModel(fw.Gnn):
        name = "radius_model"

    assert is_override_rejected(fw.Plan(COLLISION, fw.Gnn()), "scenario", "radius")
    assert not is_override_rejected(fw.Plan(COLLISION, RadiusModel()), "scenario", "radius")


class AttributeRecorder:
    """A proxy for a training method that records the names of the attributes that are read."""

    def __init__(self, method):
        self.method, self.accessed_names = method, set()

    def __getattr__(self, name):
        self.accessed_names.add(name)
        member = getattr(self.method, name)
        return member.__func__.__get__(self) if hasattr(member, "__func__") else member


@pytest.mark.parametrize("model", [fw.Gnn(), fw.Gated()], ids=lambda model: model.name)
@pytest.mark.parametrize(
    "method",
    [fw.Cloning(episodes=1), fw.ClosedLoop(), fw.ClosedLoop(episodes=1, imitation_epochs=1)],
    ids=["cloning", "closed_loop", "imitation_then_closed_loop"],
)
def test_accepted_method_fields_equal_fields_read_in_training(model, method):
    scenario = fw.Collision(agents=4, steps=3)
    policy = model.build(scenario)
    recorder = AttributeRecorder(method)
    batches = recorder.batches(fw.Source(scenario, 0, Path("cache"), policy))
    for epoch in (0, 1):
        batch = next(batches.iterate_epoch(epoch))
        with torch.no_grad():
            next(recorder.losses(policy, batch))
        if WINDOW_KEY in batch:  # `PolicyModule` clips the gradient of such a batch
            recorder.accessed_names.add("gradient_clip")

    plan = fw.Plan(scenario, model, method)
    fields = set(dict(method)) - {"epochs", "learning_rate", "cosine_decay"}  # `PolicyModule` reads these
    accepted_fields = {field for field in fields if not is_override_rejected(plan, "method", field)}
    assert accepted_fields == recorder.accessed_names & fields
