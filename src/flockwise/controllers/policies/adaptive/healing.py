"""The correction that makes the mean reading recover from lost messages, reboots and dropouts.

An agent's estimate leaks toward its reading. The agent accumulates this correction and averages it with its
neighbours, which cancels the part that differs between agents. What remains is the error in the component's
mean, so for any positive gains the only fixed point is the mean reading.
"""

import torch
from torch import Tensor

from flockwise.controllers.policies.adaptive.links import Links
from flockwise.controllers.policies.adaptive.memory import LocalState, Message

MIN_HEALING_STEPS = 50  # the leak's time constant in a small swarm
RAMP_TIME_CONSTANTS = 3  # before which the leak would disturb the initial consensus
# The swarm's size divided by that of a component which counts as the whole swarm, minus its dropouts.
MIN_HEALED_SIZE_RATIO = 1.5
MAX_HEALED_SIZE_RATIO = 2.0
RELIABLE_LINK_COUNT = 8  # a lost message matters in inverse proportion to the degree


def count_healing_steps(agent_count: int) -> float:
    """Return the leak's time constant in steps. It grows with the swarm, which then mixes more slowly."""
    return MIN_HEALING_STEPS + agent_count / 2


def compute_healing_ramp(steps: Tensor, agent_count: int) -> Tensor:
    """Return a factor that rises from 0 to 1 with `steps`, as the initial errors decay."""
    return (steps / (RAMP_TIME_CONSTANTS * count_healing_steps(agent_count))).clamp_max(1).square()


def compute_healed_size_ratio(state: LocalState, agent_count: int) -> Tensor:
    """Return the largest size ratio [1, agents] that heals. It allows for one more dropout, and for loss."""
    lossless_ratio = MIN_HEALED_SIZE_RATIO + 1 / agent_count
    return lossless_ratio / state.delivery_ratio.clamp_min(lossless_ratio / MAX_HEALED_SIZE_RATIO)


def compute_correction(
    links: Links, sent: Message, received: Message, state: LocalState, swarm_steps: Tensor, agent_count: int
) -> Tensor:
    """Return this step's correction [d, agents], before the gains. See `Election` for `swarm_steps`."""
    rate = compute_healing_ramp(swarm_steps, agent_count) / count_healing_steps(agent_count)
    delivered_fraction = 1 - links.lost_fraction
    leak = delivered_fraction * rate * (state.readings[:, 0] - sent.estimates[1])
    # At the fixed point, the leak and the disagreement cancel only if every message arrives.
    reliability = delivered_fraction ** (RELIABLE_LINK_COUNT / links.degrees.clamp_min(2))
    # A small component heals slowly, or it would erase what it has learned from earlier neighbours.
    max_ratio = compute_healed_size_ratio(state, agent_count)
    coverage = (max_ratio / torch.maximum(agent_count * sent.mass, max_ratio)) ** 4
    return coverage * reliability * (leak + links.sum_disagreements(sent.correction, received.correction))
