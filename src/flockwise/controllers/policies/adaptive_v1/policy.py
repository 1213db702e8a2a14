"""The adaptive agent's step: consensus, self-healing, statistics and control."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from flockwise.config.models import AdaptiveSettings
from flockwise.controllers.policies.adaptive.consensus import gather_past_readings
from flockwise.controllers.policies.adaptive.links import update_running_average
from flockwise.controllers.policies.adaptive_v1.estimators import (
    Reception,
    apply_consensus_step,
    estimate_component_size,
    update_reception,
)
from flockwise.controllers.policies.adaptive_v1.features import (
    FEATURE_COUNT,
    MIN_SQUARED_NORM,
    SquaredNorms,
    Statistics,
    compute_features,
)
from flockwise.controllers.policies.adaptive_v1.memory import (
    ESTIMATE_COUNT,
    LocalState,
    Message,
    unpack_memory,
)
from flockwise.controllers.policies.repulsion import Repulsion
from flockwise.controllers.policy import Policy, initialized
from flockwise.network.inbox import Inbox
from flockwise.ops.mlp import Dense, Perceptron
from flockwise.scenarios.features import OFFSET_FEATURES
from flockwise.scenarios.task import Task
from flockwise.world.motion import clip_vectors, squared_norm
from flockwise.world.state import Observation

# Averaging.
INITIAL_LINK_LOGIT = 1.5
INITIAL_LOSS_LOGITS = (0.0, 0.5)  # how much message loss raises the consensus gain, and damps momentum
MIN_TOTAL_WEIGHT = 0.02
MAX_INERTIA = 0.9
MAX_MOMENTUM_DELAY = 0.5  # steps; momentum is disabled while the delay estimate is above this
MAX_COUNTED_STEPS = 10_000

# Self-healing. A larger swarm averages out errors and mixes more slowly, so it has a lower leak rate.
HEALING_SECONDS = 8.0
HEALING_AGENTS = 30
MAX_LEAK = 0.05
HEALING_RAMP_STEPS = 60  # the leak starts once the initial disagreement has decayed
INTEGRAL_RATE = 0.35
INTEGRAL_GAIN = 0.7

# The network's outputs before training, in the order of `Gates`.
INITIAL_GATES = (0.4, -1.5, -2.0, 0.0, -1.0, 0.0, 0.0)
BLEND_ROW = 1
INITIAL_BLEND_WEIGHTS = (0.5, 4.0, 1.5)  # of the first three features
HIDDEN_GAIN = 2.0
OUTPUT_GAIN = 0.1
BLEND_OVERSHOOT = 0.03  # lets the blend reach 0 and 1 exactly
REJECTION_MISMATCH = 3.0
REJECTION_RATE = 2.5
# The swarm size divided by the component size. At 2, the readings are as accurate as the velocities.
MAX_SIZE_RATIO = 2.4
SIZE_RATIO_RAMP = 0.4  # this far below MAX_SIZE_RATIO, the readings have full weight
SIZE_ESTIMATE_STEPS_PER_AGENT = 20
SHRINKAGE_VARIANCES = 4  # a squared first mean of this many variances has an uncertainty of 0.5

# Collision avoidance. The repulsion is a velocity, so that it does not depend on the sample time.
REPULSION_SECONDS = 0.3
LOSS_REPULSION_GAIN = 2.0  # extra strength and range at total message loss, which prevents consensus
LOSS_EXPONENT = 4  # of the loss ratio, since consensus still works under moderate loss
MAX_ERROR_SECONDS = 0.6  # at the acceleration limit; more could outweigh the repulsion, and is no faster
MAX_ERROR_STEPS = 3


class Gates(NamedTuple):
    """The network's outputs."""

    gain: Tensor
    """The fraction of the velocity error to remove in this step."""
    blend: Tensor
    """The interpolation weight: 0 for the velocity-based estimate, 1 for the reading-based one."""
    shrinkage: Tensor
    """The shrinkage of an uncertain first mean toward zero."""
    inertias: Tensor
    """[ESTIMATE_COUNT, agents]: the coefficients of the next step's momenta."""
    leads: Tensor
    """[ESTIMATE_COUNT, agents]: the number of steps by which to extrapolate each estimate's momentum."""


class AdaptivePolicyV1(Policy):
    """The policy of `Adaptive(version=1)`. Its memory is its last `Message` and its `LocalState`."""

    def __init__(
        self, settings: AdaptiveSettings, scenario: Task, inputs: tuple[str, ...], random: torch.Generator
    ) -> None:
        super().__init__(scenario)
        self.settings = settings
        self.message_size = sum(Message.get_sizes(scenario.dimensions))
        self.link_logits = nn.Parameter(torch.full((ESTIMATE_COUNT, 1), INITIAL_LINK_LOGIT))
        self.loss_logits = nn.Parameter(
            torch.tensor(INITIAL_LOSS_LOGITS)[:, None, None].repeat(1, ESTIMATE_COUNT, 1)
        )
        self.network = Perceptron(
            initialized(nn.Linear, FEATURE_COUNT, settings.width, random=random, gain=HIDDEN_GAIN),
            initialized(nn.Linear, settings.width, settings.width, random=random, gain=HIDDEN_GAIN),
            initialized(nn.Linear, settings.width, len(INITIAL_GATES), random=random, gain=OUTPUT_GAIN),
        )
        # Logarithms enter a Bayes estimate linearly, which the network would be slow to learn.
        self.shortcut = initialized(Dense, FEATURE_COUNT, len(INITIAL_GATES), random=random, gain=0)
        with torch.no_grad():
            self.shortcut.bias += torch.tensor(INITIAL_GATES)
            self.shortcut.weight[BLEND_ROW, : len(INITIAL_BLEND_WEIGHTS)] = torch.tensor(
                INITIAL_BLEND_WEIGHTS
            )
        self.repulsion = None if OFFSET_FEATURES.keys().isdisjoint(inputs) else Repulsion(anticipate=False)

    @property
    def memory_size(self) -> int:  # type: ignore[override]
        """The memory size, which depends on `scenario.sample_time` through the history of readings."""
        return self.message_size + sum(LocalState.get_sizes(self.scenario))

    def forward(
        self, observation: Observation, inbox: Inbox, memory: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Update the estimates and statistics from `inbox`, and steer toward the blended estimate."""
        velocity, reading = (vectors.T for vectors in observation.get_velocity_and_reference())
        sent, state = unpack_memory(memory.T, self.scenario, velocity, reading)
        received = Message.from_rows(inbox.messages.T, self.scenario.dimensions)
        degrees = inbox.degrees.T
        steps = state.steps + 1
        # At its first step an agent ignores its messages.
        valid = inbox.received.T * inbox.own(state.steps > 0, dim=-1)
        weights = valid / torch.maximum(inbox.own(degrees, dim=-1), inbox.sender_degrees.T)
        component_size = estimate_component_size(inbox, weights, sent.component_size, received.component_size)
        reception = update_reception(
            inbox, valid, Reception(state.delivery_ratio, sent.delay), received.delay, state.steps
        )

        boost, damping = self.loss_logits.sigmoid() * (1 - reception.delivery_ratio)
        consensus_updates = self._compute_consensus_updates(
            inbox, weights, sent.estimates, received.estimates, state.readings, boost
        )
        # m ← β m + (1 + β) update. Momentum amplifies message loss, and diverges with any delayed link.
        on_time = (1 - reception.delay / MAX_MOMENTUM_DELAY).clamp_min(0)
        inertias = state.inertias * (1 - damping) * (MAX_INERTIA * on_time)
        momenta = consensus_updates.addcmul(inertias[:, None], state.momenta + consensus_updates)
        velocity_estimate, reading_estimate = sent.estimates + momenta + (reading - state.readings[:, 0])

        integral = sent.integral
        if self.settings.healing:
            flow = inbox.total(weights * (received.integral - inbox.own(integral, dim=-1)), dim=-1)
            ramp = (steps / HEALING_RAMP_STEPS).clamp_max(1).square()
            reading_estimate = (
                reading_estimate.lerp(reading, self._compute_leak_rate() * ramp) + INTEGRAL_GAIN * flow
            )
            # Delays or momentum would make a fast integrator oscillate.
            mean_age = 1 + reception.delay / 2
            rate = INTEGRAL_RATE * ramp * (1 - inertias[1:]) / mean_age
            integral = integral - rate * consensus_updates[1]

        first_mean = velocity_estimate - (reading - state.first_reading)
        errors = state.first_velocity - first_mean, reading - reading_estimate
        vectors = torch.stack(
            [*errors, *momenta, reading_estimate - velocity_estimate, first_mean, state.first_velocity]
        )
        squared_norms = SquaredNorms(*squared_norm(vectors.detach(), 1))
        mixed_statistics = apply_consensus_step(inbox, weights, sent.statistics, received.statistics)
        started_late = state.started_late.where(state.steps > 0, inbox.largest(inbox.received.T, dim=-1))
        sample = Statistics.create_sample(squared_norms, degrees, started_late)
        averages = update_running_average(mixed_statistics, torch.cat(sample), steps)
        statistics = Statistics(*averages.split(1))
        gates = self._compute_gates(
            compute_features(
                self.scenario, squared_norms, statistics, component_size.mass, degrees, reception, steps
            )
        )
        blend = torch.maximum(gates.blend, self._compute_min_blend(component_size.mass, steps))

        # A first mean that is small relative to the velocity variance is partly sampling noise.
        variance = statistics.velocity_variance
        uncertainty = variance / (
            variance + squared_norms.first_mean / SHRINKAGE_VARIANCES + MIN_SQUARED_NORM
        )
        velocity_lead, reading_lead = gates.leads[:, None] * momenta
        shrunk = velocity_estimate - gates.shrinkage * uncertainty * first_mean
        target = shrunk.lerp(reading_estimate + reading_lead, blend) + velocity_lead
        action = (
            gates.gain / self.scenario.sample_time * self._add_repulsion(target - velocity, inbox, reception)
        )

        message = Message(
            torch.stack([velocity_estimate, reading_estimate]),
            integral,
            component_size,
            reception.delay,
            averages,
        ).to_tensor()
        state = state._replace(
            momenta=momenta,
            inertias=gates.inertias,
            delivery_ratio=reception.delivery_ratio,
            steps=steps.clamp_max(MAX_COUNTED_STEPS),
            started_late=started_late,
            readings=torch.cat([reading[:, None], state.readings[:, :-1]], 1),
        )
        return action.T, torch.cat([message, *state.to_rows()]).T, message.T

    def _compute_consensus_updates(
        self,
        inbox: Inbox,
        weights: Tensor,
        local_values: Tensor,
        received: Tensor,
        readings: Tensor,
        boost: Tensor,
    ) -> Tensor:
        """Return the updates [ESTIMATE_COUNT, d, agents] toward the neighbours' estimates.

        To compensate delays, each estimate is taken relative to the agent's reading when it was sent.
        """
        received_sum = inbox.total(weights * (received - gather_past_readings(inbox, readings)), dim=-1)
        total_weight = inbox.total(weights, dim=-1)
        own_sum = total_weight * (local_values - readings[:, 0])
        # For any `boost`, the update never overshoots the neighbours' estimates.
        gain = self.link_logits.sigmoid() / torch.maximum(1 - boost, total_weight.clamp_min(MIN_TOTAL_WEIGHT))
        return gain[:, None] * (received_sum - own_sum)

    def _compute_leak_rate(self) -> float:
        """Return the fraction by which the mean reading moves toward the agent's own reading per step."""
        seconds = HEALING_SECONDS * math.sqrt(1 + self.scenario.agents / HEALING_AGENTS)
        return min(MAX_LEAK, self.scenario.sample_time / seconds)

    def _compute_min_blend(self, mass: Tensor, steps: Tensor) -> Tensor:
        """Return a lower bound on the blend: 1 once the size estimate has converged to most of the swarm."""
        agents = self.scenario.agents
        coverage = ((MAX_SIZE_RATIO - agents * mass) / SIZE_RATIO_RAMP).clamp(0.0, 1.0)
        return coverage * (steps / (SIZE_ESTIMATE_STEPS_PER_AGENT * agents)).clamp_max(1).square()

    def _compute_gates(self, inputs: Tensor) -> Gates:
        outputs = self.network(inputs) + self.shortcut(inputs)
        gain, blend, shrinkage, inertias = (
            outputs[:-ESTIMATE_COUNT].sigmoid().split([1, 1, 1, ESTIMATE_COUNT])
        )
        blend = ((1 + 2 * BLEND_OVERSHOOT) * blend - BLEND_OVERSHOOT).clamp(0.0, 1.0)
        # Reject the velocity-based estimate at a large mismatch. The network would leave a few percent.
        mismatch = inputs[:1]
        blend = torch.maximum(blend, 1 - (REJECTION_RATE * (REJECTION_MISMATCH - mismatch)).exp())
        return Gates(gain, blend, shrinkage, inertias, leads=outputs[-ESTIMATE_COUNT:])

    def _add_repulsion(self, error: Tensor, inbox: Inbox, reception: Reception) -> Tensor:
        """Return the desired velocity change [d, agents]: the clipped `error` plus the repulsion."""
        if self.repulsion is None:
            return error
        scenario = self.scenario
        seconds = max(MAX_ERROR_SECONDS, MAX_ERROR_STEPS * scenario.sample_time)
        error = clip_vectors(error.T, seconds * scenario.max_acceleration, scenario.limit).T
        repulsion_scale = 1 + LOSS_REPULSION_GAIN * (1 - reception.delivery_ratio) ** LOSS_EXPONENT
        return error + REPULSION_SECONDS * repulsion_scale * self.repulsion(
            inbox, scenario, inbox.own(repulsion_scale, dim=-1)
        )
