"""Right of way on routes, after PIBT (Okumura et al.). None of this is differentiated.

- *Priority.* An agent claims the next part of its route, with a priority that grows with its time under way
  and its depth in a one-lane passage. So the agent nearer to the entrance backs out, and a queue follows its
  leader through. An agent at its goal has priority 0.
- *Inheritance.* An agent on a higher claim inherits that priority, moves aside or back, and claims that path.
- *Backtracking.* An agent that cannot evade takes the priority itself.
- *Swap.* An agent that has pushed another past its own goal in a lane continues
  to the next junction, and lets the other enter first.

Lengths are in agent diameters, and times in multiples of the time to travel one. Agents are on the last axis.
"""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from flockwise.controllers.policies.navigator.claims import Claims
from flockwise.controllers.policies.navigator.clearance import ClearanceScan
from flockwise.controllers.policies.navigator.evasion import choose_evasion
from flockwise.network.inbox import Inbox
from flockwise.scenarios.navigation import Navigation
from flockwise.world.motion import dot_product, normalize_vectors, squared_norm
from flockwise.world.state import Observation

PARKED_DISTANCE = 0.8  # the remaining route length below which an agent is at its goal
MIN_HEADING_DISTANCE = 1.5  # nearer to the goal, `heading` keeps the direction of arrival
SLOW_SPEED = 0.5  # of `max_speed`

# The terms of a priority.
HASH_WEIGHTS = (0.37, 0.71, 0.53)  # per axis
MAX_DEPTH = 9.0
DEPTH_DECAY_RATE = 2.5  # outside a lane
AGE_RATE = 0.06
MAX_AGE = 1.3
BOOST_RATE = 0.06  # while an agent is slow
BOOST_DECAY_RATE = 0.35  # while it progresses outside a lane
BACKTRACK_TIMEOUT = 5.0
BACKTRACK_BOOST = 2.4
INHERITANCE_DECREMENT = 0.16
FADE_DECREMENT = 0.015  # per step

CLAIM_RADIUS = 1.08
CONFLICT_DISTANCE = 0.78
CONFLICT_GROWTH_RATE = 0.26  # while an agent is blocked on a claim
CLAIM_LENGTH = 2.7  # of an evasion

PROGRESS_WEIGHT = 0.5  # in the choice of an evasion, outside a lane
CONTINUITY_WEIGHT = 0.135

MIN_SWAP_DEPTH = 0.4
SWAP_START_TIME = 4.0  # in which an agent may be slow
SWAP_WAIT_TIME = 7.0
SWAP_TIME = 8.5  # from the end of the lane, including the wait


class RightOfWay(NamedTuple):
    """An agent's memory: two vectors [d, agents], and scalars [1, agents]."""

    heading: Tensor
    """The direction of the route; at the goal, the direction of arrival."""
    evasion: Tensor
    """The direction in which the agent yields, or zero."""
    tie_break: Tensor
    """From 0 to 1: a hash of the offset to the goal at the first step."""
    age: Tensor
    """The time since the agent was at its goal."""
    depth: Tensor
    """The distance that the agent has advanced in a lane."""
    boost: Tensor
    """The priority gained by waiting and backtracking."""
    inherited_priority: Tensor
    blocked_time: Tensor
    """The time for which the agent has been on a higher claim without moving."""
    swap_time: Tensor
    """The time left in a swap: the agent exits the lane above `SWAP_WAIT_TIME`, and waits below it."""
    is_yielding: Tensor

    @classmethod
    def get_sizes(cls, dimensions: int) -> list[int]:
        """Return the number of floats in each field."""
        return [dimensions] * 2 + [1] * (len(cls._fields) - 2)

    @classmethod
    def from_memory(cls, memory: Tensor, dimensions: int) -> Self:
        """Split `memory` [agents, floats] into the fields."""
        return cls(*memory.T.split(cls.get_sizes(dimensions)))


class Decision(NamedTuple):
    """The result of one step of the rule."""

    memory: RightOfWay
    message: Tensor
    """[1 + 2d, agents]: the priority, and the offsets to the claim's two points."""
    is_off_route: Tensor
    """[1, agents]: whether `direction` replaces the route, as in an evasion or a swap."""
    direction: Tensor
    """[d, agents], of unit length or zero."""
    claims: Claims


class _Intent(NamedTuple):
    """What an agent would do alone: follow its route, or its part in a swap."""

    direction: Tensor
    path: Tensor
    """The two points [2d, agents] of its claim."""
    priority: Tensor
    tie_break: Tensor
    is_parked: Tensor
    is_in_lane: Tensor
    heading: Tensor


class _Response(NamedTuple):
    """An agent's response to its neighbours' claims."""

    inherited_priority: Tensor
    claimant_offsets: Tensor
    """[d, agents]: the sum of the offsets to the agents whose higher claims it is on."""
    is_yielding: Tensor
    evasion: Tensor


def apply_right_of_way(
    previous: RightOfWay,
    scenario: Navigation,
    observation: Observation,
    target: Tensor,
    inbox: Inbox,
    messages: Tensor,
) -> Decision:
    """Run one step of the rule, given the steering `target` [agents, d] and `messages` [1 + 2d, links]."""
    assert observation.velocity is not None
    diameter = scenario.safe_distance + scenario.guard_margin
    claims = Claims.from_messages(messages, inbox.offsets.T.detach() / diameter)
    space = ClearanceScan(observation.obstacles, diameter, scenario.safe_distance / 2 + scenario.guard_margin)
    intent = _form_intent(previous, observation, target.T.detach() / diameter, space, diameter)
    response = _respond_to_claims(previous, intent, inbox, claims, space)
    velocity = observation.velocity.T.detach() / scenario.max_speed
    duration = scenario.sample_time * scenario.max_speed / diameter
    path = _build_straight_path(response.evasion).where(squared_norm(response.evasion, 0) > 0, intent.path)
    return Decision(
        _update_memory(previous, intent, response, velocity, duration),
        torch.cat([torch.maximum(intent.priority, response.inherited_priority), path]),
        response.is_yielding | (previous.swap_time > 0),
        response.evasion.where(response.is_yielding, intent.direction),
        claims,
    )


def _form_intent(
    previous: RightOfWay, observation: Observation, target: Tensor, space: ClearanceScan, diameter: float
) -> _Intent:
    distance = squared_norm(target, 0).sqrt()
    is_swapping = previous.swap_time > 0
    is_exiting = previous.swap_time > SWAP_WAIT_TIME
    is_parked = ~is_exiting & (is_swapping | (distance < PARKED_DISTANCE))
    exit_direction = space.follow_lane(previous.heading).where(is_exiting, 0)
    direction = exit_direction.where(is_swapping, normalize_vectors(target, 0))
    near_point, _, far_point, _ = (observation.route.T.detach() / diameter).split(target.shape[0])
    tie_break = previous.tie_break.where(previous.tie_break > 0, _hash_vectors(observation.goal.T / diameter))
    priority = 1 + tie_break + (AGE_RATE * previous.age).clamp_max(MAX_AGE) + previous.depth + previous.boost
    return _Intent(
        direction,
        _build_straight_path(direction).where(is_swapping, torch.cat([near_point, far_point])),
        priority.where(~is_parked, 0),
        tie_break,
        is_parked,
        space.is_in_lane(previous.heading),
        direction.where(is_exiting | ((distance > MIN_HEADING_DISTANCE) & ~is_swapping), previous.heading),
    )


def _respond_to_claims(
    previous: RightOfWay, intent: _Intent, inbox: Inbox, claims: Claims, space: ClearanceScan
) -> _Response:
    is_on_claim = (
        (claims.priorities > inbox.own(intent.priority, dim=-1)) & (claims.measure_distances() < CLAIM_RADIUS)
    ).float()
    inherited = inbox.largest(is_on_claim * (claims.priorities - INHERITANCE_DECREMENT), dim=-1)
    # A claim that has disappeared may be in a lost message, so it fades until all messages arrive.
    has_lost_message = inbox.largest(1 - inbox.received.T, dim=-1) > 0
    is_fading = has_lost_message & (previous.inherited_priority > torch.maximum(inherited, intent.priority))
    inherited = (previous.inherited_priority - FADE_DECREMENT).where(is_fading, inherited)

    is_higher = claims.priorities > inbox.own(torch.maximum(intent.priority, inherited), dim=-1)
    min_distance = inbox.own(CONFLICT_DISTANCE + CONFLICT_GROWTH_RATE * previous.blocked_time, dim=-1)
    is_crossing = claims.measure_closest_approach(inbox, intent.path) < min_distance
    has_conflict = inbox.largest((is_higher & is_crossing).float(), dim=-1) > 0
    is_yielding = has_conflict | (is_fading & (previous.is_yielding > 0))

    can_progress = ~(intent.is_parked | intent.is_in_lane)
    bias = PROGRESS_WEIGHT * intent.direction.where(can_progress, 0) + CONTINUITY_WEIGHT * previous.evasion
    evasion = choose_evasion(inbox, claims, is_higher, space, bias, previous.blocked_time)
    evasion = evasion.where(has_conflict, previous.evasion).where(is_yielding, 0)
    return _Response(inherited, inbox.total(is_on_claim * claims.origins, dim=-1), is_yielding, evasion)


def _update_memory(
    previous: RightOfWay, intent: _Intent, response: _Response, velocity: Tensor, duration: float
) -> RightOfWay:
    """Return the memory after a step of `duration`, at `velocity` [d, agents] in top speeds."""
    is_parked, is_in_lane = intent.is_parked, intent.is_in_lane
    is_slow = squared_norm(velocity, 0) < SLOW_SPEED**2
    progress = dot_product(velocity, intent.direction)
    depth_rate = progress.where(is_in_lane & ~is_parked, -DEPTH_DECAY_RATE)
    depth = (previous.depth + duration * depth_rate).clamp(0.0, MAX_DEPTH)
    age = (previous.age + duration).where(~is_parked, 0)

    priority_gap = response.inherited_priority - intent.priority
    is_blocked = (priority_gap > 0) & is_slow
    blocked_time = torch.relu(previous.blocked_time + duration * (2 * is_blocked.float() - 1))
    backtracks = blocked_time > BACKTRACK_TIMEOUT * (1 + intent.tie_break / 2)
    is_progressing = ~is_in_lane & (progress > SLOW_SPEED)
    # The rate depends on the direction, which separates two opposed agents whose priorities are equal.
    waiting_rate = BOOST_RATE * (1 + _hash_vectors(intent.direction))
    boost_rate = waiting_rate.where(is_slow, -BOOST_DECAY_RATE * is_progressing.float())
    boost = torch.relu(previous.boost + duration * boost_rate).where(~is_parked, 0)
    boost = boost + backtracks.float() * (priority_gap + BACKTRACK_BOOST)

    # A swap begins when the agent that was pushed returns, or when a parked agent cannot evade.
    has_pushed = (previous.swap_time == 0) & is_in_lane & (depth > MIN_SWAP_DEPTH)
    is_claimed_from_ahead = dot_product(response.claimant_offsets, previous.heading) > 0
    begins_swap = is_parked & (backtracks | (has_pushed & is_claimed_from_ahead))
    is_moving = ~response.is_yielding & ((age < SWAP_START_TIME) | ~is_slow)
    is_exiting_lane = (previous.swap_time >= SWAP_TIME) & is_in_lane & is_moving
    return RightOfWay(
        normalize_vectors(response.claimant_offsets, 0).where(is_parked & backtracks, intent.heading),
        response.evasion,
        intent.tie_break,
        age,
        depth.where(~begins_swap, MAX_DEPTH),
        boost,
        response.inherited_priority,
        blocked_time.where(~backtracks, 0),
        torch.relu(previous.swap_time - duration).where(~(begins_swap | is_exiting_lane), SWAP_TIME),
        response.is_yielding.float(),
    )


def _build_straight_path(directions: Tensor) -> Tensor:
    """Return the two points [2d, agents] of a claim along `directions` [d, agents]."""
    return torch.cat([directions, CLAIM_LENGTH * directions])


def _hash_vectors(vectors: Tensor) -> Tensor:
    """Return a number [1, agents] from 0 to 1 that differs between agents, from `vectors` [d, agents]."""
    terms = [weight * axis for weight, axis in zip(HASH_WEIGHTS, vectors.detach().split(1), strict=False)]
    total = sum(terms[1:], terms[0])
    return (total - total.floor()).clamp_min(1e-3)
