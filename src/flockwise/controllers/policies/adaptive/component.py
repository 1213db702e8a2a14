"""The size of an agent's connected component, estimated without agent IDs.

Each component elects one leader, and averages the indicator "I am the leader". The mean, called the *mass*,
is 1 / size. Both parts forget: a leader must renew its term, and the mass leaks toward the indicator. So the
estimate recovers when components split or merge, when the leader fails, and from lost messages.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from flockwise.controllers.policies.adaptive.links import Links
from flockwise.controllers.policies.adaptive.memory import LocalState, Message
from flockwise.network.inbox import Inbox

TERM_STEPS_PER_ROOT_AGENT = 3  # a term must outlast a message's transit across the swarm
MASS_STEPS_PER_AGENT = 4  # the leak's time constant; a faster leak concentrates the mass at the leader
FULL_RATE_HISTORY_STEPS = 4  # a longer history of readings allows longer delays, which slow the mass
KEYS_PER_TERM = 2


class Election(NamedTuple):
    """An agent's view of the election. Each field is [1, agents]."""

    key: Tensor
    """The highest key heard: `KEYS_PER_TERM` × the term, + `has_delayed_link`, + a fraction."""
    is_leader: Tensor
    term_steps: Tensor
    """The number of steps since the agent learned of the current term."""
    swarm_steps: Tensor
    """The approximate number of steps since the first agent started. It survives a reboot."""

    @property
    def has_delayed_link(self) -> Tensor:
        """1 once any link in the component has had a delay. An agent cannot observe its outgoing delays."""
        return self.key.floor() - KEYS_PER_TERM * _get_term(self.key)


def update_election(
    inbox: Inbox, sent: Message, received: Message, state: LocalState, tie_breaker: Tensor, agent_count: int
) -> Election:
    """Adopt the highest key, or claim the leadership with a higher one.

    A leader starts a new term when its term expires, and any other agent after twice as long. `tie_breaker`
    [1, agents] is in [0, 1), and decides between simultaneous claims.
    """
    highest_key = torch.maximum(sent.key, inbox.largest(received.key, dim=-1))
    term = _get_term(highest_key)
    is_leader = state.is_leader * (highest_key == sent.key)
    term_steps = (state.term_steps + 1) * (term == _get_term(sent.key))
    term_length = TERM_STEPS_PER_ROOT_AGENT * math.sqrt(agent_count) * (1 + state.delay)
    is_expired = (term_steps > (2 - is_leader) * term_length) | (term == 0)
    has_delayed_link = (highest_key - KEYS_PER_TERM * term >= 1) | (state.delay > 0)
    rank = KEYS_PER_TERM * (term + is_expired) + has_delayed_link
    is_claiming = rank > highest_key
    key = (rank + tie_breaker).where(is_claiming, highest_key)
    return Election(
        key, torch.maximum(is_leader, is_claiming.float()), term_steps * ~is_expired, term * term_length
    )


def update_mass(
    links: Links, sent: Message, received: Message, state: LocalState, election: Election, agent_count: int
) -> tuple[Tensor, Tensor]:
    """Return the next mass and its momentum, each [1, agents]."""
    inbox = links.inbox
    # In the first term, every agent starts as a leader. Discarding the mass of those that lose is much faster
    # than the leak, but later it would empty a component that touches another only briefly.
    is_first_term = _get_term(election.key) == 1
    is_discarded = (is_first_term | (state.delivery_ratio == 0)) & (election.key != sent.key)
    mass = election.is_leader.where(is_discarded, sent.mass)
    is_counted = inbox.own(~is_first_term, dim=-1) | (received.key == inbox.own(election.key, dim=-1))
    update = links.average_with_neighbors(mass, received.mass * is_counted) - mass
    momentum = update.addcmul(state.inertias[1:].detach(), state.mass_momentum * ~is_discarded + update)
    leak = (election.is_leader - mass) / (MASS_STEPS_PER_AGENT * agent_count)
    # Mass in transit is missing from the agents. Where a delay can span many steps, the whole component takes
    # smaller steps, since gains that differ between agents would not conserve the mass.
    delayed_rate = min(1, FULL_RATE_HISTORY_STEPS / state.readings.shape[1])
    rate = 1 - (1 - delayed_rate) * election.has_delayed_link
    return (mass + rate * (momentum + leak)).clamp(-1, 1), momentum


def _get_term(key: Tensor) -> Tensor:
    return (key / KEYS_PER_TERM).floor()
