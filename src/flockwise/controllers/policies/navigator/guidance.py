"""The navigator's fixed part: the velocity that the network corrects, the memory and the message.

Agents or links are on the last axis.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from flockwise.config.models import NavigatorSettings
from flockwise.controllers.policies.navigator.detour import (
    MEMORY_SIZES,
    Detour,
    compute_heading,
    update_detour,
)
from flockwise.controllers.policies.navigator.right_of_way import RightOfWay, apply_right_of_way
from flockwise.network.inbox import Inbox
from flockwise.scenarios.navigation import Navigation
from flockwise.scenarios.steering import MAX_DESIRED_SPEED
from flockwise.world.motion import clip_vectors, normalize_vectors, squared_norm
from flockwise.world.state import Observation

# In safe distances. Each gives a feature that falls from 1 at the goal, and is halfway there by then.
NEAR_GOAL = (1.5, 6.0)


class Guidance(NamedTuple):
    """The result of a fixed rule. Its scalars are [1, agents] or [1, links]."""

    heading: Tensor
    """The unit vector [d, agents] that orients the network's frame."""
    velocity: Tensor
    """The desired velocity [d, agents], in top speeds."""
    is_diverted: Tensor
    """Whether the rule leads the agent away from its goal or route."""
    goal_proximity: Tensor
    """One feature [2, agents] for each of `NEAR_GOAL`."""
    status: Tensor
    """The stall level, from 0 to 1; with routes, -1."""
    link_intents: Tensor
    """The direction [d, links] in which each sender intends to move; zero at its goal."""
    link_statuses: Tensor
    """The sender's stall level; with routes, -1 if the sender has the higher priority, and otherwise 0."""
    memory: Tensor
    message: Tensor


def guide_toward_goal(
    settings: NavigatorSettings, scenario: Navigation, observation: Observation, inbox: Inbox, memory: Tensor
) -> Guidance:
    """Return the guidance of an agent without a map, which follows a wall if it stalls at one."""
    assert observation.velocity is not None
    goal = observation.goal.T.detach()
    detour = Detour(*memory.T.split(MEMORY_SIZES))
    if settings.memory:
        detour = update_detour(detour, scenario, goal, observation.velocity.T.detach(), observation.obstacles)
    on_detour = detour.is_active > 0
    heading = compute_heading(detour, goal)
    # On a detour, the goal features are those of a distant goal straight ahead.
    goal_proximity = _compute_goal_proximity(scenario, goal) * ~on_detour
    messages = _read_messages(settings, inbox)
    return Guidance(
        heading,
        (MAX_DESIRED_SPEED * heading).where(on_detour, scenario.compute_goal_velocity(observation.goal).T),
        on_detour,
        goal_proximity,
        detour.stall_level,
        messages[:-1],
        messages[-1:],
        torch.cat(detour),
        torch.cat([heading * (1 - goal_proximity[:1]), detour.stall_level]),
    )


def guide_along_route(
    settings: NavigatorSettings, scenario: Navigation, observation: Observation, inbox: Inbox, memory: Tensor
) -> Guidance:
    """Return the guidance of an agent that follows its route, and yields to those with the right of way."""
    previous = RightOfWay.from_memory(memory if settings.memory else 0 * memory, scenario.dimensions)
    target = scenario.compute_steering_target(observation)
    messages = _read_messages(settings, inbox)
    decision = apply_right_of_way(previous, scenario, observation, target, inbox, messages)
    claims = decision.claims
    priority = decision.message[:1]
    return Guidance(
        normalize_vectors(target.T.detach(), 0),
        (MAX_DESIRED_SPEED * decision.direction).where(
            decision.is_off_route, scenario.compute_goal_velocity(target).T
        ),
        decision.is_off_route,
        _compute_goal_proximity(scenario, target.T.detach()),
        torch.full_like(priority, -1),
        clip_vectors((claims.near_points - claims.origins).T, 1.0, "norm").T,
        -(claims.priorities > inbox.own(priority, dim=-1)).float(),
        torch.cat(decision.memory),
        decision.message,
    )


def _read_messages(settings: NavigatorSettings, inbox: Inbox) -> Tensor:
    return inbox.messages.T if settings.messages else torch.zeros_like(inbox.messages.T)


def _compute_goal_proximity(scenario: Navigation, offsets: Tensor) -> Tensor:
    distances = squared_norm(offsets, 0).sqrt() / scenario.safe_distance
    return torch.cat([near / (near + distances) for near in NEAR_GOAL])
