"""The text of `--help`, generated from the settings classes and the files in `conf/`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, get_args, get_origin

if TYPE_CHECKING:  # listing the commands must not import pydantic, which is slow
    from pydantic.fields import FieldInfo

    from flockwise.config.base import Settings

KEY_WIDTH = 36
SUMMARIES = {
    "train": "Train a policy, track it in MLflow and compare it with the classical controllers.",
    "evaluate": "Evaluate a controller or a checkpoint, and break down its cost.",
    "simulate": "Record episodes as a trajectory file, an animation or an image.",
    "compare": "Rank runs and checkpoints on common episodes.",
    "report": "Write the lab report as one HTML page.",
    "export": "Write one agent's step, with the safety filter, as an ONNX model or as C.",
    "ui": "Serve the MLflow UI on this machine.",
}
EXAMPLES = {
    "train": [
        "scenario=static model=gnn method=dagger seed=0",
        "experiment=best_mobile",
        "scenario=mobile init_from=latest:static",
        "-m model=gnn,grnn seed=0,1,2 hydra/launcher=joblib",
        "resume=outputs/DIRECTORY",
    ],
    "evaluate": [
        "scenario=mobile controller=consensus out=cost.json",
        "checkpoint=pretrained:mobile baselines=true",
    ],
    "simulate": [
        "checkpoint=pretrained:collision out=swarm.gif",
        "scenario=mobile controller=local episode=7 out=7.npz",
    ],
    "compare": ["sweep=latest"],
    "report": ["out=report"],
    "export": [
        "checkpoint=pretrained:mobile out=agent.onnx",
        "checkpoint=pretrained:navigation scenario.dimensions=3 out=agent.c",
        "controller=consensus scenario.dimensions=3",
    ],
    "ui": ["port=5001"],
}


def format_command_help(command: str, overrides: list[str]) -> str:
    """Return the examples and settings of `command`, with the fields of the classes `overrides` select."""
    from flockwise.cli.composition import list_choices, load_config
    from flockwise.cli.config import SCHEMAS, get_section_class
    from flockwise.config.commands import COMMANDS

    config = load_config(command, overrides)
    schema = SCHEMAS[command]
    examples = [f"  flockwise {command} {example}" for example in EXAMPLES[command]]
    paragraphs = [
        [SUMMARIES[command]],
        ["examples:", *examples],
        ["settings, as key=value:", *_format_fields(COMMANDS[command], config.values)],
    ]
    for key in dict.fromkeys([*schema.groups, *schema.sections]):
        values = config.values.get(key, {})
        lines = [f"{key}:"]
        if key in schema.groups:
            choices = ", ".join(list_choices(command, key))
            lines = [f"{key}={values.get('name', 'NAME')}  (choose from: {choices})"]
        if key in schema.sections:
            lines += _format_fields(get_section_class(key, values), values)
        paragraphs.append(lines)
    return "\n\n".join("\n".join(lines) for lines in paragraphs)


def _format_fields(settings_class: "type[Settings]", values: Mapping[str, Any]) -> list[str]:
    """Return a line for each field of `settings_class`, with its current value, description and range."""
    lines = []
    for name, field in settings_class.model_fields.items():
        setting = f"{settings_class.prefix}{name}={_format_value(values.get(name, field.default))}"
        description = (field.description or "").replace("`", "")
        lines.append(f"  {setting:<{KEY_WIDTH}} {description}{_format_range(name, field)}".rstrip())
    return lines


def _format_range(name: str, field: "FieldInfo") -> str:
    """Return the valid values of the field `name` in brackets, or "" if it is unconstrained."""
    if name == "controller":
        from flockwise.config.registry import CONTROLLERS

        return f" [{', '.join(CONTROLLERS.entries)}]"
    if get_origin(field.annotation) is Literal:
        return f" [{', '.join(map(str, get_args(field.annotation)))}]"
    lower_bounds = [constraint.ge for constraint in field.metadata if hasattr(constraint, "ge")]
    upper_bounds = [constraint.le for constraint in field.metadata if hasattr(constraint, "le")]
    if not lower_bounds:
        return ""
    if not upper_bounds:
        return f" [from {max(lower_bounds):g}]"
    return f" [{max(lower_bounds):g} to {min(upper_bounds):g}]"


def _format_value(value: object) -> str:
    """Return `value` in the syntax of an override."""
    if value is None:
        return "null"
    if isinstance(value, bool):
        return str(value).lower()
    return str(list(value) if isinstance(value, tuple) else value).replace(" ", "")
