"""The documentation stored in an exported file: its assumptions, safety guarantee and measured metrics."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import ROUND_CEILING, Context
from pathlib import Path
from typing import Any, Self

from flockwise.deploy.capacity import Capacity
from flockwise.deploy.robot import Robot
from flockwise.deploy.validation import ValidationResult, list_untrained_overrides, summarize_evaluation
from flockwise.scenarios.task import Task
from flockwise.world.guard_limits import NOISE_DEVIATIONS

FLOAT_BYTES = 4
PACKET_HEADER_BYTES = 4  # the sender's ID and its degree
STORED_SETTINGS = (
    *("sample_time", "dimensions", "agents", "max_acceleration", "max_speed", "limit", "safe_distance"),
    *("guard", "guard_margin", "observation_noise", "graph", "degree", "radius", "latency", "dynamics"),
)


@dataclass(frozen=True)
class Datasheet:
    """The description of an exported step. `str(datasheet)` is the text that the file stores."""

    metadata: dict[str, Any]
    """The settings, sizes and metrics by name, such as `sample_time`, `memory_size` and `cost`."""
    sections: dict[str, str]
    """The text under each heading."""

    @classmethod
    def from_robot(
        cls, robot: Robot, validation: ValidationResult | None, capacities: Mapping[str, Capacity]
    ) -> Self:
        """Describe `robot`, with the metrics in `validation` and, for C, the list `capacities`."""
        metadata = _collect_metadata(robot, validation)
        sections = {
            "agent": _describe_agent(metadata),
            "assumes": _describe_assumptions(robot),
            "promise": _describe_guarantee(robot),
            "capacity": _describe_capacities(capacities),
            "measured": _describe_metrics(validation),
            "baselines": _describe_baselines(robot, validation),
        }
        return cls(metadata, {heading: text for heading, text in sections.items() if text})

    def __str__(self) -> str:
        return "\n".join(f"{heading}: {text}" for heading, text in self.sections.items())

    def to_onnx_properties(self) -> dict[str, str]:
        """Return `sections` and `metadata` as strings. Values of other types are encoded as JSON."""
        values = self.sections | self.metadata
        return {
            name: value if isinstance(value, str) else json.dumps(value) for name, value in values.items()
        }


def list_packet_vectors(robot: Robot) -> list[str]:
    """Return the vectors that a radio packet carries, so that receivers need no sensor for the beacon."""
    needs_velocity = robot.guard or "relative_velocities" in robot.scenario.beacon
    return ["position", "velocity"] if needs_velocity else ["position"]


def _collect_metadata(robot: Robot, validation: ValidationResult | None) -> dict[str, Any]:
    scenario = robot.scenario
    packet_float_count = len(list_packet_vectors(robot)) * scenario.dimensions + robot.agent.message_size
    metadata = {
        "model": robot.agent.label,
        "scenario": scenario.name,
        "settings": _create_portable_spec(scenario),
        **{field: getattr(scenario, field) for field in STORED_SETTINGS},
        "memory_size": robot.memory_size,
        "message_size": robot.agent.message_size,
        "packet_bytes": PACKET_HEADER_BYTES + FLOAT_BYTES * packet_float_count,
        "max_age": robot.max_age,
    }
    if scenario.has_headings:
        metadata["max_turn_rate"] = scenario.max_turn_rate
    if robot.guard:
        metadata["top_speed"] = robot.guard.top_speed
        metadata["braking_time"] = robot.guard.braking_time
        metadata["sensing_range"] = robot.body_range
    if "obstacles" in robot.schema.row_shapes:
        metadata["obstacle_range"] = scenario.obstacle_range
    if robot.guard and robot.guard.ray_count:
        metadata["rays"] = robot.guard.ray_count
        metadata["min_obstacle_width"] = robot.guard.min_obstacle_width
    if validation:
        evaluation = validation.agent_evaluation
        metadata["episodes"] = len(evaluation.numbers)
        metrics = {name: value for name, value in evaluation.figures().items() if not math.isnan(value)}
        metadata = metrics | metadata
    return metadata


def _create_portable_spec(scenario: Task) -> dict[str, Any]:
    """Return the settings of `scenario`, with each input file's path reduced to its base name."""
    spec = scenario.to_spec()
    return spec | {field: Path(spec[field]).name for field in scenario.input_files if spec[field]}


def _describe_agent(metadata: Mapping[str, Any]) -> str:
    return (
        f"{metadata['model']} for '{metadata['scenario']}'; {metadata['dimensions']}-D, "
        f"{metadata['message_size']} floats a message, {metadata['memory_size']} of memory, "
        f"{metadata['packet_bytes']} bytes a packet."
    )


def _describe_assumptions(robot: Robot) -> str:
    scenario = robot.scenario
    limits = f"{scenario.max_acceleration:g} m/s^2"
    if speed := robot.guard.top_speed if robot.guard else scenario.max_speed:
        limits += f" and a top speed of {speed:.3g} m/s"
    neighbours = {
        "radius": f"those within {scenario.radius:g} m",
        "nearest": f"the {scenario.degree} nearest",
    }
    assumptions = [
        f"{scenario.agents:,} agents",
        f"a step every {scenario.sample_time:g} s",
        f"at most {limits}, by {scenario.limit}",
        f"a safe distance of {scenario.safe_distance:g} m",
        f"links to {neighbours[scenario.graph]}",
    ]
    if scenario.has_headings:
        assumptions.append(
            f"{scenario.dynamics} dynamics that turn at up to {scenario.max_turn_rate:g} rad/s"
        )
    if robot.guard:
        assumptions.append(f"every body sensed within {_format_upper_bound(robot.body_range)} m")
    if "obstacles" in robot.schema.row_shapes:
        assumptions.append(f"every obstacle within {_format_upper_bound(scenario.obstacle_range)} m")
    return "; ".join(assumptions) + "."


def _format_upper_bound(distance: float) -> str:
    """Round `distance` up to three significant digits, so that the printed value is sufficient."""
    return f"{Context(prec=3, rounding=ROUND_CEILING).create_decimal(f'{distance:.6g}'):f}"


def _describe_guarantee(robot: Robot) -> str:
    scenario = robot.scenario
    if not robot.guard:
        reason = (
            "the guard is disabled" if scenario.can_be_guarded else f"'{scenario.name}' can have no guard"
        )
        return f"none, as {reason}. COLLISIONS ARE POSSIBLE."
    if scenario.guard_margin < (noise_margin := scenario.derive_guard_margin()):
        return (
            f"none, as guard_margin={scenario.guard_margin:g} is less than the {noise_margin:.3g} m that "
            f"observation_noise={scenario.observation_noise:g} needs. THE GUARD CAN ALLOW A COLLISION."
        )
    distances = f"{scenario.safe_distance:g} m apart"
    if "obstacles" in robot.schema.row_shapes:
        distances += f" and {scenario.safe_distance / 2:g} m from obstacles"
    text = (
        f"the guard keeps agents {distances}, whatever messages are lost, if they start at rest and apart, "
        f"all take this step together or stand still, and a failed one brakes by -velocity / "
        f"{robot.guard.braking_time:.3g} s. It leaves {scenario.guard_margin:g} m (guard_margin) for all "
        "errors of sensing and tracking."
    )
    if scenario.observation_noise:
        text += (
            f" With observation_noise={scenario.observation_noise:g} this is statistical: the margin covers "
            f"at least {NOISE_DEVIATIONS:g} standard deviations of independent Gaussian errors."
        )
    if robot.guard.ray_count:
        text += (
            f" Obstacles must be given as all hits of {robot.guard.ray_count} evenly spaced rays, be at "
            f"least {_format_upper_bound(robot.guard.min_obstacle_width)} m wide, and have no corner sharper "
            "than 90 degrees. A NARROWER OBSTACLE CAN LIE UNDETECTED BETWEEN TWO RAYS."
        )
    return text


def _describe_capacities(capacities: Mapping[str, Capacity]) -> str:
    descriptions = [
        f"{row_count} {name}" + ("" if max_observed is None else f" (test episodes had up to {max_observed})")
        for name, (row_count, max_observed) in capacities.items()
    ]
    overflow = "Past that the controller gets only the nearest; any guard still checks every entry."
    return f"{', '.join(descriptions)}. {overflow}" if descriptions else ""


def _describe_metrics(validation: ValidationResult | None) -> str:
    if validation is None:
        return "nothing, as episodes=0."
    evaluation = validation.agent_evaluation
    text = f"{summarize_evaluation(evaluation)}, in {len(evaluation.numbers):,} simulated test episodes."
    if uncovered_fraction := evaluation.figures().get("unpromised_fraction"):
        text += f" {uncovered_fraction:.0%} of them began outside the guarantee's assumptions."
    return text


def _describe_baselines(robot: Robot, validation: ValidationResult | None) -> str:
    sentences = []
    if validation:
        for baseline in validation.baseline_evaluations:
            sentences.append(f"{baseline.controller} has {summarize_evaluation(baseline)}.")
        if superior_baseline := validation.superior_baseline:
            sentences.append(f"THE POLICY LOSES TO {superior_baseline.controller} HERE.")
    if overrides := list_untrained_overrides(robot.agent):
        fields = [override.partition("=")[0] for override in overrides]
        sentences.append(f"The policy was not trained for this {', '.join(fields)}.")
    return " ".join(sentences)
