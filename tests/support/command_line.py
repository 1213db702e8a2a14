"""The objects that the command line constructs from overrides, without running a command."""

import torch

import flockwise as fw
from flockwise.cli.composition import load_config
from flockwise.cli.factories import create_controller, create_plan
from flockwise.cli.overrides import quote_override


def parse_config(command_name, overrides):
    """Return the `Config` of a command with the space-separated `overrides`."""
    return load_config(command_name, [quote_override(override) for override in overrides.split()])


def parse_plan(overrides):
    """Return the plan of `flockwise train` with `overrides`."""
    return create_plan(parse_config("train", overrides))


def parse_scenario(overrides):
    """Return the scenario of `flockwise simulate` with `overrides`."""
    config = parse_config("simulate", overrides)
    return create_controller(config, config["start"] and fw.Trajectory.load(config["start"])).scenario


def save_untrained_checkpoint(path, scenario, model, method):
    """Write a checkpoint with initial weights to `path`."""
    module = fw.PolicyModule(scenario, model, method)
    content = {"state_dict": module.state_dict()}
    module.on_save_checkpoint(content)
    torch.save(content, path)
