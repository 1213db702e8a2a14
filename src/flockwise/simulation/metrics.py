"""Metrics: a pure function of each step, and their accumulation over a batch of episodes."""

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy.special import stdtrit
from torch import Tensor

from flockwise.ops.numba_runtime import pause_working_time
from flockwise.runtime.errors import FlockwiseError
from flockwise.scenarios.task import Task
from flockwise.simulation.rollout import Step
from flockwise.simulation.scan import Chunk
from flockwise.world.state import State

Columns = dict[str, NDArray[np.float64]]

QUANTILE = 0.975  # of a two-sided 95% interval
MIN_GUARD_CHANGE = 1e-3  # of the acceleration limit; a smaller change does not count in guard_fraction
REPEAT_TOLERANCE = 1e-6  # relative; float32 results of one episode differ by less between batch positions
RESERVED_NAMES = (
    *("cost", "cost_ci95", "separation", "median_separation", "min_separation"),
    *("obstacle_clearance", "min_obstacle_clearance", "safe", "safe_fraction"),
)


def compute_interval(samples: ArrayLike) -> float:
    """Return the half-width of the mean's 95% interval, by Student's t; NaN for one sample or its repeats."""
    values = np.asarray(samples, dtype=float)
    if len(values) < 2 or are_repeats(values):
        return math.nan
    return float(stdtrit(len(values) - 1, QUANTILE) * values.std(ddof=1) / math.sqrt(len(values)))


def are_repeats(samples: NDArray[np.float64]) -> bool:
    """Return whether there are several `samples` and they are all equal, up to rounding."""
    return len(samples) > 1 and bool(np.ptp(samples) <= REPEAT_TOLERANCE * np.abs(samples).max())


@dataclass(frozen=True)
class StepMetrics:
    """An observer that returns `[episodes]` by group and name. `explain` adds measures and the spread."""

    explain: bool

    def __call__(self, step: Step) -> dict[tuple[str, str], Tensor]:
        scenario = step.scenario
        state = step.state
        metrics = {("cost", name): values for name, values in step.costs.items()}
        if (separation := scenario.measure_separation(state)) is not None:
            metrics["minimum", "separation"] = separation
        if state.obstacles is not None:
            metrics["minimum", "obstacle_clearance"] = state.clearances.amin(1)
        if scenario.guard:
            unguarded = scenario.world.compute_unguarded_accelerations(
                state, step.output.reshape(step.actions.shape)
            )
            is_changed = (step.actions - unguarded).abs().amax(
                -1
            ) > MIN_GUARD_CHANGE * scenario.max_acceleration
            metrics["guard", "guard_fraction"] = state.mean(is_changed.float())
        if self.explain:
            with pause_working_time():
                metrics |= {("measure", name): values for name, values in scenario.measures(state).items()}
                metrics |= {("spread", name): values for name, values in _measure_spread(state).items()}
        return metrics


class MetricAccumulator:
    """Reduces the `StepMetrics` of one batch over time."""

    def __init__(self, scenario: Task) -> None:
        self.scenario = scenario
        self.step_costs = np.zeros(scenario.steps)
        """[steps]: each step's share of the cost, summed over the episodes."""
        self._groups: dict[str, dict[str, Tensor]] = defaultdict(dict)

    def add(self, chunk: Chunk) -> None:
        """Accumulate the outputs of `chunk`. Chunks must arrive in order."""
        costs = []
        for (group, name), values in chunk.outputs.items():
            totals = self._groups[group]
            if group == "minimum":
                minimum = values.amin(0)
                totals[name] = minimum.minimum(totals[name]) if name in totals else minimum
            else:
                total = values.sum(0, dtype=torch.float64)
                totals[name] = totals[name] + total if name in totals else total
            if group == "cost":
                costs.append(values)
        self.step_costs[chunk.steps.start : chunk.steps.stop] = sum(costs[1:], costs[0]).sum(1).tolist()
        if chunk.steps.start == 0 and self.scenario.guard:
            self._groups["start"]["unpromised_fraction"] = ~self.scenario.world.check_safety_invariant(
                chunk.state
            )
        if chunk.steps.stop == self.scenario.steps:
            self._groups["outcome"] = dict(self.scenario.outcomes(chunk.state))

    def compute_columns(self) -> Columns:
        """Return each figure, [episodes]. A figure that an episode does not have is NaN."""
        scenario = self.scenario
        groups: dict[str, Columns] = defaultdict(dict)
        for group, totals in self._groups.items():
            groups[group] = {name: values.double().cpu().numpy() for name, values in totals.items()}
        self._require_distinct_names(groups)

        def compute_means(group: str) -> Columns:
            return {name: _replace_infinity(total / scenario.steps) for name, total in groups[group].items()}

        columns = {"cost": np.sum(list(groups["cost"].values()), 0), **groups["cost"], **groups["outcome"]}
        columns |= (
            compute_means("guard") | groups["start"] | compute_means("measure") | compute_means("spread")
        )
        minima = groups["minimum"]
        if "separation" in minima:
            # A clearance is float32, and is compared as the scenario compares it.
            min_clearance = np.float32(scenario.safe_distance / 2)
            is_clear = minima.get("obstacle_clearance", np.inf) >= min_clearance
            columns["separation"] = _replace_infinity(minima["separation"])
            columns["safe"] = ((minima["separation"] >= scenario.safe_distance) & is_clear).astype(float)
            if "obstacle_clearance" in minima:
                columns["obstacle_clearance"] = _replace_infinity(minima["obstacle_clearance"])
            if scenario.steps <= scenario.grace_steps:
                columns["safe"][:] = np.nan
        return columns

    def _require_distinct_names(self, groups: dict[str, Columns]) -> None:
        names = [*RESERVED_NAMES, *(name for group in groups.keys() - {"minimum"} for name in groups[group])]
        if list(groups["cost"]) == ["cost"]:  # a cost of one term may have that name
            names.remove("cost")
        if duplicates := [name for name in names if names.count(name) > 1]:
            raise FlockwiseError(
                f"scenario '{self.scenario.name}' has a cost or measure named '{duplicates[0]}', "
                "which is a duplicate or reserved name"
            )


def _measure_spread(state: State) -> dict[str, Tensor]:
    """Return the live agents' number of connected components, and their mean distance to the nearest body."""
    fractions = (1 / state.component_sizes.double()).view_as(state.nearest_distances)
    nearest = {"nearest_distance": state.mean(state.nearest_distances)}
    if state.alive is None:
        return {"components": fractions.sum(1).round(), **nearest}
    component_count = fractions.where(state.alive, 0).sum(1).round()
    return {"components": component_count, **nearest, "alive_fraction": state.alive.float().mean(1)}


def _replace_infinity(values: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.where(np.isinf(values), np.nan, values)
