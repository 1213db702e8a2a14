"""Distributed estimators of swarm properties, without learned weights.

None of them is differentiated. Each moves a value only toward the neighbours' values, so it stays bounded
under any message loss or delay.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from flockwise.controllers.policies.adaptive.links import update_running_average
from flockwise.network.inbox import Inbox

CONSENSUS_GAIN = 0.6  # the fraction of the weighted disagreement that one step removes
DELAY_DECAY = 0.97  # the factor per step or hop


class ComponentSizeEstimate(NamedTuple):
    """An estimate of the size of the agent's connected component. Each field is [1, agents].

    Every agent starts with unit mass and its own key. It adopts the highest key that it receives, and then
    discards its mass. The one remaining unit diffuses until each agent has 1 / size.
    """

    key: Tensor
    mass: Tensor


def estimate_component_size(
    inbox: Inbox, weights: Tensor, local_values: ComponentSizeEstimate, received: ComponentSizeEstimate
) -> ComponentSizeEstimate:
    """Return the next estimate from the agent's `local_values` and the `received` estimates.

    `weights` [1, links] are symmetric, sum to at most 1 per agent, and are 0 for links to ignore.
    """
    key = torch.maximum(local_values.key, inbox.largest(received.key * (weights > 0), dim=-1))
    mass = local_values.mass * (local_values.key == key)
    sender_mass = received.mass * (received.key == inbox.own(key, dim=-1))
    return ComponentSizeEstimate(key, apply_consensus_step(inbox, weights, mass, sender_mass))


def apply_consensus_step(inbox: Inbox, weights: Tensor, local_values: Tensor, received: Tensor) -> Tensor:
    """Return `local_values` [F, agents] after one consensus step with the `received` values [F, links]."""
    return local_values + CONSENSUS_GAIN * inbox.total(
        weights * (received - inbox.own(local_values, dim=-1)), dim=-1
    )


class Reception(NamedTuple):
    """The recent link quality. Each field is [1, agents]."""

    delivery_ratio: Tensor
    """The fraction of the agent's incoming messages that arrived."""
    delay: Tensor
    """The longest delay on any nearby link, in steps. An agent cannot observe its outgoing delays itself."""


def update_reception(
    inbox: Inbox, valid: Tensor, previous: Reception, received_delay: Tensor, count: Tensor
) -> Reception:
    """Return the next `Reception`.

    `valid` [1, links] is 1 for the messages that arrived; `count` is the number of steps since the first.
    """
    delivery_ratio = inbox.total(valid, dim=-1) / inbox.degrees.T.clamp_min(1)
    observed_delay = inbox.largest(torch.maximum(inbox.ages.T - 1, DELAY_DECAY * received_delay), dim=-1)
    delay = torch.maximum(observed_delay, DELAY_DECAY * previous.delay)
    return Reception(update_running_average(previous.delivery_ratio, delivery_ratio, count), delay)
