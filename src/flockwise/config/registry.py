"""Registries that map names to classes, imported on first use.

Files store only these names, so loading a file cannot import an arbitrary module. An installed package
registers classes through the entry point groups `flockwise.scenarios`, `flockwise.models` and
`flockwise.methods`. A script or notebook registers a class by defining it.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import EntryPoint, entry_points
from typing import Any, NamedTuple

from flockwise.config import methods, models, scenarios
from flockwise.config.base import DEFINED_CLASSES, NamedSettings, Settings
from flockwise.runtime.errors import FlockwiseError, create_unknown_name_error
from flockwise.runtime.process_state import PYG_IMPORT_WARNING, ignore_warnings


class BuiltIn(NamedTuple):
    """The registry entry of a class that flockwise provides."""

    path: str
    """The class, as `module:name` below `flockwise`."""
    settings_class: type[Settings] = Settings
    """The base class that declares its fields, and imports without torch."""


@dataclass(frozen=True)
class Registry:
    """The classes of one `category`, such as "scenario": built-in, installed, or defined at run time."""

    category: str
    built_in: Mapping[str, BuiltIn]

    @cached_property
    def plugins(self) -> list[EntryPoint]:
        """The entry points of installed packages."""
        return list(entry_points(group=f"flockwise.{self.category.removesuffix('s')}s"))

    @cached_property
    def entries(self) -> dict[str, EntryPoint]:
        """The importable classes by name. A built-in class takes precedence over a plug-in."""
        built_in_entries = [
            EntryPoint(name, f"flockwise.{path}", self.category) for name, (path, _) in self.built_in.items()
        ]
        return {entry.name: entry for entry in [*self.plugins, *built_in_entries]}

    @property
    def names(self) -> list[str]:
        """The names of the `entries`, and of the classes defined at run time."""
        return list(self.entries | self._defined_classes)

    def require_name(self, name: object) -> None:
        """Raise `FlockwiseError` if `name` is not registered. Imports nothing."""
        if name not in self.names:
            raise create_unknown_name_error(self.category, name, self.names)

    def load(self, name: Any) -> Any:
        """Return the class registered as `name`, importing it if necessary."""
        self.require_name(name)
        if name not in self.entries:
            return self._defined_classes[name]
        with ignore_warnings(message=PYG_IMPORT_WARNING):
            return self.entries[name].load()

    def get_settings_class(self, name: str) -> type[Settings]:
        """Return the settings class for `name`. Only a plug-in requires an import."""
        return self.built_in[name].settings_class if name in self.built_in else self.load(name)

    def build(self, spec: Mapping[str, Any]) -> Any:
        """Construct the settings from `spec`, which has a `name` and the field values."""
        fields = dict(spec)
        return self.load(fields.pop("name", None))(**fields)

    def require_storable(self, settings: NamedSettings | Mapping[str, Any]) -> Any:
        """Return `settings` as an object. Raise `FlockwiseError` if a checkpoint could not restore it."""
        if isinstance(settings, Mapping):
            return self.build(settings)
        if not isinstance(settings, NamedSettings) or settings.prefix != f"{self.category}.":
            raise FlockwiseError(f"expected the settings of a {self.category}, not {settings!r:.60}")
        self._require_registered_class(settings)
        try:
            is_serialisable = self.build(json.loads(json.dumps(settings.to_spec()))) == settings
        except ValueError:
            is_serialisable = False
        if not is_serialisable:
            raise FlockwiseError(
                f"the fields of {type(settings).__name__} must be plain data: "
                "numbers, strings, and tuples of them"
            )
        return settings

    def _require_registered_class(self, settings: NamedSettings) -> None:
        """Raise `FlockwiseError` unless `settings.name` resolves to the class of `settings`."""
        class_name = type(settings).__name__
        if "name" not in vars(type(settings)):
            raise FlockwiseError(
                f'{self.category} {class_name} must define its name: add name = "..." to the class'
            )
        if (registered_class := self.load(settings.name)) is not type(settings):
            if settings.name in self.entries or registered_class.__qualname__ != type(settings).__qualname__:
                raise FlockwiseError(
                    f"{class_name} and {registered_class.__name__} are both named '{settings.name}'; "
                    f"rename {class_name}"
                )
            raise FlockwiseError(
                f"{class_name} has been defined again since this {self.category} was created; recreate it"
            )

    @property
    def _defined_classes(self) -> dict[str, Any]:
        return DEFINED_CLASSES[f"{self.category}."]


SCENARIOS = Registry(
    "scenario",
    {
        "static": BuiltIn("scenarios.static:Static", scenarios.TrackingSettings),
        "mobile": BuiltIn("scenarios.mobile:Mobile", scenarios.TrackingSettings),
        "collision": BuiltIn("scenarios.collision:Collision", scenarios.CollisionSettings),
        "flocking": BuiltIn("scenarios.flocking:Flocking", scenarios.FlockingSettings),
        "navigation": BuiltIn("scenarios.navigation:Navigation", scenarios.NavigationSettings),
        "assignment": BuiltIn("scenarios.assignment:Assignment", scenarios.AssignmentSettings),
    },
)
DYNAMICS = Registry(
    "dynamics",
    {
        "double_integrator": BuiltIn("world.dynamics:DoubleIntegrator"),
        "unicycle": BuiltIn("world.unicycle:Unicycle"),
    },
)
CONTROLLERS = Registry(
    "controller",
    {
        "centralized": BuiltIn("controllers.classical.expert:Centralized"),
        "flooding": BuiltIn("controllers.classical.flooding:Flooding"),
        "consensus": BuiltIn("controllers.classical.consensus:Consensus"),
        "reading_consensus": BuiltIn("controllers.classical.consensus:ReadingConsensus"),
        "averaging": BuiltIn("controllers.classical.averaging:Averaging"),
        "local": BuiltIn("controllers.classical.expert:Local"),
        "direct": BuiltIn("controllers.classical.direct:Direct"),
        "nearest_goal": BuiltIn("controllers.classical.assignment:NearestGoal"),
        "hungarian": BuiltIn("controllers.classical.assignment:Hungarian"),
    },
)
MODELS = Registry(
    "model",
    {
        "filter": BuiltIn("controllers.policies.gnn:Filter", models.FilterSettings),
        "gnn": BuiltIn("controllers.policies.gnn:Gnn", models.GnnSettings),
        "aggregation": BuiltIn("controllers.policies.aggregation:Aggregation", models.AggregationSettings),
        "grnn": BuiltIn("controllers.policies.grnn:Grnn", models.GrnnSettings),
        "conv": BuiltIn("controllers.policies.conv:Conv", models.ConvSettings),
        "gated": BuiltIn("controllers.policies.gated:Gated", models.GatedSettings),
        "adaptive": BuiltIn("controllers.policies.adaptive.architecture:Adaptive", models.AdaptiveSettings),
        "navigator": BuiltIn("controllers.policies.navigator.policy:Navigator", models.NavigatorSettings),
        "assigner": BuiltIn("controllers.policies.assigner.policy:Assigner", models.AssignerSettings),
    },
)
METHODS = Registry(
    "method",
    {
        "cloning": BuiltIn("training.imitation:Cloning", methods.CloningSettings),
        "dagger": BuiltIn("training.imitation:Dagger", methods.MethodSettings),
        "closed_loop": BuiltIn("training.closed_loop:ClosedLoop", methods.ClosedLoopSettings),
    },
)
