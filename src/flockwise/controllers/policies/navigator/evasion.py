"""The choice of an evasion: the direction in which a yielding agent clears the higher claims.

Lengths are in agent diameters, and agents or links are on the last axis.
"""

import torch
from torch import Tensor

from flockwise.controllers.policies.navigator.claims import Claims
from flockwise.controllers.policies.navigator.clearance import ClearanceScan
from flockwise.network.inbox import Inbox
from flockwise.world.motion import squared_norm

# The terms of a candidate's score, which is evaluated at its end point.
LENGTH_WEIGHT = 0.2
LATERAL_RANGE = (0.5, 1.37)  # from a claim; the lower bound prevents zigzags in a lane
LATERAL_WEIGHT = 1.45
CLAIMANT_WEIGHT = 0.18
CLAIMANT_WEIGHT_RATE = 0.4  # per unit of time that the agent has been blocked
BODY_DISTANCE = 1.6
BODY_WEIGHT = 0.35


def choose_evasion(
    inbox: Inbox, claims: Claims, is_higher: Tensor, space: ClearanceScan, bias: Tensor, blocked_time: Tensor
) -> Tensor:
    """Return the best direction [d, agents], which is zero if that is to wait.

    `is_higher` [1, links] selects the claims to clear, and `bias` [d, agents] is a linear term of the score.
    """
    directions, lengths = space.directions, space.lengths
    ends = directions * lengths
    link_ends = directions * inbox.own(lengths, dim=-1)
    distances = squared_norm(link_ends - claims.origins[:, None], 0)[0].sqrt()
    claimant_weights = CLAIMANT_WEIGHT + CLAIMANT_WEIGHT_RATE * inbox.own(blocked_time, dim=-1)
    lateral_distances = claims.measure_lateral_distances(link_ends).clamp(*LATERAL_RANGE)
    # The corner of a bend is far from a claim's chord, but no agent can pass there.
    lateral_weights = LATERAL_WEIGHT * inbox.own((~space.is_confined).float(), dim=-1)
    claim_gains = lateral_weights * lateral_distances + claimant_weights * distances
    link_scores = is_higher.float() * claim_gains - BODY_WEIGHT * torch.relu(BODY_DISTANCE - distances)
    scores = LENGTH_WEIGHT * lengths + (ends * bias[:, None]).sum(0) + inbox.total(link_scores, dim=-1)
    return space.select_direction(scores)
