"""Resolution of derived settings, whose defaults depend on the input files or on other settings."""

import inspect
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import model_validator

from flockwise.config.file_formats import FileFormat, get_file_format
from flockwise.config.registry import DYNAMICS
from flockwise.config.scenarios import WorldSettings
from flockwise.readers.input_file import resolve_sample_path
from flockwise.readers.layout import Points, read_points
from flockwise.runtime.errors import FlockwiseError

DERIVED_KEY = "derived_fields"
"""The entry of a spec that lists the fields whose values were derived, not set."""


class ResolvedSettings(WorldSettings):
    """Settings in which each unset field of `derivable_fields` has the value of `derive_<field>()`.

    A field counts as set if the constructor or `replace` received it, or if a subclass declares a default
    for it, whatever the value.
    """

    derivable_fields: ClassVar[tuple[str, ...]] = ("dimensions", "agents")
    """The derivable fields, in order of resolution. A field's value may depend on those before it."""
    point_files: ClassVar[tuple[str, ...]] = ("layout",)
    """The `input_files` that have one row for each agent."""
    agent_count_files: ClassVar[tuple[str, ...]] = ()
    """The other `input_files` that `derive_agents` reads. They determine `agents` only if it is not set."""

    def __init__(self, **values: Any) -> None:
        derived_fields = values.pop(DERIVED_KEY, ())
        paths = {
            field: resolve_sample_path(str(values[field]))
            for field in self.input_files
            if values.get(field) is not None
        }
        super().__init__(**values | paths)
        self.model_fields_set.difference_update(derived_fields)

    @model_validator(mode="after")
    def _resolve_derived_fields(self) -> Self:
        if self.has_headings:
            object.__setattr__(self, "limit", "norm")
        for field in self.derivable_fields:
            if getattr(self, field) is None:
                self.model_fields_set.discard(field)
            if field in self.derived_fields:
                object.__setattr__(self, field, getattr(self, f"derive_{field}")())
        for field, points in self.read_point_files().items():
            if len(points.positions) != self.agents:
                raise FlockwiseError(
                    f"{self._describe_agent_count()}, but {self._describe_row_count(field, points)}"
                )
        return self

    @property
    def has_headings(self) -> bool:
        """Whether the agents' `dynamics` have a heading."""
        return DYNAMICS.load(self.dynamics).has_heading

    @property
    def derived_fields(self) -> list[str]:
        """The `derivable_fields` that are not set."""
        declared = _find_redeclared_fields(type(self))
        return [field for field in self.derivable_fields if field not in self.model_fields_set | declared]

    def to_spec(self) -> dict[str, Any]:
        """Serialise the settings.

        Returns:
            A JSON-serialisable dictionary of the `name`, all field values and the `derived_fields`.
        """
        return super().to_spec() | {DERIVED_KEY: self.derived_fields}

    def replace(self, **changes: Any) -> Self:
        """Return a validated copy in which the derived settings are resolved again.

        Unless they are in `changes`, `agents` and `dimensions` change only with a new input file. A new point
        file determines `agents`, unless it is a MovingAI scenario. Any new file may raise `dimensions` if
        that is not set.

        Args:
            **changes: The new value of each field to change.

        Returns:
            The copy.

        Raises:
            FlockwiseError: If a field is unknown, a value is invalid, or an input file cannot be read.
        """
        new_files = {
            field for field in self.input_files if changes.get(field) not in (None, getattr(self, field))
        }
        values = {field: getattr(self, field) for field in self.model_fields_set}
        inherited = {"agents": self.agents, "dimensions": self.dimensions}
        if new_files and self.dimensions == 2:
            del inherited["dimensions"]
        new_formats = {get_file_format(changes[field]) for field in new_files.intersection(self.point_files)}
        if new_formats - {FileFormat.MOVINGAI_SCENARIO}:
            del inherited["agents"]
            values.pop("agents", None)
        elif not new_files.isdisjoint(self.agent_count_files):
            del inherited["agents"]
        values |= changes
        return type(self)(**inherited | values | {DERIVED_KEY: inherited.keys() - values.keys()})

    def derive_dimensions(self) -> int:
        """Return 3 if the z coordinates of all input files together vary, and otherwise the default."""
        heights = np.concatenate([[], *self.read_file_heights()])
        return 3 if len(heights) and np.ptp(heights) > 0 else self.dimensions

    def derive_agents(self) -> int:
        """Return the row count of the first point file, or the default if there is none."""
        return next((len(points.positions) for points in self.read_point_files().values()), self.agents)

    def read_file_heights(self) -> list[np.ndarray]:
        """Return the z coordinates, in metres, of each input file that affects `dimensions`."""
        return [read_points(self.layout, "layout").positions[:, 2]] if self.layout else []

    def read_point_files(self) -> dict[str, Points]:
        """Return the points [agents, d] of each of the `point_files` that is set, by field."""
        points_by_field = {}
        for field in self.point_files:
            if path := getattr(self, field):
                points = read_points(path, field, flat=self.dimensions == 2)
                points_by_field[field] = points._replace(positions=points.positions[:, : self.dimensions])
        return points_by_field

    def _describe_agent_count(self) -> str:
        if "agents" in self.model_fields_set:
            return f"scenario.agents={self.agents}"
        return self._describe_row_count(*next(iter(self.read_point_files().items())))

    def _describe_row_count(self, field: str, points: Points) -> str:
        return f"{field} '{getattr(self, field)}' has {len(points.positions)} agents"


@cache
def _find_redeclared_fields(settings_class: type[ResolvedSettings]) -> frozenset[str]:
    """Return the derivable fields whose default a subclass of the deriving class redeclares.

    Input files override a default of `agents` or `dimensions`, so these two are never included.
    """
    redeclared = set()
    for field in set(settings_class.derivable_fields).difference(ResolvedSettings.derivable_fields):
        for ancestor in settings_class.__mro__:
            if f"derive_{field}" in vars(ancestor):
                break
            if field in inspect.get_annotations(ancestor):
                if settings_class.model_fields[field].default is not None:
                    redeclared.add(field)
                break
    return frozenset(redeclared)
