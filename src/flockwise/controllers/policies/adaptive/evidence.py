"""An agent's measurements of the errors of its two estimates. None of them is differentiated."""

from typing import NamedTuple

import torch
from torch import Tensor

from flockwise.controllers.policies.adaptive.links import update_running_average
from flockwise.controllers.policies.adaptive.memory import LocalState
from flockwise.world.motion import squared_norm

MIN_SQUARED_NORM = 1e-4  # (m/s)²
MAX_VARIANCE = 100.0  # (m/s)²; an oscillation must not look small because it has raised the variance
MIN_SIZE_RATIO = 0.03
# The variances that an agent without neighbours assumes.
MAX_PRIOR_VARIANCE = 10.0  # (m/s)², of the readings
PRIOR_VARIANCE_RATIO = 0.1  # of the velocities to the readings


class Evidence(NamedTuple):
    """The measurements, [1, agents] each unless stated. Those of vectors are positive squared norms."""

    variances: Tensor
    """[2, agents]: `Message.variances`."""
    gap: Tensor
    """The difference between the two estimates."""
    first_mean: Tensor
    """The mean first velocity."""
    velocity_error: Tensor
    """The agent's first velocity minus the mean."""
    relative_momenta: Tensor
    """[2, agents]: the momentum of each estimate, divided by its variance."""
    size_ratio: Tensor
    """The swarm's size divided by the component's."""
    unmixed_fraction: Tensor
    """The approximate fraction of an initial value's variance that consensus has yet to remove."""
    inverse_count: Tensor
    """1 / the approximate number of agents that an estimate averages."""
    mismatch: Tensor
    """`gap` divided by its expected value in a swarm that started at the reference velocity."""
    started_at_rest: Tensor


def compute_first_mean(estimates: Tensor, state: LocalState) -> Tensor:
    """Return the mean first velocity [d, agents]: the first estimate, minus the change of the reading."""
    return estimates[0] - (state.readings[:, 0] - state.first_reading)


def collect_evidence(
    estimates: Tensor,
    first_mean: Tensor,
    mass: Tensor,
    variances: Tensor,
    state: LocalState,
    agent_count: int,
) -> Evidence:
    """Return the measurements of an agent with the updated `estimates`, `mass` and `state`.

    `variances` [2, agents] are the neighbourhood's previous ones, to which the agent adds its own sample.
    """
    vectors = [
        estimates[1] - estimates[0],
        first_mean,
        state.first_velocity,
        state.first_velocity - first_mean,
        state.readings[:, 0] - estimates[1],
        *state.momenta[:2],
    ]
    squared_norms = squared_norm(torch.stack(vectors).detach(), 1)[:, 0] + MIN_SQUARED_NORM
    gap, first_mean, first_velocity, errors, momenta = squared_norms.split([1, 1, 1, 2, 2])
    # An agent without neighbours has mass 1 and no errors, so the gap is its only sample.
    prior = gap.clamp_max(MAX_PRIOR_VARIANCE) * mass.clamp_max(1) ** 4
    samples = errors + torch.cat([PRIOR_VARIANCE_RATIO * prior, prior])
    # Early samples are too small, so the average favours later ones.
    variances = update_running_average(variances, samples, state.steps / 2)
    size_ratio = (agent_count * mass).clamp_min(MIN_SIZE_RATIO)
    unmixed_fraction = agent_count / (state.steps * (agent_count + state.steps))
    inverse_count = size_ratio.clamp_min(1) / agent_count + unmixed_fraction
    return Evidence(
        variances,
        gap,
        first_mean,
        errors[:1],
        momenta / variances.clamp_max(MAX_VARIANCE),
        size_ratio,
        unmixed_fraction,
        inverse_count,
        mismatch=gap / (variances.sum(0, keepdim=True) * inverse_count),
        started_at_rest=MIN_SQUARED_NORM / first_velocity,
    )
