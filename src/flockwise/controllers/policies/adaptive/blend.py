"""The minimum-variance blend of the adaptive agent's two estimates."""

import torch
from torch import Tensor

from flockwise.controllers.policies.adaptive.evidence import Evidence
from flockwise.controllers.policies.adaptive.gates import Gates
from flockwise.controllers.policies.adaptive.healing import (
    MAX_HEALED_SIZE_RATIO,
    compute_healed_size_ratio,
    compute_healing_ramp,
)
from flockwise.controllers.policies.adaptive.memory import LocalState
from flockwise.scenarios.task import Task

REJECTION_SLOPE = 3  # the log-odds of a bias, per unit of the logarithm of `Evidence.mismatch`
REST_LOG_ODDS = 6
MIN_REJECTION = -12  # so that a large mismatch counts as a bias, whatever the network outputs
MIN_CONVERGED_SIZE_RATIO = 0.3  # lost messages can remove the rest of the mass


def compute_target(
    scenario: Task, estimates: Tensor, first_mean: Tensor, state: LocalState, evidence: Evidence, gates: Gates
) -> Tensor:
    """Return the velocity [d, agents] to steer toward."""
    # A mean first velocity that is small relative to the variance is partly sampling noise.
    noise_ratio = evidence.variances[:1] * evidence.inverse_count / (1 + evidence.first_mean)
    shrinkage = (gates.shrinkage + noise_ratio.log()).sigmoid()
    velocity_estimate, reading_estimate = estimates + gates.leads[:, None] * state.momenta[:2]
    velocity_estimate = velocity_estimate - shrinkage * first_mean
    return velocity_estimate.lerp(reading_estimate, compute_blend(scenario, state, evidence, gates))


def compute_blend(scenario: Task, state: LocalState, evidence: Evidence, gates: Gates) -> Tensor:
    """Return the weight [1, agents] of the reading-based estimate. It tends to 1 in a connected swarm.

    Of N agents, let m be averaged. With variances V of the first velocities and R of the readings, the two
    estimates have the uncorrelated errors V / m + R / N and R (1 / m - 1 / N).
    """
    velocity_variance, reading_variance = evidence.variances.split(1)
    sampling_scale, lateness_scale, size_scale, mixing_scale = gates.variance_scales.exp().split(1)
    # The first velocities are biased if the swarm started at rest, or if the reference moved between starts.
    bias_evidence = REJECTION_SLOPE * evidence.mismatch.log() + REST_LOG_ODDS * evidence.started_at_rest
    bias_probability = (gates.rejection.clamp_min(MIN_REJECTION) + bias_evidence).sigmoid()
    velocity_error = (
        sampling_scale * velocity_variance * evidence.inverse_count
        + reading_variance / scenario.agents
        + lateness_scale * scenario.sample_time * state.started_late
        + bias_probability * evidence.gap
    )
    # In the long run, a component that heals counts as the whole swarm, whatever the network outputs.
    settled = compute_healing_ramp(state.steps, scenario.agents)
    min_tolerance = 1 + settled * (compute_healed_size_ratio(state, scenario.agents) - 1)
    tolerance = min_tolerance + (MAX_HEALED_SIZE_RATIO - min_tolerance) * gates.size_tolerance.sigmoid()
    # A component cannot exceed the swarm, so a ratio far below 1 means that the mass has not converged.
    size_ratio = torch.maximum(
        evidence.size_ratio / tolerance, MIN_CONVERGED_SIZE_RATIO / evidence.size_ratio
    )
    reading_error = reading_variance * (
        size_scale * (size_ratio - 1).relu() / scenario.agents + mixing_scale * evidence.unmixed_fraction
    )
    return velocity_error / (velocity_error + reading_error)
