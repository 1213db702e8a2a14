"""The untyped configuration of one job, and its structure for each command. Nothing here imports torch.

A *group* is a key that selects a YAML file in `conf/`, such as `experiment`. A *section* is a key that has
fields, such as `trainer`. The keys `scenario`, `model` and `method` are both.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from omegaconf import DictConfig, OmegaConf

from flockwise.config.base import Settings
from flockwise.config.commands import COMMANDS, TrainerSettings
from flockwise.config.registry import METHODS, MODELS, SCENARIOS

REGISTRIES = {registry.category: registry for registry in (SCENARIOS, MODELS, METHODS)}
STORED_SETTINGS_KEYS = {"checkpoint", "init_from", "resume", "start"}
"""The command settings that name a file with stored settings."""


class Schema(NamedTuple):
    """The structure of a command's configuration."""

    config_name: str | None = None
    """The primary config in `conf/`."""
    groups: tuple[str, ...] = ()
    sections: tuple[str, ...] = ()


SCHEMAS = dict.fromkeys(COMMANDS, Schema()) | {
    "train": Schema("train", (*REGISTRIES, "experiment"), (*REGISTRIES, "trainer")),
    **dict.fromkeys(["evaluate", "simulate", "export"], Schema("rollout", ("scenario",), ("scenario",))),
}


@dataclass(frozen=True)
class Config:
    """The result of composing a command's YAML files and overrides."""

    command: str
    values: dict[str, Any]
    """The command's settings, and for each section the fields that a YAML file or an override sets."""
    overrides: dict[str, str]
    """The unparsed value of each override, by key."""
    swept_keys: tuple[str, ...] = ()
    """The keys whose values differ between the jobs of a sweep."""

    @classmethod
    def from_hydra(cls, command: str, composed: DictConfig, overrides: Sequence[str]) -> Self:
        """Convert the config that Hydra `composed` from `overrides`, validating the command's settings."""
        values: Any = OmegaConf.to_container(composed, resolve=True)
        sections = {section: values.pop(section, {}) for section in SCHEMAS[command].sections}
        overrides_by_key = dict(override.lstrip("+").split("=", 1) for override in overrides)
        return cls(command, COMMANDS[command](**values).model_dump() | sections, overrides_by_key)

    def __getitem__(self, key: str) -> Any:
        return self.values[key]

    def get_overridden_fields(self, section: str) -> dict[str, Any]:
        """Return the parsed values of the fields of `section` that an override sets."""
        return {
            field: value for field, value in self[section].items() if f"{section}.{field}" in self.overrides
        }


def get_section_class(section: str, values: Mapping[str, Any]) -> type[Settings]:
    """Return the class that declares the fields of `section`, as selected by the `name` in its `values`."""
    if section in REGISTRIES:
        return REGISTRIES[section].get_settings_class(values["name"])
    return TrainerSettings
