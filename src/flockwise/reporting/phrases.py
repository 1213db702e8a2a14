"""Phrases for the report's text whose wording depends on the measured values."""

import math

import numpy as np
from scipy.stats import binomtest

from flockwise.simulation.evaluation import Evaluation
from flockwise.simulation.metrics import QUANTILE, compute_interval
from flockwise.simulation.tables import format_with_interval

ACTION_TOLERANCE = 0.01  # m/s²; a smaller mean change is rounding error, amplified by the closed loop


def format_cost(result: Evaluation) -> str:
    """Return the mean cost of `result` with its 95% interval, such as "0.131 ± 0.004"."""
    return format_with_interval(result.cost, result.cost_ci95)


def compare_costs(result: Evaluation, reference: Evaluation) -> int:
    """Return the sign of the paired cost difference `result` - `reference`, or 0 if it is not significant."""
    differences = result.per_episode["cost"] - reference.per_episode["cost"]
    is_significant = abs(differences.mean()) > compute_interval(differences)
    return int(np.sign(differences.mean())) if is_significant else 0


def describe_cost_difference(result: Evaluation, reference: Evaluation, reference_name: str) -> str:
    """Return the cost of `result` relative to `reference`, such as "12.0% less than consensus"."""
    if not (sign := compare_costs(result, reference)):
        return f"the same, within the noise, as {reference_name}"
    if (ratio := result.cost / reference.cost) >= 2:
        return f"{ratio:.3g} times as much as {reference_name}"
    return f"{abs(ratio - 1):.1%} {'more' if sign > 0 else 'less'} than {reference_name}"


def describe_safety(result: Evaluation) -> str:
    """Return the safe fraction of `result` as a clause, such as "is safe in 31% of the simulations"."""
    fraction = result.figures()["safe_fraction"]
    if math.isnan(fraction):
        return "has no safety figure in so short a run"
    return f"is safe in {fraction:.0%} of the simulations"


def describe_safety_difference(result: Evaluation, reference: Evaluation, reference_name: str) -> str:
    """Return the safety of `result` relative to `reference`, such as "is safer than X (31% against 20%)"."""
    safe, reference_safe = result.per_episode["safe"], reference.per_episode["safe"]
    differences = safe - reference_safe
    if np.isnan(differences).any():
        return describe_safety(result)
    if not differences.mean():
        return f"is safe as often as {reference_name} ({safe.mean():.0%})"
    relation = "safer" if differences.mean() > 0 else "less safe"
    # McNemar's exact test, on the episodes in which exactly one of the two is safe.
    p_value = binomtest(np.count_nonzero(differences > 0), np.count_nonzero(differences)).pvalue
    caveat = ", which is within the noise" if p_value > 2 * (1 - QUANTILE) else ""
    fractions = f"{safe.mean():.0%} against {reference_safe.mean():.0%}"
    return f"is {relation} than {reference_name} ({fractions}{caveat})"


def describe_action_change(mean_change: float) -> str:
    """Return a clause for `mean_change`, the mean change of an action in m/s²."""
    if mean_change < ACTION_TOLERANCE:
        return "leaves the actions as they were"
    return f"changes them by {mean_change:.2g} m/s²"
