"""The report's phrases that depend on measured values."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

from flockwise.reporting.phrases import describe_cost_difference, describe_safety_difference, format_cost


def create_evaluation_stub(costs):
    return SimpleNamespace(cost=costs.mean(), per_episode={"cost": costs})


@pytest.mark.parametrize(
    ("cost", "half_width", "expected"),
    [(0.13149, 0.0042, "0.131 ± 0.004"), (1.0452, 0.0021, "1.045 ± 0.002"), (149.2, math.nan, "149")],
)
def test_formatted_interval_does_not_round_to_zero(cost, half_width, expected):
    assert format_cost(SimpleNamespace(cost=cost, cost_ci95=half_width)) == expected


@pytest.mark.parametrize(
    ("offset", "expected"),
    [
        (-1.0, "10.0% less than baseline"),
        (0.1, "the same, within the noise, as baseline"),
        (1.0, "10.0% more than baseline"),
        (15.0, "2.5 times as much as baseline"),
    ],
)
def test_cost_phrase_reflects_paired_difference(offset, expected):
    reference_costs = np.linspace(1, 19, 20)  # their unpaired interval is ± 2.6
    noise = np.resize([1.0, -1.0], 20)  # its interval is ± 0.48
    result = create_evaluation_stub(reference_costs + noise + offset)
    assert describe_cost_difference(result, create_evaluation_stub(reference_costs), "baseline") == expected


@pytest.mark.parametrize(
    ("safe_count", "expected"),
    [
        (31, "is safer than baseline (31% against 20%)"),
        (22, "is safer than baseline (22% against 20%, which is within the noise)"),
        (20, "is safe as often as baseline (20%)"),
        (5, "is less safe than baseline (5% against 20%)"),
    ],
)
def test_safety_phrase_reflects_paired_difference(safe_count, expected):
    result, reference = (
        SimpleNamespace(per_episode={"safe": 1.0 * (np.arange(100) < count)}) for count in (safe_count, 20)
    )
    assert describe_safety_difference(result, reference, "baseline") == expected
