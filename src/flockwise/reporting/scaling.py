"""Evaluation of a comparison's entries at other swarm sizes."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from flockwise.checkpoints.input_files import get_input_files
from flockwise.controllers.agent import Agent
from flockwise.controllers.base import Controller
from flockwise.controllers.classical.base import baselines
from flockwise.reporting.entries import Entry
from flockwise.reporting.intervals import compute_mean_interval
from flockwise.scenarios.task import Task
from flockwise.simulation.evaluation import evaluate

BUDGET_FRACTION = 0.5  # episodes × agents at each swarm size, relative to the ranking's
MIN_EPISODES = 4


class ScalingRow(NamedTuple):
    """A row of `Comparison.scaling`."""

    name: str
    controller: str
    agents: int
    cost: float
    cost_ci95: float


def evaluate_scaling(entry: Entry, scenarios: list[Task], ranking_budget: int) -> list[ScalingRow]:
    """Return a row for each of `scenarios` that `entry` supports.

    `ranking_budget` is the ranking's episodes × agents, so that larger swarms get fewer episodes.
    """
    rows = []
    for scenario in scenarios:
        if not (controllers := _resize_controllers(entry, scenario)):
            continue
        episode_count = max(MIN_EPISODES, int(BUDGET_FRACTION * ranking_budget / scenario.agents))
        evaluations = [evaluate(controller, episode_count) for controller in controllers]
        costs = np.stack([evaluation.per_episode["cost"] for evaluation in evaluations])
        interval = compute_mean_interval(costs)
        rows.append(ScalingRow(entry.name, controllers[0].label, scenario.agents, costs.mean(), interval))
    return rows


def build_scaling_notes(rows_by_name: Mapping[str, list[ScalingRow]], scenario: Task) -> list[str]:
    """Return a note on why `scenario` cannot be resized, or on which entries of `rows_by_name` are empty."""
    if files := get_input_files(scenario):
        return [f"no other swarm sizes were evaluated, since a file fixes the {' and '.join(files)}"]
    skipped_names = ", ".join(name for name, rows in rows_by_name.items() if not rows)
    return [f"not evaluated at the other swarm sizes: {skipped_names}"] if skipped_names else []


def _resize_controllers(entry: Entry, scenario: Task) -> list[Controller]:
    """Return the controllers of `entry` for the resized `scenario`, or none if they do not support it."""
    if entry.is_baseline:
        return [baseline for baseline in baselines(scenario) if baseline.label == entry.controllers[0].label]
    return [
        controller.with_scenario(scenario)
        for controller in entry.controllers
        if isinstance(controller, Agent)
    ]
