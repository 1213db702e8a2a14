"""Construction of a training plan or a controller from a `Config`. `merge.py` defines the precedence."""

from dataclasses import replace

import flockwise
from flockwise.checkpoints.input_files import create_unset_file_settings
from flockwise.cli.config import Config
from flockwise.cli.merge import SettingsLayers
from flockwise.cli.stored_scenarios import SIZE_FIELDS, report_dropped_settings, restore_scenario
from flockwise.cli.unused_options import JobContext, reject_unused_scenario_options
from flockwise.config.registry import SCENARIOS
from flockwise.controllers.base import Controller
from flockwise.runtime.errors import FlockwiseError
from flockwise.scenarios.task import Task
from flockwise.tracking.sources import resolve_latest


def create_plan(config: Config) -> "flockwise.Plan":
    """Return the training plan for a `config` of the command `train`."""
    init_from = config["init_from"] and resolve_latest(config["init_from"])
    checkpoint = flockwise.load_checkpoint(init_from) if init_from else None
    model = _create_model(config, checkpoint)
    scenario = _create_training_scenario(config, checkpoint)
    method = _create_method(config, checkpoint, scenario)
    trainer = flockwise.TrainerSettings(**config["trainer"])
    return flockwise.Plan(scenario, model, method, config["seed"], init_from, trainer)


def create_controller(config: Config, start: "flockwise.Trajectory | None" = None) -> Controller:
    """Return the classical controller or policy that `config` selects, to replay `start` if that is given."""
    name, source = config["controller"], config["checkpoint"]
    if (name is None) == (source is None):
        raise FlockwiseError(
            "set exactly one of controller=NAME and checkpoint=CKPT, such as checkpoint=pretrained:mobile"
        )
    options = {"hops": config["hops"]} if "hops" in config.overrides else {}
    if options and name not in ("averaging", "hungarian"):
        raise FlockwiseError(f"hops={config['hops']} applies only to controller=averaging or hungarian")
    checkpoint = flockwise.load_checkpoint(source) if source else None
    scenario = create_rollout_scenario(config, checkpoint, start)
    recorded_spec = start.settings["scenario"] if start and start.settings else {}
    job = JobContext(config, scenario, checkpoint.model if checkpoint else None)
    reject_unused_scenario_options(job, recorded_spec)
    return checkpoint.policy(scenario) if checkpoint else flockwise.classical(name, scenario, **options)


def create_rollout_scenario(
    config: Config, checkpoint: "flockwise.Checkpoint | None", start: "flockwise.Trajectory | None"
) -> Task:
    """Return the scenario of `evaluate`, `simulate` or `export`.

    Unlike in `train`, `scenario=` discards the stored settings even if it names the stored scenario.
    """
    layers = SettingsLayers.from_config(config, "scenario")
    stored = None
    if layers.choice:
        replaced_fields = {*config["scenario"], *(SIZE_FIELDS if start else ())}
        if start and start.settings:
            report_dropped_settings(start.scenario, {}, config["start"], replaced_fields)
        elif checkpoint:
            report_dropped_settings(checkpoint.scenario, checkpoint.files, checkpoint.source, replaced_fields)
    elif start:
        stored = checkpoint.scenario if checkpoint and not start.settings else start.scenario
    elif checkpoint:
        stored = restore_scenario(checkpoint, layers.explicit_fields)
    if start:
        return _merge_replay_scenario(layers, stored, start, config["start"])
    return layers.merge_settings(stored)


def _merge_replay_scenario(
    layers: SettingsLayers, stored: Task | None, start: "flockwise.Trajectory", start_path: str
) -> Task:
    """Merge `layers` and `stored` into a scenario that has the sizes of `start` and no input files."""
    unset_files = create_unset_file_settings(type(stored) if stored else SCENARIOS.load(layers.name))
    required_values = start.get_sizes() | unset_files
    for field, value in required_values.items():
        if layers.overrides.get(field, value) != value:
            supplied = "the episodes" if value is None else f"{field}={value}"
            raise FlockwiseError(
                f"scenario.{field}={layers.overrides[field]} conflicts with start={start_path}, "
                f"which supplies {supplied}"
            )
    # A file without settings has no known density, so derived settings must not depend on its sizes.
    overrides = layers.overrides | (required_values if start.settings else unset_files)
    scenario = replace(layers, overrides=overrides).merge_settings(stored)
    return SCENARIOS.build(scenario.to_spec() | required_values)


def _create_model(config: Config, checkpoint: "flockwise.Checkpoint | None") -> "flockwise.Architecture":
    layers = SettingsLayers.from_config(config, "model")
    if layers.choice:  # the weights need the stored settings, whichever YAML file selects their class
        layers = replace(layers, choice=layers.name)
    return layers.merge_settings(checkpoint.model if checkpoint else None)


def _create_training_scenario(config: Config, checkpoint: "flockwise.Checkpoint | None") -> Task:
    layers = SettingsLayers.from_config(config, "scenario")
    if checkpoint and layers.can_inherit(checkpoint.scenario):
        return layers.merge_settings(restore_scenario(checkpoint, layers.explicit_fields))
    if checkpoint:
        report_dropped_settings(checkpoint.scenario, checkpoint.files, checkpoint.source, config["scenario"])
    return layers.merge_settings()


def _create_method(
    config: Config, checkpoint: "flockwise.Checkpoint | None", scenario: Task
) -> "flockwise.Method":
    layers = SettingsLayers.from_config(config, "method")
    if not (layers.choice or scenario.has_expert):  # the default method imitates the expert
        layers = replace(layers, name="closed_loop")
    method = layers.merge_settings(checkpoint.method if checkpoint else None)
    is_scenario_changed = bool(config.get_overridden_fields("scenario")) or (
        scenario != checkpoint.scenario if checkpoint else bool(scenario.model_fields_set)
    )
    if is_scenario_changed and "variations" not in layers.explicit_fields:
        return _drop_variations(method, scenario)
    return method


def _drop_variations(method: "flockwise.Method", scenario: Task) -> "flockwise.Method":
    """Return `method` without its inherited variations, which would override the settings of `scenario`.

    The `steps` of the first variation remain, since they select the part of an episode to train on.
    """
    if not (variations := getattr(method, "variations", ())):
        return method
    steps = variations[0].get("steps")
    return method.replace(variations=({"steps": min(steps, scenario.steps)},) if type(steps) is int else ())
