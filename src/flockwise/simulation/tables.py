"""Formatting of evaluations as table rows."""

import math
from collections.abc import Sequence

from flockwise.checkpoints.input_files import get_input_files
from flockwise.simulation.evaluation import Evaluation
from flockwise.simulation.metrics import are_repeats

SAFETY_METRICS = ("safe_fraction", "median_separation", "min_separation", "min_obstacle_clearance")
COLLISION_METRICS = ("hit_agent_fraction", "hit_obstacle_fraction")
HEADINGS = {
    "safe_fraction": "safe",
    "median_separation": "median separation (m)",
    "min_separation": "min separation (m)",
    "min_obstacle_clearance": "min clearance (m)",
    "hit_agent_fraction": "hit an agent",
    "hit_obstacle_fraction": "hit an obstacle",
    "success_fraction": "success",
    "arrived_fraction": "arrived",
    "collided_fraction": "collided",
    "at_goal_fraction": "at goal",
    "under_way_fraction": "under way",
    "stuck_fraction": "stuck",
    "longest_wait": "longest wait (s)",
    "throughput": "goals/s",
    "arrival_time": "arrival (s)",
    "guard_fraction": "guard acted",
    "unpromised_fraction": "unsafe start",
    "nearest_distance": "nearest (m)",
}
MAX_DECIMALS = 6


def format_with_interval(mean: float, half_width: float) -> str:
    """Return e.g. `0.131 ± 0.004`: three significant digits, or more if `half_width` would round to 0."""
    decimals = min(MAX_DECIMALS, max(0, 2 - math.floor(math.log10(abs(mean))))) if mean else 0
    while decimals < MAX_DECIMALS and half_width > 0 and not round(half_width, decimals):
        decimals += 1
    return f"{mean:.{decimals}f}" + ("" if math.isnan(half_width) else f" ± {half_width:.{decimals}f}")


def describe_evaluation(evaluation: Evaluation) -> str:
    """Return the title of a table: the scenario, its speed limit, and what the intervals cover."""
    scenario = evaluation.scenario
    title = f"{scenario.name}, {scenario.agents:,} agents in {scenario.dimensions}-D"
    if files := get_input_files(scenario):
        title += f" from {', '.join(files.values())}"
    if scenario.max_speed and scenario.limit == "axis":
        diagonal_speed = scenario.max_speed * math.sqrt(scenario.dimensions)
        title += f", at most {scenario.max_speed:g} m/s on each axis ({diagonal_speed:.3g} m/s diagonally)"
    episode_count = len(evaluation.numbers)
    if episode_count == 1:
        return f"{title}: 1 test episode"
    if are_repeats(evaluation.per_episode["cost"]):
        return f"{title}: one episode repeated {episode_count:,} times, since nothing random affects it"
    return f"{title}: {episode_count:,} test episodes, with 95% intervals"


def format_rows(evaluations: Sequence[Evaluation], brief: bool = False) -> list[dict[str, str]]:
    """Return cells by heading for each evaluation. `brief` keeps only cost, safety and success."""
    rows = []
    has_collisions = any(evaluation.figures().get("collided_fraction") for evaluation in evaluations)
    for evaluation in evaluations:
        figures = evaluation.figures()
        if not has_collisions:
            figures = {name: value for name, value in figures.items() if name not in COLLISION_METRICS}
        row = {
            "controller": evaluation.controller,
            "cost": format_with_interval(evaluation.cost, evaluation.cost_ci95),
        }
        other_names = [name for name in figures if name not in (*SAFETY_METRICS, "cost", "cost_ci95")]
        if brief:
            scenario = evaluation.scenario
            other_names = [
                name for name in other_names if name in (*scenario.requirements, *scenario.weights)
            ]
        for name in [*(name for name in SAFETY_METRICS if name in figures), *other_names]:
            format_spec = ".1%" if name.endswith("_fraction") else ".3g"
            heading = HEADINGS.get(name, name.replace("_", " "))
            row[heading] = "–" if math.isnan(figures[name]) else format(figures[name], format_spec)
        rows.append(row)
    return rows
