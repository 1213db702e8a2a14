"""Immutable, validated settings: the base classes of every scenario, architecture, method and command."""

import inspect
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from flockwise.runtime.errors import FlockwiseError, create_unknown_name_error

MAX_SEED = 2**63 - 1

# The bounds keep every product of settings finite in float32.
Positive = Annotated[float, Field(ge=1e-6, le=1e6)]
NonNegative = Annotated[float, Field(ge=0, le=1e6)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(ge=1, le=1_000_000)]
Seed = Annotated[int, Field(ge=0, le=MAX_SEED)]

DEFINED_CLASSES: dict[str, dict[str, Any]] = defaultdict(dict)
"""The most recently defined `NamedSettings` subclass by prefix and name, including those of scripts."""


@dataclass(frozen=True)
class UnusedIf:
    """Metadata of a field: while `condition` is true, the field's value changes no result.

    The command line then rejects the field. Each parameter of `condition` names an attribute of
    `cli.unused_options.JobContext`, or else of the settings that have the field.
    """

    condition: Callable[..., object]
    reason: str
    """Completes "... is unused, because"; formatted with the arguments of `condition`."""

    @property
    def parameters(self) -> list[str]:
        """The parameter names of `condition`."""
        return list(inspect.signature(self.condition).parameters)


def check_seed(seed: int) -> None:
    """Raise `FlockwiseError` unless `seed` is an integer from 0 to `MAX_SEED`."""
    if not isinstance(seed, Integral) or not 0 <= seed <= MAX_SEED:
        raise FlockwiseError(f"seed={seed}: must be an integer from 0 to 2**63 - 1")


class Settings(BaseModel):
    """An immutable pydantic model whose fields are validated on construction.

    The docstring under a field is its description in `--help`. A subclass that changes the default of a
    field inherits the field's range, description and `UnusedIf` rules.

    Args:
        **values: Field values by name. An omitted field has its default.

    Raises:
        FlockwiseError: If a name is not a field, or a value has the wrong type or is out of range.
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )

    prefix: ClassVar[str] = ""
    """The prefix of the fields on the command line, such as `scenario.`."""

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            first_error = error.errors()[0]
            field = self.prefix + ".".join(map(str, first_error["loc"]))
            if first_error["type"] == "extra_forbidden":
                raise create_unknown_name_error("setting", field, type(self).model_fields) from None
            raise FlockwiseError(f"{field}={first_error['input']!r:.60}: {first_error['msg']}") from None

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        for parent in cls.__bases__:
            for name, inherited in getattr(parent, "model_fields", {}).items():
                field = cls.model_fields[name]
                field.description = field.description or inherited.description
                if field.annotation == inherited.annotation:
                    field.metadata = field.metadata or inherited.metadata

    def replace(self, **changes: Any) -> Self:
        """Return a validated copy with some fields changed.

        Args:
            **changes: The new values, by field name.

        Returns:
            A new object of the same class.

        Raises:
            FlockwiseError: If a name is not a field, or a value is invalid.
        """
        return type(self)(**{field: getattr(self, field) for field in type(self).model_fields} | changes)


class NamedSettings(Settings):
    """Settings that are selected by `name`, and serialised as that name and their field values.

    Defining a subclass that sets `name` registers it in the current process.
    """

    name: ClassVar[str]
    """The unique name that identifies the class on the command line and in stored files."""

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        super().__pydantic_init_subclass__(**options)
        if "name" in vars(cls):
            DEFINED_CLASSES[cls.prefix][cls.name] = cls

    def list_classes(self) -> list[type]:
        """List the classes whose code determines the behaviour of these settings.

        Returns:
            The class of this object, and any class that one of its fields names.
        """
        return [type(self)]

    def to_spec(self) -> dict[str, Any]:
        """Serialise these settings, as checkpoints and trajectories store them.

        Returns:
            A JSON-compatible dictionary of `name` and the field values, which determine an equal object.
        """
        return {"name": self.name, **self.model_dump(mode="json")}
