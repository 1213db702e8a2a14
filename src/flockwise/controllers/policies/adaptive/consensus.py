"""Dynamic average consensus with momentum and delay compensation."""

import torch
from torch import Tensor

from flockwise.controllers.policies.adaptive.links import Links
from flockwise.controllers.policies.adaptive.memory import LocalState, Message
from flockwise.network.inbox import Inbox
from flockwise.ops.scatter import gather


def gather_past_readings(inbox: Inbox, readings: Tensor) -> Tensor:
    """Return [d, links]: the receiver's entry of `readings` [d, history, agents] at each message's step."""
    _, history_length, agent_count = readings.shape
    delays = (inbox.ages[:, 0].long() - 1).clamp(0, history_length - 1)
    return gather(readings.flatten(1), delays * agent_count + inbox.receivers)


def update_estimates(
    links: Links, sent: Message, received: Message, state: LocalState, reading: Tensor, correction: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the next `Message.estimates`, `Message.correction` and `LocalState.momenta`.

    `correction` [d, agents] is added to the second estimate, and to the accumulated correction.
    """
    # To compensate delays, each estimate is taken relative to the agent's reading when it was computed.
    last_reading = state.readings[:, 0]
    velocity_update, reading_update = links.sum_disagreements(
        sent.estimates - last_reading, received.estimates - gather_past_readings(links.inbox, state.readings)
    )
    # An update makes up for half of the last step's loss, but never overshoots the neighbours.
    total_weight = torch.maximum(links.total_weight, 1 - state.lost_fraction / 2)
    # Delay and loss slow the healing. A gain that differs between agents does not move its fixed point.
    healing_gain = (1 + state.delay) * (2 / (1 + state.delivery_ratio)) ** 2
    updates = torch.stack([velocity_update, reading_update + healing_gain * correction, correction])

    # The correction has the gains of the second estimate.
    link_gains, inertias = (
        torch.cat([rows, rows[1:]])[:, None] for rows in (state.link_gains / total_weight, state.inertias)
    )
    updates = link_gains * updates
    momenta = updates.addcmul(inertias, state.momenta + updates)
    return sent.estimates + momenta[:2] + (reading - last_reading), sent.correction + momenta[2], momenta
