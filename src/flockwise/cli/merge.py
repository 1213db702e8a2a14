"""The precedence of settings, which is the same for the scenario, the model and the method.

From lowest to highest:

1. Defaults: the field defaults of the class, and the YAML files that `conf/` has for it.
2. The settings stored in a checkpoint or trajectory, unless the command selects another class.
3. The recipe that `experiment=` selects.
4. The overrides of single fields.
"""

from dataclasses import dataclass
from typing import Any, Self

from flockwise.cli.config import REGISTRIES, Config
from flockwise.config.base import NamedSettings


@dataclass(frozen=True)
class SettingsLayers:
    """The field values that a config has for one section, separated by precedence."""

    section: str
    name: str
    """The registered name of the class to construct if there are no stored settings."""
    choice: str | None
    """The name that an override or the experiment selects, or None if `name` is only a default."""
    defaults: dict[str, Any]
    recipe: dict[str, Any]
    overrides: dict[str, Any]

    @classmethod
    def from_config(cls, config: Config, section: str) -> Self:
        """Split the composed values of `section` in `config` by their origin."""
        name = config[section]["name"]
        overrides = config.get_overridden_fields(section)
        yaml_fields = {
            field: value for field, value in config[section].items() if field not in {"name", *overrides}
        }
        if section == "scenario" and any(map(overrides.get, REGISTRIES[section].load(name).point_files)):
            yaml_fields.pop("agents", None)  # the file's row count is an override too
        choice = config.overrides.get(section)
        if "experiment" not in config.overrides:
            return cls(section, name, choice, yaml_fields, {}, overrides)
        if choice:  # the experiment may have been written for a class with other fields
            valid_fields = REGISTRIES[section].get_settings_class(name).model_fields
            yaml_fields = {field: value for field, value in yaml_fields.items() if field in valid_fields}
        return cls(section, name, choice or name, {}, yaml_fields, overrides)

    @property
    def explicit_fields(self) -> dict[str, Any]:
        """The field values that take precedence over stored settings."""
        return self.recipe | self.overrides

    def can_inherit(self, stored: NamedSettings) -> bool:
        """Return whether the `stored` settings apply, which they do unless another name is selected."""
        return self.choice in (None, stored.name)

    def merge_settings(self, stored: NamedSettings | None = None) -> Any:
        """Return the settings that result from all layers and the `stored` settings."""
        if stored is not None and self.can_inherit(stored):
            return stored.replace(**self.explicit_fields)
        return REGISTRIES[self.section].load(self.name)(**self.defaults | self.explicit_fields)
