"""Parsing of the robots' initial positions from Crazyswarm2's `crazyflies.yaml`."""

import reprlib

from pydantic import TypeAdapter, ValidationError

from flockwise.readers.yaml_document import ShadowedKey, load_yaml, validate_duplicate_keys
from flockwise.runtime.limits import MAX_COORDINATE

POSITION_ADAPTER = TypeAdapter(tuple[float, float, float])  # also parses 1e-3, a string in YAML 1.1

Position = tuple[float, float, float]


def parse_enabled_robots(text: str) -> dict[str, Position]:
    """Return each enabled robot's `initial_position`, by name and in the order of `text`.

    Raises:
        ValueError: If `text` is invalid, enables no robot, or has a duplicate key that changes a robot.
    """
    content = load_yaml(text)
    if not isinstance(content, dict) or not isinstance(content.get("robots"), dict):
        raise ValueError(
            "it has no 'robots:' with an entry for each name, as Crazyswarm2's crazyflies.yaml has"
        )
    positions = _parse_robots(content["robots"])
    validate_duplicate_keys(
        content,
        lambda key, robots: key != "robots" or _parse_robots(robots).items() <= positions.items(),
        "a robot",
    )
    if not positions:
        raise ValueError("no robot is enabled")
    return positions


def _parse_robots(robots: object) -> dict[str, Position]:
    if not isinstance(robots, dict):
        return {}
    positions = {
        str(name): position
        for name, robot in robots.items()
        if not isinstance(name, ShadowedKey) and (position := _parse_robot(name, robot))
    }
    validate_duplicate_keys(
        robots, lambda name, robot: _parse_robot(name, robot) in (None, positions.get(name)), "a robot"
    )
    return positions


def _parse_robot(name: object, robot: object) -> Position | None:
    """Return the robot's position, or None if it is disabled."""
    if not isinstance(robot, dict) or not isinstance(robot.get("enabled"), bool):
        raise ValueError(f"robot {name} needs 'enabled: true' or 'enabled: false'")
    used_keys = ("enabled", "initial_position") if robot["enabled"] else ("enabled",)
    validate_duplicate_keys(robot, lambda key, value: key not in used_keys or value == robot[key], "a robot")
    return _parse_position(name, robot.get("initial_position")) if robot["enabled"] else None


def _parse_position(name: object, value: object) -> Position:
    requirement = f"robot {name} needs 'initial_position: [x, y, z]' in metres"
    if value is None:
        raise ValueError(requirement)
    try:
        position = POSITION_ADAPTER.validate_python(value)
    except ValidationError:
        raise ValueError(f"{requirement}, not {reprlib.repr(value)}") from None
    if not all(abs(coordinate) <= MAX_COORDINATE for coordinate in position):
        raise ValueError(f"{requirement}, each finite and within {MAX_COORDINATE:g}, not {list(position)}")
    return position
