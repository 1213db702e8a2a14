"""The network's inputs: of order 1 and bounded, so that long episodes stay in the training distribution."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from flockwise.controllers.policies.adaptive_v1.estimators import Reception
from flockwise.scenarios.task import Task

FEATURE_COUNT = 22
MIN_SQUARED_NORM = 1e-3  # (m/s)²; a floor added to squared norms
MIN_SIZE_RATIO = 0.02  # a floor added to ratios of swarm size to component size
LOG_SCALE = 3.0
MAX_LOG_FEATURE = 1.5
TYPICAL_AGENTS = 50
MAX_FEATURE_AGENTS = 1000
TYPICAL_SAMPLE_TIME = 0.05  # s
CLOCK_HALF_STEPS = (2.0, 30.0)  # each defines a clock feature that decays from 1, and is 0.5 at that step
AGENTS_AVERAGED_PER_STEP = 2  # the approximate growth of an average, until it covers the component
MISMATCH_THRESHOLD = 4.0  # times the expected squared gap between the two estimates
MAX_MISMATCH = 6.0


class SquaredNorms(NamedTuple):
    """An agent's squared norms at one step, [1, agents] each."""

    velocity_error: Tensor
    """The agent's first velocity minus `first_mean`."""
    reading_error: Tensor
    """The agent's reading minus the mean reading."""
    velocity_momentum: Tensor
    reading_momentum: Tensor
    gap: Tensor
    """The difference between the two estimates."""
    first_mean: Tensor
    """The mean first velocity."""
    first_velocity: Tensor


class Statistics(NamedTuple):
    """Averages over nearby agents and recent steps, [1, agents] each."""

    velocity_variance: Tensor
    reading_variance: Tensor
    reading_momentum: Tensor
    """The squared norm of the mean reading's momentum."""
    inverse_degree: Tensor
    """1 / (1 + degree)."""
    at_rest: Tensor
    """The fraction of agents that started at rest."""
    started_late: Tensor
    """The fraction that started after others. The reference has changed since their velocities were set."""

    @staticmethod
    def create_sample(squared_norms: SquaredNorms, degrees: Tensor, started_late: Tensor) -> "Statistics":
        """Return the agent's own sample of each statistic."""
        at_rest = MIN_SQUARED_NORM / (squared_norms.first_velocity + MIN_SQUARED_NORM)
        errors = squared_norms.velocity_error, squared_norms.reading_error
        return Statistics(*errors, squared_norms.reading_momentum, 1 / (1 + degrees), at_rest, started_late)


def compute_features(
    scenario: Task,
    squared_norms: SquaredNorms,
    statistics: Statistics,
    mass: Tensor,
    degrees: Tensor,
    reception: Reception,
    steps: Tensor,
) -> Tensor:
    """Return the features [FEATURE_COUNT, agents].

    The first three are evidence against the velocity-based estimate: mismatch, start at rest, late start.
    """
    # If the swarm started at the reference velocity, the gap shrinks with the number of agents averaged.
    variance = statistics.velocity_variance + statistics.reading_variance
    expected_gap = variance * (mass + 1 / (AGENTS_AVERAGED_PER_STEP * steps)) + MIN_SQUARED_NORM
    excess = (squared_norms.gap / (MISMATCH_THRESHOLD * expected_gap)).clamp_min(1).log()
    # An isolated agent has mass 1, and no variance to compare the gap with.
    mismatch = (excess * (1 - mass).clamp_min(0)).clamp_max(MAX_MISMATCH)

    averaged = [statistics.velocity_variance, statistics.reading_variance, statistics.reading_momentum]
    momenta = [squared_norms.velocity_momentum, squared_norms.reading_momentum]
    squares = torch.cat(
        [*averaged, *momenta, squared_norms.gap, squared_norms.first_mean, squared_norms.first_velocity]
    )
    # The mass is 1 / the size of the component.
    sizes = torch.cat([scenario.agents * mass, TYPICAL_AGENTS * mass])
    logs = (torch.cat([squares + MIN_SQUARED_NORM, sizes + MIN_SIZE_RATIO]).log() / LOG_SCALE).clamp_max(
        MAX_LOG_FEATURE
    )

    clocks = [half_steps / (half_steps + steps) for half_steps in CLOCK_HALF_STEPS]
    link_quality = [reception.delivery_ratio, 1 / (1 + reception.delay)]
    fractions = torch.cat(
        [2 * statistics.inverse_degree, 2 / (1 + degrees), statistics.started_late, *link_quality, *clocks]
    )
    ratios = (
        min(scenario.agents, MAX_FEATURE_AGENTS) / TYPICAL_AGENTS,
        scenario.sample_time / TYPICAL_SAMPLE_TIME,
    )
    settings = [torch.full_like(steps, math.log(ratio) / 2) for ratio in ratios]
    velocity_penalties = [mismatch, statistics.at_rest, mismatch * statistics.started_late]
    return torch.cat([*velocity_penalties, logs, 2 * fractions - 1, *settings])
