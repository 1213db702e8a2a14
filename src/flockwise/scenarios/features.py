"""The input features of learned policies: a task's observations, and aggregates of neighbours' beacons."""

from collections.abc import Callable

import torch
from torch import Tensor

from flockwise.network.inbox import Inbox
from flockwise.network.neighborhood import Neighborhood
from flockwise.world.motion import MIN_SQUARED_DISTANCE, squared_norm
from flockwise.world.state import Observation

MASS_UNIT = 10.0  # metres; brings the sum of offsets to the scale of velocities, so tanh does not saturate
PROXIMITY_UNIT = 0.1  # metres; the same for the inverse offsets


def _sum_repulsion(inbox: Inbox, power: int) -> Tensor:
    """Return the sum over neighbours j of (p_i - p_j) / distance ** power."""
    inverse_squares = 1 / squared_norm(inbox.offsets).clamp_min(MIN_SQUARED_DISTANCE)
    return -inbox.total(inbox.offsets * inverse_squares ** (power // 2))


def _compute_proximity(neighborhood: Neighborhood, offsets: Tensor) -> Tensor:
    """Return a weighted mean of offset / distance², dominated by near points and small if all are far."""
    inverse_squares = 1 / squared_norm(offsets).clamp_min(MIN_SQUARED_DISTANCE)
    weights = inverse_squares**2
    return (
        PROXIMITY_UNIT
        * neighborhood.total(weights * inverse_squares * offsets)
        / (1 + neighborhood.total(weights))
    )


OFFSET_FEATURES: dict[str, Callable[[Inbox], Tensor]] = {
    "mass": lambda inbox: inbox.total(inbox.offsets) / -MASS_UNIT,
    "inverse_quartic": lambda inbox: _sum_repulsion(inbox, 4),
    "inverse_square": lambda inbox: _sum_repulsion(inbox, 2),
}
NEIGHBOUR_FEATURES = OFFSET_FEATURES | {
    "velocity_difference": lambda inbox: -inbox.total(inbox.relative_velocities),
    "crowd": lambda inbox: _compute_proximity(inbox, inbox.offsets),
}
AGGREGATED_INPUTS = (*NEIGHBOUR_FEATURES, "obstacles")
"""The inputs that are aggregated here, rather than returned by `observe`."""


def compute_feature(name: str, observation: Observation, inbox: Inbox) -> Tensor:
    """Return the input feature `name`, from `observation` or aggregated over `inbox`, as [size, agents]."""
    if name == "obstacles":
        return _compute_proximity(observation.obstacles, observation.obstacles.offsets).T
    values = NEIGHBOUR_FEATURES[name](inbox) if name in NEIGHBOUR_FEATURES else getattr(observation, name)
    return values.T


def features(inputs: tuple[str, ...], observation: Observation, inbox: Inbox) -> Tensor:
    """Concatenate the input features of a policy.

    Args:
        inputs: The feature names. Each is a key of `Task.observe`, or one of the aggregates `mass`,
            `inverse_square`, `inverse_quartic`, `velocity_difference`, `crowd` and `obstacles`.
        observation: The agents' observations.
        inbox: The agents' incoming links.

    Returns:
        The features in the order of `inputs`, of shape `[agents, scenario.input_size(inputs)]`.

    Raises:
        FlockwiseError: If an aggregate needs a quantity that the scenario's `beacon` does not include.
    """
    return torch.cat([compute_feature(name, observation, inbox) for name in inputs]).T
