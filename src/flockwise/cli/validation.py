"""Validation of the keys and value types of overrides, which does not import torch."""

from hydra.core.override_parser.types import Override
from pydantic.fields import FieldInfo

from flockwise.cli.config import REGISTRIES, SCHEMAS, STORED_SETTINGS_KEYS, Config, get_section_class
from flockwise.config.commands import COMMANDS
from flockwise.config.registry import CONTROLLERS
from flockwise.runtime.errors import FlockwiseError, create_unknown_name_error

# By the type of a field's default: the types that Hydra may parse a valid value as, and their description.
VALUE_TYPES: dict[type, tuple[tuple[type, ...], str]] = {
    bool: ((bool,), "true or false"),
    int: ((int,), "an integer"),
    float: ((float, int), "a number"),
    tuple: ((list,), "a list such as [1,2]"),
    str: ((str,), "a string"),
}


def check_command_override(command: str, override: Override) -> None:
    """Raise `FlockwiseError` unless `override` sets a group, a section's field or a setting of `command`."""
    key, schema, fields = override.key_or_group, SCHEMAS[command], COMMANDS[command].model_fields
    if override.is_sweep_override():
        raise FlockwiseError(f"'{override.input_line}' has several values; add -m to sweep over them")
    if key in schema.groups and not override.is_delete():
        return
    if override.is_add() or override.is_delete() or override.is_force_add():
        raise FlockwiseError(f"write '{override.input_line}' as {key}=VALUE")
    if key in schema.sections:
        example = next(iter(get_section_class(key, {}).model_fields))
        raise FlockwiseError(f"{key}= is not a setting; set one of its fields, such as {key}.{example}=")
    section, _, field = key.rpartition(".")
    if section in schema.groups and field == "name":
        raise FlockwiseError(f"unknown setting '{key}'; select the {section} with {section}=NAME")
    if section in schema.sections:
        return
    if key not in fields:
        raise create_unknown_name_error("setting", key, [*fields, *schema.sections])
    if key == "controller":
        CONTROLLERS.require_name(override.value())
    _check_value_type(override, fields[key])


def check_field_override(config: Config, override: Override) -> None:
    """Raise `FlockwiseError` if `override` sets a field that is invalid for the class `config` selects."""
    section, _, field = override.key_or_group.rpartition(".")
    if not section:
        return
    fields = get_section_class(section, config[section]).model_fields
    if field in fields:
        _check_value_type(override, fields[field])
        return
    choices = _list_choices_with_field(section, field)
    if not choices:
        raise create_unknown_name_error("setting", override.key_or_group, fields)
    # A checkpoint or trajectory may yet select another class, which then validates the field.
    has_stored_settings = not STORED_SETTINGS_KEYS.isdisjoint(config.overrides)
    if not has_stored_settings or section in config.overrides or "experiment" in config.overrides:
        raise FlockwiseError(
            f"{override.key_or_group} is not a field of {section}={config[section]['name']}; "
            f"select a {section} that has it, such as {section}={choices[0]}"
        )


def _list_choices_with_field(section: str, field: str) -> list[str]:
    if (registry := REGISTRIES.get(section)) is None:
        return []
    return [name for name in registry.entries if field in registry.get_settings_class(name).model_fields]


def _check_value_type(override: Override, field: FieldInfo) -> None:
    value = override.value()
    if override.key_or_group.rpartition(".")[2] == "compile":
        if value != "auto" and not isinstance(value, bool):
            raise FlockwiseError(f"{override.input_line}: must be auto, true or false")
    elif type(field.default) in VALUE_TYPES:
        valid_types, description = VALUE_TYPES[type(field.default)]
        if type(value) not in valid_types:
            raise FlockwiseError(f"{override.input_line}: must be {description}")
