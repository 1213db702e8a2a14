"""The entries of a comparison: one uniquely named set of controllers for each row."""

import math
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from flockwise.controllers.agent import Agent
from flockwise.controllers.base import Controller
from flockwise.controllers.classical.base import baselines
from flockwise.controllers.policy import GLOBAL_INFORMATION_SUFFIX, Policy
from flockwise.reporting.candidates import Candidate
from flockwise.reporting.grouping import CandidateGroup
from flockwise.reporting.seed_validation import validate_seeds
from flockwise.scenarios.task import Task

RUN_ID_PREFIX_LENGTH = 6  # the characters of a run id that disambiguate equal names


@dataclass(frozen=True)
class Entry:
    """A recipe with one controller for each training seed, or an untrained controller (`seed_count` 0)."""

    name: str
    controllers: list[Controller]
    seed_count: int = 0
    run_ids: tuple[str, ...] = ()
    train_seconds: float = math.nan
    is_baseline: bool = False


def build_entries(groups: list[CandidateGroup], scenario: Task) -> list[Entry]:
    """Return an entry for each of `groups`, followed by the baselines of `scenario`, with unique names."""
    entries = [_build_entry(group, scenario) for group in groups]
    return _deduplicate_names(_add_baselines(entries, scenario))


def _build_entry(group: CandidateGroup, scenario: Task) -> Entry:
    name, candidates = group
    controllers = [candidate.build_controller(scenario) for candidate in candidates]
    validate_seeds(group, controllers)
    first = controllers[0]
    if isinstance(first, Agent) and first.uses_global_information and GLOBAL_INFORMATION_SUFFIX not in name:
        name += GLOBAL_INFORMATION_SUFFIX
    is_trained = isinstance(first, Policy) or len(candidates) > 1
    return Entry(
        name,
        controllers,
        seed_count=len(candidates) if is_trained else 0,
        run_ids=tuple(candidate.run_id for candidate in candidates if candidate.run_id),
        train_seconds=float(np.mean([_get_train_seconds(candidate) for candidate in candidates])),
    )


def _get_train_seconds(candidate: Candidate) -> float:
    return candidate.run.data.metrics.get("train/seconds", math.nan) if candidate.run else math.nan


def _add_baselines(entries: list[Entry], scenario: Task) -> list[Entry]:
    """Return `entries` plus the baselines of `scenario`. A baseline that is already present is not added."""
    entries = list(entries)
    existing_names = {entry.name for entry in entries}
    for baseline in baselines(scenario):
        indices = [
            index for index, entry in enumerate(entries) if _is_equivalent(entry.controllers[0], baseline)
        ]
        for index in indices:
            entries[index] = replace(entries[index], is_baseline=True)
        if not indices:
            name = f"{baseline.label} (baseline)" if baseline.label in existing_names else baseline.label
            entries.append(Entry(name, [baseline], is_baseline=True))
    return entries


def _is_equivalent(controller: Controller, baseline: Controller) -> bool:
    return type(controller) is type(baseline) and vars(controller) == vars(baseline)


def _deduplicate_names(entries: list[Entry]) -> list[Entry]:
    """Append a run id prefix to equal names in `entries`, and a counter to those that are still equal."""
    name_counts = Counter(entry.name for entry in entries)
    entries_by_name: dict[str, Entry] = {}
    for entry in entries:
        stem = entry.name
        if name_counts[stem] > 1 and entry.run_ids:
            stem = f"{stem} ({entry.run_ids[0][:RUN_ID_PREFIX_LENGTH]})"
        name = stem
        counter = 1
        while name in entries_by_name:
            counter += 1
            name = f"{stem} ({counter})"
        entries_by_name[name] = replace(entry, name=name)
    return list(entries_by_name.values())
