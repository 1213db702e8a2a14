"""The ranking table of a comparison, with its title and notes."""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from flockwise.controllers.policy import Policy
from flockwise.reporting.entries import Entry
from flockwise.reporting.intervals import (
    Samples,
    compute_difference_interval,
    compute_fraction_interval,
    compute_mean_interval,
    estimate_weighted_mean,
)
from flockwise.scenarios.task import Task
from flockwise.simulation.evaluation import Evaluation, evaluate
from flockwise.simulation.metrics import are_repeats, compute_interval


class EntryResult(NamedTuple):
    """An entry and its evaluations, one for each training seed."""

    entry: Entry
    evaluations: list[Evaluation]

    @property
    def costs(self) -> Samples:
        """The cost of each episode, [seeds, episodes]."""
        return self.stack_metric("cost")

    @property
    def mean_cost(self) -> float:
        """The mean cost over seeds and episodes."""
        return self.costs.mean()

    @property
    def has_identical_episodes(self) -> bool:
        """Whether each seed has the same cost in all of its episodes."""
        return all(map(are_repeats, self.costs))

    def stack_metric(self, name: str) -> Samples:
        """Return the per-episode values of the metric `name`, [seeds, episodes]."""
        column = "safe" if name == "safe_fraction" else name
        return np.stack([evaluation.per_episode[column] for evaluation in self.evaluations])

    def average_metric(self, name: str) -> float:
        """Return the summary metric `name`, averaged over the seeds."""
        return float(np.mean([evaluation.figures()[name] for evaluation in self.evaluations]))


def evaluate_entry(entry: Entry, episode_count: int) -> EntryResult:
    """Evaluate each controller of `entry` on the first `episode_count` test episodes."""
    return EntryResult(entry, [evaluate(controller, episode_count) for controller in entry.controllers])


def select_best_result(results: list[EntryResult]) -> EntryResult:
    """Return the lowest-cost recipe in `results`, or else non-baseline controller, or else baseline."""
    recipes = [result for result in results if result.entry.seed_count]
    non_baselines = [result for result in results if not result.entry.is_baseline]
    return min(recipes or non_baselines or results, key=lambda result: result.mean_cost)


def build_ranking_table(results: list[EntryResult], best: EntryResult, scenario: Task) -> pd.DataFrame:
    """Return `Comparison.table` for `results`, with differences relative to `best`."""
    return pd.DataFrame([_build_row(result, best, scenario) for result in results])


def format_ranking_title(results: list[EntryResult], scenario: Task, episode_count: int) -> str:
    """Return a title that describes `scenario` and what the intervals of `results` cover."""
    swarm = f"{scenario.agents:,} agents in {scenario.dimensions}-D"
    unit = f"; cost in {scenario.cost_unit}" if scenario.cost_unit else ""
    sample = f"{episode_count:,} common test episodes, with 95% intervals"
    if episode_count == 1:
        sample = "1 common test episode"
    elif all(result.has_identical_episodes for result in results):
        sample = f"one episode repeated {episode_count:,} times, since nothing random affects it"
        if any(result.entry.seed_count > 1 for result in results):
            sample += ", with 95% intervals over the training seeds"
    return f"{scenario.name}, {swarm}: {sample}{unit}"


def build_ranking_notes(results: list[EntryResult], best: EntryResult, scenario: Task) -> list[str]:
    """Return notes on the reference row, single-seed rows, and recipes that beat `best` on a requirement."""
    notes = [f"differences are to {best.entry.name}, on the same episodes"]
    single_seed_names = ", ".join(
        result.entry.name
        for result in results
        if result.entry.seed_count == 1 and not result.has_identical_episodes
    )
    if single_seed_names:
        notes.append(f"one seed, so intervals cover its episodes only, not its training: {single_seed_names}")
    for metric in scenario.requirements:
        better_names = ", ".join(
            result.entry.name
            for result in results
            if result.entry.seed_count and result.average_metric(metric) > best.average_metric(metric)
        )
        if better_names:
            notes.append(f"ranked by cost, but {metric} is higher than the best's for: {better_names}")
    return notes


def _build_row(result: EntryResult, best: EntryResult, scenario: Task) -> dict[str, Any]:
    entry = result.entry
    controller = entry.controllers[0]
    costs = result.costs
    cost_interval = compute_mean_interval(costs)
    is_exact_zero = result is best and not math.isnan(cost_interval)
    return {
        "name": entry.name,
        "controller": controller.label,
        "cost": result.mean_cost,
        "cost_ci95": cost_interval,
        "episode_ci95": compute_interval(costs.mean(0)),
        "difference": result.mean_cost - best.mean_cost,
        "difference_ci95": 0.0 if is_exact_zero else compute_difference_interval(costs, best.costs),
        **_estimate_outcomes(result, scenario),
        "seeds": entry.seed_count,
        "message_floats": getattr(controller, "message_size", math.nan),
        "parameters": controller.parameter_count if isinstance(controller, Policy) else math.nan,
        "train_seconds": entry.train_seconds,
        "run_ids": " ".join(entry.run_ids),
    }


def _estimate_outcomes(result: EntryResult, scenario: Task) -> dict[str, float]:
    """Return the required fractions and weighted means of `scenario`, each followed by its `_ci95`."""
    columns = {}
    compute_half_width = compute_mean_interval if result.has_identical_episodes else compute_fraction_interval
    for name in scenario.requirements:
        columns[name] = result.average_metric(name)
        columns[f"{name}_ci95"] = compute_half_width(result.stack_metric(name))
    for name, weight_name in scenario.weights.items():
        values, weights = result.stack_metric(name), result.stack_metric(weight_name)
        columns[name], columns[f"{name}_ci95"] = estimate_weighted_mean(values, weights)
    return columns
