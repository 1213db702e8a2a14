"""The inputs of the assigner's networks. They are invariant to rotation, and the same in 2-D and 3-D."""

from typing import NamedTuple

import torch
from torch import Tensor

from flockwise.controllers.policies.assigner.records import TAG_COUNT, Memory, Message
from flockwise.network.inbox import Inbox
from flockwise.world.motion import MIN_SQUARED_DISTANCE, dot_product, squared_norm

MAX_PRIORITY = 32.0
PRIOR_SHARPNESS = 25.0
LINK_HIDDEN_COUNT = 4  # entries of the receiver's recurrent state that each link reads
PAIR_TAG_COUNT = 3  # tags that each pair of a link and a candidate reads
LINK_FEATURE_COUNT = 10 + TAG_COUNT + LINK_HIDDEN_COUNT
PAIR_FEATURE_COUNT = 8 + PAIR_TAG_COUNT
CANDIDATE_FEATURE_COUNT = 12
AGENT_FEATURE_COUNT = 5

# In goal pitches: the distances at which the similarity of two points is 1/2.
COVERING_SCALE = 0.2  # the arrival distance
SAME_GOAL_SCALE = 0.25
ADJACENT_GOAL_SCALE = 0.35
VICINITY_SCALE = 0.7


class Links(NamedTuple):
    """Each link's beacon and message, with the points as offsets from the receiver, [size, links]."""

    offset: Tensor
    bearing: Tensor
    heading: Tensor
    """The sender's direction of motion, which is shorter than 1 near its target."""
    received: Tensor
    message: Message

    @classmethod
    def from_message(cls, message: Message, offset: Tensor, received: Tensor, travel: Tensor) -> "Links":
        """Translate `message`, whose sender may have moved by the distance `travel` since it was sent."""
        heading = compute_heading(message.target)
        origin = offset - travel * heading.detach()
        message = message._replace(target=origin + message.target, vacancy=origin + message.vacancy)
        return cls(offset, offset / compute_length(offset), heading, received, message)


def compute_length(vectors: Tensor) -> Tensor:
    """Return the norms [1, ...] of `vectors` [d, ...], with a finite gradient at zero."""
    return (squared_norm(vectors, 0) + MIN_SQUARED_DISTANCE).sqrt()


def compute_heading(vectors: Tensor) -> Tensor:
    """Return `vectors` [d, ...] scaled to about unit length, or less within `COVERING_SCALE`."""
    return vectors * (squared_norm(vectors, 0) + COVERING_SCALE**2).rsqrt()


def compute_link_features(inbox: Inbox, links: Links, memory: Memory) -> list[Tensor]:
    """Return `LINK_FEATURE_COUNT` features [size, links] of each neighbour and its message."""
    own_heading, own_priority, own_hidden = (
        inbox.own(values, dim=-1)
        for values in (compute_heading(memory.target), memory.priority, memory.hidden[:LINK_HIDDEN_COUNT])
    )
    vacancy_distance = compute_length(links.message.vacancy)
    return [
        links.message.tags,
        links.received,
        _compute_similarity(squared_norm(links.offset, 0), VICINITY_SCALE),
        squared_norm(links.heading, 0),
        dot_product(links.heading, links.bearing),
        dot_product(own_heading, links.bearing),
        dot_product(own_heading, links.heading),
        links.message.priority / MAX_PRIORITY,
        own_priority / MAX_PRIORITY,
        links.received * 2 / (2 + vacancy_distance),
        links.received * dot_product(links.message.vacancy, links.bearing) / vacancy_distance,
        own_hidden,
    ]


def compute_pair_features(inbox: Inbox, links: Links, candidates: Tensor) -> list[Tensor]:
    """Return `PAIR_FEATURE_COUNT` features [size, candidates, links]: how a neighbour competes for a point.

    The first is the neighbour's *occupancy* of the point, which falls from 1 with their distance.
    """
    points = inbox.own(candidates, dim=-1)
    distance = compute_length(points - links.offset[:, None])
    own_distance = inbox.own(compute_length(candidates), dim=-1)
    lead = own_distance - distance  # positive if the neighbour is nearer
    squared_distance = distance.square()
    squared_target_distance = squared_norm(points - links.message.target[:, None], 0)
    occupancy = _compute_similarity(squared_distance, COVERING_SCALE)
    claim = links.received * _compute_similarity(squared_target_distance, SAME_GOAL_SCALE)
    coarse_lead = (2 * lead).tanh()
    return [
        occupancy,
        _compute_similarity(squared_distance, VICINITY_SCALE),
        claim,
        coarse_lead,
        claim * coarse_lead,
        occupancy * (10 * lead).tanh(),
        links.received * _compute_similarity(squared_target_distance, VICINITY_SCALE),
        (4 * (own_distance - compute_length(links.offset))).tanh(),  # an agent at a far point has no link
        claim * links.message.tags[:PAIR_TAG_COUNT, None],
    ]


def compute_vacancy_prior(inbox: Inbox, candidates: Tensor, link_occupancy: Tensor) -> Tensor:
    """Return [1, candidates, agents]: -1 if the agent or a neighbour covers the candidate, and else 1."""
    own_occupancy = _compute_similarity(squared_norm(candidates, 0), COVERING_SCALE)
    occupancy = inbox.largest(link_occupancy.detach(), dim=-1).maximum(own_occupancy.detach())
    return (PRIOR_SHARPNESS * (0.5 - occupancy)).tanh()


def compute_candidate_features(
    candidates: Tensor, memory: Memory, flow: Tensor, velocity: Tensor
) -> list[Tensor]:
    """Return `CANDIDATE_FEATURE_COUNT` features [size, candidates, agents] of `candidates` [d, ..., agents].

    The first candidate is the nearest goal. The last is `memory.vacancy`.
    """
    distance = compute_length(candidates)
    bearing = candidates / distance
    is_reported = torch.cat([torch.zeros_like(distance[:, 1:]), torch.ones_like(distance[:, :1])], 1)

    def compare_with(point: Tensor, scale: float) -> Tensor:
        return _compute_similarity(squared_norm(candidates - point[:, None], 0), scale)

    return [
        _compute_similarity(distance.square(), COVERING_SCALE),
        2 / (1 + distance) - 1,
        (2 * (distance - distance[:, :1])).tanh(),
        is_reported,
        is_reported * (2 / MAX_PRIORITY * memory.priority),
        compare_with(memory.target, SAME_GOAL_SCALE),
        compare_with(candidates[:, 0], ADJACENT_GOAL_SCALE),
        compare_with(memory.vacancy, ADJACENT_GOAL_SCALE),
        dot_product(bearing, compute_heading(memory.vacancy)[:, None]),
        dot_product(bearing, compute_heading(flow)[:, None]),
        dot_product(bearing, velocity[:, None]),
        dot_product(bearing, compute_heading(memory.course)[:, None]),
    ]


def compute_agent_features(
    nearest_goal: Tensor, memory: Memory, flow: Tensor, velocity: Tensor
) -> list[Tensor]:
    """Return `AGENT_FEATURE_COUNT` features [1, agents] of the agent itself."""
    return [
        2 / MAX_PRIORITY * memory.priority,
        squared_norm(velocity, 0),
        squared_norm(compute_heading(flow), 0),
        _compute_similarity(squared_norm(memory.target, 0), SAME_GOAL_SCALE),
        _compute_similarity(squared_norm(nearest_goal, 0), COVERING_SCALE),
    ]


def _compute_similarity(squared_distance: Tensor, scale: float) -> Tensor:
    """Return a kernel that is 1 at distance 0, and 1/2 at the distance `scale`."""
    return scale**2 / (scale**2 + squared_distance)
