"""Rejection of command-line settings that their field's `UnusedIf` rules prove unused.

Recipes, files and the library may set any field.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import flockwise
from flockwise.cli.config import REGISTRIES, STORED_SETTINGS_KEYS, Config
from flockwise.config.base import NamedSettings, UnusedIf
from flockwise.runtime.errors import FlockwiseError
from flockwise.scenarios.task import Task


@dataclass(frozen=True)
class JobContext:
    """One job of a command. A condition of `UnusedIf` may name any attribute as a parameter."""

    config: Config
    scenario: Task
    model: "flockwise.Architecture | None" = None
    method: "flockwise.Method | None" = None

    @property
    def command(self) -> str:
        """The name of the command, such as "train"."""
        return self.config.command

    @property
    def start(self) -> str | None:
        """The path of the trajectory that supplies the episodes."""
        return self.config.values.get("start")

    @property
    def controller(self) -> str | None:
        """The name of the classical controller."""
        return self.config.values.get("controller")

    @property
    def guard(self) -> bool:
        """Whether a guard may run: `export` adds one by default, also to a checkpoint trained without."""
        if self.command == "export":
            return self.config["scenario"].get("guard", self.scenario.can_be_guarded)
        return self.scenario.can_be_guarded if self.command == "train" else self.scenario.guard

    @cached_property
    def has_stages(self) -> bool:
        """Whether the model imitates on shuffled agent-steps, not on complete episodes."""
        return self.model is not None and self.model.build(self.scenario).stages() is not None

    @property
    def has_crowding_penalty(self) -> bool:
        """Whether the scenario overrides `Task.crowding`."""
        return type(self.scenario).crowding is not Task.crowding


def reject_unused_training_options(config: Config, plans: "Sequence[flockwise.Plan]") -> None:
    """Raise `FlockwiseError` for a field of `config` that is unused in each of `plans`."""
    jobs = [JobContext(config, plan.scenario, plan.model, plan.method) for plan in plans]
    for section in REGISTRIES:
        for field in config.get_overridden_fields(section):
            _reject_if_unused(section, field, jobs)


def reject_unused_scenario_options(job: JobContext, recorded_spec: Mapping[str, Any]) -> None:
    """Raise `FlockwiseError` for an unused field, unless it repeats the `start` file's `recorded_spec`."""
    if not {"scenario", *STORED_SETTINGS_KEYS}.isdisjoint(
        job.config.swept_keys
    ):  # other jobs have other scenarios
        return
    for field, value in job.config.get_overridden_fields("scenario").items():
        if field not in recorded_spec or recorded_spec[field] != value:
            _reject_if_unused("scenario", field, [job])


def evaluate_rule(rule: UnusedIf, settings: NamedSettings, job: JobContext) -> str | None:
    """Return the formatted reason of `rule`, which a field of `settings` has, or None if it does not hold."""
    arguments = {name: getattr(job if name in dir(job) else settings, name) for name in rule.parameters}
    return rule.reason.format(**arguments) if rule.condition(**arguments) else None


def _reject_if_unused(section: str, field: str, jobs: Sequence[JobContext]) -> None:
    if all(_explain_unused(section, field, job) for job in jobs):
        key = f"{section}.{field}"
        value = jobs[0].config.overrides[key]
        raise FlockwiseError(f"{key}={value} is unused, because {_explain_unused(section, field, jobs[0])}.")


def _explain_unused(section: str, field: str, job: JobContext) -> str | None:
    """Return the reason of the first rule of the field that holds in `job`, if any does."""
    for registry in REGISTRIES.values():
        if (part := getattr(job, registry.category)) is not None and part.name not in registry.built_in:
            return None  # a user's class may read any field
    settings: NamedSettings = getattr(job, section)
    varied_names = _find_varied_names(job) if section == "scenario" else set()
    rules = [rule for rule in type(settings).model_fields[field].metadata if isinstance(rule, UnusedIf)]
    for rule in rules:
        if varied_names.isdisjoint(rule.parameters) and (reason := evaluate_rule(rule, settings, job)):
            return reason
    return None


def _find_varied_names(job: JobContext) -> set[str]:
    """Return the parameters that have other values in other jobs of the sweep, or in some batches."""
    names = {key.removeprefix("scenario.") for key in job.config.swept_keys}
    names.update(*getattr(job.method, "variations", ()))
    if not names.isdisjoint(job.scenario.input_files):
        names.update(job.scenario.derived_fields)
    return names
