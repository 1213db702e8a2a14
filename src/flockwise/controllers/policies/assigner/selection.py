"""The assigner's attention, which turns the outputs of its networks into a vacancy and a velocity."""

import torch
from torch import Tensor
from torch.nn.functional import softplus

from flockwise.controllers.policies.assigner.features import (
    COVERING_SCALE,
    MAX_PRIORITY,
    Links,
    compute_heading,
    compute_length,
)
from flockwise.controllers.policies.assigner.records import Memory
from flockwise.network.inbox import Inbox
from flockwise.scenarios.assignment import Assignment
from flockwise.world.motion import squared_norm

# The scales and biases of network outputs.
TARGET_LOGIT_SCALE = 8.0
PREFERENCE_SCALE = 4.0
DECAY_BIAS = -0.5

LOGIT_RANGE = (-20.0, 45.0)  # keeps the exponentials and their sums within float32

# In goal pitches.
MAX_PENALISED_DISTANCE = 2.0
MAX_OFFSET = 0.92 * COVERING_SCALE  # just below the arrival distance


def merge_vacancies(inbox: Inbox, links: Links, state: Memory, preference: Tensor, decay: Tensor) -> Memory:
    """Return `state` with the attention-weighted mean of its own vacancy and the reported ones.

    `preference` [1, links] shifts the logit of a report, and `decay` [1, links] lowers its priority.
    """
    vacancies = links.message.vacancy
    # A priority falls with every hop, so the report of a vacancy dies out once its source stops.
    priorities = links.message.priority - softplus(decay + DECAY_BIAS)
    logits = priorities + PREFERENCE_SCALE * preference
    weights = links.received * _compute_attention_weight(vacancies, logits)
    own_weight = _compute_attention_weight(state.vacancy, state.priority)
    total_weight = inbox.total(weights, dim=-1) + own_weight
    return state._replace(
        vacancy=(inbox.total(weights * vacancies, dim=-1) + own_weight * state.vacancy) / total_weight,
        priority=(inbox.total(weights * priorities, dim=-1) + own_weight * state.priority) / total_weight,
    )


def select_vacancy(state: Memory, candidates: Tensor, scores: Tensor) -> Memory:
    """Return `state` with the vacancy to report, by attention with `scores` [1, candidates, agents]."""
    goal_priorities = MAX_PRIORITY * (2 * scores[:, :-1]).sigmoid()
    reported_priority = state.priority[:, None] - softplus(DECAY_BIAS - 2 * scores[:, -1:])
    priorities = torch.cat([goal_priorities, reported_priority], 1)
    weights = (priorities - compute_length(candidates)).softmax(1)
    return state._replace(vacancy=(weights * candidates).sum(1), priority=(weights * priorities).sum(1))


def compute_waypoint(flow: Tensor, flow_gain: Tensor, course: Tensor, inertia: Tensor) -> Tensor:
    """Return the point [d, agents] that a searching agent heads for, about one goal pitch away."""
    return compute_heading(2 * (flow_gain.sigmoid() * flow + inertia.sigmoid() * compute_heading(course)))


def select_target(
    scenario: Assignment, points: Tensor, scores: Tensor, offset_direction: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the target and the desired velocity, [d, agents] each, by attention over `points`.

    `points` is [d, n, agents], and `scores` [1, n, agents]. The velocity leads to a position beside the
    target, along `offset_direction`, from which the agent still covers it and senses other goals. That
    offset shrinks with the spread of the attention, so an agent between two adjacent goals covers both.
    """
    distance_penalty = 2 * compute_length(points).clamp_max(MAX_PENALISED_DISTANCE)
    weights = (TARGET_LOGIT_SCALE * scores - distance_penalty).softmax(1)
    target = (weights * points).sum(1)
    spread = (weights * compute_length(points - target[:, None])).sum(1)
    # A gradient through the radius would reward a saturated softmax, which stops learning.
    radius = (MAX_OFFSET - spread).relu().detach()
    offset = radius * offset_direction * (1 + squared_norm(offset_direction, 0)).rsqrt()
    destinations = scenario.goal_pitch * (points + offset[:, None])
    velocities = scenario.compute_goal_velocity(destinations.movedim(0, -1)).movedim(-1, 0)
    return target, (weights * velocities).sum(1)


def _compute_attention_weight(vacancy: Tensor, priority: Tensor) -> Tensor:
    """Return the unnormalised weight [1, n] of a `vacancy` [d, n], which falls with its distance."""
    return (priority - compute_length(vacancy)).clamp(*LOGIT_RANGE).exp()
