"""An agent's links at one step: their consensus weights and their quality."""

import torch
from torch import Tensor

from flockwise.controllers.policies.adaptive.memory import LocalState
from flockwise.network.inbox import Inbox

AVERAGING_GAIN = 0.8
MIN_AVERAGING_RATE = 0.05  # a time constant of about 20 steps


class Links:
    """The links in `inbox`, with symmetric weights that sum to at most 1 per agent.

    Attributes:
        total_weight: [1, agents]: the sum of the weights of the links that delivered a message.
        degrees: [1, agents]: the number of links, including those whose message was lost.
        delivered_fraction: [1, agents]: the fraction of the links that delivered a message.
        lost_fraction: [1, agents]: the rest, or 0 if the agent expected no message.
        mean_delay: [1, agents]: the mean delay of the links, in steps.
        neighbor_degrees: [1, agents]: the mean degree of the neighbours.
    """

    def __init__(self, inbox: Inbox, has_started: Tensor) -> None:
        self.inbox = inbox
        self.degrees = inbox.degrees.T
        # At its first step an agent does not average, because its neighbours have not heard it.
        is_valid = inbox.received.T * inbox.own(has_started, dim=-1)
        own_degrees = inbox.own(self.degrees.clamp_min(2), dim=-1)
        self._weights = is_valid / torch.maximum(own_degrees, inbox.sender_degrees.T)
        self.total_weight = inbox.total(self._weights, dim=-1)
        link_values = torch.cat([inbox.received.T, inbox.ages.T - 1, inbox.sender_degrees.T])
        means = inbox.total(link_values, dim=-1) / self.degrees.clamp_min(1)
        self.delivered_fraction, self.mean_delay, self.neighbor_degrees = means.split(1)
        self.lost_fraction = (1 - self.delivered_fraction) * (has_started & (self.degrees > 0))

    def sum_disagreements(self, local_values: Tensor, received: Tensor) -> Tensor:
        """Return Σ weight × (`received` [..., links] - `local_values` [..., agents]) for each agent."""
        return self.inbox.total(self._weights * received, dim=-1) - self.total_weight * local_values

    def average_with_neighbors(self, local_values: Tensor, received: Tensor) -> Tensor:
        """Return `local_values` [F, agents] after one consensus step with `received` [F, links]."""
        return local_values + AVERAGING_GAIN * self.sum_disagreements(local_values, received)

    def record_quality(self, state: LocalState) -> LocalState:
        """Return `state` with this step added to its running averages of the link quality."""
        previous = torch.cat([state.delivery_ratio, state.delay])
        samples = torch.cat([self.delivered_fraction, self.mean_delay])
        delivery_ratio, delay = update_running_average(previous, samples, state.steps).split(1)
        started_late = state.started_late.where(state.steps > 0, (self.delivered_fraction > 0).float())
        return state._replace(delivery_ratio=delivery_ratio, delay=delay, started_late=started_late)


def update_running_average(average: Tensor, sample: Tensor, count: Tensor) -> Tensor:
    """Add the `count`th sample: a cumulative mean at first, and later an exponential moving average."""
    return average.lerp(sample, (1 / count).clamp(MIN_AVERAGING_RATE, 1.0))
