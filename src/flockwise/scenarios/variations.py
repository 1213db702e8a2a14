"""Domain randomisation: sampling a batch's settings from ranges.

A pair of numbers is a range. It is sampled uniformly, or log-uniformly if it is positive and spans a factor
of ten or more. Any other list is a choice among its items, which may be ranges themselves.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from flockwise.runtime.errors import FlockwiseError
from flockwise.scenarios.task import Task

LOGARITHMIC_SPAN = 10
TRAINING_INDEPENDENT_FIELDS = ("steps", "guard")


def sample_variation(scenario: Task, variation: Mapping[str, Any], rng: np.random.Generator) -> Task:
    """Return `scenario` with the settings in `variation`, sampling each range or choice."""
    changes = {
        field: _sample_value(spec, rng, _is_integer_field(scenario, field))
        if _is_sampled(scenario, field, spec)
        else spec
        for field, spec in variation.items()
    }
    return _apply_changes(scenario, changes)


def is_random(scenario: Task, variation: Mapping[str, Any]) -> bool:
    """Return whether `variation` has a range or a choice."""
    return any(_is_sampled(scenario, field, value) for field, value in variation.items())


def validate_variation(scenario: Task, variation: Mapping[str, Any], any_dimensions: bool) -> None:
    """Raise `FlockwiseError` if a bound or choice in `variation` is invalid for `scenario`."""
    fixed = {field: value for field, value in variation.items() if not _is_sampled(scenario, field, value)}
    for field, spec in variation.items():
        for value in _iterate_bounds(field, spec) if _is_sampled(scenario, field, spec) else [spec]:
            changed = _apply_changes(scenario, fixed | {field: value})
            if changed.dimensions != scenario.dimensions and not any_dimensions:
                raise FlockwiseError(
                    f"method.variations cannot change the dimensions to {changed.dimensions} for this model; "
                    "set scenario.dimensions"
                )


def find_untrained_settings(
    scenario: Task, trained_in: Task, variations: Sequence[Mapping[str, Any]]
) -> dict[str, Any]:
    """Return the settings of `scenario` that lie outside the nearest variation of `trained_in`."""
    if scenario.name != trained_in.name:
        return {"name": scenario.name}
    ignored_fields = {*TRAINING_INDEPENDENT_FIELDS, *scenario.derived_fields} - {
        "agents",
        "dimensions",
        "side",
    }
    settings = {field: value for field, value in scenario if field not in ignored_fields}

    def find_uncovered(variation: Mapping[str, Any]) -> dict[str, Any]:
        trained_specs = dict(trained_in) | dict(variation)
        return {
            field: value
            for field, value in settings.items()
            if not _is_in_support(trained_specs[field], value)
        }

    return min(map(find_uncovered, [{}, *variations]), key=len)


def _is_in_support(spec: Any, value: Any) -> bool:
    if isinstance(value, list | tuple) or not isinstance(spec, list | tuple):
        return bool(spec == value)
    if _is_range(spec):
        return value is not None and spec[0] <= value <= spec[1]
    return any(_is_in_support(item, value) for item in spec)


def _apply_changes(scenario: Task, changes: Mapping[str, Any]) -> Task:
    try:
        return scenario.replace(**changes)
    except FlockwiseError as error:
        raise FlockwiseError(f"method.variations: {error}") from None


def _is_sampled(scenario: Task, field: str, spec: object) -> bool:
    """Return whether `spec` is a range or a choice. For a list-valued `field`, a list is a constant."""
    return isinstance(spec, list | tuple) and not isinstance(getattr(scenario, field, None), list | tuple)


def _is_integer_field(scenario: Task, field: str) -> bool:
    return type(scenario).model_fields[field].annotation is int


def _is_range(spec: Any) -> bool:
    return len(spec) == 2 and all(type(end) in (int, float) for end in spec)


def _iterate_bounds(field: str, spec: Any) -> Iterator[Any]:
    if not isinstance(spec, list | tuple):
        yield spec
        return
    if not spec or (_is_range(spec) and spec[0] > spec[1]):
        raise FlockwiseError(
            f"method.variations: {field}={list(spec)} is empty; write a range as [low, high]"
        )
    for item in spec:
        yield from _iterate_bounds(field, item)


def _sample_value(spec: Any, rng: np.random.Generator, is_integer: bool) -> Any:
    if not isinstance(spec, list | tuple):
        return spec
    if not _is_range(spec):
        return _sample_value(spec[rng.integers(len(spec))], rng, is_integer)
    low, high = spec
    is_logarithmic = low > 0 and high >= LOGARITHMIC_SPAN * low
    end = high + 1 if is_integer else high  # so that rounding down can yield `high`
    value = math.exp(rng.uniform(math.log(low), math.log(end))) if is_logarithmic else rng.uniform(low, end)
    return min(max(math.floor(value) if is_integer else value, low), high)
