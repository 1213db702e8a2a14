"""Cached evaluations on the test episodes that the docs report, and their formatting."""

from functools import cache
from typing import Any

import numpy as np

import flockwise as fw
from flockwise.config.registry import SCENARIOS
from flockwise.simulation.metrics import compute_interval
from flockwise.simulation.tables import format_with_interval

TEST_SEED = 1  # the test at the end of a training uses seed 0
EPISODE_COUNT = 1000
REDUCED_EPISODE_COUNT = 300
LAB_SCENARIOS = ("static", "mobile", "collision")
CONSENSUS_BASELINES = ("consensus", "reading_consensus")


def load_controller(source: str, scenario: fw.Task) -> fw.Controller:
    """Return the controller for `source`: a classical controller's name, or a checkpoint with a scheme."""
    return fw.load_policy(source, scenario) if ":" in source else fw.classical(source, scenario)


def evaluate_source(
    source: str, scenario_name: str, episode_count: int = EPISODE_COUNT, **settings: Any
) -> fw.Evaluation:
    """Return the cached evaluation of the controller `source` in `scenario_name` with `settings`."""
    return _evaluate_cached(source, SCENARIOS.build({"name": scenario_name, **settings}), episode_count)


@cache
def _evaluate_cached(source: str, scenario: fw.Task, episode_count: int) -> fw.Evaluation:
    return fw.evaluate(load_controller(source, scenario), episode_count, TEST_SEED)


def format_cost_ratio(evaluation: fw.Evaluation, baseline: fw.Evaluation) -> str:
    """Return the cost ratio of `evaluation` to `baseline`, with a paired interval."""
    return format_ratio(evaluation.per_episode["cost"], baseline.per_episode["cost"])


def format_ratio(samples: np.ndarray, baseline_samples: np.ndarray) -> str:
    """Return the ratio of the means of paired samples, with its interval."""
    return format_with_interval(*compute_ratio(samples, baseline_samples))


def compute_ratio(samples: np.ndarray, baseline_samples: np.ndarray) -> tuple[float, float]:
    """Return the ratio of the means of paired samples, and its interval's half-width by the delta method."""
    baseline_mean = baseline_samples.mean()
    ratio = samples.mean() / baseline_mean
    return ratio, compute_interval(samples - ratio * baseline_samples) / baseline_mean
